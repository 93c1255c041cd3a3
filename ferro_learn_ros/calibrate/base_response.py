"""Calibrates how a base answers velocity commands: gains, lateness, dead band and ramps.

Each observation simulates the last moments from the commands alone, and compares the twist at their
end. Over a single step, noise in the starting twist would pass for a shorter lag.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.acceleration_limits import SPAN, RampWitness, Surge
from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import AdaptSettings
from ferro_learn_ros.estimate.traction import SlideMeter
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.templates.bases import LONGEST_DELAY, Base, VelocityBase, lags_of
from ferro_learn_ros.templates.vehicle import TWIST

_JUMPS = (
    Jump({"command_lag": 0.5, "command_gain": 0.4, "command_turn_gain": 0.3}),  # a payload
    Jump({"command_turn_gain": 0.7, "turn_drag": 0.7, "side_drift": 0.7}),  # other ground
)
_GRID = 0.025
"""s between the commands that an observation holds."""
_STEPS, _TAPS = 24, round(LONGEST_DELAY / _GRID) + 2
"""Grid steps that are simulated, and delays that are blended to give any other."""
_TIMES = _GRID * np.arange(1 - _TAPS - _STEPS, 1).astype(np.float64)
_LEAST_MOTION = 0.07
"""Robot widths a second of tread, or of change in it, that stand above the noise."""
_LEAST_DEMAND = 0.5
"""Share of the friction below which slipping wheels are no sign that the ground holds back."""
_ROUGH_SPLIT = 0.2
"""s of doubt in the lag or the delay that is put up with, once the other is identified."""
_SPLIT_ACCURACY = 0.15
"""Share of their sum by which either errs: wheel loops are a second lag, which passes for delay."""
_FIRST_RAMP = 0.3
"""Share of its doubt from which a ramp is sought."""


class ResponseCalibration:
    """All that a base which takes velocity shows without any torque."""

    def __init__(self, base: Base, *, offline: bool = False) -> None:
        """An error that lasts, as from uneven ground, is best predicted by a longer lag.

        An `offline` fit is for predicting, and takes that. The controller has an observer for such
        errors, and would overshoot, so online they are kept from the lag.
        """
        self._system = base.system
        self._slides, self._answers = _Slides(base), _Answers(base, offline)
        self._witness = RampWitness(cast("VelocityBase", base))

    def estimates(self, by_torque: Estimate) -> dict[str, Estimate]:
        """`by_torque` is the friction that the wheels' effort shows, if they report any."""
        friction = by_torque if by_torque.identified else self._slides.estimate()
        found = self._witness.judged(self._answers.calibrator.estimates()) | {"friction": friction}
        # Their sum is known far better than either, and one applied alone would spoil it.
        pair = {name: found[name] for name in ("command_lag", "command_delay")}
        known = any(each.identified for each in pair.values()) and all(
            each.identified or each.std < _ROUGH_SPLIT for each in pair.values()
        )
        blur = _SPLIT_ACCURACY * sum(each.value for each in pair.values())
        return found | {
            name: replace(each, std=math.hypot(each.std, blur), identified=known)
            for name, each in pair.items()
        }

    def reopen(self, name: str, value: float) -> None:
        """Drop what is known about a parameter, which other evidence has put near `value`."""
        if name == "friction":
            self._slides.reopen(value)
        else:
            self._answers.calibrator.reopen(name, value)

    def add(self, segment: Segment, geometry: dict[str, float], adapt: AdaptSettings) -> None:
        """Take the next segment, and refit the window."""
        values = self._system.values(self._slides.calibrator.values | geometry)
        for part in (self._slides, self._answers):
            if observation := part.observation(segment, values):
                part.calibrator.add(observation, adapt.window, adapt.memory)
        if surges := self._answers.take_surges():
            self._witness.follow(surges[-1], self._answers.calibrator.estimates())

    def fit_all(self, segments: Sequence[Segment], geometry: dict[str, float]) -> None:
        """Fit whole logs at once."""
        for part in (self._slides, self._answers):
            known = self._slides.calibrator.values | geometry
            observations = [
                part.observation(each, self._system.values(known | {"wheel_radius": each.radius}))
                for each in segments
            ]
            part.calibrator.fit_all([observation for observation in observations if observation])
        self._witness.confirm(self._answers.take_surges(), self._answers.calibrator.estimates())


