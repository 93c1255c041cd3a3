"""Keeps a learned wheel separation from loosening the limit on the yaw rate."""

from __future__ import annotations

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.templates.bases import Base


def without_gyro(settings: Settings, base: Base, applied: AppliedParameters) -> Settings:
    """Return the limits for a yaw rate that is read from the wheels.

    A wider separation makes a turn seem slower. The wheels may then turn the robot no faster than
    the robot file alone would let them. That holds for an identified value too, which may be
    remembered from other ground, by a bundle or from the last run.
    A velocity command is limited by the robot file's geometry in any case.
    """
    share = base.vehicle.drive.expected_separation() / applied.by_name()["wheel_separation"]
    if share >= 1 or not base.takes_torque:
        return settings
    limit = {"max_yaw_rate": share * settings.safety.max_yaw_rate}
    return settings.model_copy(update={"safety": settings.safety.model_copy(update=limit)})
