"""Makes the command that the supervisor's mode calls for."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.control.brake import Brake
from ferro_learn_ros.control.mpc import TIMES, Mpc
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.control.references import Reference
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.templates.vehicle import POSE, WHEELS, Vehicle

_REST_TIME = 0.1
"""s for which the wheels must be still, so that locked wheels on ice are not taken for rest."""
_ZERO_TIME = 0.2
"""s for which zeros are sent after a stop, in case one is lost."""
_SPARE_BRAKING_TIME = 3.0
"""s beyond the longest stop from full speed, after which braking ends even without rest."""


class Driver:
    """The MPC, the fallback and the brake."""

    def __init__(self, vehicle: Vehicle, settings: Settings) -> None:
        self.mpc = Mpc(vehicle)
        self._pid = Pid(vehicle)
        self._brake = Brake(settings)
        self._braking_left = self._zeros_left = self._still_for = 0.0
        self.plan: Array | None = None
        self.target: Array | None = None

    def follow(
        self,
        time: float,
        dt: float,
        state: Array,
        reference: Reference,
        model: Array,
        settings: Settings,
    ) -> tuple[Array, str | None]:
        """Return torques to act from `time`, and the reason if the fallback made them."""
        safety = settings.safety
        self._braking_left = (
            safety.max_speed / (safety.min_friction * GRAVITY) + _SPARE_BRAKING_TIME
        )
        self._zeros_left, self._still_for = _ZERO_TIME, 0.0

        target = reference.target(time + TIMES, state[POSE])
        self.target = target.poses
        torques = self.mpc.command(time, state, target, model, settings)
        if torques is None:
            self.plan = None
            return self._pid.command(dt, state, target, settings), "the solver failed"
        self._pid.reset()
        self.plan = self.mpc.poses
        return torques, None

    def halt(self, dt: float, state: Array) -> Array | None:
        """Return braking torques until the robot rests, then zeros for a moment, then None."""
        self.mpc.reset()
        self._pid.reset()
        self.plan = self.target = None
        resting = self._brake.at_rest(state[WHEELS])
        self._still_for = self._still_for + dt if resting else 0.0
        self._braking_left = 0.0 if self._still_for > _REST_TIME else self._braking_left - dt
        if self._braking_left > 0:
            return self._brake.torques(state[WHEELS])
        if self._zeros_left <= 0:
            return None
        self._zeros_left -= dt
        return np.zeros(len(state[WHEELS]))
