"""A back end that writes down what is done to rows of features, as an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferro_learn_ros.model.onnx_graph import Graph


def record(forward: Callable[[Any, Any], Any], features: int, outputs: int) -> bytes:
    """Return `forward(xp, rows)` as a float64 graph from `features` to `output`."""
    recorder = _Recorder()
    result = forward(recorder, _Value(recorder, "features"))
    recorder.graph.node("Identity", result.name, name="output")
    return recorder.graph.file({"features": features}, {"output": outputs})


class _Recorder:
    def __init__(self) -> None:
        self.graph = Graph()

    def node(self, operator: str, *operands: Any) -> _Value:
        names = (each.name if isinstance(each, _Value) else each for each in operands)
        return _Value(self, self.graph.node(operator, *names))

    def tanh(self, value: _Value) -> _Value:
        return self.node("Tanh", value)

    def fmin(self, value: _Value, other: Any) -> _Value:
        return self.node("Min", value, other)

    def fmax(self, value: _Value, other: Any) -> _Value:
        return self.node("Max", value, other)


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
