"""Scores a model's free run over whole logs, which is how a simulation or a planner will use it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ferro_learn_ros.core.charts import TIME, Chart, Section, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.rollout_error import MOST_CHARTS, column_spread
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import WARMUP, FittedMachine, FreeRunWindow
from ferro_learn_ros.solve.losses import robust_std

_MOST_RUNS = 8
"""That are simulated, where the work is bounded."""
_ESCAPED = 10.0
"""A free run has diverged if it errs by this many times the range that the logs cover."""
_FAILED = 0.7
"""An RMS error of this share of a column's spread leaves half of its variance unexplained."""
_NOISE = 1.5
"""Times a column's noise, which no model explains."""
_NUDGE, _FORGOTTEN = 0.05, 0.1
"""A start is moved by this share of each state's spread. This share of that may be left."""
_UNLIKE = 3.0
"""The factor by which the spread of a free run may differ from the logs', once it has lost them."""
_MOST_POINTS = 2000
"""In a chart."""


@dataclass(frozen=True)
class FreeRun:
    """A model's free run through each of some runs."""

    model: FittedMachine
    runs: Sequence[Run]
    windows: Sequence[FreeRunWindow]
    states: Sequence[Array]

    @classmethod
    def of(
        cls, model: FittedMachine, runs: Sequence[Run], work: float = math.inf, warmup: int = WARMUP
    ) -> FreeRun:
        """Run through all of the logs; or through as much as so many operations allow."""
        if work < math.inf:
            runs = runs[:: math.ceil(len(runs) / _MOST_RUNS)]
            steps = work / model.operations / len(runs)
            ends = [(r.time - r.time[0]).searchsorted(steps * model.longest_step) for r in runs]
            ends = [max(min(end, int(steps)), 2 * WARMUP) for end in ends]
            runs = [run.part(slice(end)) for run, end in zip(runs, ends, strict=True)]
        windows = [model.window(run.time, run.inputs, run.measured) for run in runs]
        states = [model.free_run(each, min(warmup, _warmup(each))) for each in windows]
        return cls(model, runs, windows, states)

    @cached_property
    def rms_errors(self) -> Array:
        """Each column's, after the warm-up. NaN if it is not logged, infinite if it diverged."""
        known, errors = np.isfinite(self._measured), self._errors
        with np.errstate(all="ignore"):
            squares = np.where(known, np.where(np.isnan(errors), np.inf, errors**2), 0.0)
            return np.asarray(np.sqrt(squares.sum(axis=0) / known.sum(axis=0)))

    @property
    def relative_error(self) -> float:
        """The RMS of those, each against its column's spread."""
        shares = (self.rms_errors / column_spread(self.runs))[~np.isnan(self.rms_errors)]
        with np.errstate(all="ignore"):
            return float(np.sqrt(np.sum(shares**2) / len(shares)))

    def summary(self) -> dict[str, Any]:
        """Return both as plain data."""
        each = zip(self.model.machine.measured, self.rms_errors.tolist(), strict=True)
        errors = {name: error for name, error in each if not math.isnan(error)}
        return {"warmup": WARMUP, "errors": errors, "relative_error": self.relative_error}

    def failure(self, *, sensitive_is_known: bool = False) -> Finding | None:
        """Say how it fails, if it does.

        Chaos, an undamped swing or a drifting position part even the true model from a log. So a
        model that does not forget its start need only stay like the logs, and if the caller knows
        the machine itself to be so sensitive, not even that.
        """
        columns, plain = self.model.machine.measured, self.model.turns == 0
        spread, known = column_spread(self.runs), np.isfinite(self._measured)
        logged = [c[np.isfinite(c)] for c in np.concatenate([r.measured for r in self.runs]).T]
        reach = _ESCAPED * np.maximum([np.ptp(c) if len(c) else 0.0 for c in logged], spread)
        if (escaped := (known & ~(np.abs(self._errors) < reach)).any(axis=0)).any():
            message = f"In a free run, the model's {columns[escaped.argmax()]} runs away."
            return None if sensitive_is_known else Finding("rollout_diverged", "error", message)
        # Second differences show the noise, and little of the motion.
        noise = np.array([robust_std(np.diff(c, 2)) / 6**0.5 if len(c) > 2 else 0 for c in logged])
        shares = np.nan_to_num(self.rms_errors / spread) * (spread > _NOISE * noise)
        failed = shares > _FAILED
        if failed.any() and not self._forgets(spread):
            ratios = np.std(self._predicted, axis=0) / spread
            unlike = plain & ((ratios > _UNLIKE) | (ratios < 1 / _UNLIKE))
            failed &= unlike & (not sensitive_is_known)
        if not failed.any():
            return None
        worst = np.argmax(shares * failed)
        size = f"errs by {shares[worst]:.0%} of its spread"
        return Finding("poor_fit", "error", f"In a free run, the model's {columns[worst]} {size}.")

    def section(self) -> Section:
        """Tabulate the errors, and draw the longest run."""
        longest = int(np.argmax([len(each) for each in self.windows]))
        run = self.runs[longest]
        predicted = self.model.nearest(
            self.model.measure(self.states[longest], run.inputs), run.measured
        )
        errors, spread = self.summary()["errors"], column_spread(self.runs)
        columns, shown = self.model.machine.measured, slice(_MOST_POINTS)
        charts = [
            Chart(
                name,
                TIME,
                [
                    Series("free run", run.time[shown], predicted[shown, columns.index(name)]),
                    Series(
                        "measured",
                        run.time[shown],
                        run.measured[shown, columns.index(name)],
                        "dots",
                    ),
                ],
            )
            for name in list(errors)[:MOST_CHARTS]
        ]
        rows = [(n, f"{e:.3g}", f"{e / spread[columns.index(n)]:.2%}") for n, e in errors.items()]
        return Section(
            "Free run",
            f"Each run is simulated from its inputs alone, from the state that its first {WARMUP} "
            f"samples show. The charts show up to {_MOST_POINTS} samples of the longest.",
            charts,
            [("Column", "RMS error", "Of its spread"), *rows],
        )

    @cached_property
    def _predicted(self) -> Array:
        return self._columns(self.states)

    @cached_property
    def _measured(self) -> Array:
        return np.concatenate([each.measured[_warmup(each) :] for each in self.windows])

    @cached_property
    def _errors(self) -> Array:
        return self.model.errors(self._predicted, self._measured)

    def _columns(self, states: Sequence[Array]) -> Array:
        pairs = zip(states, self.windows, strict=True)
        return np.concatenate([self.model.measure(x, w.inputs)[_warmup(w) :] for x, w in pairs])

    def _forgets(self, spread: Array) -> bool:
        """Say whether runs from slightly other starts end where these do."""
        nudge = _NUDGE * np.concatenate(self.states).std(axis=0)
        for states, window in zip(self.states, self.windows, strict=True):
            late = slice(len(window) * 3 // 4, None)
            other = self.model.simulate(states[0] + nudge, window)
            ends = (self.model.measure(each[late], window.inputs[late]) for each in (other, states))
            if not (np.abs(self.model.errors(*ends)) < _FORGOTTEN * _NUDGE * spread).all():
                return False
        return True


def own_log_failure(run: FreeRun, *, sensitive_is_known: bool = False) -> list[Finding]:
    """Return the finding on a model whose free run fails on the logs that it was fitted to."""
    if not (failure := run.failure(sensitive_is_known=sensitive_is_known)):
        return []
    advice = (
        "That is on the logs that it was fitted to, so it is no simulator of this machine. A state "
        "or an input may be missing, or a model with more structure may do better."
    )
    return [Finding(failure.code, "error", f"{failure.message} {advice}")]


def _warmup(window: FreeRunWindow) -> int:
    return max(min(WARMUP, len(window) // 4), 1)
