"""Says what is wrong with a log, why it taught less than it could, and what to record next.

`check`, `init`, `replay` and `fit` all start here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command, Estimate, Imu, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log
from ferro_learn_ros.report.wording import Z_95
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.workflows.checks.conventions import find_quirks
from ferro_learn_ros.workflows.checks.sensor_agreement import imu_motion
from ferro_learn_ros.workflows.checks.sensor_statistics import survey
from ferro_learn_ros.workflows.checks.terrain_findings import Surroundings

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
    "command_gain": "drive straight at several speeds",
    "command_turn_gain": "turn both ways for a few seconds each",
    "command_lag": "change speed in steps",
    "command_delay": "change speed in steps",
    "dead_band": "drive slowly forwards and backwards",
}
_KINEMATIC = ("wheel_separation", "wheel_radius", "gyro_bias")
"""The parameters that show without torque."""
_RESPONSE = ("command_gain", "command_turn_gain", "command_lag", "command_delay", "dead_band")
"""Those that show in velocity commands."""
_SENSORS = {"wheels": "The wheels", "imu": "The IMU", "pose": "The pose"}
_SLOWEST = 4.0
"""Hz. The loop takes longer intervals for silence."""
_MASS_RATIO = 2.5
"""A mass this many times off its first guess is more likely a unit than a payload."""


class Diagnosis:
    """Surveys a log. Run a loop over it with `settings`, `watch` that, and ask for `findings`."""

    def __init__(self, log: Log, stated: Settings) -> None:
        self.log = log
        self.survey = survey(log, stated)
        self.settings, self.quirks = find_quirks(self.survey, stated)
        """The robot file's, but for what the data refute."""
        self._dropped: Mapping[str, int] = {}
        self._surroundings = Surroundings()
        self._faults: dict[tuple[str, str], float] = {}

    def watch(self, elapsed: float, decision: Decision) -> None:
        """Take the loop's next decision."""
        self._dropped = decision.dropped
        self._surroundings.watch(elapsed, decision)
        wheels = self.settings.robot.wheel_names
        all_silent = all(decision.faults.get(wheel) == "silent" for wheel in wheels)
        for sensor, fault in decision.faults.items():
            # A whole topic's silence is judged by its stamps, as the recorder may just be late.
            if fault != "silent" or (sensor in wheels and not all_silent):
                self._faults.setdefault((sensor, fault), elapsed)

    def findings(self, parameters: Mapping[str, Estimate]) -> list[Finding]:
        """Return all that there is to say, given what was estimated in the end."""
        return [
            *self.log.findings,
            *(quirk.finding for quirk in self.quirks),
            *self._timing(),
            *self._failures(),
            *self._invalid(),
            *self._surroundings.findings(),
            *self._unidentified(parameters),
            *self._unchecked(),
            *self._guessed(parameters),
            *self._multipliers(parameters),
            *self._boundaries(),
            *self._effort_unit(parameters),
        ]

    def _timing(self) -> Iterator[Finding]:
        for name, timing in self.survey.timing.items():
            if gaps := timing.gaps:
                length, end = timing.longest
                yield Finding(
                    "sensor_gap",
                    "warning",
                    f"{_SENSORS[name]} fell silent {'once' if gaps == 1 else f'{gaps} times'}, "
                    f"for {length:.2f} s at most, until {end:.1f} s. Look at the driver, its "
                    "cable and the computer's load, and record on the robot, not over Wi-Fi.",
                )
            if timing.rate < _SLOWEST and name != "pose":
                advice = "too slowly to learn from. Raise the driver's rate to 20 Hz or more."
                message = f"{_SENSORS[name]}: readings come at {timing.rate:.1f} Hz, {advice}"
                yield Finding("sensor_slow", "warning", message)
        if self.survey.has_position and not self.survey.has_velocity:
            advice = "The wheels report no velocity, so it was taken from their positions."
            yield Finding("velocity_missing", "info", f"{advice} That works, with more noise.")

    def _failures(self) -> Iterator[Finding]:
        for (sensor, fault), start in self._faults.items():
            yield Finding(
                "sensor_gap" if fault == "silent" else f"sensor_{fault}",
                "warning",
                f"{_SENSORS.get(sensor, f'The encoder of {sensor}')} was {fault}, first at "
                f"{start:.1f} s, so the other sensors took over. Look at its cable and its driver.",
            )

    def _invalid(self) -> Iterator[Finding]:
        dropped = {kind: count for kind, count in self._dropped.items() if count}
        totals = {kind.__name__.lower(): count for kind, count in self.log.counts.items()}
        if dropped:
            counts = ", ".join(f"{count} {kind}" for kind, count in dropped.items())
            most = any(dropped.get(kind, 0) > totals.get(kind, 0) / 2 for kind in ("joints", "imu"))
            yield Finding(
                "messages_dropped",
                "error" if most else "warning",
                f"Invalid messages were dropped: {counts}. Look for NaN, wrong lengths or stale "
                "stamps in what their drivers publish.",
            )

    def _unidentified(self, parameters: Mapping[str, Estimate]) -> Iterator[Finding]:
        counts = self.log.counts
        out_of_reach = set() if counts[Pose] else {"wheel_radius"}
        if not counts[Imu]:
            out_of_reach |= {"gyro_bias"} if counts[Pose] else set(parameters)
            yield Finding(
                "imu_missing",
                "info" if counts[Pose] else "warning",
                "The log has no IMU, so slip cannot be seen"
                f"{'' if counts[Pose] else ', nor wheel_separation be identified without a pose'}. "
                "Record the IMU too; for CSV or HDF5, set columns.gyro.",
            )
        command = self.settings.command
        if not (command.takes_torque or counts[Command]):
            out_of_reach |= set(_RESPONSE)
            advice = f"The log has no commands on {command.topic}, so the base's gain, lag and "
            advice += "delay cannot be learned. Check command.topic, or a table's columns.command."
            yield Finding("command_missing", "info", advice)
        if not (self.survey.has_effort or (command.takes_torque and counts[Command])):
            out_of_reach |= set(parameters).difference(_KINEMATIC, _RESPONSE)
            yield Finding(
                "effort_missing",
                "info",
                "The wheels report no effort, so mass cannot be identified, nor inertia or "
                "resistances. Only torque control needs them, and there the commands on "
                "command.topic serve as well.",
            )
        if command.takes_torque and not counts[Command]:
            out_of_reach.add("command_delay")
        drives: dict[str, list[str]] = {}
        for name, drive in _HOW_TO_EXCITE.items():
            estimate = parameters.get(name)
            if estimate and not estimate.identified and name not in out_of_reach:
                drives.setdefault(drive, []).append(name)
        if drives:
            advice = " ".join(f"For {' and '.join(names)}, {how}." for how, names in drives.items())
            yield Finding("not_excited", "info", f"This driving left values unidentified. {advice}")

    def _unchecked(self) -> Iterator[Finding]:
        survey = self.survey
        accelerates = len(survey.moving) and np.nan_to_num(survey.accel).any()
        if accelerates and not imu_motion(survey, self.settings).overall:
            yield Finding(
                "imu_unchecked",
                "info",
                "This driving does not show which way the IMU faces, so the yaw in imu.rpy is "
                "assumed. To check it, start and stop briskly a few times on level ground.",
            )

    def _guessed(self, parameters: Mapping[str, Estimate]) -> Iterator[Finding]:
        robot, radius = self.settings.robot, parameters.get("wheel_radius")
        scales = robot.joint_velocity_unit == "rad/s" and not (radius and radius.identified)
        if robot.wheel_radius_guessed and scales and not self.log.from_odometry:
            yield Finding(
                "dimensions_guessed",
                "warning",
                "robot.wheel_radius, or the joints' scale, is a guess. Every length here is as far "
                "off as that is, whatever its interval. Measure it, and remove "
                "robot.wheel_radius_guessed.",
            )

    def _multipliers(self, parameters: Mapping[str, Estimate]) -> Iterator[Finding]:
        if self.log.from_odometry:
            found = [
                f"{name} × {each.value / nominal:.4f} ± {Z_95 * each.std / nominal:.4f}"
                for name in ("wheel_separation", "wheel_radius")
                if (each := parameters.get(name)) and each.identified
                if (nominal := getattr(self.settings.robot, name))
            ]
            yield Finding(
                "odometry_as_wheels",
                "info",
                "The wheels' speeds come from the base's own odometry, so the lengths here are "
                "relative. Divide each by the robot file's, and multiply the base's own value by "
                f"the result{': ' * bool(found)}{' and '.join(found)}.",
            )

    def _boundaries(self) -> Iterator[Finding]:
        if circles := np.reshape(self.settings.safety.keep_out, (-1, 3)).tolist():
            shown = "; ".join(f"{r:g} m around ({x:g}, {y:g})" for x, y, r in circles)
            yield Finding("keep_out", "info", f"The robot keeps out of: {shown}.")

    def _effort_unit(self, parameters: Mapping[str, Estimate]) -> Iterator[Finding]:
        mass, robot = parameters.get("mass"), self.settings.robot
        if mass and robot.mass and mass.std < 0.2 * mass.value:
            ratio = robot.mass / mass.value
            if not 1 / _MASS_RATIO < ratio < _MASS_RATIO:
                yield Finding(
                    "effort_unit",
                    "warning",
                    f"The efforts show {mass.value:.3g} kg, and robot.mass is {robot.mass:g}. If "
                    "that is right, effort is not N·m at the wheel: set robot.torque_constant, "
                    f"gears included. These data suggest {robot.torque_constant * ratio:.2g}.",
                )
