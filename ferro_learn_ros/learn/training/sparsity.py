"""Chooses the few weights that the data call for, and holds the others at zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.training.levenberg_marquardt import (
    Linearised,
    Problem,
    Trained,
    minimise,
)

_SIGNIFICANT = 20.0
"""χ² that a weight must gain. Noise alone passes it once in 100,000 candidates."""
_NEGLIGIBLE = 1e-3
"""Weights are scaled to be near 1. On clean data, smaller ones only fix the integrator's error."""
_ROUNDS = 4
"""Of choosing and refitting."""
_MOST_THINNED, _MOST_TERMS = 400, 80
"""The longest list that a search starts from, and the most that it keeps. These bound the work."""
_RIDGE = 1e-13
_DEPENDENT = 1e-9
"""A term of which the chosen ones explain all but this share adds only rounding."""


def minimise_sparsely(
    problem: Problem,
    start: Array,
    iterations: int,
    *,
    progress: Callable[[float], None] = lambda _share: None,
) -> Trained:
    """Choose terms on the linearised problem and refit them, until the choice stands."""
    unknowns, misfits, count = start, [], 0.0
    size = len(problem(start).gradient)
    # From nothing, all terms are fitted first, which shows the noise.
    chosen = start[:size] != 0 if start[:size].any() else np.ones(size, bool)
    for turn in range(_ROUNDS + 1):
        progress(turn / (_ROUNDS + 1))
        trained = minimise(problem, unknowns, max(iterations // _ROUNDS, 8), free=chosen, decay=0)
        misfits.append(trained.misfits)
        count = max(count, trained.last.count)  # A missing term makes errors seem fewer.
        if turn == _ROUNDS:
            break
        weights = _Choice(trained.last, trained.weights, count).best(chosen)
        if (chosen == (weights != 0)).all():
            break
        chosen, unknowns = weights != 0, np.concatenate([weights, trained.unknowns[size:]])
    return replace(trained, misfits=np.concatenate(misfits))


def matters(trained: Trained, group: Mask, fixed: Array) -> bool:
    """Say whether a group of weights is significant, if all the others may stand in for it.

    Each row of `fixed` is a combination of weights that may not change.
    """
    last, eye = trained.last, np.eye(len(group))
    stiffest = np.trace(last.hessian)
    hessian = last.hessian + max(trained.decay, 1e-13 * stiffest) * eye + stiffest * fixed.T @ fixed
    covariance, weights = np.linalg.solve(hessian, eye[:, group])[group], trained.weights[group]
    rise = weights @ np.linalg.solve(covariance, weights)
    return bool(rise * last.count > (_SIGNIFICANT + group.sum()) * last.cost)


def without(trained: Trained, group: Mask, among: Mask) -> Array:
    """Return the weights with a group at zero, and the others that it is `among` refitted."""
    hessian, weights, rest = trained.last.hessian, trained.weights.copy(), among & ~group
    lost = hessian[np.ix_(rest, group)] @ weights[group]
    weights[rest] += np.linalg.pinv(hessian[np.ix_(rest, rest)]) @ lost
    return np.where(group, 0.0, weights)


class _Choice:
    """Best-subset regression on the normal equations. Simpler terms must come first."""

    def __init__(self, here: Linearised, weights: Array, count: float) -> None:
        self._norms = np.sqrt(np.maximum(np.diag(here.hessian), 1e-300))
        self._gram = here.hessian / np.outer(self._norms, self._norms)
        self._target = (here.hessian @ weights - here.gradient) / self._norms
        self._total = here.cost + float(weights @ (here.hessian @ weights - 2 * here.gradient))
        self._count = count
        # Errors that are down to their floor count as that floor, and as more than rounding.
        self._floor = max(count - here.cost, 0) + 1e-11 * self._total + 1e-300

    def best(self, chosen: Mask) -> Array:
        """Return the best weights that local search finds.

        Many complicated terms can mimic a simple one, and mislead any single search. So it
        starts from what is left after thinning each of several heads of the list.
        """
        size = min(len(chosen), _MOST_THINNED)
        heads = np.unique(np.geomspace(1, size, 12).round().astype(int))
        thinned = sorted((self._thinned(head) for head in heads), key=self._score)
        given: list[int] = [] if chosen.all() else list(np.flatnonzero(chosen))
        starts = [given, *thinned[:3]]
        terms = min(map(self._improved, starts), key=self._score)
        return self._weights(list(np.flatnonzero(np.abs(self._weights(terms)) > _NEGLIGIBLE)))

    def _solve(self, terms: list[int], right: Array) -> Array:
        gram = self._gram[np.ix_(terms, terms)] + _RIDGE * np.eye(len(terms))
        return np.linalg.solve(gram, right)

    def _weights(self, terms: list[int]) -> Array:
        weights = np.zeros(len(self._gram))
        weights[terms] = self._solve(terms, self._target[terms]) / self._norms[terms]
        return weights

    def _score(self, terms: list[int]) -> float:
        explained = float(self._target[terms] @ self._solve(terms, self._target[terms]))
        # It takes longer to name a late term, so of two equal fits the simpler wins.
        price = _SIGNIFICANT * len(terms) + 2 * float(np.log1p(terms).sum())
        return float(self._count * math.log(max(self._total - explained, 0) + self._floor) + price)

    def _grown(self, terms: list[int]) -> list[int]:
        """Add the term that gains most."""
        mimic = self._solve(terms, self._gram[terms])
        novel = np.diag(self._gram) - np.sum(self._gram[terms] * mimic, axis=0)
        gains = (self._target - self._target[terms] @ mimic) ** 2 / np.maximum(novel, _DEPENDENT)
        gains[novel < _DEPENDENT] = 0
        return [*terms, int(np.argmax(gains >= gains.max() * (1 - 1e-6)))] if gains.any() else terms

    def _thinned(self, head: int) -> list[int]:
        """Drop the least missed of the first terms, one by one. Return the best set on the way."""
        terms, path = list(range(head)), []
        inverse = np.linalg.inv(self._gram[:head, :head] + _DEPENDENT * np.eye(head))
        weights = inverse @ self._target[:head]
        while terms:
            path.append(terms)
            least = int(np.argmin(weights**2 / np.diag(inverse)))
            rest, ratio = np.arange(len(terms)) != least, inverse[least] / inverse[least, least]
            weights = (weights - ratio * weights[least])[rest]
            inverse = (inverse - np.outer(ratio, inverse[least]))[np.ix_(rest, rest)]
            terms = [*terms[:least], *terms[least + 1 :]]
        return min([*path[-_MOST_TERMS:], []], key=self._score)

    def _improved(self, terms: list[int]) -> list[int]:
        """Add, drop or swap one term at a time, while that helps."""
        for _ in range(_MOST_TERMS):
            fewer = [[*terms[:i], *terms[i + 1 :]] for i in range(len(terms))]
            best = min([self._grown(terms), *fewer], key=self._score)
            if self._score(best) >= self._score(terms):
                best = min([terms, *map(self._grown, fewer)], key=self._score)
            if self._score(best) > self._score(terms) - 1e-3:
                break
            terms = best
        return terms
