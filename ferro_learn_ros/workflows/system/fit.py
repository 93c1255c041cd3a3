"""Fits a system file to logs: its equations' parameters, a field, or learned dynamics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.learner import find_learner
from ferro_learn_ros.learn.mechanism.fit import first_estimate, refine
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.system.free_run_error import FreeRun
from ferro_learn_ros.learn.system.smoothed_states import smoothed_states
from ferro_learn_ros.logs.fingerprint import contents_of_runs
from ferro_learn_ros.logs.runs import Run, read_runs
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.store.bundle import Origin, describe
from ferro_learn_ros.store.folder import check_destination, save_model
from ferro_learn_ros.store.machine import MachineBundle, MachineManifest
from ferro_learn_ros.templates.machines import is_field, machine_of
from ferro_learn_ros.workflows.system.derived_parameters import with_derived


@dataclass(frozen=True, repr=False)
class SystemFit:
    """A fitted system, and what there is to say about it."""

    file: SystemFile
    outcome: Outcome
    origin: Origin
    runs: Sequence[Run] = ()

    def __repr__(self) -> str:
        codes = dict.fromkeys(each.code for each in self.findings if each.severity != "info")
        verdict = "good" if self.good else "not good"
        facts = [f"{self.outcome.method}, {verdict}", describe(self.parameters), *codes]
        return f"<Fit: {'; '.join(facts)}>"

    @property
    def parameters(self) -> Mapping[str, Estimate]:
        """By name."""
        return self.outcome.parameters

    @property
    def findings(self) -> Sequence[Finding]:
        """What the logs and the fit showed."""
        return self.outcome.findings

    @property
    def good(self) -> bool:
        """Whether all that was asked for succeeded."""
        outcome = self.outcome
        return outcome.converged and all(each.severity != "error" for each in outcome.findings)

    @cached_property
    def bundle(self) -> MachineBundle | None:
        """The model, unless the fit did not converge."""
        outcome = self.outcome
        if not outcome.converged:
            return None
        manifest = MachineManifest(
            system=self.file,
            method=outcome.method,
            parameters=outcome.parameters,
            covariance=None if outcome.covariance is None else outcome.covariance.tolist(),
            longest_step=outcome.longest_step if outcome.longest_step < math.inf else None,
            interpolation=outcome.interpolation,
            typical=None if outcome.typical is None else outcome.typical.tolist(),
            scores=outcome.scores,
            origin=self.origin,
        )
        return MachineBundle(manifest, outcome.parts)

    @cached_property
    def states(self) -> dict[str, Array]:
        """The logs' time, and each smoothed state and column at every sample, run after run."""
        return self._model.table(self.runs, self._smoothed)

    @cached_property
    def residuals(self) -> dict[str, Array]:
        """The logs' time, and each measured column less its smoothed value."""
        model, measured = self._model.fitted, np.concatenate([run.measured for run in self.runs])
        smoothed = np.column_stack([self.states[name] for name in model.machine.measured])
        columns = zip(model.machine.measured, -model.errors(smoothed, measured).T, strict=True)
        logged = {name: each for name, each in columns if np.isfinite(each).any()}
        return {self.file.time: self.states[self.file.time], **logged}

    @cached_property
    def scores(self) -> dict[str, Mapping[str, Any]]:
        """A learner's errors on held-out data, and under `free_run` those on the fitted logs."""
        return {
            **self.outcome.scores,
            "free_run": FreeRun.of(self._model.fitted, self.runs).summary(),
        }

    @property
    def _model(self) -> MachineBundle:
        if not (self.bundle and self.runs):
            why = "A field has no states in time" if self.bundle else "The fit gave no model"
            raise InputError(f"{why}. Read its findings, or save its report.")
        return self.bundle

    @property
    def _smoothed(self) -> Sequence[Array]:
        return self.outcome.states or [
            smoothed_states(self._model.fitted, run) for run in self.runs
        ]

    def save(self, folder: str | Path) -> Path:
        """Save the model and its report, and return the report's path.

        A failed fit leaves only a report, beside the folder, which stays free for the next try.
        """
        from ferro_learn_ros.report.sections import write_sections

        folder, logs = check_destination(Path(folder)), self.origin.logs
        if bundle := self.bundle:
            save_model(bundle, folder)
        report = folder / "report.html" if bundle else Path(f"{folder}.failed.html")
        report.parent.mkdir(parents=True, exist_ok=True)
        title = f"Fit to {', '.join(logs[:3])}{' and more' * (len(logs) > 3)}"
        subtitle = f"{self.origin.duration:.4g} s of data, fitted by {self.outcome.method}."
        check = f"Check it on another log:\nferro-learn evaluate {quote(str(folder))} LOG"
        sections, steps = self.outcome.sections, [check] if bundle else []
        write_sections(
            report, title, subtitle, sections, self.findings, self.parameters, steps=steps
        )
        return report

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        outcome = self.outcome
        return {
            "duration": self.origin.duration,
            "method": outcome.method,
            "parameters": {name: asdict(each) for name, each in outcome.parameters.items()},
            "findings": [asdict(each) for each in outcome.findings],
            "converged": outcome.converged,
            "scores": outcome.scores,
            **outcome.details,
        }


def fit_system(
    logs: Sequence[Path], file: SystemFile, source: str, job: Job, learner: str | None = None
) -> SystemFit:
    """Fit one model to all of the logs. `source` names the system file in errors."""
    with naming(source):
        machine = None if is_field(file) else machine_of(file)
    if machine is None:
        from ferro_learn_ros.learn.fields import fit_field

        if learner:
            raise InputError(f"{source}: a field takes no --learner. Leave it out.")
        outcome, duration = fit_field(logs, file, source, job)
        return SystemFit(file, outcome, Origin.now(logs, duration, job.seed))
    if job.initial_guess:
        raise InputError(f"{source}: --initial-guess is for a field, not a machine. Leave it out.")

    runs, findings = read_all(logs, machine)
    with naming(source):
        first = first_estimate(file, machine, runs)
        machine = first.machine
        if job.method == "inverse_dynamics" and (learner or job.search or not first.fit):
            raise InputError(
                "--method inverse_dynamics needs a template such as chain or fossen, a log of "
                "every state that its forces depend on, and no --learner or --search."
            )
        if isinstance(machine, ContactMachine):
            from ferro_learn_ros.learn.contact.fit import fit_contact

            outcome = fit_contact(machine, runs, job, learner)
        elif learner:
            outcome = find_learner(learner, "system").fit_system(machine, runs, job)
        else:
            first, outcome = refine(first, runs, job)
            file, machine = first.file, first.machine
            outcome = with_derived(machine, outcome)
    outcome = replace(outcome, findings=[*findings, *outcome.findings])
    seen = [each.fingerprint for each in contents_of_runs(runs)]
    duration = sum(run.duration for run in runs)
    return SystemFit(file, outcome, Origin.now(logs, duration, job.seed, seen), runs)


def read_all(logs: Sequence[Path], machine: Machine) -> tuple[list[Run], list[Finding]]:
    """Return the runs of all the logs, and what reading them showed."""
    read = [read_runs(path, machine) for path in logs]
    return [run for runs, _ in read for run in runs], [each for _, found in read for each in found]


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the system file's name before any refusal that names only its key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
