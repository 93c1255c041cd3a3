"""Finds when a parameter jumped, as with a payload or a patch of ice, and fits each segment."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from ferro_learn_ros.core.messages import Array, Indices, Mask
from ferro_learn_ros.learn.inference.selection import insignificant
from ferro_learn_ros.learn.inference.uncertainty import likelihood_of
from ferro_learn_ros.learn.shooting.continuation import Settled, relax, settle
from ferro_learn_ros.learn.shooting.gauss_newton import descend, linearise, variance_components
from ferro_learn_ros.learn.shooting.problem import Fit
from ferro_learn_ros.learn.shooting.smoother import Smoother
from ferro_learn_ros.solve.changes import scan

_GRID = 48
"""Places at which a jump is first looked for. A segment is at least one of them long."""
_ROUNDS = 4
"""Each adds one edge, or the two of a patch."""
_MOST_CANDIDATES = 8
"""Parameters that may jump."""
_PROMISING = 0.25
"""Of the defects: what new edges must explain to be tried."""
_CHANCE = 6.0
"""A fall in χ² that is not worth trying."""
_JUMP = 16.0
"""The fall in χ² that one parameter's jump must give. It is the best of many places."""
_MODEL_PENALTY = 25.0
"""The same against random drift, which needs neither a time nor a size to be fitted."""
_PLACES = 13
"""That are compared at once, when an edge is placed."""


def with_jumps(settled: Settled) -> Settled | None:
    """Return a fit whose parameters jump, if that is a better model than random drift."""
    at, edges, best = settled.loose, np.zeros(0, dtype=np.intp), settled
    if not at.fit.free.any():
        return None
    jumping, drift = _jump_candidates(at), at.fit.drift
    for _ in range(_ROUNDS):
        if best.white or not (new := _likeliest(at, edges, jumping)):
            break
        edges = np.unique([*edges, *new])
        fit = _split(at.fit, edges, np.tile(jumping, (len(edges), 1)))
        at, edges = _placed(linearise(at.problem, replace(fit, drift=drift)), edges)
        at, edges = _placed(relax(at, 8), edges)
        if at.deviance > best.loose.deviance - _JUMP:
            break
        best = settle(at.problem, at.fit)
        at = best.loose
    result = None if best is settled else _pruned(best)
    if not result:
        return None
    fit = result.loose.fit
    price = _MODEL_PENALTY * (len(fit.values) - fit.layout.shape[1])
    return result if result.loose.deviance + price < settled.loose.deviance else None


def edges_of(fit: Fit) -> Indices:
    """Return the rows at which a parameter takes a new value."""
    return np.flatnonzero(np.diff(fit.layout, axis=0).any(axis=1)) + 1


def _pruned(settled: Settled) -> Settled | None:
    """Keep only the jumps that the data demand."""
    at, fit = settled.best, settled.best.fit
    box, edges = at.problem.box(fit), edges_of(fit)
    likelihood = likelihood_of(at.by_values[1], at.residuals, box.scale(fit.values))
    before, after = fit.layout[edges - 1], fit.layout[edges]
    jumps, one = before != after, np.eye(len(fit.values))
    contrast = one[after[jumps]] - one[before[jumps]]
    sizes = contrast @ (box.place(fit.values) + likelihood.best_move())
    covariance = contrast @ likelihood.covariance(1.0) @ contrast.T
    jumps[jumps] = ~np.isin(np.arange(len(sizes)), insignificant(sizes, covariance, _JUMP))
    real = jumps.any(axis=1)
    if not real.any():
        return None
    fit = replace(
        _split(settled.loose.fit, edges[real], jumps[real]), drift=4 * settled.loose.fit.drift
    )
    at = relax(linearise(at.problem, fit), 8)
    return settle(at.problem, _placed(at, edges[real])[0].fit)


def _split(fit: Fit, edges: Indices, jumps: Mask) -> Fit:
    """Give each parameter a value of its own after each edge at which it jumps."""
    count, old = fit.layout.shape[1], fit.rows
    layout, fresh = np.tile(np.arange(count), (len(old), 1)), count
    for edge, jumping in zip(edges, jumps, strict=True):
        layout[edge:, jumping] = fresh + np.arange(jumping.sum())
        fresh += jumping.sum()
    values = np.bincount(layout.ravel(), old.ravel()) / np.bincount(layout.ravel())
    free = np.ones(fresh, dtype=bool)
    return replace(fit, values=values, layout=layout, free=free, slack=0 * fit.slack)


def _sums(at: Smoother, cuts: Indices) -> tuple[Array, Array]:
    """Return each parameter's information and gradient, between each cut and the next."""
    fit = at.fit
    scaled = at.by_values[1] * at.problem.box(fit).scale(fit.values)
    own = np.take_along_axis(scaled, fit.layout[:, None], axis=2)
    blocks = [each.reshape(-1, own.shape[2]) for each in np.split(own, cuts)[1:-1]]
    rows = [each.ravel() for each in np.split(at.fixed[1], cuts)[1:-1]]
    gradients = [row @ block for row, block in zip(rows, blocks, strict=True)]
    return np.array([each.T @ each for each in blocks]), np.array(gradients)


