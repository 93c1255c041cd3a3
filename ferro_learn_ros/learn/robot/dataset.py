"""A robot's driving as a residual's dataset. The physics and the residual are fitted in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import seconds
from ferro_learn_ros.calibrate.residual_targets import ResidualMeter
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.dataset import Dataset, Function, Iterations
from ferro_learn_ros.learn.result import DivergedError
from ferro_learn_ros.learn.robot.physics_fit import Physics, calibrate, cross_check
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.robot.residual_regression import regress
from ferro_learn_ros.learn.robot.rollout_training import DrivingRollouts
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained, minimise
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Approximator, Scales, magnitude
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store.robot import clipped_part, residual_part

_ROUNDS = 3
"""Of training, with a calibration between. More only let the two trade what they share."""
_RATE_ITERATIONS, _ROLLOUT_ITERATIONS = 20, 16
"""At most, in a round. Driving is noisy, and more only fit its noise."""
_ROLLOUT_DECAY = 3.0
_TORQUE_HORIZON, _TWIST_HORIZON = 1, 2
"""s that are predicted. Under torques errors keep growing; a base shows its gain only late."""
_MOST_SEGMENTS, _RUN = 2000, 20
"""Longer logs are thinned: 400 weights need no more, and the fit stays quick. What is left comes
in runs, as the regression averages over neighbours."""
_SHARE_OF_SHIFT, _SHARE_OF_VALUE = 0.25, 0.1
"""A residual can stand in for part of a parameter. The lesser of these widens its interval."""
_HEADROOM, _LEAST_BOUND = 1.25, 0.01
"""A graph is cut off at this multiple of its largest output on the logs, plus these m/s²."""

Outputs = Callable[[Array], Array]
"""Rows of features -> rows of a residual's outputs."""


