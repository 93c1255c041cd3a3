"""The drift observer, against a robot whose slip is known in closed form."""

import cmath

import numpy as np
import pytest

from ferro_learn_ros.control.drift_observer import DriftObserver
from ferro_learn_ros.control.reference.targets import TIMES, Target
from ferro_learn_ros.sim import ROBOTS
from ferro_learn_ros.templates.drives import drive_of

SLIP = cmath.rect(0.93, 0.06)
"""It loses 7% of its speed, and moves 0.06 rad to the left of where it points."""


def observer_after(pose_std):
    observer = DriftObserver(drive_of(ROBOTS["skid_steer"].settings().robot))
    step = 0.01 * SLIP
    for _ in range(300):
        states = np.array([[0, 0, 0], [0.01, 0, 0], [step.real, step.imag, 0]])
        observer.update(*states, 0.01, pose_std)
    return observer


def arc(yaw_rate):
    yaw = yaw_rate * TIMES
    place = (np.exp(1j * yaw) - 1) / (1j * yaw_rate)
    return Target(np.c_[place.real, place.imag, yaw], np.tile([1.0, 0, yaw_rate], (len(yaw), 1)))


def test_a_robot_that_slips_follows_the_path_when_its_model_follows_the_compensated_one():
    wanted = arc(0.8)
    given = Target(*observer_after(1e-4).compensated(wanted, 0.0))
    made = SLIP * given.twists[:, 0] * np.exp(1j * given.poses[:, 2])
    assert made == pytest.approx(np.exp(1j * wanted.poses[:, 2]), abs=1e-3)
    assert SLIP * (given.poses[:, :2] @ [1, 1j]) == pytest.approx(
        wanted.poses[:, :2] @ [1, 1j], abs=1e-3
    )


def test_a_pose_behind_the_pivot_keeps_to_a_bend():
    observer, wanted = DriftObserver(drive_of(ROBOTS["skid_steer"].settings().robot)), arc(0.8)
    observer.pivot = 0.1 + 0.03j
    given = Target(*observer.compensated(wanted, 0.0))
    velocity = given.twists[:, 0] - 1j * given.twists[:, 2] * observer.pivot
    made = velocity * np.exp(1j * given.poses[:, 2])
    assert made == pytest.approx(np.exp(1j * wanted.poses[:, 2]), abs=0.01)


def test_a_noisy_localiser_hardly_steers():
    given = Target(*observer_after(0.05).compensated(arc(0.8), 0.0))
    assert abs(given.poses[0, 2]) < 0.15 * cmath.phase(SLIP)
