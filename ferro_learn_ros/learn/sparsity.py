"""Chooses the few weights that the data call for, and holds the others at zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training import Linearised, Mask, Problem, Trained, minimise

_SIGNIFICANT = 20.0
"""χ² that a weight must gain. Noise alone passes it once in 100,000 candidates."""
_NEGLIGIBLE = 1e-3
"""Weights are scaled to be near 1. On clean data, smaller ones only mend the integrator's error."""
_ROUNDS, _SWEEPS = 5, 200
"""Of choosing and refitting; and of single changes within one choice."""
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
    trained = minimise(problem, start, 0, decay=0)
    size, misfits = len(trained.last.gradient), []
    # From nothing, all terms are fitted first, which shows the noise.
    chosen = start[:size] != 0 if start[:size].any() else np.ones(size, bool)
    for turn in range(_ROUNDS):
        progress(turn / _ROUNDS)
        trained = minimise(problem, trained.unknowns, iterations // _ROUNDS, free=chosen, decay=0)
        misfits.append(trained.misfits)
        better, weights = _Choice(trained.last, trained.unknowns[:size]).best(chosen)
        if (better == chosen).all() or turn == _ROUNDS - 1:
            break
        chosen, unknowns = better, np.concatenate([weights, trained.unknowns[size:]])
        trained = replace(trained, unknowns=unknowns)
    return replace(trained, misfits=np.concatenate(misfits))


def without(trained: Trained, group: Mask, among: Mask) -> tuple[Array, bool]:
    """Zero a group of weights, and refit those it is `among`. Also say whether it is missed."""
    last, weights = trained.last, trained.weights.copy()
    hessian, inside = last.hessian[np.ix_(among, among)], group[among]
    covariance = np.linalg.pinv(hessian, 1e-12, hermitian=True)[:, inside]
    pull = np.linalg.lstsq(covariance[inside], weights[group], rcond=None)[0]
    missed = weights[group] @ pull * last.count > (_SIGNIFICANT + group.sum()) * last.cost
    weights[among] -= covariance @ pull
    return np.where(group, 0.0, weights), bool(missed)


class _Choice:
    """Best-subset regression, by local search on the normal equations."""

    def __init__(self, here: Linearised, weights: Array) -> None:
        self._norms = np.sqrt(np.maximum(np.diag(here.hessian), 1e-300))
        self._gram = here.hessian / np.outer(self._norms, self._norms)
        self._target = (here.hessian @ weights - here.gradient) / self._norms
        self._total = here.cost + weights @ (here.hessian @ weights - 2 * here.gradient)
        self._count = here.count
        # Errors that are down to their floor count as that floor, and as more than rounding.
        self._floor = max(here.count - here.cost, 0) + 1e-12 * self._total

    def best(self, chosen: Mask) -> tuple[Mask, Array]:
        """Return the terms and their weights. Like terms mislead a lone start, so try three."""
        starts = ([] if chosen.all() else list(np.flatnonzero(chosen)), [], self._thinned())
        terms = min(map(self._improved, starts), key=self._score)
        terms = list(np.flatnonzero(np.abs(self._weights(terms)) > _NEGLIGIBLE))
        weights = self._weights(terms)
        return weights != 0, weights

    def _weights(self, terms: list[int]) -> Array:
        weights = np.zeros(len(self._gram))
        weights[terms] = self._inverse(terms) @ self._target[terms] / self._norms[terms]
        return weights

    def _inverse(self, terms: list[int]) -> Array:
        return np.linalg.inv(self._gram[np.ix_(terms, terms)] + 1e-13 * np.eye(len(terms)))

    def _score(self, terms: list[int]) -> float:
        target = self._target[terms]
        cost = max(self._total - target @ self._inverse(terms) @ target, 0) + self._floor
        return self._count * math.log(cost + 1e-300) + _SIGNIFICANT * len(terms)

    def _grown(self, terms: list[int]) -> list[int]:
        """Add the term that gains most."""
        explained = self._inverse(terms) @ self._gram[terms]
        novel = 1 - np.sum(self._gram[terms] * explained, axis=0)
        gains = (self._target - self._target[terms] @ explained) ** 2 / np.maximum(
            novel, _DEPENDENT
        )
        gains[novel < _DEPENDENT] = 0
        # Of terms that gain the same, the first is the simplest.
        return [*terms, int(np.argmax(gains >= gains.max() * (1 - 1e-6)))] if gains.any() else terms

    def _shrunk(self, terms: list[int]) -> list[int]:
        """Drop the term that is missed least."""
        if not terms:
            return terms
        inverse = self._inverse(terms)
        least = np.argmin((inverse @ self._target[terms]) ** 2 / np.diag(inverse))
        return [*terms[:least], *terms[least + 1 :]]

    def _thinned(self) -> list[int]:
        """Take far too many terms, drop them one by one, and return the best on the way."""
        terms: list[int] = []
        for _ in range(min(len(self._gram), _SWEEPS // 2, int(self._count / 3))):
            terms = self._grown(terms)
        path = [terms]
        while path[-1]:
            path.append(self._shrunk(path[-1]))
        return min(path, key=self._score)

    def _improved(self, terms: list[int]) -> list[int]:
        for _ in range(_SWEEPS):
            fewer = [[*terms[:i], *terms[i + 1 :]] for i in range(len(terms))]
            swapped = [self._grown(each) for each in fewer]
            best = min([self._grown(terms), *fewer, *swapped], key=self._score)
            if self._score(best) > self._score(terms) - 1e-3:
                break
            terms = best
        return terms
