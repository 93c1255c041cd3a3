"""Trains a residual as a neural ODE: by how whole predictions through the physics miss."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.prediction_error import integration
from ferro_learn_ros.calibrate.residual_targets import Meter
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.dataset import Function
from ferro_learn_ros.learn.training.loop import Linearised, error_weights, minimise
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Approximator
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.templates.vehicle import POSE, TWIST

_DECAY = 3.0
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
_OPINIONS = 6.0
"""How many independent errors one prediction is worth: its early misses stay to its end."""
_RESTING_NOISE, _RESTING_ROWS = 0.05, 20
"""m/s² that the residual may have at rest, at each of this many commands."""


def match(
    shape: Function,
    meter: Meter,
    driving: Sequence[Sequence[Segment]],
    values: Array,
    iterations: int,
    progress: Callable[[float], None],
) -> Function:
    """Improve a shape on unbroken pieces of driving, with the physics held at `values`."""
    problem = Predictions(shape, meter, driving, values)
    if shape.sparse:
        trained = minimise_sparsely(problem, shape.weights, iterations, progress=progress)
    else:
        trained = minimise(problem, shape.weights, iterations, decay=_DECAY, progress=progress)
    return shape.with_weights(trained.unknowns)


class Predictions:
    """The errors of predicting each piece from its start, with their exact sensitivities."""

    def __init__(
        self, shape: Approximator, meter: Meter, driving: Sequence[Sequence[Segment]], values: Array
    ) -> None:
        count, mirrored = min(map(len, driving)), not meter.base.takes_torque
        merged = _TWIST_STEP if mirrored else _TORQUE_STEP
        steps = len(driving) * count * (POINTS - 1) // merged * (1 + mirrored)
        kept = [each[:count] for each in driving[:: 1 + steps // _MOST_STEPS]]
        tracks = [_track(each, merged) for each in kept]
        self._values = np.tile(values, (len(kept), 1))
        self._values[:, meter.base.system.index("wheel_radius")] = [e[0].radius for e in kept]
        self._trust = np.ones((len(kept), 1))
        if mirrored:
            tracks += [_mirrored(*each, meter) for each in tracks]
            self._values = np.vstack([self._values, self._values])
            self._trust = np.vstack([self._trust, _MIRRORED_WEIGHT * self._trust])
        self._states, self._inputs, self._dts = (np.stack(a, 1) for a in zip(*tracks, strict=True))
        self._count = _OPINIONS * len(kept)

        state, command, added, known, dt = meter.step.sx_in()
        function = shape.function()
        seen, weights = function.sx_in()
        output = function(meter.feature_map(state, command), weights)
        after = meter.step(state, command, added, known, dt)
        # The weights act only through the few outputs, so their slopes are kept apart.
        pushed = ca.jacobian(after, added)
        carried = ca.jacobian(after, state) + pushed @ ca.jacobian(output, state)
        results = [after, carried.T, pushed.T, ca.jacobian(output, weights).T]
        results = [ca.vec(ca.densify(e)) for e in ca.substitute(results, [added], [output])]
        arguments = [state, command, known, dt, weights]
        self._step = Batch(ca.Function("step", arguments, results[:1], {"cse": True}))
        self._slopes = Batch(ca.Function("slopes", arguments, results, {"cse": True}))

        rest = function(seen, weights) / (_RESTING_NOISE * meter.scale)
        slopes = ca.vec(ca.densify(ca.jacobian(rest, weights).T))
        self._rest = Batch(ca.Function("rest", [seen, weights], [rest, slopes]))
        spaced = kept[:: 1 + len(kept) // _RESTING_ROWS]
        self._resting = np.array([meter.features(each[0])[0] for each in spaced]) * meter.resting

    def __call__(self, weights: Array) -> Linearised:
        state = self._states[0]
        pieces, size = state.shape
        sensitivity, errors, slopes = np.zeros((pieces, size, len(weights))), [], []
        for k, (command, dt) in enumerate(zip(self._inputs, self._dts, strict=True), 1):
            state, carried, pushed, own = self._slopes(state, command, self._values, dt, weights)
            sensitivity = carried.reshape(pieces, size, size) @ sensitivity
            sensitivity += pushed.reshape(pieces, size, -1) @ own.reshape(pieces, -1, len(weights))
            if k % _COMPARED == 0:
                errors.append((state - self._states[k])[:, _BODY])
                slopes.append(sensitivity[:, _BODY])
        # Each moment and axis has its own noise, for errors grow along a prediction.
        misses, share = np.hstack(errors), (_OPINIONS / (len(errors) * _BODY.stop)) ** 0.5
        factors = share * self._trust * error_weights(misses, _LEAST_NOISE)
        rest, rest_slopes = self._rest(self._resting, weights)
        jacobian = (np.hstack(slopes) * factors[..., None]).reshape(-1, len(weights))
        jacobian = np.vstack([jacobian, rest_slopes.reshape(-1, len(weights))])
        weighted = np.append(misses * factors, rest)

        def cost_at(other: Array) -> float:
            resting = self._rest(self._resting, other)[0]
            return float(np.sum((self.errors(other) * factors) ** 2) + np.sum(resting**2))

        return Linearised(
            hessian=jacobian.T @ jacobian,
            gradient=weighted @ jacobian,
            cost=float(weighted @ weighted),
            count=self._count,
            misfit=float(np.sqrt(np.mean(misses**2))),
            cost_at=cost_at,
        )

    def errors(self, weights: Array) -> Array:
        """Return a row for each piece: the pose's and the twist's errors at each moment."""
        state, errors = self._states[0], []
        for k, (command, dt) in enumerate(zip(self._inputs, self._dts, strict=True), 1):
            (state,) = self._step(state, command, self._values, dt, weights)
            if k % _COMPARED == 0:
                errors.append((state - self._states[k])[:, _BODY])
        return np.hstack(errors)


def _mirrored(states: Array, inputs: Array, dts: Array, meter: Meter) -> tuple[Array, Array, Array]:
    """Swap left and right, but for the wheels: a base that takes velocity only reports those."""
    states = states.copy()
    states[:, _BODY] *= _MIRRORED_STATE
    return states, inputs @ meter.mirror[0][2:, 2:], dts


def _track(piece: Sequence[Segment], merged: int) -> tuple[Array, Array, Array]:
    """Return the states, whose pose counts from the start, and each step's input and length."""
    states = np.vstack([piece[0].states[:1], *(each.states[1:] for each in piece)])
    inputs = np.vstack([each.inputs for each in piece])
    dts = np.repeat([[each.duration / (POINTS - 1)] for each in piece], POINTS - 1, axis=0)
    twists = (states[1:, TWIST] + states[:-1, TWIST]) / 2
    states[0, POSE] = 0.0
    states[1:, POSE] = integration().mapaccum(len(dts))(np.zeros(3), twists.T, dts.T).full().T
    end = len(dts) // merged * merged
    spans = dts[:end].reshape(-1, merged, 1).sum(axis=1)
    impulses = (inputs * dts)[:end].reshape(len(spans), merged, -1).sum(axis=1)
    return states[: end + 1 : merged], impulses / spans, spans
