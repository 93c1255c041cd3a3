"""Rauch-Tung-Striebel smoothing: offline, what the filter learns later fixes its earlier states."""

from __future__ import annotations

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.motion_model import GYRO_BIAS, SIZE, VX, prediction
from ferro_learn_ros.model.kernel import Kernel

_LAG = 10.0
"""s of later data that each state has seen, at least. Not waiting for more keeps memory flat."""
_LONGEST_STEP = 0.5
"""s. Across a longer silence the filter has forgotten the motion, and so there is no link."""
_JITTER = 1e-12
"""Added to the variances, some of which are exactly zero."""
_STATES = [state for state in range(VX, SIZE) if state != GYRO_BIAS]
"""Those smoothed. The filter hides some evidence from the gyro's bias, and so from the pose that
integrates it. A sweep through these two would take that for news, and bend the velocity to it."""
_BLOCK = np.ix_(_STATES, _STATES)


class _Step(NamedTuple):
    time: float
    correction: Array
    gain: Array
    """Carries a change in this step's prior back to the step before."""


class Smoother:
    """Follows the motion filter. Whatever that does between corrections counts as prediction."""

    def __init__(self) -> None:
        predict = prediction()
        mean, *others, dt = predict.sx_in()
        jacobian = ca.jacobian(predict(mean, *others, dt)[0], mean)
        self._jacobian = Kernel(ca.Function("transition", [mean, dt], [ca.densify(jacobian.T)]))
        self._transition, self._posterior = np.eye(SIZE), np.zeros((SIZE, SIZE))
        self._steps: list[_Step] = []
        self._done: list[Array] = []
        self.count = 0
        """The corrections so far."""

    def predict(self, mean: Array, dt: float) -> None:
        """Take a prediction that is about to be made from `mean`."""
        self._transition = self._jacobian(mean, dt)[0] @ self._transition

    def correct(self, time: float, correction: Array, prior: Array, posterior: Array) -> None:
        """Take a measurement's change to the mean, and the covariance before and after it."""
        cross = self._transition @ self._posterior
        carried = np.sum(cross * self._transition, axis=1)
        # A prediction only adds doubt. If some has gone, states were set anew.
        reset = (prior.diagonal() < 0.999 * carried - _JITTER)[_STATES].any()
        if reset or not (self._steps and 0 <= time - self._steps[-1].time <= _LONGEST_STEP):
            self.finish()
        elif time - self._steps[0].time > 2 * _LAG:
            self.finish(until=time - _LAG)
        gain = np.zeros((SIZE, SIZE))
        jitter = _JITTER * np.eye(len(_STATES))
        gain[_BLOCK] = np.linalg.solve(prior[_BLOCK] + jitter, cross[_BLOCK]).T
        self._steps.append(_Step(time, correction, gain))
        self._transition, self._posterior = np.eye(SIZE), posterior.copy()
        self.count += 1

    def finish(self, until: float = math.inf) -> None:
        """Sweep backwards, and take the result as final for the steps before `until`."""
        changes, change = [], np.zeros(SIZE)
        for step in reversed(self._steps):
            if step.time < until:
                changes.append(change)
            change = step.gain @ (change + step.correction)
        self._done += reversed(changes)
        del self._steps[: len(changes)]

    def drain(self) -> list[Array]:
        """Return what to add to the mean after each correction, as far as that is final."""
        done, self._done = self._done, []
        return done
