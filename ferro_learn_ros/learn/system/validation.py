"""What every learner of a system goes through: hold data out, fit the equations, train, test."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.errors import listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.learn.result import DivergedError, Job, Outcome, typical_of
from ferro_learn_ros.learn.shooting.samples import Samples
from ferro_learn_ros.learn.system.free_run_error import FreeRun, own_log_failure
from ferro_learn_ros.learn.system.hidden_states import with_hidden_states
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.learn.system.rollout_error import (
    MODEL,
    PHYSICS,
    UNCHANGED,
    HorizonErrors,
    column_spread,
    horizon_errors,
)
from ferro_learn_ros.learn.system.smoothed_states import smoothed_states
from ferro_learn_ros.learn.system.tracks import (
    TooLittleDataError,
    TrackSet,
    hidden_states,
    tracks_of,
)
from ferro_learn_ros.learn.system.trainer import Learned, Trainer
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import BatchedExpression
from ferro_learn_ros.model.free_run import WARMUP, FittedMachine
from ferro_learn_ros.model.learned import Part, attach
from ferro_learn_ros.model.learned._residual import fitted_states
from ferro_learn_ros.model.machine import Machine, build_machine

_FEWEST_SAMPLES = 60
"""With fewer, what is held out is under ten samples, and proves nothing."""
_SAMPLES_EACH, _ENOUGH = 30, 300
"""For each state and input, and at most. With fewer, a wrong model passes the held-out test."""
_SHARP = 0.04
"""Of a column's spread: the least noise against which a spike is measured. Sharp turns then
stay."""
_MOST_SPIKES = 0.03
"""Of a column's samples. More are its own sharp motion, which must be learned."""
_MANY_RUNS, _EVERY = 10, 7
"""Of this many runs, every seventh is held out."""
_HELD = (0.55, 0.7)
"""Of fewer, this part of each. Motion that dies away is then known on both sides of it."""
_USEFUL = 0.7
"""At some horizon, a model must err under this share of both no change and the data's spread."""
_NEAR_NOISE = 2.5
"""Unless it errs under this many times the noise. A noisy start and a noisy end alone make 1.4."""
_ACCURATE = 0.1
"""An unstable model is believed if it errs less on held-out data, over its own time constant."""
_SCARCE = 2000
"""Steps. Of fewer, the held-out part holds much that the rest does not."""
_FREE_RUN_WORK = 3e8
"""Operations for the free run through the logs of the fit: about a second."""


def train_and_validate(
    name: str,
    machine: Machine,
    runs: Sequence[Run],
    job: Job,
    learn: Callable[[Trainer], Learned],
    given: Part | None = None,
    *,
    may_hide: bool = True,
) -> Outcome:
    """Train by `learn`, and validate the model. The equations are fitted with a `given` part in."""
    outcome = Outcome(name, {}, converged=False)
    runs, remarks = _without_spikes(machine, runs)
    try:
        training, held = hold_out(runs, _variables(machine))
        physics = _fit_equations(attach(machine, given) if given else machine, training, job)
        values = np.array([physics.parameters[key].value for key in machine.file.parameters])
        outcome = replace(outcome, parameters=physics.parameters)
        job.progress("Smoothing the logs", 0.0)
        motion = tracks_of(machine, values, training, physics.longest_step, may_hide=may_hide)
        if motion.hidden:
            motion = with_hidden_states(motion, machine, values, training, physics.states)
            names = listing(machine.file.states[i] for i in motion.hidden)
            message = f"No column measures {names}, so the learner infers it from the others."
            remarks.append(Finding("hidden_states", "info", message))
        trainer = Trainer(machine, values, motion, job)
        learned = learn(trainer)
        outcome, errors = _validate(name, trainer, learned, physics, held, column_spread(runs))
        if outcome.converged and outcome.parts and not given:
            remarks += _narrow(machine, motion, len(runs))
        if outcome.converged and outcome.parts:
            outcome = _finished(outcome, learned, trainer, runs)
            outcome = _with_free_run(outcome, trainer, runs, errors)
        return replace(outcome, findings=[*outcome.findings, *remarks])
    except TooLittleDataError as error:
        finding = Finding("too_little_data", "error", f"{error} Record longer or livelier runs.")
    except (DivergedError, np.linalg.LinAlgError):
        finding = Finding(
            "diverged",
            "error",
            "Training met numbers that are not finite. Check that the equations and features are "
            "defined wherever the logs go, and that the logs have no wild values.",
        )
    return replace(outcome, findings=[finding])


