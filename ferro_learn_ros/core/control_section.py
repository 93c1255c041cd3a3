"""The `control` section of a system file."""

from __future__ import annotations

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.system_file import Section, SystemFile

_TIMEOUT, _TIMEOUT_PERIODS = 0.2, 5
"""The default is the longer of these: s, and periods."""
_LONGEST_DELAY = 100
"""Periods. The state is predicted over all of them, in every tick."""


class ControlSection(Section):
    """docs/machine_control.md describes each key."""

    rate: PositiveFloat = Field(le=10_000)
    """Hz."""
    delay: NonNegativeFloat = 0.0
    """s until a command acts."""
    track: tuple[str, ...] = Field(min_length=1)
    """The states that follow the reference."""
    limits: dict[str, tuple[float, float]]
    """Of every input, and of any state."""
    safe: dict[str, float] = Field({})
    """What a stop sends."""
    bandwidth: PositiveFloat | None = None
    """rad/s, at most. By default, what the rate and the delay allow."""
    timeout: PositiveFloat | None = None
    """s without a measurement, or without the control node, after which the machine is stopped."""
    commands: str | dict[str, str] = ""
    """Where the nodes send them: a topic for all as one array, or each one's topic and field."""
    types: dict[str, str] = Field({})
    """The message type of a topic in `commands`, unless its field is `data` or `data[i]`."""

    @property
    def effective_timeout(self) -> float:
        """`timeout`, or its default."""
        return self.timeout or max(_TIMEOUT, _TIMEOUT_PERIODS / self.rate)

    @model_validator(mode="after")
    def _consistent(self) -> ControlSection:
        for name, (lower, upper) in self.limits.items():
            if lower >= upper:
                raise ValueError(f"write the limits of {name[:80]} as [lower, upper]")
            if not lower <= self.safe.get(name, lower) <= upper:
                raise ValueError(f"the safe value of {name[:80]} lies outside its limits")
        if self.delay * self.rate > _LONGEST_DELAY:
            raise ValueError(f"the delay is over {_LONGEST_DELAY} periods. Is it in seconds?")
        return self


def control_of(file: SystemFile) -> ControlSection:
    """Read the section, and check its names against a file whose template is filled in."""
    if not file.inputs:
        raise InputError("inputs: there is none to control. List them, as in 'inputs: [torque]'.")
    if not file.control:
        raise InputError(
            f"control: is missing. Add, for example, 'control: {{rate: 100, track: "
            f"[{file.states[0]}], limits: {{{file.inputs[0]}: [-1, 1]}}}}'."
        )
    section = file.section("control", ControlSection)
    for key, valid in (
        ("track", file.states),
        ("limits", (*file.inputs, *file.states)),
        ("safe", file.inputs),
    ):
        for name in getattr(section, key):
            if name not in valid:
                hint = suggest(name[:80], valid)
                raise InputError(f"control.{key}: {name[:80]!r} is not known here. {hint}")
    if missing := [name for name in file.inputs if name not in section.limits]:
        raise InputError(
            f"control.limits: add '{missing[0]}: [lower, upper]'. Every input needs them."
        )
    return section
