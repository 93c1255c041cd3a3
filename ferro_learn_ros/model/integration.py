"""Steps a differential equation, on CasADi symbols or NumPy arrays alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

Interpolation = Literal["hold", "linear", "cubic"]
"""What an input does between two of its samples. The last is a spline through them."""
KNOTS: dict[Interpolation, int] = {"hold": 1, "linear": 2, "cubic": 3}
"""How many values, evenly spaced from a step's start to its end, describe an input in that step."""


def runge_kutta(rate: Callable[[Any, float], Any], state: Any, dt: Any) -> Any:
    """Take one classical fourth-order step. `rate` takes a state, and the share of `dt` passed."""
    k1 = rate(state, 0.0)
    k2 = rate(state + dt / 2 * k1, 0.5)
    k3 = rate(state + dt / 2 * k2, 0.5)
    k4 = rate(state + dt * k3, 1.0)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def between(knots: Sequence[Any], share: float) -> Any:
    """Return the value at a share of a step, on the polynomial through its one to three knots."""
    if len(knots) == 1:
        return knots[0]
    first, last = knots[0], knots[-1]
    bend = knots[1] - (first + last) / 2 if len(knots) == 3 else 0
    return first + share * (last - first) + 4 * share * (1 - share) * bend
