"""A step as a TorchScript module: `module(state, input)`, each (batch, n). Needs PyTorch."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Sequence
from typing import Any

from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.export.stages import run_in_stages
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.tape import array_operations

EXTRA = "export"


def export(request: Request) -> Export:
    return request.of_step(render)


def render(step: Step) -> bytes:
    """Return the file. It computes in float64, and a model with no input takes `state` alone."""
    import torch  # Only after the command has checked for the extra.

    widths = [len(each) for each in (step.states, step.inputs) if each]

    def forward(*arguments: Any) -> Any:
        columns = [each.to(torch.float64).t() for each in arguments]
        return run_in_stages(step.function, columns, _Torch(torch)).t()

    examples = tuple(torch.zeros(2, width, dtype=torch.float64) for width in widths)
    names = {"model.json": json.dumps({"dt": step.dt, **step.names()})}
    file = io.BytesIO()
    with warnings.catch_warnings():
        # It warns that constants are constant, and that TorchScript is no longer developed.
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(forward, examples, check_trace=False)
        torch.jit.save(traced, file, names)
    return file.getvalue()


class _Torch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.operations = array_operations(torch, lambda value: self.column([value]))

    def column(self, values: Sequence[float]) -> Any:
        return self._torch.tensor([[value] for value in values], dtype=self._torch.float64)

    def rows(self, tensor: Any, indices: Sequence[int]) -> Any:
        return tensor.index_select(0, self._torch.tensor(indices))

    def join(self, tensors: Sequence[Any]) -> Any:
        return self._torch.cat(list(tensors))
