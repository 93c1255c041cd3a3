"""Says why a log taught less than it could have, and what to record next."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Imu, Joints, Numbers, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log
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


def diagnose(log: Log, settings: Settings, last: Decision) -> Iterator[Finding]:
    """Yield the findings on a log, given the loop's last decision on it."""
    wheels = _WheelSurvey(log, settings)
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
    yield from wheels.findings()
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
            "warning",
            f"Invalid messages were dropped: {', '.join(dropped)}. Look for NaN, wrong lengths or "
            "stale stamps in what their drivers publish.",
        )


class _WheelSurvey:
    """Compares the angle that the wheels' positions show with the one that their velocities do."""

    def __init__(self, log: Log, settings: Settings) -> None:
        self._robot = settings.robot
        self.has_effort = False
        self._by_position = self._by_velocity = 0.0
        previous: dict[str, tuple[float, float]] = {}
        for _, message in log:
            if not isinstance(message, Joints):
                continue
            for index, name in enumerate(message.names):
                if name not in self._robot.wheel_names:
                    continue
                self.has_effort |= abs(_entry(message.effort, index)) > 0
                position = _entry(message.position, index)
                time_before, position_before = previous.get(name, (math.nan, math.nan))
                step, turn = message.time - time_before, abs(position - position_before)
                previous[name] = (message.time, position)
                if 0 < step < 1 and turn < math.pi:  # more is a wrap or a reset
                    speed = abs(_entry(message.velocity, index))
                    self._by_position += turn
                    self._by_velocity += speed * step if math.isfinite(speed) else 0.0

    def findings(self) -> Iterator[Finding]:
        if self._by_position < _MIN_TURN:
            return
        if not self._by_velocity:
            message = "The wheels report no velocity, so it is taken from their positions."
            yield Finding("velocity_missing", "info", message)
            return
        ratio = self._by_velocity / self._by_position
        expected = {"rad/s": 1.0, "m/s": self._robot.wheel_radius}
        shown = [unit for unit in expected if abs(ratio / expected[unit] - 1) < _UNIT_TOLERANCE]
        if shown and self._robot.joint_velocity_unit not in shown:
            yield Finding(
                "joint_velocity_unit",
                "error",
                f"The wheels' positions show that their velocity is in {shown[0]}, so these "
                f"results are wrong. Set robot.joint_velocity_unit: {shown[0]}.",
            )


def _entry(values: Numbers | None, index: int) -> float:
    return math.nan if values is None or index >= len(values) else float(values[index])
