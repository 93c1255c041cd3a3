"""Tells which wheels have lost traction, beyond the scrub that turning needs."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.traction import LoadSharing, Traction
from ferro_learn_ros.estimate.vertical_motion import Vertical
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_SLIP_SPEED = 0.05
"""m/s. Healthy tyres creep by less, besides a share of their speed."""
_CREEP_SHARE = 0.03
_SCRUB_SHARE = 0.7
"""How much of a skid steer's scrub may be unexplained, as it shifts with ground and load."""
_HOP_TIME, _HANG_TIME = 0.03, 0.7
"""s. Times the vertical jolts, the slip of a wheel that hops, and of one that hangs in the air."""
_SMOOTH = 0.5
"""m/s² of vertical jolts that motors and sensors make on a level floor."""
_IMU_OFFSET = 0.08
"""Share of the separation. An IMU off the centre sees a turn as sideways motion."""

_LEAST_SLIDING_FORCE = 0.06
"""Share of the weight that tyres give when they truly slide, even on ice."""
_DRIFT_TIME = 0.25
"""s of slip without such a force, after which it is no slip at all."""


class SlipDetector:
    """Its tolerance widens with the measured noise and vibration, so that it needs no tuning."""

    def __init__(self, motion: MotionFilter, vertical: Vertical, vehicle: Vehicle) -> None:
        self._motion, self._vertical, self._size = motion, vertical, vehicle.size
        self._sharing = LoadSharing(vehicle)
        self._forceless = 0.0
        self.slipping = (False,) * vehicle.wheel_count
        self.sliding = False
        """Whether wheels slip that surely bear load."""

    @property
    def drifted(self) -> bool:
        """Whether the estimated velocity, rather than the wheels, must be what is wrong."""
        return self._forceless > _DRIFT_TIME

    def update(self, separation_std: float) -> None:
        """Judge the wheels' last reading."""
        motion, wheels = self._motion, self._motion.wheels
        vx, _, yaw_rate = motion.mean[TWIST].tolist()
        tolerance = (
            _SLIP_SPEED
            + _CREEP_SHARE * abs(vx)
            + _SCRUB_SHARE * wheels.scrub
            + 3 * math.hypot(motion.tread_noise.std, min(motion.speed_std, _SLIP_SPEED))
            + _HOP_TIME * self._vertical.vibration
        )
        # First remove what a wrong separation could explain.
        widening = float(wheels.turning @ wheels.slip / (wheels.turning @ wheels.turning + 1e-12))
        widening = max(-3 * separation_std, min(widening, 3 * separation_std))
        slips = (wheels.slip - widening * wheels.turning).tolist()
        # Slip ends at half the speed at which it begins, or the flag would flicker.
        excess = [
            abs(s) - tolerance / (1 + was) for s, was in zip(slips, self.slipping, strict=True)
        ]
        sideways = abs(wheels.side_slip) > tolerance + _IMU_OFFSET * self._size * abs(yaw_rate)

        self.slipping = tuple(sideways or each > 0 for each in excess)
        self.sliding = (
            any(self.slipping) and self._sharing.known(np.array(self.slipping, float)) > 0.5
        )
        if not self.sliding:
            # On uneven ground a stiff robot lifts one wheel or another, and loses no traction.
            hanging = _HANG_TIME * max(self._vertical.roughness - _SMOOTH, 0.0)
            self.slipping = tuple(each > hanging for each in excess)

    def check_force(self, dt: float, traction: Traction | None, *, excused: bool) -> None:
        """Check apparent slip against its force: sliding tyres push the way that they slide."""
        along, across, _ = self._motion.wheels.error.tolist()
        size = math.hypot(along, across)
        if not excused and size > _SLIP_SPEED / 2:
            forward, sideways = (self._motion.force / GRAVITY).tolist()
            forward = traction.forward if traction else forward
            if forward * along + sideways * across < _LEAST_SLIDING_FORCE * size:
                self._forceless = min(self._forceless + dt, 2 * _DRIFT_TIME)
                return
        self._forceless = max(0.0, self._forceless - 3 * dt)
