"""When a velocity command is extrapolated, and when it must not be."""

import numpy as np
import pytest

from ferro_learn_ros.control.reference.command_extrapolation import CommandExtrapolator
from ferro_learn_ros.control.reference.targets import HorizonStart, VelocityReference
from ferro_learn_ros.core.messages import Twist
from ferro_learn_ros.core.settings import RobotSettings, SafetySettings
from ferro_learn_ros.sim import ROBOTS
from ferro_learn_ros.templates.drives import drive_of

WHEELS = {"left_wheel_names": ["l"], "right_wheel_names": ["r"]}
DRIVE = drive_of(RobotSettings(drive="differential", wheel_radius=1, wheel_separation=1, **WHEELS))


def slopes(times, speeds):
    trend, found = CommandExtrapolator(), []
    for time, speed in zip(times.tolist(), speeds.tolist(), strict=True):
        trend.add(Twist(time, speed, 0.0))
        found.append(trend.slopes[0])
    return np.array(found)


@pytest.mark.parametrize("rate", [5, 20, 100, 1000])
def test_a_ramp_is_extrapolated_and_a_step_is_not(rate):
    times = np.arange(0, 2, 1 / rate)
    assert slopes(times, 0.3 * times)[-1] == pytest.approx(0.3, rel=0.01)
    assert not slopes(times, 0.5 * (times > 1)).any()


def test_noise_is_not_extrapolated():
    times, noise = np.arange(0, 20, 0.05), np.random.default_rng(0).normal(0.5, 0.05, 400)
    assert np.abs(slopes(times, noise)[100:]).max() < 0.1  # the noise has slopes of 1


def test_a_pause_or_an_absurd_command_leaves_no_slope():
    times = np.arange(0, 1, 0.05)
    assert slopes(np.append(times, 1.4), np.append(times, 1.4))[-1] == 0
    assert np.isfinite(slopes(times, 1e299 * times)).all()


@pytest.mark.parametrize(("speed", "slope", "last"), [(0.5, 3, 0.6), (0.04, -3, 0), (9, -3, 2)])
def test_the_lead_is_small_never_reverses_and_ends_at_the_limits(speed, slope, last):
    reference = VelocityReference(Twist(0.0, speed, 0.0), SafetySettings(), DRIVE, (slope, 0, 0))
    horizon = HorizonStart(0.0, np.zeros(3), np.zeros(3), ROBOTS["differential"].settings())
    assert reference.target(horizon).twists[-1, 0] == pytest.approx(last)
