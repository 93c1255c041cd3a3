"""Rolling-window calibration of any parameters that a differentiable residual depends on.

The window is refitted by robust Gauss-Newton steps. Older observations live on in a Gaussian prior,
which fades. When a jump in some parameters explains the window far better than none, all that was
known about those is dropped: the estimate is steady while nothing changes, and quick when something
does.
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
from ferro_learn_ros.solve.changes import normal_equations, scan_steps
from ferro_learn_ros.solve.least_squares import Damping, Linearisation, Tolerance, minimise
from ferro_learn_ros.solve.linear import Dense
from ferro_learn_ros.solve.losses import StudentT

__all__ = ["Jump", "Observation", "RollingCalibrator"]

_MEDIAN_SQUARE = 0.7
"""Roughly the median of a chi-squared variable, for each degree of freedom."""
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
        self._jumps = [
            (np.array([jump.sizes.get(name, 0.0) for name in self._names]), jump) for jump in jumps
        ]

        self._window = Window(parameters, residual)
        self._estimate = np.zeros(len(parameters))
        self._prior_mean = np.zeros(len(parameters))
        self._prior_information = self._information = np.eye(len(parameters))
        self._variances: Array = np.ones(len(parameters))
        self._noise_ratio = 1.5

    @property
    def values(self) -> dict[str, float]:
        """The most likely values, identified or not."""
        return dict(zip(self._names, self.vector.tolist(), strict=True))

    @property
    def vector(self) -> Array:
        """`values`, in order."""
        return np.asarray(self._guess + self._std * self._estimate)

    def estimates(self) -> dict[str, Estimate]:
        """Return each value with its standard deviation."""
        stds, found = (self._std * np.sqrt(self._variances)).tolist(), {}
        for each, value, std in zip(self._parameters, self.vector.tolist(), stds, strict=True):
            found[each.name] = estimate_of(each, value, std)
            if each.name in self._widest and std > self._widest[each.name] * abs(value):
                found[each.name] = replace(found[each.name], identified=False)
        return found

    def add(self, observation: Observation, window: float, memory: float) -> None:
        """Take one observation, and refit the last `window` seconds."""
        self._window.extend([observation])
        self._fit()
        if self._jumps and self._take_jump():
            self._fit()
        errors = self._window.newest_errors
        too_large = errors @ errors > _MEDIAN_SQUARE * observation.freedom * self._noise_ratio**2
        # Stepping up or down by a fixed share finds the median, whatever the outliers.
        self._noise_ratio = max(1.0, self._noise_ratio * (1.04 if too_large else 1 / 1.04))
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
            before, self._noise_ratio = (
                self._noise_ratio,
                max(1.0, self._noise_ratio * math.sqrt(spread)),
            )
            if math.isclose(before, self._noise_ratio, rel_tol=0.03):
                break
        each_one = normal_equations(*self._weighted())
        free = (self._lower < self._estimate) & (self._estimate < self._upper)
        self._variances = variances(*each_one, self._prior_information, free)

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        self._retire(len(self._window), math.inf)
        index = self._names.index(name)
        self._widen(np.eye(len(self._names))[index])
        self._estimate[index] = (value - self._guess[index]) / self._std[index]
        self._prior_mean[index] = self._estimate[index]
        self._variances = np.linalg.inv(self._prior_information).diagonal().astype(float)

    def move_guess(self, name: str, change: float) -> None:
        """Move the first guess that the prior began with. Its width stays: this is no evidence."""
        index = self._names.index(name)
        pull = np.eye(len(self._names))[index] * change / self._std[index]
        self._prior_mean = self._prior_mean + np.linalg.solve(self._prior_information, pull)

    def linearised(self, observations: Sequence[Observation]) -> tuple[Array, Array]:
        """Return errors and Jacobians at the estimate, in units of their noise."""
        rows = self._window.evaluate(observations, self._estimate) / self._noise_ratio
        return rows[:, :, 0], rows[:, :, 1:]

    def _fit(self) -> None:
        found = minimise(self._linearise, self._estimate, _ITERATIONS, _SETTLED, _UNDAMPED)
        self._estimate = found.point
        self._variances = Dense(self._information).covariance.diagonal()

    def _linearise(self, estimate: Array) -> Linearisation[Array]:
        self._estimate = estimate
        self._window.follow(estimate)
        information, gradient = self._normal_equations()
        self._information = hessian = self._prior_information + information
        gradient = gradient + self._prior_information @ (estimate - self._prior_mean)
        lower, upper = self._lower - estimate, self._upper - estimate
        # Most bounds that held a value last time still do, and the bounded solver is slow.
        free = ~(((lower == 0) & (gradient > 0)) | ((upper == 0) & (gradient < 0)))

        def trial(_damping: float) -> tuple[Array, float]:
            step = np.zeros(len(estimate))
            step[free] = Dense(hessian[free][:, free]).step(
                gradient[free], lower[free], upper[free]
            )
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
        candidates = []
        for sizes, jump in self._jumps:
            found = scan_steps(errors, jacobians[:, :, sizes > 0] * sizes[sizes > 0], loss)
            size = np.abs(found.sizes).max(axis=1)
            gains = found.gains * ((size > tuning.LEAST_JUMP) & (size < jump.largest))
            start = int(np.argmax(gains[:-1]))
            candidates.append((float(gains[start]) - jump.rarity, start, sizes, found.sizes[start]))
        evidence, start, sizes, change = max(candidates, key=lambda candidate: candidate[0])
        if evidence < tuning.JUMP_EVIDENCE:
            return False
        self._retire(start, math.inf)
        for gain, _, rival, _ in candidates:
            if gain > tuning.RIVAL_JUMP * evidence:
                self._widen(rival)
        self._estimate[sizes > 0] += change * sizes[sizes > 0]
        self._estimate = np.clip(self._estimate, self._lower, self._upper)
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
            # Only what the data speak of fades, so a robot that cruises or parks forgets nothing.
            fading = self._window.excited(count) * tuning.SEGMENT_TIME / memory
            left = np.minimum(np.linalg.inv(information).diagonal(), 1.0)
            self._widen(np.sqrt(fading * left * (1 - left)))
            # What fades returns to its first guess, or a value that never shows would wander off.
            self._prior_mean = self._prior_mean * np.exp(-fading * left / 2)
        self._window.drop(count)

    def _widen(self, stds: Array) -> None:
        covariance = np.linalg.inv(self._prior_information) + np.diag(stds**2)
        self._prior_information = np.linalg.inv(covariance)
