"""What the tracked states of any machine should be, over time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array


class StateReference:
    """Straight lines between points, held before the first and after the last."""

    def __init__(
        self, names: Sequence[str], angles: Sequence[str], limits: Mapping[str, tuple[float, float]]
    ) -> None:
        self._names, self._angles = names, np.isin(names, angles)
        self._limits = np.transpose([limits.get(name, (-math.inf, math.inf)) for name in names])
        self._times, self._values = np.zeros(1), np.full((1, len(names)), np.nan)
        """NaN for a state that has had no reference."""

    def replace(self, times: ArrayLike, reference: Mapping[str, ArrayLike], now: float) -> None:
        """Take a new one. A state that it leaves out stays where the last one has it `now`."""
        for name in reference:
            if name not in self._names:
                hint = suggest(str(name)[:80], self._names)
                raise InputError(f"follow: {str(name)[:80]!r} is not under control.track. {hint}")
        kept = self._at(np.array([now]))[0]
        try:
            stamps = np.array(times, dtype=float, ndmin=1)
            given = {
                n: np.broadcast_to(np.array(v, float), stamps.shape) for n, v in reference.items()
            }
        except (TypeError, ValueError):
            raise InputError("follow: give each state as numbers, one for each time.") from None
        if stamps.ndim > 1 or not np.isfinite([stamps, *given.values()]).all():
            raise InputError(
                "follow: the times and the values must be flat arrays of finite numbers."
            )
        if (np.diff(stamps) < 0).any():
            raise InputError("follow: the times must not decrease.")
        if not len(stamps):
            stamps, given = np.zeros(1), {}
        columns = [
            given.get(n, np.full(len(stamps), k)) for n, k in zip(self._names, kept, strict=True)
        ]
        values = np.column_stack(columns)
        values[:, self._angles] = np.unwrap(values[:, self._angles], axis=0)
        self._times, self._values = stamps, values

    def forget(self) -> None:
        """Drop it, so that the machine next holds still wherever it is."""
        self._times, self._values = np.zeros(1), np.full((1, len(self._names)), np.nan)

    def near(self, present: Array, now: float) -> Callable[[Array], Array]:
        """Return it as a function of times, with angles within half a turn of the `present` ones.

        A state without a reference is held at its present value from now on.
        """
        unset = np.isnan(self._values[0])
        self._values[:, unset] = present[unset]
        turns = self._angles * np.round((present - self._at(np.array([now]))[0]) / math.tau)
        return lambda times: np.asarray(np.clip(self._at(times) + math.tau * turns, *self._limits))

    def _at(self, times: Array) -> Array:
        return np.column_stack([np.interp(times, self._times, each) for each in self._values.T])
