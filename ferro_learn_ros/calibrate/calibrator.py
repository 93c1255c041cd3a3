"""Rolling-window calibration of any parameters that a differentiable residual depends on.

The window is refitted by robust Gauss-Newton steps. Older observations live on in a Gaussian
prior, which fades. When a jump in some parameters explains the window far better than none, all
that was known about those is dropped: the estimate is steady while nothing changes, and quick
when something does.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.rolling_window import Innovations, Observation, Window
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.system import Parameter

__all__ = [
    "CORRELATED_OBSERVATIONS",
    "IDENTIFIED_SHARE",
    "SEGMENT_TIME",
    "TAIL",
    "Jump",
    "Observation",
    "RollingCalibrator",
]

SEGMENT_TIME = 0.1
"""s. Long enough that speed changes stand above the noise, short enough to follow ice."""

TAIL = 4.0
"""Degrees of freedom of the Student-t loss. Heavy tails, because real logs have outliers."""
CORRELATED_OBSERVATIONS = 3.0
"""Model errors persist, so this many observations count as one independent measurement."""
_JUMP_EVIDENCE = 12.0
"""The drop in the loss that a jump must bring. The loss is robust, so one outlier cannot."""
_LEAST_JUMP = 0.15
"""Share of a typical jump. A smaller change is drift, which the fading prior follows."""
_RIVAL_SHARE = 0.7
"""Another jump with this share of the best one's evidence may be the true one."""
_MEDIAN_SQUARE = 0.7
"""Roughly the median of a chi-squared variable, for each degree of freedom."""
IDENTIFIED_SHARE = 0.3
"""A value is identified once the data have cut its first doubt to this share."""
_SETTLED = 0.01
"""A step below this share of the first doubt ends the iteration."""
_ITERATIONS = 6


@dataclass(frozen=True)
class _Pace:
    """How the window is refitted."""

    correlated: float
    iterations: int
    reach: float
    """The share of the way to a bound that one step may go."""
    first_noise_ratio: float


_SEGMENTS = _Pace(CORRELATED_OBSERVATIONS, _ITERATIONS, 1.0, 1.5)
_TICKS = _Pace(1.0, 2, 0.7, 1.0)
"""For a filter's errors, which come every tick. It simulates, and a bound may be a mass of zero."""


@dataclass(frozen=True)
class Jump:
    """Parameters that may change at once, and together."""

    sizes: Mapping[str, float]
    """A typical change of each, in units of its first doubt."""
    rarity: float = 0.0
    """The evidence that it needs beyond other jumps."""
    largest: float = math.inf
    """In units of `sizes`. A larger change is something else, which this jump must not explain."""


