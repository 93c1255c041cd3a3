"""A fitted model, and all that is known about it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.settings import Interface, RobotSettings
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.system import System
from ferro_learn_ros.templates.bases import Base, base_of

_SIZE_TOLERANCE = 0.05
"""The share by which a dimension may be corrected in the robot file, and the robot be the same."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Origin(_Record):
    """Where a model came from."""

    logs: tuple[str, ...]
    duration: float
    """s of log."""
    created: str
    """ISO 8601."""
    seed: int


class Score(_Record):
    """The RMS error of one-second predictions."""

    position: float
    heading: float
    count: int


class Manifest(_Record):
    """What `bundle.json` holds."""

    robot: RobotSettings
    interface: Interface = "effort"
    """What the inputs of a rollout are."""
    parameters: Mapping[str, Estimate]
    guesses: Mapping[str, float]
    """The values that the model runs with, in place of those that follow from `robot`."""
    residual: Literal["mlp"] | None
    """The learner whose network is in `residual.onnx`."""
    scores: Mapping[str, Score]
    """On held-out driving: `physics`, and `residual` if one was trained."""
    origin: Origin


@dataclass(frozen=True)
class Bundle:
    """A robot's calibrated physics, and perhaps a residual network."""

    manifest: Manifest
    network: Network | None = None

    @property
    def system(self) -> System:
        """The names and units of the states and inputs, in `rollout`'s order."""
        return self._base.system

    def rollout(self, x0: ArrayLike, inputs: ArrayLike, dt: float) -> Array:
        """Hold each row of `inputs` for `dt`, and return the states, `x0` first."""
        system = self.system
        state, rows = np.asarray(x0, dtype=float), np.asarray(inputs, dtype=float)
        if state.shape != (len(system.states),):
            raise InputError(f"x0 must hold: {', '.join(each.name for each in system.states)}.")
        if len(np.atleast_1d(rows)) and rows.shape[1:] != (len(system.inputs),):
            names = ", ".join(each.name for each in system.inputs)
            raise InputError(f"inputs must have one row a step, with the columns: {names}.")
        if not (np.isfinite(state).all() and np.isfinite(rows).all() and 0 < dt < math.inf):
            raise InputError("x0, inputs and dt must be finite, and dt above zero.")
        return self._base.rollout(state, rows, dt)

    def difference(self, robot: RobotSettings) -> str | None:
        """Return what shows that this model was fitted to another robot, if anything does."""
        ours = self.manifest.robot
        for name in ("drive", "left_wheel_names", "right_wheel_names"):
            if getattr(ours, name) != getattr(robot, name):
                return f"its robot.{name} is {getattr(ours, name)}, not {getattr(robot, name)}"
        for name in ("wheel_radius", "wheel_separation", "wheelbase"):
            fitted, given = getattr(ours, name), getattr(robot, name)
            if fitted and given and not math.isclose(fitted, given, rel_tol=_SIZE_TOLERANCE):
                return f"its robot.{name} is {fitted:g}, not {given:g}"
        return None

    @cached_property
    def _base(self) -> Base:
        manifest = self.manifest
        return base_of(manifest.robot, manifest.interface, self.network, manifest.guesses)
