"""A network as ONNX: the form in which it is stored, and run where no derivative is needed."""

from __future__ import annotations

import os

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.onnx_graph import Graph


def to_onnx(network: Network) -> bytes:
    """Return a float64 graph from rows of `features` to `output` and the last `hidden` layer."""
    network = network.folded()
    graph, source, last = Graph(), "features", len(network.layers) - 1
    for i, (weights, biases) in enumerate(network.layers):
        layer = graph.constant(weights, f"weights_{i}"), graph.constant(biases, f"biases_{i}")
        total = graph.node("Gemm", source, *layer, name="output" if i == last else f"sum_{i}")
        if i < last:
            source = graph.node("Tanh", total, name="hidden" if i == last - 1 else f"hidden_{i}")
    (features, _), (hidden, outputs) = network.layers[0][0].shape, network.layers[-1][0].shape
    return graph.file({"features": features}, {"output": outputs, "hidden": hidden})


def from_onnx(data: bytes) -> Network:
    """Read what `to_onnx` wrote. Any other graph is a ValueError, and is never run."""
    try:
        graph = onnx.load_model_from_string(data).graph
    except DecodeError:
        raise ValueError("it is no ONNX file") from None
    # Only the bytes in the file are read: a tensor may name other files to load.
    arrays = [np.frombuffer(t.raw_data, "<f8").reshape(tuple(t.dims)) for t in graph.initializer]
    if len(arrays) < 4 or len(arrays) % 2 or any(array.ndim != 2 for array in arrays):
        raise ValueError("it holds no layers of a tanh network")
    network = Network.of(list(zip(arrays[::2], arrays[1::2], strict=True)))
    width = len(arrays[0])
    for weights, biases in network.layers:
        if len(weights) != width or biases.shape != (1, weights.shape[1]):
            raise ValueError("its layers do not fit together")
        width = weights.shape[1]
    if list(graph.node) != list(onnx.load_model_from_string(to_onnx(network)).graph.node):
        raise ValueError("its graph is not a plain tanh network")
    if not np.isfinite(network.weights).all():
        raise ValueError("a weight is not finite")
    return network


class Session:
    """Runs a network through onnxruntime, on the calling thread."""

    def __init__(self, network: Network) -> None:
        # Its wheels report usage to their maker, unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # 1.12, the last for Humble's NumPy, would fuse Gemm and Tanh into a float32-only kernel.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        self._session = onnxruntime.InferenceSession(
            to_onnx(network), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, features: Array) -> tuple[Array, Array]:
        """Return the output and the last hidden layer, for each row of `features`."""
        output, hidden = self._session.run(["output", "hidden"], {"features": features})
        return output, hidden
