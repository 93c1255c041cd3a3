"""A velocity base's response, on bases that are simulated here from their textbook equations."""

import math
from itertools import accumulate

import numpy as np
import pytest
from scipy.signal import lsim, step

from ferro_learn_ros.calibrate.base_response import ResponseCalibration
from ferro_learn_ros.calibrate.identification import LATENESS, estimate_of, usable, with_split_error
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.calibrate.wheel_loops import fit_wheel_loops
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.templates.bases import base_of

SETTINGS = settings_from({"preset": "turtlebot3_waffle"}, "test")
BASE = base_of(SETTINGS.robot, "twist")
DELAY = LAG = 0.08


def segments(up, down, *, limits_setpoint=True, top=math.inf, held=(0, 0), seconds=30):
    """Steps in the speed, at 100 Hz. During the seconds `held`, the base gives a third of it."""
    rng = np.random.default_rng(1)
    commands = np.repeat(rng.uniform(-0.3, 1.0, 40), rng.integers(100, 300, 40))[: 100 * seconds]
    setpoint, speeds = 0.0, [0.0]
    for k, command in enumerate(np.append(np.zeros(round(100 * DELAY)), commands)):
        request, speed = min(command, top) / (3 if held[0] < k / 100 < held[1] else 1), speeds[-1]
        if limits_setpoint:  # as diff_drive_controller does
            most = (down if (request - setpoint) * setpoint < 0 else up) / 100
            setpoint += np.clip(request - setpoint, -most, most)
            speeds.append(speed - (setpoint - speed) * math.expm1(-0.01 / LAG))
        else:  # as weak motors do
            most = (down if (request - speed) * speed < 0 else up) / 100
            speeds.append(speed + np.clip((speed - request) * math.expm1(-0.01 / LAG), -most, most))
    return cut(commands, np.outer(speeds + rng.normal(0, 0.002, len(speeds)), np.eye(8)[3]))


def cut(commands, states):
    same = {"gripping": True, "gyro": False, "speed_std": 0.01, "vibration": 0.0, "slope": 0.0}
    return [
        Segment(
            time=(k + 10) / 100,
            duration=0.1,
            states=states[k : k + 11 : 2],
            inputs=np.full((5, 2), np.nan),
            commands=np.outer(commands[k : k + 10].reshape(5, 2).mean(axis=1), [1, 0, 0]),
            radius=SETTINGS.robot.wheel_radius,
            follows=k > 0,
            **same,
        )
        for k in range(0, len(commands) - 10, 10)
    ]


def found(response):
    return response.estimates(Estimate(0.7, 0.4, "", identified=False))


@pytest.mark.parametrize("kind", [{}, {"limits_setpoint": False}, {"top": 0.6}], ids=str)
def test_the_delay_and_both_limits_are_told_apart(kind):
    response = ResponseCalibration(BASE, offline=True)
    response.fit_all(segments(0.5, 1.0, **kind))
    truth = {"command_gain": 1.0, "command_ramp": 1 / 0.5, "command_brake_ramp": 1 / 1.0}
    estimates = found(response)
    assert all(estimates[name].identified for name in (*truth, "command_delay"))
    assert {name: estimates[name].value for name in truth} == pytest.approx(truth, rel=0.05)
    assert estimates["command_delay"].value == pytest.approx(DELAY, abs=0.02)


def test_a_base_that_is_held_back_for_seconds_keeps_its_gain():
    response, gains = ResponseCalibration(BASE), []
    for segment in segments(50, 50, held=(12, 15), seconds=18):
        response.add(segment, {}, SETTINGS.adapt)
        gains.append(found(response)["command_gain"].value)
    assert gains[100:] == pytest.approx([1.0] * len(gains[100:]), abs=0.05)


def test_a_model_with_one_limit_brakes_at_that_limit_too():
    base = base_of(SETTINGS.robot, "twist", guesses={"command_ramp": 2.0, "command_delay": 0.0})
    speeds = base.rollout(np.eye(8)[3], np.zeros((10, 3)), 0.1)[:, 3]
    assert speeds[-1] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("lag", "delay", "noise", "identified", "taken"),
    [
        (0.3, 0.1, 0.01, [True, True], True),
        (0.051, 0.15, 0.01, [False, True], True),  # at its bound
        (0.9, 0.3, 0.05, [True, False], True),  # The lag could stand in for the delay.
        (0.3, 0.1, 0.2, [False, False], False),
    ],
)
def test_a_lag_and_a_delay_are_identified_separately_and_applied_together(
    lag, delay, noise, identified, taken
):
    system = BASE.system
    fitted = {
        name: estimate_of(system.parameters[system.index(name)], value, noise)
        for name, value in zip(LATENESS, (lag, delay), strict=True)
    }
    assessed = with_split_error(system, fitted)
    assert [each.identified for each in assessed.values()] == identified
    assert usable(system, assessed) == set(LATENESS if taken else ())


@pytest.mark.parametrize("loop", [(0.1, 8.0), (0.002, 0.0)], ids=["PI loops", "one lag"])
def test_wheel_loops_do_not_pass_for_delay_or_raise_a_limit(loop):
    """The base is SciPy's simulation of its transfer function, behind limits of 1 and 2 m/s²."""
    rng, (loop_lag, integral) = np.random.default_rng(2), loop
    commands = np.repeat(rng.uniform(0.0, 1.2, 15), 200)
    setpoints = list(accumulate(commands, lambda a, b: min(max(b, a - 0.02), a + 0.01), initial=0))
    plant = [1, integral], np.polymul([0.15, 1], [loop_lag, 1, integral])
    late = np.append(np.zeros(10), setpoints)
    speeds = lsim(plant, late, np.arange(len(late)) / 100)[1] + rng.normal(0, 0.002, len(late))
    rolling = np.array([0, 0, 0, 1, 0, 0, *[1 / SETTINGS.robot.wheel_radius] * 2])
    found = fit_wheel_loops(BASE, cut(commands, np.outer(speeds, rolling))).estimates
    assert found["command_delay"].value == pytest.approx(0.1, abs=0.015)
    rise = 0.01 * np.argmax(step(plant, T=np.arange(100) / 100)[1] > 0.632)
    assert found["command_lag"].value == pytest.approx(rise, abs=0.02)
    ramps = [found[name].value for name in ("command_ramp", "command_brake_ramp")]
    assert ramps == pytest.approx([1.0, 0.5], rel=0.03)
