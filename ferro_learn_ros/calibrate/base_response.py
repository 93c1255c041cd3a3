"""Calibrates how a base responds to velocity commands: gains, delay, lag, dead band and limits.

Each observation simulates the last moments from the commands alone, and compares the twist at
their end. Over a single step, noise in the starting twist would pass for a shorter lag.

A base usually limits the acceleration of its setpoint, and its wheels then lag behind that. The
controller's model merges the two, which is exact within the limits. Here they are apart, or the
lag behind a ramp would pass for delay.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.acceleration_limits import AccelerationLimits, SpeedChange
from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.identification import with_split_error
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.calibrate.sliding_friction import SlidingFriction
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import AdaptSettings
from ferro_learn_ros.model.symbolic import clip
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.templates.bases import LONGEST_DELAY, RAMPS, Base, VelocityBase, lags_of
from ferro_learn_ros.templates.vehicle import TWIST

_JUMPS = (
    # A payload. The speed's gain never jumps: wheel loops keep it, and what looks like a jump in it
    # is a slow integrator, or a safety scanner.
    Jump({"command_lag": 0.5, "command_turn_gain": 0.3}, largest=2.5),
    Jump({"command_turn_gain": 0.7, "turn_drag": 0.7, "side_drift": 0.7}, largest=2.5),  # ground
)
_CATCH_UP = Parameter("catch_up", "", 0.0, std=0.3, lower=0.0, upper=1.0)
"""0 if the wheels follow a ramp late by their lag, and 1 if not. Fitted, and not reported."""
_GRID = 0.025
"""s between the commands that an observation holds."""
_LEAD = 0.3
"""s after the oldest twist at which a second is taken. The setpoint was ahead, along that line."""
_STEPS, _TAPS = round(tuning.RESPONSE_TIME / _GRID), round(LONGEST_DELAY / _GRID) + 2
"""Grid steps that are simulated, and delays that are blended to give any other."""
_TIMES = _GRID * np.arange(1 - _TAPS - _STEPS - round(tuning.RAMP_TIME / _GRID), 1, dtype=float)


class ResponseCalibration:
    """All that a base which takes velocity shows without any torque."""

    def __init__(self, base: Base, *, offline: bool = False) -> None:
        """An error that lasts, as from uneven ground, is best predicted by a longer lag.

        An `offline` fit is for predicting, and takes that. The controller has an observer for such
        errors, and would overshoot, so online they are kept from the lag.
        """
        self._base = base = cast("VelocityBase", base)
        self._system, self._history = base.system, _History(base)
        self._friction, self._limits = SlidingFriction(base.vehicle), AccelerationLimits(base)
        self._residual = _residual(base, offline)
        # While a few steps leave it open, the controller is safer with the longer delay.
        self._catch_up = _CATCH_UP if offline else replace(_CATCH_UP, value=0.5)
        # A ramp of zero has no gradient, so the search starts above it.
        known = {each.name: each for each in self._system.parameters}
        first = {n: max(known[n].value, 0.3 * known[n].std) for pair in RAMPS for n in pair}
        self._calibrator = self._calibrator_from(first)

    def estimates(self, by_torque: Estimate) -> dict[str, Estimate]:
        """`by_torque` is the friction that the wheels' effort shows, if they report any."""
        friction = by_torque if by_torque.identified else self._friction.estimate()
        found = self._limits.accepted_estimates(self._fitted()) | {"friction": friction}
        return found | with_split_error(self._system, found)

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        if name == "friction":
            self._friction.reopen(value)
        else:
            self._calibrator.reopen(name, value)

    def add(self, segment: Segment, geometry: dict[str, float], adapt: AdaptSettings) -> None:
        """Take the next segment, and refit the window."""
        values = self._system.values(self._friction.calibrator.values | geometry)
        if slide := self._friction.observation(segment, values):
            self._friction.calibrator.add(slide, adapt.window, adapt.memory)
        observation, change = self._history.add(segment, values)
        if observation:
            self._calibrator.add(observation, adapt.window, adapt.memory)
        if change:
            self._limits.follow(change, self._fitted())

    def fit_all(self, segments: Sequence[Segment]) -> None:
        """Fit whole logs at once."""
        friction = self._friction.calibrator

        def values(segment: Segment) -> Array:
            return self._system.values(friction.values | {"wheel_radius": segment.radius})

        slides = [self._friction.observation(each, values(each)) for each in segments]
        friction.fit_all([each for each in slides if each])
        # A base may clip its commands. If not, clipping them at its top speed changes nothing.
        speeds = np.sort([abs(each.states[:, TWIST][:, 0].mean()) for each in segments])[-5:]
        if len(speeds) and speeds[-1] < 1.03 * speeds[0] and not self._base.vehicle.drive.scrubs:
            self._history.top_speed = speeds[-1]
        shown = [self._history.add(each, values(each)) for each in segments]
        observations, changes = [a for a, _ in shown if a], [b for _, b in shown if b]
        # If there is a limit, it is the hardest acceleration so far, and the search starts there.
        first = {n: 1 / max(rate, 0.2) for n, rate in self._limits.hardest(changes).items()}
        self._calibrator = self._calibrator_from(first)
        self._calibrator.fit_all(observations)
        fitted = self._fitted()
        self._limits.confirm(changes, fitted)
        # A limit that was never seen to bind must not take a share of the delay.
        unseen = first.keys() - self._limits.seen
        accepted = self._limits.accepted_estimates(fitted)
        ramps = {name: min(accepted[name].value, fitted[name].value) for name in first}
        self._calibrator = self._calibrator_from(ramps)
        self._calibrator.fit_all(
            [replace(each, excites=each.excites - unseen) for each in observations]
        )

    def _calibrator_from(self, ramps: Mapping[str, float]) -> RollingCalibrator:
        known = (self._system.parameters[self._system.index(e.name)] for e in self._base.response)
        parameters = [replace(each, value=ramps.get(each.name, each.value)) for each in known]
        return RollingCalibrator([*parameters, self._catch_up], self._residual, _JUMPS)

    def _fitted(self) -> dict[str, Estimate]:
        estimates = self._calibrator.estimates()
        del estimates[_CATCH_UP.name]
        return estimates


