"""The parts of the nodes that hold logic of their own, without a ROS graph."""

import math
import sys
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import ros_rig  # noqa: F401  Skips this module where there is no ROS.

# isort: split
from hypothesis import given, settings
from hypothesis import strategies as st
from least_robot import ROBOT
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState

from ferro_learn_ros.core.messages import Calibration, Estimate, Joints, PredictionError
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.nodes.bringup.loopback import loopback_environment
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.rate import Pacer
from ferro_learn_ros.nodes.outputs.publishers import Outputs
from ferro_learn_ros.nodes.safety import braking
from ferro_learn_ros.nodes.safety.braking import Motors, WheelSpeeds
from ferro_learn_ros.runtime import Loop

FRAMES = st.text("abc/_é", max_size=12)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(FRAMES, st.lists(st.tuples(FRAMES, st.floats(), st.floats(0.1, 3.1)), max_size=6))
def test_a_path_reads_as_ros_wrote_it(frame, poses):
    """Frame names of every length shift the alignment of all that follows them."""
    stamped = [
        (conversions.header(10.25 + index, name), (x, index, yaw))
        for index, (name, x, yaw) in enumerate(poses)
    ]
    data = serialize_message(conversions.path(conversions.header(1.0, frame), stamped))
    found_frame, path = conversions.read_path(data)
    assert found_frame == frame
    np.testing.assert_array_equal(path.x, [x for _, x, _ in poses])
    np.testing.assert_array_equal(path.y, range(len(poses)))
    if len(poses) > 1:
        np.testing.assert_allclose(path.time, 10.25 + np.arange(len(poses)))
        np.testing.assert_allclose(path.yaw, [yaw for *_, yaw in poses])


@pytest.mark.parametrize("stamp", [0.0, 1.7e9])
def test_a_path_with_one_stamp_and_default_orientations_is_untimed_and_faces_along(stamp):
    header = conversions.header(stamp, "odom")
    message = conversions.path(header, [(header, (0.0, y, 0.0)) for y in range(3)])
    assert conversions.read_path(serialize_message(message), now=1e10)[1].time is None
    path = conversions.read_path(serialize_message(message))[1]
    assert (path.time, path.yaw) == (None, None)


@pytest.mark.parametrize("error", [None, PredictionError(2.0, 0.1, 0.2)])
def test_a_calibration_survives_its_message(error):
    estimates = {"mass": Estimate(30, 1, "kg", True), "friction": Estimate(1, 2, "", False, 0.3)}
    sent = Calibration(3.0, estimates, None, error, version="")
    assert conversions.read_calibration(conversions.calibration(sent)) == sent


def ticks_with(sensor_rate, seconds=10.0):
    """Return the tick times at 100 Hz, and how old the wheel data were at each."""
    arrivals = np.arange(0.004, seconds + 1, 1 / sensor_rate)
    arrivals = iter(np.sort(arrivals + np.random.default_rng(0).uniform(0, 0.001, len(arrivals))))
    pacer, now, heard, coming, ticks = Pacer(100.0), 0.0, 0.0, next(arrivals), []
    while now < seconds:
        now = min(now + max(pacer.remaining(now), 0.0), coming)
        if now == coming:
            pacer.heard(now)
            heard, coming = now, next(arrivals)
        if pacer.remaining(now) <= 1e-12:
            pacer.tick(now)
            ticks.append((now, now - heard))
    return np.array(ticks[200:]).T


@pytest.mark.parametrize("sensor_rate", [6, 20, 50, 80, 100, 125, 200, 1000])
def test_the_tick_rate_holds_at_any_sensor_rate(sensor_rate):
    times, _ = ticks_with(sensor_rate)
    assert np.diff(times).mean() == pytest.approx(0.01, rel=0.01)
    assert all(0.005 < b - a < 0.015 for a, b in pairwise(times))


@pytest.mark.parametrize("sensor_rate", [97, 100, 103])
def test_ticks_follow_wheel_data_that_come_at_the_control_rate(sensor_rate):
    assert ticks_with(sensor_rate)[1].max() == 0.0


def test_a_stall_is_one_late_tick_and_a_clock_jump_is_none():
    pacer = Pacer(100.0)
    for now in (5.0, 5.01, 5.5, 5.51):
        pacer.tick(now)
    assert pacer.remaining(5.511) == pytest.approx(0.009)
    assert pacer.remaining(1.0) <= 0
    pacer.tick(1.0)
    assert pacer.late_ticks == 1


def wheels_of(changes=None):
    return WheelSpeeds(settings_from(ROBOT | (changes or {}), "test"), 0.0)


def read(wheels, now, velocity):
    wheels.update(Joints(now, ["left", "right"], velocity=velocity), now)
    return wheels.speeds(now)


def test_the_brake_reads_wheels_by_name_in_the_bases_unit_and_sign():
    wheels = wheels_of({"robot.joint_velocity_unit": "m/s", "robot.reversed_wheels": ["left"]})
    assert wheels.speeds(0.0) is None
    wheels.update(Joints(0.0, ["arm", "right"], velocity=[9.0, 0.2]), 0.0)
    wheels.update(Joints(0.0, ["left"], velocity=[-0.1]), 0.0)
    assert read(wheels, 0.01, [math.inf, 1e300]) == pytest.approx([1.0, 2.0])
    assert wheels.speeds(1.0) is None


