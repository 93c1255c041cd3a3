"""A cart whose motion is known in closed form, ways to spoil its readings, and the command line."""

import contextlib
import io
import json
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ferro_learn_ros.cli.main import main
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs.bag_writer import BagWriter

MASS, YAW_INERTIA, WHEEL_INERTIA, RADIUS, SEPARATION = 12.0, 0.4, 0.01, 0.1, 0.44
START, RATE, NAMES = 1.7e9, 40, ["left_wheel", "right_wheel"]
ROBOT = {
    "robot.drive": "differential",
    "robot.left_wheel_names": NAMES[:1],
    "robot.right_wheel_names": NAMES[1:],
    "robot.wheel_radius": RADIUS,
    "robot.wheel_separation": 0.4,
    "robot.wheel_inertia": WHEEL_INERTIA,
    "robot.mass": 10.0,
    "control.rate": RATE,
}


def slalom(t):
    """Return the speed and the yaw rate, after two seconds at rest."""
    t = max(t - 2, 0.0)
    start = math.sin(min(t, 1.0) * math.pi / 2) ** 2
    return start * np.array([0.8 + 0.5 * math.sin(1.7 * t), 1.4 * math.sin(1.1 * t)])


def straight(t):
    return slalom(t) * [1, 0]


def wheels(twist):
    return (twist[0] + np.array([-1, 1]) * twist[1] * SEPARATION / 2) / RADIUS


def readings(motion=slalom, seconds=10, wheel_rate=RATE, imu_rate=RATE):
    def rates(t):
        return (motion(t + 1e-4) - motion(t - 1e-4)) / 2e-4

    rng, angles, messages = np.random.default_rng(0), np.zeros(2), []
    for t in np.arange(0, seconds, 1 / wheel_rate):
        middle = t - 0.5 / wheel_rate
        angles = angles + wheels(motion(middle)) / wheel_rate
        push, turn = rates(middle)
        torques = RADIUS * (MASS * push / 2 + np.array([-1, 1]) * YAW_INERTIA * turn / SEPARATION)
        torques += WHEEL_INERTIA * wheels((push, turn))
        speeds = wheels(motion(t)) * rng.normal(1, 0.001, 2)
        messages.append(Joints(START + t, NAMES, angles, speeds, torques))
    for t in np.arange(0, seconds, 1 / imu_rate):
        speed, yaw_rate = motion(t)
        gyro = np.array([0, 0, yaw_rate]) + rng.normal(0, 0.002, 3)
        accel = np.array([rates(t)[0], speed * yaw_rate, 9.81]) + rng.normal(0, 0.02, 3)
        messages.append(Imu(START + t, gyro, accel))
    return sorted(messages, key=lambda message: message.time)


def spoil(kind, start=-math.inf, end=math.inf, **changes):
    """Return a function that changes fields of one kind of message, each by a function."""

    def apply(messages):
        return [
            replace(m, **{key: change(getattr(m, key)) for key, change in changes.items()})
            if isinstance(m, kind) and start <= m.time - START < end
            else m
            for m in messages
        ]

    return apply


def scaled(kind, factor, *fields):
    return spoil(kind, **dict.fromkeys(fields, lambda values: np.multiply(values, factor)))


def reversed_wheels(*signs):
    return scaled(Joints, signs, "position", "velocity", "effort")


def mounted(*degrees):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).inv().apply
    return spoil(Imu, gyro=turn, accel=turn)


def record(path, messages, changes=None):
    """Write a bag. A message may come as (arrival, message)."""
    with BagWriter(path, settings_from(ROBOT | (changes or {}), "test")) as writer:
        for item in messages:
            writer.write(*(item[::-1] if isinstance(item, tuple) else (item,)))
    return path


def run(*arguments):
    """Return the exit status, the output (parsed under --json) and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        patch.setattr(sys, "argv", ["ferro-learn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
    text = out.getvalue()
    return stop.value.code, json.loads(text) if "--json" in arguments else text, err.getvalue()


def findings(result, *severities):
    return {
        each["code"]: each["message"]
        for each in result["findings"]
        if each["severity"] in severities or not severities
    }