def _jump_candidates(at: Smoother) -> Mask:
    """Return the parameters whose gradient is most uneven over time."""
    grams, gradients = _sums(at, np.linspace(0, len(at.defect_std), _GRID + 1).astype(np.intp))
    uneven = np.ptp(np.cumsum(gradients, axis=0), axis=0) ** 2 / (np.diag(grams.sum(axis=0)) + 1)
    return np.isin(np.arange(len(uneven)), np.argsort(-uneven)[:_MOST_CANDIDATES])


def _likeliest(at: Smoother, edges: Indices, jumping: Mask) -> list[int]:
    """Return the edge, or the two edges of a patch, that would lower the cost most."""
    count, samples = len(at.defect_std), at.problem.samples
    ends = np.array([0, *edges, count])
    grid = np.r_[np.linspace(0, count, _GRID + 1), [run.start for run in samples.slices][:_GRID]]
    clear = np.abs(grid[:, None] - ends).min(axis=1) > count / _GRID / 2
    cuts = np.unique(np.r_[grid[clear], ends]).astype(np.intp)
    grams, gradients = _sums(at, cuts)
    grams, gradients = grams[:, jumping][:, :, jumping], gradients[:, jumping]
    single, patch = (0.0, [0]), (0.0, [0])
    for first, last in zip(*np.searchsorted(cuts, [ends[:-1], ends[1:]]), strict=True):
        spans = list(combinations(range(first + 1, last + 1), 2))
        shapes = np.array([[a <= i < b for i in range(first, last)] for a, b in spans], dtype=float)
        gains = (
            scan(grams[first:last], gradients[first:last], shapes).gains if spans else np.zeros(0)
        )
        for (a, b), gain in zip(spans, gains, strict=True):
            if b == last:
                single = max(single, (gain, [int(cuts[a])]))
            elif cuts[b] - cuts[a] > count / _GRID / 2:
                patch = max(patch, (gain, [int(cuts[a]), int(cuts[b])]))
    gain, new = patch if patch[0] > 1.3 * single[0] else single
    ratio, dof = variance_components(at)
    return new if gain > max(_CHANCE, _PROMISING * (ratio * dof).max()) else []


def _placed(at: Smoother, edges: Indices) -> tuple[Smoother, Indices]:
    """Move each edge to its best sample. Intervals in which it may yet lie get slack."""
    problem, edges = at.problem, edges.copy()
    at = descend(at, 4, 1.0)[0]
    fit, slack = at.fit, np.zeros_like(at.fit.slack)
    for index, edge in enumerate(edges):
        ends = [0, *edges, len(slack)]
        reach = 2 * len(slack) // _GRID + 2
        low = max(edge - reach, (ends[index] + edge + 2) // 2)
        high = max(min(edge + reach, (ends[index + 2] + edge - 1) // 2), low)
        edges[index], uncertainty, change = _best_place(at, edge, low, high)
        layout = fit.layout.copy()
        layout[edge : edges[index]], layout[edges[index] : edge] = layout[edge - 1], layout[edge]
        near = slice(max(edges[index] - uncertainty - 1, 0), edges[index] + uncertainty + 1)
        slack[near] = np.abs(change[near])
        fit = replace(fit, layout=layout)
    return descend(linearise(problem, replace(fit, slack=slack)), 4, 1.0)[0], edges


def _best_place(at: Smoother, edge: int, low: int, high: int) -> tuple[int, int, Array]:
    """Return an edge's best row, how far off that may be, and the jump's effect on the defects."""
    fit = at.fit
    early, late = (
        at.problem.errors(replace(fit, layout=np.broadcast_to(fit.layout[row], fit.layout.shape)))
        for row in (edge - 1, edge)
    )
    misses, defects = (late.misses - early.misses) * at.weights, late.defects - early.defects
    rows = np.arange(len(defects))[:, None, None]
    costs: dict[int, float] = {}
    while True:
        places = np.unique(np.linspace(low, high, _PLACES).astype(int))
        sign = (rows >= places).astype(float) - (rows >= edge)
        moved = at.solve(misses[:, :, None] * sign, defects[:, :, None] * sign)[1]
        found = np.nan_to_num(np.sum((at.fixed[1][:, :, None] + moved) ** 2, axis=(0, 1)))
        costs.update(zip(places.tolist(), found, strict=True))
        best = int(np.argmin(found))
        if len(places) > high - low:
            break
        low, high = places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)]
    plausible = [place for place, cost in costs.items() if cost < found[best] + _CHANCE]
    return int(places[best]), int(np.abs(np.array(plausible) - places[best]).max()), defects
