"""Finds the contacts in which something pushed, and how hard. Elsewhere the equations hold.

Each interval gets a drift of its own, as large as the defects around it. Where that stands out,
something pushed; the defects there, over the intervals' lengths, are its force.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.shooting.continuation import Settled, horizon, relax, settle
from ferro_learn_ros.learn.shooting.gauss_newton import descend, reweigh, variance_components
from ferro_learn_ros.learn.shooting.smoother import Smoother

_ROUNDS = 3
"""Each finds the pushes that stand out once the stronger ones are allowed for."""
_PRICE = 16.0
"""In χ², of a push. The best of a thousand places in white noise gives about 12."""
_DRIFT_LEFT = 0.1
"""Of the first drift: what may be left between the pushes."""
_MOST = 0.5
"""Of the time. A force that acts for longer belongs in the equations."""
_SIGNIFICANT = 0.2
"""Of a contact's largest force: where the contact counts as beginning and ending."""
_FAINT = 0.03
"""Of the largest force of all: a contact with less is not reported."""


def with_forces(settled: Settled) -> Settled | None:
    """Return a fit with pushes, if the motion between them has far less drift than the whole."""
    at, problem = settled.loose, settled.loose.problem
    samples, first = problem.samples, at.fit.drift
    driven = np.isin(np.arange(len(first)), problem.machine.driven)
    pushed = np.zeros(len(samples.time), dtype=bool)
    width = 2 * max(round(0.75 * horizon(at) / np.median(samples.steps[samples.linked])), 2) + 1
    # Under a strong push, the loose fit took the noise for drift as well.
    at = reweigh(at, replace(at.fit, noise=np.maximum(at.fit.noise, samples.noise_bound)))
    for _ in range(_ROUNDS):
        drift = at.fit.drift
        usual = drift * np.sqrt(samples.steps)[:, None] * driven
        slack = np.maximum(at.fit.slack, usual)
        at = _adapted(reweigh(at, replace(at.fit, drift=0.03 * drift, slack=slack)), width, 5)
        rough = _proven(at, np.any((at.fit.slack > usual)[:, driven], axis=1), width)
        pushed |= _around(rough.astype(float)[:, None], width)[:, 0] > 0
        if not 0 < pushed.mean() < _MOST:
            return None
        slack = np.maximum(2 * at.fit.slack, usual) * pushed[:, None]
        at = relax(reweigh(at, replace(at.fit, drift=0.3 * drift, slack=slack)), 8)
        settled_down = (at.fit.drift < _DRIFT_LEFT * first) | (variance_components(at)[1] < 3)
        if settled_down[driven].all():
            at = _adapted(at, width // 4 * 2 + 1, 4)
            return settle(problem, replace(at.fit, slack=2 * at.fit.slack))
        if not np.any((at.fit.drift < drift / 2)[driven]):
            return None
    return None


def forces_of(at: Smoother) -> Array:
    """Return what each state's rate had beyond its equation, in each interval."""
    steps = at.problem.samples.steps[:, None]
    defects = at.fixed[1][:, len(at.fit.noise) :] * at.defect_std
    return np.asarray(defects / np.where(steps > 0, steps, np.inf))


def contacts_of(at: Smoother) -> list[slice]:
    """Return the rows of each push."""
    strength = np.abs(forces_of(at)) * (at.fit.slack > 0) / at.problem.sizes(at.fit)
    strength = strength[:, at.problem.machine.driven].max(axis=1)
    contacts = []
    for rows in _segments(at.fit.slack.any(axis=1) & at.problem.samples.linked):
        significant = rows.start + np.flatnonzero(
            strength[rows] >= _SIGNIFICANT * strength[rows].max()
        )
        if strength[rows].max() > _FAINT * strength.max():
            contacts.append(slice(int(significant[0]), int(significant[-1]) + 1))
    return contacts


def _proven(at: Smoother, rough: Mask, width: int) -> Mask:
    """Return those rough segments that keep their slack when it has a high price."""
    lasting = _adapted(at, width, 5, _PRICE).fit.slack > 0.05 * at.fit.slack
    proven = np.zeros_like(rough)
    for rows in _segments(rough):
        proven[rows] = lasting[rows].any()
    return proven


def _adapted(at: Smoother, width: int, rounds: int, price: float = 1.0) -> Smoother:
    """Scale each defect's slack by how large the defects around it are, against chance."""
    count, steps = len(at.fit.noise), at.problem.samples.steps
    for index in range(rounds):
        found = _around(at.fixed[1][:, count:] ** 2, width)
        chance = _around(at.redundancy[:, count:], width)
        slack = at.fit.slack * np.sqrt(np.clip(np.nan_to_num(found / chance / price), 0.1, 10.0))
        for position, velocity in at.problem.machine.velocities.items():
            slack[:, position] = slack[:, velocity] * steps / 2
        at = reweigh(at, replace(at.fit, slack=slack))
        if index % 2:
            at = descend(at, 1, 1.0)[0]
    return at


def _around(values: Array, width: int) -> Array:
    window = np.ones(min(width, len(values)))
    return np.transpose([np.convolve(column, window, "same") for column in values.T])


def _segments(mask: Mask) -> list[slice]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(int(first), int(last)) for first, last in edges.reshape(-1, 2)]
