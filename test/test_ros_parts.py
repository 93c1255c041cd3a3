"""The parts of the nodes that hold logic of their own, without a ROS graph."""

import math
import time
from itertools import pairwise

import numpy as np
import pytest
import ros_rig  # noqa: F401  Skips this module where there is no ROS.

# isort: split
from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState

from ferro_learn_ros.core.messages import Calibration, Estimate, PredictionError
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.nodes import convert
from ferro_learn_ros.nodes.braking import WheelSpeeds
from ferro_learn_ros.nodes.loopback import loopback_environment
from ferro_learn_ros.nodes.pacer import Pacer

ROBOT = {
    "robot.drive": "differential",
    "robot.left_wheel_names": ["left"],
    "robot.right_wheel_names": ["right"],
    "robot.wheel_radius": 0.1,
    "robot.wheel_separation": 0.4,
}
FRAMES = st.text("abc/_é", max_size=12)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(FRAMES, st.lists(st.tuples(FRAMES, st.floats(), st.floats(0.1, 3.1)), max_size=6))
def test_a_path_reads_as_ros_wrote_it(frame, poses):
    """Frame names of every length shift the alignment of all that follows them."""
    stamped = [
        (convert.header(10.25 + index, name), (x, index, yaw))
        for index, (name, x, yaw) in enumerate(poses)
    ]
    data = serialize_message(convert.path(convert.header(1.0, frame), stamped))
    found_frame, path = convert.read_path(data)
    assert found_frame == frame
    np.testing.assert_array_equal(path.x, [x for _, x, _ in poses])
    np.testing.assert_array_equal(path.y, range(len(poses)))
    if len(poses) > 1:
        np.testing.assert_allclose(path.time, 10.25 + np.arange(len(poses)))
        np.testing.assert_allclose(path.yaw, [yaw for *_, yaw in poses])


@pytest.mark.parametrize("stamp", [0.0, 1.7e9])
def test_a_path_with_one_stamp_and_default_orientations_is_untimed_and_faces_along(stamp):
    header = convert.header(stamp, "odom")
    message = convert.path(header, [(header, (0.0, y, 0.0)) for y in range(3)])
    assert convert.read_path(serialize_message(message), now=1e10)[1].time is None
    path = convert.read_path(serialize_message(message))[1]
    assert (path.time, path.yaw) == (None, None)


@pytest.mark.parametrize("error", [None, PredictionError(2.0, 0.1, 0.2)])
def test_a_calibration_survives_its_message(error):
    estimates = {"mass": Estimate(30, 1, "kg", True), "friction": Estimate(1, 2, "", False, 0.3)}
    sent = Calibration(3.0, estimates, None, error)
    assert convert.read_calibration(convert.calibration(sent)) == sent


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


def test_the_brake_reads_wheels_by_name_in_the_bases_unit():
    wheels = WheelSpeeds(settings_from(ROBOT | {"robot.joint_velocity_unit": "m/s"}, "test"))
    now = time.monotonic()
    assert wheels.speeds(now) is None
    wheels.update(JointState(name=["arm", "right"], velocity=[9.0, 0.2]), now)
    wheels.update(JointState(name=["left", "right"], velocity=[-0.1, math.nan]), now)
    assert wheels.speeds(now) == pytest.approx([-1.0, 2.0])
    assert wheels.speeds(now + 1) is None
    assert wheels.lost(now + 1)


def test_the_brake_finds_speeds_from_positions_that_wrap():
    wheels = WheelSpeeds(settings_from(ROBOT, "test"))
    for stamp, angle in ((1.0, math.pi - 0.01), (1.01, 0.01 - math.pi)):
        names, angles = ["left", "right"], [angle, -angle]
        wheels.update(JointState(header=convert.header(stamp), name=names, position=angles), 0.0)
    assert wheels.speeds(0.0) == pytest.approx([2.0, -2.0])


def test_loopback_leaves_the_users_domain_and_peers(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "70")
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.1")
    for environment in (loopback_environment() for _ in range(300)):
        assert environment["ROS_DOMAIN_ID"] != "70"
        assert environment["ROS_STATIC_PEERS"] == ""
        assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
