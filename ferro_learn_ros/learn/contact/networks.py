"""Learns a mechanism's inertia and potential together with its friction and restitution.

The network is first trained where nothing can touch, which the gaps tell. Then it and the contact
parameters are trained as one, through the contact layer, on everything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np
from scipy.ndimage import binary_dilation

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.contact.data import Data
from ferro_learn_ros.learn.contact.diagnostics import assess
from ferro_learn_ros.learn.contact.matching import Matching
from ferro_learn_ros.learn.learners._mechanism import (
    MechanismOptions,
    TrainableMechanism,
    train_mechanism,
)
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.system.rollout_error import (
    MODEL,
    UNCHANGED,
    column_spread,
    horizon_errors,
)
from ferro_learn_ros.learn.system.tracks import TooLittleDataError, tracks_of
from ferro_learn_ros.learn.system.trainer import Trainer
from ferro_learn_ros.learn.system.validation import hold_out
from ferro_learn_ros.learn.training.levenberg_marquardt import minimise
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import Batch, BatchedExpression, Differentiable
from ferro_learn_ros.model.contact.batch import Steps
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.mechanism import ContactMechanism
from ferro_learn_ros.model.learned._mechanism import coordinates
from ferro_learn_ros.model.learned.contact import KINDS, through_contact
from ferro_learn_ros.solve.losses import robust_std

_SMOOTHED_STEPS, _EXACT_STEPS, _ITERATIONS = 300, 3000, 25
_CLEAR = 3.0
"""Standard deviations of its own noise by which a gap must be open."""
_FEWEST = 8
"""Samples in a segment of free motion."""
_HORIZON = 0.5
"""s over which held-out data are predicted."""


def learn_through_contact(
    machine: ContactMachine, runs: Sequence[Run], job: Job, learner: str
) -> Outcome:
    """Train the network, and validate it."""
    if learner not in KINDS:
        raise InputError(
            f"--learner: through contacts there are only {' and '.join(KINDS)}, which have a mass "
            "matrix. For any other, list the states in a file without template or contact."
        )
    if machine.mechanism.speeds != tuple(machine.velocities.values()):
        raise InputError(
            f"--learner: {learner} needs each velocity to be the rate of a position, which a "
            "quaternion's is not. Leave --learner out."
        )
    options = machine.file.section("learning", MechanismOptions)
    coordinates(machine)  # Refuses an unfit system before any work.
    try:
        training, held = hold_out(runs)
        outcome = _trained(Data.of(machine, training), job, learner, options)
        return _tested(machine, outcome, held, column_spread(runs))
    except TooLittleDataError as error:
        message = f"{error} Record more runs, with motion in which nothing touches."
        return Outcome(learner, {}, False, [Finding("too_little_data", "error", message)])


def _trained(data: Data, job: Job, learner: str, options: MechanismOptions) -> Outcome:
    machine, values = data.machine, data.machine.system.values()
    if not (free := list(_free_segments(data))):
        raise TooLittleDataError(f"No {_FEWEST} samples in a row are clear of every contact.")
    trainer = Trainer(machine, values, tracks_of(machine, values, free), job)
    trainee, first = train_mechanism(KINDS[learner], trainer, options)

    job.progress("Searching a smoothed cost", 0.0)
    windows, rng = data.windows().within(_EXACT_STEPS), np.random.default_rng(job.seed)
    windows = replace(windows, stepper=_NetworkSteps(machine, trainee, _ITERATIONS * windows.steps))
    start = np.concatenate([values, first.weights])
    start = data.searched(windows.within(_SMOOTHED_STEPS), start, rng)

    bounds = np.hstack([data.bounds, np.outer([-1, 1], np.full(len(first.weights), np.inf))])
    matching = Matching(windows, data.states[windows.first], start, bounds)
    # The joints' own friction was settled in free motion, and stays as it is.
    moved = np.concatenate([np.ones(len(values), bool), ~(trainee.viscous | trainee.dry)])
    origin = np.concatenate([0 * values, first.weights])
    stage = partial(job.progress, "Matching through contacts")
    minimise(matching, origin, _ITERATIONS, free=moved, decay=first.decay, progress=stage)
    part = through_contact(trainee.part(learner, matching.values[len(values) :]))
    return replace(assess(learner, matching), parts={"dynamics": part})


def _free_segments(data: Data) -> Iterator[Run]:
    """Yield the segments in which no gap is within a step's travel, or its own noise, of zero."""
    samples = data.samples
    (gaps,) = Batch(data.machine.gaps)(data.states, data.machine.system.values())
    noise = robust_std(np.diff(gaps, 2, axis=0), axis=0) / np.sqrt(6)
    for run, rows in zip(samples.runs, samples.slices, strict=True):
        travel = np.abs(np.gradient(gaps[rows], axis=0))
        near = binary_dilation((gaps[rows] < travel + _CLEAR * noise).any(axis=1))
        for piece in np.split(np.arange(len(near)), np.flatnonzero(np.diff(near)) + 1):
            if len(piece) >= _FEWEST and not near[piece[0]]:
                time = run.time[piece] - run.time[piece[0]]
                yield Run(run.name, time, run.inputs[piece], run.measured[piece])


