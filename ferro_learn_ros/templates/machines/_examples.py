"""Makes the example logs of the mechanical templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines._mechanics import Mechanism

_TONES = 5
_MOMENT = 1e-3
"""s over which a movement is differentiated."""


@dataclass(frozen=True)
class Movement:
    """What a mechanism is made to do."""

    pose: Callable[[Array], Array]
    """Times -> a row of the pose for each."""
    inputs: Callable[[Array], Array] | None = None
    """Likewise, the inputs that it is given. Those in N or N·m are then made to suit the pose."""


def tones(rng: np.random.Generator, sizes: ArrayLike, highest: float) -> Callable[..., Array]:
    """Return smooth signals of these RMS sizes, up to `highest` Hz, or one of their derivatives."""
    amplitudes = np.asarray(sizes) * np.sqrt(2 / _TONES)
    shape = (_TONES, len(amplitudes))
    bands = (np.arange(_TONES)[:, None] + rng.uniform(0.3, 1, shape)) / _TONES
    rates, phases = 2 * np.pi * highest * bands, rng.uniform(0, 2 * np.pi, shape)

    def signal(time: Array | float, order: int = 0) -> Array:
        waves = rates**order * np.sin(np.multiply.outer(time, rates) + phases + order * np.pi / 2)
        return np.asarray(amplitudes * waves.sum(axis=-2))

    return signal


def logged(
    machine: Machine,
    truth: Mapping[str, float],
    start: Array,
    control: Callable[[float, Array], Array],
    time: Array,
    noise: ArrayLike,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Return the columns of a run in which `control(time, state)` is held over each even step."""
    step, values = Kernel(machine.system.step), machine.system.values(truth)
    state, rows, parts = start, [], 4
    for now in time:
        held = control(now, state)
        rows.append([now, *held, *(state + rng.normal(0, np.asarray(noise)))])
        for _ in range(parts):
            (state,) = step(state, held, values, 0.0, (time[1] - time[0]) / parts)
    names = ("time", *machine.file.inputs, *machine.file.states)
    return dict(zip(names, np.transpose(rows), strict=True))


class Mover:
    """Simulates a mechanism backwards: from a movement to the efforts that make it."""

    def __init__(self, mechanism: Mechanism) -> None:
        file, (x, u, p, accelerations) = mechanism.file, mechanism.balance.sx_in()
        pose_rates, imbalance = mechanism.balance(x, u, p, accelerations)
        self._file, self._count = file, accelerations.numel()
        self._free = [i for i, name in enumerate(file.inputs) if file.units[name] in ("N", "N*m")]
        rates = ca.densify(ca.jacobian(pose_rates, x[-self._count :]).T)
        self._kinematics = Batch(ca.Function("kinematics", [x[: -self._count]], [rates]))
        both = [ca.densify(each) for each in (imbalance, ca.jacobian(imbalance, u[self._free]).T)]
        self._balance = Batch(ca.Function("balance", [x, u, p, accelerations], both, {"cse": True}))

    def exact(self, movement: Movement, values: Array, time: Array) -> tuple[Array, Array]:
        """Return the inputs and the states, a row for each time."""
        before, after = (self._velocities(movement, time + each) for each in (-_MOMENT, _MOMENT))
        states = np.hstack([movement.pose(time), (before + after) / 2])
        inputs = np.zeros((len(time), len(self._file.inputs)))
        inputs += movement.inputs(time) if movement.inputs else 0.0
        imbalance, slopes = self._balance(states, inputs, values, (after - before) / (2 * _MOMENT))
        slopes = slopes.reshape(len(time), self._count, -1)
        across = slopes.transpose(0, 2, 1)
        least = across @ np.linalg.solve(slopes @ across, imbalance[:, :, None])
        inputs[:, self._free] -= least[:, :, 0]
        return inputs, states

    def logged(
        self,
        movement: Movement,
        truth: Mapping[str, float],
        time: Array,
        noise: ArrayLike,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """Return the columns of a run, with noise on the states."""
        values = np.array([truth[name] for name in self._file.parameters])
        inputs, states = self.exact(movement, values, time)
        columns = (time, *inputs.T, *rng.normal(states, np.asarray(noise)).T)
        return dict(zip(("time", *self._file.inputs, *self._file.states), columns, strict=True))

    def _velocities(self, movement: Movement, time: Array) -> Array:
        rates = (movement.pose(time + _MOMENT) - movement.pose(time - _MOMENT)) / (2 * _MOMENT)
        slopes = self._kinematics(movement.pose(time))[0].reshape(len(time), -1, self._count)
        across = slopes.transpose(0, 2, 1)
        return np.asarray(np.linalg.solve(across @ slopes, across @ rates[:, :, None])[:, :, 0])
