"""Rolling-window calibration of any parameters that a differentiable residual depends on.

The window's segments are refitted by robust Gauss-Newton steps. Older ones live on in a Gaussian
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

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.system import Parameter

SEGMENT_TIME = 0.1
"""s. Long enough that speed changes stand above the noise, short enough to follow ice."""

_TAIL = 4.0
"""Degrees of freedom of the Student-t loss. Heavy tails, because real logs have outliers."""
_CORRELATED_SEGMENTS = 3.0
"""Model errors persist, so this many segments count as one independent measurement."""
_JUMP_EVIDENCE = 12.0
"""The drop in the loss that a jump must bring. The loss is robust, so one outlier cannot."""
_LEAST_JUMP = 0.15
"""Share of a typical jump. A smaller change is drift, which the fading prior follows."""
_RIVAL_SHARE = 0.7
"""Another jump with this share of the best one's evidence may be the true one."""
_MEDIAN_SQUARE = 0.7
"""Roughly the median of a chi-squared variable, for each degree of freedom."""
_IDENTIFIED_SHARE = 0.3
"""A value is identified once the data have cut its first doubt to this share."""
_SETTLED = 0.01
"""A step below this share of the first doubt ends the iteration."""
_ITERATIONS = 6


@dataclass(frozen=True)
class Segment:
    """A short stretch of data."""

    time: float
    data: Array
    noise: float
    """The least standard deviation of its residuals."""
    freedom: int
    """How many independent residuals it has."""
    excites: frozenset[str]
    """The parameters that it shows above its noise. It teaches nothing about the others."""


@dataclass(frozen=True)
class Jump:
    """Parameters that may change at once, and together."""

    sizes: Mapping[str, float]
    """A typical change of each, in units of its first doubt."""
    rarity: float = 0.0
    """The evidence that it needs beyond other jumps."""


