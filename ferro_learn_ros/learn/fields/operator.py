"""A pretrained operator, as ONNX, that says how a field goes on from its first frame."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.fields.equations import Field
from ferro_learn_ros.learn.fields.training import Continuation
from ferro_learn_ros.learn.pinn.terms import Term
from ferro_learn_ros.learn.pinn.training import spread

_FRAMES, _CELLS = 12, 100
"""Asked for in each window, and used of each frame."""
_GRID = 64
"""Cells along an axis whose length the operator leaves free."""
_MOST_CELLS = 2**22
_USELESS = 0.5
"""A guess that misses the measurements by this share of their spread is left out."""
_ITERATIONS = 8
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class Operator:
    """Maps `field`, (1, states, *cells), and a lead `time`, (1,), to a later field."""

    def __init__(self, path: Path, field: Field) -> None:
        # Its wheels report usage to their maker, unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self._path = path
        if field.steady:
            raise InputError("--initial-guess carries a field forward in time; this one is steady.")
        if not path.is_file():
            raise InputError(f"{path}: no such file. Check the path after --initial-guess.")
        try:
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # noqa: BLE001 - its errors share no narrower base.
            raise InputError(f"{path}: is no ONNX model that runs here: {error}") from None
        inputs = {each.name: each for each in self._session.get_inputs()}
        wanted = [1, len(field.file.states), *[_GRID] * len(field.axes[1:])]
        given = inputs["field"].shape if "field" in inputs else []
        shape = [n if isinstance(n, int) else free for n, free in zip(given, wanted, strict=False)]
        if (
            set(inputs) != {"field", "time"}
            or any(each.type not in _TYPES for each in inputs.values())
            or (len(given), shape[:2]) != (len(wanted), wanted[:2])
            or not 0 < np.prod(shape) <= _MOST_CELLS
        ):
            cells = ", ".join(f"cells in {axis}" for axis in field.axes[1:])
            has = ", ".join(f"{name[:80]} {each.shape}" for name, each in inputs.items())
            raise InputError(
                f"{path}: its inputs must be the floats field [1, {wanted[1]}, {cells}] and time "
                f"[1], but are {has}. Wrap it as docs/templates.md says."
            )
        self._shape = tuple(shape)
        self._types = {name: _TYPES[each.type] for name, each in inputs.items()}

    def start(self, continuation: Continuation) -> Finding:
        """Train the networks on the operator's frames, unless the measurements contradict them."""
        rng, training = np.random.default_rng(continuation.task.seed), continuation.training
        parts = [
            self._frames(continuation, run, rng) for run in range(len(continuation.task.records))
        ]
        runs, points, targets = (np.concatenate(each) for each in zip(*parts, strict=True))
        if not np.isfinite(targets).all():
            return self._unused("gives values that are not finite")
        sizes = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1.0)
        sites = continuation.windows.locate(runs, points)
        frames = Term(continuation.field.values, sites, targets, np.ones(targets.shape))
        pretrained = replace(training, data=frames, scales=sizes, noise=0.1 * sizes)
        pretrained.descend(_ITERATIONS, 0.03)
        errors = np.array([spread(each) for each in pretrained.errors(training.data).T])
        if (miss := float(np.max(errors / continuation.signal))) > _USELESS:
            return self._unused(f"misses the measurements by {miss:.0%} of their spread")
        training.weights = pretrained.weights
        training.scales = np.where(training.scales > 0, training.scales, np.std(targets, axis=0))
        # The networks have yet to see the data again, which must not look like outliers.
        training.noise = np.maximum(training.noise, errors)
        message = f"Started from {self._path.name}, which misses the measurements by {miss:.1%}."
        return Finding("initial_guess", "info", message)

    def _unused(self, fault: str) -> Finding:
        message = (
            f"{self._path.name} {fault}, and is left out. Check its units, its axes and the order "
            "of its channels."
        )
        return Finding("initial_guess_unused", "warning", message)

    def _frames(self, continuation: Continuation, run: int, rng: Any) -> tuple[Array, Array, Array]:
        """Return the run, the point and the states of some cells of each frame."""
        lower, upper = continuation.task.records[run].extent
        centres = [(np.arange(count) + 0.5) / count for count in self._shape[2:]]
        cells = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, len(centres))
        cells = lower[1:] + cells * (upper - lower)[1:]
        first = continuation.states(run, np.insert(cells, 0, lower[0], axis=1)).T.reshape(
            self._shape
        )
        points, targets = [], []
        for time in np.linspace(
            lower[0], upper[0], _FRAMES * np.sum(continuation.windows.run == run)
        ):
            some = rng.permutation(len(cells))[:_CELLS]
            points.append(np.insert(cells[some], 0, time, axis=1))
            targets.append(self._run(first, time - lower[0]).reshape(self._shape[1], -1).T[some])
        return np.full(sum(map(len, points)), run), np.concatenate(points), np.concatenate(targets)

    def _run(self, first: Array, lead: float) -> Array:
        given = {"field": first, "time": np.array([lead])}
        try:
            results = self._session.run(
                None, {n: v.astype(self._types[n]) for n, v in given.items()}
            )
        except Exception as error:  # noqa: BLE001
            raise InputError(f"{self._path}: failed on a field {self._shape}: {error}") from None
        if np.shape(results[0]) != self._shape:
            raise InputError(
                f"{self._path}: its first output is {np.shape(results[0])}. Make it the later "
                f"field, {self._shape}."
            )
        return np.asarray(results[0], float)
