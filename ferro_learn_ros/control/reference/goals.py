"""A goal pose as a reference, and the way to it as the goal policy would drive it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferro_learn_ros.control.reference.arrival import Arrival
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import (
    TIMES,
    HorizonStart,
    Target,
    TimedPoses,
)
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.templates.vehicle import POSE, TWIST, Vehicle

REACHED, ALIGNED = 0.05, 0.1
"""m and rad within which the policy has reached a goal."""
ROLLOUT_STEP = 0.04
"""s."""

_LEAST_SPEED = 0.03
"""m/s that the policy is expected to make, forwards or backwards. With less it is blocked."""
_TIMEOUT = 6.0
"""s without getting nearer, after which the policy is not going to arrive."""
_MOST_DETOUR = 1.0
"""m further than it has been from the goal, at which it is not either. It may be at top speed."""
_NEARER = 0.02
"""m or rad that count as nearer."""
_BATCH = 5
"""Steps by which a rollout grows at a time."""
_KEPT = 60
"""Its newest steps, which cover the MPC's horizon twice."""
_SETTLED, _EASING = 0.02, 0.5
"""m/s or rad/s below which it ends, and s over which it then eases onto the very goal."""


class ProgressChecker:
    """Detects that the robot makes no progress towards a goal."""

    def __init__(self, goal: Array) -> None:
        self._goal = goal.tolist()
        self._best = [math.inf, math.inf]
        self._waited = 0.0
        self.reached = False

    @property
    def stalled(self) -> bool:
        """Whether the robot is not at the goal, and has long got no nearer, or drives away."""
        return self._waited > _TIMEOUT

    def update(self, dt: float, pose: Array) -> None:
        """Take the pose, `dt` after the last."""
        dx, dy, turn = (a - b for a, b in zip(self._goal, pose.tolist(), strict=True))
        distance, heading = math.hypot(dx, dy), abs(wrap(turn))
        self.reached, self._waited = distance < REACHED and heading < ALIGNED, self._waited + dt
        if self.reached:
            self._best, self._waited = [math.inf, math.inf], 0.0
        elif distance > self._best[0] + _MOST_DETOUR:
            self._waited = math.inf
        elif distance < self._best[0] - _NEARER:
            self._best, self._waited = [distance, heading], 0.0
        elif heading < self._best[1] - _NEARER:
            self._best[1], self._waited = heading, 0.0


class GoalReference:
    """A goal, and the way to it. The controllers may choose another `way` than was planned."""

    def __init__(self, goal: Array, route: Governor) -> None:
        self.goal, self.progress_checker = goal, ProgressChecker(goal)
        self.way: Governor | PolicyRollout = route
        self.begun = False
        self.by_policy = False
        """Whether the policy drives, which needs no way."""

    @property
    def arrival(self) -> Arrival | None:
        """The last few centimetres, once they have begun."""
        return self.way.arrival

    def target(self, horizon: HorizonStart) -> Target:
        """Return the target on the way."""
        if not self.by_policy:
            return self.way.target(horizon)
        standing = Target.standing(self.goal)
        speed = -_LEAST_SPEED if horizon.twist[0] < -_LEAST_SPEED else _LEAST_SPEED
        twists = standing.twists + np.array([speed, 0.0, 0.0])
        return replace(standing, asked=Target(standing.poses, twists))


class PolicyRollout:
    """The policy drives the model a little ahead of the robot, and the MPC follows.

    So a goal costs a tick the same, however far it is.
    """

    def __init__(
        self, vehicle: Vehicle, state: Array, goal: Array, step: Callable[[Array], list[Array]]
    ) -> None:
        """`step` maps a state to the policy's torques, and the state a `ROLLOUT_STEP` later."""
        self._goal, self._step, self._state = goal, step, state
        self._rows = deque([np.append(0.0, state[POSE])], maxlen=_KEPT)
        self._ended, self.progress_checker = False, ProgressChecker(goal)
        steps = self._roll_out(math.ceil(TIMES[-1] / ROLLOUT_STEP) + _BATCH)
        nearest = np.minimum(np.rint(TIMES[:-1] / ROLLOUT_STEP).astype(int), len(steps) - 1)
        self.opening: Array = np.array(steps)[nearest]
        """The state and the torques at each of the MPC's first stages."""
        self._way = Governor(self._motion(), vehicle.drive)

    @property
    def arrival(self) -> Arrival | None:
        """The last few centimetres, once they have begun."""
        return self._way.arrival

    def target(self, horizon: HorizonStart) -> Target:
        """Extend the rollout if need be, and return the target."""
        needed = self._way.phase + TIMES[-1] + 2 * ROLLOUT_STEP
        if not self._ended and self._rows[-1][0] < needed:
            self._roll_out(_BATCH)
            self._way.motion = self._motion()
        return self._way.target(horizon)

    def _roll_out(self, count: int) -> list[Array]:
        """Add up to `count` steps, and return each one's state and torques."""
        steps = []
        for _ in range(count):
            torques, state = self._step(self._state)
            steps.append(np.concatenate([self._state, torques]))
            self._state, time = state, self._rows[-1][0] + ROLLOUT_STEP
            self._rows.append(np.append(time, state[POSE]))
            self.progress_checker.update(ROLLOUT_STEP, state[POSE])
            if self.progress_checker.reached and np.abs(state[TWIST]).max() < _SETTLED:
                yaw = state[2] + wrap(self._goal[2] - state[2])
                self._rows.extend(
                    np.array([time + _EASING * i, *self._goal[:2], yaw]) for i in (1, 2)
                )
                self._ended = True
                break
        return steps

    def _motion(self) -> TimedPoses:
        rows = np.array(self._rows)
        return TimedPoses(rows[:, 0], rows[:, 1:])
