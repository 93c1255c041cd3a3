"""Regroups scalar operations into operations on whole tensors, for ONNX and TorchScript.

Operations of one kind at one depth need nothing from each other, so they become one. A network's
layer is then a few dozen nodes, where it would be thousands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import casadi as ca
import numpy as np

from ferro_learn_ros.model.tape import Operations, array_operations, replay


class Tensors(Protocol):
    """A back end. Each tensor has one row a scalar, and one column a member of the batch."""

    @property
    def operations(self) -> Operations:
        """The elementwise ones."""

    def column(self, values: Sequence[float]) -> Any:
        """Return constants, which broadcast over the batch."""

    def rows(self, tensor: Any, indices: Sequence[int]) -> Any:
        """Pick rows."""

    def join(self, tensors: Sequence[Any]) -> Any:
        """Stack the rows of several tensors."""


@dataclass(eq=False)
class _Scalar:
    depth: int
    operands: tuple[_Scalar | float, ...] = ()
    stage: int = 0
    row: int = 0


def run_in_stages(function: ca.Function, arguments: Sequence[Any], back_end: Tensors) -> Any:
    """Return the one result of an SX function. Arguments that have no elements are left out."""
    groups: dict[tuple[int, str, tuple[bool, ...]], list[_Scalar]] = defaultdict(list)

    def record(name: str, *operands: _Scalar | float) -> _Scalar:
        depth = 1 + max((each.depth for each in operands if isinstance(each, _Scalar)), default=0)
        constants = tuple(isinstance(each, float) for each in operands)
        groups[depth, name, constants].append(scalar := _Scalar(depth, operands))
        return scalar

    recorder: dict[str, Callable[..., Any]] = {n: partial(record, n) for n in array_operations(np)}
    sizes = [size for i in range(function.n_in()) if (size := function.numel_in(i))]
    leaves = [[_Scalar(0, (), stage, row) for row in range(n)] for stage, n in enumerate(sizes)]
    (results,) = replay(function, leaves, recorder | {"constant": float})
    # A constant result needs the batch's width too.
    results = [
        record("add", record("ne", leaves[0][0], leaves[0][0]), each)
        if isinstance(each, float)
        else each
        for each in results
    ]

    stages = list(zip(arguments, sizes, strict=True))
    for key in sorted(groups):
        members = groups[key]
        operands = zip(*(member.operands for member in members), strict=True)
        tensor = back_end.operations[key[1]](*(_gather(o, stages, back_end) for o in operands))
        for row, member in enumerate(members):
            member.stage, member.row = len(stages), row
        stages.append((tensor, len(members)))
    return _gather(results, stages, back_end)


def _gather(scalars: Sequence[Any], stages: list[tuple[Any, int]], back_end: Tensors) -> Any:
    if isinstance(scalars[0], float):
        return back_end.column(scalars)
    starts, total = {}, 0
    for stage in dict.fromkeys(each.stage for each in scalars):
        starts[stage], total = total, total + stages[stage][1]
    sources = [stages[stage][0] for stage in starts]
    joined = back_end.join(sources) if len(sources) > 1 else sources[0]
    indices = [starts[each.stage] + each.row for each in scalars]
    return joined if indices == list(range(total)) else back_end.rows(joined, indices)
