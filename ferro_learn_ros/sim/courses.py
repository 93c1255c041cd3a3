"""Courses: a reference to follow and the scene it runs through, each made to fit a robot."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from ferro_learn_ros.core.messages import Array, Trajectory
from ferro_learn_ros.sim.mjcf import GRAVITY
from ferro_learn_ros.sim.robots import Robot
from ferro_learn_ros.sim.scene import FLAT, Friction, Payload, Scene

ICE = 0.2
EASY = 0.8  # m/s², the peak acceleration of everyday driving
ICE_LIMIT = 0.9 * ICE * GRAVITY  # m/s², nearly all that ice gives
ROUGH = 0.001  # m RMS; shakes the IMU by 0.5 to 1 m/s², and now and then unloads a wheel

_SAMPLE_TIME = 0.02
_REST = 1.0  # s that every reference stands still, at both ends
_EIGHT_HALF_LENGTH = 2.4  # m, at scale 1
_EIGHT_PEAK = 17 / 8  # the greatest second derivative of (sin a, sin 2a / 2)
_RAMP_ANGLE = 1.6  # rad of the lap, at full pace, that a start lasts; gentler than the bends
_DASH_SPEED = 1.5  # m/s, at scale 1
_DASH_PAUSE = 0.5  # s
_SHUTTLE_LENGTH = 6.0  # m, at scale 1
_RETURN = 1.3  # m/s², which ice gives with ease


@dataclass(frozen=True)
class Course:
    """A timed reference, which starts at the origin at time 0, and its scene."""

    reference: Trajectory
    scene: Scene = FLAT

    @property
    def duration(self) -> float:
        """Seconds."""
        return float(np.asarray(self.reference.time)[-1])

    def trajectory(self, start: float) -> Trajectory:
        """Return the reference on a clock that reads `start` when the course begins."""
        path = self.reference
        return Trajectory(np.asarray(path.time) + start, path.x, path.y, path.yaw)

    def position(self, times: Array) -> Array:
        """Return the (x, y) rows at which the robot should be."""
        path = self.reference
        knots = np.asarray(path.time)
        return np.column_stack([np.interp(times, knots, axis) for axis in (path.x, path.y)])


def eight(robot: Robot, peak: float = EASY, laps: float = 1.0) -> Trajectory:
    """Return a figure of eight, from rest to rest, whose acceleration peaks at `peak` m/s²."""
    size = _EIGHT_HALF_LENGTH * robot.scale
    pace = math.sqrt(peak / (_EIGHT_PEAK * size))  # rad/s around the lap
    ramp, cruise = _RAMP_ANGLE / pace, math.tau * laps / pace
    time = _times(cruise + ramp)
    angle = pace * (_ease(time - _REST, ramp) - _ease(time - _REST - cruise, ramp))
    turn = np.exp(-1j * math.pi / 4)  # so that it sets off along x
    position = turn * size * (np.sin(angle) + 0.5j * np.sin(2 * angle))
    tangent = turn * (np.cos(angle) + 1j * np.cos(2 * angle))
    return Trajectory(time, position.real, position.imag, np.angle(tangent))


def stop_and_go(robot: Robot, peak: float = EASY, dashes: int = 5) -> Trajectory:
    """Return dashes along x with a stop after each, whose acceleration peaks at `peak` m/s²."""
    speed = _DASH_SPEED * math.sqrt(robot.scale)
    ramp = math.pi / 2 * speed / peak
    period = 2 * ramp + _DASH_PAUSE
    time = _times(dashes * period - _DASH_PAUSE)
    since = time[:, None] - _REST - period * np.arange(dashes)
    x = speed * (_ease(since, ramp) - _ease(since - ramp, ramp)).sum(axis=1)
    return Trajectory(time, x, np.zeros_like(x), np.zeros_like(x))


def shuttle(robot: Robot, peak: float = EASY, laps: int = 2) -> Trajectory:
    """Return laps out along x and back. Out, it starts and stops at `peak` m/s²; back, gently."""
    speed = _DASH_SPEED * math.sqrt(robot.scale)
    hard, gentle = (math.pi / 2 * speed / each for each in (peak, _RETURN))
    leg = _SHUTTLE_LENGTH * robot.scale / speed
    back = leg + hard + _REST
    period = back + leg + gentle + _DASH_PAUSE
    time = _times(laps * period - _DASH_PAUSE)
    since = time[:, None] - _REST - period * np.arange(laps)
    out = _ease(since, hard) - _ease(since - leg, hard)
    x = speed * (out - _ease(since - back, gentle) + _ease(since - back - leg, gentle)).sum(axis=1)
    return Trajectory(time, x, np.zeros_like(x), np.zeros_like(x))


def wander(robot: Robot, duration: float = 80.0, seed: int = 0, pace: float = 1.0) -> Trajectory:
    """Return a random route from rest to rest, with bends, stops, reversing and turns on the spot.

    A mecanum robot also moves sideways, and a car keeps within its steering's lock.
    """
    rng, root = np.random.default_rng(seed), math.sqrt(robot.scale)
    time = _times(duration - 2 * _REST)
    gaps = rng.uniform(1.0, 2.0, max(round(duration / (2.2 * root)), 3))
    knots = _REST + np.append(0, gaps.cumsum()) / gaps.sum() * (time[-1] - 2 * _REST)
    levels = rng.uniform((-0.4, -0.5, -1.0), (1.0, 0.5, 1.0), (len(knots), 3))
    levels[rng.random(levels.shape) < (0.15, 0.5, 0.2)] = levels[[0, -1]] = 0.0
    phase = np.interp(time, knots, np.arange(len(knots)))
    eased = np.floor(phase) + np.sin(math.pi / 2 * (phase % 1)) ** 2
    ahead, aside, turn = (np.interp(eased, np.arange(len(knots)), each) for each in levels.T)
    velocity = pace * root * (ahead + 1j * aside * (robot.drive == "mecanum"))
    yaw_rate = pace * turn / root
    if robot.drive == "ackermann":
        yaw_rate = velocity.real * np.tan(0.7 * robot.max_steering_angle * turn) / robot.wheelbase
    yaw = cumulative_trapezoid(yaw_rate, time, initial=0)
    position = cumulative_trapezoid(velocity * np.exp(1j * yaw), time, initial=0)
    return Trajectory(time, position.real, position.imag, np.angle(np.exp(1j * yaw)))


def _times(driving: float) -> Array:
    count = math.ceil((driving + 2 * _REST) / _SAMPLE_TIME)
    return np.linspace(0, count * _SAMPLE_TIME, count + 1, dtype=np.float64)


def _ease(time: Array, ramp: float) -> Array:
    """Integrate a rate that rises from 0 to 1 along half a cosine, from time 0 to `ramp`."""
    rising = np.clip(time, 0, ramp)
    eased: Array = (rising - ramp / math.pi * np.sin(math.pi * rising / ramp)) / 2
    return eased + np.maximum(time - ramp, 0)


def _when(reference: Trajectory, share: float) -> float:
    return round(share * Course(reference).duration, 1)


def _payload(robot: Robot) -> Course:
    path = eight(robot)
    return Course(path, Scene(events=(Payload(_when(path, 0.25), robot.mass / 2),)))


def _ice(robot: Robot) -> Course:
    path = eight(robot)
    return Course(path, Scene(events=(Friction(_when(path, 0.25), ICE),)))


def _demo(robot: Robot) -> Course:
    path = eight(robot, ICE_LIMIT, laps=2.5)
    events = Payload(_when(path, 0.25), robot.mass / 2), Friction(_when(path, 0.52), ICE)
    return Course(path, Scene(events=events))


COURSES: dict[str, Callable[[Robot], Course]] = {
    "eight": lambda robot: Course(eight(robot)),
    "payload": _payload,
    "ice": _ice,
    "tight_ice": lambda robot: Course(eight(robot, ICE_LIMIT, laps=1.5), Scene(friction=ICE)),
    "stop_go_ice": lambda robot: Course(stop_and_go(robot, ICE_LIMIT), Scene(friction=ICE)),
    "rough": lambda robot: Course(eight(robot), Scene(roughness=ROUGH)),
    "demo": _demo,
}
BENCHMARK_COURSES = tuple(name for name in COURSES if name != "demo")
