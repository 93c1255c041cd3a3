"""Tunes a PID inside the fitted model.

On a robot it is the fallback controller. On a system it holds the first state with the first input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.learners.neural_ode import NeuralOde
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.robot.fallback_tuning import tune_fallback
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.learn.system.tracks import TrackSet, tracks_of
from ferro_learn_ros.learn.training.gain_tuning import tune
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.learned import Part, attach
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.symbolic import clip

_STEPS, _STEPS_A_PERIOD = 150, 50
"""Of one step response, and in one period of the logs' own motion."""
_WIDEST = 30.0
"""The factor by which a gain may leave the one that the logs' sizes suggest."""
_TRAINING, _HELD = (1.0, -0.5), (-0.8,)
"""Set points, in standard deviations of the logged state from its mean."""
_EFFORT = 0.1
"""On a change of the input, against an error of the state, each in its own spread."""
_SETTLED = 0.05
"""The share of a held-out step that may be left over the last fifth of its response."""


class PidTuning(Learner):
    """The gains are kept only if they do well on a held-out reference."""

    def fit_system(self, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
        return _tuned(machine, runs, job)

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        return tune_fallback(logs)


def _tuned(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    file = machine.file
    if not file.inputs:
        raise InputError("inputs: --learner pid needs an input to control with. Name its column.")
    fit = NeuralOde("neural_ode").fit_system if machine.unknown else identify
    outcome = fit(machine, runs, job)
    if not outcome.converged:
        return outcome
    values = np.array([outcome.parameters[name].value for name in file.parameters])
    motion = tracks_of(machine, values, runs)
    plant = attach(machine, outcome.parts["dynamics"]) if outcome.parts else machine
    dt = motion.period / _STEPS_A_PERIOD
    step = plant.stepper(values, dt, outcome.longest_step)

    training, held = (_responses(step, motion, dt, each) for each in (_TRAINING, _HELD))
    size = motion.joined("inputs")[:, 0].std() / motion.spread[0]
    start = size * np.array([1, math.pi / motion.period, motion.period / math.tau])
    # Whichever way the input pushes, one of the two signs regulates.
    start = min(
        start, -start, key=lambda each: np.nan_to_num(float(ca.sumsqr(training(each))), nan=np.inf)
    )
    gains = tune(training, start, _WIDEST, lambda share: job.progress("Tuning", share))

    left = held(gains).full()[0] / abs(_HELD[0]) / _lateness()
    error = float(np.abs(left[-_STEPS // 5 :]).max())
    if not error < _SETTLED:
        message = (
            f"In the model, the best PID leaves {error:.0%} of a step in {file.states[0]}, so no "
            f"gains are kept. List first the state that {file.inputs[0]} can hold."
        )
        finding = Finding("gains_no_better", "error", message)
        return replace(outcome, findings=[*outcome.findings, finding])
    pid = {**dict(zip(("kp", "ki", "kd"), gains.tolist(), strict=True)), "dt": dt}
    response = Series("Error", np.linspace(dt, dt * _STEPS, _STEPS), left)
    section = Section(
        f"A PID for {file.states[0]}, through {file.inputs[0]}",
        "input = kp·error + ki·∫error - kd·d(state)/dt, updated at least every dt seconds.",
        [Chart("Share of a held-out step that is left", "time (s)", [response])],
        [list(pid), [f"{value:.4g}" for value in pid.values()]],
    )
    return replace(
        outcome,
        parts={**outcome.parts, "pid": Part("pid", pid)},
        scores={**outcome.scores, "pid": {"error": error}},
        details={**outcome.details, "pid": pid},
        sections=[*outcome.sections, section],
    )


def _lateness() -> Array:
    """Return each step's weight: no controller can help the first errors, and any the last."""
    return np.linspace(0.1, 1, _STEPS, dtype=float)


def _responses(
    step: ca.Function, motion: TrackSet, dt: float, goals: Sequence[float]
) -> ca.Function:
    """Return gains -> rows of errors and of efforts. The input stays within what the logs hold."""
    states, inputs = motion.joined("states"), motion.joined("inputs")
    centre, usual = states.mean(axis=0), inputs.mean(axis=0)
    state, gains = ca.SX.sym("state", len(centre)), ca.SX.sym("gains", 3)
    before, summed, sent, goal, weight = ca.vertsplit(symbols := ca.SX.sym("loop", 5))

    def within(value: ca.SX) -> ca.SX:
        return clip(value, inputs[:, 0].min(), inputs[:, 0].max())

    integral = within(summed + gains[1] * (goal - state[0]) * dt)
    push = within(gains[0] * (goal - state[0]) + integral - gains[2] * (state[0] - before) / dt)
    after = step(state, ca.vertcat(push, usual[1:]))
    effort = _EFFORT * (push - sent) / (inputs[:, 0].std() or 1.0)
    tick = ca.Function(
        "tick",
        [ca.vertcat(state, symbols[:3]), goal, weight, gains],
        [
            ca.vertcat(after, state[0], integral, push),
            ca.vertcat(weight * (after[0] - goal) / motion.spread[0], effort),
        ],
    ).mapaccum(_STEPS)
    start, tuned = np.append(centre, [centre[0], usual[0], usual[0]]), ca.MX.sym("gains", 3)
    errors = [
        tick(start, centre[0] + each * motion.spread[0], _lateness()[None], tuned)[1]
        for each in goals
    ]
    return ca.Function("responses", [tuned], [ca.horzcat(*errors)])


LEARNER = PidTuning
