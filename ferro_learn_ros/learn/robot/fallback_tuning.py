"""Tunes the fallback controller inside the fitted model, and in robots that differ from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, fields
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.prediction_error import integration, model_vector
from ferro_learn_ros.control.pid import WIDEST_TUNING, Gains, control_law, law_limits
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.training.gain_tuning import tune
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import POSE, WHEELS

_DURATION = 6.0
_ACCELERATION = 0.8
"""m/s² of the desired driving, forwards and sideways. Even ice gives that."""
_POSE_NOISE, _TREAD_NOISE = 0.001, 0.005
"""m or rad, and m/s, that are left in the filter's state."""
_HEADING_LEVER = 0.3
"""Share of the wheel separation that turns a heading error into metres."""
_TORQUE_ROUGHNESS, _TWIST_ROUGHNESS = 0.02, 0.3
"""m of error that a step in the command of 1 m/s², or of 1 m/s, is worth."""
_TWIST_PERIOD = 0.025
"""s. A base that takes velocity is too slow for a shorter tick to matter."""
_LEAST_GAIN, _MOST_LOSS = 0.1, 0.1
"""The share of the error that tuning must remove overall, and may add in any one plant."""


@dataclass(frozen=True)
class _Plant:
    """The fallback drives when something has gone wrong, so the model is not all it must suit."""

    factors: Mapping[str, float] = field(default_factory=dict)
    later: float = 0.0
    """s more of delay."""


_TORQUE_PLANTS = {
    "As fitted": _Plant(),
    "Twice as heavy": _Plant({"mass": 2.0, "yaw_inertia": 2.0}),
    "Half as heavy, and late": _Plant({"mass": 0.5, "yaw_inertia": 0.5}, later=0.01),
    "Slippery": _Plant({"friction": 0.3}),
}
_TWIST_PLANTS = {
    "As fitted": _Plant(),
    "Sluggish": _Plant({"command_lag": 2.0}),
    "Eager, and late": _Plant({"command_gain": 1.2, "command_turn_gain": 1.4}, later=0.1),
}


def tune_fallback(logs: ReplayedLogs) -> Outcome:
    """Tune on one drive, and keep the gains if they are better on another, in every plant."""
    base, settings = logs.base, logs.settings
    needed = "mass" if base.takes_torque else "command_lag"
    if not logs.physics.estimates[needed].identified:
        return logs.refusal(
            "too_little_data",
            f"The logs do not identify {needed}, so there is no plant to tune the fallback in. "
            "Record the commands or the joints' effort, while speeding up and braking firmly.",
        )
    if base.takes_torque and not settings.robot.max_torque:
        return logs.refusal("no_torque", "Set robot.max_torque, which tuning has to respect.")
    plants = _TORQUE_PLANTS if base.takes_torque else _TWIST_PLANTS
    rng = np.random.default_rng(logs.seed)
    seen, held = (rollouts(base, settings, list(plants.values()), rng) for _ in range(2))
    default = np.array(astuple(Gains.default(base)))
    tuned = tune(seen, default, WIDEST_TUNING, logs.progress)

    before, after = (np.sqrt(np.sum(held(each).full() ** 2, axis=0)) for each in (default, tuned))
    scores: dict[str, dict[str, Any]] = {
        "pid": {"default": np.linalg.norm(before), "tuned": np.linalg.norm(after)}
    }
    used = list(zip(fields(Gains), default, tuned, strict=True))[: 5 if base.takes_torque else 3]
    costs = [
        [n, f"{100 * a:.2f} cm", f"{100 * b:.2f} cm"]
        for n, a, b in zip(plants, before, after, strict=True)
    ]
    sections = [
        Section(
            "The fallback's gains",
            table=[
                ["Gain", "Default", "Tuned"],
                *([f.name, f"{a:.3g}", f"{b:.3g}"] for f, a, b in used),
            ],
        ),
        Section(
            "The fallback's error on a held-out drive",
            "Root mean square, in the model. It includes a charge for rough commands.",
            table=[["Plant", "Default", "Tuned"], *costs],
        ),
    ]
    no_loss = all(compare(pair, _MOST_LOSS).no_worse for pair in zip(after, before, strict=True))
    if no_loss and compare((np.linalg.norm(after), np.linalg.norm(before)), _LEAST_GAIN).better:
        return logs.outcome(AuxiliaryModels(gains=Gains(*tuned.tolist())).parts(), scores, sections)
    message = "On a held-out drive the tuned gains did not clearly beat the defaults, which stay."
    return logs.refusal("gains_no_better", message, scores, sections)


