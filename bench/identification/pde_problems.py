"""Fields with known parameters: two custom PDEs in closed form, and the templates' examples."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ferro_learn_ros.templates.machines import Example, template


def cole_hopf(time, x, viscosity: float) -> np.ndarray:
    """Burgers' equation from u = -sin(πx), by Gauss-Hermite quadrature of its closed form."""
    nodes, weights = np.polynomial.hermite.hermgauss(80)
    source = x[:, None] - np.sqrt(4 * viscosity * time)[:, None] * nodes
    heat = weights * np.exp(-np.cos(np.pi * source) / (2 * np.pi * viscosity))
    return -np.sum(np.sin(np.pi * source) * heat, axis=1) / heat.sum(axis=1)


def burgers(seed: int, samples: int = 2000) -> Example:
    """A front that steepens, with known walls and start."""
    rng = np.random.default_rng(seed)
    time, x = rng.uniform(0, 1, samples), rng.uniform(-1, 1, samples)
    file = {
        "states": ["u"],
        "coordinates": {"t": [0, 1], "x": [-1, 1]},
        "parameters": {"nu": {"bounds": [0, 0.3]}},
        "equations": {"u": "-u*u_x + nu*u_xx"},
        "boundary": {"x": {"lower": ["u"], "upper": ["u"]}, "t": {"lower": ["u + sin(pi*x)"]}},
    }
    u = rng.normal(cole_hopf(time, x, 0.05), 0.01)
    return Example(file, {"time": time, "x": x, "u": u}, {"nu": 0.05})


def wave(seed: int) -> Example:
    """A string's first two modes from an unknown start, seen by five sensors."""
    rng, speed = np.random.default_rng(seed), 1.3
    time, x = (each.ravel() for each in np.meshgrid(np.linspace(0, 1.5, 151), np.arange(1, 6) / 6))
    u = np.sin(np.pi * x) * np.cos(np.pi * speed * time)
    u += 0.4 * np.sin(2 * np.pi * x) * np.sin(2 * np.pi * speed * time + 1)
    file = {
        "states": ["u"],
        "coordinates": {"x": [0, 1]},
        "parameters": {"c": {"bounds": [0.2, 4]}},
        "constraints": ["u_tt - c**2 * u_xx"],
        "boundary": {"x": {"lower": ["u"], "upper": ["u"]}},
    }
    return Example(file, {"time": time, "x": x, "u": rng.normal(u, 0.01)}, {"c": speed})


EXAMPLES = {"burgers": burgers, "wave": wave} | {
    name: template(name).example
    for name in ("navier_stokes", "cosserat_static", "cosserat_dynamic")
}


def write_log(example: Example, path: Path) -> Path:
    """Write an example's log as CSV."""
    rows = np.column_stack(list(example.log.values()))
    np.savetxt(path, rows, "%.10g", ",", header=",".join(example.log), comments="")
    return path


def train_operator(path: Path, flows: int = 300, units: int = 300) -> Path:
    """Train a small operator on simulated Burgers flows of many shapes and viscosities.

    It has one hidden layer of random features, and predicts the change over the lead time.
    """
    rng, cells, frames = np.random.default_rng(0), 64, 11
    x = (np.arange(cells) + 0.5) * 2 / cells - 1
    amplitudes = rng.uniform([-1.3, -0.3, -0.15], [-0.5, 0.3, 0.15], (flows, 3))
    u = first = amplitudes @ np.sin(np.pi * np.outer([1, 2, 3], x))
    viscosity, step, inputs, changes = rng.uniform(0.03, 0.12, (flows, 1)), 2 / cells, [], []
    for time in np.linspace(0, 1, frames):
        inputs.append(np.c_[first, np.full(flows, time)])
        changes.append(u - first)
        for _ in range(50):
            walled = np.c_[-u[:, :1], u, -u[:, -1:]]
            carried = (walled[:, 2:] ** 2 - walled[:, :-2] ** 2) / (4 * step)
            u = u + (viscosity * np.diff(walled, 2) / step**2 - carried) / (50 * (frames - 1))
    inputs, changes = np.concatenate(inputs), np.concatenate(changes)
    inner = rng.normal(size=(cells + 1, units)) * np.append(np.full(cells, 0.15), 2)[:, None]
    bias = rng.normal(0, 0.7, units) - inputs.mean(axis=0) @ inner
    hidden = np.tanh(inputs @ inner + bias)
    outer = np.linalg.solve(hidden.T @ hidden + 0.1 * np.eye(units), hidden.T @ changes)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        operator (float[1, 1, 64] field, float[1] time) => (float[1, 1, 64] later) {
            row = Flatten(field)
            lead = Flatten(time)
            both = Concat<axis = 1>(row, lead)
            sums = Gemm(both, inner, bias)
            hidden = Tanh(sums)
            change = MatMul(hidden, outer)
            later = Add(field, change)
        }""")
    for name, array in {"inner": inner, "bias": bias, "outer": outer}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, path)
    return path
