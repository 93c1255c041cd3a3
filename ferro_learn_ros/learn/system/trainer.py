"""The two stages in which any learner trains on a system's logs: on rates, and on rollouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Mask
from ferro_learn_ros.learn.result import DivergedError, Job
from ferro_learn_ros.learn.system.problems import RungeKuttaStepper, rate_problem, rollout_problem
from ferro_learn_ros.learn.system.tracks import MOST_STEPS, Track, TrackSet
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained, minimise
from ferro_learn_ros.learn.training.rollouts import RolloutProblem
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.solve.comparison import compare

MOST_WEIGHTS = 3000
"""A Gauss-Newton step grows with their cube."""
LONG = 8
"""Periods in a long window."""
_WORK = 2.5e8
"""Operations an iteration: under half a second. Work is counted, not timed, so that fits repeat."""
_FEWEST_STEPS = 1200
"""A large model still sees this many, and gets fewer iterations."""
_LONGEST_PERIOD, _SHORTEST_WINDOW = 60, 5
"""Steps."""
MOST_MISFIT = 0.5
"""Windows are too long to learn on if a tenth of them first err by this share of the spread."""
_SPLINE_EFFECT, _TRIAL_ITERATIONS, _SPLINE_GAIN = 0.5, 4, 0.1
"""A spline through the inputs is tried if it moves the rollouts by this share of their error. It
is kept if so many iterations remove this share of the error."""


@dataclass(frozen=True)
class Learned:
    """What a learner gives back, before it is validated."""

    part: Part
    details: Mapping[str, Any] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    step_angle: float = 0.2
    """Radians of the fastest motion in one step. Runge-Kutta then loses 0.003% of energy a turn."""
    finish: Callable[[Trainer], Learned] | None = None
    """Goes on training, on the held-out data too."""


class Trainer:
    """The training data, and the equations with their fitted values."""

    def __init__(self, machine: Machine, values: Array, motion: TrackSet, job: Job) -> None:
        self.machine, self.values, self.motion, self.job = machine, values, motion, job
        self.misfits: dict[str, Array] = {}
        """Each stage's, after each iteration."""
        self.cubic = False
        """Whether the inputs follow a spline between their samples."""
        self._period = min(math.ceil(motion.period / motion.step), _LONGEST_PERIOD)
        self.follows = False
        """Whether the model could follow the last stage's windows for as long as was asked."""
        self._moves_states = not motion.is_whole
        if self._moves_states:  # In the windows that training sees, and so no others may be left.
            self.motion = replace(motion, tracks=self._windows(LONG * self._period, MOST_STEPS))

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
        tracks, width = self.motion.tracks, round(self.motion.smoothing / self.motion.step)
        if sum(map(len, tracks)) > (most := _most_steps(rates)):
            tracks = self._windows(max(8 * width, 8), most)
        loop = minimise_sparsely if sparse else partial(minimise, free=free)
        problem = rate_problem(rates, tracks, learned, width)
        return self._train("Matching rates", partial(loop, problem, weights), rates, iterations)

    def match_rollouts(
        self,
        rates: ca.Function,
        start: Trained,
        iterations: int,
        *,
        periods: int = 1,
        most_misfit: float = MOST_MISFIT,
        try_spline: bool = False,
        free: Mask | None = None,
        sparse: bool = False,
        stage: str = "Matching trajectories",
    ) -> Trained:
        """Train it further, through the integrator.

        Windows last so many periods, or less where the model cannot yet follow so long, as on a
        machine that only feedback keeps upright.
        """
        motion, length = self.motion, periods * self._period
        stepper = self._stepper(rates)
        while True:
            windows = self._windows(length, _most_steps(rates))
            problem = rollout_problem(stepper, windows, motion.spread, cubic=self.cubic)
            misfits = problem.misfits(problem.unknowns(start.weights))
            worst = max(np.sort(misfits)[len(misfits) * 9 // 10], misfits.max() / 4)
            if worst < most_misfit + 2 * motion.noise or length <= _SHORTEST_WINDOW:
                break
            length = max(round(min(length, max(map(len, windows))) / 1.5), _SHORTEST_WINDOW)
        if not np.isfinite(worst):
            raise DivergedError
        self.follows = length == periods * self._period

        # Over many periods the errors are mostly the model's, which the evidence takes for noise.
        dense = partial(minimise, free=free, decay=start.decay, adapt_decay=periods == 1)
        loop = minimise_sparsely if sparse else dense
        first = problem.unknowns(start.weights)
        trained = self._train(stage, partial(loop, problem, first), rates, iterations)
        if try_spline:
            other = rollout_problem(stepper, windows, motion.spread, cubic=True)
            if better := _retrained(
                problem, other, trained, trained.weights != 0 if sparse else free
            ):
                self.cubic, problem, trained = True, other, better
        if self._moves_states:
            paths, batch = problem.rollout(trained.unknowns).swapaxes(0, 1), Batch(rates)
            for window, path in zip(windows, paths, strict=True):
                window.follow(path, lambda x, u: batch(x, u, trained.weights)[0])
        return trained

    def _stepper(self, rates: ca.Function) -> RungeKuttaStepper:
        x, u, _ = self.machine.symbols()
        columns = self.machine.measure(x, u, self.values)[list(self.motion.indirect), 0]
        return RungeKuttaStepper(rates, ca.Function("outputs", [x, u], [columns]))

    def _train(
        self, stage: str, loop: Callable[..., Trained], rates: ca.Function, iterations: int
    ) -> Trained:
        share = np.clip(_affordable(rates) / _FEWEST_STEPS, 0.3, 1)
        trained = loop(math.ceil(iterations * share), progress=partial(self.job.progress, stage))
        self.misfits[stage] = np.append(self.misfits.get(stage, []), trained.misfits)
        return trained

    def _windows(self, length: int, most: int) -> list[Track]:
        """Cut the tracks into windows, and keep about `most` steps of them, from all over."""
        windows = [piece for track in self.motion.tracks for piece in track.pieces(length)]
        count = min(len(windows), math.ceil(len(windows) * most / sum(map(len, windows))))
        # A model is least sure at the edge of its data, so a part goes to the farthest windows.
        states = self.motion.joined("states")
        centre, spread = states.mean(axis=0), self.motion.spread[: states.shape[1]]
        reach = [np.max(np.sum(((w.states - centre) / spread) ** 2, axis=1)) for w in windows]
        order = np.argsort(reach)
        farthest, rest = order[len(order) - count // 4 :], np.sort(order[: len(order) - count // 4])
        spaced = rest[np.linspace(0, len(rest) - 1, count - len(farthest)).round().astype(int)]
        return [windows[i] for i in sorted([*farthest, *spaced])]


def check_size(approximator: Approximator) -> None:
    """Refuse a model that would take very long to train."""
    if (size := len(approximator.weights)) > MOST_WEIGHTS:
        raise InputError(
            f"learning: the model would have {size} weights, and the most is {MOST_WEIGHTS}. "
            "Make it smaller, or list fewer features or learned states."
        )


def _retrained(
    problem: RolloutProblem, other: RolloutProblem, trained: Trained, free: Mask | None
) -> Trained | None:
    """Return a few more iterations on the `other` problem, if that is fitted clearly better."""
    moved = problem.errors(trained.unknowns) - other.errors(trained.unknowns)
    if not np.linalg.norm(moved) > _SPLINE_EFFECT * np.linalg.norm(
        problem.errors(trained.unknowns)
    ):
        return None
    with suppress(DivergedError):
        tried = minimise(other, trained.unknowns, _TRIAL_ITERATIONS, free=free, decay=trained.decay)
        if compare((tried.last.misfit, trained.last.misfit), _SPLINE_GAIN).better:
            return tried
    return None


def _affordable(rates: ca.Function) -> float:
    """Return the steps that one iteration can take: a rollout, a Jacobian and its square."""
    states, weights = rates.numel_in(0), rates.numel_in(2)
    # BLAS does about 25 of its operations in the time of one of CasADi's.
    return float(_WORK / (rates.n_instructions() * (4 + 1.5 * states) + states * weights**2 / 25))


def _most_steps(rates: ca.Function) -> int:
    return int(np.clip(_affordable(rates), _FEWEST_STEPS, MOST_STEPS))
