"""The safety filter. Every command passes it, and it uses nothing that was learned.

docs/safety.md gives the argument and its assumptions.
"""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.control.barriers import Boundaries
from ferro_learn_ros.control.brake import Brake, sure_deceleration, unlocked
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.core.settings import Settings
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
_MOST_SPIN = 0.5
"""m/s by which the wheels may spin beyond the speed limit."""
_APPROACH_RATE = 10.0
"""1/s. The gap to a speed limit may close no faster than this."""
_RESISTANCE_TIME = 0.08
"""s over which the acceleration that the torques do not explain is averaged."""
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
        self._directions: Array = ca.evalf(vehicle.drive.directions).full().T
        """Twist -> its speed, yaw rate and perhaps sideways speed."""
        self._rolling: Array = spins @ self._directions
        """Twist -> the speeds of wheels that roll with it."""
        self._settled: Array = settled
        """Velocity -> the speed and yaw rate at which body and wheels would roll together."""
        self._response: Array = response
        """Torques -> how fast those two change. It holds whether or not the tyres slip."""
        self._correction = np.linalg.pinv(response)

        self._brake = Brake(settings)
        self._boundaries = Boundaries(safety) if safety.bounded else None
        self._max_torque = settings.robot.max_torque or 0.0
        strongest = float(response[0].sum()) * self._max_torque
        self._deceleration = _BRAKING_SHARE * min(sure_deceleration(settings), strongest)
        self._last: tuple[float, Array] | None = None
        self._resistance = np.zeros(len(self._response))

    def reset(self) -> None:
        """Forget the motion so far."""
        self._last = None
        self._resistance = np.zeros(len(self._response))

    def measure(self, time: float, state: Array, torques: Array) -> None:
        """Take an estimated state, and the mean command since the last one (NaN if unknown)."""
        last, motion = self._last, self._settled @ state[VELOCITY]
        self._last = (time, motion)
        if last is not None and time > last[0] and not math.isnan(torques[0]):
            dt = time - last[0]
            unexplained = (motion - last[1]) / dt - self._response @ torques
            self._resistance += blend(dt, _RESISTANCE_TIME) * (unexplained - self._resistance)

    @property
    def measured(self) -> float | None:
        """The time of the last measurement."""
        return None if self._last is None else self._last[0]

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

        `state` is the measured one, which `pending` torques drive for `lag` before these act.
        """
        safety = settings.safety
        # The body cannot outrun its wheels, so this holds even if the estimated speed is wrong.
        treads = settings.robot.wheel_radius * float(state[WHEELS].sum()) / len(torques)
        # Sliding sideways, less forward torque does not slow the robot; only braking does.
        fastest = max(_BEYOND * safety.max_speed, safety.max_speed + _SPEED_NOISE)
        sliding = math.hypot(state[3], state[4]) > fastest
        if sliding or abs(treads) > safety.max_speed + _MOST_SPIN:
            return self._braking(state)
        settled = self._settled @ state[VELOCITY]
        motion = settled + lag * self._acceleration(pending)
        forward = math.sqrt(max((_HEADROOM * safety.max_speed) ** 2 - state[4] ** 2, 0.0))
        sideways = math.sqrt(max((_HEADROOM * safety.max_speed) ** 2 - state[3] ** 2, 0.0))
        limits = np.array([forward, _YAW_HEADROOM * safety.max_yaw_rate, sideways][: len(motion)])
        rate = min(_APPROACH_RATE, 0.4 / (lag + 1e-3))
        # On slipping wheels the body may be ahead of that motion, so the nearer to a limit counts.
        body = motion + self._directions @ state[TWIST] - settled
        lowest, highest = np.minimum(motion, body), np.maximum(motion, body)
        wanted = self._acceleration(torques)
        if abs(state[5]) > _YAW_BEYOND * safety.max_yaw_rate and state[5] * self._resistance[1] < 0:
            wanted[1] -= self._resistance[1]  # It has not held the turn back, so count on none.
        allowed = np.minimum(
            np.maximum(wanted, -rate * (limits + lowest)), rate * (limits - highest)
        )
        if (allowed != wanted).any():
            torques = self._within_motors(torques + self._correction @ (allowed - wanted))
        if self._boundaries is None:
            return torques
        return self._keep_inside(self._boundaries, torques, state, motion, lag)

    def _braking(self, state: Array) -> Array:
        return self._brake.torques(unlocked(state[WHEELS], self._rolling @ state[TWIST]))

    def _acceleration(self, torques: Array) -> Array:
        return self._response @ torques + self._resistance

    def _within_motors(self, torques: Array) -> Array:
        """Scale torques down together, as clipping one would change what the others do."""
        return torques * min(1.0, self._max_torque / (float(np.abs(torques).max()) + 1e-12))

    def _keep_inside(
        self, boundaries: Boundaries, torques: Array, state: Array, motion: Array, lag: float
    ) -> Array:
        position, (yaw, vx, vy, yaw_rate) = state[:2], state[2:6].tolist()
        clearances = boundaries.clearances(position)
        nearest = float(clearances.min())
        # A robot that is already too near may still move away.
        outer, inner = (np.minimum(clearances - 1e-9, each) for each in (MARGIN, MARGIN / 2))

        def can_stop(speed: float, side: float, turn: float, wait: float, least: Array) -> bool:
            """Say whether a stop that begins after `wait` keeps the `least` clearances."""
            fastest = math.hypot(speed, side)
            stopping = fastest / self._deceleration
            reach = max(fastest, abs(vx)) * wait + fastest * stopping / 2
            if reach + MARGIN < nearest:
                return True
            veer = max(abs(yaw_rate), abs(turn)) * (wait + stopping / 2)
            left = boundaries.after_stop(position, yaw + math.atan2(side, speed), reach, veer)
            return bool((left >= least).all())

        def is_safe(command: Array, least: Array) -> bool:
            speed, turn, *side = (motion + _LOOK_AHEAD * self._acceleration(command)).tolist()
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
