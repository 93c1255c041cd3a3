"""Says who is to blame when the sensors disagree: the ground, a sensor, or the filter itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import blend
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.detection.pose_witness import PoseWitness
from ferro_learn_ros.estimate.detection.slip_and_regime import Evidence, RegimeDetector
from ferro_learn_ros.estimate.kalman.motion_filter import Lost
from ferro_learn_ros.estimate.screening.encoders import Encoder
from ferro_learn_ros.estimate.tuning import tuning

Cause: TypeAlias = Literal["gyro", "ground", "encoder", "filter", "separation", None]


class Signs(NamedTuple):
    """What one reading shows."""

    gyro_refuted: bool
    """The gyro departs from the wheels, and the pose or the sideways force sides with them."""
    upset: bool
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
    """More turning has borne the separation out than has contradicted it."""


_SIGNATURES: tuple[tuple[Cause, tuple[str, ...]], ...] = (
    ("gyro", ("gyro_refuted",)),
    ("ground", ("upset",)),
    ("filter", ("runaway",)),
    ("ground", ("pulled",)),
    ("encoder", ("lone", "confirmed")),
    ("separation", ("split",)),
    ("filter", ("offset",)),
)
"""The cause is that of the first row whose signs are all there."""


@cache
def cause_of(signs: Signs) -> Cause:
    """Look the signs up."""
    rows = (cause for cause, names in _SIGNATURES if all(getattr(signs, n) for n in names))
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
        self._tests: dict[Lost, Cusum] = {
            "velocity": self.divergence,
            "separation": self._separation,
            "radius": self._radius,
            "turn": self._heading,
        }
        self.gyro_ratio = 0.0
        """How far the gyro departs from the wheels, over its threshold."""
        self._heard = -math.inf, 0.0, 0.0
        self._gap = self._turn = self._sway = self._tilt = self._swerve = self._ceiling = 0.0

    def lost(self) -> list[Lost]:
        """Return what the filter has been found to have wrong, once."""
        found = [name for name, test in self._tests.items() if test.alarm]
        for name in found:
            self._tests[name].reset()
        return found

    def hear(self, now: float, yaw_rate: float, sideways: float) -> None:
        """Take the IMU's newest yaw rate and y acceleration, isolated or not."""
        self._heard = now, yaw_rate, sideways

    def watch_gyro(self, now: float, seen: Evidence, lag: float) -> bool:
        """Compare those with the wheels. Say whether a third witness refutes the gyro."""
        (heard, reading, sideways), dt, body = self._heard, seen.dt, seen.wheels.body
        if now - heard > tuning.least_silence:
            return False
        share, turn = blend(dt, tuning.witness_time), body.yaw_rate + body.error_yaw
        swerve = share * (turn - self._turn) / dt
        self._turn += swerve * dt
        self._swerve += share * (swerve - self._swerve)
        self._gap += share * ((reading - seen.gyro_bias) / seen.gyro_scale - turn - self._gap)
        self._sway += share * (sideways - body.vx * turn - self._sway)
        (least, by_turn), gap = tuning.gyro_gap, abs(self._gap)
        late = (seen.delay + lag) * max(abs(self._swerve), abs(swerve))
        self.gyro_ratio = gap / (least + (by_turn + 2 * seen.gyro_error) * abs(self._turn) + late)
        if gap < least / 2:
            self._tilt += blend(dt, 3.0) * (self._sway - self._tilt)

        refuted = self.gyro_ratio > 1 and not seen.idle
        if refuted and seen.pose:
            refuted = abs(seen.pose.turn + seen.pose.turn_error - self._turn) < gap / 3
        elif refuted:  # The centripetal force, if there is enough of it to tell.
            worth = gap * abs(body.vx)
            telling = sideways != 0 and worth > 0.05 + 0.15 * seen.vertical.vibration
            refuted = telling and abs(self._sway - self._tilt) < worth / 3
        if refuted or not self.gyro.alarm or self.gyro_ratio < 0.5:
            self.gyro.vote(refuted, dt)
        return refuted

    def watch_scales(self, pose: PoseWitness, dt: float) -> None:
        """Judge dead reckoning against the pose, while the robot grips."""
        for test, value, error, noise in (
            (self._radius, pose.speed, pose.speed_error, pose.speed_noise),
            (self._heading, pose.turn, pose.turn_error, pose.turn_noise),
        ):
            if abs(value) + abs(error) > 3 * tuning.least_motion + tuning.false_alarms * noise:
                test.vote(abs(error) > tuning.scale_gap * abs(value) + 2 * noise, dt)

    def update(self, seen: Evidence, regimes: RegimeDetector, refuted: bool, whole: bool) -> None:
        """Judge a reading of the wheels against the IMU."""
        dt, (body, treads, slips, _), regime = seen.dt, seen.wheels, regimes.regime
        speed, offset = math.hypot(body.vx, body.vy), body.offset > tuning.slip_speed / 2
        turning = abs(body.yaw_rate) * seen.arm > tuning.least_motion
        allowed = tuning.false_alarms * body.std_yaw + tuning.slip_speed / seen.arm / 2
        split, slipping = abs(body.error_yaw) > allowed, sum(regimes.slipping)
        # To wheels and IMU, sliding on a slope is the same as gripping under a wrong tilt. Driving
        # on the first belief can run away, so it needs the word of a pose. That lags, and so
        # must agree far better with the filter than the wheels do.
        witnessed = seen.pose is not None and 6 * abs(seen.pose.speed_error) < abs(body.error_x)
        pulled, odd = offset and bool(body.pulled and (body.following or witnessed)), None
        # Of two wheels, one that reads low looks like the other reading high.
        if whole and (slipping == 1 or (slipping and split and len(slips) == 2)):
            lead = seen.pose.speed_error if seen.pose else 0.0
            odd = max(range(len(slips)), key=lambda wheel: abs(slips[wheel] - lead))
            force = seen.traction.force[odd] if seen.traction else 0.0
            pulled = bool(force * math.copysign(1, slips[odd]) > tuning.free_force)

        # On two wheels, one that slips without any force also looks like being in the air.
        upset = regime is Regime.AIRBORNE and (odd is None or seen.vertical.raised)
        upset |= regimes.blocked or regime in (Regime.STUCK, Regime.CONTACT)
        upset |= offset and speed < tuning.still_speed
        allowed = speed if upset or witnessed else min(self._ceiling, speed)
        self._ceiling = max(*map(abs, treads), allowed)
        runaway = speed > 1.05 * self._ceiling + 2 * tuning.slip_speed
        confirmed = self._separation.level < 0 or not turning or len(slips) > 2
        cause = cause_of(
            Signs(refuted, upset, runaway, pulled, odd is not None, offset, split, confirmed)
        )

        diverging = cause == "filter" or (cause == "separation" and offset)
        self.divergence.add(diverging * (10.0 if runaway else 2.0), dt)
        if turning and whole and cause in (None, "separation") and not seen.vertical.unsteady:
            self._separation.vote(split, dt)
        pace = dt / tuning.drift_time[seen.traction is None]
        for wheel, encoder in enumerate(self._encoders):
            if not encoder.drift.alarm and (encoder.drift.level or wheel == odd):
                encoder.drift.vote(cause == "encoder" and wheel == odd, pace)