class _History:
    """The last commands, whoever sent them, and the twist. It needs every segment in order."""

    def __init__(self, base: Base) -> None:
        system = base.system
        self._friction, self._metres = system.index("friction"), _metres(base)
        self._scales = np.array([each.scale for each in system.inputs])
        self._least = tuning.LEAST_MOTION * base.vehicle.size
        self._rows = np.zeros((0, 4 + len(system.inputs)))
        """The time, the twist and the commands' integral, while the driving is unbroken."""
        self._slipped = -math.inf
        """When the last segment with any slip ended."""
        self.top_speed = 1e3
        """m/s that the base never exceeds."""

    def add(self, segment: Segment, values: Array) -> tuple[Observation | None, SpeedChange | None]:
        """Return what the driving up to the end of a segment shows, and how it ended."""
        self._extend(segment)
        if not len(self._rows) or self._rows[0, 0] > -(_STEPS + _TAPS - 2) * _GRID:
            return None, None
        times, *columns = self._rows.T
        grid = np.array([np.interp(_TIMES, times, column) for column in columns]).T
        known = _TIMES[:-1] >= times[0]
        first, commands = int(known.argmax()), (grid[1:, 3:] - grid[:-1, 3:]) / _GRID
        commands[:first] = commands[first]
        oldest, twists = grid[[first, first + round(_LEAD / _GRID)], :3], grid[-_STEPS - 1 :, :3]

        slipped = self._slipped > segment.time - tuning.RESPONSE_TIME
        change = SpeedChange(
            twists[-round(tuning.LIMIT_TIME / _GRID) - 1 :], commands, values, not slipped
        )
        # Where the ground is the limit, the twist tells nothing about the base.
        if slipped and _hardest(twists) > tuning.GRIP_DEMAND * GRAVITY * values[self._friction]:
            return None, change
        treads = twists * self._metres
        if (fastest := np.abs(treads).max()) < self._least:  # parked, or its motors are off
            return None, change
        asked = float((np.ptp(commands[-_STEPS - _TAPS :], axis=0) / self._scales).max())
        shown = _excitation(treads, asked)
        excites = frozenset(name for name, size in shown.items() if size > self._least)
        noise = float(np.dot(tuning.RESPONSE_NOISE, (1.0, fastest, asked)))
        data = np.concatenate(
            [values, [self.top_speed], known, *oldest, twists[0], twists[-1], commands.ravel()]
        )
        freedom = int(np.count_nonzero(self._metres))
        return Observation(segment.time, data, noise, freedom, excites), change

    def _extend(self, segment: Segment) -> None:
        """Add a segment's rows. Times count from its end, and integrals from its start."""
        if np.isnan(segment.commands).any():
            self._rows = self._rows[:0]
            return
        step, rows = segment.duration / (POINTS - 1), np.zeros((POINTS, self._rows.shape[1]))
        rows[:, 0], rows[:, 1:4] = step * np.arange(1 - POINTS, 1), segment.states[:, TWIST]
        rows[1:, 4:] = step * segment.commands.cumsum(axis=0)
        if segment.follows and len(self._rows):
            older = self._rows[self._rows[:, 0] > _TIMES[0]]
            older[:, 0] -= segment.duration
            older[:, 4:] -= older[-1, 4:].copy()
            rows = np.concatenate([older, rows[1:]])
        else:
            self._slipped = -math.inf
        self._rows = rows
        if not segment.gripping:
            self._slipped = segment.time


