"""Fits the parameters of partial differential equations. Needs the `learn` extra."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.fields.diagnostics import assess
from ferro_learn_ros.learn.fields.equations import build_field
from ferro_learn_ros.learn.fields.operator import Operator
from ferro_learn_ros.learn.fields.samples import read_records
from ferro_learn_ros.learn.fields.training import MOST_WINDOWS, Continuation, FieldTask
from ferro_learn_ros.learn.pinn.search import choose
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.templates.machines import template


def fit_field(
    logs: Sequence[Path], file: SystemFile, source: str, job: Job
) -> tuple[Outcome, float]:
    """Return the assessed fit, and the logs' duration. `source` names the system file in errors."""
    try:
        if job.method not in ("auto", "pinn"):
            raise InputError("a field is fitted only by a PINN. Leave --method out.")
        field = build_field(template(file.template).expand(file) if file.template else file)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    operator = Operator(job.initial_guess, field) if job.initial_guess else None
    records, findings = read_records(logs, field)
    if len(records) > MOST_WINDOWS:
        raise InputError(f"The logs hold {len(records)} runs. Give a field at most {MOST_WINDOWS}.")
    task = FieldTask(field, records, job.seed)
    architecture, chosen = choose(task, field.file, job)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then refused.
        job.progress("Following the data", 0.0)
        continuation = Continuation(task, architecture)
        if operator:
            job.progress("Following the operator", 0.0)
            findings.append(operator.start(continuation))
        continuation.run(job.progress)
        outcome = assess(continuation)
    duration = 0.0 if field.steady else sum(float(np.ptp(each.extent[:, 0])) for each in records)
    return replace(outcome, findings=[*findings, *chosen, *outcome.findings]), duration
