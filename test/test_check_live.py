"""`ferro-learn check` on a live, simulated robot, and its calibration drive."""

import math
import threading

import numpy as np
import pytest
from field_rig import ROBOT, findings, run

from ferro_learn_ros.control.excitation import excitation
from ferro_learn_ros.core.messages import Twist
from ferro_learn_ros.core.robot_file import changed, dump_settings, settings_from
from ferro_learn_ros.runtime import Loop

sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")


@pytest.mark.parametrize(("space", "speed"), [(0.2, 0.05), (0.2, 5), (1, 0.5), (50, 1.5)])
def test_the_drive_keeps_to_its_space_and_speed_and_returns(space, speed):
    settings = settings_from(ROBOT, "test")
    knots, *twists = excitation(settings, space, speed).T
    linear, angular = (np.interp(np.arange(0, knots[-1], 1e-3), knots, each) for each in twists)
    place = np.cumsum(linear * np.exp(1e-3j * np.cumsum(angular))) * 1e-3
    assert np.abs(place).max() < 0.51 * space
    assert abs(place[-1]) < 0.01
    assert np.abs(linear).max() <= min(speed, settings.safety.max_speed)
    assert np.abs(np.diff(linear)).max() <= 1.001e-3 * settings.control.acceleration
    assert knots[-1] < 90


def test_the_drive_identifies_a_simulated_robot():
    robot = sim.ROBOTS["differential"]
    loop = Loop(robot.settings())
    world = sim.Simulation(robot, sim.Scene(), sim.Sensors(), seed=0, delay=0.01)
    knots, *twists = excitation(loop.settings, 1.5, 0.8).T
    loop.arm()
    for now in np.arange(0.01, knots[-1], 0.01):
        for message in world.advance(now):
            loop.observe(message)
        loop.observe(Twist(now, *(np.interp(now, knots, each) for each in twists)))
        if (decision := loop.tick(now)).command is not None:
            world.command(decision.command)
        truth = world.truth()
        assert math.hypot(truth.x, truth.y) < 1.5
    expected = {"mass": truth.mass, "wheel_separation": robot.wheel_separation}
    for name, value in expected.items():
        assert decision.parameters[name].identified
        assert decision.parameters[name].value == pytest.approx(value, rel=0.1)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    from ros_rig import TIMEOUTS, Rig

    from ferro_learn_ros.nodes.bringup.loopback import private_namespace
    from ferro_learn_ros.nodes.common.temporary_node import temporary_node

    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, sim.DEMO_ROBOT.settings(TIMEOUTS), tmp_path_factory.mktemp("live"))
        try:
            for name in ("watchdog", "control", "sim"):
                rig.start(name, "course:=none")
            rig.more(rig.truth)
            rig.more(rig.statuses)
            yield rig
        finally:
            rig.close()


def check(rig, *options, changes=None):
    robot = rig.robot_file.with_name("checked.yaml")
    robot.write_text(dump_settings(changed(rig.settings, changes or {})))
    namespace = rig.node.get_namespace()
    return run("check", "--robot", robot, "--namespace", namespace, *options, "--json")


@pytest.mark.dds
def test_a_healthy_robot_gives_its_rates_and_is_sent_nothing(rig):
    status, result, _ = check(rig, "--seconds", "2")
    assert (status, findings(result, "error")) == (0, {})
    assert result["rates"]["wheels"] == pytest.approx(100, rel=0.2)
    rig.more(rig.statuses)
    assert not rig.commands


@pytest.mark.dds
def test_wrong_names_are_reported_with_the_right_ones(rig):
    changes = {
        "topics.imu": "imu_raw",
        "topics.pose": "nowhere",
        "command.topic": "wrong",
        "command.joints": [],
        "robot.left_wheel_names": ["lf_joint", "absent"],
    }
    status, result, _ = check(rig, "--seconds", "2", changes=changes)
    found = findings(result)
    assert status == 1
    assert f"one of {rig.node.get_namespace()}/imu" in found["imu_missing"]
    assert "localizer/odom" in found["topic_silent"]
    assert "ferro_learn/odom" not in found["topic_silent"], "The nodes' own output is no pose."
    assert "lr_joint" in found["joint_missing"]
    assert "command_unheard" in found


