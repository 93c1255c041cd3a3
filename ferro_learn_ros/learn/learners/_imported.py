"""Takes a network that was trained elsewhere as the residual, and tests it like one of ours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import casadi as ca

from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.robot.validation import RESIDUAL_KEYS, Split
from ferro_learn_ros.learn.system.trainer import Learned
from ferro_learn_ros.learn.system.validation import train_and_validate
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.onnx_reader import read_file
from ferro_learn_ros.store.robot import clipped_part
from ferro_learn_ros.templates.bases import base_of

_MOST_OPERATIONS = 10_000
"""On a robot: about two layers of 64. The MPC's time and its compilation grow with them."""


class ImportedNetwork(Learner):
    """Its name is its file. The physics are fitted with it in place, and its weights stay."""

    takes_one_log = False

    @property
    def replaces(self) -> Sequence[str]:
        return RESIDUAL_KEYS

    def fit_system(self, machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
        file, (graph, function) = machine.file, read_file(Path(self.name))
        options = file.section("learning", Wiring)
        whole = function.numel_out(0) == len(file.states)
        defaults = {
            "features": options.features or (*file.states, *file.inputs),
            "learned": options.learned or (file.states if whole else ()),
        }
        wiring = options.model_copy(update=defaults).completed(machine)
        fix = " Under learning, list its features and the learned states."
        self._check_ends(function, wiring.features, wiring.learned, fix)
        settings = wiring.model_dump(mode="json", exclude_defaults=True)
        part = Part("imported", settings, {"function": graph})
        return train_and_validate("imported", machine, runs, job, lambda _: Learned(part), part)

    def check(self, settings: Settings) -> None:
        _, function = read_file(Path(self.name))
        meter = residual_meter(base_of(settings.robot, settings.command.interface))
        self._check_ends(function, meter.names, meter.outputs)
        if function.n_instructions() > _MOST_OPERATIONS:
            raise InputError(
                f"{self.name}: has {function.n_instructions()} operations, and the MPC has time "
                f"for {_MOST_OPERATIONS}. Use a smaller network."
            )

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        if (split := Split(logs)).refusal:
            return split.refusal
        (graph, function), data = read_file(Path(self.name)), split.dataset()
        batch = Batch(function)

        def outputs(rows: Array) -> Array:
            return batch(rows)[0]

        data.calibrate_with(outputs)
        return split.against_physics(data, clipped_part("onnx", graph, data.bound(outputs)))

    def _check_ends(
        self, function: ca.Function, features: Sequence[str], outputs: Sequence[str], fix: str = ""
    ) -> None:
        if (ends := (function.numel_in(0), function.numel_out(0))) != (len(features), len(outputs)):
            raise InputError(
                f"{self.name}: maps {ends[0]} numbers to {ends[1]}, and should map "
                f"({', '.join(features)}) to ({', '.join(outputs)}).{fix}"
            )


LEARNER = ImportedNetwork
