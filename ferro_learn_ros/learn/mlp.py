"""Trains a small tanh network on what the physics miss. Needs the `learn` extra."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.network import Layer, Network, forward

_HIDDEN = (16, 16)
"""The MPC differentiates the network at every step; 2×32 would double its time."""
_STEPS, _BATCH, _LEARNING_RATE = 2000, 256, 0.01
_NOISE = 0.05
"""m/s². Larger errors count only linearly, because real logs have outliers."""
_WEIGHT_DECAY = 1e-3
"""Keeps the network smooth where the log has no data, for the MPC explores there."""
_MIRRORED_WEIGHT = 0.3
"""A robot is nearly symmetric: its mirror image fills the gaps, and real data outvote it."""
_REST_WEIGHT = 1.0
"""Being zero at rest counts as much as the data."""

# The features are (vx, yaw rate, left torque, right torque), and the output is (left, right).
_MIRROR_FEATURES = np.array([[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]], float)
_DRIVE_TURN = np.array([[0.5, -0.5], [0.5, 0.5]])
_AT_REST = np.array([0.0, 0.0, 1.0, 1.0])


def train(features: Array, torques: Array, scale: float, seed: int, *, spare: bool) -> Network:
    """Fit rows of `features` to rows of `torques`, of which `scale` makes 1 m/s².

    A wrong mass looks like a torque in proportion to the commanded one, and so does a weak motor.
    To tell them apart, the network is held to zero at rest, whatever the command. With `spare`,
    one gain on all torque is fitted beside it and thrown away, which leaves it to the calibrator.
    """
    both = np.concatenate([features, features @ _MIRROR_FEATURES])
    spread = np.maximum(np.sqrt(np.mean(both**2, axis=0)), 1e-6)
    rng = np.random.default_rng(seed)
    widths = (features.shape[-1], *_HIDDEN, 2)
    layers = [
        (rng.normal(0, 0.5 / np.sqrt(a), (a, b)), np.zeros((1, b))) for a, b in pairwise(widths)
    ]
    batches = rng.integers(len(features), size=(_STEPS, _BATCH))
    data = (features / spread, features[:, 2:] / scale, torques / scale)
    fitted = _descend(layers, data, batches, float(spare))

    first, *middle, last = ((np.array(w, float), np.array(b, float)) for w, b in fitted)
    first = (first[0] / spread[:, None], first[1])
    return Network((first, *middle, (last[0] * scale, last[1] * scale)))


@jax.jit
def _descend(layers: list[Layer], data: tuple[Any, ...], batches: Any, spare: float) -> Any:
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def step(carry: Any, batch: Any) -> tuple[Any, None]:
        unknowns, state = carry
        gradient = jax.grad(_loss)(unknowns, spare, *(rows[batch] for rows in data))
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(unknowns, updates), state), None

    unknowns = (layers, jnp.zeros(2))
    (unknowns, _), _ = jax.lax.scan(step, (unknowns, optimiser.init(unknowns)), batches)
    return unknowns[0]


def _loss(unknowns: Any, spare: float, features: Any, commanded: Any, targets: Any) -> Any:
    layers, log_gains = unknowns
    network = partial(forward, jnp, layers)
    gains = jnp.exp(spare * log_gains)

    def penalty(errors: Any) -> Any:
        return optax.huber_loss(errors / _NOISE).mean()

    def misfit(added: Any) -> Any:
        return penalty(
            (commanded + added) @ _DRIVE_TURN * gains - (commanded + targets) @ _DRIVE_TURN
        )

    return (
        misfit(network(features))
        + _MIRRORED_WEIGHT * misfit(network(features @ _MIRROR_FEATURES)[:, ::-1])
        + _REST_WEIGHT * penalty(network(features * _AT_REST) @ _DRIVE_TURN)
        + _WEIGHT_DECAY * sum(jnp.sum(weights**2) for weights, _ in layers)
    )
