"""Intervals and identifiability, from any fit's residuals and their Jacobian."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.learn.inference.combinations import combinations
from ferro_learn_ros.learn.inference.residuals import has_short_memory, is_white, spectrum
from ferro_learn_ros.learn.inference.unit_box import Box, step_in_box
from ferro_learn_ros.model.system import Parameter

IDENTIFIED = 0.5 / (2 * 1.96)
"""A standard deviation in the unit box whose 95% interval covers half of the bounds."""
PRECISE = 1 / (3 * 1.96)
"""Of a value: a standard deviation whose 95% interval reaches a third of it to each side."""
_NEAR_ZERO = IDENTIFIED / 5
"""In the unit box. A value that may have either sign is also known once it is pinned so closely."""
_UNIFORM = 12.0
"""The information that bounds alone give, in the unit box."""
_WEAK_PRIOR = 1e-8
"""An information so small that it only keeps a matrix invertible."""
_BLOCKS = 12
"""Segments whose scores are taken as independent, under a lasting misfit."""
_BEYOND_BOUND = 3.0
"""Standard deviations by which the data push a value beyond its bound."""
_MINOR = 0.1
"""Of an even share of the information: a channel with less is not worth a test."""
_MOST_NAMED = 12


@dataclass(frozen=True)
class ParameterDiagnostics:
    """What the data say about the parameters."""

    estimates: dict[str, Estimate]
    covariance: Array
    """Along a direction that the data do not show, it is as wide as the bounds."""
    findings: list[Finding]


@dataclass(frozen=True)
class Likelihood:
    """The data's log-likelihood near some values, as a quadratic in the unit box."""

    root: Array
    """With `offset`: a move costs |root @ move + offset|²."""
    offset: Array

    def covariance(self, prior: float = _WEAK_PRIOR) -> Array:
        """Return the covariance in the unit box."""
        _, sizes, axes = np.linalg.svd(self.root, full_matrices=False)
        return np.asarray(axes.T / (sizes**2 + prior) @ axes)

    def best_move(self) -> Array:
        """Return the move to the best values, as far as the data show them."""
        return -self.covariance(_UNIFORM) @ (self.root.T @ self.offset)

    def without(self, directions: Array) -> Likelihood:
        """Return it with no information along some orthonormal columns."""
        return Likelihood(self.root - self.root @ directions @ directions.T, self.offset)

    def of(self, kept: NDArray[np.bool_]) -> Likelihood:
        """Return the likelihood of some values, when the others are known."""
        return Likelihood(self.root[:, kept], self.offset)


def assess_parameters(
    parameters: Sequence[Parameter], values: Array, jacobian: Array, residuals: Array
) -> ParameterDiagnostics:
    """Assess fitted values. `likelihood_of` describes the Jacobian and the residuals."""
    scale = Box.of(parameters).scale(values)
    return assess_likelihood(parameters, values, likelihood_of(jacobian, residuals, scale))


def likelihood_of(jacobian: Array, residuals: Array, scale: Array) -> Likelihood:
    """Sum up a fit, allowing for residuals that are correlated in time.

    `residuals` is (samples, channels) in order of time, and NaN where there is none. `jacobian`
    has a last axis for the parameters, followed by any other unknowns, such as starting states.
    Both are divided by the noise's standard deviation.
    """
    count, seen = len(scale), np.isfinite(residuals)
    if not count:
        return Likelihood(np.zeros((0, 0)), np.zeros(0))
    flat = jacobian[seen]
    own, others = flat[:, :count] * scale, flat[:, count:]
    if others.size:
        others = others / np.maximum(np.linalg.norm(others, axis=0), 1e-300)
        own = own - others @ np.linalg.lstsq(others, own, rcond=1e-10)[0]
    padded = np.vstack([own, np.zeros((count, count))])  # There may be fewer rows than columns.
    basis, root = np.linalg.qr(padded)
    influence = np.zeros((*residuals.shape, count))
    influence[seen] = basis[: len(own)]
    excess, axes = np.linalg.eigh(_score_covariance(influence, residuals))
    discount = axes.T / np.sqrt(np.maximum(excess, 1.0))[:, None]
    return Likelihood(discount @ root, discount @ (residuals[seen] @ influence[seen]))


