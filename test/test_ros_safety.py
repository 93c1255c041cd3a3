"""Whatever happens to the processes, the simulated robot is braked and left with no torque."""

import json
import os
import signal
import subprocess
import sys

import pytest
from ros_rig import TIMEOUTS, Rig

# isort: split
from rosbags.rosbag2 import Reader
from std_msgs.msg import Bool, Float64MultiArray

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.nodes.bringup.loopback import localhost_discovery, private_namespace
from ferro_learn_ros.nodes.bringup.process_group import node_environment
from ferro_learn_ros.nodes.common.subscriptions import LATCHED
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink, heartbeat_topic

pytestmark = pytest.mark.dds
sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")

FAILS_ON_SIGUSR1 = """
import signal
from ferro_learn_ros.nodes import control
signal.signal(signal.SIGUSR1, lambda *_: setattr(control.Loop, "tick", None))
control.main()
"""
STARTS_A_CHILD = """
import os, subprocess, sys
del os.environ["FERRO_LEARN_PARENT"]
subprocess.run([sys.executable, "-m", "ferro_learn_ros.nodes.control", *sys.argv[1:]])
"""
# Discovery takes up to 3 s for each pair of processes, so the monitor must say what it receives.
PRINTS_RECEIVED_TOPICS = """
import functools
from ferro_learn_ros.nodes import monitor
from ferro_learn_ros.nodes.common import subscriptions
take = subscriptions.Inbox.take_timed
say = functools.cache(lambda topic: print("received", topic, flush=True))
def take_and_say(self, now):
    if taken := take(self, now):
        say(self.name)
    return taken
subscriptions.Inbox.take_timed = take_and_say
monitor.main()
"""
LISTS_ITS_THREADS = """
import pathlib, rclpy
from ferro_learn_ros.nodes.common.process import serve
def worker():
    node = rclpy.create_node("threads")
    print(*(path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")))
    raise SystemExit
serve(worker)
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    # The effort array's order differs from the wheels', so a brake that mixed them up would spin.
    joints = {"command.joints": ["rf_joint", "lf_joint", "rr_joint", "lr_joint"]}
    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, sim.DEMO_ROBOT.settings(TIMEOUTS | joints), tmp_path_factory.mktemp("ros"))
        try:
            rig.start("sim", "course:=none")
            yield rig
        finally:
            rig.close()


@pytest.fixture
def rig(world):
    """The robot, with a watchdog and a control node, started anew if the last test ended them."""
    world.speed_request = None
    if not world.alive("watchdog"):
        world.start("watchdog")
    if not world.alive("control"):
        world.start("control", script=FAILS_ON_SIGUSR1)
    return world


def test_sends_nothing_until_armed(rig):
    rig.speed_request = 1.0
    rig.more(rig.truth, 50)
    assert rig.more(rig.statuses).mode == "shadow"
    assert rig.commands == []


@pytest.mark.skipif("fastrtps" not in os.environ["RMW_IMPLEMENTATION"], reason="needs Fast DDS")
def test_the_tests_traffic_is_on_loopback_and_off_shared_memory(rig):
    psutil = pytest.importorskip("psutil", "6", reason="needs psutil 6")
    rig.more(rig.statuses)
    for process in map(psutil.Process, (each.pid for each in rig.processes.values())):
        assert {socket.laddr.ip for socket in process.net_connections()} == {"127.0.0.1"}
        assert not [part.path for part in process.memory_maps() if "/dev/shm/fast" in part.path]


@pytest.mark.parametrize("profile", [True, False], ids=["loopback profile", "no profile"])
def test_no_node_runs_the_type_lookup_that_can_crash_it(profile):
    variables = node_environment() | ({} if profile else localhost_discovery())
    threads = subprocess.check_output(
        [sys.executable, "-c", LISTS_ITS_THREADS], env=variables, text=True
    ).split()
    assert len(threads) > 1
    assert [name for name in threads if name.startswith("dds.tls")] == []


def test_disarming_brakes(rig):
    rig.drive()
    assert rig.arm(False).success
    rig.assert_braked()
    assert "Mode stopped: disarmed" in rig.log_file.read_text()


def test_emergency_stop_brakes_and_holds_until_released(rig):
    button = rig.node.create_publisher(Bool, "ferro_learn/emergency_stop", LATCHED)
    rig.drive()
    button.publish(Bool(data=True))
    try:
        rig.assert_braked()
        assert "emergency stop" in rig.mode("stopped").reason
        refusal = rig.arm()
    finally:
        button.publish(Bool(data=False))
    assert not refusal.success
    assert "emergency stop" in refusal.message
    assert rig.more(rig.statuses, 3).mode == "stopped"
    rig.until(lambda: rig.arm().success, "arming after the release")


def test_it_gives_way_to_another_publisher_and_drives_again_when_that_is_silent(rig):
    rig.drive()
    other = rig.node.create_publisher(Float64MultiArray, rig.settings.command.topic, 1)
    theirs = Float64MultiArray(data=[0.125] * 4)

    def given_way():
        other.publish(theirs)
        return len(rig.commands) > 20 and all(each == theirs for each in rig.commands[-20:])

    try:
        rig.until(given_way, "only its commands")
        rig.until(lambda: given_way() and rig.statuses[-1].reason.endswith(": test"), "its name")
        assert rig.statuses[-1].armed
    finally:
        rig.node.destroy_publisher(other)
    rig.cruise()


def test_deactivating_brakes_and_disarms(rig):
    rig.drive()
    assert rig.transition("deactivate")
    try:
        rig.assert_braked()
        assert not rig.arm().success
    finally:
        assert rig.transition("activate")
    rig.commands.clear()
    rig.speed_request = 1.0
    assert rig.more(rig.statuses, 3).mode == "stopped"
    assert rig.commands == []


def test_a_frozen_control_is_taken_over_and_must_be_armed_again(rig):
    rig.drive()
    rig.processes["control"].send_signal(signal.SIGSTOP)
    try:
        rig.assert_braked()
        rig.speed_request = 1.0
    finally:
        rig.processes["control"].send_signal(signal.SIGCONT)
    assert "stalled" in rig.mode("stopped").reason
    assert rig.more(rig.statuses, 5).mode == "stopped"
    rig.assert_resting()


def test_lost_wheel_data_end_in_zero_torque_and_in_rest_once_they_return(rig):
    rig.drive()
    rig.processes["sim"].send_signal(signal.SIGSTOP)
    try:
        rig.mode("stopped")
        rig.until(lambda: not any(rig.commands[-1].data), "zero torque")
    finally:
        rig.processes["sim"].send_signal(signal.SIGCONT)
    rig.more(rig.truth, 10)
    rig.assert_resting()
    assert "braking did not slow" not in rig.log_file.read_text()


def test_without_the_watchdog_it_stops_and_will_not_arm(rig):
    rig.drive()
    rig.end("watchdog", signal.SIGKILL)
    rig.assert_braked()
    refusal = rig.arm()
    assert not refusal.success
    assert "watchdog" in refusal.message


def test_it_does_not_set_off_under_a_watchdog_without_wheel_data(rig):
    rig.end("watchdog")
    rig.start("watchdog", "topics.joint_states:=elsewhere")
    rig.speed_request = 1.0
    rig.commands.clear()
    try:
        rig.until(
            lambda: rig.arm().success and "yet to hear" in rig.more(rig.statuses).reason,
            "its reason",
        )
        assert rig.more(rig.statuses, 3).mode != "active"
        assert not any(any(command.data) for command in rig.commands)
    finally:
        rig.arm(False)
        rig.end("watchdog")


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 0), (signal.SIGUSR1, 1)], ids=str)
def test_control_brakes_by_itself_as_it_ends(rig, how, status):
    rig.drive()
    takeovers = rig.log_file.read_text().count("fell silent")
    assert rig.end("control", how) == status
    rig.assert_braked()
    assert rig.log_file.read_text().count("fell silent") == takeovers


def test_control_brakes_and_ends_with_whatever_started_it(world):
    rig = world
    if rig.alive("control"):
        rig.end("control")
    if not rig.alive("watchdog"):
        rig.start("watchdog")
    rig.start("control", script=STARTS_A_CHILD)
    rig.drive()
    takeovers = rig.log_file.read_text().count("fell silent")
    rig.end("control", signal.SIGKILL)
    rig.assert_braked()
    assert "shutting down" in rig.statuses[-1].reason
    assert rig.log_file.read_text().count("fell silent") == takeovers


def test_a_crash_is_recorded_as_a_bag_that_replays_but_disarming_is_not(rig):
    faults = node_folder() / "faults" / rig.node.get_namespace().lstrip("/")
    rig.drive()
    rig.start("monitor", script=PRINTS_RECEIVED_TOPICS)
    for topic in (heartbeat_topic("watchdog"), "ferro_learn/status", "joint_states", "imu"):
        line = f"received {rig.node.resolve_topic_name(topic)}"
        rig.until(lambda line=line: line in rig.log_file.read_text(), f"the monitor's {topic}")
    rig.arm(False)
    rig.mode("stopped")
    rig.drive()
    rig.end("control", signal.SIGKILL)
    rig.assert_braked()
    assert rig.end("monitor") == 0
    said = {path.parent: path.read_text() for path in faults.glob("fault-*/faults.txt")}
    assert "disarmed" not in str(said)
    (bag,) = [bag for bag in said if "fell silent" in said[bag]]
    with Reader(bag) as reader:
        assert all(topic.startswith("/recorded/") for topic in reader.topics)
        assert "/recorded/ferro_learn/status" in reader.topics
    command = ["replay", str(bag), "--robot", str(bag / "robot.yaml"), "--json"]
    main = "from ferro_learn_ros.cli.main import main; main()"
    summary = json.loads(subprocess.check_output([sys.executable, "-c", main, *command]))
    assert summary["duration"] > 1
    assert "grip" in {each["regime"] for each in summary["regimes"]}


def test_the_watchdog_brakes_for_a_killed_control_though_told_to_end_itself(rig):
    rig.drive()
    namesake = HeartbeatLink(
        rig.node, "control", "watchdog", 60.0
    )  # A second, idle control is no excuse.
    rig.until(lambda: namesake.listen() > 0, "the watchdog")
    rig.processes["control"].kill()
    rig.processes["watchdog"].terminate()
    rig.until(lambda: namesake.beat(commanding=False) or not rig.alive("watchdog"), "its end")
    assert rig.processes["watchdog"].returncode == 0
    rig.assert_braked()
