"""Writes a base's limits and delay for Nav2: MPPI, regulated pure pursuit and the smoother."""

from __future__ import annotations

import math

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import SafetySettings
from ferro_learn_ros.export.parameter_file import (
    Entry,
    Tree,
    manifest_of,
    render,
    rounded,
    values_of,
)
from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.store.robot import RobotManifest
from ferro_learn_ros.templates.bases import RAMPS

OPTIONS = ()
_AXES = ("x", "y", "yaw")
_LEAST_SPEED = 0.05
"""m/s or rad/s. Slower, the robot was not driven that way."""
_HEADER = """\
Fitted by ferro-learn. Put these into your Nav2 parameter file, or load this one after it.
FollowPath must be your controller plug-in's name. MPPI and regulated pure pursuit each ignore the
other's names, as older releases ignore those that they lack.
A speed is the highest that the robot held in the logs, within the robot file's safety limits. It
may be able to go faster, and your site may need it slower."""


def export(request: Request) -> Export:
    manifest = manifest_of(request)
    if manifest.robot.wheel_radius_guessed and not (
        manifest.from_odometry or _known(manifest, "wheel_radius")
    ):
        raise InputError(
            f"{request.source}: its wheel radius is a guess, and so is every speed. In the robot "
            "file, set robot.wheel_radius, remove robot.wheel_radius_guessed; fit again."
        )
    axes = [_AxisLimits(manifest, axis) for axis in range(3)]
    x, y, yaw = axes
    delay = _delay(manifest)
    mppi = {
        "vx_max": x.forwards,
        "vx_min": -x.backwards,
        "wz_max": yaw.either_way,
        "ax_max": x.limit(braking=False),
        "ax_min": -x.limit(braking=True),
        "az_max": yaw.limit(braking=False),
        "model_delay_vx": delay,
        "model_delay_wz": delay,
    }
    if y.exists:
        mppi |= {
            "vy_max": y.either_way,
            "ay_max": y.limit(braking=False),
            "ay_min": -y.limit(braking=True),
            "model_delay_vy": delay,
        }
    pursuit = {
        "desired_linear_vel": x.forwards,
        "max_linear_vel": x.forwards,
        "max_angular_vel": yaw.either_way,
        "min_angular_vel": -yaw.either_way,
        "max_linear_accel": mppi["ax_max"],
        "max_linear_decel": mppi["ax_min"],
        "max_angular_accel": mppi["az_max"],
        "max_angular_decel": -yaw.limit(braking=True),
    }
    smoother = {
        "max_velocity": _vector(axes, [x.forwards, y.either_way, yaw.either_way]),
        "min_velocity": _vector(axes, [-x.backwards, -y.either_way, -yaw.either_way]),
        "max_accel": _accelerations(axes, braking=False),
        "max_decel": _accelerations(axes, braking=True),
    }
    plugins = {"FollowPath": mppi | pursuit}
    nodes: dict[str, Tree] = {"controller_server": plugins, "velocity_smoother": smoother}
    if not (values := values_of(nodes)):
        raise InputError(
            f"{request.source}: shows no speed, limit or delay, so there is nothing to export. Fit "
            "a log with the commands, in which they step to full speed and back to zero."
        )
    text = render([_HEADER], nodes)
    return Export(text, text, {"values": values})


def _known(manifest: RobotManifest, name: str) -> Estimate | None:
    each = manifest.parameters.get(name)
    return each if each and each.identified else None


def _delay(manifest: RobotManifest) -> Entry:
    if not (delay := _known(manifest, "command_delay")):
        return Entry(
            None, "the delay is not identified. Record the commands, and change them in steps."
        )
    lag = _known(manifest, "command_lag")
    note = f"A lag of {lag.value:.2f} s follows it, which MPPI does not model." if lag else ""
    return Entry.fitted(delay.value, delay.std, "s", note)


