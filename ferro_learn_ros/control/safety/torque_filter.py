"""The safety filter. Every command passes it, and it uses nothing that was learned.

docs/safety.md gives the argument and its assumptions.
"""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.control.safety.brake import Brake, sure_deceleration, unlocked
from ferro_learn_ros.control.safety.geofence import Geofence
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.core.settings import SafetySettings, Settings
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY, WHEELS, Vehicle

MARGIN = 0.08
"""m kept from a boundary. Half is for the pose's error, and half leaves room to turn round."""
_CREEP = 0.002
"""m of stopping distance that noise in the speed of a robot at rest may show."""
_BRAKING_SHARE = 0.6
"""Of the promised deceleration. The rest covers a robot that is heavier than stated."""
_HEADROOM, _YAW_HEADROOM = 1.005, 1.015
"""The barriers stand at these multiples of the limits, so that driving at a limit is safe."""
_BEYOND, _YAW_BEYOND = 1.02, 1.03
"""A robot at these has slipped past. The rest of 5% is left for the error in its estimate."""
_SPEED_NOISE = 0.01
"""m/s by which that estimate may always be beyond the limit."""
_YAW_SPUN = 1.06
"""At this multiple of the yaw rate's limit, it is braked."""
_MOST_SPIN = 0.5
"""m/s by which the wheels may spin beyond the speed limit."""
_APPROACH_RATE = 10.0
"""1/s. The gap to a speed limit may close no faster than this."""
_RESISTANCE_TIME = 0.08
"""s over which the acceleration that the torques do not explain is averaged."""
_RISE_TIME = 0.02
"""s over which the body's own acceleration is averaged."""
_LOOK_AHEAD = 0.1
"""s, beyond the delay, for which a command is taken to act before the brake could."""
_BISECTIONS = 6


