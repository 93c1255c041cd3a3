"""Runs the filter bank on a machine's equations, one sample at a time."""

from __future__ import annotations

import math

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate.machine.filter_bank import FilterBank
from ferro_learn_ros.calibrate.machine.sensor_noise import SensorNoise, Signals
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine, wrapping
from ferro_learn_ros.model.propagation import Propagator, discretise
from ferro_learn_ros.solve.least_squares import minimise_rows

ROUGH = 0.2
"""A roughness beyond which the equations do not describe the machine."""

_OUTLIER = 5.0
"""Standard deviations."""
_MOST_SKIPPED = 2
"""Readings in a row. If more disagree, the signal has really stepped."""
_STEPS_TO_TRUST = 2
"""Steps in excess of spikes, after which a signal's outliers are used at once."""
_AVERAGED, _SETTLING = 300, 20
"""Samples over which the size of an equation's terms is averaged, and in which a run settles."""
_LEAST_TERM = 0.01
"""Of a state's standard deviation, in each period."""


class Equations:
    """A machine's equations, ready for any number of filters."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.propagator = machine, Propagator(machine)
        x, u, p = machine.symbols()
        model = ca.vertcat(ca.SX.sym("d", len(self.propagator.driven)), p)
        seen = machine.measure(x, u, p)
        table = ca.densify(ca.vec(ca.horzcat(ca.jacobian(seen, ca.vertcat(x, model)), seen).T))
        self._measure = Kernel(ca.Function("measure", [x, u, model], [table]))
        self.angles = wrapping(machine)

    def errors(
        self, state: Array, inputs: Array, model: Array, measured: Array
    ) -> tuple[Array, Array]:
        """Return measured less predicted values, and their Jacobian by the state and the model."""
        table = self._measure(state, inputs, model)[0].reshape(len(measured), -1)
        errors = measured - table[:, -1]
        if self.angles:
            errors[self.angles] -= math.tau * np.round(errors[self.angles] / math.tau)
        return errors, table[:, :-1]


class _Outliers:
    """Decides which readings to use. Only the next readings tell a spike from a step."""

    def __init__(self, count: int) -> None:
        self.run, self._steps_seen = np.zeros((2, count))
        """For each signal: its outliers in a row, and its steps less its spikes."""

    def used(
        self, seen: NDArray[np.bool_], outlier: NDArray[np.bool_], may_step: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """A signal that `may_step` is trusted until it has shown a spike."""
        trusted, run = self._steps_seen >= np.where(may_step, 0, _STEPS_TO_TRUST), self.run
        # A spike that was used makes the next reading an outlier, and one that was skipped does
        # not.
        spike = np.where(
            trusted, outlier & (run == 1), ~outlier & (run > 0) & (run <= _MOST_SKIPPED)
        )
        self._steps_seen += seen * (1.0 * (outlier & (run == _MOST_SKIPPED)) - spike)
        self.run = np.where(seen, (run + 1) * outlier, run)
        return np.asarray(seen & (~outlier | trusted | (run >= _MOST_SKIPPED)))


class StateFilter:
    """The bank, with what keeps it on course: a start, outlier rejection and the bounds.

    The bank holds the logarithm of a parameter whose bounds are positive. A mass or a time constant
    divides, and is then far nearer to linear.
    """

    def __init__(
        self, equations: Equations, signals: Signals, values: Array, *, changes: float = 1.0
    ) -> None:
        self._equations, self._signals = equations, signals
        system, self._driven = equations.machine.system, equations.propagator.driven
        self.states, moving = len(system.states), len(system.states) + len(self._driven)
        each = np.reshape([(p.lower, p.upper, p.std) for p in system.parameters], (-1, 3)).T
        positive, table = each[0] > 0, np.vstack([each[:2], values])
        self._logged = moving + np.flatnonzero(positive)
        table[:, positive] = np.log(table[:, positive])
        self._lower, self._upper, guess = table
        span = self._upper - self._lower
        prior = each[2] * np.where(positive, 1 / np.where(positive, values, 1), 1)
        scale = changes * span / math.sqrt(12)
        self.bank = FilterBank(
            self.states, len(self._driven), guess, np.minimum(prior, span / 2), scale
        )
        self._terms, self._moves = np.zeros((2, len(self._driven)))
        """For each driven state: its terms' mean square, and its last correction, as a rate."""
        self._outliers = _Outliers(len(signals.measured))
        self._steps, self.log_likelihood = 0, 0.0
        self.roughness = 0.0
        """The bank's, on average since the run settled."""

    def unknowns(self) -> tuple[Array, Array]:
        """Return the state, disturbances and parameters, and their derivatives by the bank's."""
        values, slopes = self.bank.mean.copy(), np.ones(len(self.bank.mean))
        values[self._logged] = slopes[self._logged] = np.exp(values[self._logged])
        return values, slopes

    def start(self, inputs: Array, measured: Array) -> None:
        """Begin a run at a state that explains this sample, with a wide prior."""
        n, sizes, seen = self.states, self._signals.measured, np.isfinite(measured)
        model = self.unknowns()[0][n:]

        def errors(rows: Array) -> Array:
            found = self._equations.errors(rows[0], inputs, model, measured)[0]
            return np.asarray((found / sizes)[None, seen])

        # At zero, many equations have no slope or no value.
        (state,) = minimise_rows(errors, np.full((1, n), 1e-3), 12)
        slopes = self._equations.errors(state, inputs, model, measured)[1][seen, :n]
        shown = np.abs(slopes / sizes[seen, None]).max(axis=0, initial=0.0)
        std = np.where(shown > 0, 1 / np.maximum(shown, 1e-12), max(1.0, sizes.max()))
        for position, velocity in self._equations.machine.velocities.items():
            if shown[position] and not shown[velocity]:
                std[velocity] = std[position] / (10 * self._signals.period)
        self.bank.restart(state, 3 * std)
        self._steps = 0
        self._equations.propagator.linearise(state, inputs, model)

    def predict(self, dt: float, first: Array, last: Array) -> None:
        """Move on by `dt`, in which the inputs go evenly from `first` to `last`."""
        propagator, n, period = self._equations.propagator, self.states, self._signals.period
        values, slopes = self.unknowns()
        end = propagator.advance(values[:n], first, last, values[n:], dt)
        table = propagator.linearise((values[:n] + end) / 2, (first + last) / 2, values[n:])
        transition, integral = discretise(table[:, :n], dt, propagator.rate)
        jacobian = np.hstack([transition, integral @ table[:, n : len(values)]]) * slopes
        squares = table[self._driven, len(values) :] ** 2
        terms = squares[:, -1] + squares[:, :-1] @ self._signals.inputs**2
        # Corrections count too, or an equation such as `x: 0` could never be found wrong.
        self._steps += 1
        terms += self._moves**2 * (self._steps > _SETTLING)
        self._terms += (terms - self._terms) / min(self._steps, _AVERAGED)
        if self._steps > 4 * _SETTLING:
            share = 1 / min(self._steps - 4 * _SETTLING, _AVERAGED)
            self.roughness += share * (self.bank.roughness - self.roughness)
        least = _LEAST_TERM / period * self.bank.least_std[self._driven]
        self.bank.predict(end, jacobian, np.maximum(np.sqrt(self._terms), least), dt / period)

    def update(self, inputs: Array, measured: Array, noise: SensorNoise) -> None:
        """Take a sample. A reading that no hypothesis explains is skipped, unless more follow."""
        bank, seen, n = self.bank, np.isfinite(measured), self.states
        values, slopes = self.unknowns()
        errors, jacobian = self._equations.errors(values[:n], inputs, values[n:], measured)
        innovations = bank.innovations(errors, jacobian * slopes, noise.std)
        outlier = bank.outlier_scores(innovations) > _OUTLIER**2
        if (
            first := outlier & (self._outliers.run == 0)
        ).any():  # It may be an encoder's first step.
            noise.measure(np.flatnonzero(first).tolist())
        used = seen
        if outlier.any() or self._outliers.run.any():
            # Rough equations do not predict a step in a speed or a force. A position never steps.
            may_step = np.asarray(jacobian[:, self._driven].any(axis=1) & (self.roughness > ROUGH))
            used = self._outliers.used(seen, outlier, may_step)
        if used.any():
            self.log_likelihood += bank.update(innovations, used)
            bank.constrain(self._lower, self._upper)
            self._moves = (bank.mean - values)[self._driven] / self._signals.period
