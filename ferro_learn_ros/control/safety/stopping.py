"""One stop from its start to its last zero. The loop and the watchdog both run it."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.safety.brake import REST_SPEED, stop_for, sure_deceleration, unlocked
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.core.settings import Settings

BACKWARDS = (
    "braking did not slow the wheels, so they now get no torque. Check the order of "
    "command.joints, and that a positive effort gives a positive joint velocity"
)

_SMOOTHING_TIME = 0.04
"""s over which wheel speeds are averaged, so that noise cannot hide rest."""
_REST_TIME = 0.1
"""s for which the wheels must be still, so that locked wheels on ice are not taken for rest."""
_BLIND_REST_SPEED = 0.05
"""m/s. A speed that no wheel tells drifts with the accelerometer's bias. Braking on against that
drift would drive the robot backwards, so it coasts from here."""
_ZERO_TIME = 0.2
"""s for which zeros are sent after a stop, in case one is lost."""
_SPARE_TIME = 3.0
"""s beyond the longest stop from full speed, after which braking has failed."""

_REVERSAL_TIME = 0.15
"""s for which a wheel must run the other way, before the robot is taken to go that way too."""

_ONSET_TIME = 0.1
"""s for which earlier commands may still speed the wheels up."""
_LARGEST_RISE, _STEEPEST_RUN = 0.3, 0.7
"""m/s, and m/s² more for a steep descent, by which wheels may speed up under the brake."""

_CREEP_SPEED, _CREEP_TIME = 0.15, 0.7
"""A robot that is this slow, m/s, for this many s without coming to rest is on a slope."""
_WATCH_TIME = 1.5
"""s after a stop within which a robot that moves again is taken to be rolling away."""
_HOLDING_TIME = 0.4
"""s. While holding, the brake also opposes the distance crept, as if it took this long."""


class Stopping:
    """Brakes to rest and lets go; holds on a slope; and gives up if braking makes things worse."""

    def __init__(self, settings: Settings) -> None:
        self._stop = stop_for(settings)
        self._radius = settings.robot.wheel_radius
        self._torque = settings.command.takes_torque
        self._max_speed, self._deceleration = settings.safety.max_speed, sure_deceleration(settings)
        self._smoothed = np.zeros(len(settings.robot.wheel_names))
        self.begin()

    @property
    def longest(self) -> float:
        """The seconds that this stop may take. The speed limit may have been raised since."""
        return max(self._max_speed, self._onset_speed) / self._deceleration + _SPARE_TIME

    def stand(self, last: Array, dt: float) -> Array | None:
        """Return the command for a wish to stand, if that can be met whatever the sensors say."""
        return None if self._torque else self._stop.command([math.nan], last, dt)

    def begin(self) -> None:
        """Start afresh."""
        self.failed = self._holding = False
        self._braking = True
        self._elapsed = self._still = self._creeping = self._onset_speed = self._watched = 0.0
        self._crept, self._way, self._reversed_for = np.zeros((3, len(self._smoothed)))

    def command(
        self, speeds: Array, last: Array, dt: float, *, measured: bool = True, guard: bool = False
    ) -> Array | None:
        """Return the command to send `dt` after `last`, or None when the stop is over.

        `speeds` are the wheels' in rad/s, NaN if unknown; `measured` says that they are no guess.
        With `guard`, a robot that starts to roll is held however long it has stood.
        """
        treads = self._radius * np.nan_to_num(speeds, posinf=0.0, neginf=0.0)
        share = blend(dt, _SMOOTHING_TIME) if self._watched else 1.0
        # Readings that come late, or after a gap, are no sign that the wheels have sped up.
        onset = self._watched <= _ONSET_TIME
        self._watched = self._watched + dt if measured and not np.isnan(speeds).all() else 0.0
        self._smoothed += share * (treads - self._smoothed)
        speed = float(np.abs(self._smoothed).max())
        self._elapsed += dt
        may_hold = self._torque and measured and not self.failed

        if not self._braking:
            if not (may_hold and speed > 2 * REST_SPEED and (guard or self._elapsed < _WATCH_TIME)):
                return np.zeros_like(last) if self._elapsed <= _ZERO_TIME + dt / 2 else None
            self.begin()
            self._holding = True

        if speed < _CREEP_SPEED and may_hold:
            self._elapsed = min(self._elapsed, _ONSET_TIME)
            self._creeping += dt
            self._holding |= self._creeping > _CREEP_TIME
            self._crept += self._holding * dt * treads
        lead = np.clip(self._crept / _HOLDING_TIME, -_CREEP_SPEED, _CREEP_SPEED) * may_hold
        self._crept = lead * _HOLDING_TIME
        if self._torque and not self._holding:
            speeds = unlocked(speeds, self._way_of(treads, dt))
        command = self._stop.command(speeds + lead / self._radius, last, dt)

        rest = _BLIND_REST_SPEED if self._torque and not measured else REST_SPEED
        busy = speed > rest or np.abs(lead).max() > REST_SPEED / 2
        self._still = 0.0 if busy or self._stop.tread(command) else self._still + dt
        if onset or not self._watched:
            self._onset_speed = max(self._onset_speed, speed, self._stop.tread(command))
        self.failed = self._is_failing(speed)
        if self._still > _REST_TIME or self.failed or self._elapsed > self.longest:
            self._braking, self._elapsed = False, dt
            return np.zeros_like(last)
        return command

    def _way_of(self, treads: Array, dt: float) -> Array:
        """Return the sign in which each wheel rolls, by the wheels alone."""
        self._reversed_for = (self._reversed_for + dt) * (treads * self._way < 0)
        turned = (self._way == 0) | (self._reversed_for > _REVERSAL_TIME)
        self._way = np.where(turned, np.sign(treads), self._way)
        return self._way

    def _is_failing(self, speed: float) -> bool:
        """Say whether the torques act the wrong way, and so drive the robot on."""
        rising = speed > self._onset_speed + _LARGEST_RISE + _STEEPEST_RUN * self._elapsed
        return self._torque and (rising or (self._elapsed > self.longest and speed > _CREEP_SPEED))
