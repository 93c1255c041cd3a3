"""A step as ONNX: `state` and `input`, each (batch, n) in float64, to `next_state`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.export.stages import run_in_stages
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.onnx_graph import Graph
from ferro_learn_ros.model.tape import Operations

_DIRECT = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Sin")},
    **{name.lower(): name for name in ("Exp", "Log", "Tanh", "Sign", "Floor", "Ceil")},
    "constpow": "Pow",
    "fabs": "Abs",
    "fmin": "Min",
    "fmax": "Max",
    "assign": "Identity",
}


def export(request: Request) -> Export:
    return request.of_step(render)


def render(step: Step) -> bytes:
    """Return the file. Its metadata hold `dt`, and the names of the states and inputs."""
    graph = _Graph()
    widths = {"state": len(step.states), "input": len(step.inputs)}
    given = {name: width for name, width in widths.items() if width}
    arguments = [graph.node("Transpose", name) for name in given]
    result = run_in_stages(step.function, arguments, graph)
    graph.node("Transpose", result, name="next_state")
    metadata = {key: json.dumps(value) for key, value in {"dt": step.dt, **step.names()}.items()}
    return graph.file(given, {"next_state": len(step.states)}, metadata)


class _Graph(Graph):
    """The back end for `run_in_stages`."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Operations = {
            **{name: partial(self.node, kind) for name, kind in _DIRECT.items()},
            **self._composed(),
        }

    def column(self, values: Sequence[float]) -> str:
        return self.constant(np.array(values, dtype=np.float64)[:, None])

    def rows(self, tensor: str, indices: Sequence[int]) -> str:
        return self.node("Gather", tensor, self.constant(np.array(indices, dtype=np.int32)))

    def join(self, tensors: Sequence[str]) -> str:
        return self.node("Concat", *tensors, axis=0)

    def _composed(self) -> dict[str, Callable[..., str]]:
        """Return what ONNX lacks, or onnxruntime lacks in float64."""
        n = self.node

        def truth(test: str) -> str:
            return n("Cast", test, to=TensorProto.DOUBLE)

        def zero(a: str) -> str:
            return n("LessOrEqual", n("Abs", a), 0.0)

        def leg(a: str) -> str:
            return n("Sqrt", n("Sub", 1.0, n("Mul", a, a)))

        def cosh(a: str) -> str:
            return n("Div", n("Add", n("Exp", a), n("Exp", n("Neg", a))), 2.0)

        return {
            "sq": lambda a: n("Mul", a, a),
            "twice": lambda a: n("Add", a, a),
            "inv": lambda a: n("Div", 1.0, a),
            "cos": self._cos,
            "tan": lambda a: n("Div", n("Sin", a), self._cos(a)),
            "atan2": self._atan2,
            "atan": lambda a: self._atan2(a, 1.0),
            "asin": lambda a: self._atan2(a, leg(a)),
            "acos": lambda a: self._atan2(leg(a), a),
            "cosh": cosh,
            "sinh": lambda a: n("Mul", n("Tanh", a), cosh(a)),
            "log1p": lambda a: n("Log", n("Add", a, 1.0)),
            "expm1": lambda a: n("Sub", n("Exp", a), 1.0),
            "hypot": lambda a, b: n("Sqrt", n("Add", n("Mul", a, a), n("Mul", b, b))),
            "lt": lambda a, b: truth(n("Less", a, b)),
            "le": lambda a, b: truth(n("LessOrEqual", a, b)),
            "eq": lambda a, b: truth(zero(n("Sub", a, b))),
            "ne": lambda a, b: truth(n("Not", zero(n("Sub", a, b)))),
            "not": lambda a: truth(zero(a)),
            "and": lambda a, b: truth(n("Not", n("Or", zero(a), zero(b)))),
            "or": lambda a, b: truth(n("Not", n("And", zero(a), zero(b)))),
            "if_else_zero": lambda test, a: n("Where", zero(test), 0.0, a),
        }

    def _cos(self, angle: str) -> str:
        return self.node("Sin", self.node("Add", angle, math.pi / 2))

    def _atan2(self, y: str, x: str | float) -> str:
        """Take float32's answer, and add the tangent of its error, which leaves that cubed."""
        n = self.node
        at_origin = n("LessOrEqual", n("Add", n("Abs", x), n("Abs", y)), 0.0)
        x = n("Add", x, n("Cast", at_origin, to=TensorProto.DOUBLE))  # and -0 becomes 0
        slope = n("Cast", n("Div", y, x), to=TensorProto.FLOAT)
        half_turn = n("Where", n("Less", y, 0.0), -math.pi, math.pi)
        rough = n("Cast", n("Atan", slope), to=TensorProto.DOUBLE)
        rough = n("Add", rough, n("Where", n("Less", x, 0.0), half_turn, 0.0))
        sin, cos = n("Sin", rough), self._cos(rough)
        across = n("Sub", n("Mul", y, cos), n("Mul", x, sin))
        along = n("Add", n("Mul", x, cos), n("Mul", y, sin))
        return n("Add", rough, n("Div", across, along))
