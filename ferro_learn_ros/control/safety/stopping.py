"""A stop, from its first command for as long as the robot must be held.

The loop and the watchdog both run it. Wheel speeds are in rad/s, and NaN where unknown.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from ferro_learn_ros.control.safety.brake import REST_SPEED, Brake, guaranteed_deceleration
from ferro_learn_ros.control.safety.hold import Hold
from ferro_learn_ros.control.safety.wiring_check import LEAST_EFFECT, STEEPEST, WiringCheck
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend, clamp
from ferro_learn_ros.core.settings import Settings

LONGEST_BLIND = 10.0
"""s without wheel speeds after which all torque ends. Its errors would add up for ever."""

_SMOOTHING_TIME = 0.04
"""s over which wheel speeds are averaged, so that noise cannot hide rest."""
_REST_TIME = 0.1
"""s for which the wheels must be still, so that locked wheels on ice are not taken for rest."""
_BLIND_REST_SPEED = 0.05
"""m/s. A speed that no wheel tells drifts with the accelerometer's bias. Braking on against that
drift would drive the robot backwards, so only the hold is left from here."""
_SHORT_GAP = 0.2
"""s without wheel speeds over which a stop keeps what it has found so far."""
_ZERO_TIME = 0.2
"""s for which zeros are sent after a stop, in case one is lost."""
_LONG_LAG, _STRONG_HOLD = 0.08, 0.4
"""s and m/s²."""
_SPARE_TIME = 3.0
"""s that a stop may take beyond what `safety.min_friction` guarantees."""
_JITTER = 0.03
"""s by which a reading may come late."""


def is_overdue(waited: float, period: float) -> bool:
    """Say whether the next wheel reading should have come. A hold would wind up on the last."""
    return waited > 1.5 * period + _JITTER


class Stopping(ABC):
    """Call `begin`, and then `command` on every tick until something else drives the robot."""

    failed = False
    """Whether braking sped the wheels up, and was given up."""
    wiring_proven = False
    """Set it once the robot has followed its commands. Only a runaway then ends braking."""
    wiring_suspect = False
    """Set it before `begin` if it has followed none. Its first gain of speed then ends braking."""
    holding = False
    """Whether the robot rests, and needs torque to stay so."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.lag = settings.command_delay + 2 / settings.control.rate
        """s from a wheel's motion until a command responds to it. Raise it if more is known."""
        self.longest = settings.safety.max_speed / guaranteed_deceleration(settings) + _SPARE_TIME
        """s within which the robot should rest."""
        self.begin()

    @property
    def resting(self) -> bool:
        """Whether the wheels have come to rest."""
        return self._still > _REST_TIME

    def begin(self, holding: Array | None = None, blind: Array | None = None) -> None:  # noqa: ARG002
        """Start afresh, from the torques that should hold the robot, and those that surely do."""
        self._still = self._let_go = 0.0

    @abstractmethod
    def command(
        self, speeds: Array, last: Array, dt: float, *, measured: bool = True
    ) -> Array | None:
        """Return the command to send `dt` after `last`, or None while none is needed.

        `measured` says that the speeds are no guess.
        """

    def _zeros(self, zeros: Array, dt: float) -> Array | None:
        self._let_go += dt
        return zeros if self._let_go < _ZERO_TIME + dt / 2 else None


class VelocityStopping(Stopping):
    """Sends zero at once. The base's own wheel loops then brake as hard as they can, and hold."""

    def begin(self, holding: Array | None = None, blind: Array | None = None) -> None:
        """Start afresh."""
        super().begin(holding, blind)
        self._elapsed = 0.0

    def command(
        self, speeds: Array, last: Array, dt: float, *, measured: bool = True
    ) -> Array | None:
        """Return zero until the wheels rest. A car keeps its steering, and so its curve."""
        zeros = np.zeros_like(last)
        if self._settings.command.interface == "ackermann" and math.isfinite(last[1]):
            zeros[1] = last[1]
        rolling = (np.abs(speeds) * self._settings.robot.wheel_radius > REST_SPEED).any()
        self._still = 0.0 if rolling and measured else self._still + dt
        self._elapsed += dt
        over = self._let_go or self.resting or self._elapsed > self.longest
        return self._zeros(zeros, dt) if over else zeros


