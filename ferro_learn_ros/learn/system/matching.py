"""The two ways to hold rates (state, input, weights) against tracks: by rate, and by trajectory."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np
from scipy import sparse

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.tracks import Track
from ferro_learn_ros.learn.training.loop import Linearised, error_weights, independent_share
from ferro_learn_ros.learn.training.regression import EXACT, RowProblem
from ferro_learn_ros.model.approximators import magnitude
from ferro_learn_ros.model.batch import Batch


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


class TrajectoryProblem:
    """Rolls the model out over each window, and compares it with the measurements themselves.

    Each window's first state is an unknown too, so a noisy or unmeasured start does no harm. Those
    unknowns follow the weights in the vector, and are eliminated from each step.
    """

    def __init__(self, rates: ca.Function, windows: Sequence[Track], spread: Array) -> None:
        length = max(map(len, windows))

        def stacked(arrays: list[Array], count: int, fill: float) -> Array:
            padded = np.full((count, len(arrays), arrays[0].shape[1]), fill)
            for index, each in enumerate(arrays):
                padded[: len(each), index] = each
            return padded

        # Time runs along the first axis. Short windows end in steps of no length.
        self._steps = stacked([np.diff(each.time)[:, None] for each in windows], length, 0.0)
        self._inputs = stacked([each.inputs for each in windows], length, 0.0)
        self._changes = stacked([each.changes for each in windows], length, 0.0)
        self._seen = stacked([each.seen for each in windows], length + 1, np.nan)
        self._spread, self._size = spread, rates.numel_in(2)
        self.starts = np.concatenate([each.states[0] for each in windows])
        """The first guess for the unknowns that follow the weights."""

        x, u, weights = rates.sx_in()
        change, dt = ca.SX.sym("change", u.numel()), ca.SX.sym("dt")
        k1 = rates(x, u - change / 2, weights)
        k2 = rates(x + dt / 2 * k1, u, weights)
        k3 = rates(x + dt / 2 * k2, u, weights)
        k4 = rates(x + dt * k3, u + change / 2, weights)
        after = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        self._step = Batch(ca.Function("step", [x, u, change, dt, weights], [after]))
        slopes = ca.jacobian(rates(x, u, weights), ca.vertcat(x, weights))
        self._slopes = Batch(ca.Function("slopes", [x, u, weights], [ca.densify(ca.vec(slopes.T))]))

    def misfits(self, unknowns: Array) -> Array:
        """Return each window's error, against the states' spread."""
        with np.errstate(all="ignore"):
            squares = self._errors(self._rollout(unknowns)) ** 2
        seen = np.maximum(np.isfinite(self._seen).sum(axis=(0, 2)), 1)
        misfits: Array = np.nan_to_num(np.sqrt(squares.sum(axis=(0, 2)) / seen), nan=np.inf)
        return misfits

    def __call__(self, unknowns: Array) -> Linearised:
        states, known = self._rollout(unknowns), np.isfinite(self._seen)
        errors, (_, count, n) = self._errors(states), states.shape
        factors = error_weights(np.where(known, errors, np.nan), EXACT)
        weighted = errors * factors
        slopes = self._sensitivities(states, unknowns[: self._size], factors / self._spread)
        flat = weighted.swapaxes(0, 1).reshape(count, -1, 1)
        own = slopes[..., :n].swapaxes(1, 2)

        # The Schur complement. A start that nothing shows is held within about its spread.
        own_products = own @ slopes
        root = np.linalg.inv(np.linalg.cholesky(own_products[..., :n] + np.diag(self._spread**-2)))
        shared, own_gradient = root @ own_products[..., n:], root @ (own @ flat)
        tall, stacked = slopes.reshape(-1, n + self._size), shared.reshape(count * n, -1)

        def others(step: Array, share: float) -> Array:
            pull = share * own_gradient + (shared @ step)[..., None]
            result: Array = -(root.swapaxes(1, 2) @ pull).ravel()
            return result

        return Linearised(
            hessian=(tall.T @ tall)[n:, n:] - stacked.T @ stacked,
            gradient=(flat.ravel() @ tall)[n:] - own_gradient.ravel() @ stacked,
            cost=float(np.sum(weighted**2)),
            count=max(known.sum() - count * n, 1) * independent_share(weighted),
            misfit=float(np.sqrt(np.sum(errors**2) / known.sum())),
            cost_at=lambda at: float(np.sum((self._errors(self._rollout(at)) * factors) ** 2)),
            others=others,
        )

    def _rollout(self, unknowns: Array) -> Array:
        weights, states = unknowns[: self._size], np.empty(self._seen.shape)
        states[0] = unknowns[self._size :].reshape(states[0].shape)
        for k, given in enumerate(zip(self._inputs, self._changes, self._steps, strict=True)):
            (states[k + 1],) = self._step(states[k], *given, weights)
        return states

    def _errors(self, states: Array) -> Array:
        return np.where(np.isnan(self._seen), 0.0, (states - self._seen) / self._spread)

    def _sensitivities(self, states: Array, weights: Array, factors: Array) -> Array:
        """Return (windows, errors, start and weights).

        They follow the midpoint rule, at a quarter of the cost of differentiating Runge-Kutta.
        That is within about 1%, which only steers the search: the cost itself is exact.
        """
        nodes, count, n = states.shape
        result = np.empty((count, nodes, n, n + self._size))
        slope = np.tile(np.eye(n, n + self._size), (count, 1, 1))
        result[:, 0] = slope * factors[0, ..., None]
        for k, steps in enumerate(self._steps[..., None]):
            (local,) = self._slopes((states[k] + states[k + 1]) / 2, self._inputs[k], weights)
            local = local.reshape(slope.shape) * (steps / 2)
            implicit = np.linalg.inv(np.eye(n) - local[..., :n])
            local[..., :n] = 0
            slope = 2 * implicit @ (slope + local) - slope
            np.multiply(slope, factors[k + 1, ..., None], out=result[:, k + 1])
        return result.reshape(count, nodes * n, -1)
