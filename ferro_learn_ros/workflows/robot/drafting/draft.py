"""A robot file in the making, with the origin of each value."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.robot_file import FIELDS, flatten, settings_from, spell
from ferro_learn_ros.core.settings import Settings

LEFT, RIGHT = "robot.left_wheel_names", "robot.right_wheel_names"
RADIUS, SEPARATION, WHEELBASE = "robot.wheel_radius", "robot.wheel_separation", "robot.wheelbase"
UNIT = "robot.joint_velocity_unit"
LOG, PRESET, GUESS = "From the log.", "From the preset.", "A GUESS: measure it."
UNIT_ASSUMED = "Assumed from the size of the numbers: check it."
TF = "From the log's TF."
_TYPICAL_RADIUS = 0.08
_TYPICAL_SEPARATION, _TYPICAL_WHEELBASE = 4.0, 3.2
"""In wheel radii."""
_ALWAYS_SHOWN = ("command.interface", "topics.pose", "safety.max_speed", "safety.max_yaw_rate")


class Draft:
    """Settings by dotted key, each with a word on its origin. A later source wins."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.findings: list[Finding] = []
        self.from_odometry = False
        self.header = "Check it with: ferro-learn check LOG --robot THIS_FILE"

    def take(self, values: Mapping[str, Any], origin: str) -> None:
        """Set values."""
        self.values |= values
        self.origins |= dict.fromkeys(values, origin)

    def guess(self, key: str, value: float, how: str = GUESS) -> None:
        """Set a dimension, unless a source has given it."""
        if self.origins.get(key, GUESS) == GUESS:
            self.take({key: float(f"{value:.3g}")}, how)

    @property
    def settings(self) -> Settings:
        """The draft, validated."""
        return settings_from(self.values, "The new robot file")

    def text(self) -> str:
        """Return the commented file."""
        lines = [f"# {line}" for line in textwrap.wrap(self.header, 98, break_long_words=False)]
        lines += ["/**:", "  ros__parameters:"]
        for key, value in flatten(self.settings).items():
            section, _, name = key.partition(".")
            if value != () and (key in self.values or key in _ALWAYS_SHOWN):
                if f"    {section}:" not in lines:
                    lines += [""] * (section != "robot") + [f"    {section}:"]
                comment = f"{FIELDS[key].description} {self.origins.get(key, '')}"
                lines += [f"      # {line}" for line in textwrap.wrap(comment, 92)]
                lines.append(f"      {name}: {spell(value)}")
        return "\n".join(lines) + "\n"


def guess_dimensions(draft: Draft) -> None:
    """Give typical values to the dimensions that no source has."""
    draft.guess(RADIUS, _TYPICAL_RADIUS)
    radius = float(draft.values[RADIUS])
    draft.guess(SEPARATION, _TYPICAL_SEPARATION * radius)
    if draft.values["robot.drive"] != "differential":
        draft.guess(WHEELBASE, _TYPICAL_WHEELBASE * radius)
