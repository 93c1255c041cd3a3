"""The classic controller on robots of any size: gains by rule, and a search from there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from bench.baselines.classic import Classic, Gains
from ferro_learn_ros.sim import Robot, Sensors

_TYPICAL_POSE_NOISE = 0.003  # m, at which `pose_trust` is tuned
_BY_EFFECT = (
    *("wheel_p", "wheel_i", "separation", "along", "yaw_rate", "across", "heading", "reach"),
    *("lead", "scrub", "mass", "pose_trust", "speed_scale", "spin"),
)
_FINE = {"separation": 0.3, "speed_scale": 0.1, "mass": 0.5}  # physical values take small steps


def classic(robot: Robot, sensors: Sensors, gains: Gains) -> Classic:
    """Return the controller. It is told the true wheels, and how noisy the pose is."""
    known = {
        "robot.wheel_radius": sum(robot.radii) / len(robot.radii),
        "robot.wheel_separation": robot.separation_scale * robot.wheel_separation,
    }
    trust = gains.pose_trust * math.sqrt(_TYPICAL_POSE_NOISE / sensors.position_noise)
    return Classic(robot.settings(known), replace(gains, pose_trust=trust))


def gains_by_rule(robot: Robot, speed: float) -> Gains:
    """Return the gains that tuning found on our own robots, scaled by this one's true values."""
    skids, base = robot.drive == "skid_steer", robot.firmware
    late = base.delay + base.smoothing + 0.02 if base else 0.03 + robot.motor_delay
    rate = min(0.7 / late, 7.0)  # rad/s, of the outer loops
    return Gains(
        along=rate,
        across=(0.7 * rate / speed) ** 2,
        heading=0.9 * rate / speed,
        reach=0.1 * robot.wheel_separation * (3 if base else 1),
        yaw_rate=0.3 if base else 0.5 + 0.8 * skids,
        separation=(1.5 if skids else 1.0) / (base.gain if base else 1.0),
        wheel_p=min(1.8 / late, 60.0),
        wheel_i=6.0,
        mass=1.2 * robot.mass / robot.guessed_mass,
        scrub=3.0 if skids else 0.02,
        lead=late,
        pose_trust=0.5,
        spin=0.2 * rate if robot.drive != "mecanum" else rate,
        speed_scale=1 / base.gain if base else 1.0,
    )


def search(
    robot: Robot, gains: Gains, errors: Sequence[Callable[[Gains], float]], trials: int
) -> Gains:
    """Lower the product of the `errors` by a compass search over the gains' logarithms."""
    unused = {"wheel_p", "wheel_i", "mass", "scrub"} if robot.firmware else {"speed_scale"}
    unused |= {"across", "heading", "scrub"} if robot.drive == "mecanum" else set()
    names = [name for name in _BY_EFFECT if name not in unused]
    steps = {name: math.log(2) * _FINE.get(name, 1) for name in names}
    best, failures = [math.log(error(gains)) for error in errors], 0
    order = itertools.cycle(names)
    name = next(order)
    for _ in range(trials):
        value = float(f"{getattr(gains, name) * math.exp(steps[name]):.3g}")
        candidate, found = replace(gains, **{name: value}), []
        for error in errors:  # A candidate that starts badly is dropped early.
            if sum(found) <= sum(best[: len(found)]) + 0.03:
                found.append(math.log(error(candidate)))
        if len(found) == len(best) and sum(found) < sum(best) - 0.02:
            gains, best, failures = candidate, found, 1
        elif failures:
            steps[name], name, failures = steps[name] / 2, next(order), 0
        else:
            steps[name], failures = -steps[name], 1
    return gains
