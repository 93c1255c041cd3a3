"""`run --system`: the nodes of any machine, around one joint in MuJoCo, over DDS."""

import os
import signal
import subprocess
import sys
import time

import pytest
import yaml

pytest.importorskip("trajectory_msgs", reason="needs ROS 2: pip install '.[ros]'")
pytest.importorskip("ferro_learn_ros.msg", reason="the package's messages are not built")
pytest.importorskip("mujoco")

from geometry_msgs.msg import WrenchStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray
from std_srvs.srv import SetBool

from examples.machines.over_ros import RosPlant
from examples.machines.plants import PERIOD, Joint
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.msg import Status
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common.subscriptions import Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.machine.commands import CommandTopics, command_fields
from ferro_learn_ros.nodes.machine.fields import MessageField

SAFE = 0.125


def test_a_column_names_a_field_by_index_or_by_joint():
    message = JointState(name=["a", "left-wheel"], position=[1.0, 2.0])
    columns = ("position.left-wheel", "position.left_wheel", "position[1]", "position.a")
    assert [MessageField.of(f"/r/joints/{each}").read(message) for each in columns] == [2, 2, 2, 1]
    for absent in ("effort.a", "position.b", "position", "header.frame_id"):
        assert str(MessageField.of(f"/joints/{absent}").read(message)) == "nan"
    assert MessageField.of("/r/joints/position[0]").topic == "/r/joints"
    assert MessageField.of("angle") is None


def test_a_measured_effort_is_never_taken_for_a_command_topic():
    keys = {"columns": {"f": "/joint_states/effort.a"}, "control": {"safe": {"f": 0}}}
    assert command_fields(system_file_from(keys)) == "ferro_learn/command"
    with pytest.raises(InputError, match=r"control\.types"):
        command_fields(system_file_from({"control": {"commands": keys["columns"]}}))


@pytest.mark.dds
def test_commands_go_to_any_message_type():
    control = {"commands": {"fx": "push/wrench.force.x", "tz": "push/wrench.torque.z"}}
    control["types"] = {"push": "geometry_msgs/WrenchStamped"}
    with temporary_node("test", private_namespace()) as node:
        topics = CommandTopics(node, system_file_from({"control": control}))
        inbox, deadline = Inbox(node, WrenchStamped, "push", 1), time.monotonic() + 30
        while not (received := inbox.take()) and time.monotonic() < deadline:
            topics.send([1.5, -2.0])
            time.sleep(0.01)
        assert (received[0].wrench.force.x, received[0].wrench.torque.z) == (1.5, -2.0)
        control["commands"]["fx"] = "push/wrench.force.q"
        with pytest.raises(InputError, match="no such field"):
            CommandTopics(node, system_file_from({"control": control}))


class Bench:
    def __init__(self, node):
        self.machine, self.statuses = RosPlant(node, Joint(), PERIOD), []
        node.create_subscription(Status, "ferro_learn/status", self.statuses.append, 10)
        self._client = node.create_client(SetBool, "ferro_learn/arm")

    def until(self, condition, what, **how):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, f"No {what}; the last status: {self.statuses[-1:]}"
            self.machine.step(**how)

    def arm(self):
        """Ask until it drives: discovery may be under way, or an objection not yet over."""
        self.statuses.clear()

        def driving():
            if self._client.service_is_ready() and not self._calls % 20:
                self._client.call_async(SetBool.Request(data=True))
            self._calls += 1
            return self.statuses and self.statuses[-1].mode == "active"

        self._calls = 0
        self.until(driving, "driving")

    def stops(self, reason, act=lambda: None, **how):
        def stopped():
            act()
            return self.statuses[-1].mode == "stopped" and self.is_safe()

        self.until(stopped, reason, **how)
        assert reason in self.statuses[-1].reason
        assert not self.statuses[-1].armed

    def is_safe(self):
        return list(self.machine.commands[-1].data) == [SAFE]


def by_run(system, namespace):
    main = "from ferro_learn_ros.cli.main import main; main()"
    return [sys.executable, "-c", main, "run", "--system", system, "--namespace", namespace]


def by_launch(system, namespace):
    pytest.importorskip("ros2launch", reason="launch comes with a ROS distribution")
    arguments = [f"system:={system}", f"namespace:={namespace}"]
    return ["ros2", "launch", "ferro_learn_ros", "machine.launch.py", *arguments]


@pytest.mark.dds
@pytest.mark.parametrize(("command", "status"), [(by_run, 1), (by_launch, 0)])
def test_it_observes_until_armed_follows_a_trajectory_and_stops_safely(tmp_path, command, status):
    keys = yaml.safe_load(Joint.system.read_text())
    keys["control"] |= {"safe": {"torque": SAFE}, "timeout": 0.6, "bandwidth": 12}
    (system := tmp_path / "joint.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    with temporary_node("test", private_namespace()) as node:
        run, bench = subprocess.Popen(command(system, node.get_namespace())), Bench(node)
        machine = bench.machine
        try:
            bench.until(lambda: len(bench.statuses) > 5, "status")
            topic = node.resolve_topic_name(machine.topic)
            bench.until(lambda: node.count_publishers(topic) == 2, "sign of the watchdog")
            assert (bench.statuses[-1].mode, machine.commands) == ("shadow", [])

            bench.arm()
            machine.send([0.5], {"angle": [0.8]})
            bench.until(lambda: abs(machine.plant.position[0] - 0.8) < 0.01, "arrival")
            bench.stops("no angle on joint_states", silent=True)

            bench.arm()
            other = node.create_publisher(Float64MultiArray, machine.topic, 1)
            bench.until(
                lambda: (
                    other.publish(Float64MultiArray(data=[0.3])) or not bench.statuses[-1].armed
                ),
                "yielding",
            )
            bench.stops("another publisher")

            bench.arm()
            button = node.create_publisher(Bool, "ferro_learn/emergency_stop", 1)
            bench.stops("emergency stop", lambda: button.publish(Bool(data=True)))
            button.publish(Bool(data=False))

            bench.arm()
            bench.until(lambda: not bench.is_safe(), "command")
            children = subprocess.check_output(
                ["ps", "-ww", "-o", "pid=,args=", "--ppid", str(run.pid)], text=True
            )
            (control,) = (line for line in children.splitlines() if "machine_control" in line)
            os.kill(int(control.split()[0]), signal.SIGKILL)
            bench.until(bench.is_safe, "safe command from the watchdog")
            assert run.wait(30) == status
        finally:
            run.terminate()
            run.wait(30)
