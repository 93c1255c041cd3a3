"""A batch of exported models as one Gymnasium environment, for reinforcement learning.

Each copy has its own parameters, drawn from the fit's uncertainty:

    for seed in 0 1 2 3; do ferro-learn export model --to onnx --draw $seed --out $seed.onnx; done
    python examples/gym_batch.py 0.onnx 1.onnx 2.onnx 3.onnx
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit


class Regulate(gymnasium.Env):
    """Bring the state to zero, with inputs of at most 1."""

    def __init__(self, path: str) -> None:
        self._model = onnxruntime.InferenceSession(path)
        states, inputs = (each.shape[1] for each in self._model.get_inputs())
        self.observation_space = Box(-np.inf, np.inf, (states,), np.float64)
        self.action_space = Box(-1.0, 1.0, (inputs,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed, options=options)
        self._state = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self._state, {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        feed = {"state": self._state[None], "input": action[None]}
        self._state = self._model.run(["next_state"], feed)[0][0]
        return self._state, -float(self._state @ self._state), False, False, {}


def batch(paths: Sequence[str], steps: int = 200) -> gymnasium.vector.VectorEnv:
    """Return one environment that steps every model."""
    makers = [partial(lambda path: TimeLimit(Regulate(path), steps), path) for path in paths]
    return gymnasium.vector.SyncVectorEnv(makers)


if __name__ == "__main__":
    environment = batch(sys.argv[1:])
    environment.reset(seed=0)
    returns = sum(environment.step(environment.action_space.sample())[1] for _ in range(200))
    sys.stdout.write(f"Return of random actions, by model: {returns}\n")