class RollingCalibrator:
    """Works in units of each parameter's first doubt, measured from its first guess."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        residual: ca.Function | Innovations,
        jumps: Sequence[Jump],
        widest: Mapping[str, float] | None = None,
    ) -> None:
        """`residual` maps (values, data) to errors, or is a filter that keeps its own data.

        A parameter in `widest` is not identified while its doubt is above that share of its value.
        """
        self._widest = widest or {}
        self._parameters = parameters
        self._names = [each.name for each in parameters]
        self._guess = np.array([each.value for each in parameters])
        self._doubt = np.array([each.std for each in parameters])
        self._lower = (np.array([each.lower for each in parameters]) - self._guess) / self._doubt
        self._upper = (np.array([each.upper for each in parameters]) - self._guess) / self._doubt
        self._jumps = [
            (np.array([jump.sizes.get(name, 0.0) for name in self._names]), jump) for jump in jumps
        ]

        self._pace = _SEGMENTS if isinstance(residual, ca.Function) else _TICKS
        self._window = Window(parameters, residual)
        self._estimate = np.zeros(len(parameters))
        self._prior_mean = np.zeros(len(parameters))
        self._prior_information = np.eye(len(parameters))
        self._covariance: Array = np.eye(len(parameters))
        self._noise_ratio = self._pace.first_noise_ratio

    @property
    def values(self) -> dict[str, float]:
        """The most likely values, identified or not."""
        return dict(zip(self._names, self.vector.tolist(), strict=True))

    @property
    def vector(self) -> Array:
        """`values`, in order."""
        return np.asarray(self._guess + self._doubt * self._estimate)

    @property
    def covariance(self) -> Array:
        """Of `vector`."""
        return np.asarray(self._covariance * self._doubt * self._doubt[:, None])

    def estimates(self) -> dict[str, Estimate]:
        """Return each value with its doubt."""
        shares = np.sqrt(self._covariance.diagonal()).tolist()
        return {
            each.name: Estimate(
                value,
                math.hypot(share * each.std, each.accuracy * value),
                each.unit,
                identified=share < IDENTIFIED_SHARE and self._is_sharp(each, value, share),
            )
            for each, value, share in zip(
                self._parameters, self.values.values(), shares, strict=True
            )
        }

    def add(self, observation: Observation, window: float, memory: float) -> None:
        """Take one observation, and refit the last `window` seconds."""
        self.extend([observation], window, memory)

    def extend(self, observations: Sequence[Observation], window: float, memory: float) -> None:
        """Take several observations, and refit once."""
        self._window.extend(observations)
        self.fit()
        if self._jumps and self._take_jump():
            self.fit()
        newest, errors = observations[-1], self._window.newest_errors
        expected = _MEDIAN_SQUARE * newest.freedom * self._noise_ratio**2
        too_large = errors @ errors > expected
        # Stepping up or down by a fixed share finds the median, whatever the outliers.
        self._noise_ratio = max(1.0, self._noise_ratio * (1.04 if too_large else 1 / 1.04))
        self._retire(int(np.sum(self._window.times < newest.time - window)), memory)

    def fit_all(self, observations: Sequence[Observation]) -> None:
        """Fit whole logs at once, as one machine that never changed."""
        self._window.drop(len(self._window))
        self._window.extend(observations)
        for _ in range(_ITERATIONS if observations else 0):
            self.fit()
            errors, _, freedom = self._stack()
            spread = float(np.median(np.sum(errors**2, axis=1) / freedom)) / _MEDIAN_SQUARE
            self._noise_ratio = max(1.0, self._noise_ratio * math.sqrt(spread))

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        self._retire(len(self._window), math.inf)
        index = self._names.index(name)
        self._widen(np.eye(len(self._names))[index])
        self._estimate[index] = (value - self._guess[index]) / self._doubt[index]
        self._prior_mean[index] = self._estimate[index]
        self._covariance = np.linalg.inv(self._prior_information).astype(float)

    def jumped(self, segments_ago: int, size: float) -> tuple[Array, Array]:
        """Take a jump that was found elsewhere. Return the values before it, and their covariance.

        `size` is a typical change of each parameter, in units of its first doubt.
        """
        self._retire(max(len(self._window) - segments_ago, 0), math.inf)
        covariance = np.linalg.inv(self._prior_information) * self._doubt * self._doubt[:, None]
        self._widen(np.full(len(self._names), size))
        self.expire()
        return self._guess + self._doubt * self._prior_mean, covariance

    def start_from(self, values: Array) -> None:
        """Begin the next fit at these values. They are a place to look, and no evidence."""
        self._estimate = np.clip((values - self._guess) / self._doubt, self._lower, self._upper)

    def move_guess(self, name: str, change: float) -> None:
        """Move the first guess that the prior began with. Its doubt stays: this is no evidence."""
        index = self._names.index(name)
        pull = np.eye(len(self._names))[index] * change / self._doubt[index]
        self._prior_mean = self._prior_mean + np.linalg.solve(self._prior_information, pull)

    def expire(self) -> None:
        """Say that the residual has changed, so that the next fit evaluates all of it again."""
        self._window.expire()

    def linearised(self, observations: Sequence[Observation]) -> tuple[Array, Array]:
        """Return errors and Jacobians at the estimate, in units of their noise."""
        rows = self._window.evaluate(observations, self._estimate) / self._noise_ratio
        return rows[:, :, 0], rows[:, :, 1:]

    def fit(self) -> None:
        """Refit the window."""
        for _ in range(self._pace.iterations):
            self._window.follow(self._estimate)
            information, gradient = self._normal_equations()
            hessian = self._prior_information + information
            pull = self._prior_information @ (self._estimate - self._prior_mean)
            step = bounded_step(
                hessian,
                pull + gradient,
                self._pace.reach * (self._lower - self._estimate),
                self._pace.reach * (self._upper - self._estimate),
            )
            self._estimate = self._estimate + step
            if np.abs(step).max() < _SETTLED:
                break
        self._covariance = np.linalg.inv(hessian).astype(float)

    def _is_sharp(self, parameter: Parameter, value: float, share: float) -> bool:
        widest = self._widest.get(parameter.name)
        return widest is None or share * parameter.std < widest * abs(value)

    def _normal_equations(self, count: int | None = None) -> tuple[Array, Array]:
        """Return the robustly weighted Hessian and gradient of all observations, or the oldest."""
        errors, jacobians, freedom = self._stack(count)
        weights = (TAIL + freedom) / (TAIL + np.sum(errors**2, axis=1)) / self._pace.correlated
        weighted = (jacobians * weights[:, None, None]).reshape(errors.size, -1).T
        return weighted @ jacobians.reshape(errors.size, -1), weighted @ errors.ravel()

    def _stack(self, count: int | None = None) -> tuple[Array, Array, Array]:
        errors, jacobians = self._window.at(self._estimate, count)
        ratio = self._noise_ratio
        return errors / ratio, jacobians / ratio, self._window.freedom[:count]

    def _take_jump(self) -> bool:
        """Find the likeliest jump and its time. If it is convincing, start anew from there."""
        errors, jacobians, freedom = self._stack()
        count = len(errors)
        since = np.triu(np.ones((count, count)))  # row k selects the observations from k on

        def loss(errors: Array) -> Array:
            return np.asarray((TAIL + freedom) / 2 * np.log1p(np.sum(errors**2, axis=-1) / TAIL))

        before = loss(errors)
        if count < 2 or before.sum() < _JUMP_EVIDENCE:
            return False
        candidates = []
        for jump, kind in self._jumps:
            columns = jacobians[:, :, jump > 0] * jump[jump > 0]
            hessians = np.einsum("kra,krb->kab", columns, columns)
            gradients = np.einsum("kra,kr->ka", columns, errors)
            hessian = np.tensordot(since, hessians, 1) + np.eye(columns.shape[2])
            changes = -np.linalg.solve(hessian, (since @ gradients)[:, :, None])[:, :, 0]
            after = loss(errors + np.einsum("kra,sa->skr", columns, changes))
            gains = np.sum(since * (before - after), axis=1) - np.sum(changes**2, axis=1) / 2
            size = np.abs(changes).max(axis=1)
            gains *= (size > _LEAST_JUMP) & (size < kind.largest)
            start = int(np.argmax(gains[:-1]))
            candidates.append((float(gains[start]) - kind.rarity, start, jump, changes[start]))
        evidence, start, jump, change = max(candidates, key=lambda candidate: candidate[0])
        if evidence < _JUMP_EVIDENCE:
            return False
        self._retire(start, math.inf)
        for gain, _, rival, _ in candidates:
            if gain > _RIVAL_SHARE * evidence:
                self._widen(rival)
        self._estimate[jump > 0] += change * jump[jump > 0]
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
            fading = self._window.excited(count) * SEGMENT_TIME / memory
            variances = np.minimum(np.linalg.inv(information).diagonal(), 1.0)
            self._widen(np.sqrt(fading * variances * (1 - variances)))
            # What fades returns to its first guess, or a value that never shows would wander off.
            self._prior_mean = self._prior_mean * np.exp(-fading * variances / 2)
        self._window.drop(count)

    def _widen(self, doubt: Array) -> None:
        covariance = np.linalg.inv(self._prior_information) + np.diag(doubt**2)
        self._prior_information = np.linalg.inv(covariance)


def bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """Minimise a quadratic, pinning one by one the variables that leave their bounds."""
    step, free = -np.linalg.solve(hessian, gradient), np.ones(len(gradient), dtype=bool)
    while free.any() and np.isfinite(step).all():  # A NaN could be pinned for ever.
        inside = np.minimum(np.maximum(step, lower), upper)
        worst = int(np.argmax(np.abs(step - inside)))
        if step[worst] == inside[worst]:
            break
        step[worst], free[worst] = inside[worst], False
        rest = gradient[free] + hessian[np.ix_(free, ~free)] @ step[~free]
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], rest)
    return np.asarray(step)