def _hardest(twists: Array) -> float:
    """Return the greatest acceleration, along and across, over a segment's time."""
    span = round(tuning.SEGMENT_TIME / _GRID)
    along = np.abs(twists[span:, 0] - twists[:-span, 0]).max() / (span * _GRID)
    return math.hypot(along, np.abs(twists[:, 0] * twists[:, 2]).max())


def _excitation(treads: Array, asked: float) -> dict[str, float]:
    """Return for each parameter the m/s of tread, or of change in it, by which it shows."""
    moved = np.abs(treads)
    speeds, gained = moved.max(axis=0).tolist(), np.ptp(treads, axis=0).tolist()
    rose = (moved - np.minimum.accumulate(moved)).max(axis=0).tolist()
    fell = (np.maximum.accumulate(moved) - moved).max(axis=0).tolist()
    return {
        "command_gain": max(speeds[:2]),
        "command_turn_gain": speeds[2],
        "command_lag": max(asked, *gained),
        "catch_up": max(gained),
        "command_delay": max(asked, *gained),
        "dead_band": max(speeds),
        "command_ramp": max(rose[:2]),
        "command_brake_ramp": max(fell[:2]),
        "command_turn_ramp": rose[2],
        "command_turn_brake_ramp": fell[2],
        "turn_drag": min(speeds[0], speeds[2]),
        "turn_saturation": speeds[2],
        "turn_lag": gained[2],
        "side_drift": min(speeds[0], speeds[2]),
    }


def _metres(base: Base) -> Array:
    """Return what turns a twist into speeds of tread. An axis that cannot move has none."""
    drive = base.vehicle.drive
    return np.array([1, drive.sideways or drive.scrubs, base.vehicle.size / 2])


