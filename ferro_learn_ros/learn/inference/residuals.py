"""Tests residuals for whiteness and autocorrelation."""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import solve_toeplitz

from ferro_learn_ros.core.messages import Array

_SIGNIFICANT = 4.0
"""Standard deviations. Over a dozen time scales, white noise gets there once in 3,000 series."""
_FEWEST_BLOCKS = 6
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
"""Of the autoregressions that are tried."""
_MEMORY = 20
"""Correlation is short if a series holds this many segments that share none."""


def is_white(series: Array) -> bool:
    """Say whether sums over blocks, of any length, are no larger than independent values give."""
    if len(series) < 2 * _FEWEST_BLOCKS or not series.any():
        return True
    variance, sums, length = np.mean(series**2), series, 1
    while len(sums) >= 2 * _FEWEST_BLOCKS:
        sums, length = sums[:-1:2] + sums[1::2], 2 * length
        ratio, spread = np.mean(sums**2) / length / variance, 2 / (9 * len(sums))
        # Wilson and Hilferty's cube root makes χ² normal. The variance came from the same values.
        if np.cbrt(ratio) - 1 + spread > _SIGNIFICANT * math.sqrt(spread * (1 - 1 / length)):
            return False
    return True


def autocorrelation(series: Array) -> Array:
    """Return the correlation at each lag, from zero."""
    power = np.abs(np.fft.rfft(series, 2 * len(series))) ** 2
    products = np.fft.irfft(power)[: len(series)]
    return np.asarray(products / (products[0] or 1.0))


def has_short_memory(series: Array) -> bool:
    """Say whether the correlation dies out early, as filtered noise's does and a misfit's not."""
    lags = len(series) // _MEMORY
    if lags < 2:
        return is_white(series)
    correlation = autocorrelation(series)
    # Bartlett's variance of a correlation, at lags where the true one is zero.
    chance = (1 + 2 * np.sum(correlation[1:lags] ** 2)) / len(series)
    late = np.mean(correlation[lags : 4 * lags] ** 2)
    return bool(chance < 1 / _MEMORY and late < 2.5 * chance)


def spectrum(series: Array, size: int) -> Array:
    """Return the variance at each frequency of an FFT of `size`, by the best autoregression."""
    correlation, count = autocorrelation(series), len(series)
    best, weights, share = 0.0, np.zeros(0), 1.0
    for order in (each for each in _ORDERS if each < count / 4):
        ahead = correlation[1 : order + 1]
        found = solve_toeplitz(np.r_[1 + 1e-9, ahead[:-1]], ahead)
        left = max(1 - float(found @ ahead), 1e-12)
        if (akaike := count * math.log(left) + 2 * order) < best:
            best, weights, share = akaike, found, left
    response = np.abs(np.fft.fft(np.r_[1.0, -weights], size)) ** 2
    return np.asarray(np.mean(series**2) * share / response)
