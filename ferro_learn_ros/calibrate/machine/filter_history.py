"""The filter's last steps, kept so that they can be run again at other parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ferro_learn_ros.calibrate.calibrator import TAIL
from ferro_learn_ros.calibrate.machine.state_filter import Belief, Reports, StateFilter
from ferro_learn_ros.core.messages import Array

_OUTLIER = 4.0
"""Standard deviations."""
_MOST_SKIPPED = 3
"""Readings in a row. If more disagree, the filter is wrong."""
_PLAIN_RATIO = 5.0
"""Of the pushes that a state seems to get to those of chance, which gives this once in 40 times."""
_LEAST_HELP = 0.01
"""Corrections a window. Process noise that makes fewer is dropped."""
_STEADY = 1.5
"""The factor within which new process noise is not worth a rerun of the window."""


@dataclass
class _Step:
    sample: Array
    start: Array | None
    """The belief that it begins from, where that is not the last step's."""
    longest: float = math.inf
    belief: Array = field(default_factory=lambda: np.zeros(0))
    report: Array = field(default_factory=lambda: np.zeros(0))


class Trail:
    """The calibrator's residual. It also measures how far the equations can be trusted."""

    def __init__(self, state_filter: StateFilter) -> None:
        self._filter, self.size = state_filter, state_filter.size
        self._steps: list[_Step] = []
        self._window = state_filter.envelope.window
        self._current = 0
        """How many of the newest steps need no rerun, if the parameters stay."""
        self._since_cut = 0
        """Steps that were taken under the present parameters."""
        self._settings = np.zeros(0)
        self.process_noise = np.zeros(len(state_filter.machine.file.states))
        """The variance that each state gains in a second."""
        self.help = np.zeros_like(self.process_noise)
        """How many corrections a window that amounts to. Right equations need none."""
        self._last_surprises, self._skipped = np.zeros(self.size), np.zeros(self.size)

    @property
    def belief(self) -> Belief:
        """The newest."""
        return self._filter.belief(self._steps[-1].belief)

    def samples(self, count: int) -> list[Array]:
        """Return the newest, less their outliers."""
        return [step.sample for step in self._steps[-count:]]

    def load(self, samples: Sequence[Array], values: Array) -> None:
        """Begin with samples that another trail has screened. They are run when first needed."""
        first = np.append(0.0, samples[0][1:])
        self._steps = [_Step(first, self._filter.first(first, values).packed())]
        self._steps += [_Step(sample, None) for sample in samples[1:]]
        self._since_cut = len(samples)

    def advance(self, samples: Sequence[Array], values: Array, covariance: Array) -> Reports:
        """Step through new samples. One with a step of zero starts a run."""
        del self._steps[: -self._window - 1]
        self._settings, self._current = np.append(values, self.process_noise), len(samples)
        self._since_cut, longest = self._since_cut + len(samples), None
        for sample in samples:
            start = None if sample[0] else self._filter.first(sample, values).packed()
            belief = self._steps[-1].belief if start is None else start
            longest = longest or self._filter.longest_step(belief, sample, values)
            self._steps.append(step := _Step(sample, start, longest))
            for _ in range(self.size + 1):
                step.belief, step.report = self._filter.step(
                    belief, sample, self._settings, longest
                )
                if not self._skip_outlier(step, covariance):
                    break
        return self._reports(len(samples))

    def linearised(self, values: Array, count: int) -> Array:
        """Return the newest steps' errors and their gradients, at these parameters."""
        settings, steps = np.append(values, self.process_noise), self._steps[-count:]
        if count > self._current or (settings != self._settings).any():
            self._settings, self._current = settings, count
            belief = self._steps[-count - 1].belief if steps[0].start is None else steps[0].start
            longest = self._filter.longest_step(belief, steps[0].sample, values)
            for step in steps:
                before = belief if step.start is None else step.start
                limit = min(longest, step.longest)
                belief, step.report = self._filter.step(before, step.sample, settings, limit)
                step.belief = belief
        reports = self._reports(count)
        return np.concatenate([reports.errors[..., None], reports.jacobians], axis=2)

    def cut(self, count: int, values: Array, covariance: Array, blur: Array) -> None:
        """Start anew `count` steps back, where the parameters left `values`.

        `blur` is each one's typical jump, times the doubt in when it happened.
        """
        step, self._current, self._since_cut = self._steps[-count], 0, count
        old = self._filter.belief(
            self._steps[-count - 1].belief if step.start is None else step.start
        )
        state, doubt = old.state_at(values), old.sensitivity @ covariance @ old.sensitivity.T
        kicks = self._filter.slopes(state, step.sample, values)[1] * blur
        doubt = old.covariance + doubt + kicks @ kicks.T
        step.start = Belief(state, doubt, 0 * old.sensitivity, values).packed()

    def misfit(self, count: int, values: Array) -> float:
        """Return the negative log-likelihood of the newest steps."""
        reports = self._reports(count, values)
        losses = (TAIL + 1) / 2 * np.log1p(reports.errors**2 / TAIL)
        return float(np.sum(losses + reports.log_doubts))

    def tune(self, values: Array) -> bool:
        """Move the process noise towards its most likely value. Return whether it changed.

        A backward pass gives the push that each state seems to have had at each step, and how large
        that would be by chance. Their ratio is 1 at the likelihood's peak.
        """
        count = min(self._since_cut, self._window)
        reports, n = self._reports(count, values), len(self.process_noise)
        seen = np.concatenate([reports.exposures, reports.errors[..., None]], axis=2)
        sums = reports.exposures.transpose(0, 2, 1) @ seen  # (steps, n, information and push)
        onward = np.zeros((len(sums), n + 1, n + 1))
        onward[:, :n, :n], onward[:, n, n] = reports.transitions, 1.0
        for k in range(len(sums) - 2, -1, -1):
            sums[k] += reports.transitions[k].T @ sums[k + 1] @ onward[k]
        spans = np.array([step.sample[0] for step in self._steps[-count:]])
        chance = spans @ np.einsum("kii->ki", sums[:, :, :n]) + 1e-100
        ratio = spans @ sums[:, :, n] ** 2 / chance
        envelope, old = self._filter.envelope, self.process_noise
        most = envelope.states.spread**2 / envelope.period
        # It falls only as fast as there are data to say so, and from nothing it rises by a leap.
        new = old * ratio ** np.where(ratio < 1, 2 * count / self._window, 1.0)
        new = np.where(ratio > _PLAIN_RATIO, np.maximum(new, ratio / _PLAIN_RATIO / chance), new)
        new = np.minimum(new, most) * (new * chance > _LEAST_HELP * count / self._window)
        self.help = old * chance
        if ((new <= _STEADY * old) & (new >= old / _STEADY)).all():
            return False
        self.process_noise = new
        return True

    def _reports(self, count: int, values: Array | None = None) -> Reports:
        steps = self._steps[-count:]
        packed = np.array([step.report for step in steps])
        if not np.isfinite(packed).all():
            raise FloatingPointError
        reports = self._filter.reports(packed)
        if values is None:
            return reports
        moved = values - np.array([step.belief[-len(values) :] for step in steps])
        moved[: -self._since_cut] = 0.0
        change = np.einsum("kra,ka->kr", reports.jacobians, moved)
        return replace(reports, errors=reports.errors + change)

    def _skip_outlier(self, step: _Step, covariance: Array) -> bool:
        """Drop the first reading that is far from both its prediction and the last one's error."""
        reports, seen = self._filter.reports(step.report[None]), step.sample[-self.size :]
        slopes = reports.jacobians[0]
        surprises = reports.errors[0] / np.sqrt(1 + np.sum(slopes @ covariance * slopes, axis=1))
        sudden = np.minimum(np.abs(surprises), np.abs(surprises - self._last_surprises)) > _OUTLIER
        if (wild := sudden & (self._skipped < _MOST_SKIPPED)).any():
            first = int(wild.argmax())  # It has spoiled the predictions of those after it.
            seen[first], self._last_surprises[first] = 0.0, surprises[first]
            self._skipped[first] += 1
            return True
        self._last_surprises = np.where(seen, surprises, self._last_surprises)
        self._skipped *= 1 - seen
        return False
