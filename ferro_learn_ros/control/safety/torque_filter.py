"""The safety filter for torques."""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.control.safety.brake import guaranteed_deceleration, time_constant, unlocked
from ferro_learn_ros.control.safety.geofence import MARGIN, Geofence
from ferro_learn_ros.control.safety.safety_filter import Limits, SafetyFilter
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend, clamp
from ferro_learn_ros.core.settings import SafetySettings, Settings
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY, WHEELS

_CREEP = 0.002
"""m of stopping distance that noise in the speed of a robot at rest may show."""
_BRAKING_SHARE = 0.6
"""Of the guaranteed deceleration. The rest covers a robot that is heavier than stated."""
_HEADROOM, _YAW_HEADROOM = 1.005, 1.015
"""The barriers stand at these multiples of the limits, so that driving at a limit is safe."""
_BEYOND, _YAW_BEYOND = 1.02, 1.03
"""A robot at these has slipped past. The rest of 5% is left for the error in its estimate."""
_SPEED_NOISE = 0.01
"""m/s by which that estimate may always be beyond the limit."""
_YAW_SPUN = 1.04
"""At this multiple of the yaw rate's limit, it is braked."""
_MOST_RISE = 0.2
"""The share of itself that the yaw rate is expected to gain, at most. Stick-slip looks like
more."""
_MOST_SPIN = 0.5
"""m/s by which the wheels may spin beyond the speed limit."""
_APPROACH_RATE = 10.0
"""1/s. The gap to a speed limit may close no faster than this."""
_RESISTANCE_TIME = 0.08
"""s over which the acceleration that the torques do not explain is averaged."""
_RISE_TIME = 0.02
"""s over which the body's own acceleration is averaged."""
_FADING = 1.5
"""The multiple of the lag that is allowed for near a boundary, as the brake fades before rest."""
_LOOK_AHEAD = 0.1
"""s, beyond the delay, for which a command is taken to act before the brake could."""
_VISCOUS_SHARE = 0.12
"""Of the gain that would stop a free wheel within one lag, with which a spinning one is braked."""


