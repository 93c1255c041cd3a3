"""The baselines of `kalman_filters.py`: Kalman filters whose state is augmented by the parameters.

Each runs many tunings side by side, so every array's first axis counts tunings.
"""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine


class Ekf:
    """The extended filter. Parameters walk at random, and are kept inside their bounds."""

    def __init__(self, machine: Machine, tunings: int) -> None:
        self.machine, self.count = machine, tunings
        x, u, p = machine.symbols()
        z, dt = ca.vertcat(x, p), ca.SX.sym("dt")
        self.n, self.size = x.numel(), z.numel()
        self.symbols = z, u, dt
        self.moved = ca.vertcat(machine.system.step(x, u, p, 0, dt), p)
        self.seen = machine.measure(x, u, p)
        self.rates = ca.vertcat(machine.system.dynamics(x, u, p, 0), 0 * p)
        bounds = np.array([(each.lower, each.upper) for each in machine.system.parameters])
        self.lower, self.upper = bounds.T
        self._prepare()

    def run(self, run: Run, mean: Array, std: Array, process: Array, noise: Array) -> Array:
        """Return (samples, tunings, states and parameters).

        `std` and `noise` are standard deviations, and `process` is the variance gained a second.
        """
        eye, means = np.eye(self.size), []
        mean, covariance = np.tile(mean, (self.count, 1)), std[:, :, None] ** 2 * eye
        for k, measured in enumerate(run.measured):
            if k:
                dt, before = run.time[k] - run.time[k - 1], run.inputs[k - 1]
                held = before if self.machine.file.hold else (before + run.inputs[k]) / 2
                mean, covariance = self._predict(mean, covariance, held, dt)
                covariance = covariance + process[:, :, None] * dt * eye
            if (known := np.isfinite(measured)).any():
                expected, cross, spread = self._expect(mean, covariance, run.inputs[k])
                spread = spread + noise[:, :, None] ** 2 * np.eye(len(measured))
                cross, spread = cross[:, :, known], spread[:, known][:, :, known]
                gain = _t(np.linalg.solve(spread, _t(cross)))
                change = gain @ (measured - expected)[:, known, None]
                covariance = covariance - gain @ _t(cross)
                mean, covariance = self._inject(
                    mean, (covariance + _t(covariance)) / 2, change[..., 0]
                )
                mean[:, self.n :] = np.clip(mean[:, self.n :], self.lower, self.upper)
            if (lost := ~(np.abs(covariance).max(axis=(1, 2)) < 1e30)).any():
                mean[lost], covariance[lost] = np.nan, eye
            means.append(mean)
        return np.array(means)

    def _prepare(self) -> None:
        z = self.symbols[0]
        self._move = self._kernel(self.count, self.moved, ca.jacobian(self.moved, z))
        self._see = self._kernel(self.count, self.seen, ca.jacobian(self.seen, z))

    def _kernel(self, rows: int, *results: ca.SX):
        flat = [ca.densify(ca.vec(each.T)) for each in results]
        kernel = Kernel(ca.Function("baseline", self.symbols, flat, {"cse": True}).map(rows))
        return lambda points, held, dt: [
            values.reshape(*points.shape[:-1], *(each.shape if index else [-1]))
            for index, (values, each) in enumerate(
                zip(kernel(points.reshape(rows, -1), held, dt), results, strict=True)
            )
        ]

    def _predict(self, mean: Array, covariance: Array, held: Array, dt: float):
        mean, slope = self._move(mean, held, dt)
        return mean, slope @ covariance @ _t(slope)

    def _expect(self, mean: Array, covariance: Array, held: Array):
        expected, slope = self._see(mean, held, 0.0)
        cross = covariance @ _t(slope)
        return expected, cross, slope @ cross

    def _inject(self, mean: Array, covariance: Array, change: Array):
        return mean + change, covariance


class Eskf(Ekf):
    """The error-state filter. The error moves by the linearised rates, and is injected and reset.

    These states have no rotations, so it would equal the EKF but for one choice: the error of a
    parameter with positive bounds is a ratio. It is kept in units of the parameter's guess.
    """

    def _prepare(self) -> None:
        z, _, dt = self.symbols
        self._ratios = self.n + np.flatnonzero(self.lower > 0)
        self._guesses = self.machine.system.values()[self.lower > 0]
        tangent = ca.SX.eye(self.size)
        for index, guess in zip(self._ratios.tolist(), self._guesses, strict=True):
            tangent[index, index] = z[index] / guess
        step = ca.jacobian(self.rates, z) @ tangent * dt
        transition = ca.SX.eye(self.size) + step + step @ step / 2 + step @ step @ step / 6
        self._move = self._kernel(self.count, self.moved, transition)
        self._see = self._kernel(self.count, self.seen, ca.jacobian(self.seen, z) @ tangent)

    def _inject(self, mean: Array, covariance: Array, change: Array):
        moved, ratios = mean + change, self._ratios
        moved[:, ratios] = mean[:, ratios] * np.exp(change[:, ratios] / self._guesses)
        return moved, covariance


class Ukf(Ekf):
    """The unscented filter, with van der Merwe's scaled points."""

    ALPHA, BETA = 0.1, 2.0

    def _prepare(self) -> None:
        rows = self.count * (2 * self.size + 1)
        self._move, self._see = self._kernel(rows, self.moved), self._kernel(rows, self.seen)
        self._reach = self.ALPHA * np.sqrt(self.size)
        self._means = np.full(2 * self.size + 1, 1 / (2 * self._reach**2))
        self._means[0] = 1 - 1 / self.ALPHA**2
        self._squares = self._means.copy()
        self._squares[0] += 1 - self.ALPHA**2 + self.BETA

    def _transform(self, function, mean: Array, covariance: Array, held: Array, dt: float):
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            variances, axes = np.linalg.eigh(np.nan_to_num(covariance))
            root = axes * np.sqrt(np.abs(variances))[:, None]
        offsets = self._reach * np.concatenate([0 * mean[:, None], _t(root), -_t(root)], axis=1)
        (points,) = function(mean[:, None] + offsets, held, dt)
        centre = self._means @ points
        weighted = (points - centre[:, None]) * self._squares[:, None]
        return centre, _t(offsets) @ weighted, _t(points - centre[:, None]) @ weighted

    def _predict(self, mean: Array, covariance: Array, held: Array, dt: float):
        mean, _, covariance = self._transform(self._move, mean, covariance, held, dt)
        return mean, covariance

    def _expect(self, mean: Array, covariance: Array, held: Array):
        return self._transform(self._see, mean, covariance, held, 0.0)


FILTERS = {"EKF": Ekf, "ESKF": Eskf, "UKF": Ukf}


def _t(matrices: Array) -> Array:
    return matrices.transpose(0, 2, 1)
