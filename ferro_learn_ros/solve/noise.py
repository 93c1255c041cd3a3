"""A signal's measurement noise: found from its samples alone, or averaged away."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array


def moving_mean(signal: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the mean of `size` samples around each. The signal is mirrored at its ends."""
    if not len(signal):
        return signal
    padded = np.pad(signal, (size // 2, (size - 1) // 2), "symmetric")
    return np.convolve(padded, np.full(size, 1 / size), "valid")


def differences(time: Array, values: Array, order: int) -> Array:
    """Return divided differences, scaled so that white noise keeps its size.

    They are zero for a polynomial below that order, so smooth motion hardly shows in them.
    """
    times = sliding_window_view(time, order + 1)
    apart = (times[:, :, None] - times[:, None]) / np.ptp(times, axis=1)[:, None, None]
    weights = 1 / np.prod(apart + np.eye(order + 1), axis=2)
    windows = sliding_window_view(values, order + 1)
    sums = np.sum(weights * (windows - windows[:, :1]), axis=1)
    return np.asarray(sums / np.linalg.norm(weights, axis=1))