class RollingCalibrator:
    """Works in units of each parameter's first doubt, measured from its first guess."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        residual: ca.Function,
        jumps: Sequence[Jump],
    ) -> None:
        """`residual` maps (values, data) to errors."""
        self._parameters = parameters
        self._names = [each.name for each in parameters]
        self._guess = np.array([each.value for each in parameters])
        self._doubt = np.array([each.std for each in parameters])
        self._lower = (np.array([each.lower for each in parameters]) - self._guess) / self._doubt
        self._upper = (np.array([each.upper for each in parameters]) - self._guess) / self._doubt
        self._jumps = [
            (np.array([jump.sizes.get(name, 0.0) for name in self._names]), jump.rarity)
            for jump in jumps
        ]

        scaled, data = ca.SX.sym("scaled", len(parameters)), ca.SX.sym("data", residual.size1_in(1))
        errors = residual(self._guess + self._doubt * scaled, data)
        both = ca.densify(ca.horzcat(errors, ca.jacobian(errors, scaled)).T)
        self._linearise = Kernel(ca.Function("linearise", [scaled, data], [both], {"cse": True}))

        self._window: list[_Entry] = []
        self._estimate = np.zeros(len(parameters))
        self._prior_mean = np.zeros(len(parameters))
        self._prior_information = np.eye(len(parameters))
        self._covariance = np.eye(len(parameters))
        self._noise_ratio = 1.5

    @property
    def values(self) -> dict[str, float]:
        """The most likely values, identified or not."""
        values = self._guess + self._doubt * self._estimate
        return dict(zip(self._names, values.tolist(), strict=True))

    def estimates(self) -> dict[str, Estimate]:
        """Return each value with its doubt."""
        shares = np.sqrt(self._covariance.diagonal()).tolist()
        return {
            each.name: Estimate(
                value,
                math.hypot(share * each.std, each.accuracy * value),
                each.unit,
                identified=share < _IDENTIFIED_SHARE,
            )
            for each, value, share in zip(
                self._parameters, self.values.values(), shares, strict=True
            )
        }

    def add(self, segment: Segment, window: float, memory: float) -> None:
        """Take one segment, and refit the last `window` seconds."""
        self._window.append(_Entry(segment, self._names))
        self._fit()
        if self._take_jump():
            self._fit()
        newest = self._window[-1]
        expected = _MEDIAN_SQUARE * segment.freedom * self._noise_ratio**2
        too_large = newest.errors @ newest.errors > expected
        # Stepping up or down by a fixed share finds the median, whatever the outliers.
        self._noise_ratio = max(1.0, self._noise_ratio * (1.04 if too_large else 1 / 1.04))
        self._retire(
            sum(entry.segment.time < segment.time - window for entry in self._window), memory
        )

    def fit_all(self, segments: Sequence[Segment]) -> None:
        """Fit whole logs at once, as one machine that never changed."""
        self._window = [_Entry(each, self._names) for each in segments]
        for _ in range(_ITERATIONS if segments else 0):
            self._fit()
            errors, _, freedom = self._stack(self._window)
            spread = float(np.median(np.sum(errors**2, axis=1) / freedom)) / _MEDIAN_SQUARE
            self._noise_ratio = max(1.0, self._noise_ratio * math.sqrt(spread))

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        self._retire(len(self._window), math.inf)
        index = self._names.index(name)
        self._widen(np.eye(len(self._names))[index])
        self._estimate[index] = (value - self._guess[index]) / self._doubt[index]
        self._prior_mean[index] = self._estimate[index]

    def _fit(self) -> None:
        for _ in range(_ITERATIONS):
            for entry in self._window:
                entry.relinearise(self._linearise, self._estimate)
            hessians, gradients = self._normal_equations(self._window)
            hessian = self._prior_information + hessians.sum(axis=0)
            pull = self._prior_information @ (self._estimate - self._prior_mean)
            step = _bounded_step(
                hessian,
                pull + gradients.sum(axis=0),
                self._lower - self._estimate,
                self._upper - self._estimate,
            )
            self._estimate = self._estimate + step
            if np.abs(step).max() < _SETTLED:
                break
        self._covariance = np.linalg.inv(hessian)

    def _normal_equations(self, entries: list[_Entry]) -> tuple[Array, Array]:
        """Return each segment's robustly weighted Hessian and gradient at the estimate."""
        errors, jacobians, freedom = self._stack(entries)
        weights = (_TAIL + freedom) / (_TAIL + np.sum(errors**2, axis=1)) / _CORRELATED_SEGMENTS
        weighted = jacobians.transpose(0, 2, 1) * weights[:, None, None]
        return weighted @ jacobians, (weighted @ errors[:, :, None])[:, :, 0]

    def _stack(self, entries: list[_Entry]) -> tuple[Array, Array, Array]:
        jacobians = np.array([entry.jacobian for entry in entries]) / self._noise_ratio
        moved = self._estimate - np.array([entry.point for entry in entries])
        errors = np.array([entry.errors for entry in entries]) / self._noise_ratio
        errors += (jacobians @ moved[:, :, None])[:, :, 0]
        return errors, jacobians, np.array([entry.segment.freedom for entry in entries])

    def _take_jump(self) -> bool:
        """Find the likeliest jump and its time. If it is convincing, start anew from there."""
        errors, jacobians, freedom = self._stack(self._window)
        count = len(errors)
        since = np.triu(np.ones((count, count)))  # row k selects the segments from k on

        def loss(errors: Array) -> Array:
            return np.asarray((_TAIL + freedom) / 2 * np.log1p(np.sum(errors**2, axis=-1) / _TAIL))

        before = loss(errors)
        if count < 2 or before.sum() < _JUMP_EVIDENCE:
            return False
        candidates = []
        for jump, rarity in self._jumps:
            columns = jacobians[:, :, jump > 0] * jump[jump > 0]
            hessians = np.einsum("kra,krb->kab", columns, columns)
            gradients = np.einsum("kra,kr->ka", columns, errors)
            hessian = np.tensordot(since, hessians, 1) + np.eye(columns.shape[2])
            changes = -np.linalg.solve(hessian, (since @ gradients)[:, :, None])[:, :, 0]
            after = loss(errors + np.einsum("kra,sa->skr", columns, changes))
            gains = np.sum(since * (before - after), axis=1) - np.sum(changes**2, axis=1) / 2
            gains *= np.abs(changes).max(axis=1) > _LEAST_JUMP
            start = int(np.argmax(gains[:-1]))
            candidates.append((float(gains[start]) - rarity, start, jump, changes[start]))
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
        """Move the oldest segments into the prior."""
        if not count:
            return
        old, self._window = self._window[:count], self._window[count:]
        hessians, gradients = self._normal_equations(old)
        information = self._prior_information + hessians.sum(axis=0)
        pull = gradients.sum(axis=0) + hessians.sum(axis=0) @ (self._prior_mean - self._estimate)
        self._prior_mean = self._prior_mean - np.linalg.solve(information, pull)
        # Only what the data speak of fades, so a robot that cruises or parks forgets nothing.
        fading = sum(entry.mask for entry in old) * SEGMENT_TIME / memory
        variances = np.minimum(np.linalg.inv(information).diagonal(), 1.0)
        self._prior_information = information
        self._widen(np.sqrt(fading * variances * (1 - variances)))

    def _widen(self, doubt: Array) -> None:
        covariance = np.linalg.inv(self._prior_information) + np.diag(doubt**2)
        self._prior_information = np.linalg.inv(covariance)


class _Entry:
    """A segment in the window, with its residual linearised at `point`."""

    def __init__(self, segment: Segment, names: Sequence[str]) -> None:
        self.segment = segment
        self.mask = np.array([name in segment.excites for name in names], dtype=float)
        self.point = np.full(len(names), math.inf)
        self.errors = self.jacobian = np.zeros(0)

    def relinearise(self, linearise: Kernel, estimate: Array) -> None:
        """Follow the estimate, once it has moved enough to matter."""
        if np.abs(estimate - self.point).max() > 5 * _SETTLED:
            both = linearise(estimate, self.segment.data)[0].reshape(-1, len(estimate) + 1)
            both /= self.segment.noise
            self.point = estimate.copy()
            self.errors, self.jacobian = both[:, 0], both[:, 1:] * self.mask


def _bounded_step(hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """Minimise a quadratic, pinning one by one the variables that leave their bounds."""
    step, free = np.zeros(len(gradient)), np.ones(len(gradient), dtype=bool)
    while free.any():
        rest = gradient[free] + hessian[np.ix_(free, ~free)] @ step[~free]
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], rest)
        inside = np.clip(step, lower, upper)
        worst = int(np.argmax(np.abs(step - inside)))
        if step[worst] == inside[worst]:
            break
        step[worst], free[worst] = inside[worst], False
    return step
