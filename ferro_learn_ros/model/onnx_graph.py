"""The one writer of ONNX graphs, for stored parts and for exports alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Old enough for every onnxruntime that we admit.
_OPSET, _IR_VERSION = 13, 8


class Graph:
    """Collects nodes. A tensor is its name, and any other operand becomes a float64 constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._names: dict[tuple[Any, ...], str] = {}

    def node(self, kind: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Add an operator, and return its result."""
        inputs = [
            each if isinstance(each, str) else self.constant(np.asarray(each, dtype=float))
            for each in operands
        ]
        name = name or f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, array: Any, name: str = "") -> str:
        """Add a constant. Equal ones without a name are kept once."""
        key = (array.dtype.char, array.shape, array.tobytes())
        name = name or self._names.setdefault(key, f"c{len(self._constants)}")
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def file(
        self,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        metadata: Mapping[str, str] | None = None,
    ) -> bytes:
        """Return the model. Its ends are float64 batches of rows, given as name and width."""
        given, found = (
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["batch", width])
                for name, width in ends.items()
            ]
            for ends in (inputs, outputs)
        )
        model = helper.make_model(
            helper.make_graph(self._nodes, "model", given, found, [*self._constants.values()]),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="ferro_learn_ros",
        )
        helper.set_model_props(model, dict(metadata or {}))
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class _Rows:
    """Stands for rows of numbers, and adds what is done to them to a graph."""

    graph: Graph
    name: str

    def _node(self, kind: str, *others: Any) -> _Rows:
        names = (each.name if isinstance(each, _Rows) else each for each in others)
        return _Rows(self.graph, self.graph.node(kind, self.name, *names))

    __add__, __sub__ = partialmethod(_node, "Add"), partialmethod(_node, "Sub")
    __mul__, __truediv__ = partialmethod(_node, "Mul"), partialmethod(_node, "Div")
    __matmul__, tanh = partialmethod(_node, "MatMul"), partialmethod(_node, "Tanh")
    fmin, fmax = partialmethod(_node, "Min"), partialmethod(_node, "Max")


def record(forward: Callable[[Any, Any], Any], features: int, outputs: int) -> bytes:
    """Return `forward(xp, rows)` as a float64 graph from `features` to `output`."""
    graph = Graph()
    graph.node("Identity", forward(_Rows, _Rows(graph, "features")).name, name="output")
    return graph.file({"features": features}, {"output": outputs})
