"""Stopping from wheel speeds alone. It uses nothing learned, so the watchdog shares it."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from ferro_learn_ros.core.messages import Array, Numbers
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings

REST_SPEED = 0.02
"""m/s of tread below which a wheel counts as still."""

# The dry part fades out as if the robot had this time constant, s. Abrupt, it would chatter.
_FADE_TIME = 0.08

_VISCOUS_SHARE = 0.12
"""Of the gain that would stop a free wheel within one lag. Wheels may be lighter than guessed,
and their readings later."""

_MOST_LEAD, WIDEST_DEAD_BAND = 1.3, 0.1
"""A command beyond this multiple of the wheels' speed, plus these m/s, still speeds them up."""


def sure_deceleration(settings: Settings) -> float:
    """Return the m/s² that `safety.min_friction` promises in any direction."""
    # Along a diagonal, two of four mecanum wheels run free on their rollers.
    share = 0.5 if settings.robot.drive == "mecanum" else 1.0
    return share * settings.safety.min_friction * GRAVITY


def unlocked(wheel_speeds: Array, ground: Array) -> Array:
    """Return the speeds to brake against. `ground` has the sign in which each wheel should roll.

    On ice the brake can throw a light wheel into reverse, where it already gives all its grip.
    Braking that spin would push the robot on, so such a wheel counts as still.
    """
    return np.where(wheel_speeds * ground < 0, 0.0, wheel_speeds)


class Stop(ABC):
    """A way to bring the robot to rest. Wheel speeds are in rad/s, and NaN when unknown."""

    def __init__(self, settings: Settings) -> None:
        self._radius = settings.robot.wheel_radius
        self._deceleration = settings.safety.min_friction * GRAVITY

    @abstractmethod
    def command(self, wheel_speeds: Numbers, last: Array, dt: float) -> Array:
        """Return the command to send `dt` after `last`."""

    def tread(self, command: Array) -> float:  # noqa: ARG002
        """Return the m/s that a command asks of the fastest wheel. A torque asks for none."""
        return 0.0


class Brake(Stop):
    """Opposes each wheel's motion with a dry and a viscous torque.

    The dry torque gives the deceleration that `safety.min_friction` promises. The viscous torque
    brakes harder at speed, and is weak enough to stay stable on a wheel with no grip at all.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        robot, deceleration = settings.robot, self._deceleration
        lag = settings.command_delay + 2 / settings.control.rate
        self._limit = robot.max_torque or 0.0
        self._dry = robot.mass_guess * deceleration * robot.wheel_radius / len(robot.wheel_names)
        self._fade_speed = deceleration * max(_FADE_TIME, 2 * lag) / robot.wheel_radius
        self._viscous = _VISCOUS_SHARE * robot.wheel_inertia_guess / lag

    def command(self, wheel_speeds: Numbers, last: Array, dt: float) -> Array:  # noqa: ARG002
        """Return the braking torques, whatever was sent before."""
        return self.torques(wheel_speeds)

    def torques(self, wheel_speeds: Numbers) -> Array:
        """Return N·m for speeds in rad/s, in the same order. An unknown speed gets no torque."""
        speeds = np.nan_to_num(np.asarray(wheel_speeds, dtype=float), posinf=0.0, neginf=0.0)
        dry = self._dry * np.clip(speeds / self._fade_speed, -1, 1)
        torques: Array = -np.clip(dry + self._viscous * speeds, -self._limit, self._limit)
        return torques


class Ramp(Stop):
    """Takes a velocity command down to zero, as quickly as `safety.min_friction` allows.

    It is scaled whole, so the robot stays on its curve. A sudden zero would lock the wheels.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        steered = settings.command.interface == "ackermann"
        self._treads = np.array([1, 0] if steered else [1, 1, settings.robot.wheel_separation / 2])
        """m/s that each part of a command adds to the fastest tread."""

    def command(self, wheel_speeds: Numbers, last: Array, dt: float) -> Array:
        """Return `last`, slowed down. It needs no wheel speeds."""
        last = np.nan_to_num(last, posinf=0.0, neginf=0.0)
        speed = self.tread(last)
        useful = _MOST_LEAD * self._radius * np.abs(wheel_speeds).max() + WIDEST_DEAD_BAND
        slower = min(speed - self._deceleration * dt, float(useful))  # a NaN `useful` never wins
        return self.scaled(last, slower / speed if slower > 0 else 0.0)

    def tread(self, command: Array) -> float:
        """Return the m/s that a command asks of the fastest wheel."""
        return float(self._treads @ np.abs(command))

    def scaled(self, command: Array, share: float) -> Array:
        """Return the command for the same curve at a share of the speed."""
        return np.where(self._treads > 0, share * command, command)


def stop_for(settings: Settings) -> Stop:
    """Return the way to stop that suits `command.interface`."""
    return Brake(settings) if settings.command.takes_torque else Ramp(settings)
