"""Keeps a failed encoder away from the filter, and takes it back when it is healthy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.screening.noise import NoiseMeter
from ferro_learn_ros.estimate.screening.signal_checks import (
    RepeatDetector,
    SensorTiming,
    SpikeDetector,
)
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.estimate.wheel_reader import WheelReading


class ScreenedWheels(NamedTuple):
    """A reading of the wheels, as the filter may have it."""

    time: float
    lag: float
    treads: list[float]
    """m/s on the nominal radius; NaN where a wheel was not read, or was rejected."""
    whole: bool
    """Whether none was held back, and none is silent."""
    torques: Array
    pushes: list[float]
    """Each torque, measured or else commanded, as a share of the wheel's nominal load."""


class Encoder:
    """One wheel's signal checks."""

    def __init__(self) -> None:
        self.timing, self.repeats, self._spikes = SensorTiming(), RepeatDetector(), SpikeDetector()
        self.drift = Cusum(1.0, 2.0)
        """The evidence that it reads wrong, which only the other sensors can give."""
        self.fault: str | None = None
        self.resolution = math.inf
        """The least m/s that it has read. Below that, a coarse encoder often reads zero."""
        self.stale = False
        """Whether a velocity that was noisy has stopped changing."""
        self.cut_off = False
        """Whether it went from rolling to zero in one reading."""
        self._tread = 0.0
        self._frozen = Cusum(tuning.frozen_time, 0.0)
        self._no_spike, self._standing = True, False
        self._place, self._step, self._claimed, self._spin = math.nan, math.inf, 0.0, 0.0

    def add(
        self, now: float, time: float, tread: float, place: float, spin: float, noise: float
    ) -> None:
        """Take a tread's speed and position, and the m/s² that its motor could give it."""
        self.timing.add(now, time)
        dt, (least, rate) = self.timing.step, tuning.tread_jump
        self.stale = self.repeats.add(tread)
        if not self.repeats.run:
            self.cut_off, self._tread = (
                not tread and abs(self._tread) > 2 * tuning.still_speed,
                tread,
            )
        if tread and abs(tread) < self.resolution:
            self.resolution = abs(tread)
        jump = least + (rate + max(spin, self._spin)) * dt + noise + 2 * self.resolution
        self._no_spike, self._spin = self._spikes.passes(time, tread, jump), spin
        # A position that stands while the velocity says that the wheel turns.
        if place == self._place and self.repeats.run:
            self._claimed += abs(tread) * dt
            self._standing = self._claimed > 2.5 * self._step
            return
        if abs(place - self._place) > 0 and not self._standing:
            self._step = min(abs(place - self._place), abs(tread) * dt or math.inf)
        self._place, self._claimed, self._standing = place, 0.0, False

    def passes(self, time: float, left_behind: bool) -> bool:
        """Name the fault, if there is one, and say whether the filter may have the reading."""
        repeats, frozen = self.repeats.run > 0, self._frozen
        stopped = left_behind or self._standing or (self.fault == "frozen" and repeats)
        if (stopped or frozen.level) and frozen.vote(stopped, self.timing.step) and repeats:
            self.fault = "frozen"
        elif self._spikes.frequent(time):
            self.fault = "spiking"
        else:
            self.fault = "drifting" if self.drift.alarm else None
        return self._no_spike and not (stopped or self.fault)


class WheelScreen:
    """All the encoders."""

    def __init__(self, robot: RobotSettings) -> None:
        self._radius, self._max_torque = robot.wheel_radius, robot.max_torque or math.inf
        self._weight = GRAVITY * robot.unit_torque
        """N·m with which each wheel would push as hard as its share of the weight."""
        # A wheel may be far lighter than is guessed, and then breaks loose within one reading.
        self._spin = robot.wheel_radius / (robot.wheel_inertia or robot.wheel_inertia_guess / 5)
        self.encoders = [Encoder() for _ in robot.wheel_names]
        self.noise = NoiseMeter(floor=0.002, start=0.01)
        self.times = [-math.inf] * len(self.encoders)
        """The stamp of each wheel's last valid reading."""
        self.fastest = 0.0
        """m/s of tread."""

    @property
    def period(self) -> float:
        """Seconds between the readings of the slowest wheel."""
        return max([each.timing.period for each in self.encoders])

    def faults(self, now: float) -> list[str | None]:
        """Return how each encoder has failed, if it has."""
        return ["silent" if now > each.timing.due else each.fault for each in self.encoders]

    def screen(
        self,
        now: float,
        reading: WheelReading,
        commands: Sequence[float],
        rolling: Sequence[float],
        gyro: bool,
    ) -> ScreenedWheels:
        """Take a reading, the torques that we command, and the m/s of treads that roll."""
        time, radius, noise = reading.time, self._radius, tuning.noise_peak * self.noise.std
        treads = [radius * speed for speed in reading.speeds.tolist()]
        wheels = zip(
            self.encoders,
            treads,
            reading.angles.tolist(),
            reading.torques.tolist(),
            commands,
            strict=True,
        )
        for encoder, tread, angle, torque, command in wheels:
            if not math.isnan(tread):
                spin = self._spin * max(abs(command), abs(torque))  # which passes over a NaN
                encoder.add(now, time, tread, radius * angle, spin, noise)
        screened, whole, fastest = treads.copy(), True, -1.0
        for wheel, (encoder, tread) in enumerate(zip(self.encoders, treads, strict=True)):
            if math.isnan(tread):
                whole = whole and now <= encoder.timing.due
                continue
            push = commands[wheel] / self._max_torque
            behind = (encoder.stale or not tread) and self._left_behind(
                wheel, treads, rolling, push, gyro
            )
            if encoder.drift.alarm:
                off = abs(tread - rolling[wheel]) > tuning.slip_speed
                encoder.drift.vote(off, 2 * encoder.timing.step / tuning.drift_time[0])
            if encoder.passes(time, behind):
                self.times[wheel], fastest = time, max(fastest, abs(tread))
            else:
                screened[wheel], whole = math.nan, False
        self.noise.add(screened)
        self.fastest = self.fastest if fastest < 0 else fastest
        torques = reading.torques.tolist()
        acting = commands if math.isnan(sum(torques)) else torques
        pushes = [min(max(each / self._weight, -1.0), 1.0) for each in acting]
        return ScreenedWheels(time, reading.lag, screened, whole, reading.torques, pushes)

    def _left_behind(
        self, wheel: int, treads: Sequence[float], rolling: Sequence[float], push: float, gyro: bool
    ) -> bool:
        """Say whether the body goes on without a wheel whose reading is zero, or repeats.

        A base may hold a wheel at any speed, so our push or the other wheels must bear that out.
        """
        encoder, zero = self.encoders[wheel], not treads[wheel]
        missed, run = rolling[wheel] - treads[wheel], encoder.repeats.run
        if zero and not gyro and abs(push) > 0.6:
            return True  # or blocked: with nothing to tell which, it must not be pushed on
        coarse = (
            2.5 * encoder.resolution / (run + 1) if zero and encoder.resolution < math.inf else 0.0
        )
        if abs(missed) < max(tuning.still_speed, coarse) or not (zero or gyro):
            return False
        if push * math.copysign(1, missed) > 0.02 or (push and encoder.cut_off):
            return True  # No torque holds a wheel so still against the ground.
        others = [
            abs(tread - expected)
            for tread, expected, each in zip(treads, rolling, self.encoders, strict=True)
            if abs(tread) > 0 and 2 * each.repeats.run <= run and each is not encoder
        ]
        enough = len(others) >= (1 if gyro else max(len(treads) - 1, 2))
        return enough and max(others) < abs(missed) / 2
