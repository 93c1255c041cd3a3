"""Learns how far the online calibrator should trust each segment of driving.

A window's fit is a layer in the loss, which is how far that fit strays from the whole logs'.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ferro_learn_ros.calibrate.calibrator import Observation
from ferro_learn_ros.calibrate.dynamics import DynamicCalibration
from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.calibrate.tuning import CORRELATED_SEGMENTS, SEGMENT_TIME, TAIL
from ferro_learn_ros.calibrate.weighting import TRAITS, WIDEST, traits, weighed
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import AdaptSettings
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import DivergedError, Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.validation import held_out
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.templates.vehicle import Vehicle

_Shown = list[tuple[Segment, Observation]]
_KEY = "dynamics"
"""Of its weights and its score."""

_LEAST_WINDOWS = 9
_HELD_EVERY = 3
_MOST_WINDOWS, _WINDOWS_APART = 300, 3
"""Windows to train on. They overlap, and start this many observations apart, or more."""
_SHRINKAGE = 0.3
"""Holds the weights of standardised traits near zero, with the weight of this many windows."""
_ITERATIONS = 25
_LEAST_GAIN = 0.05


class CalibratorWeights(Learner):
    """Keep the weights if the calibrator strays less with them on held-out driving."""

    needs_jax = True

    @property
    def replaces(self) -> Sequence[str]:
        return (self.name, _KEY, "kinematics")

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        adapt, vehicle = logs.settings.adapt, logs.base.vehicle
        length, segments = round(adapt.window / SEGMENT_TIME), _as_calibrated(logs)
        whole, values = DynamicCalibration(vehicle), vehicle.system.values
        pairs = ((e, whole.observation(e, values({"wheel_radius": e.radius}))) for e in segments)
        shown = [(segment, observation) for segment, observation in pairs if observation]
        if len(shown) < _LEAST_WINDOWS * length:
            return logs.refusal(
                "too_little_data",
                f"A calibrator's weights need {_LEAST_WINDOWS * adapt.window:.0f} s of driving "
                "with torque, so none were learned. Record a few minutes.",
            )
        whole.calibrator.fit_all([observation for _, observation in shown])
        held = held_out(len(shown), length, _HELD_EVERY)
        seen, unseen = ([shown[i] for i in np.flatnonzero(part)] for part in (~held, held))
        weights = _learn(whole, seen, length, logs.seed)
        before, after = (_deviation(vehicle, whole, unseen, w, adapt) for w in (None, weights))
        scores = {_KEY: {"default": before, "learned": after, "count": len(unseen)}}
        sections = [_section(before, after)]
        if compare((after, before), _LEAST_GAIN).better:
            return logs.outcome(AuxiliaryModels(weights={_KEY: weights}).parts(), scores, sections)
        message = (
            "On held-out driving the calibrator did not clearly gain from learned weights, so "
            "none are kept. The defaults suit this robot, or the log is too uniform."
        )
        return logs.refusal("weights_no_better", message, scores, sections)


def _as_calibrated(logs: ReplayedLogs) -> list[Segment]:
    """Return the segments as the calibrator gets them: with the torques that a residual adds."""
    base = logs.base
    if not (base.takes_torque and (residual := base.vehicle.residual)):
        return logs.driving
    meter, function, values = residual_meter(base), Batch(residual.function()), base.system.values()
    return [
        meter.corrected(each, function(meter.features(each), residual.weights)[0], values)
        for each in logs.driving
    ]


def _learn(whole: DynamicCalibration, shown: _Shown, length: int, seed: int) -> Array:
    """Return the weights with which windows of this length come nearest to the whole fit."""
    import jax

    errors, jacobians = whole.calibrator.linearised([observation for _, observation in shown])
    rows = np.array([traits(*each)[:-1] for each in shown])
    centre, spread = rows.mean(axis=0), np.maximum(rows.std(axis=0), 0.1)
    freedom = np.array([observation.freedom for _, observation in shown], float)
    apart = max(_WINDOWS_APART, len(shown) // _MOST_WINDOWS)
    windows = np.arange(0, len(shown) - length + 1, apart)[:, None] + np.arange(length)
    # A first guess is off by its prior's width. One that was right would reward ignoring the data.
    guesses = np.random.default_rng(seed).normal(size=(len(windows), jacobians.shape[-1]))
    data = [each[windows] for each in ((rows - centre) / spread, errors, jacobians, freedom)]
    loss = _loss(_information(jacobians) * length, _SHRINKAGE * length / len(shown))
    both = jax.jit(jax.value_and_grad(loss))

    def cost(weights: Array) -> tuple[float, Array]:
        value, gradient = both(weights, *data, guesses)
        return float(value), np.asarray(gradient, float)

    start, options = np.zeros(len(TRAITS)), {"maxiter": _ITERATIONS, "ftol": 1e-4}
    found = minimize(cost, start, jac=True, method="L-BFGS-B", options=options)
    if not np.isfinite(found.fun + found.x.sum()):
        raise DivergedError
    return np.append(found.x / spread, -found.x @ (centre / spread))


def _loss(information: Array, shrinkage: float) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp

    from ferro_learn_ros.learn.least_squares import least_squares

    def deviation(
        weights: Any, rows: Any, errors: Any, slopes: Any, freedom: Any, guess: Any
    ) -> Any:
        trust = jnp.exp(-WIDEST * jnp.tanh(rows @ weights / WIDEST))[:, None]

        def residual(change: Any) -> Any:
            """Its squares add up to the calibrator's own Student-t loss, and its prior."""
            misses = trust * (errors + slopes @ change)
            squares = jnp.sum(misses**2, axis=1) + 1e-3
            share = (TAIL + freedom) * jnp.log1p(squares / TAIL) / squares / CORRELATED_SEGMENTS
            return jnp.append(misses * jnp.sqrt(share)[:, None], change - guess)

        change = least_squares(residual, jnp.zeros(len(information)))
        return jnp.sqrt(1 + change @ information @ change)

    def loss(weights: Any, *windows: Any) -> Any:
        deviations = jax.vmap(lambda *window: deviation(weights, *window))(*windows)
        return jnp.log(deviations.mean()) + shrinkage * weights @ weights

    return loss


def _information(jacobians: Array) -> Array:
    """Return a typical observation's, by which a change of the values changes predictions."""
    information: Array = np.einsum("kra,krb->ab", jacobians, jacobians) / len(jacobians)
    return information / CORRELATED_SEGMENTS


def _deviation(
    vehicle: Vehicle,
    whole: DynamicCalibration,
    shown: _Shown,
    weights: Array | None,
    adapt: AdaptSettings,
) -> float:
    """Run the real calibrator. Return its mean distance from the whole fit, against the noise."""
    information = _information(whole.calibrator.linearised([each for _, each in shown])[1])
    online, system, gaps = DynamicCalibration(vehicle).calibrator, vehicle.system, []
    stds = np.array([system.parameters[system.index(name)].std for name in online.values])
    for segment, observation in shown:
        online.add(weighed(observation, segment, weights), adapt.window, adapt.memory)
        gap = (online.vector - whole.calibrator.vector) / stds
        gaps.append(np.sqrt(gap @ information @ gap))
    return float(np.mean(gaps))


def _section(before: float, after: float) -> Section:
    return Section(
        "How far the online estimates stray on held-out driving",
        "Their mean distance from the fit to all of the logs, in units of one segment's noise.",
        table=[["Default weights", "Learned"], [f"{before:.3f}", f"{after:.3f}"]],
    )


LEARNER = CalibratorWeights
