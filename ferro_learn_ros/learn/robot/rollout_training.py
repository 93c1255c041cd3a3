"""Trains a robot's residual as a neural ODE: by how whole predictions through the physics miss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.prediction_error import integration
from ferro_learn_ros.calibrate.residual_targets import ResidualMeter
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.levenberg_marquardt import Linearised, error_weights
from ferro_learn_ros.learn.training.rollouts import RolloutProblem, Stepper
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.batch import Batch, BatchedExpression
from ferro_learn_ros.templates.vehicle import POSE, TWIST

_MOST_STEPS = 25_000
"""Over all pieces. More are thinned, which keeps training within a minute."""
_TORQUE_STEP, _TWIST_STEP = 2, 4
"""Intervals in a step: about 40 and 80 ms, which are among the MPC's."""
_MIRRORED_WEIGHT = 0.7
"""On the errors of the driving's mirror image, which a base that takes velocity learns from too."""
_MIRRORED_STATE = np.array([1, -1, -1, 1, -1, -1])
_COMPARED = 5
"""Steps between the moments at which a prediction is compared."""
_BODY = slice(POSE.start, TWIST.stop)
_LEAST_NOISE = 1e-3
"""In SI units. No estimated motion is more exact."""
_INDEPENDENT = 6.0
"""How many independent errors one prediction is worth: its early misses stay to its end."""
_RESTING_NOISE, _RESTING_ROWS = 0.05, 20
"""m/s² that the residual may have at rest, at each of this many commands."""


class DrivingRollouts(RolloutProblem):
    """Unbroken pieces of driving and their mirror images, with the physics held at `values`."""

    def __init__(
        self,
        residual: Approximator,
        meter: ResidualMeter,
        driving: Sequence[list[Segment]],
        values: Array,
    ) -> None:
        count, mirrored = min(map(len, driving)), not meter.base.takes_torque
        merged = _TWIST_STEP if mirrored else _TORQUE_STEP
        steps = len(driving) * count * (POINTS - 1) // merged * (1 + mirrored)
        kept = [each[:count] for each in driving[:: 1 + steps // _MOST_STEPS]]
        states, given = map(np.array, zip(*(_window(each, merged) for each in kept), strict=True))
        self._trust = np.repeat([1.0, _MIRRORED_WEIGHT][: 1 + mirrored], len(kept))[:, None]
        self._count = _INDEPENDENT * len(kept)
        if mirrored:  # But for the wheels: a base that takes velocity only reports those.
            states, given = np.vstack([states, states]), np.vstack([given, given])
            states[len(kept) :, :, _BODY] *= _MIRRORED_STATE
            given[len(kept) :, :, :-2] = given[len(kept) :, :, :-2] @ meter.mirror[0][2:, 2:]
        measured, compared = np.full(states.shape, np.nan), slice(_COMPARED, None, _COMPARED)
        measured[:, compared, _BODY] = states[:, compared, _BODY]
        function, scale = residual.function(), np.ones(states.shape[-1])
        stepper = _ResidualStepper(function, meter, values)
        super().__init__(stepper, [*given], [*measured], states[:, 0], scale, free_starts=False)

        seen, weights = function.sx_in()
        rest = function(seen, weights) / (_RESTING_NOISE * meter.scale)
        self._rest = BatchedExpression([seen, weights], rest, [weights])
        spaced = kept[:: 1 + len(kept) // _RESTING_ROWS]
        self._resting = np.array([meter.features(each[0])[0] for each in spaced]) * meter.resting

    def weigh(self, errors: Array) -> tuple[Array, float]:
        """Give each moment and axis its own noise, for errors grow along a prediction."""
        known = np.where(self._known, errors, np.nan)
        factors = np.array([error_weights(each, _LEAST_NOISE) for each in known])
        return factors * self._trust * (_INDEPENDENT / self._known[:, 0].sum()) ** 0.5, self._count

    def __call__(self, weights: Array) -> Linearised:
        """Add the errors of not being zero at rest."""
        here = super().__call__(weights)
        rest, slopes = self._rest.with_slopes(self._resting, weights)
        slopes = slopes.reshape(rest.size, -1)
        return replace(
            here,
            hessian=here.hessian + slopes.T @ slopes,
            gradient=here.gradient + rest.ravel() @ slopes,
            cost=here.cost + float(np.sum(rest**2)),
            cost_at=lambda at: here.cost_at(at) + np.sum(self._rest(self._resting, at) ** 2),
        )


class _ResidualStepper(Stepper):
    """It is given the command, the wheels' radius and the step's length."""

    def __init__(self, function: ca.Function, meter: ResidualMeter, values: Array) -> None:
        (state, command, added, _, dt), weights = meter.step.sx_in(), function.sx_in(1)
        self.weight_count, radius, known = weights.numel(), ca.SX.sym("radius"), ca.SX(values)
        known[meter.base.system.index("wheel_radius")] = radius
        output = function(meter.feature_map(state, command), weights)
        after = meter.step(state, command, added, known, dt)
        # The weights act only through the few outputs, so their slopes are kept apart.
        pushed = ca.jacobian(after, added)
        carried = ca.jacobian(after, state) + pushed @ ca.jacobian(output, state)
        results = [after, carried.T, pushed.T, ca.jacobian(output, weights).T]
        results = [ca.vec(ca.densify(e)) for e in ca.substitute(results, [added], [output])]
        arguments = [state, ca.vertcat(command, radius, dt), weights]
        self._step = Batch(ca.Function("step", arguments, results[:1], {"cse": True}))
        self._slopes = Batch(ca.Function("slopes", arguments, results[1:], {"cse": True}))

    def __call__(self, states: Array, given: Array, weights: Array) -> Array:
        return self._step(states, given, weights)[0]

    def slopes(
        self, states: Array, _after: Array, given: Array, weights: Array
    ) -> tuple[Array, Array]:
        carried, pushed, own = self._slopes(states, given, weights)
        by_weights = pushed.reshape(*states.shape, -1) @ own.reshape(len(own), -1, len(weights))
        return carried.reshape(*states.shape, -1), by_weights


def _window(piece: Sequence[Segment], merged: int) -> tuple[Array, Array]:
    """Return the states, whose pose counts from the start, and what each step is given."""
    states = np.vstack([piece[0].states[:1], *(each.states[1:] for each in piece)])
    inputs = np.vstack([each.inputs for each in piece])
    dts = np.repeat([[each.duration / (POINTS - 1)] for each in piece], POINTS - 1, axis=0)
    twists = (states[1:, TWIST] + states[:-1, TWIST]) / 2
    states[0, POSE] = 0.0
    states[1:, POSE] = integration().mapaccum(len(dts))(np.zeros(3), twists.T, dts.T).full().T
    end = len(dts) // merged * merged
    spans = dts[:end].reshape(-1, merged, 1).sum(axis=1)
    impulses = (inputs * dts)[:end].reshape(len(spans), merged, -1).sum(axis=1)
    given = np.hstack([impulses / spans, np.full(spans.shape, piece[0].radius), spans])
    return states[: end + 1 : merged], given