class TorqueFilter(SafetyFilter):
    """Limits speed and yaw rate, and keeps a stop inside the boundaries possible."""

    def __init__(self, settings: Settings) -> None:
        vehicle, safety = base_of(settings.robot, "effort").vehicle, settings.safety
        settled, response, spins = vehicle.rolling_maps()
        self._rolling: Array = spins @ ca.evalf(vehicle.drive.directions).full().T
        """Twist -> the speeds of wheels that roll with it."""
        self._settled: Array = settled
        """Velocity -> the speed and yaw rate at which body and wheels would roll together."""
        self._response: Array = response
        """Torques -> how fast those two change. It holds whether or not the tyres slip."""
        self._correction = np.linalg.pinv(response)

        self._robot, self._unit = settings.robot, settings.robot.unit_torque
        self._geofence = Geofence(safety) if safety.bounded else None
        self._max_torque = settings.robot.max_torque or 0.0
        strongest = float(response[0].sum()) * self._max_torque
        self._deceleration = _BRAKING_SHARE * min(guaranteed_deceleration(settings), strongest)
        self.reset()

    def reset(self) -> None:
        """Forget the motion so far."""
        super().reset()
        self._allowed, self._lag = math.inf, 0.0
        # Lists, one entry a direction: on so few numbers, arrays cost several times more.
        self._motion = self._resistance = [0.0] * len(self._response)
        self._speed = self._turn = self._speed_rise = self._turn_rise = 0.0

    def measure(self, time: float, state: Array, torques: Array) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""
        motion = self._settled.dot(state[VELOCITY]).tolist()
        vx, vy, yaw_rate = state[TWIST].tolist()
        speed, turn = math.hypot(vx, vy), abs(yaw_rate)
        if self.measured is not None and (dt := time - self.measured) > 0:
            share = blend(dt, _RISE_TIME)
            self._speed_rise += share * ((speed - self._speed) / dt - self._speed_rise)
            self._turn_rise += share * ((turn - self._turn) / dt - self._turn_rise)
            if not math.isnan(torques[0]):
                share, expected = (
                    blend(dt, max(_RESISTANCE_TIME, time_constant(self._lag))),
                    self._acceleration(torques),
                )
                rows = zip(self._resistance, motion, self._motion, expected, strict=True)
                self._resistance = [r + share * ((new - old) / dt - a) for r, new, old, a in rows]
        self.measured, self._motion, self._speed, self._turn = time, motion, speed, turn

    def apply(self, torques: Array, state: Array, pending: Array, limits: Limits) -> Array:
        """Return `torques` itself if they are safe, and else the nearest that are."""
        safety, lag, (vx, vy, yaw_rate, *spins) = (
            limits.safety,
            limits.lag,
            state[VELOCITY].tolist(),
        )
        self.fenced, self._lag = False, lag
        if self._slips_past(safety, lag, self._robot.wheel_radius * sum(spins) / len(spins)):
            return self._braking(state, limits)
        rise = min(max(self._turn_rise, 0.0) / _APPROACH_RATE, _MOST_RISE * self._turn)
        if self._turn + rise > _YAW_SPUN * safety.max_yaw_rate:
            # Tyres that also brake or drive the robot have no grip left to stop its spin.
            straight = self._rolling @ (vx, vy, 0.0)
            torques = self._against(state[WHEELS] - straight, limits)
        # A reference that has slowed down is no reason to brake harder than it does.
        self._allowed = max(limits.speed, min(self._allowed, self._speed))
        top = min(self._allowed, _HEADROOM * safety.max_speed) ** 2
        forward, sideways = (math.sqrt(max(top - other**2, 0.0)) for other in (vy, vx))
        bounds, body = (forward, _YAW_HEADROOM * safety.max_yaw_rate, sideways), (vx, yaw_rate, vy)
        rate = min(_APPROACH_RATE, 0.4 / (lag + 1e-3))
        coming, wanted = self._acceleration(pending), self._acceleration(torques)
        if not self._counts_on_resistance(yaw_rate, wanted[1], safety.max_yaw_rate):
            wanted[1] -= self._resistance[1]
        motion, changes = [], []
        for i, settled in enumerate(self._motion):
            # On slipping wheels the body may be ahead of that, so the nearer to a limit counts.
            ahead = lag * coming[i]
            least = -rate * (bounds[i] + min(settled, body[i]) + ahead)
            most = rate * (bounds[i] - max(settled, body[i]) - ahead)
            changes.append(min(max(wanted[i], least), most) - wanted[i])
            motion.append(settled + ahead)
        if any(changes):
            torques = self._within_motors(torques + self._correction @ changes)
        if self._geofence is None:
            return torques
        inside = self._keep_inside(self._geofence, torques, state, motion, limits)
        self.fenced = inside is not torques
        return inside

    def _counts_on_resistance(self, yaw_rate: float, wanted: float, limit: float) -> bool:
        """Say whether what has lately acted on the turn will go on doing so."""
        resistance = self._resistance[1]
        if (wanted - resistance) * resistance > 0:  # Scrub against the last turn starts no other.
            return yaw_rate * math.copysign(1, resistance) > limit / 2
        return self._turn < _YAW_BEYOND * limit  # Else it has not held the turn back.

    def _slips_past(self, safety: SafetySettings, lag: float, treads: float) -> bool:
        """Say whether the robot is getting past the speed limit in spite of its barrier.

        It may slide sideways, or a spinning wheel may take up the torque that was to slow it.
        """
        wait = min(lag + _RISE_TIME, 1 / _APPROACH_RATE)
        fastest = max(_BEYOND * safety.max_speed, safety.max_speed + _SPEED_NOISE)
        return (
            self._speed + wait * max(self._speed_rise, 0.0) > fastest
            # The body cannot outrun its wheels, so this holds even if its estimated speed is wrong.
            or abs(treads) > safety.max_speed + _MOST_SPIN
        )

    def _after(self, motion: list[float], torques: Array) -> list[float]:
        rows = zip(motion, self._acceleration(torques), strict=True)
        return [speed + _LOOK_AHEAD * acceleration for speed, acceleration in rows]

    def _braking(self, state: Array, limits: Limits) -> Array:
        """Return the torques for the guaranteed deceleration, whatever a slope adds."""
        rolling = self._rolling @ state[TWIST]
        braking = self._against(unlocked(state[WHEELS], rolling), limits)
        if self._robot.wheel_radius * abs(float((state[WHEELS] - rolling).mean())) > _MOST_SPIN / 2:
            return braking  # Wheels that spin have no grip to spare, and would look like a pull.
        # Only the pull along the ground counts: what resists a turn is the tyres' scrub.
        rows = zip(self._resistance, self._motion, (True, False, True), strict=False)
        pull = [each * (along and each * speed > -_CREEP) for each, speed, along in rows]
        return clamp(braking - self._correction @ pull, self._max_torque)

    def _against(self, spins: Array, limits: Limits) -> Array:
        """Return torques that oppose these rad/s, and are stable on a wheel with no grip."""
        lag, sure = limits.lag + 2 * limits.dt, limits.safety.min_friction * GRAVITY
        dry = self._unit * clamp(self._robot.wheel_radius * spins / time_constant(lag), sure)
        viscous = _VISCOUS_SHARE * self._robot.wheel_inertia_guess / lag * spins
        return clamp(-dry - viscous, self._max_torque)

    def _acceleration(self, torques: Array) -> list[float]:
        rows = zip(self._response.dot(torques).tolist(), self._resistance, strict=True)
        return [pushed + resisted for pushed, resisted in rows]

    def _within_motors(self, torques: Array) -> Array:
        """Scale torques down together, as clipping one would change what the others do."""
        return torques * min(1.0, self._max_torque / (float(np.abs(torques).max()) + 1e-12))

    def _keep_inside(
        self, geofence: Geofence, torques: Array, state: Array, motion: list[float], limits: Limits
    ) -> Array:
        (vx, vy, yaw_rate), lag = state[TWIST].tolist(), _FADING * limits.lag
        speed, _, *side = self._after(motion, torques)
        fastest = max(self._speed, math.hypot(speed, side[0] if side else vy))
        reach = fastest * (2 * lag + _LOOK_AHEAD + fastest / self._deceleration / 2)
        if geofence.all_beyond(state[:2], reach + MARGIN):
            return torques
        # A robot that is already too near may still move away.
        clearances = geofence.clearances(state[:2])
        outer, inner = (np.minimum(clearances - 1e-9, each) for each in (MARGIN, MARGIN / 2))

        def is_safe(command: Array, least: Array) -> bool:
            speed, turn, *side = self._after(motion, command)
            twist = speed, side[0] if side else vy, max(abs(yaw_rate), abs(turn))
            # Until the command acts, the robot keeps the speed that it has.
            wait = (lag + _LOOK_AHEAD) * max(1.0, abs(vx) / (math.hypot(*twist[:2]) + 1e-3))
            return geofence.can_stop(state, twist, wait, self._deceleration, least)

        # The guarantee rests on this test of the measured state. The rest only makes it gentle.
        brake, twist = self._braking(state, limits), (vx, vy, yaw_rate)
        if not geofence.can_stop(state, twist, 2 * lag, self._deceleration, inner - _CREEP):
            return brake
        if is_safe(torques, outer):
            return torques
        # Give up the forward push first, and the turn only if that is not enough.
        turning = torques + self._correction[:, ::2] @ (self._response[::2] @ (brake - torques))
        turning = self._within_motors(turning)
        if is_safe(turning, inner):
            return self._nearest_safe(torques, turning, lambda command: is_safe(command, outer))
        return self._nearest_safe(turning, brake, lambda command: is_safe(command, inner))
