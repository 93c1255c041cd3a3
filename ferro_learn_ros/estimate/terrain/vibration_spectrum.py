"""The last half second of the IMU's vibration, as a row of features."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ferro_learn_ros.core.messages import Array

WINDOW = 0.5
"""s. Twice as long tells real terrains no better, and takes twice as long to notice one."""
LEAST_READINGS = 8
"""In a window. Fewer have no spectrum."""

_TOP = 50.0
"""Hz. All that is faster counts in the highest band."""
_POWER_BANDS, _COHERENCE_BANDS = (0.0, 0.1, 0.22, 0.4, 0.6, 0.8, 1.0), (0.0, 0.2, 0.5, 1.0)
"""The centres of triangular bands, as shares of the highest frequency."""
_TAPER = 0.2
"""The share of the window, at each end, over which it fades."""
_QUIET = 1e-8
"""A power below any IMU's noise. It keeps the logarithm of a silent axis finite."""
_AXES = 6
_PAIRS = np.triu_indices(_AXES, 1)

SPEED, TURN = 0, 1
"""The places in a row of the treads' mean speed, and of half their difference, in m/s."""
LEVELS = slice(0, 4 + _AXES * len(_POWER_BANDS))
"""The motion, and each axis's log power in each band. The rest is how the axes shake together."""
WIDTH = LEVELS.stop + 2 * len(_PAIRS[0]) * len(_COHERENCE_BANDS)
_FLIPS = np.array([-1.0, 1, -1, 1, -1, 1])
MIRROR = np.append(
    np.ones(LEVELS.stop), np.tile(np.outer(_FLIPS, _FLIPS)[_PAIRS], 2 * len(_COHERENCE_BANDS))
)
"""The signs that turn a row into that of the same driving, with left and right exchanged."""


def spectrum(imu: Array, period: float, left: float, right: float) -> Array:
    """Return the features of rows of (gyro, accel), `period` s apart, at these tread speeds.

    No feature depends on the accelerometer's mean: a slope tells the place, not the ground.
    """
    top = min(round(2 * _TOP * period, 1), 1.0) or 0.1
    taper, power_bands, coherence_bands = _filters(len(imu), top)
    mean = imu.mean(axis=0)
    spectra = np.fft.rfft((imu - mean) * taper, axis=0)
    powers = power_bands @ (spectra.real**2 + spectra.imag**2) / len(imu)
    cross = (coherence_bands[:, None, :] * spectra.T) @ spectra.conj()
    sizes = np.sqrt(cross.diagonal(axis1=1, axis2=2).real + _QUIET)
    coherence = (cross / sizes[:, :, None] / sizes[:, None, :])[:, _PAIRS[0], _PAIRS[1]]
    pace = np.log((abs(left) + abs(right)) / 2)
    motion = np.array([abs(left + right) / 2, abs(left - right) / 2, abs(mean[2]), pace])
    return np.concatenate([motion, np.log(powers + _QUIET), coherence.real, coherence.imag], None)


@lru_cache(maxsize=32)
def _filters(count: int, top: float) -> tuple[Array, Array, Array]:
    """Return the taper and both sets of bands, which end at the share `top` of the spectrum."""
    places = np.arange(1, count + 1) / (count + 1)
    edge = np.minimum(np.minimum(places, 1 - places) / _TAPER, 1)
    frequencies = np.linspace(0, 1 / top, count // 2 + 1)

    def bands(centres: tuple[float, ...]) -> Array:
        weights = np.array([np.interp(frequencies, centres, row) for row in np.eye(len(centres))])
        shares: Array = weights / (weights.sum(axis=1, keepdims=True) + 1e-9)
        return shares

    return np.sin(np.pi / 2 * edge)[:, None] ** 2, bands(_POWER_BANDS), bands(_COHERENCE_BANDS)
