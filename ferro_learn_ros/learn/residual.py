"""Fits the physics and a network in turn, and scores them on driving that neither has seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.messages import Array, PredictionError
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.forecast import Forecast, distance, seconds
from ferro_learn_ros.estimate.residual import TorqueMeter, corrected, teaches
from ferro_learn_ros.estimate.samples import POINTS, Stretch
from ferro_learn_ros.learn.physics import Physics, calibrate, cross_check
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.onnx_network import Session
from ferro_learn_ros.templates.vehicle import Vehicle

_ROUNDS = 3
"""Of training, with a calibration between. More only let the two trade what they share."""
LEAST_SECONDS = 24
"""Of driving with torque. Fewer leave too few held out to tell a gain from luck."""

_BLOCK, _HELD_EVERY = 2, 4
"""Every fourth block of two seconds is held out, so both parts see all of the log's driving."""
_MOST_STRETCHES = 2000
"""Longer logs are thinned: 400 weights need no more, and the fit stays quick."""
_SHARE_OF_SHIFT, _SHARE_OF_VALUE = 0.25, 0.1
"""A network can stand in for part of a parameter. The lesser of these is added to its doubt."""
_LEAST_GAIN = 0.1
"""The share of the error that a network must remove, to be worth its time in the MPC."""


class DivergedError(ArithmeticError):
    """Training gave numbers that are not finite."""


@dataclass(frozen=True)
class Residual:
    """A network, the physics that go with it, and each held-out second's error."""

    network: Network
    physics: Physics
    errors: list[PredictionError]
    physics_errors: list[PredictionError]
    """Those of the physics alone, calibrated on the same data."""

    @property
    def wins(self) -> bool:
        """Whether it is clearly better overall, and better in most seconds."""
        ours, theirs = (
            np.array([distance(error) for error in errors])
            for errors in (self.errors, self.physics_errors)
        )
        clearly = np.linalg.norm(ours) < (1 - _LEAST_GAIN) * np.linalg.norm(theirs)
        return bool(clearly and np.mean(ours < theirs) > 0.5)


def usable_seconds(stretches: Sequence[Stretch]) -> list[list[Stretch]]:
    """Return the unbroken seconds, with known torques, that mostly have something to teach."""
    return [
        second
        for second in seconds(stretches)
        if not any(np.isnan(each.inputs).any() for each in second)
        and sum(map(teaches, second)) > len(second) / 2
    ]


def fit_residual(
    robot: RobotSettings, stretches: Sequence[Stretch], seed: int, progress: Callable[[float], None]
) -> Residual:
    """Train on most of the stretches, and tell `progress` the share that is done."""
    from ferro_learn_ros.learn.mlp import train

    usable = enumerate(usable_seconds(stretches))
    held = [second for i, second in usable if i // _BLOCK % _HELD_EVERY == 1]
    unseen = {id(stretch) for second in held for stretch in second}
    seen = [stretch for stretch in stretches if id(stretch) not in unseen]
    seen = seen[:: math.ceil(len(seen) / _MOST_STRETCHES)]
    lessons = [i for i, stretch in enumerate(seen) if teaches(stretch)]

    vehicle = Vehicle(robot)
    meter = TorqueMeter(vehicle)
    features = np.array([meter.features(stretch) for stretch in seen])
    added, acted = np.zeros((len(seen), POINTS - 1, 2)), seen
    physics = alone = calibrate(vehicle, seen)
    for left in reversed(range(_ROUNDS)):
        missed = [meter.missed(acted[i], _values(vehicle, physics, seen[i])) for i in lessons]
        inputs, targets = features[lessons].mean(axis=1), added[lessons].mean(axis=1) + missed
        # The last network must explain all that the last calibration left.
        network = train(inputs, targets, meter.scale, seed, spare=left > 0)
        if not np.isfinite(network.weights).all():
            raise DivergedError
        if left:
            output, _ = Session(network)(features.reshape(-1, features.shape[-1]))
            added = output.reshape(added.shape)
            acted = list(map(corrected, seen, added))
            physics = calibrate(vehicle, acted)
        progress(1 - left / _ROUNDS)
    doubts = {
        name: min(
            _SHARE_OF_SHIFT * abs(each.value - alone.estimates[name].value),
            _SHARE_OF_VALUE * each.value,
        )
        for name, each in physics.estimates.items()
    }
    return Residual(
        network,
        cross_check(vehicle, acted, physics).widened(doubts),
        predict(Vehicle(robot, network, physics.guesses), held),
        predict(Vehicle(robot, None, alone.guesses), held),
    )


def predict(vehicle: Vehicle, tests: Sequence[list[Stretch]]) -> list[PredictionError]:
    """Return a model's error on each second in which the robot moved."""
    forecast = Forecast(vehicle)
    rest = np.zeros(vehicle.model.numel() - vehicle.values.numel())
    if vehicle.network:
        rest[vehicle.wrench.numel() :] = vehicle.network.weights
    errors = (
        forecast.score(
            test, np.append(vehicle.system.values({"wheel_radius": test[0].radius}), rest)
        )
        for test in tests
    )
    return [error for error in errors if error]


def _values(vehicle: Vehicle, physics: Physics, stretch: Stretch) -> Array:
    return vehicle.system.values({**physics.guesses, "wheel_radius": stretch.radius})
