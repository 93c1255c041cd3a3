"""Asks whether a simple term that the equations lack would explain their misfit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.linalg import orth

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.shooting.gauss_newton import reweigh
from ferro_learn_ros.learn.shooting.smoother import Smoother

_FIRMER = 5.0
"""Times less drift than the data show, so that the misfit stands clear of the noise."""
_MOST_CELLS = 1e7
"""Samples times rows times candidates."""
_NEW = 1e-4
"""Of a term's square: what must lie beyond the parameters' reach."""
_WORTHWHILE = 0.04
"""Of the misfit: what a second term must add."""
_CHANCE = 30.0
"""A fall in χ² of which the best of many idle terms may explain a good part."""


@dataclass(frozen=True)
class MissingTerms:
    """The best one or two terms to add."""

    terms: list[tuple[str, str]]
    """The state whose equation lacks it, and the term."""
    share: float
    """Of the misfit, that they explain."""
    values: Array
    """The parameters, were they added."""


def missing_terms(loose: Smoother) -> MissingTerms:
    """Try each simple term in each equation, to first order."""
    at = reweigh(loose, replace(loose.fit, drift=loose.fit.drift / _FIRMER))
    problem, fit, rows = at.problem, at.fit, at.fixed[1]
    candidates = list(islice(_candidates(at), max(int(_MOST_CELLS / rows.size), 1)))
    if not candidates:
        return MissingTerms([], 0.0, fit.values)
    defects = np.zeros((*fit.states.shape, len(candidates)))
    for index, (state, _, feature) in enumerate(candidates):
        defects[:, state, index] = problem.samples.steps * (feature + np.roll(feature, -1)) / 2
    added = at.solve(np.zeros((*fit.used.shape, len(candidates))), defects)[1]
    box = problem.box(fit)
    scale, count = box.scale(fit.values), len(fit.values)
    added = added.reshape(rows.size, -1)
    added *= 100 / np.maximum(np.linalg.norm(added, axis=0), 1e-300)  # Far above the ridge.
    design = np.hstack([at.by_values[1].reshape(rows.size, count) * scale, added])
    gram, gradient = design.T @ design + np.eye(design.shape[1]), rows.ravel() @ design
    if not np.isfinite(gram.sum() + gradient.sum()):
        return MissingTerms([], 0.0, fit.values)

    def solved(extra: list[int]) -> tuple[float, Array]:
        some = [*range(count), *(count + index for index in extra)]
        move = -np.linalg.lstsq(gram[np.ix_(some, some)], gradient[some], rcond=1e-15)[0]
        return float(-gradient[some] @ move), move[:count]

    refitted = solved([])[0]
    # The loose fit took some noise for drift, about half of its defects' worth.
    noise = np.sum(loose.fixed[1] ** 2) + np.sum(loose.fixed[1][:, len(fit.noise) :] ** 2) / 2
    excess = max(np.sum(rows**2) - refitted - noise, _CHANCE)
    chosen: list[int] = []
    share, move = 0.0, np.zeros(count)
    for _ in range(2):
        best = max(range(len(candidates)), key=lambda index: solved([*chosen, index])[0])
        gain, moved = solved([*chosen, best])
        if (gain - refitted) / excess < share + _WORTHWHILE:
            break
        chosen, share, move = [*chosen, best], (gain - refitted) / excess, moved
    terms = [(problem.machine.file.states[candidates[i][0]], candidates[i][1]) for i in chosen]
    return MissingTerms(terms, min(share, 1.0), box.values(box.place(fit.values) + move))


def _candidates(at: Smoother) -> Iterator[tuple[int, str, Array]]:
    """Yield each state with each term that its equation's own parameters cannot make."""
    problem, fit, size = at.problem, at.fit, at.fit.states.shape[1]
    slopes = problem.flow.rates.with_slopes(fit.states, problem.samples.inputs, fit.rows)[1]
    spans = {
        i: orth(np.pad(slopes[:, i, size:], ((0, 0), (0, 1))), 1e-9) for i in problem.machine.driven
    }
    for text, feature in _features(at).items():
        for state, span in spans.items():
            if np.sum((feature @ span) ** 2) < (1 - _NEW) * (feature @ feature):
                yield state, text, feature


def _features(at: Smoother) -> dict[str, Array]:
    """Return terms by their text, the likeliest first."""
    problem, file = at.problem, at.problem.machine.file
    columns = np.hstack([at.fit.states, problem.samples.inputs]).T
    plain = dict(zip((*file.states, *file.inputs), columns, strict=True))
    features = {"1": np.ones(columns.shape[1]), **plain}
    for name in (file.states[index] for index in problem.machine.driven):
        features[f"sign({name})"] = np.sign(plain[name])
        features[f"{name}*abs({name})"] = plain[name] * np.abs(plain[name])
    for degree in (2, 3) if len(plain) <= 6 else ():
        for names in combinations_with_replacement(plain, degree):
            powers = Counter(names).items()
            text = "*".join(name + f"**{power}" * (power > 1) for name, power in powers)
            features[text] = np.prod([plain[name] for name in names], axis=0)
    return features