class SafetyFilter:
    """Limits speed and yaw rate, and keeps a stop inside the boundaries possible."""

    objection: str | None = None
    """Torque that moves nothing is a robot that is stuck, and no reason to stop."""

    def __init__(self, settings: Settings) -> None:
        vehicle, safety = Vehicle(settings.robot), settings.safety
        rolling = vehicle.rolling_directions()
        momentum = rolling.T @ ca.diag(vehicle.inertia)
        inverse = ca.inv(momentum @ rolling)
        spins = rolling[3:, :]
        maps = ca.Function("maps", [vehicle.values], [inverse @ momentum, inverse @ spins.T, spins])
        settled, response, spins = (each.full() for each in maps(vehicle.system.values()))
        self._rolling: Array = spins @ ca.evalf(vehicle.drive.directions).full().T
        """Twist -> the speeds of wheels that roll with it."""
        self._settled: Array = settled
        """Velocity -> the speed and yaw rate at which body and wheels would roll together."""
        self._response: Array = response
        """Torques -> how fast those two change. It holds whether or not the tyres slip."""
        self._correction = np.linalg.pinv(response)

        self._brake = Brake(settings)
        self._boundaries = Geofence(safety) if safety.bounded else None
        self._max_torque = settings.robot.max_torque or 0.0
        strongest = float(response[0].sum()) * self._max_torque
        self._deceleration = _BRAKING_SHARE * min(sure_deceleration(settings), strongest)
        self.reset()

    def reset(self) -> None:
        """Forget the motion so far."""
        self.measured: float | None = None
        """The time of the last measurement."""
        # Lists, one entry a direction: on so few numbers, arrays cost several times more.
        self._motion = self._resistance = [0.0] * len(self._response)
        self._speed = self._turn = self._speed_rise = self._turn_rise = 0.0

    def measure(self, time: float, state: Array, torques: Array) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""
        motion = (self._settled @ state[VELOCITY]).tolist()
        vx, vy, yaw_rate = state[TWIST].tolist()
        speed, turn = math.hypot(vx, vy), abs(yaw_rate)
        if self.measured is not None and (dt := time - self.measured) > 0:
            share = blend(dt, _RISE_TIME)
            self._speed_rise += share * ((speed - self._speed) / dt - self._speed_rise)
            self._turn_rise += share * ((turn - self._turn) / dt - self._turn_rise)
            if not math.isnan(torques[0]):
                share, expected = blend(dt, _RESISTANCE_TIME), self._acceleration(torques)
                rows = zip(self._resistance, motion, self._motion, expected, strict=True)
                self._resistance = [r + share * ((new - old) / dt - a) for r, new, old, a in rows]
        self.measured, self._motion, self._speed, self._turn = time, motion, speed, turn

    def apply(
        self,
        torques: Array,
        state: Array,
        lag: float,
        pending: Array,
        _dt: float,
        settings: Settings,
    ) -> Array:
        """Return `torques` itself if they are safe, and else the nearest that are.

        `state` is the last one measured, which `pending` torques drive for `lag` before these act.
        """
        safety, (vx, vy, yaw_rate, *spins) = settings.safety, state[VELOCITY].tolist()
        if self._slips_past(safety, lag, settings.robot.wheel_radius * sum(spins) / len(spins)):
            return self._braking(state)
        top = (_HEADROOM * safety.max_speed) ** 2
        forward, sideways = (math.sqrt(max(top - other**2, 0.0)) for other in (vy, vx))
        limits, body = (forward, _YAW_HEADROOM * safety.max_yaw_rate, sideways), (vx, yaw_rate, vy)
        rate = min(_APPROACH_RATE, 0.4 / (lag + 1e-3))
        coming, wanted = self._acceleration(pending), self._acceleration(torques)
        if self._turn > _YAW_BEYOND * safety.max_yaw_rate and yaw_rate * self._resistance[1] < 0:
            wanted[1] -= self._resistance[1]  # It has not held the turn back, so count on none.
        motion, changes = [], []
        for i, settled in enumerate(self._motion):
            # On slipping wheels the body may be ahead of that, so the nearer to a limit counts.
            ahead = lag * coming[i]
            least = -rate * (limits[i] + min(settled, body[i]) + ahead)
            most = rate * (limits[i] - max(settled, body[i]) - ahead)
            changes.append(min(max(wanted[i], least), most) - wanted[i])
            motion.append(settled + ahead)
        if any(changes):
            torques = self._within_motors(torques + self._correction @ changes)
        if self._boundaries is None or self._is_clear(
            self._boundaries, torques, state, motion, lag
        ):
            return torques
        return self._keep_inside(self._boundaries, torques, state, motion, lag)

    def _slips_past(self, safety: SafetySettings, lag: float, treads: float) -> bool:
        """Say whether the robot is getting past a limit in spite of its barrier.

        It may slide sideways, or a spinning wheel may take up the torque that was to slow it.
        """
        wait = min(lag + _RISE_TIME, 1 / _APPROACH_RATE)
        fastest = max(_BEYOND * safety.max_speed, safety.max_speed + _SPEED_NOISE)
        return (
            self._speed + wait * max(self._speed_rise, 0.0) > fastest
            or self._turn + wait * max(self._turn_rise, 0.0) > _YAW_SPUN * safety.max_yaw_rate
            # The body cannot outrun its wheels, so this holds even if its estimated speed is wrong.
            or abs(treads) > safety.max_speed + _MOST_SPIN
        )

    def _is_clear(
        self, boundaries: Geofence, torques: Array, state: Array, motion: list[float], lag: float
    ) -> bool:
        """Say whether every boundary is too far off to matter, in whatever direction."""
        speed, _, *side = self._after(motion, torques)
        fastest = max(self._speed, math.hypot(speed, side[0] if side else state[4]))
        reach = fastest * (2 * lag + _LOOK_AHEAD + fastest / self._deceleration / 2)
        return boundaries.all_beyond(state[:2], reach + MARGIN)

    def _after(self, motion: list[float], torques: Array) -> list[float]:
        rows = zip(motion, self._acceleration(torques), strict=True)
        return [speed + _LOOK_AHEAD * acceleration for speed, acceleration in rows]

    def _braking(self, state: Array) -> Array:
        return self._brake.torques(unlocked(state[WHEELS], self._rolling @ state[TWIST]))

    def _acceleration(self, torques: Array) -> list[float]:
        rows = zip((self._response @ torques).tolist(), self._resistance, strict=True)
        return [pushed + resisted for pushed, resisted in rows]

    def _within_motors(self, torques: Array) -> Array:
        """Scale torques down together, as clipping one would change what the others do."""
        return torques * min(1.0, self._max_torque / (float(np.abs(torques).max()) + 1e-12))

    def _keep_inside(
        self, boundaries: Geofence, torques: Array, state: Array, motion: list[float], lag: float
    ) -> Array:
        position, (yaw, vx, vy, yaw_rate) = state[:2], state[2:6].tolist()
        clearances = boundaries.clearances(position)
        # A robot that is already too near may still move away.
        outer, inner = (np.minimum(clearances - 1e-9, each) for each in (MARGIN, MARGIN / 2))

        def can_stop(speed: float, side: float, turn: float, wait: float, least: Array) -> bool:
            """Say whether a stop that begins after `wait` keeps the `least` clearances."""
            fastest = math.hypot(speed, side)
            stopping = fastest / self._deceleration
            reach = max(fastest, abs(vx)) * wait + fastest * stopping / 2
            veer = max(abs(yaw_rate), abs(turn)) * (wait + stopping / 2)
            left = boundaries.after_stop(position, yaw + math.atan2(side, speed), reach, veer)
            return bool((left >= least).all())

        def is_safe(command: Array, least: Array) -> bool:
            speed, turn, *side = self._after(motion, command)
            return can_stop(speed, side[0] if side else vy, turn, lag + _LOOK_AHEAD, least)

        # The guarantee rests on this test of the measured state. The rest only makes it gentle.
        if not can_stop(vx, vy, yaw_rate, 2 * lag, inner - _CREEP):
            return self._braking(state)
        if is_safe(torques, outer):
            return torques
        # Give up the forward push first, and the turn only if that is not enough.
        brake = self._braking(state)
        turning = torques + self._correction[:, ::2] @ (self._response[::2] @ (brake - torques))
        turning = self._within_motors(turning)
        may_turn = is_safe(turning, inner)
        unsafe, safe, least = (torques, turning, outer) if may_turn else (turning, brake, inner)
        for _ in range(_BISECTIONS):
            middle = (unsafe + safe) / 2
            unsafe, safe = (unsafe, middle) if is_safe(middle, least) else (middle, safe)
        return safe