class _Answers:
    """Needs the commands, whoever sends them, and every segment in order."""

    def __init__(self, base: Base, offline: bool) -> None:
        system = base.system
        self._friction = system.index("friction")
        drive = base.vehicle.drive
        self._metres = np.array([1, drive.sideways or drive.scrubs, base.vehicle.size / 2])
        self._freedom = int(np.count_nonzero(self._metres))
        self._scales = np.array([each.scale for each in system.inputs])
        self._least = _LEAST_MOTION * base.vehicle.size
        self._recent: list[Segment] = []
        self._surges: list[Surge] = []
        parameters = [_sought(system.parameters[system.index(each.name)]) for each in base.response]
        residual = _residual(base, self._metres, offline)
        self.calibrator = RollingCalibrator(parameters, residual, _JUMPS)

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what the driving up to the end of a segment shows."""
        kept = [each for each in self._recent if each.time > segment.time + _TIMES[0]]
        self._recent = recent = [*kept, segment] if segment.follows else [segment]
        ends = np.cumsum([0.0, *(each.duration for each in recent)])
        times = np.interp(
            np.arange(0, len(recent) + 1e-6, 1 / (POINTS - 1)), range(len(ends)), ends
        )
        times -= ends[-1]
        sent = np.vstack([each.commands for each in recent])
        if times[0] > _TIMES[0] + _GRID or np.isnan(sent).any():
            return None
        totals = np.cumsum(np.vstack([0 * sent[0], np.diff(times)[:, None] * sent]), axis=0)
        commands = np.diff(_at(_TIMES, times, totals), axis=0) / _GRID
        states = np.vstack([recent[0].states[:1], *(each.states[1:] for each in recent)])
        twists = _at(_TIMES[-_STEPS - 1 :], times, states[:, TWIST])

        # Where the ground is the limit, the twist tells nothing about the base.
        hardest = np.abs(twists[4:, 0] - twists[:-4, 0]).max() / (4 * _GRID)
        hardest = math.hypot(hardest, np.abs(twists[:, 0] * twists[:, 2]).max())
        slipped = not all(each.gripping for each in recent[len(recent) // 2 :])
        self._surges.append(
            Surge(twists[-round(SPAN / _GRID) - 1 :], commands, values, not slipped)
        )
        if slipped and hardest > _LEAST_DEMAND * GRAVITY * values[self._friction]:
            return None
        speeds = np.abs(twists * self._metres).max(axis=0)
        change = float(np.ptp(commands / self._scales, axis=0).max())
        gained = np.ptp(twists * self._metres, axis=0)
        shown = {
            "command_gain": speeds[:2].max(),
            "command_turn_gain": speeds[2],
            "command_lag": max(change, gained.max()),
            "command_delay": change,
            "dead_band": speeds.max(),
            "command_ramp": gained[:2].max(),
            "command_turn_ramp": gained[2],
            "turn_drag": min(speeds[0], speeds[2]),
            "turn_saturation": speeds[2],
            "turn_lag": gained[2],
            "side_drift": min(speeds[0], speeds[2]),
        }
        if speeds.max() < self._least:  # parked, or its motors are off
            return None
        excites = frozenset(name for name, size in shown.items() if size > self._least)
        noise = 0.003 + 0.005 * speeds.max() + 0.02 * change
        data = np.concatenate([values, twists[0], twists[-1], commands.ravel()])
        return Observation(segment.time, data, noise, self._freedom, excites)

    def take_surges(self) -> list[Surge]:
        """Return how each observation since the last call ended, even one that taught nothing."""
        surges, self._surges = self._surges, []
        return surges


class _Slides:
    """Finds the friction without any torque: while all tyres slide, it is the acceleration."""

    def __init__(self, base: Base) -> None:
        system = base.system
        self._meter = SlideMeter(base.vehicle)
        friction, shown = ca.SX.sym("friction"), ca.SX.sym("shown")
        residual = ca.Function("residual", [friction, shown], [friction - shown])
        parameter = replace(system.parameters[system.index("friction")], accuracy=0.1)
        self.calibrator = RollingCalibrator([parameter], residual, [Jump({"friction": 1.0})])
        self._least = 0.0

    def reopen(self, friction: float) -> None:
        """Start anew, on other ground."""
        self._least = 0.0
        self.calibrator.reopen("friction", friction)

    def estimate(self) -> Estimate:
        """Return the friction, or what the tyres have delivered since they last slid."""
        friction = self.calibrator.estimates()["friction"]
        return friction if friction.identified else replace(friction, at_least=self._least or None)

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what a segment shows, if its tyres slid throughout."""
        if not segment.gyro:
            return None
        first, last = segment.states[0], segment.states[-1]
        slide = self._meter.between(first, last, segment.duration, values)
        noise = 0.01 + 0.003 * segment.vibration
        if not segment.gripping and slide.shows_friction(segment.speed_std):
            self._least = 0.0
            shown = np.array([slide.friction])
            return Observation(segment.time, shown, noise, 1, frozenset(["friction"]))
        self._least = max(self._least, slide.used - 1.5 * noise)
        if self._least > self.calibrator.values["friction"]:
            self.calibrator.reopen("friction", 1.3 * self._least)
        return None


def _sought(parameter: Parameter) -> Parameter:
    """Return a parameter as the calibrator starts it. A ramp of zero has no gradient."""
    least = _FIRST_RAMP * parameter.std * parameter.name.endswith("_ramp")
    return replace(parameter, value=max(parameter.value, least))


def _at(times: Array, known: Array, rows: Array) -> Array:
    return np.column_stack([np.interp(times, known, column) for column in rows.T])


def _residual(base: Base, metres: Array, offline: bool) -> ca.Function:
    """Return (estimated values, observation data) -> by how much the simulated twist misses."""
    system = base.system
    estimated = ca.SX.sym("estimated", len(base.response))
    known = ca.SX.sym("known", len(system.parameters))
    first, last = ca.SX.sym("first", 3), ca.SX.sym("last", 3)
    commands = ca.SX.sym("commands", len(system.inputs), len(_TIMES) - 1)
    values = ca.SX(known)
    values[[system.index(each.name) for each in base.response]] = estimated

    late = values[system.index("command_delay")] / _GRID
    whole = ca.floor(late)
    taps = ca.DM(range(_TAPS - 1, -1, -1))
    weights = ca.eq(taps, whole) * (1 + whole - late) + ca.eq(taps, whole + 1) * (late - whole)
    state = ca.SX.zeros(len(system.states))
    state[TWIST] = first
    for k in range(_STEPS):
        state = system.step(state, commands[:, k : k + _TAPS] @ weights, values, 0, _GRID)
    data = ca.veccat(known, first, last, commands)
    missed = state[TWIST] - last
    if not offline:  # a lasting error shows only as far as the start is forgotten
        lags = ca.substitute(lags_of(base.vehicle.p), base.vehicle.values, values)
        missed /= 1 - ca.exp(-_STEPS * _GRID / lags)
    return ca.Function("residual", [estimated, data], [metres * missed])
