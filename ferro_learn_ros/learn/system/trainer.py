"""The two stages in which any learner trains on a system's logs: on rates, and on rollouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.matching import TrajectoryProblem, rate_problem
from ferro_learn_ros.learn.system.tracks import MOST_STEPS, Motion, Track
from ferro_learn_ros.learn.training.loop import DivergedError, Mask, Trained, minimise
from ferro_learn_ros.learn.training.regression import RowProblem
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.machine import Machine

MOST_WEIGHTS = 3000
"""A Gauss-Newton step grows with their cube."""
_WORK = 2.5e8
"""Operations an iteration: under half a second. Work is counted, not timed, so that fits repeat."""
_FEWEST_STEPS = 1200
"""A large model still sees this many, and gets fewer iterations."""
_LONGEST_WINDOW, _SHORTEST_WINDOW = 60, 5
"""Steps."""
_ASTRAY = 0.5
"""A window whose first rollout errs by this share of the states' spread is too long to learn on."""


@dataclass(frozen=True)
class Learned:
    """What a learner gives back, before it is judged."""

    part: Part
    details: Mapping[str, Any] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    step_angle: float = 0.2
    """Radians of the fastest motion in one step. Runge-Kutta then loses 0.003% of energy a turn."""


@dataclass(frozen=True)
class Trainer:
    """The training data, and the equations with their fitted values."""

    machine: Machine
    values: Array
    motion: Motion
    job: Job
    misfits: dict[str, Array] = field(default_factory=dict)
    """Each stage's, after each iteration."""

    def match_rates(
        self,
        rates: ca.Function,
        learned: Sequence[int],
        weights: Array,
        iterations: int,
        *,
        free: Mask | None = None,
        sparse: bool = False,
    ) -> Trained:
        """Train (state, input, weights) -> rate on the rates of the learned states."""
        loop = minimise_sparsely if sparse else partial(minimise, free=free)
        problem = self._rate_problem(rates, learned)
        return self._train("Matching rates", partial(loop, problem, weights), rates, iterations)

    def match_rollouts(
        self,
        rates: ca.Function,
        start: Trained,
        iterations: int,
        *,
        free: Mask | None = None,
        sparse: bool = False,
        stage: str = "Matching trajectories",
    ) -> Trained:
        """Train it further, through the integrator."""
        loop = minimise_sparsely if sparse else partial(minimise, free=free, decay=start.decay)
        problem, unknowns = self._trajectory_problem(rates, start.weights)
        return self._train(stage, partial(loop, problem, unknowns), rates, iterations)

    def _train(
        self, stage: str, loop: Callable[..., Trained], rates: ca.Function, iterations: int
    ) -> Trained:
        share = np.clip(_affordable(rates) / _FEWEST_STEPS, 0.3, 1)
        trained = loop(math.ceil(iterations * share), progress=partial(self.job.progress, stage))
        self.misfits[stage] = trained.misfits
        return trained

    def _rate_problem(self, rates: ca.Function, learned: Sequence[int]) -> RowProblem:
        """Return the problem of matching rates, which needs no good start."""
        motion = self.motion
        width = round(motion.smoothing / motion.step)
        tracks = motion.tracks
        if sum(map(len, tracks)) > (most := _most_steps(rates)):
            tracks = _thinned(self._windows(max(8 * width, 8)), most)
        return rate_problem(rates, tracks, learned, width)

    def _trajectory_problem(
        self, rates: ca.Function, weights: Array
    ) -> tuple[TrajectoryProblem, Array]:
        """Return the problem of matching trajectories, and its first unknowns.

        Windows last a period, or less where the model cannot yet follow so long, as on a machine
        that only feedback keeps upright.
        """
        motion = self.motion
        length = min(math.ceil(motion.period / motion.step), _LONGEST_WINDOW)
        while True:
            windows = _thinned(self._windows(length), _most_steps(rates))
            problem = TrajectoryProblem(rates, windows, motion.spread)
            unknowns = np.concatenate([weights, problem.starts])
            worst = problem.misfits(unknowns).max()
            if worst < _ASTRAY + 2 * motion.noise:
                return problem, unknowns
            if length <= _SHORTEST_WINDOW:
                if not np.isfinite(worst):
                    raise DivergedError
                return problem, unknowns
            length = max(round(length / 1.5), _SHORTEST_WINDOW)

    def _windows(self, length: int) -> list[Track]:
        return [piece for track in self.motion.tracks for piece in track.pieces(length)]


def check_size(approximator: Approximator) -> None:
    """Refuse a model that would take very long to train."""
    if (size := len(approximator.weights)) > MOST_WEIGHTS:
        raise InputError(
            f"learning: the model would have {size} weights, and the most is {MOST_WEIGHTS}. "
            "Make it smaller, or list fewer features or learned states."
        )


def _affordable(rates: ca.Function) -> float:
    """Return the steps that one iteration can take: a rollout, a Jacobian and its square."""
    states, weights = rates.numel_in(0), rates.numel_in(2)
    # BLAS does about 25 of its operations in the time of one of CasADi's.
    return float(_WORK / (rates.n_instructions() * (4 + 1.5 * states) + states * weights**2 / 25))


def _most_steps(rates: ca.Function) -> int:
    return int(np.clip(_affordable(rates), _FEWEST_STEPS, MOST_STEPS))


def _thinned(windows: list[Track], most: int) -> list[Track]:
    count = min(len(windows), math.ceil(len(windows) * most / sum(map(len, windows))))
    return [windows[i] for i in np.linspace(0, len(windows) - 1, count).round().astype(int)]
