"""References against closed forms, and routes against their limits."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.arrival import Arrival
from ferro_learn_ros.control.reference.targets import (
    TIMES,
    HorizonStart,
    TimedPoses,
    VelocityReference,
)
from ferro_learn_ros.runtime import Twist
from ferro_learn_ros.sim import ROBOTS
from ferro_learn_ros.templates.drives import drive_of

SETTINGS = ROBOTS["differential"].settings()
DRIVE = drive_of(SETTINGS.robot)
ORIGIN = STILL = np.zeros(3)


def at_origin(time):
    return HorizonStart(time, ORIGIN, STILL, SETTINGS)


def whole(route, seconds=90.0):
    return route.motion.at(np.arange(0, seconds, 0.01))


def test_a_sparse_circle_is_followed_as_a_circle():
    knots, times = np.arange(0, 6.01, 0.25), np.linspace(1, 5, 97)
    circle = TimedPoses(knots, np.column_stack([np.sin(knots), 1 - np.cos(knots), knots]))
    target = circle.at(times)
    assert target.poses[:, 0] == pytest.approx(np.sin(times), abs=5e-4)
    assert target.twists == pytest.approx(np.tile([1, 0, 1], (97, 1)), abs=0.012)


def test_a_trajectory_stands_still_before_after_and_through_a_pause():
    line = TimedPoses(np.arange(4.0), np.array([[0, 0, 0], [1, 0, 0], [1, 0, 0], [2, 0, 0.0]]))
    target = line.at(np.array([-5, 1.2, 1.8, 9]))
    assert target.poses[:, 0] == pytest.approx([0, 1, 1, 2])
    assert not target.twists.any()


def test_too_fast_a_twist_keeps_its_curve():
    limits = SETTINGS.safety
    target = VelocityReference(Twist(0.0, 40.0, 20.0), limits, DRIVE).target(at_origin(0.0))
    speed, _, turn = target.twists[0]
    assert (speed, turn) == pytest.approx((limits.max_speed, limits.max_speed / 2))
    turn *= TIMES[-1]
    assert target.poses[-1] == pytest.approx([2 * math.sin(turn), 2 - 2 * math.cos(turn), turn])


coordinates = st.floats(-2, 2).map(lambda value: round(value, 2))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    points=st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=5), yaw=coordinates
)
def test_any_path_ends_at_its_last_pose_within_the_limits(points, yaw):
    yaws = np.append(np.zeros(len(points) - 1), yaw)
    target = whole(routes.along_path(ORIGIN, STILL, np.array(points), yaws, DRIVE, SETTINGS))
    assert target.poses[-1, :2] == pytest.approx(points[-1], abs=1e-6)
    assert math.remainder(target.poses[-1, 2] - yaw, math.tau) == pytest.approx(0, abs=1e-6)
    speed, sideways, turn = np.abs(target.twists).max(axis=0)
    assert speed < 1.1 * SETTINGS.control.cruise_speed
    assert turn < SETTINGS.safety.max_yaw_rate
    assert sideways < 0.05


@pytest.mark.parametrize(("x", "direction"), [(-0.5, -1), (-3.0, 1)])
def test_only_a_near_goal_is_reversed_to(x, direction):
    speeds = whole(routes.to_goal(ORIGIN, STILL, np.array([x, 0, 0]), DRIVE, SETTINGS)).twists[:, 0]
    assert speeds.sum() * 0.01 == pytest.approx(direction * abs(x), rel=0.01)


def test_a_path_whose_headings_point_backwards_is_reversed_along():
    points = np.column_stack([np.zeros(20), np.linspace(0, -2, 20)])
    target = whole(
        routes.along_path(ORIGIN, STILL, points, np.full(20, math.pi / 2), DRIVE, SETTINGS)
    )
    assert target.twists[:, 0].sum() * 0.01 == pytest.approx(-2, rel=0.01)


def test_a_path_is_joined_where_it_is_nearest():
    points = np.column_stack([np.linspace(-5, 1, 61), np.zeros(61)])
    assert (
        whole(routes.along_path(ORIGIN, STILL, points, None, DRIVE, SETTINGS)).poses[:, 0].min()
        > -0.01
    )


def test_a_route_waits_for_a_robot_that_is_held_back():
    route = routes.to_goal(ORIGIN, STILL, np.array([5.0, 0, 0]), DRIVE, SETTINGS)
    targets = [route.target(at_origin(time)) for time in np.arange(0, 10, 0.01)]
    assert 0 < targets[-1].poses[0, 0] < 0.01


def test_a_late_base_whose_turn_still_grows_under_the_brake_is_left_to_stop():
    arrival = Arrival(ORIGIN, DRIVE)
    for now in np.arange(0, 1.5, 0.01):
        yaw_rate = min(0.015 + now / 12, 0.04 * math.exp((0.3 - now) / 0.15))
        horizon = HorizonStart(now, ORIGIN, STILL, SETTINGS, measured_yaw_rate=yaw_rate)
        assert arrival.target(horizon).rests
    assert arrival.arrived
