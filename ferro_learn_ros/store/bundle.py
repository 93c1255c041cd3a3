"""A fitted model of any machine, and all that is known about it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, StringConstraints

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.free_run import WARMUP
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.system import System

_SHOWN = 4
VERSION = "[0-9a-f]{12}"
"""A bundle's name in a store: the start of the hash of its checksums."""
Version = Annotated[str, StringConstraints(pattern=f"^{VERSION}$")]


def name_of(path: Path) -> str:
    """Return the name by which a log or a model is recorded and shown."""
    return ascii(path.resolve().name)[1:-1]


def describe(parameters: Mapping[str, Estimate]) -> str:
    """Return the first few values and their standard deviations, on one line."""
    each = [f"{name} = {e.value:.4g} ± {e.std:.2g}" for name, e in parameters.items()]
    more = [f"{len(each) - _SHOWN} more"] * (len(each) > _SHOWN)
    return ", ".join([*each[:_SHOWN], *more]) or "no parameters"


def timestamp() -> str:
    """Return the time in UTC, as ISO 8601."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Record(BaseModel):
    """A part of `bundle.json`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Origin(Record):
    """Where a model came from."""

    logs: tuple[str, ...]
    duration: float
    """s of log."""
    created: str
    """ISO 8601."""
    seed: int
    fingerprints: tuple[Annotated[str, StringConstraints(pattern="^([0-9a-f]{8})+$")], ...] = ()
    """Of the readings that any part of it has learned from; see `logs.fingerprint`."""
    parent: Version | None = None
    """The version that it was fitted to succeed."""

    @classmethod
    def now(
        cls,
        logs: Iterable[Path],
        duration: float,
        seed: int,
        fingerprints: Iterable[str] = (),
        parent: str | None = None,
    ) -> Origin:
        """Describe a fit that has just ended."""
        return cls(
            logs=tuple(map(name_of, logs)),
            duration=duration,
            created=timestamp(),
            seed=seed,
            fingerprints=tuple(dict.fromkeys(filter(None, fingerprints))),
            parent=parent,
        )


class Manifest(Record):
    """What every `bundle.json` holds."""

    parameters: Mapping[str, Estimate]
    scores: Mapping[str, Mapping[str, float]] = {}
    """On held-out data, by model."""
    origin: Origin


_Manifest = TypeVar("_Manifest", bound=Manifest, covariant=True)


@dataclass(frozen=True, repr=False)
class Bundle(ABC, Generic[_Manifest]):
    """Calibrated physics, and the learned parts that go with them."""

    manifest: _Manifest
    parts: Mapping[str, Part] = field(default_factory=dict)
    """By slot."""

    @property
    @abstractmethod
    def system(self) -> System:
        """The names and units of the states and inputs, in `rollout`'s order."""

    def rollout(self, x0: ArrayLike, inputs: ArrayLike, dt: float) -> Array:
        """Hold each row of `inputs` for `dt`, and return the states, `x0` first."""
        system = self.system
        state, rows = np.asarray(x0, dtype=float), np.atleast_1d(np.asarray(inputs, dtype=float))
        if state.shape != (len(system.states),):
            raise InputError(f"x0 must hold: {', '.join(each.name for each in system.states)}.")
        if len(rows) and rows.shape[1:] != (len(system.inputs),):
            names = ", ".join(each.name for each in system.inputs) or "none, so shape (steps, 0)"
            raise InputError(f"inputs must have one row a step, with the columns: {names}.")
        if not (np.isfinite(state).all() and np.isfinite(rows).all() and 0 < dt < math.inf):
            raise InputError("x0, inputs and dt must be finite, and dt above zero.")
        return self._rollout(state, rows, dt)

    def predict(self, log: Any, warmup: int = WARMUP) -> dict[str, Array]:  # noqa: ARG002
        """Simulate a log from its inputs, and from the state that its first samples show.

        `log` is a path, a dict of arrays or a DataFrame. The result has its time, each measured
        column and each state. No measurement after the first `warmup` samples of a run is used.
        """
        raise InputError(
            "predict needs a model that was fitted with --system. For a robot's, use `rollout` or "
            "`ferro-learn evaluate`."
        )

    def __repr__(self) -> str:
        learned = [f"{slot}: {part.learner}" for slot, part in self.parts.items()]
        return f"<Model: {'; '.join([describe(self.manifest.parameters), *learned])}>"

    @abstractmethod
    def stepper(self, dt: float) -> ca.Function:
        """Return (state, input) -> the state after `dt`, learned parts and all."""

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError if the contents are whole, but do not fit together."""

    @abstractmethod
    def _rollout(self, state: Array, inputs: Array, dt: float) -> Array: ...
