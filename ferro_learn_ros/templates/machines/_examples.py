"""Makes the example logs of the mechanical templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_TONES = 5


def tones(rng: np.random.Generator, sizes: ArrayLike, highest: float) -> Callable[..., Array]:
    """Return smooth signals of these RMS sizes, up to `highest` Hz, or one of their derivatives."""
    amplitudes = np.asarray(sizes) * np.sqrt(2 / _TONES)
    shape = (_TONES, len(amplitudes))
    bands = (np.arange(_TONES)[:, None] + rng.uniform(0.3, 1, shape)) / _TONES
    rates, phases = 2 * np.pi * highest * bands, rng.uniform(0, 2 * np.pi, shape)

    def signal(time: float, order: int = 0) -> Array:
        waves = rates**order * np.sin(rates * time + phases + order * np.pi / 2)
        return np.asarray(amplitudes * waves.sum(axis=0))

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
