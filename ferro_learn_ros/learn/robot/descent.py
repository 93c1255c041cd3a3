"""Adam, for the networks on textures: thousands of weights are too many for Gauss-Newton steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training import DivergedError
from ferro_learn_ros.model.approximators import TanhNetwork

_STEPS, _BATCH, _LEARNING_RATE = 1200, 128, 0.01


def descend(
    start: TanhNetwork,
    loss: Callable[[Any, Any], Any],
    data: Sequence[Array],
    decay: float,
    seed: int,
    chances: Array | None = None,
) -> TanhNetwork:
    """Minimise the mean `loss(outputs, targets)` on (features, targets), drawn by `chances`."""
    rng = np.random.default_rng(seed)
    batches = rng.choice(len(data[0]), (_STEPS, _BATCH), p=chances)
    optimiser = optax.adam(optax.linear_schedule(_LEARNING_RATE, 0.0, _STEPS), b2=0.99)

    def cost(arrays: Any, features: Any, targets: Any) -> Any:
        outputs = start.forward(jax.numpy, arrays, features)
        return loss(outputs, targets).mean() + decay * sum((w**2).sum() for w in arrays[::2])

    @jax.jit
    def run(arrays: Any, data: Any, batches: Any) -> Any:
        def step(carry: Any, batch: Any) -> tuple[Any, None]:
            arrays, state = carry
            gradient = jax.grad(cost)(arrays, *(rows[batch] for rows in data))
            updates, state = optimiser.update(gradient, state)
            return (optax.apply_updates(arrays, updates), state), None

        return jax.lax.scan(step, (arrays, optimiser.init(arrays)), batches)[0][0]

    arrays = run(start.arrays, tuple(data), batches)
    weights = np.concatenate([np.asarray(each, float).ravel() for each in arrays])
    if not np.isfinite(weights).all():
        raise DivergedError
    return start.with_weights(weights)
