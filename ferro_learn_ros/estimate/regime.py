"""Tells on every tick how the robot meets the ground."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.contact_detector import ContactDetector
from ferro_learn_ros.estimate.motion_filter import MotionFilter
from ferro_learn_ros.estimate.slip_detector import SlipDetector
from ferro_learn_ros.estimate.traction import Traction
from ferro_learn_ros.estimate.vertical_motion import Vertical
from ferro_learn_ros.templates.vehicle import TWIST, Vehicle

_STILL_SPEED = 0.05
"""m/s."""
_STALL_FORCE = 0.25
"""Share of the weight. Pushing this hard without moving is being stuck, not holding a slope."""
_STUCK_TIME = 0.3
"""s. Every start on ice looks like being stuck for a moment."""
_PRESSING_FORCE = 0.04
"""The same, beyond the slope, once an obstacle has stopped it: the controller then eases off."""
_BACKING, _BACKING_TIME = 0.01, 0.08
"""m/s of tread away from an obstacle, and s for which it must last. Rocking is briefer."""
_APPROACH_TIME, _RUN_UP_TIME = 0.1, 0.6
"""s within which an obstacle takes the speed off, and within which the wheels then break loose."""
_RATTLE_TIME = 0.4
"""s. Times the accelerometer's noise, the speed that a shaking robot may seem to lose at once."""
_CREEPING = 0.15
"""m/s that a shaking robot may seem to make while it digs itself in."""
_LEAST_CHURN, _CHURN_SHARE, _CHURN_TIME = 0.075, 0.35, 0.5
"""Wheels churn if they call for a turn at this many m/s, and the body makes less than this share
of it, both as means over this many s."""

_FREE_FORCE = 0.025
"""Share of the weight. Even wet ice gives a spinning wheel more."""
_FREE_TIME = 0.15
_AIRBORNE_HOLD = 0.3
"""s for which the robot is taken to be in the air after the last sign of it."""
_STRIDE = 0.8
"""The same once it was raised: someone who walks with it sways it this often."""
_LONGEST_HOP = 1.5
"""s, the hold included."""
_LONGEST_HOLD = 5.0
"""s for which it is, once raised and not lowered. Nobody holds a robot quite still for longer."""


