"""The simulated robots: what each truly is, and what its owner would write about it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.core.settings import Settings

_UNIT_SEPARATION = 0.52  # m; courses and limits are laid out for a robot this wide
_UNIT_MAX_SPEED = 2.5  # m/s
_UNIT_MAX_YAW_RATE = 2.5  # rad/s


@dataclass(frozen=True)
class Robot:
    """A torque-driven robot. Vary one with `dataclasses.replace`."""

    drive: Literal["differential", "skid_steer"]
    mass: float
    """kg, wheels included."""
    guessed_mass: float
    """kg, as the robot file has it."""
    wheel_radius: float
    wheel_separation: float
    wheelbase: float
    """m between the axles; on a differential drive, between the two casters."""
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

    @property
    def scale(self) -> float:
        """Its size against the demo robot's.

        Courses scale lengths by this and times by its root, so every robot needs the same grip.
        """
        return self.wheel_separation / _UNIT_SEPARATION

    @property
    def wheels(self) -> dict[str, tuple[float, float]]:
        """Each wheel's joint name and (x, y): left then right, front to rear."""
        x, y = self.wheelbase / 2, self.wheel_separation / 2
        if self.drive == "differential":
            return {"left_joint": (0.0, y), "right_joint": (0.0, -y)}
        return {"lf_joint": (x, y), "lr_joint": (-x, y), "rf_joint": (x, -y), "rr_joint": (-x, -y)}

    @property
    def casters(self) -> list[tuple[float, float]]:
        """Each caster's (x, y)."""
        x = self.wheelbase / 2
        return [(x, 0.0), (-x, 0.0)] if self.drive == "differential" else []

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
        if self.drive == "skid_steer":
            values["robot.wheelbase"] = self.wheelbase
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
