"""One step of a Kalman filter for any machine, at given parameters.

It also carries how its state would differ at other parameters. That makes its prediction errors a
residual that the calibrator can fit, and lets the state follow the calibrator at once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.machine.signal_ranges import Envelope, Inverter, wrapping
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_STEP_RATE = 0.7
"""The most that a step's length times the dynamics' fastest rate may be."""
_MOST_PARTS = 16
"""Into which the usual period is split."""
_FIRST_SPREADS = 3.0
"""The doubt in a first state, in units of its range."""


@dataclass(frozen=True)
class Belief:
    """A state, as it is if the parameters have `values`."""

    state: Array
    covariance: Array
    sensitivity: Array
    """(states, parameters)."""
    values: Array

    def state_at(self, values: Array) -> Array:
        return np.asarray(self.state + self.sensitivity @ (values - self.values))

    def packed(self) -> Array:
        return np.concatenate([self.state, *self.covariance, *self.sensitivity, self.values])


@dataclass(frozen=True)
class Reports:
    """What some steps showed. Each error is in units of its own doubt, and zero if not measured."""

    errors: Array
    """(steps, measurements), at the parameters that each step was given."""
    jacobians: Array
    """(steps, measurements, parameters)."""
    log_doubts: Array
    """(steps, measurements)."""
    exposures: Array
    """(steps, measurements, states): the errors that an error in the state before would cause,"""
    transitions: Array
    """(steps, states, states): and what would be left of it."""


class StateFilter:
    """Beliefs, samples and reports are flat vectors, because a window of them is run in a tick."""

    def __init__(self, machine: Machine, envelope: Envelope) -> None:
        self.machine, self.envelope = machine, envelope
        file = machine.file
        self._n, self._k, self._inputs = len(file.states), len(file.parameters), len(file.inputs)
        self.size = len(machine.measured)
        self._step, self._invert = Kernel(_step(machine, envelope.noise)), Inverter(machine)
        x, u, p = machine.symbols()
        rates = machine.system.dynamics(x, u, p, 0)
        slopes = [ca.densify(ca.vec(ca.jacobian(rates, each).T)) for each in (x, p)]
        self._slopes = Kernel(ca.Function("slopes", [x, u, p], slopes))

    def sample(self, dt: float, before: Array, inputs: Array, measured: Array) -> Array:
        """Return a sample that was taken `dt` after the inputs were `before`."""
        seen = np.isfinite(measured)
        end = before if self.machine.file.hold else inputs
        return np.concatenate([[dt], before, end, inputs, np.where(seen, measured, 0.0), seen])

    def readings(self, sample: Array) -> tuple[Array, Array]:
        """Return a sample's inputs and measurements."""
        measured, seen = sample[-2 * self.size : -self.size], sample[-self.size :]
        inputs = sample[1 + 2 * self._inputs : 1 + 3 * self._inputs]
        return inputs, np.where(seen > 0, measured, np.nan)

    def first(self, sample: Array, values: Array) -> Belief:
        """Return a wide belief about a state that explains the sample."""
        usual = self.envelope.states
        state = self._invert(usual.centre, *self.readings(sample), values)
        covariance = np.diag((_FIRST_SPREADS * usual.spread) ** 2)
        return Belief(state, covariance, np.zeros((self._n, self._k)), values)

    def slopes(self, state: Array, sample: Array, values: Array) -> tuple[Array, Array]:
        """Return the rates' Jacobians, by the state and by the parameters."""
        by_state, by_values = self._slopes(state, sample[1 : 1 + self._inputs], values)
        return by_state.reshape(self._n, -1), by_values.reshape(self._n, -1)

    def longest_step(self, belief: Array, sample: Array, values: Array) -> float:
        """Return a step that is accurate near this belief."""
        slopes, period = self.slopes(belief[: self._n], sample, values)[0], self.envelope.period
        # A close bound on the largest eigenvalue, which would take far longer to find.
        square = slopes @ slopes
        rate = float(np.abs(square @ square).sum(axis=0).max()) ** 0.25
        if not math.isfinite(rate):
            raise FloatingPointError
        return max(_STEP_RATE / max(rate, _STEP_RATE / (3 * period)), period / _MOST_PARTS)

    def step(self, belief: Array, sample: Array, settings: Array, longest: float) -> list[Array]:
        """Return the next belief, and a report. `settings` is the parameters and process noise."""
        if sample[0] <= longest:
            return self._step(belief, sample, settings)
        parts, count = math.ceil(sample[0] / longest), self._inputs
        inputs = np.linspace(sample[1 : 1 + count], sample[1 + count : 1 + 2 * count], parts + 1)
        piece, carried = sample.copy(), np.eye(self._n)
        piece[0] /= parts
        for index in range(parts):
            piece[1 : 1 + 2 * count] = inputs[index : index + 2].ravel()
            piece[-self.size :] = sample[-self.size :] * (index == parts - 1)
            belief, report = self._step(belief, piece, settings)
            linear = report[self.size * (2 + self._k) :].reshape(-1, self._n)
            linear[:] = linear @ carried
            carried = linear[self.size :]
        return [belief, report]

    def belief(self, packed: Array) -> Belief:
        n, k = self._n, self._k
        covariance, sensitivity = packed[n : n + n * n], packed[n + n * n : -k]
        return Belief(packed[:n], covariance.reshape(n, n), sensitivity.reshape(n, k), packed[-k:])

    def reports(self, packed: Array) -> Reports:
        split = self.size * (2 + self._k)
        rows = packed[:, :split].reshape(len(packed), self.size, -1)
        linear = packed[:, split:].reshape(len(packed), -1, self._n)
        exposures, transitions = linear[:, : self.size], linear[:, self.size :]
        return Reports(rows[..., 0], rows[..., 1:-1], rows[..., -1], exposures, transitions)


