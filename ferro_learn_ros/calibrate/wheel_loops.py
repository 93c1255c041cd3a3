"""Measures a base's dead time and acceleration limits, by modelling its wheel loops on whole logs.

    command -> acceleration limits -> dead band -> dead time -> lag -> PI loop -> wheel speeds

A PI loop follows a ramp without falling behind, and overshoots where it bends. A model with one lag
matches that by a lag that is too short, a delay that is too long and limits that are too high.
Those predict well together, so the controller keeps them, but none of them is a measurement.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

import casadi as ca
import numpy as np
from numpy.fft import irfft, rfft, rfftfreq

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.identification import variances
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.model.system import Parameter, bounds_of
from ferro_learn_ros.solve.least_squares import Linearisation, Tolerance, dense_problem, minimise
from ferro_learn_ros.solve.losses import StudentT, robust_std
from ferro_learn_ros.templates.bases import RAMPS, Base

_PARAMETERS = (
    # The dead time plus the lag; and the lag's square, by which alone it differs from a delay.
    Parameter("lateness", "s", 0.2, 0.4, 0.0, 3.0),
    Parameter("lag_squared", "s²", 0.01, 0.2, 0.0, 4.0),
    Parameter("loop_lag", "s", 0.1, 0.2, 0.002, 2.0),
    Parameter("integral_rate", "1/s", 4.0, 8.0, 0.0, 50.0),
    Parameter("gain", "", 1.0, 0.2, 0.1, 3.0),
    Parameter("dead_band", "m/s", 0.01, 0.05, 0.0, 0.5),
    Parameter("dry_friction", "m/s²", 0.0, 1.0),
    Parameter("speeding_ramp", "s²/m", 0.0, 3.0, 0.0, 30.0),
    Parameter("braking_ramp", "s²/m", 0.0, 3.0, 0.0, 30.0),
)
_GUESS, _STD = np.array([(each.value, each.std) for each in _PARAMETERS]).T
_GAIN, _RAMPS = 4, (7, 8)
_STEP, _SETTLING = 0.02, 1.5
"""s between rows; and after a gap or a slip, for which that still shows."""
_LONGEST = 600.0
"""s of driving that are fitted."""
_LEAST_NOISE, _ROLLING = 1e-3, 0.01
"""m/s of error; and of tread, over which dry friction builds."""
_CORRELATED_ROWS = tuning.CORRELATED_SEGMENTS * tuning.SEGMENT_TIME / _STEP
_WIDEST_DELAY, _WIDEST_RAMP = 0.06, 0.08
"""The largest standard deviations that are reported: in s, and as a share of the ramp."""
_DELAY_ACCURACY = 0.08
"""Saturating motors and soft tyres move this share of the lateness between delay and lag."""
_RAMP_ACCURACY = 0.04
"""Motors that fade with speed lower a limit by about this share."""
_EVIDENCE = 24.0
"""The fall in χ² that a limit must bring."""
_NUDGE = 1e-4
"""Of each prior's standard deviation, for finite differences."""


@dataclass(frozen=True)
class WheelLoops:
    """How the wheels of a base follow its commands."""

    estimates: Mapping[str, Estimate]
    """Of those parameters of the base's own model that this one measures better."""
    constants: Mapping[str, float]
    """`setpoint_lag`, s. `loop_lag`, s: the loop's time constant without its integral, which grows
    with the load. `integral_rate`, 1/s: its integral gain over its proportional one."""


