"""Rolling-window calibration of any parameters that a differentiable residual depends on.

The window is refitted by robust Gauss-Newton steps, whenever there is enough new information: at
once at a start or after a large error, and about once a second while the model predicts well. Older
observations live on in a Gaussian prior, which fades. When a jump in some parameters explains the
window far better than none, all that was known about those is dropped: the estimate is steady while
nothing changes, and quick when something does.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.identification import estimate_of, variances
from ferro_learn_ros.calibrate.rolling_window import Observation, Window
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.solve.bounded import bounded_step
from ferro_learn_ros.solve.changes import normal_equations, scan_steps
from ferro_learn_ros.solve.least_squares import Damping, Linearisation, Tolerance, minimise
from ferro_learn_ros.solve.losses import StudentT

__all__ = ["Jump", "Observation", "RollingCalibrator"]

_MEDIAN_SQUARE = 0.7
"""Roughly the median of a chi-squared variable, for each degree of freedom."""
_USUAL_SQUARE = 2.0
"""Likewise, what it stays below five times in six."""
_ITERATIONS, _SETTLED, _UNDAMPED = 6, Tolerance(absolute=0.1), Damping(0, 0, attempts=1)


@dataclass(frozen=True)
class Jump:
    """Parameters that may change at once, and together."""

    sizes: Mapping[str, float]
    """A typical change of each, in standard deviations of its prior."""
    rarity: float = 0.0
    """The fall in χ² that it needs beyond other jumps."""
    largest: float = math.inf
    """In units of `sizes`. A larger change is something else, which this jump must not explain."""


class RollingCalibrator:
    """Works in standard deviations of each parameter's prior, measured from its first guess."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        residual: ca.Function,
        jumps: Sequence[Jump],
        widest: Mapping[str, float] | None = None,
    ) -> None:
        """`residual` maps (values, data) to errors.

        `widest` holds the largest identified standard deviations, as shares of the values.
        """
        self._widest = widest or {}
        self._parameters = parameters
        self._names = [each.name for each in parameters]
        self._guess = np.array([each.value for each in parameters])
        self._std = np.array([each.std for each in parameters])
        self._lower = (np.array([each.lower for each in parameters]) - self._guess) / self._std
        self._upper = (np.array([each.upper for each in parameters]) - self._guess) / self._std
        self._jumps = jumps
        widest_jump = max((len(jump.sizes) for jump in jumps), default=0)
        self._directions = np.zeros((len(jumps), len(parameters), widest_jump))
        """For each jump, a column with the typical change of each parameter that it moves."""
        for directions, jump in zip(self._directions, jumps, strict=True):
            for column, (name, size) in enumerate(jump.sizes.items()):
                directions[:, column] = [size * (name == each) for each in self._names]

        self._window = Window(parameters, residual)
        self._estimate = np.zeros(len(parameters))
        self._prior_mean = np.zeros(len(parameters))
        self._prior_information = self._information = np.eye(len(parameters))
        self._noise_ratio, self._refit_need = 1.5, 0.0
        self._report(self._information)

    @property
    def vector(self) -> Array:
        """The most likely values, in order."""
        return np.asarray(self._guess + self._std * self._estimate)

    def estimates(self) -> dict[str, Estimate]:
        """Return each value with its standard deviation."""
        return dict(self._estimates)

    def add(self, observation: Observation, window: float, memory: float) -> None:
        """Take one observation, and refit the last `window` seconds if enough is new."""
        self._window.extend([observation])
        self._window.follow(self._estimate)
        self._refit_need += observation.urgent + self._refit_need_of(
            self._window.newest / self._noise_ratio, observation.freedom
        )
        if due := not self._refit_need < 1:  # A NaN must reach the estimates, where it is seen.
            self._refit_need = 0.0
            self._fit()
            if self._jumps and self._take_jump():
                self._fit()
            self._report(np.linalg.inv(self._information).astype(float))
        errors = self._window.newest[:, 0]
        too_large = errors @ errors > _MEDIAN_SQUARE * observation.freedom * self._noise_ratio**2
        # Stepping up or down by a fixed share finds the median, whatever the outliers.
        self._noise_ratio = max(1.0, self._noise_ratio * (1.04 if too_large else 1 / 1.04))
        if due:
            self._retire(int(np.sum(self._window.times < observation.time - window)), memory)

    def fit_all(self, observations: Sequence[Observation]) -> None:
        """Fit whole logs at once, as one machine that never changed."""
        if not observations:
            return
        self._window.drop(len(self._window))
        self._window.extend(observations)
        for _ in range(_ITERATIONS):
            self._fit()
            errors, _ = self._whitened()
            spread = np.median(np.sum(errors**2, axis=1) / self._window.freedom) / _MEDIAN_SQUARE
            before = self._noise_ratio
            self._noise_ratio = max(1.0, self._noise_ratio * math.sqrt(spread))
            if math.isclose(before, self._noise_ratio, rel_tol=0.03):
                break
        each_one = normal_equations(*self._weighted())
        free = (self._lower < self._estimate) & (self._estimate < self._upper)
        self._report(np.diag(variances(*each_one, self._prior_information, free)))

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        self._retire(len(self._window), math.inf)
        index = self._names.index(name)
        self._widen(np.eye(len(self._names))[index])
        self._estimate[index] = (value - self._guess[index]) / self._std[index]
        self._prior_mean[index] = self._estimate[index]
        self._report(np.linalg.inv(self._prior_information).astype(float))

    def move_guess(self, name: str, change: float) -> None:
        """Move the first guess that the prior began with. Its width stays: this is no evidence."""
        index = self._names.index(name)
        pull = np.eye(len(self._names))[index] * change / self._std[index]
        self._prior_mean = self._prior_mean + np.linalg.solve(self._prior_information, pull)
        self._refit_need = math.inf

    def linearised(self, observations: Sequence[Observation]) -> tuple[Array, Array]:
        """Return errors and Jacobians at the estimate, in units of their noise."""
        rows = self._window.evaluate(observations, self._estimate) / self._noise_ratio
        return rows[:, :, 0], rows[:, :, 1:]

    def _report(self, covariance: Array) -> None:
        """Put the present estimate in the forms that callers read, many times for each fit."""
        self._covariance, self._estimates = covariance, {}
        self.values = dict(zip(self._names, self.vector.tolist(), strict=True))
        """The most likely values, identified or not."""
        stds = (self._std * np.sqrt(covariance.diagonal())).tolist()
        for each, value, std in zip(self._parameters, self.values.values(), stds, strict=True):
            found = estimate_of(each, value, std)
            wide = each.name in self._widest and std > self._widest[each.name] * abs(value)
            self._estimates[each.name] = replace(found, identified=False) if wide else found

    def _refit_need_of(self, rows: Array, freedom: int) -> float:
        """Return how much of a reason for a refit one observation is."""
        errors, jacobian = rows[:, 0], rows[:, 1:]
        leverage = np.vdot(jacobian @ self._covariance, jacobian) / tuning.CORRELATED_SEGMENTS
        misfit = float(errors @ errors) - _USUAL_SQUARE * freedom
        informs, surprises = leverage / tuning.REFIT_INFORMATION, misfit / tuning.REFIT_MISFIT
        return float(informs) + max(surprises, 0.0) + 1 / tuning.REFIT_SEGMENTS

    def _fit(self) -> None:
        found = minimise(self._linearise, self._estimate, _ITERATIONS, _SETTLED, _UNDAMPED)
        self._estimate = found.point

    def _linearise(self, estimate: Array) -> Linearisation[Array]:
        self._estimate = estimate
        self._window.follow(estimate)
        information, gradient = self._normal_equations()
        self._information = hessian = self._prior_information + information
        gradient = gradient + self._prior_information @ (estimate - self._prior_mean)
        lower, upper = self._lower - estimate, self._upper - estimate

        def trial(_damping: float) -> tuple[Array, float]:
            step = bounded_step(hessian, gradient, lower, upper)
            inside = np.where(step <= lower, self._lower, np.minimum(estimate + step, self._upper))
            return inside, float(step @ (2 * gradient + hessian @ step))

        outside = (lower > 0).any() or (upper < 0).any()
        return Linearisation(math.inf if outside else 0.0, trial)

    def _whitened(self, count: int | None = None) -> tuple[Array, Array]:
        """Return the errors and Jacobians of all observations, or of the oldest."""
        errors, jacobians = self._window.at(self._estimate, count)
        return errors / self._noise_ratio, jacobians / self._noise_ratio

    def _weighted(self, count: int | None = None) -> tuple[Array, Array]:
        """Likewise, with outliers weighted down."""
        errors, jacobians = self._whitened(count)
        loss = StudentT(tuning.TAIL, self._window.freedom[:count])
        roots = np.sqrt(loss.weight(np.sum(errors**2, axis=1)) / tuning.CORRELATED_SEGMENTS)
        return errors * roots[:, None], jacobians * roots[:, None, None]

    def _normal_equations(self, count: int | None = None) -> tuple[Array, Array]:
        errors, jacobians = self._weighted(count)
        rows = jacobians.reshape(errors.size, -1)
        return rows.T @ rows, errors.ravel() @ rows

    def _take_jump(self) -> bool:
        """Find the likeliest jump and its time. If it is convincing, start anew from there."""
        errors, jacobians = self._whitened()
        loss = StudentT(tuning.TAIL, self._window.freedom)
        if len(errors) < 2 or loss.cost(np.sum(errors**2, axis=1)).sum() < tuning.JUMP_EVIDENCE:
            return False
        found = scan_steps(errors, jacobians @ self._directions[:, None], loss)
        rarity, largest = np.array([(jump.rarity, jump.largest) for jump in self._jumps]).T
        size = np.abs(found.sizes).max(axis=2)
        gains = (found.gains * ((size > tuning.LEAST_JUMP) & (size < largest[:, None])))[:, :-1]
        evidence = gains.max(axis=1) - rarity
        if not evidence[best := evidence.argmax()] >= tuning.JUMP_EVIDENCE:
            return False
        self._retire(start := int(gains[best].argmax()), math.inf)
        for alternative in self._directions[evidence > tuning.ALTERNATIVE_JUMP * evidence[best]]:
            self._widen(alternative.sum(axis=1))
        jumped = self._estimate + self._directions[best] @ found.sizes[best, start]
        self._estimate = np.clip(jumped, self._lower, self._upper)
        return True

    def _retire(self, count: int, memory: float) -> None:
        """Move the oldest observations into the prior."""
        if not count:
            return
        hessian, gradient = self._normal_equations(count)
        information = self._prior_information + hessian
        pull = gradient + hessian @ (self._prior_mean - self._estimate)
        self._prior_mean = self._prior_mean - np.linalg.solve(information, pull)
        self._prior_information = information
        if memory < math.inf:
            # Only what the data excite fades, so a robot that cruises or parks forgets nothing.
            fading = self._window.excited(count) * tuning.SEGMENT_TIME / memory
            left = np.minimum(np.linalg.inv(information).diagonal(), 1.0)
            self._widen(np.sqrt(fading * left * (1 - left)))
            # What fades returns to its first guess, or a value that never shows would wander off.
            self._prior_mean = self._prior_mean * np.exp(-fading * left / 2)
        self._window.drop(count)

    def _widen(self, stds: Array) -> None:
        covariance = np.linalg.inv(self._prior_information) + np.diag(stds**2)
        self._prior_information = np.linalg.inv(covariance)
