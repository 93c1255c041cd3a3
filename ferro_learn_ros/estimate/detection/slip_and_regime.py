"""Detects wheel slip, and the regime: grip, slip, contact, stuck or airborne."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.detection.contact_detector import ContactDetector
from ferro_learn_ros.estimate.detection.pose_velocity import PoseVelocity
from ferro_learn_ros.estimate.detection.vertical_motion import VerticalMotion
from ferro_learn_ros.estimate.kalman.motion_filter import WheelResiduals
from ferro_learn_ros.estimate.kalman.state import Sensing
from ferro_learn_ros.estimate.traction import LoadSharing, Traction
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.templates.vehicle import Vehicle

_TRANSITIONS = {
    Regime.AIRBORNE: (0.0, 0.3),
    Regime.STUCK: (tuning.stuck_time, 0.03),
    Regime.CONTACT: (0.0, 0.0),
    Regime.SLIP: (0.0, 0.0),
}
"""s for which a regime's sign must last to enter it, and be gone to leave it. Of those that hold,
the first counts. If none does, the robot grips."""


class Evidence(NamedTuple):
    """All that the tests know of one reading of the wheels."""

    dt: float
    wheels: WheelResiduals
    traction: Traction | None
    """None when no torque, or no weight, is known."""
    sensing: Sensing
    vertical: VerticalMotion
    pose: PoseVelocity | None
    """None without a current, independent pose."""
    idle: bool
    """Whether the wheels stand still."""
    commanded: float
    """m/s that a velocity base was told to drive ahead."""
    tilt: float
    """m/s² of gravity along the robot."""
    arm: float
    """m/s of tread for each rad/s of yaw rate."""
    lever_noise: float
    """m/s² that the IMU may misread, as its place is not known."""
    gyro_bias: float
    gyro_scale: float
    gyro_error: float
    """The standard deviation of that scale, as a share of it."""
    delay: float
    """s by which the IMU and the wheels may be apart."""

    @property
    def slip_refuted(self) -> bool:
        """Whether wheels that seem to slip cannot: the pose follows them, or the ground turns them.

        The accelerometer alone may miss that a held robot has got away, above all on a slope.
        """
        lead, traction, pose = self.wheels.body.error_x, self.traction, self.pose
        if abs(lead) < tuning.still_speed:
            return False
        sign = math.copysign(1, lead)
        if pose and sign * pose.speed_error > max(pose.least_speed, abs(lead) / 3):
            return True
        return traction is not None and (
            -sign * traction.forward > _least_force(traction.forward_spin_up)
        )


def _least_force(spin_up: Any) -> Any:
    """Return the force that proves contact with the ground, beside what spins a wheel up."""
    return tuning.free_force + tuning.spin_up_error * abs(spin_up)


class RegimeDetector:
    """Finds each regime's sign, and goes by the table of transitions."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._size, self._sharing = vehicle.size, LoadSharing(vehicle)
        self._arm = (
            vehicle.drive.expected_separation()
            + vehicle.drive.sideways * (vehicle.drive.robot.wheelbase or 0.0)
        ) / 2
        robot = vehicle.drive.robot
        strength = vehicle.wheel_count * (robot.max_torque or math.inf) / robot.wheel_radius
        self._stall = min(tuning.stall_force[0], 0.6 * strength / (robot.mass_guess * GRAVITY))
        self._count = vehicle.wheel_count
        self.reset()

    def reset(self) -> None:
        """Reset all tests, as none can run without the IMU."""
        self.regime, self.contact = Regime.UNKNOWN, ContactDetector()
        self.slipping = (False,) * self._count
        self.standing = self.stalling = False
        """Whether the body is seen to be held; and whether a turn on the spot nearly fails."""
        self.refuted = False
        """Whether the pose stands while dead reckoning moves on."""
        self.slip_ratio = 0.0
        """The largest slip, over its threshold."""
        self._tests = {regime: Cusum(*times) for regime, times in _TRANSITIONS.items()}
        self._slips = [Cusum(0.003, 0.0) for _ in range(self._count + 1)]
        self._free, self._backing = Cusum(0.15, 0.0), Cusum(0.08, 0.0)
        self._rolls = Cusum(0.3, 0.05)
        self._blocked = Cusum(0.0, 0.6)  # s within which wheels break loose after an impact
        self._after_contact = Cusum(0.0, tuning.contact_time)
        self._wheel_turn = self._body_turn = self._advance = self._approach = self._towards = 0.0
        self._air_time, self._quiet = 0.0, math.inf

    @property
    def blocked(self) -> bool:
        """Whether the robot was stopped dead, as by an obstacle, and has not got away since."""
        return self._blocked.alarm

    @property
    def after_contact(self) -> bool:
        """Whether something touched the robot a moment ago, or its wheels have spun ever since."""
        return self._after_contact.alarm

    @property
    def carried(self) -> bool:
        """Whether the robot has been off the ground for longer than a hop."""
        return self._air_time > tuning.longest_hop

    def update(self, evidence: Evidence, sensitivity: float) -> Regime:
        """Return the regime after the newest reading."""
        dt, body, sensing = evidence.dt, evidence.wheels.body, evidence.sensing
        sliding = self._slides(evidence, sensitivity)
        noise = 4 * sensing.accel_std + 0.7 * evidence.vertical.vibration + evidence.lever_noise
        contact = sensing.accelerometer and self.contact.update(
            dt, body, evidence.traction, evidence.tilt, noise
        )
        held = self._is_held(evidence, sliding)
        signs = (
            self._is_airborne(evidence, sliding, held or contact),
            held,
            contact,
            any(self.slipping),
        )
        self._note_obstacle(evidence, contact, held)
        if contact or self.after_contact:
            spinning = evidence.pose is not None and abs(body.error_x) > tuning.slip_speed
            self._after_contact.vote(contact or spinning, dt)
        self.regime = Regime.GRIP
        for (regime, test), sign in zip(
            reversed(self._tests.items()), reversed(signs), strict=True
        ):
            if (sign or test.level) and test.vote(sign, dt):
                self.regime = regime
        self._air_time = self._air_time + dt if self.regime is Regime.AIRBORNE else 0.0
        return self.regime

    def _slides(self, evidence: Evidence, sensitivity: float) -> bool:
        """Find the wheels that slip. Say whether they surely bear load."""
        body, excess, vertical = evidence.wheels.body, evidence.wheels.excess, evidence.vertical
        # The excess is beyond two standard deviations already.
        least, by_speed = tuning.least_slip
        across = least + (tuning.false_alarms - 2) * evidence.sensing.tread_std
        across += tuning.scrub_share * body.scrub + tuning.hop_time * vertical.vibration
        along = (across + by_speed * abs(body.vx)) / sensitivity
        across /= sensitivity
        self.slip_ratio = max(max(map(abs, excess[:-1])) / along, abs(excess[-1]) / across)
        if self.slip_ratio < 0.5 and not any(self.slipping):
            return False
        # Slip ends at half the speed at which it begins, or the flag would flicker.
        limits = [along] * self._count + [across]
        *wheels, sideways = (
            test.add(abs(slip) / limit * (1 + test.alarm), evidence.dt)
            for test, slip, limit in zip(self._slips, excess, limits, strict=True)
        )
        self.slipping = tuple(sideways or each for each in wheels)
        if any(self.slipping) and self._sharing.known(np.array(self.slipping, float)) > 0.5:
            return True
        # On uneven ground a stiff robot lifts one wheel or another, and loses no traction.
        hanging = along / 2 + tuning.hang_time * max(vertical.roughness - 0.5, 0.0)
        self.slipping = tuple(
            w and abs(slip) > hanging for w, slip in zip(wheels, excess, strict=False)
        )
        return False

    def _is_held(self, evidence: Evidence, sliding: bool) -> bool:
        (body, treads, *_), traction, pose = evidence.wheels, evidence.traction, evidence.pose
        still = math.hypot(body.vx, body.vy, body.yaw_rate * self._size / 2) < tuning.still_speed
        pressing = self.blocked and evidence.commanded * self._towards > tuning.still_speed
        if still and traction:
            force = abs(traction.forward - evidence.tilt / GRAVITY)
            pressing = force > (tuning.stall_force[1] if self.blocked else self._stall)
        self.standing, self.refuted = still and (sliding or pressing), False
        if pose:  # It tells even when the accelerometer cannot.
            speed, rolling = abs(pose.speed + pose.speed_error), abs(sum(treads)) / len(treads)
            if self.regime is not Regime.STUCK:  # The pose's speed lags, and so must the wheels'.
                rolling = min(rolling, abs(pose.speed))
            least = pose.least_speed
            self.standing |= speed < least < rolling - 2 * speed
            self.refuted = speed < least < abs(pose.speed) - 2 * speed
        if self.standing and evidence.slip_refuted:
            self.standing = False
            self._blocked.reset()

        # A turn on the spot that fails. Shaking hides that from single readings.
        least, share, creeping = tuning.failed_turn
        step = blend(evidence.dt, 0.5)
        self._wheel_turn += step * (
            (body.yaw_rate + body.error_yaw) * evidence.arm - self._wheel_turn
        )
        self._body_turn += step * (body.yaw_rate * self._arm - self._body_turn)
        self._advance += step * (body.vx - self._advance)
        wheel_turn, body_turn = abs(self._wheel_turn), abs(self._body_turn)
        staying = (
            wheel_turn > least and max(abs(self._advance), body_turn, abs(body.vx) / 2) < creeping
        )
        self.stalling = staying and body_turn < 1.7 * share * wheel_turn
        share *= 1.3 if self.regime is Regime.STUCK else 1.0  # or the regime would flicker
        return self.standing or (staying and body_turn < share * wheel_turn)

    def _note_obstacle(self, evidence: Evidence, contact: bool, held: bool) -> None:
        dt, body, treads = evidence.dt, evidence.wheels.body, evidence.wheels.treads
        speed = math.hypot(body.vx, body.vy)
        least_speed = (
            speed - 0.4 * evidence.sensing.accel_std
        )  # what a shaking robot may seem to lose
        self._approach = max(least_speed, self._approach * math.exp(-dt / 0.1))
        if (
            least_speed >= self._approach > tuning.still_speed
        ):  # A rebound is slower than its approach.
            self._towards = body.vx / speed
        if contact or self.blocked:
            away = -self._towards * sum(treads) / len(treads) > tuning.least_motion / 3
            if self._backing.vote(away, dt) or speed > tuning.still_speed:
                self._blocked.reset()
            else:  # Brakes alone stop a robot as quickly, but with no contact.
                hit = contact and self._approach > tuning.still_speed
                self._blocked.vote(hit or (held and self.blocked), dt)

    def _is_airborne(self, evidence: Evidence, sliding: bool, held: bool) -> bool:
        traction, vertical, airborne = evidence.traction, evidence.vertical, self._air_time > 0
        free = sliding and traction is not None
        if free and traction:
            free = bool(np.all(np.abs(traction.force) < _least_force(traction.spin_up)))
        raised = airborne and vertical.raised
        swaying = (vertical.swaying and (evidence.idle or raised)) or (raised and vertical.unsteady)
        proven = self._free.vote(free, evidence.dt) or (free and airborne)
        # Wheels that roll with the body, or push it, prove that it is on the ground.
        body, speed = evidence.wheels.body, max(map(abs, evidence.wheels.treads))
        slip = abs(body.error_x) if airborne else body.offset
        rolling = speed > 2 * tuning.still_speed + 2 * slip
        rolling = rolling and not (held or sliding or (self.carried and vertical.unsteady))
        if (
            self._rolls.vote(rolling, evidence.dt) or (rolling and not airborne)
        ) and not vertical.falling:
            self._quiet = math.inf
            return False
        self._quiet = 0.0 if vertical.off_ground or swaying or proven else self._quiet + evidence.dt
        # Someone who walks with it sways it at each stride.
        loose = evidence.idle or (any(self.slipping) and (free or traction is None))
        holding = self._quiet < tuning.longest_hold or (held and not evidence.idle)
        return self._quiet <= 0.5 * raised or (raised and loose and holding)
