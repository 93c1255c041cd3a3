"""Diagnoses what a fit leaves: noise, a jump, a push, random disturbances, or a misfit."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.selection import inactive_terms
from ferro_learn_ros.learn.inference.uncertainty import Likelihood, likelihood_of
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.shooting.continuation import CLOSE, Settled
from ferro_learn_ros.learn.shooting.external_forces import with_forces
from ferro_learn_ros.learn.shooting.gauss_newton import descend, linearise
from ferro_learn_ros.learn.shooting.missing_terms import MissingTerms, missing_terms
from ferro_learn_ros.learn.shooting.parameter_jumps import edges_of, with_jumps
from ferro_learn_ros.learn.shooting.prediction import is_disturbed, predict_best
from ferro_learn_ros.learn.shooting.smoother import Smoother

_EXPLAINED = 0.9
"""Of the misfit. If a term explains so much, no event is looked for: it could mimic the term."""
_WRONG = 0.4
"""A misfit at which the equations count as wrong. A first-order lag misses a real robot's wheels by
25 to 30%."""
_PROVEN_WRONG = 0.15
"""The same, if a simple term would fix it."""
_LIKELY = 0.5
"""Of the misfit: a term that explains so much is probably missing."""
MILD = 0.05
"""A misfit that needs no warning, if it is random."""
_FILTERED = 5.0
"""Times a sensor's sample-to-sample noise: the most that a filter on that noise explains."""
_REMOVED = 0.25
"""Of the misfit: the most that an event may leave."""
_BRIEF = 0.08
"""Of the samples. A shorter segment of other values is more likely a push."""
_SIGNIFICANT = 0.01
"""A misfit under which no push is looked for, unless it is several times the noise."""
_FEWEST = 5
"""Measured values beyond the unknowns, from which a noise level can be estimated."""
_STUCK = 4.0
"""A fall in cost, two standard deviations' worth, that a converged fit no longer predicts."""


@dataclass(frozen=True)
class MisfitDiagnosis:
    """A finished fit."""

    settled: Settled
    at: Smoother
    """The states and noise levels that go with the values."""
    values: Array
    likelihood: Likelihood
    converged: bool
    event: Literal["jump", "force"] | None = None
    missing: MissingTerms | None = None
    zeroed: list[int] = field(default_factory=list)
    """The inactive terms."""
    rivals: list[Array] = field(default_factory=list)
    """Values that other reasonable treatments of a misfit give."""
    predicts: float | None = None
    """s. The horizon that the values were tuned for, if the equations are imperfect."""
    disturbed: bool = False
    """Whether the misfit is that of random pushes, as from noise in an input."""

    @property
    def wrong(self) -> bool:
        """Whether the equations describe another machine."""
        proven = self.missing is not None and self.missing.share >= _EXPLAINED
        return self.settled.worst >= (_PROVEN_WRONG if proven else _WRONG)

    @property
    def random(self) -> bool:
        """Whether what the fit leaves is chance, which more data would average out."""
        settled, samples = self.settled, self.at.problem.samples
        if self.wrong or (self.missing and self.missing.share > _LIKELY):
            return False
        if settled.exact:
            return bool(np.all(settled.misfit * samples.spread < _FILTERED * samples.noise_bound))
        return self.disturbed and settled.worst < MILD

    @property
    def alternatives(self) -> list[Array]:
        """Other values, which the intervals must reach: none are truer than the equations."""
        share = 0.0 if self.random else min(self.settled.worst, 1.0) / 2
        return [*self.rivals, self.values * (1 + share)]


def diagnose(settled: Settled, progress: Progress) -> MisfitDiagnosis:
    """Finish a fit. Values that are not free stay as they are, but for inactive terms."""
    missing, event = None, None
    if not settled.white:
        progress("Explaining the misfit", 0.7)
        missing = missing_terms(settled.loose)
        if missing.share < _EXPLAINED and (found := _event(settled)):
            (event, settled), missing = found, None
    progress("Finishing", 0.9)
    at, predicted_fall = descend(settled.best, 20, CLOSE)
    box, values = at.problem.box(at.fit), at.fit.values
    rivals = [missing.values] if missing and missing.share > _LIKELY else []
    diagnosis = MisfitDiagnosis(
        settled, at, values, _likelihood(at), predicted_fall < _STUCK, event, missing, rivals=rivals
    )
    disturbed = not settled.exact and is_disturbed(at)
    if settled.exact or disturbed or event:
        return _without_inactive_terms(replace(diagnosis, disturbed=disturbed))
    if not at.fit.free.any() or not (best := predict_best(at)):
        return diagnosis
    likelihood = likelihood_of(best.jacobian, best.residuals, box.scale(best.values))
    rivals = [*rivals, settled.tight.fit.values]
    return replace(
        diagnosis,
        values=best.values,
        likelihood=likelihood,
        converged=True,
        rivals=rivals,
        predicts=best.seconds,
    )


def _event(settled: Settled) -> tuple[Literal["jump", "force"], Settled] | None:
    """Return the event that removes the misfit. A push can mimic any jump, so it comes second."""

    def removes(other: Settled | None) -> Settled | None:
        gone = other and (other.white or other.misfit.max() < _REMOVED * settled.misfit.max())
        return other if gone else None

    samples, jumped = settled.loose.problem.samples, removes(with_jumps(settled))
    if jumped:
        layout, edges = jumped.loose.fit.layout, edges_of(jumped.loose.fit)
        lengths = np.diff([0, *edges, len(layout)]) / len(layout)
        simple = len(edges) == 1 or np.count_nonzero(np.ptp(layout, axis=0)) == 1
        if jumped.white and simple and lengths.min() > _BRIEF:
            return "jump", jumped
    significant = settled.misfit > np.minimum(
        _SIGNIFICANT, 3 * samples.noise_bound / samples.spread
    )
    pushed = removes(with_forces(settled)) if significant.any() else None
    if pushed and (pushed.white or not jumped):
        return "force", pushed
    return ("jump", jumped) if jumped else None


def _likelihood(at: Smoother) -> Likelihood:
    fit, samples = at.fit, at.problem.samples
    spare = fit.used.sum() - len(fit.values) - fit.states.shape[1] * len(samples.runs)
    # Where nothing moves, a fit finds a faint swing in the noise, and would be sure of its pitch.
    informative = samples.moves and spare >= _FEWEST
    # The noise was estimated too, so intervals follow Student's t.
    trust = 1 / (1 + 1.2 / spare + 1.8 / spare**2) if informative else 0.0
    scale = at.problem.box(fit).scale(fit.values)
    return likelihood_of(trust * at.by_values[1], at.residuals, scale)


def _without_inactive_terms(diagnosis: MisfitDiagnosis) -> MisfitDiagnosis:
    problem, fit = diagnosis.at.problem, diagnosis.at.fit
    zeroed, values = inactive_terms(problem.box(fit), fit.values, diagnosis.likelihood)
    if not zeroed:
        return diagnosis
    free = fit.free.copy()
    free[zeroed] = False
    states = fit.states + diagnosis.at.by_values[0] @ (values - fit.values)
    at = linearise(problem, replace(fit, values=values, states=states, free=free))
    at, predicted_fall = descend(at, 20, CLOSE)
    if (
        not predicted_fall < _STUCK
    ):  # Zero is no value for this parameter: the equations divide by it.
        return diagnosis
    return replace(
        diagnosis, at=at, values=at.fit.values, likelihood=_likelihood(at), zeroed=zeroed
    )
