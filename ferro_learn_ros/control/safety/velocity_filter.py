"""The safety filter for velocity commands. Like the one for torques, it uses nothing learned."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.safety.base_gain import WIDEST_DEAD_BAND, BaseGain
from ferro_learn_ros.control.safety.brake import REST_SPEED, guaranteed_deceleration
from ferro_learn_ros.control.safety.geofence import MARGIN, Geofence
from ferro_learn_ros.control.safety.safety_filter import Limits, SafetyFilter
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.templates.vehicle import TWIST, WHEELS

_RESPONSE_TIME = 0.5
"""s that the base's delay and lag may add up to, unless `command.delay` says more."""
_BRAKING_SHARE = 0.7
"""Of the guaranteed deceleration. The rest covers a base that drives faster than it is told."""
_UNTRIED_TIME, _FIRST_BOOST = 1.5, 0.15
"""s of its first motion, for which a base gets no more than it has shown to be safe,
and these m/s while the asked speed rises."""
_SPEED_MARGIN = 0.97
"""The share of the allowed speed that is aimed for, as the gain is known only from above."""
_BOOST_TIME = 0.4
"""s for which a command may run ahead of a rise in the speed that is asked, by as much again."""
_PROBING_SPEED = WIDEST_DEAD_BAND + 0.03
"""m/s, the least at which every base moves again once it is let go."""
_PROBE_PERIOD, _PROBE_PAUSE = 0.9, 0.6
"""s. It gets that speed once in each period, after a pause."""
_LEANING_SPEED = 0.055
"""m/s in that pause. It hardly winds up, and still counts as pushing, and so as stuck."""
_SCRUB_SHARE = 0.1
"""Of the treads' speed in a turn, that tyres which scrub may lose going forwards."""
_LEAST_ASKED, _LEAST_RESPONSE, _RESPONSE_TIMEOUT = 0.12, 0.1, 2.0
"""Wheels that turn at this many m/s must do this share of that as they are told, within these s."""

NO_RESPONSE = (
    "the wheels do not answer the commands as they should. Check that the encoders work, and that "
    "the wheels' names and robot.reversed_wheels are right"
)


