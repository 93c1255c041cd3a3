"""What every solver in the comparison is given, and what it gives back."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from ferro_learn_ros.core.messages import Array


class Tick(NamedTuple):
    """One instance of the MPC's problem. Matrices have one row a stage."""

    state: Array
    plan: Array
    """Our solver's warm start: its last answer, shifted."""
    data: Array
    shared: Array
    lower: Array
    upper: Array
    damping: Array
    """How firmly our iteration holds each input to its guess. It is no part of the cost."""
    shift: float
    """The share of a stage that has passed since the last tick."""

    def guess(self) -> tuple[Array, Array]:
        """Return states and inputs for a solver's first tick. Later ones use its own answer."""
        n, m = len(self.state), len(self.upper)
        return np.vstack([self.plan[:, :n], self.plan[-1, :n]]), self.plan[:, n : n + m]


class Solver(Protocol):
    """Only `solve` is timed."""

    def prepare(self, tick: Tick, first: bool) -> None:
        """Load the problem, and the warm start."""

    def solve(self) -> None:
        """Do the work of one tick."""

    def answer(self) -> tuple[Array, Array]:
        """Return the states, from the start to the horizon, and the inputs between them."""


def shifted(rows: Array, share: float) -> Array:
    """Move a plan on by `share` of a stage."""
    return np.vstack([rows[:-1] + share * (rows[1:] - rows[:-1]), rows[-1]])
