"""Trains the goal policy without labels, by differentiating its drives through the model.

A batch of robots, each with physics of its own, drives to goals. The cost of their last few seconds
is carried back through the tyres to the network's weights. The model's part of that is CasADi's
reverse mode as C, which is ten times quicker than its thousands of scalar operations in JAX.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import casadi as ca
import numpy as np

from ferro_learn_ros.control.policy import MEMORY, OBSERVATIONS, Pace, actions, observations
from ferro_learn_ros.control.reference.routes import NEAR
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import DivergedError
from ferro_learn_ros.learn.robot.domain_randomization import draw_models, draw_starts, sensor_noise
from ferro_learn_ros.learn.training.soap import Soap
from ferro_learn_ros.model.codegen import compile_function
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.symbolic import clip, dense_function, wrapped
from ferro_learn_ros.templates.vehicle import POSE, TWIST, WHEELS, Vehicle

ROUNDS = 2000
_HIDDEN = (48, 48)
_BATCH, _STEPS = 48, 90
_DT = 0.045
"""s. Longer than a tick, which is cheaper, and leaves the policy a margin for delay."""
_LEARNING_RATE = 0.006
_WARM_UP = 30
"""Rounds over which it rises. It then falls to zero."""
_RENEWED = 0.5
"""Share of the batch that gets new physics and a new goal after a round. The rest drive on."""
_STEEPEST = 300.0
"""Of one robot's cost against its state. Past that, the gradient is only a tyre letting go."""
_RUNAWAY = 4.0
"""Times its pace, at which a robot is held. An untrained policy would spin it past all numbers."""

_CLOSE = 0.01
"""m within which the cost of a miss flattens."""
_HEADING_LEVER = 0.06
"""Share of the sight that a radian of heading is worth."""
_PRECISION = 0.3
"""On the logarithm of the miss, which makes the last centimetres count."""
_SPEEDING = 40.0
_ACCELERATING = 0.3
_REVERSING = 5.0
_ROUGHNESS = 0.1
_SLIPPING = 1.0
_EFFORT = 0.004


