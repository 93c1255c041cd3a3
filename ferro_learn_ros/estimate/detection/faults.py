"""Finds the cause when the sensors disagree: the ground, a sensor, or the filter itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.detection.pose_velocity import PoseVelocity
from ferro_learn_ros.estimate.detection.slip_and_regime import Evidence, RegimeDetector
from ferro_learn_ros.estimate.kalman.motion_filter import Diverged
from ferro_learn_ros.estimate.screening.encoders import Encoder
from ferro_learn_ros.estimate.tuning import tuning

Cause: TypeAlias = Literal["gyro", "ground", "encoder", "filter", "separation", None]


class Symptoms(NamedTuple):
    """What one reading shows."""

    gyro_refuted: bool
    """The gyro departs from the wheels, and the pose or the sideways force sides with them."""
    disturbed: bool
    """The robot is lifted, pushed or held."""
    runaway: bool
    """The body gains speed beyond its treads', which friction cannot give it."""
    pulled: bool
    """A force goes with the slip, as it must: sliding tyres push the way that they slide."""
    lone: bool
    """One wheel departs from the other sensors."""
    offset: bool
    """All wheels depart from the body's estimated velocity."""
    split: bool
    """The wheels misjudge a turn."""
    confirmed: bool
    """More turning has confirmed the separation than has contradicted it."""


_SIGNATURES: tuple[tuple[Cause, tuple[str, ...]], ...] = (
    ("gyro", ("gyro_refuted",)),
    ("ground", ("disturbed",)),
    ("filter", ("runaway",)),
    ("ground", ("pulled",)),
    ("encoder", ("lone", "confirmed")),
    ("separation", ("split",)),
    ("filter", ("offset",)),
)
"""The cause is that of the first row whose symptoms are all there."""


@cache
def cause_of(symptoms: Symptoms) -> Cause:
    """Look the symptoms up."""
    rows = (cause for cause, names in _SIGNATURES if all(getattr(symptoms, n) for n in names))
    return next(rows, None)


