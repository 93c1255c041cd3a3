"""How far a calibrator trusts each stretch of driving, by weights that were learned from logs."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate.calibrator import Segment
from ferro_learn_ros.calibrate.samples import Stretch
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.templates.vehicle import TWIST

TRAITS = ("speed", "yaw_rate", "acceleration", "yaw_acceleration", "vibration", "noise", "grip")
WIDEST = math.log(4.0)
"""No weights can change a segment's noise by more than this factor, either way."""
_SLIGHT = 0.1
"""In each trait's SI unit. Smaller motions are all alike."""


def traits(stretch: Stretch, segment: Segment) -> Array:
    """Return the `TRAITS`, as logarithms but for the last, and then 1."""
    twists = stretch.states[:, TWIST][:, ::2]
    change = (twists[-1] - twists[0]) / stretch.duration
    sizes = np.abs([*twists.mean(axis=0), *change, stretch.vibration]) + _SLIGHT
    return np.array([*np.log(sizes), math.log(segment.noise), stretch.gripping, 1.0])


def weighed(segment: Segment, stretch: Stretch, weights: Array | None) -> Segment:
    """Return the segment with its noise scaled, by one weight for each trait and a constant."""
    if weights is None:
        return segment
    factor = math.exp(WIDEST * math.tanh(traits(stretch, segment) @ weights / WIDEST))
    return replace(segment, noise=segment.noise * factor)