def fit_wheel_loops(base: Base, segments: Sequence[Segment]) -> WheelLoops:
    """Start from the base's fitted model. The result is empty if the logs do not show the delay."""
    known = [each for each in segments if base.response and np.isfinite(each.commands).all()]
    known = known[: round(_LONGEST / tuning.SEGMENT_TIME)]
    if not known or (problem := _Problem(base, known)).rows < _SETTLING / _STEP:
        return WheelLoops({}, {})
    values = base.system.values()
    late = sum(values[base.system.index(name)] for name in ("command_delay", "command_lag"))
    # A ramp of zero has no gradient, so a second search starts at the hardest acceleration.
    points = [problem.solve(late, ramps) for ramps in ((0.0, 0.0), problem.steepest)]
    point = min(points, key=problem.cost)
    stds, (late, squared, loop_lag, integral) = problem.stds(point), point[:4].tolist()
    lag = min(math.sqrt(squared), late)
    std = math.hypot(stds[0], math.sqrt(lag**2 + stds[1]) - lag, _STEP / 2)
    if not std < _WIDEST_DELAY:
        return WheelLoops({}, {})
    std = math.hypot(std, _DELAY_ACCURACY * late)
    rise = _time_constant(lag, loop_lag, integral)
    estimates = {
        "command_delay": Estimate(late - lag, std, "s", identified=True),
        "command_lag": Estimate(rise, math.hypot(std, stds[2]), "s", identified=rise > 2 * std),
    }
    for name, index in zip(RAMPS[0], _RAMPS, strict=True):
        share = math.hypot(stds[index] / max(point[index], 1e-9), _RAMP_ACCURACY)
        unlimited = point * (np.arange(len(point)) != index)
        if share < _WIDEST_RAMP and problem.cost(unlimited) > problem.cost(point) + _EVIDENCE:
            ramp = float(point[index] / point[_GAIN])
            estimates[name] = Estimate(ramp, share * ramp, "s²/m", identified=True)
    constants = {"setpoint_lag": lag, "loop_lag": loop_lag, "integral_rate": integral}
    return WheelLoops(estimates, constants)


def _time_constant(lag: float, loop_lag: float, integral: float) -> float:
    """Return the s, after the dead time, in which the wheels make 63% of a small step."""
    dt = (lag + loop_lag) / 1000
    time = speed = missed = 0.0
    while speed < 1 - 1 / math.e:
        time += dt
        error = 1 - math.exp(-time / max(lag, 1e-3)) - speed
        missed += error * dt
        speed -= (error + integral * missed) * math.expm1(-dt / loop_lag)
    return time


