"""Tells on every tick how the robot meets the ground."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.motion import AX, GYRO_BIAS, TILT_X, TILT_Y, VX, MotionFilter
from ferro_learn_ros.estimate.traction import LoadSharing, Traction
from ferro_learn_ros.templates.vehicle import Vehicle

_SLIP_SPEED = 0.05
"""m/s. Healthy tyres creep by less, besides a share of their speed."""
_CREEP_SHARE = 0.03
_SCRUB_SHARE = 0.7
"""How much of a skid steer's scrub may be unexplained, as it shifts with ground and load."""

_SMOOTH = 0.5
"""m/s² of vertical jolts that motors and sensors make on a level floor."""
_LEAST_SLIDING_FORCE = 0.06
"""Share of the weight that tyres give when they truly slide, even on ice."""
_DRIFT_TIME = 0.25

_PUSH = 0.6
"""m/s² that torque does not explain. Bearings and gentle slopes stay below it."""
_MASS_DOUBT = 0.5
"""The share of the driving force that a new payload may leave unexplained."""
_BUMP = 4.0
"""m/s² of sudden change that counts as a contact when no torque is known."""
_SHOVE = 2.0
"""m/s² sideways, beyond what losing grip in the present turn would give."""
_CONTACT_HOLD = 0.1
"""s. A contact is reported for at least this long, so that slower listeners see it."""

_STILL_SPEED = 0.05
"""m/s."""
_STALL_FORCE = 0.25
"""Share of the weight. Pushing this hard without moving is being stuck, not holding a slope."""
_STUCK_TIME = 0.3

_FALL_TIME = 0.08
"""s of weightlessness. Hops on a rough floor are shorter."""
_LIFT_SPEED = 0.15
"""m/s along the robot's own vertical, which is zero on any ground."""
_FREE_FORCE = 0.025
"""Share of the weight. Even wet ice gives a spinning wheel more."""
_FREE_TIME = 0.15
_AIRBORNE_HOLD = 0.3