def test_the_brake_lets_go_of_an_encoder_that_is_frozen_but_not_of_one_that_was_steady():
    wheels = wheels_of()
    for now in np.arange(-0.5, 0.1, 0.01):  # What waited in the inbox is from before the stop.
        speeds = read(wheels, now, [5.0, 5.0])
    assert list(speeds) == [5.0, 5.0]
    for now in np.arange(0.1, 0.3, 0.01):
        speeds = read(wheels, now, [5.0, 5.0 - now])
    assert list(np.isnan(speeds)) == [True, False]


@pytest.fixture
def sent(monkeypatch):
    """What is published, with plain records for the two message packages that PyPI lacks."""

    def stamped():
        return SimpleNamespace(header=None, drive=SimpleNamespace())

    monkeypatch.setitem(sys.modules, "ackermann_msgs.msg", Mock(AckermannDriveStamped=stamped))
    monkeypatch.setitem(sys.modules, "tf2_msgs.msg", Mock(TFMessage=SimpleNamespace))
    messages, node = defaultdict(list), Mock()
    node.get_namespace.return_value = "/"
    node.get_clock().now().nanoseconds = 5 * 10**9
    node.create_publisher = lambda _, topic, __: Mock(publish=messages[topic].append)
    return node, messages


def test_a_cars_stop_keeps_its_steering_and_ends_at_zero_speed(sent):
    node, messages = sent
    car = {"robot.drive": "ackermann", "robot.wheelbase": 0.4, "command.interface": "ackermann"}
    motors = Motors(node, settings_from(ROBOT | car, "test"), Mock(take_timed=lambda _: []))
    motors.send([0.6, 0.3])
    motors.brake_to_rest(keep_alive=lambda: None)
    drives = [message.drive for message in messages["drive"]]
    assert all(a.speed >= b.speed for a, b in pairwise(drives))
    assert {each.steering_angle for each in drives if each.speed} == {0.3}
    assert (drives[0].speed, drives[-1].speed) == (0.6, 0.0)
    assert any(0 < each.speed < 0.6 for each in drives)


class Cart:
    """10 kg on frictionless wheels. It is also the clock and the inbox of whoever brakes it."""

    def __init__(self, efforts, heard):
        self.now, self.speed, self._efforts, self._heard = 0.0, 1.0, efforts, heard

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.speed += seconds * sum(self._efforts[-1].data) / 0.1 / 10.0
        self.now += seconds

    def take_timed(self, now):
        message = JointState(name=["left", "right"], velocity=[self.speed / 0.1] * 2)
        return [(message, now)] if self._heard(now) else []


@pytest.mark.parametrize(
    ("heard", "speed"),
    [
        pytest.param(lambda now: now > 2.5, 0.0, id="late"),
        pytest.param(lambda now: not 0.15 < now < 2.5, 0.0, id="gap"),
        pytest.param(lambda now: now % 0.12 < 0.01, 0.0, id="slow"),
        pytest.param(lambda _: False, 1.0, id="never"),
    ],
)
def test_the_brake_acts_whenever_it_hears_the_wheels(sent, monkeypatch, heard, speed):
    node, messages = sent
    torque = {"command.interface": "effort", "robot.mass": 10.0, "robot.max_torque": 5.0}
    robot = settings_from(ROBOT | torque, "test")
    efforts = messages[robot.command.topic]
    monkeypatch.setattr(braking, "time", cart := Cart(efforts, heard))
    Motors(node, robot, cart).brake_to_rest(keep_alive=lambda: None)
    assert cart.speed == pytest.approx(speed, abs=0.02)
    assert cart.now < 5
    assert not any(efforts[-1].data)


def test_an_arms_joint_states_are_not_taken_for_the_wheels(sent):
    arm = JointState(name=["elbow"], velocity=[1.0])
    wheels = JointState(name=["left", "right"], velocity=[1.0, 2.0])
    inbox = Mock(take_timed=Mock(side_effect=[[(arm, 0.0)], [(wheels, 0.01)]]))
    motors = Motors(sent[0], settings_from(ROBOT, "test"), inbox)
    assert motors.wheel_speeds(0.0) is None
    assert list(motors.wheel_speeds(0.01)) == [1.0, 2.0]


def test_the_transform_is_the_odometry(sent):
    node, messages = sent
    settings = settings_from(ROBOT | {"frames.publish_tf": True}, "test")
    loop = Loop(settings, adapt_inline=False)
    for now in np.arange(1, 50) / 100:
        loop.observe(Joints(now, ["left", "right"], velocity=[4.0 + now, 6.0 + now]))
        decision = loop.tick(now)
    Outputs(node, settings).publish(decision, 0.0, loop, Pacer(100.0), 0)
    (sent_transform,) = messages["/tf"][0].transforms
    moved, odometry = sent_transform.transform, decision.odometry
    assert (sent_transform.header.frame_id, sent_transform.child_frame_id) == ("odom", "base_link")
    assert odometry.x > 0.1
    assert (moved.translation.x, moved.translation.y) == (odometry.x, odometry.y)
    assert 2 * math.atan2(moved.rotation.z, moved.rotation.w) == pytest.approx(odometry.yaw)


def test_loopback_leaves_the_users_domain_and_peers(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "70")
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.1")
    for environment in (loopback_environment() for _ in range(300)):
        assert environment["ROS_DOMAIN_ID"] != "70"
        assert environment["ROS_STATIC_PEERS"] == ""


def test_a_middleware_that_ignores_the_profile_is_confined_by_ros(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    assert loopback_environment()["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