class TorqueStopping(Stopping):
    """Brakes to rest, holds where a slope pulls, and gives up if braking makes things worse."""

    def begin(self, holding: Array | None = None, blind: Array | None = None) -> None:
        """Start afresh, from the torques that should hold the robot, and those that surely do."""
        super().begin(holding, blind)
        self._unit = self._settings.robot.unit_torque
        self._strongest = (self._settings.robot.max_torque or 0.0) / self._unit
        self._brake = Brake(self._settings)
        self._hold: Hold | None = None
        if holding is not None:
            efforts = clamp(holding / self._unit, STEEPEST)
            # Under a long lag the robot would roll far, before it shows that it needs them.
            risky = self.lag > _LONG_LAG and np.abs(efforts).max() > _STRONG_HOLD
            needed = risky or (blind is not None and blind.any())
            self._hold = Hold(efforts, self._strongest, needed=bool(needed))
        self._smoothed, self._climbing = np.zeros((2, len(self._settings.robot.wheel_names)))
        self._wiring = WiringCheck(self.lag, suspect=self.wiring_suspect)
        self._watched = self._blind = self._guaranteed = self._slowest = 0.0
        self.failed = self.holding = self._rested = False
        self._sure = 0 * self._smoothed if blind is None else blind / self._unit

    def command(
        self, speeds: Array, last: Array, dt: float, *, measured: bool = True
    ) -> Array | None:
        """Return the torques to send `dt` after `last`, or None while none are needed."""
        treads = self._settings.robot.wheel_radius * np.nan_to_num(speeds, posinf=0.0, neginf=0.0)
        if self._hold is None:
            self._hold = self._carried_over(treads, last)
        if measured and not np.isnan(speeds).all():
            efforts = self._measured(self._hold, treads, dt)
        else:
            efforts = self._guessed(self._hold, treads, dt)
        self.holding = efforts is not None and self.resting
        if efforts is None:
            return self._zeros(np.zeros_like(treads), dt)
        self._let_go = 0.0
        return self._unit * clamp(efforts, self._strongest)

    def _carried_over(self, treads: Array, last: Array) -> Hold:
        """Return a hold with what held the robot, or held it back. Neither can speed it up.

        What drove it on is kept for the moment when it rolls back.
        """
        sent = np.nan_to_num(last, posinf=0.0, neginf=0.0) / self._unit
        if np.abs(treads).max() > REST_SPEED:  # Differences between the wheels were for a turn.
            sent[:] = min(max(sent.mean(), -STEEPEST), STEEPEST)
            if sent[0] * treads.mean() > 0:
                sent, self._climbing = 0 * sent, sent
        return Hold(sent, self._strongest)

    def _measured(self, hold: Hold, treads: Array, dt: float) -> Array | None:
        dt *= self._watched > 0  # The time before a first reading tells nothing.
        self._smoothed += (blend(dt, _SMOOTHING_TIME) if dt else 1.0) * (treads - self._smoothed)
        self._still = self._still + dt if np.abs(self._smoothed).max() < REST_SPEED else 0.0
        self._rested = self.resting or (self._rested and dt > 0)
        self._watched, self._blind = self._watched + max(dt, 1e-9), 0.0
        self._sure = hold.efforts if self._rested else self._sure
        brake = self._brake
        rolling = brake.rolling(treads, dt, self.lag)
        rolling = treads if self._rested else rolling
        if not self._rested and (rolls_back := brake.turned & (treads * self._climbing < 0)).any():
            hold.efforts = np.where(rolls_back, self._climbing, hold.efforts)
            self._climbing = self._climbing * ~rolls_back
        fade = brake.time_constant(self.lag)
        left = treads if self._rested else self._beyond_expected(rolling, dt, fade)
        if hold.update(left, self._still, dt, fade):
            self._still = 0.0
        efforts = clamp(
            hold.efforts + brake.efforts(rolling, hold.efforts, self.lag), self._strongest
        )
        # Nor may the hold spin one.
        efforts[brake.thrown & (rolling != treads) & (efforts * treads > 0)] = 0.0
        # Only a brake that works throws a wheel, or brings it back twice.
        presumed = self.wiring_proven or brake.swings > 1 or bool(brake.thrown.any())
        checked = treads if self.wiring_suspect else self._smoothed
        self._wiring.update(checked, efforts * (not hold.released), dt, presumed=presumed)
        if self.failed and not self._wiring.failed:
            self._hold = Hold(0 * treads, self._strongest)
        self.failed = self._wiring.failed
        return None if self.failed or hold.released else efforts

    def _beyond_expected(self, speeds: Array, dt: float, fade: float) -> Array:
        """Return what is left of the speeds beyond where braking should have brought them."""
        speed = float(np.abs(speeds).max())
        slowing = min(self._guaranteed / fade + REST_SPEED, guaranteed_deceleration(self._settings))
        self._guaranteed = max(self._guaranteed - dt * LEAST_EFFECT * slowing, 0.0)
        self._slowest = max(min(self._slowest - dt * LEAST_EFFECT * slowing, speed), 0.0)
        if self._watched <= self.lag:  # Until then, earlier commands act.
            self._guaranteed = self._slowest = speed
        # Wheels that have locked say nothing of the robot's speed.
        expected = self._guaranteed if self._brake.thrown.any() else self._slowest
        return speeds * (1 - expected / speed if speed > expected else 0.0)

    def _guessed(self, hold: Hold, treads: Array, dt: float) -> Array | None:
        """Brake against guessed speeds, and keep a hold that is known to be right."""
        self._blind += dt
        self._wiring.skip()
        if self._blind > _SHORT_GAP or not self._watched:
            hold.efforts, self._watched = self._sure, 0.0
            self._brake.skip()
        slow = self._rested or np.abs(treads).max() < _BLIND_REST_SPEED
        self._still = self._still + dt if slow else 0.0
        self._rested = self.resting
        if self.failed or self._blind > LONGEST_BLIND or (self._rested and not hold.efforts.any()):
            return None
        sure = self._settings.safety.min_friction * GRAVITY
        braking = clamp(treads / self._brake.time_constant(self.lag), sure)
        return hold.efforts - braking * (not self._rested)


def stopping_for(settings: Settings) -> Stopping:
    """Return the way to stop that suits `command.interface`."""
    return (TorqueStopping if settings.command.takes_torque else VelocityStopping)(settings)