@lru_cache(4)
def _residual(base: VelocityBase, offline: bool) -> ca.Function:
    """Return (estimated values, data) -> by how much the simulated twist misses."""
    system, vehicle = base.system, base.vehicle
    p, catch_up = vehicle.p, ca.SX.sym("catch_up")
    oldest, later, first, last = ca.horzsplit(twists := ca.SX.sym("twists", 3, 4))
    commands = ca.SX.sym("commands", len(system.inputs), len(_TIMES) - 1)
    known = ca.SX.sym("known", len(_TIMES) - 1)
    ahead = oldest + (later - oldest) * ca.fmin((p["command_delay"] + lags_of(p)) / _LEAD, 2)
    top, clipped = ca.SX.sym("top"), ca.SX(commands)
    most = top / p["command_gain"] + p["dead_band"]
    clipped[0, :] = clip(commands[0, :], -most, most)
    setpoints = _limited(base, clipped, known, ahead, catch_up * lags_of(p))

    late = p["command_delay"] / _GRID
    whole = ca.floor(late)
    taps = ca.DM(range(_TAPS - 1, -1, -1))
    weights = ca.eq(taps, whole) * (1 + whole - late) + ca.eq(taps, whole + 1) * (late - whole)
    kept = ca.exp(-_GRID / lags_of(p))
    twist = first
    for k in range(_STEPS):
        steady = base.steady(setpoints[:, k : k + _TAPS] @ weights, vehicle.values)
        twist = steady + kept * (twist - steady)
    missed = twist - last
    if not offline:  # a lasting error shows only as far as the start is forgotten
        missed /= 1 - kept**_STEPS

    estimated = ca.SX.sym("estimated", len(base.response))
    given = ca.SX.sym("given", len(system.parameters))
    values = ca.SX(given)
    values[[system.index(each.name) for each in base.response]] = estimated
    data = ca.veccat(given, top, known, twists, commands)
    missed = ca.substitute(_metres(base) * missed, vehicle.values, values)
    return ca.Function("residual", [ca.vertcat(estimated, catch_up), data], [missed])


def _limited(
    base: VelocityBase, commands: ca.SX, known: ca.SX, oldest: ca.SX, leads: ca.SX
) -> ca.SX:
    """Return the limited setpoint's mean in each of the last steps, `leads` s ahead on a ramp.

    It starts at the twist `oldest`, and waits there until the commands are `known`.
    """
    p, drive = base.vehicle.p, base.vehicle.drive
    gains = ca.vertcat(p["command_gain"], p["command_gain"], p["command_turn_gain"])
    axes = {"vx": 0, "speed": 0, "yaw_rate": 2} | ({"vy": 1} if drive.sideways else {})
    limited, follow = ca.SX(commands), _setpoint_step().mapaccum(commands.size2())
    for row, variable in enumerate(base.system.inputs):
        if (axis := axes.get(variable.name)) is None:
            continue
        ramps = ca.vertcat(*(gains[axis] * p[name] for name in RAMPS[axis]))
        start, lead = oldest[axis] / gains[axis], leads[axis]
        _, limited[row, :] = follow(start, commands[row, :], known.T, ramps, lead)
    return limited[:, 1 - _TAPS - _STEPS :]


def _setpoint_step() -> ca.Function:
    """Return (setpoint, command, known, both ramps, lead) -> the next setpoint, and its mean."""
    setpoint, command, known, lead = (
        ca.SX.sym(name) for name in ("setpoint", "command", "known", "lead")
    )
    ramps, wanted = ca.SX.sym("ramps", 2), known * (command - setpoint)
    allowed = _share(1, _ramp(setpoint * -ca.sign(wanted), ramps[0], ramps[1]) * wanted / _GRID)
    # Within its limit it gets there at once. At its limit it moves as the step ends, because a
    # command that changes within a step would start the ramp half a step early on average.
    short = 1 - allowed**2
    short *= 1 - _share(lead * allowed / _GRID, short)
    results = [setpoint + wanted * allowed, setpoint + wanted * (1 - short)]
    return ca.Function("setpoint_step", [setpoint, command, known, ramps, lead], results)


def _share(available: ca.SX | float, needed: ca.SX) -> ca.SX:
    """Return min(available / |needed|, 1), with its corner rounded."""
    return available / ca.sqrt(ca.sqrt(available**4 + needed**4 + 1e-12))


def _ramp(to_rest: ca.SX, speeding: ca.SX, braking: ca.SX) -> ca.SX:
    """Return the mean ramp of a step that may brake by `to_rest`, and then speeds up again."""
    to_rest = ca.fmax(to_rest, 0)
    left = _GRID - braking * to_rest
    return ca.if_else(
        left > 0, _GRID * speeding / (speeding * to_rest + ca.fabs(left) + 1e-12), braking
    )
