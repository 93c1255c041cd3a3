"""Plans through contacts: chooses a start, or inputs, that end at a goal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import casadi as ca
import numpy as np
from scipy.optimize import least_squares

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import read_system_file
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.contact.machine import LONGEST_STEP, ContactMachine, parts_of
from ferro_learn_ros.model.contact.smoothing import anneal
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.templates.machines import machine_of
from ferro_learn_ros.workflows.system.fit import naming

_ROUNDS, _EXACT_STEPS = 12, 30


@dataclass(frozen=True)
class Plan:
    """The best that was found, which need not reach the goal."""

    chosen: Mapping[str, float]
    """A value for each free name."""
    states: Array
    """(steps + 1, states), `dt` apart."""
    dt: float
    miss: float
    """The distance from the goal at the end."""


def plan(
    model: str | Path,
    start: Mapping[str, float],
    free: Mapping[str, tuple[float, float]],
    goal: Mapping[str, float],
    duration: float,
    *,
    smooth: bool = True,
    seed: int = 0,
) -> Plan:
    """Choose the `free` values, within their bounds, so that `goal` holds after `duration` s.

    `model` is a fitted model's folder, or a system file. `start` and `free` name states, or inputs
    that are held throughout; any other is zero. Without `smooth`, only exact gradients are used.
    """
    machine, values = _machine(Path(model))
    states, names = machine.file.states, (*machine.file.states, *machine.file.inputs)
    _check(start, free, goal, duration, machine)
    steps = parts_of(duration, LONGEST_STEP)
    first, places = np.array([start.get(name, 0.0) for name in names]), list(map(names.index, free))
    bounds = np.array(list(free.values()), dtype=float).T

    choice, given = ca.MX.sym("choice", len(free)), ca.MX(ca.DM(first))
    given[places] = choice

    def misses(step: ca.Function) -> ca.MX:
        path, _ = step.mapaccum(steps)(
            given[: len(states)], given[len(states) :, 0], values, duration / steps
        )
        return path[list(map(states.index, goal)), -1] - ca.DM(list(goal.values()))

    miss = Batch(ca.Function("miss", [choice], [misses(machine.step)]))
    slopes = ca.Function(
        "slopes", [choice], [ca.jacobian(misses(machine.differentiable_step), choice)]
    )

    def costs(cloud: Array) -> Array:
        return np.asarray(np.sum(miss(cloud)[0] ** 2, axis=1))

    best = np.clip(first[places], *bounds)
    if smooth:
        best = anneal(costs, best, bounds, np.random.default_rng(seed), rounds=_ROUNDS)
    if not np.isfinite(costs(best[None])).all():
        raise InputError("start: the motion from there is not finite. Check it, and the bounds.")
    result = least_squares(
        lambda point: miss(point[None])[0][0],
        best,
        lambda point: slopes(point).full(),
        bounds,
        x_scale=bounds[1] - bounds[0],
        max_nfev=_EXACT_STEPS,
    )
    first[places] = result.x
    inputs = np.tile(first[len(states) :], (steps, 1))
    path = machine.rollout(first[: len(states)], inputs, duration / steps, values)
    chosen = dict(zip(free, result.x.tolist(), strict=True))
    return Plan(chosen, path, duration / steps, float(np.linalg.norm(result.fun)))


def _machine(path: Path) -> tuple[ContactMachine, Array]:
    if path.is_dir():
        bundle = load_model(path)
        found = (bundle.machine, bundle.values) if isinstance(bundle, MachineBundle) else None
    else:
        file = read_system_file(path)
        with naming(str(path)):
            machine = machine_of(file)
        found = machine, machine.system.values()
    if found is None or not isinstance(found[0], ContactMachine) or found[0].unknown:
        raise InputError(f"{path}: planning needs a system with contacts, and all its equations.")
    return found[0], found[1]


def _check(
    start: Mapping[str, float],
    free: Mapping[str, tuple[float, float]],
    goal: Mapping[str, float],
    duration: float,
    machine: ContactMachine,
) -> None:
    both = (*machine.file.states, *machine.file.inputs)
    for key, given, valid in (
        ("start", start, both),
        ("free", free, both),
        ("goal", goal, machine.file.states),
    ):
        for name, value in given.items():
            if name not in valid:
                raise InputError(f"{key}: there is no {name!r}. {suggest(name, valid)}")
            if not np.isfinite(value).all():
                raise InputError(f"{key}: {name} must be finite.")
    if not (free and goal and 0 < duration < math.inf):
        raise InputError("Give a name under free, one under goal, and a duration above zero.")
    for name, bounds in free.items():
        if np.shape(bounds) != (2,) or bounds[0] >= bounds[1]:
            raise InputError(f"free: write the bounds of {name} as (lower, upper).")
