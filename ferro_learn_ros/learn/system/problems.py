"""How a system's rates, (state, input, weights) -> rate, are held against its tracks."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np
from scipy import sparse

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.tracks import Track
from ferro_learn_ros.learn.training.regression import RowProblem
from ferro_learn_ros.learn.training.rollouts import RolloutProblem, Stepper
from ferro_learn_ros.model.approximators import magnitude
from ferro_learn_ros.model.batch import Batch, BatchedExpression
from ferro_learn_ros.model.integration import between, runge_kutta


def rate_problem(
    rates: ca.Function, tracks: Sequence[Track], learned: Sequence[int], width: int
) -> RowProblem:
    """Match the learned states' rates, each error averaged over `width` steps to either side.

    The model's rates and the measured ones get the same average, so it removes noise and adds no
    bias. This is the weak form of the equations.
    """
    rows = np.concatenate([np.hstack([t.middles, t.inputs, t.rates[:, learned]]) for t in tracks])
    x, u, weights = rates.sx_in()
    wanted = ca.SX.sym("wanted", len(learned))
    error = (rates(x, u, weights)[learned] - wanted) / magnitude(rows[:, -len(learned) :])
    errors = ca.Function("errors", [ca.vertcat(x, u, wanted), weights], [error])
    if width < 2:
        return RowProblem(errors, rows)
    hats = [_hats(np.diff(track.time), min(width, (len(track) + 1) // 2)) for track in tracks]
    return RowProblem(errors, rows, sparse.block_diag(hats, format="csr"))


def _hats(steps: Array, width: int) -> sparse.csr_matrix:
    """Return overlapping triangular averages, one a row."""
    centres = np.arange(width - 1, len(steps) - width + 1, max(width // 2, 1))
    offsets = np.arange(1 - width, width)
    columns = centres[:, None] + offsets
    shares = (width - np.abs(offsets)) * steps[columns]
    shares /= shares.sum(axis=1, keepdims=True)
    places = np.repeat(np.arange(len(centres)), len(offsets)), columns.ravel()
    return sparse.csr_matrix((shares.ravel(), places), (len(centres), len(steps)))


class RungeKuttaStepper(Stepper):
    """It is given the inputs at a step's start and end, and the step's length.

    Columns that measure no single state follow the states in its vector, so that rollouts compare
    them like any other.
    """

    def __init__(self, rates: ca.Function, outputs: ca.Function) -> None:
        """`outputs` is (state, input) -> those columns."""
        (x, u, weights), dt = rates.sx_in(), ca.SX.sym("dt")
        self.weight_count, self._size = weights.numel(), x.numel()
        knots, carried = [u, ca.SX.sym("end", u.numel())], ca.SX.sym("y", outputs.numel_out(0))
        after = runge_kutta(lambda at, share: rates(at, between(knots, share), weights), x, dt)
        arguments = [ca.vertcat(x, carried), ca.vertcat(*knots, dt), weights]
        results = [ca.densify(ca.vertcat(after, outputs(after, knots[1])))]
        self._step = Batch(ca.Function("step", arguments, results))
        self._rates = BatchedExpression(
            arguments, rates(x, between(knots, 0.5), weights), [x, weights]
        )
        self._shown = BatchedExpression(arguments[:2], outputs(x, knots[1]), [x])

    def __call__(self, states: Array, given: Array, weights: Array) -> Array:
        return self._step(states, given, weights)[0]

    def slopes(
        self, states: Array, after: Array, given: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Hold the rates' derivatives at their values in mid-step, and use Padé's exponential.

        That costs a quarter of differentiating Runge-Kutta, and is within about 1%, which only
        steers the search: the cost itself is exact.
        """
        (count, width), size = states.shape, self._size
        _, local = self._rates.with_slopes((states + after) / 2, given, weights)
        local *= given[:, -1, None, None]
        own, eye = local[..., :size], np.eye(size)
        slopes = np.linalg.inv(eye - own / 2 + own @ own / 12) @ local
        slopes[..., :size] += eye
        if width > size:
            shown = self._shown.with_slopes(after, given)[1]
            slopes = np.concatenate([slopes, shown @ slopes], axis=1)
        by_states = np.zeros((count, width, width))
        by_states[..., :size] = slopes[..., :size]
        return by_states, slopes[..., size:]


def rollout_problem(
    stepper: Stepper, windows: Sequence[Track], spread: Array, *, cubic: bool = False
) -> RolloutProblem:
    """Match the measurements themselves, from a free start in each window."""
    given = [
        np.hstack([w.splined if cubic else w.ramps, np.diff(w.time)[:, None]]) for w in windows
    ]
    measured = [each.measured for each in windows]
    starts = np.nan_to_num([each[0] for each in measured])
    starts[:, : windows[0].states.shape[1]] = [each.states[0] for each in windows]
    return RolloutProblem(stepper, given, measured, starts, spread, free_starts=True)
