"""The system file: any machine, as equations or as a template that stands for them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.text import decoded
from ferro_learn_ros.core.validation import explain
from ferro_learn_ros.core.yaml_file import read_yaml

MAX_NAMES = 500
"""Of each kind. A humanoid's inertial parameters are fewer."""
_MAX_URDF_BYTES = 2**21


class Section(BaseModel):
    """A part of a system file. A key that it does not know is refused, with the nearest one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                hint = suggest(str(key)[:80], cls.model_fields) if cls.model_fields else "Remove it"
                raise ValueError(f"there is no key {str(key)[:80]!r}. {hint}")
        # A block may have all of its lines commented out. A single value may not be left empty.
        blocks = {k for k, each in cls.model_fields.items() if each.default in ({}, ())}
        return {k: value for k, value in values.items() if value is not None or k not in blocks}


_Section = TypeVar("_Section", bound=Section)


class Unknown(Section):
    """A parameter to be fitted."""

    bounds: tuple[float, float]
    unit: str = ""
    guess: float | None = None

    @property
    def start(self) -> float:
        """Where a fit begins: the guess, or else the middle of the bounds."""
        return sum(self.bounds) / 2 if self.guess is None else self.guess

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, values: Any) -> Any:
        if isinstance(values, str | int | float | list | tuple):
            raise ValueError(
                "write it as {bounds: [lower, upper]}; a known value goes under constants"
            )
        return values

    @model_validator(mode="after")
    def _ordered(self) -> Unknown:
        lower, upper = self.bounds
        if lower >= upper:
            raise ValueError("write bounds as [lower, upper]; a known value goes under constants")
        if not lower <= self.start <= upper:
            raise ValueError("the guess lies outside the bounds. Change one of them")
        return self


class SystemFile(Section):
    """What a system file holds. docs/systems.md describes each key."""

    template: str = ""
    states: tuple[str, ...] = Field((), max_length=MAX_NAMES)
    inputs: tuple[str, ...] = Field((), max_length=MAX_NAMES)
    parameters: dict[str, Unknown] = Field({}, max_length=MAX_NAMES)
    constants: dict[str, float] = Field({}, max_length=MAX_NAMES)
    definitions: dict[str, str] = Field({}, max_length=MAX_NAMES)
    """Names for expressions. Each may use those above it."""
    equations: dict[str, str] = {}
    """Each state's time derivative."""
    measurements: dict[str, str] = Field({}, max_length=MAX_NAMES)
    """By log column. Without any, the columns named like states measure them."""
    columns: dict[str, str] = {}
    """The log column of an input or a measurement, where that is not its name."""
    units: dict[str, str] = {}
    """Of states, inputs and constants."""
    angles: tuple[str, ...] = ()
    segment: str = ""
    time: str = "time"
    hold: bool = False
    coordinates: dict[str, tuple[float, float]] = {}
    """The extent of each axis of space. With any, the states are fields."""
    constraints: tuple[str, ...] = ()
    """Expressions that are zero everywhere in a field."""
    boundary: dict[str, Any] = {}
    """A field's boundary conditions."""
    contact: dict[str, Any] = {}
    """Where a mechanism can touch things, and its kinetic energy."""
    urdf: str = ""
    """The description itself. A file names it by path, and the reader puts the text here."""
    options: dict[str, Any] = {}
    """The template's own."""
    learning: dict[str, Any] = {}
    """The learner's or the method's own."""
    control: dict[str, Any] = {}
    """What `engine.control` and the nodes read."""

    def section(self, key: str, kind: type[_Section]) -> _Section:
        """Validate a key such as `options` or `learning`, whose own keys only its reader knows."""
        try:
            return kind.model_validate(getattr(self, key))
        except ValidationError as error:
            raise InputError(f"under {key}, {explain(error, 'the system file')}") from None


def read_system_file(path: str | Path) -> SystemFile:
    """Read a system file, and the URDF that it names."""
    path = Path(path)
    values = read_yaml(path, dotted=False)
    if "robot" in values or "/**" in values:
        raise InputError(f"{path}: is a robot file. Pass it with --robot.")
    if isinstance(urdf := values.get("urdf"), str):
        values["urdf"] = _read_urdf(path, path.parent / urdf)
    try:
        return system_file_from(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def system_file_from(values: Mapping[str, Any]) -> SystemFile:
    """Validate the keys of a system file."""
    try:
        return SystemFile.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, "the system file")) from None


def _read_urdf(source: Path, path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > _MAX_URDF_BYTES:
            raise InputError(f"{source}: urdf: {path} is no file of under 2 MB. Check the path.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{source}: urdf: {path} cannot be read: {error.strerror}.") from None
    return decoded(data).unicode_markup or ""
