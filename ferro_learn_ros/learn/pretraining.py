"""Trains the network that reads parameters off a window, on machines simulated over their bounds.

It takes a second or two, in NumPy alone.
"""

from __future__ import annotations

import math
from itertools import pairwise

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate.machine.parameter_network import (
    BINS,
    Features,
    Pretrained,
    Span,
)
from ferro_learn_ros.calibrate.machine.signal_ranges import Envelope
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.model.onnx_network import to_onnx

_STEPS = 4 * BINS
_MOST_WINDOWS, _FEWEST_WINDOWS = 4000, 200
_OPERATIONS = 3e8
"""That the simulations may take: about a second."""
_ASTRAY = 30.0
"""A simulation that leaves its range by this factor is dropped."""
_HIDDEN = (48, 48)
_UPDATES, _BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 1200, 128, 5e-3, 0.3


def pretrain(machine: Machine, envelope: Envelope, seed: int = 0) -> Pretrained | None:
    """Return the network, or None if too few of the simulated machines stay in their range."""
    rng = np.random.default_rng(seed)
    features = Features(machine, envelope)
    shares, bins = _simulate(machine, envelope, features.made, rng)
    if len(shares) < _FEWEST_WINDOWS / 2:
        return None
    rows, held = features(bins), len(shares) // 10
    network = train(rows[held:], shares[held:], rng)
    misses = forward(np, network.layers, rows[:held]) - shares[:held]
    return Pretrained(to_onnx(network), envelope, np.sqrt(np.mean(misses**2, axis=0)))


def _simulate(
    machine: Machine, envelope: Envelope, made: NDArray[np.intp], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return random parameters, as shares of their span, and a noisy window for each."""
    x, u, p = machine.symbols()
    dt = envelope.window * envelope.period / _STEPS
    results = [machine.system.step(x, u, p, 0, dt), machine.measure(x, u, p)[made.tolist()]]
    step = ca.Function("step", [x, u, p], [ca.densify(each) for each in results])
    affordable = _OPERATIONS / _STEPS / step.n_instructions()
    count = int(np.clip(affordable, _FEWEST_WINDOWS, _MOST_WINDOWS))
    advance = Kernel(step.map(count))

    shares = rng.uniform(size=(count, p.numel()))
    values, vigour = Span(machine).values(shares), rng.uniform(0.3, 1.3, (count, 1))
    states = rng.normal(size=(count, x.numel())) * vigour * envelope.states.spread
    states += envelope.states.centre
    # Each input is noise through two lags, from a sixtieth of a window to a whole one.
    share = np.exp(rng.uniform(math.log(1 / _STEPS), math.log(0.5), (count, u.numel())))
    inner, outer = rng.normal(size=(2, count, u.numel()))
    bins = np.zeros((count, BINS, len(made) + u.numel()))
    with np.errstate(invalid="ignore", over="ignore"):
        for index in range(_STEPS):
            inner += share * (np.sqrt(4 / share) * rng.normal(size=inner.shape) - inner)
            outer += share * (inner - outer)
            inputs = envelope.inputs.centre + vigour * envelope.inputs.spread * outer
            states, seen = (each.reshape(count, -1) for each in advance(states, inputs, values))
            bins[:, index // 4] += np.hstack([seen, inputs]) / 4
        noise = envelope.noise[made] / math.sqrt(4)
        bins[:, :, : len(made)] += noise * rng.normal(size=(count, BINS, len(made)))
        offsets = np.abs(bins[:, :, : len(made)] - envelope.measured.centre[made])
        good = (offsets < _ASTRAY * envelope.measured.spread[made]).all(axis=(1, 2))
    return shares[good], bins[good]


def train(rows: Array, wanted: Array, rng: np.random.Generator, updates: int = _UPDATES) -> Network:
    """Fit a tanh network by Adam. It has too many weights for Gauss-Newton steps to be quick."""
    centre, spread = rows.mean(axis=0), rows.std(axis=0) + 1e-6
    inputs = ((rows - centre) / spread).astype(np.float32)
    usual, size = wanted.mean(axis=0), wanted.std(axis=0) + 1e-6
    targets = ((wanted - usual) / size).astype(np.float32)
    shapes = [(a + 1, b) for a, b in pairwise((rows.shape[1], *_HIDDEN, wanted.shape[1]))]
    weights = np.concatenate([rng.normal(0, 0.7 / math.sqrt(a), a * b) for a, b in shapes])
    weights, ends = weights.astype(np.float32), np.cumsum([a * b for a, b in shapes])[:-1]
    gradient, mean, square = np.zeros((3, len(weights)), np.float32)
    layers, slopes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends), shapes, strict=True)]
        for flat in (weights, gradient)
    )
    for update, batch in enumerate(rng.integers(len(rows), size=(updates, _BATCH)), start=1):
        hidden = [inputs[batch]]
        for layer in layers[:-1]:
            hidden.append(np.tanh(hidden[-1] @ layer[:-1] + layer[-1]))
        back = np.clip(hidden[-1] @ layers[-1][:-1] + layers[-1][-1] - targets[batch], -0.5, 0.5)
        for index in reversed(range(len(layers))):
            slopes[index][:-1], slopes[index][-1] = hidden[index].T @ back, back.sum(axis=0)
            if index:
                back = back @ layers[index][:-1].T * (1 - hidden[index] ** 2)
        mean += 0.1 * (gradient - mean)
        square += max(0.01, 1 / update) * (gradient**2 - square)
        rate = _LEARNING_RATE * (1 + math.cos(math.pi * update / updates)) / 2
        weights -= rate * (mean / (np.sqrt(square) + 1e-8) + _WEIGHT_DECAY * weights)

    first, *middle, last = ((each[:-1].astype(float), each[-1:].astype(float)) for each in layers)
    first = (first[0] / spread[:, None], first[1] - centre / spread @ first[0])
    return Network.of((first, *middle, (last[0] * size, last[1] * size + usual)))
