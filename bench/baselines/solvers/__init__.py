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
    shift: Array
    """The share of each stage that has passed since the last tick."""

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


def shifted(rows: Array, share: Array) -> Array:
    """Move a plan on by `share` of each stage."""
    change = share[: len(rows) - 1, None] * np.diff(rows, axis=0)
    return np.vstack([rows[:-1] + change, rows[-1]])
