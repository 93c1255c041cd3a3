"""The simulated robots: what each truly is, and what its owner would write about it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.core.settings import Settings

_UNIT_SEPARATION = 0.52  # m; courses and limits are laid out for a robot this wide
_UNIT_MAX_SPEED = 2.5  # m/s
_UNIT_MAX_YAW_RATE = 2.5  # rad/s


@dataclass(frozen=True)
class Firmware:
    """How a base that takes velocity falls short of its commands."""

    gain: float = 0.9
    delay: float = 0.12
    """s, on top of the transport's."""
    dead_band: float = 0.05
    """m/s taken off each wheel's speed."""
    smoothing: float = 0.15
    """s, the time constant of its setpoints. The wheel loops add a lag that grows with the load."""
    max_acceleration: float = math.inf
    """m/s² at which it lets a command change, as `diff_drive_controller` does."""
    max_yaw_acceleration: float = math.inf
    """rad/s²."""
    max_deceleration: float | None = None
    """m/s² at which it lets a speed fall. By default `max_acceleration`."""
    loop_gain: float = 80.0
    """1/s, of a wheel loop with its wheel in the air. 80 is just stable at their 100 Hz."""
    integral_rate: float = 6.0
    """1/s: the loops' integral gain over their proportional one."""


@dataclass(frozen=True)
class Caster:
    """One unsprung caster, half a `wheelbase` behind the axle. `Robot.mass_xy` loads it."""

    friction: float = 0.1
    """Of a skid, or of a swivelling wheel's tyre."""
    trail: float = 0.0
    """m by which a swivelling wheel follows its pivot. With 0 it is a skid."""


@dataclass(frozen=True)
class Wear:
    """What happens to one wheel, at a steady pace from `time` until `duration` has passed."""

    time: float
    duration: float
    wheel: int
    """Its place in `Robot.wheels`."""
    radius: float = 0.0
    """The share that its tyre loses."""
    torque: float = 0.0
    """The share that its motor loses. Reported effort stays the commanded one."""
    friction: float = 0.0
    """N·m that its bearing gains."""


