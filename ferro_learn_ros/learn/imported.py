"""Takes a network that was trained elsewhere as the residual, and tests it like one of ours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Learned
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.onnx_reader import read_file


def adopt(path: Path, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    """Fit the equations' parameters with the network in place. Its weights stay as they are."""
    file, (graph, function) = machine.file, read_file(path)
    options = file.section("learning", Wiring)
    whole = function.numel_out(0) == len(file.states)
    defaults = {
        "features": options.features or (*file.states, *file.inputs),
        "learned": options.learned or (file.states if whole else ()),
    }
    wiring = options.model_copy(update=defaults).completed(machine)
    sizes = function.numel_in(0), function.numel_out(0)
    if sizes != (len(wiring.features), len(wiring.learned)):
        raise InputError(
            f"{path}: maps {sizes[0]} numbers to {sizes[1]}, and should map "
            f"({', '.join(wiring.features)}) to the rates of ({', '.join(wiring.learned)}). "
            "Under learning, list its features and the learned states."
        )
    settings = wiring.model_dump(mode="json", exclude_defaults=True)
    part = Part("imported", settings, {"function": graph})
    return study("imported", machine, runs, job, lambda _: Learned(part), given=part)
