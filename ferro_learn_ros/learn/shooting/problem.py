"""The least-squares problem: measurements missed, and defects between one sample and the next.

A defect is how far the next state lies from where the equations lead. With a large `drift` the
states follow the data, and the fit has hardly any false minima. With none, the states are one
solution of the equations, and the fit is the maximum-likelihood one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Indices, Mask
from ferro_learn_ros.learn.inference.unit_box import Box
from ferro_learn_ros.learn.shooting.integrator import Flow
from ferro_learn_ros.learn.shooting.samples import Samples, wrap
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import BatchedExpression
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.solve.losses import LogTail

LOSS = LogTail(3.0)
"""Of the measurements' errors."""
_STEP = 10.0
"""An input steps if it changes by so many times its neighbours' change, and that share of all."""
_ROUNDING = 1e-11
"""Of a state's value: a defect is never held to less."""


@dataclass(frozen=True)
class Fit:
    """A point of the search, and how its errors are weighed."""

    values: Array
    """The parameters, and after them any values that they jump to."""
    free: Mask
    """Which of `values` may move."""
    layout: Indices
    """(samples, parameters): which of `values` holds at each sample."""
    states: Array
    used: Mask
    """Which measurements count."""
    noise: Array
    """Each measurement's standard deviation."""
    drift: Array
    """Each state's random departure from its equation, per √s."""
    slack: Array
    """(samples, states): a further standard deviation of single defects, as under a push."""
    parts: Indices | None = None
    """Runge–Kutta steps in each interval. Without, the midpoint rule, which cannot diverge."""
    inexact: Array | float = 0.0
    """(samples, states): the error of integrating, where shorter steps do not cure it."""
    noise_scale: Array | float = 1.0
    """(samples, measurements): by which a run's noise differs from that of all runs."""
    history: tuple[float, ...] = ()
    """The fall in cost that was predicted for each step to here."""

    @property
    def rows(self) -> Array:
        """The parameter vector at each sample."""
        return self.values[self.layout]


@dataclass(frozen=True)
class Errors:
    """What a fit misses, in the units of the measurements and the states."""

    misses: Array
    """(samples, measurements): predicted less measured, and zero where there is none."""
    defects: Array
    """(samples, states)."""


@dataclass(frozen=True)
class Slopes:
    """The errors' derivatives. Each is (samples, errors, by what)."""

    misses_by_state: Array
    misses_by_values: Array
    defects_by_state: Array
    defects_by_next: Array
    defects_by_values: Array


