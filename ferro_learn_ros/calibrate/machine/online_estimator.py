"""Follows any machine's state and parameters, tick by tick. It reads no clock.

A filter gives the state, and the calibrator refits the filter's errors over a rolling window.
That finds the nearest good fit. A network reads each window too, and has no such limit: where it
disagrees, its reading is refined in the same way, and the better fit goes on.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate.calibrator import Observation, RollingCalibrator
from ferro_learn_ros.calibrate.machine.filter_history import Trail
from ferro_learn_ros.calibrate.machine.glr_detector import Onsets
from ferro_learn_ros.calibrate.machine.parameter_network import Reader
from ferro_learn_ros.calibrate.machine.signal_ranges import Envelope
from ferro_learn_ros.calibrate.machine.state_filter import StateFilter
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.machine import Machine

NEEDS_HELP = 2.0
"""Corrections a window, beyond which a state's equation does not describe the data."""

_SUSPECTED, _LIKELY, _CERTAIN = 1.5, 5.0, 15.0
"""Evidence for a jump. It is taken once it is certain, or likely and about to leave the window.
Until then its time and size are still becoming clear, and the state averages over them."""
_HOP = 8
"""Ticks between two of the network's windows, and between two tunings of the process noise."""
_LONGEST_GAP = 100
"""Periods without a sample, after which the state is found anew."""
_DISAGREEMENT = 3.0
"""In units of the network's error."""
_TRIAL_TICKS = 6
_BETTER = 12.0
"""The drop in the misfit by which a rival must win, beyond what its freedom gives it."""
_BREAKDOWNS = (FloatingPointError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Tick:
    """What is believed after some samples."""

    state: Array
    state_std: Array
    values: Array
    values_std: Array
    reading: Array
    """The network's own; NaN at the ticks at which it reads no window."""
    help: Array
    """For each state, the corrections a window that its equation needs."""
    jump: int = 0
    """If one was found at this tick, how many samples ago it happened."""
    rescued: bool = False
    """Whether the network's reading has just replaced a worse fit."""
    lost: bool = False
    """Whether the filter diverged, and has started again."""


class _Fit:
    """One filter and its calibrator."""

    def __init__(self, state_filter: StateFilter, values: Array) -> None:
        system = state_filter.machine.system
        self._window, self._period = state_filter.envelope.window, state_filter.envelope.period
        self.trail = Trail(state_filter)
        self.calibrator = RollingCalibrator(system.parameters, self.trail, [])
        self.calibrator.start_from(values)
        self._names = frozenset(each.name for each in system.parameters)
        self._doubts = np.array([each.std for each in system.parameters])
        self._states, self._count, self._ticks = len(system.states), 0, 0
        self.onsets = Onsets(self._doubts, self._states, self._window)
        self._last_jump = self.unbroken = 0
        """Samples since the run began or the parameters jumped."""

    def load(self, samples: Sequence[Array]) -> None:
        """Begin on a whole window."""
        self.trail.load(samples, self.calibrator.vector)
        self._calibrate(samples)

    def add(self, samples: Sequence[Array]) -> int:
        """Take a tick's samples. Return how many ago the parameters jumped, if that is news."""
        calibrator, trail = self.calibrator, self.trail
        if not samples[0][0]:
            self.onsets, self.unbroken = Onsets(self._doubts, self._states, self._window), 0
        before = trail.belief if self.unbroken else None
        reports = trail.advance(samples, calibrator.vector, covariance := calibrator.covariance)
        if before:
            self.onsets.observe(reports, before.sensitivity, covariance)
        self._calibrate(samples)
        self._ticks += 1
        onsets = self.onsets
        if onsets.evidence > (_LIKELY if onsets.age > 0.7 * self._window else _CERTAIN):
            self.unbroken = age = onsets.age
            self._last_jump = self._count - age
            old = calibrator.jumped(age, onsets.size)
            trail.cut(age, *old, onsets.size * self._doubts * onsets.blur * self._period)
            calibrator.fit()
            self.onsets = Onsets(self._doubts, self._states, self._window)
            return age
        # Process noise would explain a jump away. But one jump upon another is a poor model.
        waiting = (
            onsets.evidence > _SUSPECTED and self._count - self._last_jump > 1.5 * self._window
        )
        if not waiting and self._ticks % _HOP == 0 and trail.tune(calibrator.vector):
            calibrator.expire()
        return 0

    def _calibrate(self, samples: Sequence[Array]) -> None:
        size = self.trail.size
        segments = [
            Observation(self._count + index, sample, 1.0, int(sample[-size:].sum()), self._names)
            for index, sample in enumerate(samples)
        ]
        self._count, self.unbroken = self._count + len(samples), self.unbroken + len(samples)
        # Its clock counts samples. Nothing fades: a drift is followed as a series of small jumps.
        self.calibrator.extend(segments, self._window - 1, math.inf)


class OnlineEstimator:
    """Without a `reader`, it starts cold from the system file's guesses."""

    def __init__(self, machine: Machine, envelope: Envelope, reader: Reader | None = None) -> None:
        self._filter, self._reader, self._envelope = (
            StateFilter(machine, envelope),
            reader,
            envelope,
        )
        self._guess = machine.system.values()
        self._fit = _Fit(self._filter, self._guess)
        self._rival: _Fit | None = None
        self._trial = self._since_trial = envelope.window
        self._ticks = 0
        self._last: tuple[float, Array] | None = None
        self._recent = np.zeros((0, 1 + len(machine.file.inputs) + len(machine.measured)))

    def new_run(self) -> None:
        """Forget the state, and keep the parameters."""
        self._last, self._rival, self._recent = None, None, self._recent[:0]

    def tick(self, time: Array, inputs: Array, measured: Array) -> Tick:
        """Take the samples since the last tick, a row each. A missing measurement is NaN."""
        machine = self._filter.machine
        shapes = [(len(time), len(names)) for names in (machine.file.inputs, machine.measured)]
        if not len(time) or [np.shape(inputs), np.shape(measured)] != shapes:
            raise InputError(
                f"Give a row for each time: of the inputs ({', '.join(machine.file.inputs)}), and "
                f"of the measurements ({', '.join(machine.measured)}), with NaN for a missing one."
            )
        samples = self._samples(time, inputs, measured)
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            try:
                jump = self._fit.add(samples)
                reading = self._read(time[-len(samples) :])
                return self._believed(reading, jump, self._try(reading, samples))
            except _BREAKDOWNS:
                self._fit = _Fit(self._filter, self._guess)
                self.new_run()
        state, values = np.full(len(self._fit.trail.help), np.nan), self._guess
        doubt = np.sqrt(self._fit.calibrator.covariance.diagonal())
        return Tick(state, state, values, doubt, values * np.nan, self._fit.trail.help, lost=True)

    def _samples(self, time: Array, inputs: Array, measured: Array) -> list[Array]:
        samples: list[Array] = []
        for now, held, seen in zip(time.tolist(), inputs, measured, strict=True):
            if self._last and not 0 < now - self._last[0] < _LONGEST_GAP * self._envelope.period:
                self.new_run()
                samples = []
            then, before = self._last or (now, held)
            samples.append(self._filter.sample(now - then, before, held, seen))
            self._last = now, held
        return samples

    def _read(self, time: Array) -> Array | None:
        if not self._reader:
            return None
        readings = map(self._filter.readings, self._fit.trail.samples(len(time)))
        rows = [np.concatenate([[now], *each]) for now, each in zip(time, readings, strict=True)]
        recent = np.concatenate([self._recent, rows])
        start = int(np.searchsorted(recent[:, 0], time[-1] - self._reader.duration))
        self._recent = recent = recent[max(start - 1, 0) :]
        self._ticks += 1
        if not start or self._ticks % _HOP != _HOP // 2:  # Not in the ticks that tune or rerun.
            return None
        inputs, measured = recent[:, 1 : -self._filter.size], recent[:, -self._filter.size :]
        return self._reader.read(recent[:, 0], inputs, measured)

    def _try(self, reading: Array | None, samples: Sequence[Array]) -> bool:
        """Give the network's reading a trial if the fit is in doubt. Return whether it has won."""
        fit, window = self._fit, self._envelope.window
        self._since_trial += len(samples)
        try:
            if rival := self._rival:
                rival.add(samples)
                self._trial += 1
                if self._trial >= _TRIAL_TICKS:
                    self._rival, count = None, 3 * window // 4  # The rest goes to find its state.
                    old, new = (e.trail.misfit(count, e.calibrator.vector) for e in (fit, rival))
                    self._fit = rival if new < old - _BETTER - len(self._guess) else fit
            elif self._reader and reading is not None and self._since_trial >= window:
                far = self._reader.distance(reading, fit.calibrator.vector) > _DISAGREEMENT
                if (far and fit.unbroken >= window) or fit.trail.help.max() > NEEDS_HELP:
                    self._rival, self._trial, self._since_trial = _Fit(self._filter, reading), 0, 0
                    self._rival.load(fit.trail.samples(min(window, len(self._recent))))
        except _BREAKDOWNS:
            self._rival = None
        return self._fit is not fit

    def _believed(self, reading: Array | None, jump: int, rescued: bool) -> Tick:
        fit = self._fit
        belief, values, covariance = (
            fit.trail.belief,
            fit.calibrator.vector,
            fit.calibrator.covariance,
        )
        offset, change = (
            fit.onsets.correction[: -len(values)],
            fit.onsets.correction[-len(values) :],
        )
        state = belief.state_at(values + change) + offset
        if not np.isfinite(state).all():
            raise FloatingPointError
        by_values = np.sum(belief.sensitivity @ covariance * belief.sensitivity, axis=1)
        state_std = np.sqrt(np.maximum(belief.covariance.diagonal() + by_values, 0))
        pending = change if fit.onsets.evidence > _SUSPECTED else 0.0
        values_std = np.sqrt(covariance.diagonal() + pending**2)
        reading = values * np.nan if reading is None else reading
        return Tick(state, state_std, values, values_std, reading, fit.trail.help, jump, rescued)