def train_policy(
    vehicle: Vehicle,
    settings: Settings,
    fitted: Mapping[str, float],
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> tuple[Network, Array]:
    """Return the network, and each round's cost."""
    count = vehicle.wheel_count
    widths = (OBSERVATIONS + count + MEMORY, *_HIDDEN, count + MEMORY)
    layers = [np.vstack([rng.normal(0, a**-0.5, (a, b)), np.zeros(b)]) for a, b in pairwise(widths)]
    layers[-1][:, :count] *= 0.05  # It starts out nearly at rest.
    batch, costs = RobotBatch(vehicle, settings, fitted), np.zeros(ROUNDS)
    optimisers = [Soap(*each.shape) for each in layers]
    for done in range(ROUNDS):
        progress(done / ROUNDS)
        batch.renew(_RENEWED if done else 1.0, rng)
        costs[done], gradients = batch.drive(layers, rng)
        if not math.isfinite(costs[done] + sum(each.sum() for each in gradients)):
            raise DivergedError
        rate = _LEARNING_RATE * min((done + 1) / _WARM_UP, 1 - done / ROUNDS)
        for layer, optimiser, gradient in zip(layers, optimisers, gradients, strict=True):
            layer[:] -= rate * optimiser.direction(gradient)
    return Network.of([(each[:-1], each[-1:]) for each in layers]), costs


class RobotBatch:
    """Robots that drive to a goal at the origin, one in each row."""

    def __init__(self, vehicle: Vehicle, settings: Settings, fitted: Mapping[str, float]) -> None:
        self._vehicle, self._pace, self._noise = vehicle, Pace.of(settings), sensor_noise(vehicle)
        # A step's length is itself a delay of half a step.
        self._latest = min(settings.command_delay / _DT, 1.0)
        self._sense = Kernel(observations(vehicle, self._pace, fitted).map(_BATCH))
        self._ahead, self._back = (
            Kernel((compile_function(each) or each).map(_BATCH))
            for each in _passes(vehicle, settings, fitted)
        )
        self._carried = np.zeros((_BATCH, len(self._noise) + vehicle.wheel_count + MEMORY))
        """The state, the last torques and the memory."""
        self._sampled = np.zeros((_BATCH, vehicle.values.numel() + vehicle.model.numel() + 1))
        """The assumed parameters, the true model, and the share of a step that torques lag."""

    def renew(self, share: float, rng: np.random.Generator) -> None:
        """Give some robots new physics and a new goal. Half of those start from rest."""
        new = rng.random(_BATCH) < share
        count = int(new.sum())
        late = rng.uniform(0, self._latest, (count, 1))
        self._sampled[new] = np.hstack([*draw_models(self._vehicle, count, rng), late])
        self._carried[new, POSE] = draw_starts(self._pace, count, rng)
        self._carried[new & (rng.random(_BATCH) < 0.5), POSE.stop :] = 0.0

    def drive(self, layers: Sequence[Array], rng: np.random.Generator) -> tuple[float, list[Array]]:
        """Drive on. Return the mean cost, and its gradient: a layer's last row is its biases."""
        carried, sampled, size = self._carried, self._sampled, len(self._noise)
        errors = rng.normal(size=(_STEPS, _BATCH, size)) * self._noise
        assumed = sampled[:, : self._vehicle.values.numel()]
        (sensed,) = self._sense(carried[:, :size], 0.0, assumed, carried[:, -MEMORY:])
        # Single precision halves the network's time.
        weights = [each.astype(np.float32) for each in layers]
        inputs = [np.ones((_STEPS, _BATCH, len(each)), np.float32) for each in layers]
        steps, total = [], 0.0
        for k, error in enumerate(errors):
            inputs[0][k, :, :-1] = sensed
            for (before, after), layer in zip(pairwise(inputs), weights, strict=False):
                after[k, :, :-1] = np.tanh(before[k] @ layer)
            steps.append((carried, inputs[-1][k] @ weights[-1], sampled, error))
            carried, sensed, costs = self._ahead(*steps[-1])
            total += costs.sum()
        self._carried = carried

        by_carried, by_inputs = np.zeros_like(carried), np.zeros_like(sensed)
        by_sums = [np.zeros((_STEPS, _BATCH, each.shape[1]), np.float32) for each in layers]
        slopes, back = [1 - each[..., :-1] ** 2 for each in inputs], [w[:-1].T for w in weights]
        for k in reversed(range(_STEPS)):
            by_carried, by_sums[-1][k] = self._back(*steps[k], by_carried, by_inputs)
            for i in reversed(range(1, len(layers))):
                by_sums[i - 1][k] = by_sums[i][k] @ back[i] * slopes[i][k]
            by_inputs = by_sums[0][k] @ back[0]
        count = _STEPS * _BATCH
        pairs = zip(inputs, by_sums, strict=True)
        gradients = [a.reshape(count, -1).T @ b.reshape(count, -1) / count for a, b in pairs]
        return total / count, [each.astype(float) for each in gradients]


def _passes(
    vehicle: Vehicle, settings: Settings, fitted: Mapping[str, float]
) -> tuple[ca.Function, ca.Function]:
    """Return one robot's step from the network's outputs to its next inputs, and its reverse."""
    pace, count, state = Pace.of(settings), vehicle.wheel_count, vehicle.state
    last, memory = ca.SX.sym("last", count), ca.SX.sym("memory", MEMORY)
    outputs, error = ca.SX.sym("outputs", count + MEMORY), ca.SX.sym("error", state.numel())
    assumed, true, late = (
        ca.SX.sym("assumed", vehicle.values.numel()),
        vehicle.model,
        ca.SX.sym("late"),
    )
    act = actions(vehicle, fitted, settings)
    torques, kept = act(outputs, assumed, memory, _DT)
    after = vehicle.step(state, torques + late * (last - torques), true, _DT)
    carried = ca.vertcat(state, last, memory)
    arguments = [carried, outputs, ca.vertcat(assumed, true, late), error]
    spin = (pace.speed + pace.yaw_rate * vehicle.size) / settings.robot.wheel_radius
    most = _RUNAWAY * ca.DM([math.inf] * 3 + [pace.speed] * 2 + [pace.yaw_rate] + [spin] * count)
    held = clip(after, -most, most)
    results = [
        ca.vertcat(held, torques, kept),
        observations(vehicle, pace, fitted)(held + error, 0, assumed, kept),
        _progress_cost(vehicle, pace, after) + _motion_cost(vehicle, pace, after, torques, last),
    ]
    later = [ca.SX.sym("later", each.numel()) for each in results[:2]]
    onward = ca.dot(ca.vertcat(*later), ca.vertcat(*results[:2])) + results[2]
    gradient = ca.gradient(onward, ca.vertcat(carried, outputs))
    gradient /= ca.fmax(ca.norm_2(gradient[: carried.numel()]) / _STEEPEST, 1)
    parts = [gradient[: carried.numel()], gradient[carried.numel() :]]
    return (
        dense_function("forward", arguments, results),
        dense_function("reverse", [*arguments, *later], parts),
    )


def _progress_cost(vehicle: Vehicle, pace: Pace, after: ca.SX) -> ca.SX:
    """Return what it costs to be away from the goal, or to back towards one that is far."""
    distance = ca.sqrt(ca.sumsqr(after[:2]) + _CLOSE**2)
    heading = _HEADING_LEVER * pace.sight * wrapped(after[2])
    # Under one root with the distance, the heading counts only near the goal.
    miss = distance + ca.sqrt(distance**2 + heading**2)
    far = (1 + ca.tanh(4 * (distance / NEAR - 1))) / 2 * (not vehicle.drive.sideways)
    reversing = far * ca.fmax(-after[TWIST][0] / pace.speed, 0)
    return 4 * miss / pace.sight + _PRECISION * ca.log(miss / _CLOSE) + _REVERSING * reversing


def _motion_cost(vehicle: Vehicle, pace: Pace, after: ca.SX, torques: ca.SX, last: ca.SX) -> ca.SX:
    """Return what it costs to drive beyond the pace, or roughly."""
    p, count, twist = vehicle.p, vehicle.wheel_count, after[TWIST]
    speed = ca.sqrt(ca.sumsqr(twist[:2]) + 1e-6)
    shares = ca.vertcat(speed / pace.speed, ca.fabs(twist[2]) / pace.yaw_rate)
    change = (twist - vehicle.twist) * ca.DM([1, 1, vehicle.size / 2]) / _DT / pace.acceleration
    slips = p["wheel_radius"] * after[WHEELS] - vehicle.drive.treads(twist, p)
    unit = p["mass"] * p["wheel_radius"] / count
    wear = _ROUGHNESS * ca.sumsqr(torques - last) + _EFFORT * ca.sumsqr(torques)
    return (
        _SPEEDING * ca.sumsqr(ca.fmax(shares - 0.95, 0))
        + _ACCELERATING * ca.sumsqr(change)
        + (_SLIPPING * ca.sumsqr(slips) + wear / unit**2) / count
    )
