"""How far the sensors disagree with each other over short windows, given the sensor model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.sensors.dead_reckoning import DeadReckoner, Values, acceleration
from ferro_learn_ros.calibrate.sensors.signals import STEP, Spans, Track, clear_of
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.losses import robust_std

_LEAST_NOISE = 1e-4
"""In SI units. It only keeps a log without any noise well conditioned."""


@dataclass(frozen=True)
class Windows:
    """The windows of one kind of residual."""

    starts: Array
    ends: Array
    activity: Array
    """rad: how much the robot turns in each, and a little for how far it drives."""

    @property
    def share(self) -> Array:
        """How much of an independent measurement each is, as they overlap."""
        spacing = np.maximum(np.diff(self.starts, append=np.inf), tuning.STRIDE)
        lengths = self.ends - self.starts
        return np.asarray(np.minimum(np.minimum(spacing, np.median(spacing)) / lengths, 1.0))

    def noise(self, errors: Array) -> Array:
        """Return each error's standard deviation, from the windows that are about as active."""
        order = np.argsort(self.activity)
        resting = np.searchsorted(self.activity[order], tuning.RESTING_TURN)
        groups = [order[:resting], *np.array_split(order[resting:], tuning.ACTIVITY_LEVELS)]
        noise, least = np.empty(len(errors)), _LEAST_NOISE
        for group in filter(len, groups):
            noise[group] = least = max(least, float(robust_std(errors[group])))
        return noise


class Residuals:
    """The gyro against the wheels, the accelerometer against both, and the pose against all."""

    def __init__(
        self, reckoner: DeadReckoner, origin: complex, size: float, excluded: Spans
    ) -> None:
        """`origin` is `robot.base_xy`. Windows that touch an `excluded` span are left out."""
        self._reckoner, self._origin, self._size = reckoner, origin, size
        signals, times = reckoner.signals, reckoner.times
        excluded = [*excluded, *signals.breaks, *signals.wheels.gaps]

        self._cells = cells = round(tuning.WINDOW / STEP)
        firsts = np.arange(0, len(times) - cells, round(tuning.STRIDE / STEP))
        usable = clear_of([*excluded, *signals.imu.gaps], times[firsts], times[firsts + cells])
        self._firsts = firsts[usable]
        inertial = self._windows(times[self._firsts], times[self._firsts + cells])
        # One period of a sine passes the manoeuvres. It stops vibration, bias and a slope's pull.
        self._band = np.sin((np.arange(cells) + 0.5) * 2 * np.pi / cells) / cells
        self.has_gyro = bool(usable.any())
        self.has_accelerometer = self.has_gyro and bool(np.ptp(signals.imu.values[:, 1:]) > 0)

        poses = signals.poses
        firsts, lasts = poses.windows(tuning.WINDOW)
        usable = clear_of(excluded, poses.times[firsts], poses.times[lasts])
        self._from, self._to = poses[firsts[usable]], poses[lasts[usable]]
        located = self._windows(self._from.times, self._to.times)
        self.has_pose = bool(usable.any())

        self.windows = [inertial] * (self.has_gyro + 2 * self.has_accelerometer)
        self.windows += [located] * (3 * self.has_pose)
        """Those of each array that a call gives."""

    def __call__(self, values: Values) -> Iterator[Array]:
        """Yield the errors of each kind: in rad, m/s² or m."""
        reckoner = self._reckoner
        rolled, (gyro, force) = reckoner.wheel_twist(values), reckoner.imu(values)
        velocity, yaw_rate = reckoner.twist(values, rolled, gyro)
        if self.has_gyro:
            missed = np.append(0.0, np.cumsum(gyro - values["gyro_scale"] * rolled[1])) * STEP
            yield missed[self._firsts + self._cells] - missed[self._firsts]
        if self.has_accelerometer:
            centre = acceleration(velocity, yaw_rate)
            # The body leans as it accelerates, which adds some gravity to each axis.
            expected = (
                values["forward_gain"] * centre.real + 1j * values["sideways_gain"] * centre.imag
            )
            lever = self._origin + complex(values["imu_x"], values["imu_y"])
            expected += lever * (1j * np.gradient(yaw_rate, STEP) - yaw_rate**2)
            missed = force * np.exp(1j * values["imu_yaw"]) - expected
            for axis in (missed.real, missed.imag):
                yield np.correlate(axis, self._band)[self._firsts]
        if self.has_pose:
            track = reckoner.track(velocity, yaw_rate)
            first, last = (
                as_located(track, values, self._origin, e.times) for e in (self._from, self._to)
            )
            before, after = self._from.yaws - first.yaws, self._to.yaws - last.yaws
            yield (after - before + np.pi) % (2 * np.pi) - np.pi
            # The mean of both ends' turns from our frame to the localiser's has half the noise.
            turn = np.exp(1j * before) + np.exp(1j * after)
            moved = (self._to.positions - self._from.positions) * np.exp(-1j * np.angle(turn))
            missed = (moved - last.positions + first.positions) * np.exp(
                -0.5j * (first.yaws + last.yaws)
            )
            yield from (missed.real, missed.imag)

    def _windows(self, starts: Array, ends: Array) -> Windows:
        reckoner = self._reckoner
        turning, travel = (
            reckoner.gained(e, starts, ends) for e in (reckoner.turning, reckoner.travel)
        )
        return Windows(starts, ends, turning + tuning.TURN_PER_WIDTH * travel / self._size)


def as_located(track: Track, values: Values, origin: complex, stamps: Array) -> Track:
    """Return what a localiser reports at these stamps, if the wheels' middle follows `track`."""
    offset = origin + complex(values["pose_x"], values["pose_y"])
    return track.at(stamps - values["pose_delay"] - values["body_lag"]).of_point(
        offset, values["pose_yaw"]
    )