def rollouts(
    base: Base, settings: Settings, plants: list[_Plant], rng: np.random.Generator
) -> ca.Function:
    """Return gains -> a column of errors for each plant, whose squares add up to their mean."""
    system, size = base.system, base.vehicle.size
    dt = max(1 / settings.control.rate, 0.0 if base.takes_torque else _TWIST_PERIOD)
    steps, gains, columns = round(_DURATION / dt), ca.MX.sym("gains", 5), []
    spread = np.zeros(len(system.states))
    spread[POSE], spread[WHEELS] = _POSE_NOISE, _TREAD_NOISE / settings.robot.wheel_radius
    for plant in plants:
        values = system.values()
        for name, factor in plant.factors.items():
            values[system.index(name)] *= factor
        # A command waits for half a tick on average, and the readings are as old.
        late = math.ceil((base.delay(values, settings) + plant.later) / dt + 0.5)
        tick = _tick(base, settings, model_vector(base, values), dt, late)
        start = np.zeros(tick.size1_in(0))
        start[POSE] = 0.05 * rng.choice([-1, 1], 3) * [size, size, 1]
        noise = rng.normal(size=(steps, len(spread))) * spread
        _, errors = tick.mapaccum(steps)(
            start, _requests(base, settings, steps, dt, rng), noise.T, gains
        )
        columns.append(ca.vec(errors) / math.sqrt(steps))
    return ca.Function("rollouts", [gains], [ca.horzcat(*columns)])


def _tick(base: Base, settings: Settings, model: Array, dt: float, late: int) -> ca.Function:
    """Map (state, integral and pending commands; request; noise; gains) to the next, and errors."""
    state, count = base.vehicle.state, base.command.numel()
    integral, pending = ca.SX.sym("integral", count), ca.SX.sym("pending", count, late)
    request = ca.SX.sym("request", 6)
    noise = ca.SX.sym("noise", state.numel())
    gains = ca.SX.sym("g", 5)
    limits = law_limits(base, settings)
    command, summed = control_law(base)(state + noise, integral, request, 0, gains, limits, dt)
    after = base.step(state, pending[:, -1], model, dt)
    roughness = _TORQUE_ROUGHNESS if base.takes_torque else _TWIST_ROUGHNESS
    scale = np.array([each.scale for each in base.system.inputs]) * math.sqrt(count)
    errors = ca.vertcat(
        (state[POSE] - request[POSE]) * ca.DM([1, 1, _HEADING_LEVER * base.vehicle.size]),
        roughness * (command - pending[:, 0]) / scale,
    )
    carried = ca.veccat(after, summed, command, pending[:, : late - 1])
    arguments = [ca.veccat(state, integral, pending), request, noise, gains]
    return dense_function("tick", arguments, [carried, errors])


def _requests(
    base: Base, settings: Settings, steps: int, dt: float, rng: np.random.Generator
) -> Array:
    """Return columns of poses and twists: from rest, a weave that the robot is able to drive."""
    safety, vehicle, times = settings.safety, base.vehicle, dt * np.arange(steps)
    top = min(safety.max_speed / 2, math.sqrt(2 * _ACCELERATION * vehicle.size))
    tightest = max(
        top**2 / _ACCELERATION, 3 * top / safety.max_yaw_rate, 2 * vehicle.drive.turning_radius
    )
    pace, weave = 2 * _ACCELERATION / top * rng.uniform(0.6, 1.0, 2)
    speed = top * (1 - np.cos(pace * times)) / 2
    yaw_rate = speed / tightest * np.sin(weave / 2 * times + rng.uniform(0, math.tau))
    twists = np.array([speed, 0 * speed, yaw_rate])
    poses = integration().mapaccum(steps)(np.zeros(3), twists, dt).full()
    return np.vstack([np.hstack([np.zeros((3, 1)), poses[:, :-1]]), twists])