def assess_likelihood(
    parameters: Sequence[Parameter],
    values: Array,
    likelihood: Likelihood,
    alternatives: Sequence[Array] = (),
    zeroed: Sequence[int] = (),
) -> ParameterDiagnostics:
    """Assess values. Intervals grow to reach the best values, and any `alternatives`.

    `zeroed` are terms that were left out of the fit.
    """
    if not parameters:
        return ParameterDiagnostics({}, np.zeros((0, 0)), [])
    box, names = Box.of(parameters), np.array([each.name for each in parameters])
    scale, place = box.scale(values), box.place(values)
    kept = ~np.isin(np.arange(len(values)), zeroed)
    std = np.zeros(len(values))
    covariance = np.diag(np.diag(likelihood.covariance(_UNIFORM)))
    std[kept] = np.sqrt(np.diag(likelihood.of(kept).covariance()))
    covariance[np.ix_(kept, kept)] = likelihood.of(kept).covariance(_UNIFORM)
    known, best = std < IDENTIFIED, place + likelihood.best_move()
    beyond_bound = np.maximum(-best, best - 1) > _BEYOND_BOUND * std
    beyond_bound &= known & kept & (np.minimum(place, 1 - place) < 1e-6)
    gram = likelihood.root.T @ likelihood.root + _UNIFORM * np.eye(len(values))
    move = step_in_box(gram, likelihood.root.T @ likelihood.offset, place)
    for each in (move, *(box.place(other) - place for other in alternatives)):
        covariance += np.outer(each, each)
    known &= np.diag(covariance) < np.where(kept, IDENTIFIED**2, np.inf)
    spread, edge = np.sqrt(np.diag(covariance)), np.minimum(place, 1 - place)
    signed = (box.lower < 0) & (box.upper > 0) & (spread < _NEAR_ZERO)
    precise = (spread * scale < PRECISE * np.abs(values)) | signed | ~kept
    on_bound = known & ~beyond_bound & (edge < np.maximum(spread / 10, 1e-6))
    wide = known & ~beyond_bound & ~on_bound & ~precise
    known &= ~on_bound & precise
    covariance *= np.outer(scale, scale)
    estimates = {
        each.name: Estimate(float(value), float(np.sqrt(variance)), each.unit, bool(good))
        for each, value, variance, good in zip(
            parameters, values, np.diag(covariance), known & ~beyond_bound, strict=True
        )
    }
    lost = std[kept] >= IDENTIFIED
    findings = _unidentified(names[kept], values[kept], scale[kept], likelihood.of(kept), lost)
    for name, value in zip(names[beyond_bound], values[beyond_bound], strict=True):
        message = (
            f"{name} ended at its bound, {value:g}, and the data push it further. Widen its "
            "bounds; if it cannot lie there, check the signs and terms of the equations."
        )
        findings.append(Finding("at_bound", "warning", message))
    if (resting := on_bound & kept).any():
        message = (
            f"{_some(names[resting].tolist())} ended on a bound, so the data only limit it from "
            "one side. If that is its true value, move it to constants."
        )
        findings.append(Finding("at_bound", "info", message))
    if wide.any():
        message = (
            f"The 95% interval of {_some(names[wide].tolist())} is wider than a third of its value "
            "to each side. Log for longer, or motion in which that matters more."
        )
        findings.append(Finding("imprecise", "info", message))
    return ParameterDiagnostics(estimates, covariance, findings)


def _score_covariance(influence: Array, residuals: Array) -> Array:
    """Return the covariance of Σ influence·residual, which is the identity for white residuals."""
    count = influence.shape[2]
    variance, lasting = np.zeros((count, count)), False
    for channel, column in enumerate(residuals.T):
        seen = np.isfinite(column)
        series, own = column[seen], influence[seen, channel]
        if np.sum(own**2) < _MINOR * count / residuals.shape[1] or is_white(series):
            variance += own.T @ own
            continue
        lasting |= not has_short_memory(series)
        size = 2 ** (len(series).bit_length() + 1)
        waves = np.fft.rfft(own, size, axis=0)
        power = spectrum(series, size)[: len(waves)] / size
        power[1:-1] *= 2
        variance += np.real(waves.conj().T * power @ waves)
    if not lasting:
        return variance
    # A misfit is not stationary, so also ask how far the segments of the log disagree.
    scores = np.einsum("kcp,kc->kp", influence, np.nan_to_num(residuals))
    sums = np.array([block.sum(axis=0) for block in np.array_split(scores, _BLOCKS)])
    sums -= sums.mean(axis=0)
    more, axes = np.linalg.eigh(sums.T @ sums * _BLOCKS / (_BLOCKS - 3) - variance)
    return np.asarray(variance + axes * np.maximum(more, 0.0) @ axes.T)


def _unidentified(
    names: NDArray[np.str_],
    values: Array,
    scale: Array,
    likelihood: Likelihood,
    lost: NDArray[np.bool_],
) -> list[Finding]:
    """Say why parameters are not identified: they change too little, or stand in for others."""
    alone = np.linalg.norm(likelihood.root, axis=0) * IDENTIFIED < 1
    alone |= np.sum(lost & ~alone) == 1
    idle, confounded, findings = lost & alone, lost & ~alone, []
    if idle.any():
        message = (
            f"These data do not show {_some(names[idle].tolist())}. Log motion in which that "
            "matters, or measure a state that it acts on; else move it to constants."
        )
        findings.append(Finding("not_excited", "warning", message))
    if confounded.any():
        variances, axes = np.linalg.eigh(likelihood.covariance()[np.ix_(confounded, confounded)])
        wide = variances >= min(IDENTIFIED**2, variances[-1])
        shown = combinations(
            names[confounded].tolist(), values[confounded], scale[confounded], axes[:, wide]
        )
        what = f"they show only {_some(shown)}" if shown else "other unknowns make up for them"
        message = (
            f"These data cannot tell {_some(names[confounded].tolist())} apart: {what}. Move "
            f"{wide.sum()} of them to constants, measure more, or log richer motion."
        )
        findings.append(Finding("not_identifiable", "warning", message))
    return findings


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
