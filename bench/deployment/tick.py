"""The CPU time of a whole control tick, with adaptation split off as it is between the nodes."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.trials import Trial, options, print_table, run_trials
from ferro_learn_ros.core.messages import Message
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.authority import Authority
from ferro_learn_ros.runtime.driver import Driver
from ferro_learn_ros.runtime.supervisor import Supervisor
from ferro_learn_ros.sim import COURSES, Run, Truth

HANDOVER_PERIOD = 0.1  # s between batches of samples
GUARDS = (
    (Driver, "_filtered"),
    (Authority, "_fault"),
    (Supervisor, "check"),
    (Supervisor, "report"),
)
FAR_BOUNDARIES = {
    "safety.fence": [-9.0, -9.0, 9.0, -9.0, 9.0, 9.0, -9.0, 9.0],
    "safety.keep_out": [7.0, 7.0, 0.5],
}


class Split:
    """A tick does all of the control node's share: it observes, decides and hands over samples."""

    def __init__(self, settings: Settings) -> None:
        self.loop, self._adapter = Loop(settings, adapt_inline=False), Adapter(settings)
        self.adapt_seconds = 0.0
        self._samples = self._calibration = None
        self._next_handover = HANDOVER_PERIOD

    def observe(self, message: Message) -> None:
        self.loop.observe(message)

    def tick(self, now: float) -> Decision:
        if self._calibration is not None:
            self.loop.observe(self._calibration)
            self._calibration = None
        decision = self.loop.tick(now)
        if now >= self._next_handover:
            self._samples = self.loop.drain_samples()
            self._next_handover += HANDOVER_PERIOD
        return decision

    def adapt(self, _truth: Truth) -> None:
        """Do the adapt node's share, between ticks."""
        if self._samples is not None:
            started = time.thread_time()
            self._calibration, self._samples = self._adapter.update(self._samples), None
            self.adapt_seconds += time.thread_time() - started


def measure(trial: Trial) -> tuple[list[float], float, float, bool]:
    """Return the times of the ticks that drove, the rate, adaptation's load, and if compiled."""
    split, course = Split(trial.settings()), COURSES[trial.case](trial.robot)
    split.loop.arm()
    run = trial.drive(split, course, rate=split.loop.rate, before_tick=split.adapt)
    ticks = zip(run.tick_seconds, run.decisions, strict=True)
    driving = [seconds for seconds, decision in ticks if decision.plan is not None]
    return driving, split.loop.rate, split.adapt_seconds / course.duration, split.loop.compiled


def guards(trial: Trial) -> tuple[float, int, float, float]:
    """Return the filter's and the supervisor's share of a tick, and what the filter did.

    That is how many commands it changed, and the RMS error with it and without.
    """
    spent = 0.0

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal spent
            started = time.thread_time()
            result = method(*arguments)
            spent += time.thread_time() - started
            return result

        return call

    def run() -> Run[Decision]:
        split = Split(trial.settings(FAR_BOUNDARIES))
        split.loop.arm()
        course = COURSES[trial.case](trial.robot)
        return trial.drive(split, course, rate=split.loop.rate, before_tick=split.adapt)

    with ExitStack() as patches:
        for kind, name in GUARDS:
            patches.enter_context(patch.object(kind, name, timed(getattr(kind, name))))
        guarded = run()
    with patch.object(Driver, "_filtered", lambda _, command, *__: command):
        bare = run()
    limited = sum(decision.limited for decision in guarded.decisions)
    return spent / sum(guarded.tick_seconds), limited, guarded.rms, bare.rms


def print_guards(args: argparse.Namespace) -> None:
    rows = []
    for key, results in run_trials(guards, args, COURSES).items():
        share, limited, guarded, bare = np.mean(results, axis=0)
        errors = (f"{1000 * each:.3f}" for each in (guarded, bare))
        rows.append([*key, f"{share / (1 - share):.1%}", f"{limited:g}", *errors])
    print_table(
        "What the filter and the supervisor cost, inside a fence and beside a keep-out circle:",
        ["Robot", "Course", "Added to a tick", "Commands changed", "RMS, mm", "Without the filter"],
        rows,
    )


def main() -> None:
    parser = options(__doc__, COURSES, seeds=2)
    parser.add_argument("--guards", action="store_true", help="the filter's and supervisor's cost")
    parser.set_defaults(cases=["rough", "demo"])
    args, rows = parser.parse_args(), []
    if args.guards:
        print_guards(args)
        return
    for key, results in run_trials(measure, args, COURSES).items():
        ticks, rates, loads, compiled = zip(*results, strict=True)
        seconds = np.concatenate(ticks)
        median, p99, worst = np.percentile(seconds, [50, 99, 100])
        solver = f"{'compiled' if compiled[0] else 'interpreted'}, {rates[0]:g} Hz"
        times = (f"{1000 * each:.2f}" for each in (median, p99, worst))
        shares = f"{p99 * rates[0]:.1%}", f"{np.mean(loads):.1%}"
        rows.append([*key, solver, len(seconds), *times, *shares])
    print_table(
        "CPU ms per tick while the MPC drives, and the share of a core that adaptation takes:",
        ["Robot", "Course", "Solver", "Ticks", "Median", "p99", "Worst", "p99 / period", "Adapt"],
        rows,
    )


if __name__ == "__main__":
    main()