def _step(machine: Machine, noise: Array) -> ca.Function:
    """Return (belief, sample, settings) -> (belief, report), with each matrix by row."""
    x, u, p = machine.symbols()
    n, k, m = x.numel(), p.numel(), len(noise)
    known, covariance, sensitivity = ca.SX.sym("x", n), ca.SX.sym("P", n, n), ca.SX.sym("S", k, n)
    old_values, process, dt = ca.SX.sym("old", k), ca.SX.sym("q", n), ca.SX.sym("dt")
    start, end = ca.SX.sym("start", u.numel()), ca.SX.sym("end", u.numel())
    measured, seen = ca.SX.sym("y", m), ca.SX.sym("seen", m)
    arguments = [
        ca.veccat(known, covariance, sensitivity, old_values),
        ca.vertcat(dt, start, end, u, measured, seen),
        ca.vertcat(p, process),
    ]

    def linearised(value: ca.SX, state: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        both = ca.substitute(ca.horzcat(value, ca.jacobian(value, ca.vertcat(x, p))), x, state)
        return both[:, 0], both[:, 1 : 1 + n], both[:, 1 + n :]

    k1 = machine.system.dynamics(x, start, p, 0)
    k2 = machine.system.dynamics(x + dt / 2 * k1, (start + end) / 2, p, 0)
    k3 = machine.system.dynamics(x + dt / 2 * k2, (start + end) / 2, p, 0)
    k4 = machine.system.dynamics(x + dt * k3, end, p, 0)
    moved = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    state, transition, pushed = linearised(moved, known + sensitivity.T @ (p - old_values))
    covariance = transition @ (covariance + ca.diag(process * dt)) @ transition.T
    covariance, sensitivity = ca.triu2symm(ca.triu(covariance)), transition @ sensitivity.T + pushed

    # One measurement at a time: no matrix is inverted, and a missing one only has no weight.
    expected, by_state, by_values = linearised(machine.measure(x, u, p), state)
    rows, exposures = ca.SX.zeros(m, k + 2), ca.SX.zeros(m, n)
    change, angles = ca.SX.zeros(n), wrapping(machine)
    for i in np.flatnonzero(np.isfinite(noise)).tolist():
        slope = by_state[i, :]
        error = measured[i] - expected[i] - slope @ change
        if i in angles:
            error = ca.atan2(ca.sin(error), ca.cos(error))
        shared = covariance @ slope.T
        doubt = ca.sqrt(ca.fmax(slope @ shared, 0) + noise[i] ** 2)
        weight = seen[i] / doubt
        jacobian, gain = -weight * (slope @ sensitivity + by_values[i, :]), weight * shared
        rows[i, :] = ca.horzcat(weight * error, jacobian, seen[i] * ca.log(doubt))
        exposures[i, :] = weight * (slope @ transition)
        change, sensitivity = change + gain * weight * error, sensitivity + gain @ jacobian
        covariance, transition = covariance - gain @ gain.T, transition - gain @ exposures[i, :]
    belief = ca.veccat(state + change, covariance, sensitivity.T, p)
    report = ca.veccat(rows.T, exposures.T, transition.T)
    return ca.Function("filter", arguments, [ca.densify(belief), ca.densify(report)], {"cse": True})
