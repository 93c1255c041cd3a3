"""The safety filter for velocity commands. Like the one for torques, it uses nothing learned."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.safety.brake import REST_SPEED, Ramp, sure_deceleration
from ferro_learn_ros.control.safety.geofence import Geofence
from ferro_learn_ros.control.safety.torque_filter import MARGIN
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import VelocityBase
from ferro_learn_ros.templates.vehicle import TWIST, WHEELS

_RESPONSE_TIME = 0.5
"""s that the base's delay and lag may add up to, unless `command.delay` says more."""
_BRAKING_SHARE = 0.7
"""Of the promised deceleration. The rest covers a base that drives faster than it is told."""
_EXCESS_TIME = 1.0
"""s over which that excess is averaged: long against any base's lag, or it would oscillate."""
_LEAST_ASKED, _LEAST_ANSWER, _ANSWER_TIME = 0.12, 0.1, 2.0
"""A base that is asked for this many m/s of tread must give this share of it within these s."""
_BISECTIONS = 6

NO_ANSWER = (
    "the wheels do not answer the commands. Check that the motors are on, the encoders work, and "
    "the wheels' names and robot.reversed_wheels are right"
)


class VelocityFilter:
    """Limits speed and yaw rate, and keeps a ramp down inside the boundaries possible."""

    def __init__(self, settings: Settings) -> None:
        base, safety = VelocityBase(settings.robot, None, {}), settings.safety
        vehicle = base.vehicle
        asked = vehicle.drive.obey(base.command, lambda speed: speed, vehicle.p)
        self._asked = Kernel(vehicle.function("asked", [base.command, vehicle.values], [asked]))
        spins = vehicle.drive.treads(asked, vehicle.p) / vehicle.p["wheel_radius"]
        self._spins = Kernel(vehicle.function("spins", [base.command, vehicle.values], [spins]))
        self._least_spin = _LEAST_ASKED / settings.robot.wheel_radius
        self._unanswered = 0.0
        self._drawn = base.system.values()
        self._ramp = Ramp(settings)
        self._boundaries = Geofence(safety) if safety.bounded else None
        self._deceleration = _BRAKING_SHARE * sure_deceleration(settings)
        self._last = np.zeros(len(base.system.inputs))
        self._excess = np.zeros(2)
        self.measured: float | None = None
        """The time of the last measurement."""

    @property
    def objection(self) -> str | None:
        """Why driving on is unsafe, if so: feedback would only ask for ever more."""
        return NO_ANSWER if self._unanswered > _ANSWER_TIME else None

    def reset(self) -> None:
        """Forget the motion so far."""
        self._last = np.zeros_like(self._last)
        self._excess, self.measured, self._unanswered = np.zeros(2), None, 0.0

    def measure(self, time: float, state: Array, command: Array) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""
        last, self.measured = self.measured, time
        if last is not None and not math.isnan(command[0]):
            excess = _sizes(state[TWIST]) - _sizes(self._twist(command))
            self._excess += blend(time - last, _EXCESS_TIME) * (excess - self._excess)
            (spins,) = self._spins(command, self._drawn)
            asked = np.abs(spins).max() > self._least_spin
            deaf = asked and spins @ state[WHEELS] < _LEAST_ANSWER * (spins @ spins)
            self._unanswered = self._unanswered + time - last if deaf else 0.0

    def apply(
        self,
        command: Array,
        state: Array,
        lag: float,
        _pending: Array,
        dt: float,
        settings: Settings,
    ) -> Array:
        """Return `command` itself if it is safe, and else the nearest that is."""
        limits = np.array([settings.safety.max_speed, settings.safety.max_yaw_rate])
        allowed = limits - np.clip(self._excess, 0, limits / 2)
        overshoot = float((_sizes(self._twist(command)) / allowed).max())
        if overshoot > 1 + 1e-9:
            command = self._ramp.scaled(command, 1 / overshoot)
        if self._boundaries is not None:
            response = max(lag, _RESPONSE_TIME, settings.command_delay)
            stop = self._ramp.command(state[WHEELS], self._last, dt)
            command = self._keep_inside(self._boundaries, command, stop, state, response)
        self._last = command
        return command

    def _twist(self, command: Array) -> Array:
        return self._asked(command, self._drawn)[0]

    def _keep_inside(
        self, boundaries: Geofence, command: Array, stop: Array, state: Array, response: float
    ) -> Array:
        position, yaw = state[:2], float(state[2])
        clearances = boundaries.clearances(position)
        # A robot that is already too near may still move away.
        needed = np.minimum(clearances, MARGIN) - 1e-9
        moving = [state[TWIST].tolist()] if _sizes(state[TWIST]).max() > REST_SPEED else []

        def is_safe(command: Array) -> bool:
            twists = [self._twist(command).tolist(), *moving]
            yaw_rate = max(abs(twist[2]) for twist in twists)
            for vx, vy, _ in twists:
                speed = math.hypot(vx, vy)
                # The ramp slows the fastest wheel, so in a turn it takes longer.
                time = response + max(speed, self._ramp.tread(command)) / self._deceleration / 2
                if speed * time + MARGIN < clearances.min():
                    continue
                course = yaw + math.atan2(vy, vx)
                room = boundaries.after_stop(position, course, speed * time, yaw_rate * time)
                if (room < needed).any():
                    return False
            return True

        if is_safe(command):
            return command
        # Give up the speed first, and the turn, which is a command's last part, only if need be.
        turning = np.append(stop[:-1], command[-1])
        unsafe, safe = (command, turning) if is_safe(turning) else (turning, stop)
        for _ in range(_BISECTIONS):
            middle = (unsafe + safe) / 2
            unsafe, safe = (unsafe, middle) if is_safe(middle) else (middle, safe)
        return safe


def _sizes(twist: Array) -> Array:
    """Return the speed and the size of the yaw rate."""
    return np.array([math.hypot(twist[0], twist[1]), abs(twist[2])])