class _AxisLimits:
    """What the logs show of one of vx, vy and the yaw rate."""

    def __init__(self, manifest: RobotManifest, axis: int) -> None:
        self._manifest, self._axis, self._name = manifest, axis, _AXES[axis]
        self._unit = "rad/s" if self._name == "yaw" else "m/s"
        self.exists = self._name != "y" or manifest.robot.drive == "mecanum"
        gain = _known(manifest, "command_turn_gain" if self._name == "yaw" else "command_gain")
        self.gain = gain.value if gain else 1.0
        most, least = (self._measured(f"{each}_speed") for each in ("most", "least"))
        self.forwards, self.backwards = self._speed(most), self._speed(-least)
        self.either_way = self._speed(max(most, -least))

    def limit(self, *, braking: bool) -> Entry:
        """Return the size of the greatest acceleration that the base gives."""
        ramp = _known(self._manifest, RAMPS[self._axis][braking])
        if ramp and ramp.value:
            return Entry.fitted(1 / ramp.value, ramp.std / ramp.value**2, f"{self._unit}²")
        if self._name == "x" and (by_torque := _torque_limit(self._manifest)):
            return by_torque
        reached = f" It reached {self.reached(braking=braking):.2g} {self._unit}²." * bool(
            self._manifest.measured
        )
        return Entry(
            None, f"no limit held the base back.{reached} To find one, command large steps."
        )

    def reached(self, *, braking: bool) -> float:
        """Return the greatest acceleration in the logs."""
        return self._measured("braking" if braking else "acceleration")

    def _measured(self, name: str) -> float:
        return self._manifest.measured.get(f"{self._name}_{name}", 0.0)

    def _speed(self, held: float) -> Entry:
        if held < _LEAST_SPEED:
            return Entry(None, "the logs show no driving that way.")
        key = "max_yaw_rate" if self._name == "yaw" else "max_speed"
        allowed = float(
            self._manifest.settings.get(f"safety.{key}", getattr(SafetySettings(), key))
        )
        if held > allowed:
            return Entry(allowed, f"safety.{key}. The robot held {held:.2f} {self._unit}.")
        return Entry(
            rounded(round(held, 3)), f"{self._unit}, the most that it held: a lower bound."
        )


def _torque_limit(manifest: RobotManifest) -> Entry | None:
    """Return what the motors give, or the tyres if that is less. Both must be known."""
    robot, mass = manifest.robot, _known(manifest, "mass")
    if not (manifest.interface == "effort" and robot.max_torque and mass):
        return None
    count, radius = len(robot.wheel_names), robot.wheel_radius
    moved = mass.value + count * manifest.parameters["wheel_inertia"].value / radius**2
    motors, friction = count * robot.max_torque / radius / moved, manifest.parameters["friction"]
    grip = GRAVITY * (friction.value if friction.identified else friction.at_least or 0.0)
    if motors < grip:
        return Entry.fitted(motors, motors * mass.std / moved, "m/s²", "The motors' limit.")
    if friction.identified:
        return Entry.fitted(
            grip, GRAVITY * friction.std, "m/s²", "The tyres' limit, on that floor."
        )
    return None


def _vector(axes: list[_AxisLimits], entries: list[Entry]) -> Entry:
    """The smoother takes all three axes or none, and a zero would forbid that motion."""
    for axis, name, each in zip(axes, _AXES, entries, strict=True):
        if axis.exists and each.value is None:
            return Entry(None, f"for {name}, {each.comment}")
    pairs = list(zip(axes, _AXES, entries, strict=True))
    comment = " ".join(
        f"{name}: {each.comment.rstrip('.')}." for axis, name, each in pairs if axis.exists
    )
    return Entry([each.value if axis.exists else 0.0 for axis, _, each in pairs], comment)


def _accelerations(axes: list[_AxisLimits], *, braking: bool) -> Entry:
    """The smoother limits commands, which the base follows only by its gain."""
    entries = [axis.limit(braking=braking) for axis in axes]
    if entries[0].value is not None:
        for index, axis in enumerate(axes):
            each, reached = entries[index], axis.reached(braking=braking)
            if each.value is None and reached > _LEAST_SPEED:
                each = Entry(reached, "the most that it reached, a lower bound")
            if each.value is not None:
                entries[index] = Entry(
                    rounded(math.copysign(each.value / axis.gain, -braking or 1)), each.comment
                )
    return _vector(axes, entries)