class FaultDetector:
    """Finds each reading's cause, and adds up the evidence for each."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        self._encoders = encoders
        self.gyro = Cusum(tuning.drift_time[0], tuning.drift_time[0])
        self.divergence = Cusum(tuning.divergence_time, tuning.divergence_time)
        self._separation, self._radius, self._heading = (
            Cusum(1.0, 1.0, tuning.credit) for _ in range(3)
        )
        self._tests: dict[Diverged, Cusum] = {
            "velocity": self.divergence,
            "separation": self._separation,
            "radius": self._radius,
            "turn": self._heading,
        }
        self.gyro_ratio = 0.0
        """How far the gyro departs from the wheels, over its threshold."""
        self._imu = -math.inf, 0.0, 0.0
        self._gap = self._turn = self._sway = self._tilt = self._turn_rate = self._ceiling = 0.0

    def lost(self) -> list[Diverged]:
        """Return the estimates that have diverged, and reset their tests."""
        found = [name for name, test in self._tests.items() if test.alarm]
        for name in found:
            self._tests[name].reset()
        return found

    def add_imu(self, now: float, yaw_rate: float, sideways: float) -> None:
        """Take the IMU's newest yaw rate and y acceleration, isolated or not."""
        self._imu = now, yaw_rate, sideways

    def watch_gyro(self, now: float, evidence: Evidence, lag: float) -> bool:
        """Compare those with the wheels. Say whether a third measurement refutes the gyro."""
        (received, reading, sideways), dt, body = self._imu, evidence.dt, evidence.wheels.body
        if now - received > tuning.least_timeout:
            return False
        share, turn = blend(dt, tuning.comparison_time), body.yaw_rate + body.error_yaw
        turn_rate = share * (turn - self._turn) / dt
        self._turn += turn_rate * dt
        self._turn_rate += share * (turn_rate - self._turn_rate)
        self._gap += share * (
            (reading - evidence.gyro_bias) / evidence.gyro_scale - turn - self._gap
        )
        self._sway += share * (sideways - body.vx * turn - self._sway)
        (least, by_turn), gap = tuning.gyro_gap, abs(self._gap)
        late = (evidence.delay + lag) * max(abs(self._turn_rate), abs(turn_rate))
        self.gyro_ratio = gap / (
            least + (by_turn + 2 * evidence.gyro_error) * abs(self._turn) + late
        )
        if gap < least / 2:
            self._tilt += blend(dt, 3.0) * (self._sway - self._tilt)

        refuted = self.gyro_ratio > 1 and not evidence.idle
        if refuted and evidence.pose:
            refuted = abs(evidence.pose.turn + evidence.pose.turn_error - self._turn) < gap / 3
        elif refuted:  # The centripetal force, if there is enough of it to tell.
            centripetal = gap * abs(body.vx)
            informative = sideways != 0 and centripetal > 0.05 + 0.15 * evidence.vertical.vibration
            refuted = informative and abs(self._sway - self._tilt) < centripetal / 3
        if refuted or not self.gyro.alarm or self.gyro_ratio < 0.5:
            self.gyro.vote(refuted, dt)
        return refuted

    def watch_scales(self, pose: PoseVelocity, dt: float) -> None:
        """Test dead reckoning against the pose, while the robot grips."""
        for test, value, error, noise in (
            (self._radius, pose.speed, pose.speed_error, pose.speed_noise),
            (self._heading, pose.turn, pose.turn_error, pose.turn_noise),
        ):
            if abs(value) + abs(error) > 3 * tuning.least_motion + tuning.false_alarms * noise:
                test.vote(abs(error) > tuning.scale_gap * abs(value) + 2 * noise, dt)

    def update(
        self, evidence: Evidence, regimes: RegimeDetector, refuted: bool, whole: bool
    ) -> None:
        """Test a reading of the wheels against the IMU."""
        dt, (body, treads, slips, _), regime = evidence.dt, evidence.wheels, regimes.regime
        speed, offset = math.hypot(body.vx, body.vy), body.offset > tuning.slip_speed / 2
        turning = abs(body.yaw_rate) * evidence.arm > tuning.least_motion
        allowed = tuning.false_alarms * body.std_yaw + tuning.slip_speed / evidence.arm / 2
        split, slipping = abs(body.error_yaw) > allowed, sum(regimes.slipping)
        # To wheels and IMU, sliding on a slope is the same as gripping under a wrong tilt. Driving
        # on the first belief can run away, so a pose must confirm it. That lags, and so
        # must agree far better with the filter than the wheels do.
        by_pose = evidence.pose is not None and 6 * abs(evidence.pose.speed_error) < abs(
            body.error_x
        )
        pulled, odd = offset and bool(body.pulled and (body.following or by_pose)), None
        # Of two wheels, one that reads low looks like the other reading high.
        if whole and (slipping == 1 or (slipping and split and len(slips) == 2)):
            lead = evidence.pose.speed_error if evidence.pose else 0.0
            odd = max(range(len(slips)), key=lambda wheel: abs(slips[wheel] - lead))
            force = evidence.traction.force[odd] if evidence.traction else 0.0
            pulled = bool(force * math.copysign(1, slips[odd]) > tuning.free_force)

        # On two wheels, one that slips without any force also looks like being in the air.
        disturbed = regime is Regime.AIRBORNE and (odd is None or evidence.vertical.raised)
        disturbed |= regimes.blocked or regime in (Regime.STUCK, Regime.CONTACT)
        disturbed |= offset and speed < tuning.still_speed and not evidence.slip_refuted
        allowed = speed if disturbed or by_pose else min(self._ceiling, speed)
        self._ceiling = max(*map(abs, treads), allowed)
        runaway = speed > 1.05 * self._ceiling + 2 * tuning.slip_speed
        confirmed = self._separation.level < 0 or not turning or len(slips) > 2
        cause = cause_of(
            Symptoms(refuted, disturbed, runaway, pulled, odd is not None, offset, split, confirmed)
        )

        diverging = cause == "filter" or (cause == "separation" and offset)
        self.divergence.add(diverging * (10.0 if runaway else 2.0), dt)
        if turning and whole and cause in (None, "separation") and not evidence.vertical.unsteady:
            self._separation.vote(split, dt)
        pace = dt / tuning.drift_time[evidence.traction is None]
        for wheel, encoder in enumerate(self._encoders):
            if not encoder.drift.alarm and (encoder.drift.level or wheel == odd):
                encoder.drift.vote(cause == "encoder" and wheel == odd, pace)