class RegimeDetector:
    """Thresholds widen with the measured noise and vibration, so that none needs tuning."""

    def __init__(self, motion: MotionFilter, vehicle: Vehicle) -> None:
        self._motion, self._size = motion, vehicle.size
        self._sharing = LoadSharing(vehicle)
        self.regime = Regime.UNKNOWN
        self.slipping = np.zeros(len(motion.wheels.slip), dtype=bool)
        self.contact = (0.0, 0.0)
        self.vibration = 0.0
        """The recent peak of the vertical acceleration, m/s²."""
        self._jolts = deque([0.0], maxlen=4)
        self._roughness = 0.0
        self._gravity: float | None = None
        self._sliding = False
        self._climb = 0.0
        self._usual = np.zeros(2)
        self._last_force = 0.0
        self._falling = self._unloaded = self._held = self._pushed = self._forceless = 0.0
        self._contact_left = self._airborne_left = 0.0

    def add_imu(self, gyro: Array, accel: Array, dt: float) -> None:
        """Follow the vertical axis, which the planar filter ignores."""
        mean, up = self._motion.mean, float(accel[2])
        leaning = (mean[TILT_X] ** 2 + mean[TILT_Y] ** 2) / (2 * GRAVITY)
        if self._gravity is None:
            self._gravity = GRAVITY if up > GRAVITY / 2 else 0.0
        jolt = up + leaning - self._gravity
        self._gravity += blend(dt, 2.0) * max(-1.0, min(jolt, 1.0))
        # Taken a little late, or a knock would raise the very threshold that should catch it.
        self._jolts.append(abs(jolt))
        self.vibration = max(self._jolts[0], self.vibration * math.exp(-dt))
        self._roughness += blend(dt, 0.3 if self.vibration > self._roughness else 10.0) * (
            self.vibration - self._roughness
        )
        self._climb += dt * (jolt + gyro[1] * mean[VX]) - blend(dt, 0.3) * self._climb
        weightless = self._gravity > GRAVITY / 2 and up < 0.3 * GRAVITY
        self._falling = self._falling + dt if weightless else 0.0

    def update(self, dt: float, traction: Traction | None, separation_std: float) -> Regime:
        """Judge the newest state. `traction` is None when no torque is known."""
        self._update_slip(separation_std)
        slipping = bool(self.slipping.any())
        airborne = self._is_airborne(dt, traction)
        contact = self._is_in_contact(dt, traction)
        stuck = self._is_stuck(dt, traction)
        self._update_drift(dt, traction)
        ranked = {Regime.AIRBORNE: airborne, Regime.STUCK: stuck, Regime.CONTACT: contact}
        fallback = Regime.SLIP if slipping else Regime.GRIP
        self.regime = next((regime for regime, holds in ranked.items() if holds), fallback)
        return self.regime

    def _update_slip(self, separation_std: float) -> None:
        motion = self._motion
        _, _, _, vx, _, yaw_rate = motion.mean[:AX].tolist()
        tolerance = (
            _SLIP_SPEED
            + _CREEP_SHARE * abs(vx)
            + _SCRUB_SHARE * motion.wheels.scrub
            + 3 * math.hypot(motion.tread_noise.std, min(motion.speed_std, 0.05))
            + 0.03 * self.vibration
        )
        # First remove what a wrong separation could explain.
        slip, turning = motion.wheels.slip, motion.wheels.turning
        widening = float(turning @ slip / (turning @ turning + 1e-12))
        slip = slip - turning * max(-3 * separation_std, min(widening, 3 * separation_std))
        # Slip ends at half the speed at which it begins, or the flag would flicker.
        tolerances = tolerance / (1 + self.slipping)
        # An IMU off the centre sees a turn as sideways motion.
        sideways = abs(motion.wheels.side_slip) > tolerance + 0.08 * self._size * abs(yaw_rate)
        slipping = (np.abs(slip) > tolerances) | sideways
        self._sliding = bool(slipping.any()) and self._sharing.known(slipping.astype(float)) > 0.5
        if slipping.any() and not self._sliding:
            # On uneven ground a stiff robot lifts one wheel or another, and loses no traction.
            slipping = np.abs(slip) > tolerances + 0.7 * max(self._roughness - _SMOOTH, 0.0)
        self.slipping = slipping

    def _update_drift(self, dt: float, traction: Traction | None) -> None:
        """Check apparent slip against its force: sliding tyres always push the way that they slide."""
        mean, error = self._motion.mean, self._motion.wheels.error[:2]
        size = math.hypot(*error)
        force = (mean[AX:GYRO_BIAS] + mean[TILT_X : TILT_Y + 1]) / GRAVITY
        if traction is not None:
            force[0] = traction.force.sum() / len(traction.force)
        pushing = force @ error > _LEAST_SLIDING_FORCE * size
        excused = pushing or size < _SLIP_SPEED / 2 or self._held > 0 or self._airborne_left > 0
        self._forceless = (
            max(0.0, self._forceless - 3 * dt)
            if excused
            else min(self._forceless + dt, 2 * _DRIFT_TIME)
        )

    @property
    def drifted(self) -> bool:
        """Whether the estimated velocity, rather than the wheels, must be what is wrong."""
        return self._forceless > _DRIFT_TIME

    def _is_in_contact(self, dt: float, traction: Traction | None) -> bool:
        motion = self._motion
        vx, _, yaw_rate, ax, ay = motion.mean[VX:GYRO_BIAS].tolist()
        noise = 4 * motion.accel_noise.std + 0.7 * self.vibration
        force, limit = 0.0, _BUMP
        if traction is not None:
            force = GRAVITY * float(traction.force.mean())
            # The torque and the IMU may be a sample apart.
            limit = _PUSH + _MASS_DOUBT * abs(force) + abs(force - self._last_force)
            limit += GRAVITY * abs(float(traction.spin_up.mean()))
        self._last_force = force
        unexplained = np.array([ax - force, ay - yaw_rate * vx]) - self._usual
        strength = max(
            abs(unexplained[0]) / (limit + noise),
            abs(unexplained[1]) / (_SHOVE + abs(yaw_rate * vx) + noise),
        )
        self._usual += blend(dt, 2.0 if strength > 1 else 0.5) * unexplained

        # A weak push must last two readings; a hard knock may be over in one.
        self._pushed = self._pushed + dt if strength > 1 else 0.0
        self._contact_left -= dt
        if strength > 2 or self._pushed > dt:
            self._contact_left = _CONTACT_HOLD
            if math.hypot(*unexplained) > 0.5 * math.hypot(*self.contact):
                self.contact = (float(unexplained[0]), float(unexplained[1]))
        elif self._contact_left <= 0:
            self.contact = (0.0, 0.0)
        return self._contact_left > 0

    def _is_stuck(self, dt: float, traction: Traction | None) -> bool:
        vx, vy, yaw_rate = self._motion.mean[VX:AX].tolist()
        still = math.hypot(vx, vy, yaw_rate * self._size / 2) < _STILL_SPEED
        stalled = traction is not None and abs(traction.force.mean()) > _STALL_FORCE
        self._held = self._held + dt if still and (stalled or self._sliding) else 0.0
        return self._held > _STUCK_TIME

    def _is_airborne(self, dt: float, traction: Traction | None) -> bool:
        free = (
            traction is not None
            and self._sliding
            and np.all(np.abs(traction.force) < _FREE_FORCE + 0.3 * np.abs(traction.spin_up))
        )
        self._unloaded = self._unloaded + dt if free else 0.0
        lifted = abs(self._climb) > _LIFT_SPEED + 0.04 * self.vibration
        self._airborne_left -= dt
        if lifted or self._falling > _FALL_TIME or self._unloaded > _FREE_TIME:
            self._airborne_left = _AIRBORNE_HOLD
        elif self._airborne_left > 0 and self.slipping.any() and (free or traction is None):
            self._airborne_left = _AIRBORNE_HOLD
        return self._airborne_left > 0