def _tested(
    machine: ContactMachine, outcome: Outcome, held: Sequence[Run], spread: Array
) -> Outcome:
    """Test the model as it will be loaded, on data that it has not seen."""
    horizon = min(_HORIZON, 0.5 * max(run.duration for run in held))
    result = horizon_errors({MODEL: outcome.fitted(machine)}, held, horizon, spread)
    errors = {name: result.overall(name) for name in result.predicted}
    if not errors[MODEL] < errors[UNCHANGED]:
        message = "On held-out data the model predicts no better than if nothing changed."
        finding = Finding("poor_fit", "error", f"{message} Record more runs.")
        return replace(outcome, converged=False, findings=[*outcome.findings, finding])
    table = [("Prediction", "RMS error"), *((name, f"{each:.2%}") for name, each in errors.items())]
    text = "These data took no part in training. Errors are against each column's spread."
    section = Section(f"Held-out error over {horizon:.3g} s", text, result.error_charts(), table)
    scores = {name: {"relative_error": each} for name, each in errors.items()}
    return replace(outcome, scores=scores, sections=[section, *outcome.sections])


class _NetworkSteps(Differentiable):
    """Steps the network through the contacts. Its values are the parameters and then the weights.

    Steps are exact. Their Jacobian holds the network's acceleration and mass matrix at their values
    in mid-step, and chains the layer's implicit derivative by those with the network's own. That is
    within a few percent, which only steers the search, and many times cheaper.
    """

    def __init__(self, machine: ContactMachine, trainee: TrainableMechanism, expected: int) -> None:
        own, (positions, speeds) = machine.mechanism, coordinates(machine)
        x, u, p = own.state, own.inputs, own.parameters
        weights, self._count = ca.SX.sym("weights", trainee.rates.numel_in(2)), p.numel()

        def moved_by(acceleration: ca.SX, mass: ca.SX, unknowns: ca.SX) -> ContactMechanism:
            rates = ca.SX(own.rates)
            rates[speeds] = acceleration
            return replace(own, parameters=ca.vertcat(p, unknowns), rates=rates, mass_matrix=mass)

        learned = trainee.rates(x, u, weights)[speeds], trainee.mass(x, weights)
        self._exact = Steps(moved_by(*learned, weights))
        pull, mass = ca.SX.sym("a", len(speeds)), ca.SX.sym("M", ca.Sparsity.upper(len(speeds)))
        held = moved_by(pull, ca.triu2symm(mass), ca.vertcat(pull, mass.nz[:]))
        self._held = Steps(held, (0, expected))

        dt, middle = ca.SX.sym("dt"), ca.SX(x)
        middle[positions] += dt / 2 * x[speeds]
        inertia = ca.triu(ca.densify(trainee.mass(middle, weights))).nz[:]
        local = ca.vertcat(trainee.rates(middle, u, weights)[speeds], inertia)
        self._local = BatchedExpression([x, u, weights, dt], local, [x, weights])

    def __call__(self, *arguments: Array) -> Array:
        return self._exact(*arguments)

    def with_slopes(self, *arguments: Array) -> tuple[Array, Array]:
        states, inputs, values, dt = arguments
        size, count = states.shape[1], self._count
        local, inner = self._local.with_slopes(states, inputs, values[:, count:], dt)
        _, outer = self._held.with_slopes(states, inputs, np.hstack([values[:, :count], local]), dt)
        chained = outer[:, :, size + count :] @ inner
        outer[:, :, :size] += chained[:, :, :size]
        slopes = np.concatenate([outer[:, :, : size + count], chained[:, :, size:]], axis=2)
        return self(*arguments), slopes
