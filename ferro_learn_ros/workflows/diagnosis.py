"""Says why a log taught less than it could have, and what to record next."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Imu, Joints, Numbers, Pose
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK
from ferro_learn_ros.runtime import Decision

_HOW_TO_EXCITE = {
    "wheel_separation": "turn both ways for a few seconds each",
    "wheel_radius": "drive a few metres straight",
    "gyro_bias": "stand still for a few seconds",
    "mass": "speed up and brake firmly",
    "yaw_inertia": "start and stop turning briskly",
    "friction": "where it is safe, speed up until a wheel slips",
    "rolling_resistance": "drive straight at several speeds",
    "joint_damping": "drive straight at several speeds",
    "joint_friction": "drive slowly forwards and backwards",
}
_KINEMATIC = ("wheel_separation", "wheel_radius", "gyro_bias")
"""The parameters that show without torque."""
_UNIT_TOLERANCE = 0.25
"""Velocity and position agree within this share, whatever the noise, when the unit is right."""
_MIN_TURN = 6.0
"""rad that the wheels must have turned before their velocity is judged."""


@dataclass(frozen=True)
class WheelSurvey:
    """What a log's joint states really hold."""

    has_effort: bool
    unit: str
    """Of their velocity: the robot file's, unless their positions prove another."""
    findings: list[Finding]


def survey_wheels(log: Log, robot: RobotSettings) -> WheelSurvey:
    """Compare the angle that the wheels' positions show with the one that their velocities do."""
    has_effort, by_position, by_velocity = False, 0.0, 0.0
    previous: dict[str, tuple[float, float]] = {}
    for message in (message for _, message in log if isinstance(message, Joints)):
        for index, name in enumerate(message.names):
            if name not in robot.wheel_names:
                continue
            has_effort |= abs(_entry(message.effort, index)) > 0
            position = _entry(message.position, index)
            time_before, position_before = previous.get(name, (math.nan, math.nan))
            step, turn = message.time - time_before, abs(position - position_before)
            previous[name] = (message.time, position)
            if 0 < step < JUMP_BACK and turn < math.pi:  # more is a wrap or a reset
                speed = abs(_entry(message.velocity, index))
                by_position += turn
                by_velocity += speed * step if math.isfinite(speed) else 0.0
    return WheelSurvey(has_effort, *_judge_velocity(by_position, by_velocity, robot))


def _judge_velocity(
    by_position: float, by_velocity: float, robot: RobotSettings
) -> tuple[str, list[Finding]]:
    declared = robot.joint_velocity_unit
    if by_position < _MIN_TURN:
        return declared, []
    if not by_velocity:
        advice = "The wheels report no velocity, so it was taken from their positions."
        return declared, [Finding("velocity_missing", "info", advice)]
    expected = {"rad/s": by_position, "m/s": by_position * robot.wheel_radius}
    shown = [unit for unit in expected if abs(by_velocity / expected[unit] - 1) < _UNIT_TOLERANCE]
    if not shown or declared in shown:
        return declared, []
    advice = (
        f"The wheels' positions show that their velocity is in {shown[0]}, and it was read so. "
        f"Before driving, set robot.joint_velocity_unit: {shown[0]}."
    )
    return shown[0], [Finding("joint_velocity_unit", "warning", advice)]


def diagnose(log: Log, wheels: WheelSurvey, last: Decision) -> Iterator[Finding]:
    """Yield the findings on a log, given the loop's last decision on it."""
    out_of_reach = set() if log.counts[Pose] else {"wheel_radius"}
    if not log.counts[Imu]:
        out_of_reach |= {"gyro_bias"} if log.counts[Pose] else set(last.parameters)
        yield Finding(
            "imu_missing",
            "warning",
            "The log has no IMU, so slip cannot be seen, nor, without a pose, wheel_separation "
            "be identified. Record the IMU too; for CSV or HDF5, set columns.gyro and "
            "columns.accel.",
        )
    if not (wheels.has_effort or log.counts[Command]):
        out_of_reach |= set(last.parameters).difference(_KINEMATIC)
        yield Finding(
            "effort_missing",
            "info",
            "The wheels report no effort, so mass cannot be identified, nor inertia or "
            "resistances. If the base takes torque, record command.topic too.",
        )
    drives: dict[str, list[str]] = {}
    for name, drive in _HOW_TO_EXCITE.items():
        estimate = last.parameters.get(name)
        if estimate and not estimate.identified and name not in out_of_reach:
            drives.setdefault(drive, []).append(name)
    if drives:
        advice = " ".join(f"For {' and '.join(names)}, {how}." for how, names in drives.items())
        yield Finding("not_excited", "info", f"This driving left values unidentified. {advice}")
    if dropped := [f"{count} {kind}" for kind, count in last.dropped.items() if count]:
        yield Finding(
            "messages_dropped",
            "error" if sum(last.dropped.values()) > log.counts[Joints] / 2 else "warning",
            f"Invalid messages were dropped: {', '.join(dropped)}. Look for NaN, wrong lengths or "
            "stale stamps in what their drivers publish.",
        )


def _entry(values: Numbers | None, index: int) -> float:
    return math.nan if values is None or index >= len(values) else float(values[index])
