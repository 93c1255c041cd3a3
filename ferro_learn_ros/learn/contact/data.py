"""What a fit through contacts starts from: the samples, and a first guess of every state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.shooting.initial_states import first_fit
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.learn.shooting.samples import Samples
from ferro_learn_ros.learn.shooting.windows import RolloutWindows
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.contact.machine import ContactMachine, parts_of
from ferro_learn_ros.model.contact.smoothing import anneal
from ferro_learn_ros.model.system import bounds_of

ROUNDS = 8
"""Of the smoothed search."""
_WINDOW = 0.25
"""s. Long enough to average noise on both sides of an impact, and too short for chaos."""
_DROPOUT = 2.0
"""Usual steps. A window ends before a longer one, which would be stepped too coarsely."""
_OUTLIER = 20.0
"""Times a signal's spread."""
_STILL = 0.1
"""A signal that hardly moves is measured against this share of the others' spread."""
_COARSE = 0.05
"""Of a signal's spread: what a smoothed cost still calls near."""


@dataclass(frozen=True)
class Data:
    """A machine's runs."""

    machine: ContactMachine
    problem: ShootingProblem
    states: Array
    """At each sample, from the measurements alone."""

    @classmethod
    def of(cls, machine: ContactMachine, runs: Sequence[Run]) -> Data:
        """Prepare runs."""
        problem = ShootingProblem(machine, [_unflipped(machine, run) for run in runs])
        rest = np.zeros(len(machine.file.states))
        rest[list(machine.mechanism.quaternions)] = 1
        return cls(machine, problem, first_fit(problem, machine.system.values(), rest).states)

    @property
    def samples(self) -> Samples:
        """All runs end to end."""
        return self.problem.samples

    @property
    def bounds(self) -> Array:
        """The parameters' lower bounds, and then their upper ones."""
        return bounds_of(self.machine.system.parameters)

    def windows(self, duration: float = _WINDOW) -> RolloutWindows:
        """Cut every unbroken segment into equal windows of about this duration."""
        samples, steps = self.samples, self.samples.steps
        usual = float(np.quantile(steps[steps > 0], 0.9))
        length = max(duration / float(np.mean(steps[steps > 0])), 8)
        ends = np.flatnonzero((steps == 0) | (steps > _DROPOUT * usual)) + 1
        pieces = [
            (piece[0], len(piece))
            for rows in np.split(np.arange(len(steps)), ends[:-1])
            for piece in np.array_split(rows, max(round(len(rows) / length), 1))
            if len(piece) > 1
        ]
        first, counts = np.array(pieces).T
        # An impact can look like a spike, so only those far outside the motion's range go.
        apart = np.abs(samples.measured - np.median(np.nan_to_num(samples.despiked), axis=0))
        outliers = np.isnan(samples.despiked) & (apart > _OUTLIER * samples.spread)
        # Jitter in the time stamps must not double the steps.
        parts = np.full(len(steps), parts_of(0.8 * usual))
        return RolloutWindows(self.problem, first, counts, parts, ~outliers)

    def errors(self, windows: RolloutWindows, cloud: Array) -> Array:
        """Return (points, windows, samples, measurements): rollouts from the guessed states."""
        count = len(windows.first)
        every = windows.only(np.tile(np.arange(count), len(cloud)))
        errors = every.errors(self.states[every.first], np.repeat(cloud, count, axis=0))
        return errors.reshape(len(cloud), count, *errors.shape[1:])

    def searched(self, windows: RolloutWindows, values: Array, rng: np.random.Generator) -> Array:
        """Return parameters near the best, from however far off. Any weights after them stay."""
        samples, count = self.samples, self.bounds.shape[1]
        spread = np.maximum(samples.spread, _STILL * samples.spread.mean())
        unit = np.maximum(2 * samples.noise_bound, _COARSE * spread)

        def costs(cloud: Array) -> Array:
            whole = np.hstack([cloud, np.tile(values[count:], (len(cloud), 1))])
            # A rollout that diverges far counts for little more than one that just diverges.
            each = np.log1p((self.errors(windows, whole) / unit) ** 2)
            return np.asarray(np.nansum(each, axis=(1, 2, 3)))

        found = anneal(costs, values[:count], self.bounds, rng, rounds=ROUNDS if count else 0)
        return np.concatenate([found, values[count:]])


def _unflipped(machine: ContactMachine, run: Run) -> Run:
    """Return the run with continuous quaternions: q and −q are one attitude, and logs mix them."""
    measured = run.measured.copy()
    for first in machine.mechanism.quaternions:
        shown = [machine.file.measurements.get(name, name).strip() for name in machine.measured]
        columns = [
            i for i, name in enumerate(shown) if name in machine.file.states[first : first + 4]
        ]
        rows = np.flatnonzero(np.isfinite(measured[:, columns]).all(axis=1))
        turns = measured[rows][:, columns]
        signs = np.cumprod(np.where(np.sum(turns[1:] * turns[:-1], axis=1) < 0, -1, 1))
        measured[rows[1:, None], columns] *= signs[:, None]
    return replace(run, measured=measured)
