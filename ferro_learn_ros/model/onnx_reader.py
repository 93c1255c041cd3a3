"""Turns an ONNX graph, ours or a user's, into a CasADi function that has exact derivatives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.model.symbolic import clip

MOST_OPERATIONS = 400_000
"""Each becomes a scalar instruction. This many take about a millisecond, before any derivative."""
_LARGEST_FILE = 8_000_000
"""Bytes. A bundle can hold no more."""


def read_file(path: Path) -> tuple[bytes, ca.Function]:
    """Return a user's file, and its graph as a function."""
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise InputError("is no file of under 8 MB. Check the path.")
        data = path.read_bytes()
        return data, read_graph(data)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_graph(data: bytes) -> ca.Function:
    """Return features -> outputs, for a batch of one.

    Several inputs are joined in their order, and only the first output is kept. A graph that
    cannot be read is an `InputError`, before which the caller puts the file's name.
    """
    try:
        graph = onnx.load_model_from_string(data).graph
    except DecodeError:
        raise InputError("is no ONNX file. Export the network again.") from None
    if not graph.output:
        raise InputError("is no ONNX file with an output. Export the network again.")
    kinds = {
        n.op_type if n.domain in ("", "ai.onnx") else f"{n.domain}.{n.op_type}" for n in graph.node
    }
    if unsupported := kinds - set(_OPERATORS):
        raise InputError(
            f"uses the unsupported operator {listing(map(str, unsupported))}. "
            f"Build the network from: {', '.join(sorted(_OPERATORS))}."
        )
    try:
        return _function(graph)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RuntimeError, ArithmeticError, AttributeError):
        raise InputError("its nodes do not fit together. Check it with onnx.checker.") from None


@dataclass(frozen=True)
class _Tensor:
    """Scalars, and an array of their places. NumPy then does all the shaping and broadcasting."""

    scalars: ca.SX
    places: NDArray[Any]

    @classmethod
    def of(cls, scalars: ca.SX, shape: Sequence[int]) -> _Tensor:
        return cls(ca.densify(scalars), np.arange(math.prod(shape)).reshape(shape))

    @classmethod
    def constant(cls, values: Any) -> _Tensor:
        array = np.asarray(values, dtype=float)
        return cls.of(ca.SX(ca.DM(array.ravel())), array.shape)

    def moved(self, places: Any) -> _Tensor:
        _limit(np.size(places))
        return _Tensor(self.scalars, np.asarray(places))

    def flat(self) -> ca.SX:
        return self.scalars[self.places.ravel().tolist(), 0]

    def matrix(self) -> ca.SX:
        return ca.reshape(self.flat(), *self.places.shape[::-1]).T


@dataclass(frozen=True)
class _OnnxNode:
    inputs: Sequence[Any]
    """Tensors, and None for an optional one that is left out."""
    attributes: Mapping[str, Any]

    def setting(self, place: int, name: str, default: Any = None) -> Any:
        """Return numbers that older ONNX holds in an attribute, and newer in an input."""
        if place < len(self.inputs) and (given := self.inputs[place]):
            return ca.evalf(given.flat()).full().reshape(given.places.shape)
        return self.attributes.get(name, default)

    def integers(self, place: int, name: str) -> Any:
        values = self.setting(place, name)
        return None if values is None else tuple(int(each) for each in np.ravel(values))


def _function(graph: onnx.GraphProto) -> ca.Function:
    values = {each.name: _stored(each) for each in graph.initializer}
    work = sum(each.places.size for each in values.values())
    features = []
    for each in graph.input:
        if each.name not in values:
            shape = [max(axis.dim_value, 1) for axis in each.type.tensor_type.shape.dim]
            _limit(math.prod(shape))
            features.append(ca.SX.sym("features", math.prod(shape)))
            values[each.name] = _Tensor.of(features[-1], shape)
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        inputs = [values[name] if name else None for name in node.input]
        values[node.output[0]] = result = _OPERATORS[node.op_type](_OnnxNode(inputs, attributes))
        inner = values[node.input[0]].places.shape[-1] if node.op_type in _PRODUCTS else 1
        work += result.places.size * inner
        _limit(work)
    return ca.Function("graph", [ca.vertcat(*features)], [values[graph.output[0].name].flat()])