@dataclass(frozen=True)
class Robot:
    """A robot that takes torque, or with `firmware` velocity. Vary one with `replace`."""

    drive: Literal["differential", "skid_steer", "mecanum", "ackermann"]
    mass: float
    """kg, wheels included."""
    guessed_mass: float
    """kg, as the robot file has it."""
    wheel_radius: float
    wheel_separation: float
    wheelbase: float
    """m from the first axle to the last; on a differential drive, between the two casters."""
    mass_height: float
    """m from the floor to the chassis's centre of mass. It shifts load under acceleration."""
    max_torque: float
    wheel_inertia: float
    """kg·m² per wheel, rotor included."""
    joint_damping: float
    """N·m·s/rad per wheel."""
    joint_friction: float
    """N·m per wheel."""
    no_load_speed: float = math.inf
    """rad/s at which the motors deliver nothing. Reported effort stays the commanded one."""
    drag: float = 0.0
    """N per (m/s)²."""
    axles: int = 2
    """Of a skid steer."""
    max_steering_angle: float = 0.4
    firmware: Firmware | None = None
    wear: tuple[Wear, ...] = ()
    radius_scales: tuple[float, float] = (1.0, 1.0)
    """The left and the right wheels' true radius, over the nominal `wheel_radius`."""
    separation_scale: float = 1.0
    """The true separation over the nominal one."""
    mass_xy: tuple[float, float] = (0.0, 0.0)
    """m from its middle to the chassis's centre of mass."""
    caster: Caster | None = None
    """Replaces a differential drive's two sprung casters."""
    tyre_width: float = 0.0
    """m. Tyres are cylinders this wide, or with 0 spheres."""
    tyre_softness: float = 1.0
    """Scales how far a tyre sinks under load, and how fast it creeps."""
    stiction: float = 0.0
    """N·m per wheel that it takes to break away, beyond `joint_friction`."""
    backlash: float = 0.0
    """rad of play between a wheel and its motor, which bears the encoder."""
    motor_delay: float = 0.0
    """s until a torque acts, on top of the transport's."""

    @property
    def scale(self) -> float:
        """Its size against the demo robot's.

        Courses scale lengths by this and times by its root, so every robot needs the same grip.
        """
        return self.wheel_separation / _UNIT_SEPARATION

    @property
    def wheels(self) -> dict[str, tuple[float, float]]:
        """Each wheel's joint name and true (x, y): left then right, front to rear."""
        x, y = self.wheelbase / 2, self.separation_scale * self.wheel_separation / 2
        if self.drive == "differential":
            return {"left_joint": (0.0, y), "right_joint": (0.0, -y)}
        axles = ["f", *(f"m{i}" for i in range(1, self.axles - 1)), "r"]
        return {
            f"{side}{axle}_joint": (self.centre + x - 2 * x * i / (self.axles - 1), across)
            for side, across in (("l", y), ("r", -y))
            for i, axle in enumerate(axles)
        }

    @property
    def radii(self) -> list[float]:
        """Each wheel's true radius, unloaded."""
        return [self.wheel_radius * self.radius_scales[y < 0] for _, y in self.wheels.values()]

    @property
    def delay(self) -> float:
        """Seconds from a command's arrival until it acts."""
        return self.firmware.delay if self.firmware else self.motor_delay

    @property
    def centre(self) -> float:
        """M by which its middle is ahead of its frame. A car's frame is at the rear axle."""
        return self.wheelbase / 2 if self.drive == "ackermann" else 0.0

    @property
    def rollers(self) -> list[float]:
        """For each wheel, the sideways slope of the axis of the roller that is on the floor."""
        mecanum = self.drive == "mecanum"
        return [-math.copysign(mecanum, x * y) for x, y in self.wheels.values()]

    @property
    def casters(self) -> list[tuple[float, float]]:
        """Each caster's (x, y)."""
        x = self.wheelbase / 2
        if self.drive != "differential":
            return []
        return [(-x, 0.0)] if self.caster else [(x, 0.0), (-x, 0.0)]

    def settings(self, overrides: Mapping[str, Any] | None = None) -> Settings:
        """Return its robot file. `overrides` maps dotted keys to values."""
        names = list(self.wheels)
        per_side = len(names) // 2
        values = {
            "robot.drive": self.drive,
            "robot.left_wheel_names": names[:per_side],
            "robot.right_wheel_names": names[per_side:],
            "robot.wheel_radius": self.wheel_radius,
            "robot.wheel_separation": self.wheel_separation,
            "robot.mass": self.guessed_mass,
            "robot.max_torque": self.max_torque,
            "robot.wheel_inertia": self.wheel_inertia,
            "command.interface": "effort",
            "command.joints": names,
            "topics.pose": "localizer/odom",
            "safety.max_speed": round(_UNIT_MAX_SPEED * self.scale**0.5, 1),
            "safety.max_yaw_rate": round(_UNIT_MAX_YAW_RATE / self.scale**0.5, 1),
        }
        if self.drive != "differential":
            values["robot.wheelbase"] = self.wheelbase
        if self.firmware:
            for key in ("robot.mass", "robot.max_torque", "robot.wheel_inertia", "command.joints"):
                del values[key]
            values["command.interface"] = "ackermann" if self.drive == "ackermann" else "twist"
            # The limit binds commands too, and a skid steer turns half as fast as commanded.
            values["safety.max_yaw_rate"] = round(2 * _UNIT_MAX_YAW_RATE / self.scale**0.5, 1)
            values["robot.max_steering_angle"] = self.max_steering_angle
        return settings_from({**values, **(overrides or {})}, "the simulated robot")


ROBOTS = {
    "skid_steer": Robot(
        drive="skid_steer",
        mass=30.0,
        guessed_mass=27.0,
        wheel_radius=0.13,
        wheel_separation=0.52,
        wheelbase=0.40,
        mass_height=0.13,
        max_torque=14.0,
        wheel_inertia=0.03,
        joint_damping=0.02,
        joint_friction=0.15,
    ),
    "small_skid_steer": Robot(
        drive="skid_steer",
        mass=6.0,
        guessed_mass=7.0,
        wheel_radius=0.06,
        wheel_separation=0.28,
        wheelbase=0.18,
        mass_height=0.06,
        max_torque=1.4,
        wheel_inertia=0.0015,
        joint_damping=0.001,
        joint_friction=0.015,
    ),
    "differential": Robot(
        drive="differential",
        mass=12.0,
        guessed_mass=10.5,
        wheel_radius=0.085,
        wheel_separation=0.38,
        wheelbase=0.50,
        mass_height=0.045,
        max_torque=5.0,
        wheel_inertia=0.008,
        joint_damping=0.006,
        joint_friction=0.06,
    ),
}
DEMO_ROBOT = ROBOTS["skid_steer"]

_MECANUM = replace(DEMO_ROBOT, drive="mecanum")
BASES = {
    "twist_differential": replace(ROBOTS["differential"], firmware=Firmware()),
    "twist_skid_steer": replace(DEMO_ROBOT, firmware=Firmware()),
    "twist_mecanum": replace(_MECANUM, firmware=Firmware()),
    "ackermann": replace(
        DEMO_ROBOT, drive="ackermann", max_steering_angle=0.55, firmware=Firmware()
    ),
    "mecanum": _MECANUM,
    "six_wheels": replace(DEMO_ROBOT, axles=3, wheelbase=0.56, max_torque=10.0),
}
"""Further robots, for the other drives and for velocity commands."""
