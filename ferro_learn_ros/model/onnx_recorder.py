"""A back end that writes down what is done to rows of features, as an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Old enough for every onnxruntime that we admit.
OPSET, IR_VERSION = 13, 8


def record(forward: Callable[[Any, Any], Any], features: int, outputs: int) -> bytes:
    """Return `forward(xp, rows)` as a float64 graph from `features` to `output`."""
    recorder = _Recorder()
    result = forward(recorder, _Value(recorder, "features"))
    recorder.nodes.append(helper.make_node("Identity", [result.name], ["output"]))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["batch", width])]
        for name, width in (("features", features), ("output", outputs))
    ]
    graph = helper.make_graph(recorder.nodes, "approximator", ends[0], ends[1], recorder.tensors)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


class _Recorder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []

    def node(self, operator: str, *operands: Any) -> _Value:
        name = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, list(map(self._name, operands)), [name]))
        return _Value(self, name)

    def tanh(self, value: _Value) -> _Value:
        return self.node("Tanh", value)

    def fmin(self, value: _Value, other: Any) -> _Value:
        return self.node("Min", value, other)

    def fmax(self, value: _Value, other: Any) -> _Value:
        return self.node("Max", value, other)

    def _name(self, operand: Any) -> str:
        if isinstance(operand, _Value):
            return operand.name
        name = f"constant_{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(operand, dtype=float), name))
        return name


@dataclass(frozen=True)
class _Value:
    recorder: _Recorder
    name: str

    def __add__(self, other: Any) -> _Value:
        return self.recorder.node("Add", self, other)

    def __sub__(self, other: Any) -> _Value:
        return self.recorder.node("Sub", self, other)

    def __mul__(self, other: Any) -> _Value:
        return self.recorder.node("Mul", self, other)

    def __truediv__(self, other: Any) -> _Value:
        return self.recorder.node("Div", self, other)

    def __matmul__(self, other: Any) -> _Value:
        return self.recorder.node("MatMul", self, other)