def _limit(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise InputError(f"needs over {MOST_OPERATIONS} operations. Use a smaller network.")


def _stored(tensor: onnx.TensorProto) -> _Tensor:
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise InputError(
            "keeps weights in other files, which are never opened. Save it as one file: "
            "in PyTorch, export with external_data=False."
        )
    _limit(math.prod(tensor.dims))
    array = np.asarray(numpy_helper.to_array(tensor), dtype=float)
    if not np.isfinite(array).all():
        raise InputError("has a weight that is not finite. Train it again.")
    return _Tensor.constant(array)


def _apply(function: Callable[..., Any], *tensors: _Tensor) -> _Tensor:
    shape = np.broadcast_shapes(*(each.places.shape for each in tensors))
    columns = [each.moved(np.broadcast_to(each.places, shape)).flat() for each in tensors]
    return _Tensor.of(function(*columns), shape)


def _product(left: _Tensor, right: _Tensor) -> _Tensor:
    a, b = left.places, right.places
    if b.ndim > 2:
        raise InputError("has a MatMul of stacked matrices. Use plain layers.")
    _limit(a.size * b.size // len(b))
    rows, columns = left.moved(a.reshape(-1, a.shape[-1])), right.moved(b.reshape(len(b), -1))
    return _Tensor.of(ca.vec((rows.matrix() @ columns.matrix()).T), (*a.shape[:-1], *b.shape[1:]))


def _gemm(node: _OnnxNode) -> _Tensor:
    given = node.attributes.get
    left, right = (
        each.moved(each.places.T) if given(key) else each
        for each, key in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    bias = [*node.inputs, None][2] or _Tensor.constant(0)
    return _apply(
        lambda a, b: given("alpha", 1.0) * a + given("beta", 1.0) * b, _product(left, right), bias
    )


def _concat(node: _OnnxNode) -> _Tensor:
    offsets = np.cumsum([0, *(each.scalars.numel() for each in node.inputs)])
    _limit(offsets[-1])
    places = [each.places + offset for each, offset in zip(node.inputs, offsets, strict=False)]
    scalars = ca.vertcat(*(each.scalars for each in node.inputs))
    return _Tensor(scalars, np.concatenate(places, node.attributes["axis"]))


def _constant(node: _OnnxNode) -> _Tensor:
    (value,) = node.attributes.values()
    return _stored(value) if isinstance(value, onnx.TensorProto) else _Tensor.constant(value)


def _cast(node: _OnnxNode) -> Any:
    if node.attributes["to"] not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
        raise InputError("has a Cast to other than float or double. Remove it.")
    return node.inputs[0]


def _batch_normalisation(node: _OnnxNode) -> _Tensor:
    if node.inputs[0].places.ndim != 2:
        raise InputError("has a BatchNormalization of other than rows. Use plain layers.")
    epsilon = node.attributes.get("epsilon", 1e-5)
    return _apply(
        lambda x, gain, bias, mean, variance: (
            (x - mean) / ca.sqrt(variance + epsilon) * gain + bias
        ),
        *node.inputs,
    )


def _slice(places: Any, node: _OnnxNode) -> Any:
    starts, ends = node.integers(1, "starts"), node.integers(2, "ends")
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4, "steps") or [1] * len(starts)
    cuts = [slice(None)] * places.ndim
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(*cut)
    return places[tuple(cuts)]


def _sigmoid(x: ca.SX) -> ca.SX:
    return (1 + ca.tanh(x / 2)) / 2  # Unlike 1 / (1 + exp(-x)), its slope never overflows.


def _elu(x: ca.SX, node: _OnnxNode) -> ca.SX:
    return ca.fmax(x, 0) + node.attributes.get("alpha", 1.0) * (ca.exp(ca.fmin(x, 0)) - 1)


def _leaky_relu(x: ca.SX, node: _OnnxNode) -> ca.SX:
    return ca.fmax(x, 0) + node.attributes.get("alpha", 0.01) * ca.fmin(x, 0)


def _clip(x: ca.SX, node: _OnnxNode) -> ca.SX:
    return clip(x, node.setting(1, "min", -1e300), node.setting(2, "max", 1e300))


def _on_scalars(function: Callable[[ca.SX, _OnnxNode], ca.SX]) -> Callable[[_OnnxNode], _Tensor]:
    return lambda node: _apply(lambda x: function(x, node), node.inputs[0])


def _on_places(function: Callable[[Any, _OnnxNode], Any]) -> Callable[[_OnnxNode], _Tensor]:
    return lambda node: node.inputs[0].moved(function(node.inputs[0].places, node))


def _elementwise(function: Callable[..., Any]) -> Callable[[_OnnxNode], _Tensor]:
    return lambda node: _apply(function, *node.inputs)


_ELEMENTWISE: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "Neg", "Pow")},
    **{name: getattr(ca, name.lower()) for name in ("Tanh", "Sin", "Cos", "Exp", "Log", "Sqrt")},
    "Abs": ca.fabs,
    "Div": operator.truediv,
    "Max": lambda *values: reduce(ca.fmax, values),
    "Min": lambda *values: reduce(ca.fmin, values),
    "Relu": lambda x: ca.fmax(x, 0),
    "Sigmoid": _sigmoid,
    "Sign": ca.sign,
    "Softplus": lambda x: ca.fmax(x, 0) + ca.log(1 + ca.exp(-ca.fabs(x))),
}
_SHAPING: Mapping[str, Callable[[Any, _OnnxNode], Any]] = {
    "Flatten": lambda a, node: a.reshape(math.prod(a.shape[: node.attributes.get("axis", 1)]), -1),
    "Gather": lambda a, node: a.take(
        node.setting(1, "").astype(int), node.attributes.get("axis", 0)
    ),
    "Identity": lambda a, _node: a,
    "Reshape": lambda a, node: a.reshape(
        [size or a.shape[axis] for axis, size in enumerate(node.integers(1, "shape"))]
    ),
    "Slice": _slice,
    "Squeeze": lambda a, node: a.squeeze(node.integers(1, "axes")),
    "Transpose": lambda a, node: a.transpose(node.attributes.get("perm")),
    "Unsqueeze": lambda a, node: np.expand_dims(a, node.integers(1, "axes")),
}
_PRODUCTS = ("Gemm", "MatMul")
_OPERATORS: Mapping[str, Callable[[_OnnxNode], _Tensor]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{name: _on_places(function) for name, function in _SHAPING.items()},
    "BatchNormalization": _batch_normalisation,
    "Cast": _cast,
    "Clip": _on_scalars(_clip),
    "Concat": _concat,
    "Constant": _constant,
    "Elu": _on_scalars(_elu),
    "Gemm": _gemm,
    "LeakyRelu": _on_scalars(_leaky_relu),
    "MatMul": lambda node: _product(*node.inputs),
    "Shape": lambda node: _Tensor.constant(
        node.inputs[0].places.shape[node.attributes.get("start") : node.attributes.get("end")]
    ),
}
