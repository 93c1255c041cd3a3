"""How far a calibrator trusts each segment of driving, by weights that were learned from logs."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate.rolling_window import Observation
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.templates.vehicle import TWIST

TRAITS = ("speed", "yaw_rate", "acceleration", "yaw_acceleration", "vibration", "noise", "grip")
WIDEST = math.log(4.0)
"""No weights can change an observation's noise by more than this factor, either way."""
_SLIGHT = 0.1
"""In each trait's SI unit. Smaller motions are all alike."""


def traits(segment: Segment, observation: Observation) -> Array:
    """Return the `TRAITS`, as logarithms but for the last, and then 1."""
    twists = segment.states[:, TWIST][:, ::2]
    change = (twists[-1] - twists[0]) / segment.duration
    sizes = np.abs([*twists.mean(axis=0), *change, segment.vibration]) + _SLIGHT
    return np.array([*np.log(sizes), math.log(observation.noise), segment.gripping, 1.0])


def weighed(observation: Observation, segment: Segment, weights: Array | None) -> Observation:
    """Return the observation with its noise scaled, by one weight for each trait and a constant."""
    if weights is None:
        return observation
    factor = math.exp(WIDEST * math.tanh(traits(segment, observation) @ weights / WIDEST))
    return replace(observation, noise=observation.noise * factor)