class RobotDataset(Dataset):
    """It adds the robot's features, its mirror symmetry, and that a residual is zero at rest."""

    _added: Array
    """What the residual adds in each interval of each segment that is used."""

    def __init__(
        self, logs: ReplayedLogs, meter: ResidualMeter, driving: Sequence[Segment]
    ) -> None:
        self._meter, self._progress, self.seed = meter, logs.progress, logs.seed
        self._vehicle, self._torque = meter.base.vehicle, meter.base.takes_torque
        self._use(driving)
        self._corrected = self._few
        # A velocity base keeps the response that all of the driving gave: nothing in it looks
        # like a mass, and having seen the held-out part can only favour the physics.
        self.physics = calibrate(self._vehicle, self._few) if self._torque else logs.physics
        self.physics_alone = self.physics

        rows = self._features[self._usable].mean(axis=1)
        both = np.vstack([rows, rows @ meter.mirror[0]])
        self.names, self.outputs = meter.names, meter.outputs
        self.features = np.vstack([both, both[:1] * meter.resting])
        self.scales = Scales(np.zeros(both.shape[1]), magnitude(both), meter.scale)
        self.zero_at_rest = np.flatnonzero(meter.resting == 0).tolist()

    def fit(self, start: Function, iterations: Iterations) -> Function:
        # On a velocity base, noise in a twist would pass for a quicker response within a segment.
        # Under torque, rollouts are slow, and only a network gains by them.
        self._rollouts = not self._torque or (isinstance(start, Network) and iterations[1] > 0)
        function, rounds = start, _ROUNDS if self._torque else 0
        stages = rounds + self._rollouts

        def progress(stage: int) -> Callable[[float], None]:
            return lambda share: self._progress((stage + share) / stages)

        for stage in range(rounds):
            # The last residual must explain all that the last calibration left.
            function = self._regressed(function, progress(stage), spare=stage < rounds - 1)
            if stage < rounds - 1:
                self.calibrate_with(function)
        return self._matched(function, progress(rounds)) if self._rollouts else function

    def match_rates(self, start: Approximator, iterations: int) -> Trained:
        return regress(start, self._meter, *self._examples(), iterations, spare=False)

    def finish(self, function: Function, driving: Sequence[Segment]) -> Function:
        """Repeat the last stage of `fit` on more driving. The physics stay."""
        self._use(driving)
        if self._rollouts:
            return self._matched(function, self._progress)
        self._added = self._outputs(function).reshape(self._added.shape)
        return self._regressed(function, self._progress, spare=False)

    def calibrate_with(self, residual: Outputs) -> Physics:
        """Fit the physics anew beside a residual, and return them."""
        if self._torque:
            self._added = self._outputs(residual).reshape(self._added.shape)
            self._corrected = [
                self._meter.corrected(segment, added, self._values(segment))
                for segment, added in zip(self._few, self._added, strict=True)
            ]
            self.physics = calibrate(self._vehicle, self._corrected)
        return self.physics

    def widened_physics(self) -> Physics:
        """Return the physics that go with the residual, with intervals that allow for it."""
        if not self._torque:
            return self.physics
        stds = {
            name: min(
                _SHARE_OF_SHIFT * abs(each.value - self.physics_alone.estimates[name].value),
                _SHARE_OF_VALUE * each.value,
            )
            for name, each in self.physics.estimates.items()
        }
        return cross_check(self._vehicle, self._corrected, self.physics).widened(stds)

    def part(self, learner: str, function: Approximator) -> Part:
        """Return what the bundle holds."""
        if isinstance(function, Network):
            return residual_part(function, learner)
        return clipped_part(learner, function.graph(), self.bound(function))

    def bound(self, residual: Outputs) -> Array:
        """Return the size at which each of a residual's outputs is cut off."""
        largest: Array = np.abs(self._outputs(residual)).max(axis=0)
        return _HEADROOM * largest + _LEAST_BOUND * self._meter.scale

    def _use(self, driving: Sequence[Segment]) -> None:
        meter, every = self._meter, math.ceil(len(driving) / _MOST_SEGMENTS)
        self._driving = driving
        self._few = few = [each for i, each in enumerate(driving) if i // _RUN % every == 0]
        self._usable = [i for i, each in enumerate(few) if meter.is_usable(each)]
        self._features = np.nan_to_num([meter.features(each) for each in few])
        self._added = np.zeros((len(few), POINTS - 1, len(meter.scale)))

    def _examples(self) -> tuple[Array, Array]:
        """Return rows of features, and of the outputs that would have explained the driving."""
        missed = [
            self._meter.missed(self._few[i], self._added[i], self._values(self._few[i]))
            for i in self._usable
        ]
        features, added = (
            each[self._usable].mean(axis=1) for each in (self._features, self._added)
        )
        return features, added + missed

    def _regressed(
        self, function: Function, progress: Callable[[float], None], *, spare: bool
    ) -> Function:
        examples = self._examples()
        trained = regress(function, self._meter, *examples, _RATE_ITERATIONS, progress, spare=spare)
        return function.with_weights(trained.unknowns[: len(function.weights)])

    def _matched(self, function: Function, progress: Callable[[float], None]) -> Function:
        pieces = usable_pieces(self._meter, self._driving)
        if not self._torque:  # Overlapping pieces give each change of command another start.
            pieces += _straddling(pieces)
        values = self._vehicle.system.values(self.physics.guesses)
        problem = DrivingRollouts(function, self._meter, pieces, values)
        loop = minimise_sparsely if function.sparse else partial(minimise, decay=_ROLLOUT_DECAY)
        trained = loop(problem, function.weights, _ROLLOUT_ITERATIONS, progress=progress)
        return function.with_weights(trained.unknowns)

    def _values(self, segment: Segment) -> Array:
        return self._vehicle.system.values({**self.physics.guesses, "wheel_radius": segment.radius})

    def _outputs(self, residual: Outputs) -> Array:
        outputs = residual(self._features.reshape(-1, self._features.shape[-1]))
        if not np.isfinite(outputs).all():
            raise DivergedError
        return outputs


def horizon_of(meter: ResidualMeter) -> int:
    """Return the seconds over which this base is predicted, in training and in validation."""
    return _TORQUE_HORIZON if meter.base.takes_torque else _TWIST_HORIZON


def usable_pieces(meter: ResidualMeter, driving: Sequence[Segment]) -> list[list[Segment]]:
    """Return unbroken pieces of a horizon each, with known commands, that are mostly usable."""
    return [
        piece
        for piece in seconds(driving, horizon_of(meter))
        if not any(np.isnan(each.inputs).any() for each in piece)
        and sum(map(meter.is_usable, piece)) > len(piece) / 2
    ]


def _straddling(pieces: Sequence[list[Segment]]) -> list[list[Segment]]:
    """Return the second half of each piece with the first half of the next, where they join."""
    return [
        [*one[len(one) // 2 :], *other[: len(one) // 2]]
        for one, other in pairwise(pieces)
        if other[0].follows
        and math.isclose(one[-1].time, other[0].time - other[0].duration, rel_tol=0, abs_tol=1e-3)
    ]