class _Problem:
    """The output error of the mean tread speed, which no turn and no IMU's delay reaches."""

    def __init__(self, base: Base, segments: Sequence[Segment]) -> None:
        steps = np.repeat([each.duration / (POINTS - 1) for each in segments], POINTS - 1)
        ends = np.cumsum(steps)
        times = np.arange(ends[0], ends[-1], _STEP)

        def resampled(rows: Array, known: Array) -> Array:
            return np.array([np.interp(times, known, each) for each in rows.T])

        states = resampled(np.vstack([each.states[1:] for each in segments]), ends)
        commands = resampled(np.vstack([each.commands for each in segments]), ends - steps / 2)
        starts = np.array([each.time - each.duration for each in segments])
        joined = np.isclose(starts, np.roll([each.time for each in segments], 1), rtol=0, atol=1e-3)
        # A wheel that slips has shed the body's inertia, so its loop is another one.
        joined &= [each.gripping for each in segments]
        unbroken = np.repeat(joined, POINTS - 1)[np.searchsorted(ends, times)]
        size = round(_SETTLING / _STEP)
        self._kept = np.convolve(~unbroken, np.ones(size))[: len(times)] == 0
        self.rows = int(self._kept.sum())

        signals = _signals(base).map(len(times))(states, commands, base.system.values())
        (speeds,), (rolling,), self._turning = (each.full() for each in signals)
        self._speeds, self._setpoints = speeds[self._kept], cache(partial(_limited, commands[0]))
        self._length = 256 * math.ceil((len(times) + 4 * size) / 256)  # a quick length for an FFT
        self._s = 2j * math.pi * rfftfreq(self._length, _STEP) + 1e-9
        self._rolling = rfft(rolling, self._length)
        self._noise, self._loss = _LEAST_NOISE, StudentT(tuning.TAIL)
        span = round(tuning.LIMIT_TIME / _STEP)
        gains = (abs(speeds[span:]) - abs(speeds[:-span]))[self._kept[span:]] / tuning.LIMIT_TIME
        self.steepest = [1 / (sign * gains).max(initial=0.1) for sign in (1, -1)]
        """The ramps of the hardest speeding up and braking."""

    def solve(self, lateness: float, ramps: Sequence[float]) -> Array:
        start = np.clip(
            [lateness, (lateness / 2) ** 2, *_GUESS[2:-2], *ramps], *bounds_of(_PARAMETERS)
        )
        return np.asarray(minimise(self._linearise, start, 40, Tolerance(absolute=0.05)).point)

    def cost(self, point: Array) -> float:
        misfit = self._loss.cost((self._errors(point) / self._noise) ** 2).sum() / _CORRELATED_ROWS
        return float(misfit + np.sum(((point - _GUESS) / _STD) ** 2))

    def stds(self, point: Array) -> list[float]:
        errors, slopes = self._weighted(point)
        information, gradients = slopes[:, :, None] * slopes[:, None], slopes * errors[:, None]
        found = variances(information, gradients, np.diag(_STD**-2), np.ones(len(point), bool))
        return [math.sqrt(each) for each in found]

    def _errors(self, point: Array) -> Array:
        late, squared, loop_lag, integral, gain, dead_band, friction, *ramps = point.tolist()
        treads, s, lag = self._setpoints(*ramps) + self._turning, self._s, math.sqrt(abs(squared))
        obeyed = gain * np.mean(treads - treads.clip(-dead_band, dead_band), axis=0)
        setpoint = rfft(obeyed, self._length) * np.exp(-s * max(late - lag, 0.0)) / (1 + s * lag)
        speed = (s + integral) * setpoint - loop_lag * s * friction * self._rolling
        speeds = irfft(speed / (loop_lag * s**2 + s + integral), self._length)
        return np.asarray(speeds[: len(self._kept)][self._kept] - self._speeds)

    def _weighted(self, point: Array) -> tuple[Array, Array]:
        errors, nudges = self._errors(point), _NUDGE * _STD
        slopes = np.transpose([self._errors(point + each) - errors for each in np.diag(nudges)])
        self._noise = max(float(robust_std(errors)), _LEAST_NOISE)
        weights = self._loss.weight((errors / self._noise) ** 2) / _CORRELATED_ROWS
        roots = np.sqrt(weights) / self._noise
        return errors * roots, slopes / nudges * roots[:, None]

    def _linearise(self, point: Array) -> Linearisation[Array]:
        errors, slopes = self._weighted(point)
        hessian = slopes.T @ slopes + np.diag(_STD**-2)
        gradient = errors @ slopes + (point - _GUESS) / _STD**2
        lower, upper = bounds_of(_PARAMETERS)
        return dense_problem(point, self.cost(point), hessian, gradient, (lower, upper), self.cost)


def _signals(base: Base) -> ca.Function:
    """Return (state, command, values) -> the mean tread speed, and its mean sign.

    A third result is what each tread is asked for beyond the commanded speed.
    """
    vehicle, drive, p = base.vehicle, base.vehicle.drive, base.vehicle.p
    slip = ca.sum1(vehicle.treads - drive.treads(vehicle.twist, p)) / vehicle.wheel_count
    rolling = ca.sum1(ca.tanh(vehicle.treads / _ROLLING)) / vehicle.wheel_count
    asked = drive.obey(base.command, lambda speed: speed, p)
    treads = drive.treads(asked, {**p, "wheel_separation": p["track"]})
    results = [vehicle.twist[0] + slip, rolling, treads - ca.sum1(treads) / vehicle.wheel_count]
    return dense_function("signals", [vehicle.state, base.command, vehicle.values], results)


def _limited(speeds: Array, speeding: float, braking: float) -> Array:
    """Return the mean setpoint in each row, of a base with these ramps in s²/m."""

    def advance(setpoint: float, wanted: float) -> float:
        ramp = braking if (wanted - setpoint) * setpoint < 0 else speeding
        most = _STEP / ramp if ramp > 0 else math.inf
        return min(max(wanted, setpoint - most), setpoint + most)

    reached = np.array(list(accumulate(speeds.tolist(), advance)))
    # On a ramp it gets there only as the row ends.
    behind = np.diff(reached, prepend=reached[0]) / 2
    return np.asarray(reached - np.where(reached == speeds, 0.0, behind))