class RegimeDetector:
    """Ranks the signs: airborne, then stuck, contact, slip and grip."""

    def __init__(self, motion: MotionFilter, vehicle: Vehicle) -> None:
        self._motion, self._size = motion, vehicle.size
        self.vertical = Vertical(motion)
        self.slip = SlipDetector(motion, self.vertical, vehicle)
        self.contact = ContactDetector(motion, self.vertical)
        self.regime = Regime.UNKNOWN
        self._weighed = vehicle.drive.robot.mass is not None
        self._unloaded = self._held = self._called = self._made = self._advance = 0.0
        self._aloft, self._quiet = 0.0, math.inf
        self._approach = self._blocked = self._towards = self._backing = 0.0

    def update(self, dt: float, traction: Traction | None, separation_std: float) -> Regime:
        """Judge the newest state. `traction` is None when no torque is known."""
        traction = traction if self._weighed else None  # a guessed weight gives no forces
        self.slip.update(separation_std)
        signs = {
            Regime.AIRBORNE: self._is_airborne(dt, traction),
            Regime.STUCK: self._is_stuck(dt, traction),
            Regime.CONTACT: self.contact.update(dt, traction),
            Regime.SLIP: any(self.slip.slipping),
        }
        self._note_obstacle(dt, touched=signs[Regime.CONTACT])
        excused = self._held > 0 or self.blocked or signs[Regime.AIRBORNE]
        self.slip.check_force(dt, traction, excused=excused)
        self.regime = next((regime for regime, seen in signs.items() if seen), Regime.GRIP)
        self._motion.jolts.possible = self.regime is not Regime.STUCK
        return self.regime

    def reset(self) -> None:
        """Drop all verdicts, as none can be made without the IMU."""
        self.regime, self.contact.acceleration = Regime.UNKNOWN, (0.0, 0.0)
        self.slip.slipping = (False,) * len(self.slip.slipping)
        self._held = self._aloft = self._blocked = 0.0

    @property
    def blocked(self) -> bool:
        """Whether the robot was stopped dead, as by an obstacle, and has not got away since."""
        return self._blocked > 0

    @property
    def carried(self) -> bool:
        """Whether the robot has been off the ground for longer than a hop."""
        return self._aloft > _LONGEST_HOP

    def _note_obstacle(self, dt: float, *, touched: bool) -> None:
        (vx, vy, _), treads = self._motion.mean[TWIST].tolist(), self._motion.wheels.treads.tolist()
        speed = math.hypot(vx, vy)
        surely = speed - _RATTLE_TIME * self._motion.accel_noise.std
        self._approach = max(surely, self._approach * math.exp(-dt / _APPROACH_TIME))
        away = -self._towards * sum(treads) / len(treads)
        self._backing = self._backing + dt if away > _BACKING else 0.0
        if surely >= self._approach > _STILL_SPEED:  # A rebound is slower than its approach.
            self._towards = vx / speed
        if speed > _STILL_SPEED or self._backing > _BACKING_TIME:
            self._blocked = 0.0
        elif touched and self._approach > _STILL_SPEED:  # Brakes alone stop a robot as quickly.
            self._blocked = _RUN_UP_TIME
        elif not self._held:
            self._blocked -= dt

    def _is_stuck(self, dt: float, traction: Traction | None) -> bool:
        vx, vy, yaw_rate = self._motion.mean[TWIST].tolist()
        still = math.hypot(vx, vy, yaw_rate * self._size / 2) < _STILL_SPEED
        stalled = traction is not None and abs(traction.forward) > _STALL_FORCE
        if traction is not None and self.blocked:
            stalled |= abs(traction.forward - self._motion.force[0] / GRAVITY) > _PRESSING_FORCE
        held = self._churns(dt, vx, yaw_rate) or (still and (stalled or self.slip.sliding))
        self._held = self._held + dt if held else 0.0
        return self._held > _STUCK_TIME

    def _churns(self, dt: float, vx: float, yaw_rate: float) -> bool:
        """Say whether a turn on the spot fails. Shaking hides that from single readings."""
        wheels, share = self._motion.wheels, blend(dt, _CHURN_TIME)
        made = yaw_rate * wheels.arm
        self._called += share * (made + float(wheels.error[2]) * wheels.arm - self._called)
        self._made += share * (made - self._made)
        self._advance += share * (vx - self._advance)
        called = abs(self._called)
        leeway = 1.3 if self.regime is Regime.STUCK else 1.0  # or the regime would flicker
        staying = max(abs(self._advance), abs(self._made)) < _CREEPING
        return (
            staying and called > _LEAST_CHURN and abs(self._made) < leeway * _CHURN_SHARE * called
        )

    def _is_airborne(self, dt: float, traction: Traction | None) -> bool:
        motion, vertical = self._motion, self.vertical
        free = (
            traction is not None
            and self.slip.sliding
            and np.all(np.abs(traction.force) < _FREE_FORCE + 0.3 * np.abs(traction.spin_up))
        )
        self._unloaded = self._unloaded + dt if free else 0.0
        # Wheels that roll with the body, or push it, vouch for the ground.
        loose = motion.idle or (any(self.slip.slipping) and (free or traction is None))
        raised = self._aloft > 0 and vertical.raised
        swaying = (vertical.swaying and (motion.idle or raised)) or (raised and vertical.unsteady)
        proven = self._unloaded > _FREE_TIME or (free and self._aloft > 0)
        self._quiet = 0.0 if vertical.off_ground or swaying or proven else self._quiet + dt

        held = self._quiet < _LONGEST_HOLD or (self._held > 0 and not motion.idle)
        airborne = self._quiet < (_STRIDE if raised else _AIRBORNE_HOLD) or (
            raised and loose and held
        )
        if self.carried and not airborne and not motion.located:
            motion.forget_velocity()
        self._aloft = self._aloft + dt if airborne else 0.0
        return airborne