@pytest.mark.dds
def test_a_best_effort_sensor_is_received_and_its_clock_checked(rig):
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import JointState

    publisher = rig.node.create_publisher(JointState, "slow_clock", qos_profile_sensor_data)
    done = threading.Event()

    def publish():
        message = JointState(name=list(rig.settings.robot.wheel_names), velocity=[0.0] * 4)
        while not done.wait(0.02):
            message.header.stamp = rig.node.get_clock().now().to_msg()
            message.header.stamp.sec -= 5
            publisher.publish(message)

    (thread := threading.Thread(target=publish)).start()
    try:
        _, result, _ = check(rig, "--seconds", "1", changes={"topics.joint_states": "slow_clock"})
    finally:
        done.set()
        thread.join()
    assert "qos_best_effort" in findings(result)
    assert "s behind this computer's" in findings(result, "error")["clock_offset"]


@pytest.mark.dds
def test_the_drive_needs_an_armed_robot_and_ends_before_it_leaves_its_space(rig, monkeypatch):
    options = ("--drive", "--space", "0.6", "--speed", "0.5")
    assert check(rig, *options[:3])[0] == 2
    status, _, err = check(rig, *options)
    assert (status, "arm the robot first" in err) == (2, True)

    runaway = np.array([[0, 0, 0], [2, 0, 0], [2.5, 0.5, 0], [60, 0.5, 0]])
    monkeypatch.setattr(
        "ferro_learn_ros.nodes.clients.calibration_drive.excitation", lambda *_: runaway
    )
    rig.until(lambda: rig.arm().success, "arming")
    rig.more(rig.statuses, 2)
    status, result, _ = check(rig, *options)
    assert status == 1
    assert "about to leave its space" in findings(result)["drive_aborted"]
    rig.mode("stopped")
    assert 0.2 < rig.more(rig.truth, 50).pose.pose.position.x < 0.65


@pytest.mark.dds
def test_the_drive_sends_the_kind_of_twist_that_control_reads(rig, monkeypatch):
    """A multiplexer may have made `control` read another kind than the robot file names."""
    standing = np.array([[0.0, 0, 0], [2, 0, 0]])
    monkeypatch.setattr(
        "ferro_learn_ros.nodes.clients.calibration_drive.excitation", lambda *_: standing
    )
    rig.until(lambda: rig.arm().success, "arming")
    rig.more(rig.statuses, 2)
    other_kind = {"topics.cmd_vel_stamped": not rig.settings.topics.cmd_vel_stamped}
    monkeypatch.setattr("ferro_learn_ros.nodes.clients.calibration_drive._SILENCE", math.inf)
    status, result, _ = check(rig, "--drive", "--space", "1", "--speed", "0.5", changes=other_kind)
    assert (status, findings(result, "error")) == (0, {})


@pytest.mark.dds
def test_a_node_takes_a_preset_and_an_empty_list_over_it(rig, tmp_path):
    from rclpy.node import Node

    from ferro_learn_ros.nodes.common.parameters import Configuration

    text = "/**: {ros__parameters: {preset: odrive_differential, robot.reversed_wheels: []}}"
    (tmp_path / "robot.yaml").write_text(text)
    arguments = ["--ros-args", "--params-file", str(tmp_path / "robot.yaml")]
    node = Node("preset", context=rig.node.context, cli_args=arguments)
    try:
        robot = Configuration(node).settings.robot
    finally:
        node.destroy_node()
    assert (robot.wheel_separation, robot.reversed_wheels) == (0.419, ())
