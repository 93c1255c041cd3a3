"""Finds where the sensors depart from the robot file: units, signs and the IMU's mounting.

Each rule keeps what the file says unless the data clearly refute it. The rules run in order, and
each sees the corrections of those before it.
"""

from __future__ import annotations

from dataclasses import replace

from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.workflows.checks.conventions import mounting, signs, units
from ferro_learn_ros.workflows.checks.conventions.quirk import Quirk
from ferro_learn_ros.workflows.checks.sensor_statistics import Survey

_RULES = (
    units.position_against_velocity,
    mounting.gravity,
    mounting.tilt,
    units.gyro_against_pose,
    signs.same_side,
    signs.sides_reversed,
    units.wheel_scale,
    mounting.heading,
    mounting.delay,
    signs.motors,
)


def find_quirks(survey: Survey, settings: Settings) -> tuple[Settings, list[Quirk]]:
    """Return the settings that fit the data, and what had to change."""
    quirks = []
    for rule in _RULES:
        for quirk in rule(survey, settings):
            settings = changed(settings, quirk.changes)
            quirks.append(quirk)
    # Two rules may each fix a part of one setting. The last line is the one to copy.
    last = {tuple(quirk.changes) or quirk.code: quirk for quirk in quirks}
    return settings, [
        replace(each, changes=last[tuple(each.changes) or each.code].changes) for each in quirks
    ]
