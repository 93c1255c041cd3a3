"""Limits that follow from what was learned. They can only be lower than the robot file's."""

from __future__ import annotations

import math

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.templates.bases import Base

_DRY_FRICTION = 0.6
"""Of the floor for which a robot's speed is usually chosen."""


def safe_speed(settings: Settings, applied: AppliedParameters, mass: float) -> float:
    """Return the m/s at which the robot stops and turns in the room that it needs at its limit.

    That is on a dry floor, at the nominal mass. The room grows with the speed's square.
    """
    grip = min(min(applied.grip.friction.tolist()) / _DRY_FRICTION, 1.0)
    load = min(settings.robot.mass_guess / mass, 1.0) if settings.robot.mass else 1.0
    return settings.safety.max_speed * math.sqrt(min(grip, load))


def without_gyro(settings: Settings, base: Base, separation: float) -> Settings:
    """Return the limits for a yaw rate that is read from the wheels, by this `separation`.

    A wider separation makes a turn seem slower. The wheels may then turn the robot no faster than
    the robot file alone would let them. That holds for an identified value too, which may be
    remembered from other ground, by a bundle or from the last run.
    A velocity command is limited by the robot file's geometry in any case.
    """
    share = base.vehicle.drive.expected_separation() / separation
    if share >= 1 or not base.takes_torque:
        return settings
    limit = {"max_yaw_rate": share * settings.safety.max_yaw_rate}
    return settings.model_copy(update={"safety": settings.safety.model_copy(update=limit)})