def hold_out(runs: Sequence[Run], variables: int = 0) -> tuple[list[Run], list[Run]]:
    """Return what to train on, and what to hold out."""
    samples = sum(int(np.isfinite(run.measured).any(axis=1).sum()) for run in runs)
    fewest = min(max(_FEWEST_SAMPLES, _SAMPLES_EACH * variables), _ENOUGH)
    if samples < fewest:
        raise TooLittleDataError(f"A learner needs {fewest} samples here, and got {samples}.")
    if len(runs) >= _MANY_RUNS:
        held = range(_EVERY // 2, len(runs), _EVERY)
        return [run for i, run in enumerate(runs) if i not in held], [runs[i] for i in held]

    def parts(first: float, last: float) -> list[Run]:
        cuts = [slice(round(first * len(run.time)), round(last * len(run.time))) for run in runs]
        pairs = zip(runs, cuts, strict=True)
        return [r.part(cut) for r, cut in pairs if np.isfinite(r.measured[cut]).sum(0).max() > 2]

    training, tested = parts(0, _HELD[0]) + parts(_HELD[1], 1), parts(*_HELD)
    if not (training and tested):
        raise TooLittleDataError("The runs are too short to hold a part of each out.")
    return training, tested


def _without_spikes(machine: Machine, runs: Sequence[Run]) -> tuple[list[Run], list[Finding]]:
    """Drop outliers. A single one would pass for noise, and blur the smoothing of all runs."""
    samples = Samples.of(machine, runs)
    noise = np.maximum(samples.noise_bound, _SHARP * samples.spread)
    spikes = samples.seen & np.isnan(samples.without_spikes(samples.continuous, noise))
    spikes &= spikes.sum(axis=0) <= _MOST_SPIKES * samples.seen.sum(axis=0)
    kept = [
        replace(run, measured=np.where(spikes[rows], np.nan, run.measured))
        for run, rows in zip(runs, samples.slices, strict=True)
    ]
    message = f"Values that lie far from their neighbours were left out: {spikes.sum()}."
    return kept, [Finding("outliers", "info", message)] if spikes.any() else []


def _variables(machine: Machine) -> int:
    return len(machine.file.states) + len(machine.file.inputs)


def _narrow(machine: Machine, motion: TrackSet, runs: int) -> list[Finding]:
    """Warn of logs with fewer swings and fresh starts than there are variables to tell apart.

    What is held out then lies on the same short path, and cannot show a wrong model.
    """
    duration = sum(track.time[-1] - track.time[0] for track in motion.tracks)
    swings = duration * motion.frequency / math.tau
    if swings + runs >= _variables(machine):
        return []
    message = (
        f"Training saw about {swings:.1f} swings of the fastest state, which is few for "
        f"{_variables(machine)} states and inputs. The model may hold only along these very runs. "
        "Record more, and check it on another log with `ferro-learn evaluate`."
    )
    return [Finding("too_little_data", "warning", message)]


def _fit_equations(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    """Fit the parameters. Where equations are missing, the logs stand in for the other states."""
    file = machine.file
    if not file.parameters:
        return Outcome("", {}, converged=True)
    if not machine.unknown:
        return identify(machine, runs, job)
    hidden = hidden_states(machine, machine.system.values(), runs)
    own = sorted({*fitted_states(machine), *(i for i in hidden if i not in machine.unknown)})
    if not set(fitted_states(machine)) - set(hidden):
        each = {p.name: Estimate(p.value, p.std, p.unit, False) for p in machine.system.parameters}
        return Outcome("", each, converged=True)
    states = tuple(file.states[i] for i in own)
    others = [i for i in range(len(file.states)) if i not in own]
    part = {
        "states": states,
        "inputs": (*file.inputs, *(file.states[i] for i in others)),
        "equations": {name: file.equations[name] for name in states},
        "angles": tuple(name for name in file.angles if name in states),
        "measurements": {},
        "columns": {},
        "hold": True,
    }
    driven = []
    for track in tracks_of(machine, machine.system.values(), runs, may_hide=True).tracks:
        inputs = np.hstack([track.inputs, track.middles[:, others]])
        seen = track.measured[:, own]
        derived = np.isnan(seen).all(axis=0) & ~np.isin(own, hidden)
        seen = np.where(derived, track.states[:, own], seen)
        driven.append(Run("", track.time - track.time[0], np.vstack([inputs, inputs[-1]]), seen))
    return replace(identify(build_machine(file.model_copy(update=part)), driven, job), states=())


def _validate(
    name: str,
    trainer: Trainer,
    learned: Learned,
    physics: Outcome,
    held: Sequence[Run],
    scale: Array,
) -> tuple[Outcome, HorizonErrors]:
    """Test the model as it will be loaded, on data that it has not seen."""
    machine, values, motion = trainer.machine, trainer.values, trainer.motion
    trainer.job.progress("Testing on held-out data", 0.0)
    model = attach(machine, learned.part)
    fastest = np.quantile(np.abs(_modes(model, values, motion)).max(axis=1), 0.9)
    step = min(learned.step_angle / max(motion.frequency, float(fastest)), physics.longest_step)
    step = max(step, motion.step / 20)  # Stiffer than that, the logs cannot have shown it.
    outcome = Outcome(
        name,
        physics.parameters,
        converged=True,
        covariance=physics.covariance,
        longest_step=step,
        interpolation="cubic" if trainer.cubic else None,
        typical=typical_of(motion.joined("states")),
        parts={"dynamics": learned.part},
    )
    fitted = FittedMachine(model, values, step, outcome.interpolation, outcome.typical)
    models = {MODEL: fitted} | (
        {} if machine.unknown else {PHYSICS: replace(fitted, machine=machine)}
    )
    horizon = min(motion.period, 0.5 * max(run.duration for run in held))
    result = horizon_errors(models, held, horizon, scale)
    scores = {key: {"relative_error": result.overall(key)} for key in result.predicted}

    if PHYSICS in models and not result.compared(MODEL, PHYSICS).better:
        message = f"{name} did not beat the equations on held-out data, so only they are saved."
        findings = [*physics.findings, Finding("residual_no_better", "warning", message)]
        outcome = replace(outcome, parts={}, interpolation=None, findings=findings)
    if fault := _fault(result, MODEL if outcome.parts else PHYSICS, motion):
        outcome = replace(outcome, converged=False, findings=[fault])
    outcome = replace(
        outcome,
        scores={key: each for key, each in scores.items() if math.isfinite(result.overall(key))},
        details={"horizon": float(result.horizons[-1]), **learned.details},
        sections=[*learned.sections, *_sections(result, trainer)],
    )
    return outcome, result


def _finished(outcome: Outcome, learned: Learned, trainer: Trainer, runs: Sequence[Run]) -> Outcome:
    """Train on the held-out data too, if the logs are short and do not show every state."""
    machine, values, motion = trainer.machine, trainer.values, trainer.motion
    if motion.is_whole or not learned.finish or sum(map(len, motion.tracks)) > _SCARCE:
        return outcome
    motion, model = tracks_of(machine, values, runs, may_hide=True), outcome.fitted(machine)
    if motion.hidden:
        states = [smoothed_states(model, run) for run in runs]
        motion = with_hidden_states(motion, machine, values, runs, states)
    more = Trainer(machine, values, motion, trainer.job)
    more.cubic = trainer.cubic
    final = learned.finish(more)
    return replace(
        outcome,
        parts={"dynamics": final.part},
        details={**outcome.details, **final.details},
        sections=[*final.sections, *outcome.sections[len(learned.sections) :]],
    )


def _with_free_run(
    outcome: Outcome, trainer: Trainer, runs: Sequence[Run], held: HorizonErrors
) -> Outcome:
    """Run the model through the logs that it was fitted to, and say if it fails there."""
    model, motion = outcome.fitted(trainer.machine), trainer.motion
    run = FreeRun.of(model, runs, _FREE_RUN_WORK, 1 if motion.is_whole else WARMUP)
    if not (findings := own_log_failure(run)):
        return outcome
    driven = bool(model.machine.file.inputs)
    growth = float(np.median(_modes(model.machine, model.values, motion).real.max(axis=1)))
    early = held.relative(MODEL)[held.horizons * growth <= 1]
    if driven and growth * motion.period > 1 and np.nanmax(early) < _ACCURATE:
        message = (
            f"The machine is unstable without feedback: errors double in {math.log(2) / growth:.2g}"
            " s. So the model predicts held-out data well, but no free run of it follows a log."
        )
        findings = [Finding("rollout_diverged", "warning", message)]
    # With inputs, it is saved all the same: an MPC looks only a little way ahead.
    return replace(outcome, converged=driven, findings=[*findings, *outcome.findings])


def _modes(model: Machine, values: Array, motion: TrackSet) -> NDArray[np.complex128]:
    """Return the eigenvalues of the dynamics, a row for each of some logged states."""
    x, u, _ = model.symbols()
    rates = BatchedExpression([x, u], model.system.dynamics(x, u, values, 0), [x])
    states, inputs = motion.joined("middles"), motion.joined("inputs")
    some = slice(None, None, 1 + len(states) // 300)
    return np.linalg.eigvals(rates.with_slopes(states[some], inputs[some])[1]).astype(complex)


def _fault(result: HorizonErrors, model: str, motion: TrackSet) -> Finding | None:
    if count := result.diverged(model):
        return Finding(
            "rollout_diverged",
            "error",
            f"{count} predictions of held-out data ran away within {result.horizons[-1]:.3g} s. "
            "Record more runs, or choose a learner with more structure.",
        )
    errors, unchanged = result.relative(model)[1:], result.relative(UNCHANGED)[1:]
    near_noise = result.overall(model) < _NEAR_NOISE * motion.noise < 1
    if near_noise or (errors < _USEFUL * np.minimum(unchanged, 1)).any():
        return None
    return Finding(
        "poor_fit",
        "error",
        "On held-out data the model predicts little better than if nothing changed. A state or an "
        "input may be missing from the system file, or the logs may be too short or too noisy.",
    )


def _sections(result: HorizonErrors, trainer: Trainer) -> list[Section]:
    rows = [(key, f"{result.overall(key):.2%}") for key in result.predicted]
    curves = [
        Chart(
            stage,
            "iteration",
            [Series("error", np.arange(len(each), dtype=float), each)],
            log_y=bool(each.all()),
        )
        for stage, each in trainer.misfits.items()
    ]
    held = Section(
        f"Held-out error over {result.horizons[-1]:.3g} s",
        "These data took no part in training. The table gives errors against each column's spread.",
        result.error_charts(),
        [("Prediction", "RMS error"), *rows],
    )
    example = Section("A typical held-out prediction", "Half are worse.", result.example_charts())
    training = Section("Training", "The error against the data's own size.", curves)
    return [held, example, *([training] if curves else [])]