class ShootingProblem:
    """A machine and its samples."""

    def __init__(self, machine: Machine, runs: Sequence[Run]) -> None:
        self.machine = machine
        self.samples = Samples.of(machine, runs)
        self.flow = Flow(machine, self.samples)
        x, u, p = machine.symbols()
        self.measure = BatchedExpression([x, u, p], machine.measure(x, u, p), [x, p])

    def parameters(self, fit: Fit) -> list[Parameter]:
        """Return the parameter that each of a fit's values belongs to."""
        owner = np.arange(len(fit.values))
        if len(owner) > fit.layout.shape[1]:
            owner[fit.layout] = np.arange(fit.layout.shape[1])
        return [self.machine.system.parameters[index] for index in owner]

    def box(self, fit: Fit) -> Box:
        """Return the bounds of a fit's values."""
        return Box.of(self.parameters(fit))

    def errors(self, fit: Fit) -> Errors:
        """Evaluate a fit."""
        values = fit.rows
        if fit.parts is None:
            rates = self.flow.rates(self._middle(fit), self.flow.inputs_at(0.5), values)
            ends = fit.states + self.samples.steps[:, None] * rates
        else:
            ends = self.flow.ends(fit.states, values, fit.parts)
        misses = self.measure(fit.states, self.samples.inputs, values) - self.samples.measured
        misses[:, self.samples.wraps] = wrap(misses[:, self.samples.wraps])
        defects = np.where(self.samples.linked[:, None], self._to_next(fit, ends), 0.0)
        return Errors(np.where(self.samples.seen, misses, 0.0), defects)

    def slopes(self, fit: Fit) -> Slopes:
        """Differentiate `errors`."""
        values, size = fit.rows, fit.states.shape[1]
        linked, one = self.samples.linked[:, None, None], np.eye(size)
        if fit.parts is None:
            _, rate = self.flow.rates.with_slopes(
                self._middle(fit), self.flow.inputs_at(0.5), values
            )
            moved = self.samples.steps[:, None, None] * rate
            by_state, by_next = -one - moved[:, :, :size] / 2, one - moved[:, :, :size] / 2
        else:
            _, moved = self.flow.ends_with_slopes(fit.states, values, fit.parts)
            by_state, by_next = -moved[:, :, :size], one
        _, seen = self.measure.with_slopes(fit.states, self.samples.inputs, values)
        return Slopes(
            seen[:, :, :size],
            _by_values(fit, seen[:, :, size:]),
            by_state * linked,
            by_next * linked,
            _by_values(fit, -moved[:, :, size:]),
        )

    def defect_std(self, fit: Fit) -> Array:
        """Return each defect's standard deviation."""
        floor = _ROUNDING * np.maximum(np.abs(fit.states).max(axis=0), self.sizes(fit))
        variance = fit.drift**2 * self.samples.steps[:, None] + fit.slack**2 + fit.inexact**2
        return np.asarray(np.sqrt(variance + floor**2))

    def cost(self, fit: Fit, errors: Errors, defect_std: Array) -> float:
        """Return twice the negative log-likelihood, less its constants; infinity for NaN."""
        squares = (errors.misses / (fit.noise * fit.noise_scale))[fit.used] ** 2
        total = np.sum(LOSS.cost(squares))
        return float(np.nan_to_num(total + np.sum((errors.defects / defect_std) ** 2), nan=np.inf))

    def sizes(self, fit: Fit) -> Array:
        """Return how far each state ranges; one of its units if it never moves."""
        spread, level = fit.states.std(axis=0), np.abs(fit.states).mean(axis=0)
        return np.asarray(np.where(spread > 1e-9 * level + 1e-14, spread, np.maximum(level, 1.0)))

    def refined(self, fit: Fit) -> Fit:
        """Return it with Runge–Kutta steps so short that their error is lost in the noise."""
        samples = self.samples
        precision = np.min((fit.noise / samples.spread)[samples.seen.any(axis=0)])
        # Errors add up along a run, while the noise averages out over all samples.
        longest = max(len(run.time) for run in samples.runs)
        share = max(0.2 * precision / longest / np.sqrt(len(samples.time)), 1e-8)
        parts, errors = self.flow.refine(fit.states, fit.rows, share * self.sizes(fit))
        # A jump in the equations moves to a neighbouring interval as the fit does.
        nearby = np.max([np.roll(errors, shift, axis=0) for shift in range(-2, 3)], axis=0)
        return replace(fit, parts=parts, inexact=3 * nearby + self._untimed(fit))

    def _untimed(self, fit: Fit) -> Array | float:
        """Return what is not known of an interval in which an input steps: the log omits when."""
        before, after = self.flow.inputs_at(0.0), self.flow.inputs_at(1.0)
        change = np.abs(after - before)
        usual = np.maximum(np.roll(change, 1, axis=0), np.roll(change, -1, axis=0))
        steps = (change > _STEP * usual) & (change > np.ptp(before, axis=0) / _STEP)
        if not steps.any():
            return 0.0
        after = np.where(steps, after, before)
        early, late = (self.flow.rates(fit.states, each, fit.rows) for each in (before, after))
        return np.asarray(np.nan_to_num(np.abs(late - early)) * self.samples.steps[:, None] / 2)

    def _to_next(self, fit: Fit, states: Array) -> Array:
        change, angles = np.roll(fit.states, -1, axis=0) - states, list(self.machine.angles)
        change[:, angles] = wrap(change[:, angles])
        return np.asarray(change)

    def _middle(self, fit: Fit) -> Array:
        change = self.samples.linked[:, None] * self._to_next(fit, fit.states)
        return np.asarray(fit.states + change / 2)


def _by_values(fit: Fit, by_parameters: Array) -> Array:
    if len(fit.values) == fit.layout.shape[1]:
        return by_parameters
    result = np.zeros((*by_parameters.shape[:2], len(fit.values)))
    np.put_along_axis(result, fit.layout[:, None], by_parameters, axis=2)
    return result
