"""A deep Lagrangian network: L = vᵀM(q)v / 2 − V(q), stepped by Runge-Kutta."""

from __future__ import annotations

from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._mechanism import LearnedMechanism
from ferro_learn_ros.model.machine import Machine


def attach(machine: Machine, part: Part) -> Machine:
    """Put the part's accelerations in the machine."""
    return LearnedMechanism.stored(machine, part).attached()