class VelocityFilter(SafetyFilter):
    """Limits speed and yaw rate, and keeps a stop inside the boundaries possible."""

    def __init__(self, settings: Settings) -> None:
        base = base_of(settings.robot, "twist")
        vehicle, steered = base.vehicle, bool(base.vehicle.drive.turning_radius)
        asked = vehicle.drive.obey(base.command, lambda speed: speed, vehicle.p)
        treads = vehicle.drive.treads(asked, vehicle.p)
        self._asked = Kernel(
            dense_function("asked", [base.command, vehicle.values], [asked, treads])
        )
        self._nominal, self._radius = base.system.values(), settings.robot.wheel_radius
        self._lever, self._scrubs = vehicle.size / 2, vehicle.drive.scrubs
        self._forward = np.array([True, False] if steered else [True, True, False])
        self._moving = self._forward | (not steered)
        """The parts of a command that make the robot go forward, and those that move it at all."""
        self._geofence = Geofence(settings.safety) if settings.safety.bounded else None
        self._deceleration = _BRAKING_SHARE * guaranteed_deceleration(settings)
        self._speed_gain, self._turn_gain = BaseGain(), BaseGain()
        self._driven = 0.0
        self.reset()

    @property
    def stop_reason(self) -> str | None:
        """Why driving on is unsafe, if so."""
        return NO_RESPONSE if self._unresponsive_for > _RESPONSE_TIMEOUT else None

    def reset(self) -> None:
        """Forget the motion so far."""
        super().reset()
        self._speed_gain.reset()
        self._turn_gain.reset()
        self._unresponsive_for = self._earlier_top = self._stopped_for = 0.0

    def measure(self, time: float, state: Array, command: Array) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""
        last, self.measured = self.measured, time
        if last is not None and not math.isnan(command[0]):
            asked, treads = self._asked(command, self._nominal)[1], self._radius * state[WHEELS]
            turning = min(np.abs(asked).max(), np.abs(treads).max()) > _LEAST_ASKED
            wrong = turning and asked @ treads < _LEAST_RESPONSE * math.sqrt(
                (asked @ asked) * (treads @ treads)
            )
            self._unresponsive_for = self._unresponsive_for + time - last if wrong else 0.0

    def apply(self, command: Array, state: Array, _pending: Array, limits: Limits) -> Array:
        """Return `command` itself if it is safe, and else the nearest that is."""
        safety, (speed, turn) = limits.safety, self._sizes(self._twist(command))
        # The base's wheel loops wind up while it is stopped dead, and add that to the command.
        self._stopped_for = (self._stopped_for + limits.dt) * limits.stopped_dead
        scrubbing = self._scrubs and turn > speed  # Only winding up overcomes that.
        if limits.stopped_dead and not scrubbing and (tread := max(speed, turn)) > _PROBING_SPEED:
            pausing = self._stopped_for % _PROBE_PERIOD < _PROBE_PAUSE
            probing = _LEANING_SPEED if pausing else _PROBING_SPEED
            command = np.where(self._moving, command * probing / tread, command)
            speed, turn = self._sizes(self._twist(command))
        if speed > (most := self._most_for(limits, turn)):
            command = np.where(self._forward, command * most / speed, command)
            speed, turn = self._sizes(self._twist(command))
        fastest, sharpest = safety.max_speed, self._lever * safety.max_yaw_rate
        excess = max(
            speed / min(fastest, self._speed_gain.not_beyond(fastest)),
            turn / min(sharpest, self._turn_gain.not_beyond(sharpest)),
        )
        if excess > 1 + 1e-9:  # Scaled whole, it keeps its curve.
            command = np.where(self._moving, command / excess, command)
        self.fenced = False
        if self._geofence is not None:
            inside = self._keep_inside(self._geofence, command, state, limits)
            command, self.fenced = inside, inside is not command
        (speed, turn), made = self._sizes(self._twist(command)), self._sizes(state[TWIST])
        self._speed_gain.add(speed, made[0], limits.dt, held=limits.held)
        self._turn_gain.add(turn, made[1], limits.dt, held=limits.held)
        self._driven += limits.dt * (made[0] > REST_SPEED or speed > REST_SPEED)
        return command

    def _most_for(self, limits: Limits, turn: float) -> float:
        """Return the speed that may be sent, so that the robot keeps to the one that was asked."""
        top = (
            min(_SPEED_MARGIN * limits.speed, limits.safety.max_speed)
            + _SCRUB_SHARE * turn * self._scrubs
        )
        self._earlier_top += blend(limits.dt, _BOOST_TIME) * (top - self._earlier_top)
        gain, boost = self._speed_gain, max(top - self._earlier_top, 0.0)
        if self._driven < _UNTRIED_TIME:
            return gain.not_beyond(top) + min(boost, _FIRST_BOOST)
        return gain.enough_for(top) + boost

    def _twist(self, command: Array) -> Array:
        return self._asked(command, self._nominal)[0]

    def _sizes(self, twist: Array) -> tuple[float, float]:
        """Return the speed, and the turn's speed at the treads."""
        vx, vy, yaw_rate = twist.tolist()
        return math.hypot(vx, vy), self._lever * abs(yaw_rate)

    def _keep_inside(
        self, geofence: Geofence, command: Array, state: Array, limits: Limits
    ) -> Array:
        response = max(limits.lag, _RESPONSE_TIME)
        # A robot that is already too near may still move away.
        needed = np.minimum(geofence.clearances(state[:2]), MARGIN) - 1e-9
        moving = [state[TWIST]] if max(self._sizes(state[TWIST])) > REST_SPEED else []

        def is_safe(command: Array) -> bool:
            twists = [each.tolist() for each in (self._twist(command), *moving)]
            yaw_rate = max(abs(twist[2]) for twist in twists)
            return all(
                geofence.can_stop(state, (vx, vy, yaw_rate), response, self._deceleration, needed)
                for vx, vy, _ in twists
            )

        if is_safe(command):
            return command
        # Give up the speed first, and the turn only if need be.
        turning, stop = command * ~self._forward, command * ~self._moving
        if is_safe(turning):
            return self._nearest_safe(command, turning, is_safe)
        return self._nearest_safe(turning, stop, is_safe)
