"""Uniform discs that spin, roll and bounce off the walls of a box, and off each other."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._bouncing import bouncing, starts_of_two
from ferro_learn_ros.templates.machines._contact import simulated


def build(file: SystemFile) -> ContactMachine:
    """Build it."""
    return bouncing(file, turning=True)


def example(seed: int) -> Example:
    """Return six runs of two discs."""
    rng = np.random.default_rng(seed)
    file, truth = {"template": "bouncing_discs"}, {"friction": 0.2, "restitution": 0.7}
    starts = starts_of_two(rng, 6, turning=True)
    return simulated(file, truth, starts, duration=0.7, noise=0.01, rng=rng)
