"""Finds a motor that turns with two neighbouring joints, as in many an industrial wrist."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import InverseDynamicsFit
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.model.machine import Machine

_EXPLAINED = 0.3
"""Of the two joints' squared errors: what the motor's losses and inertia must explain."""
_CHANCE = 40.0
"""A fall in χ² that the best of many idle candidates does not bring."""


def with_coupling(
    file: SystemFile, machine: Machine, found: InverseDynamicsFit
) -> tuple[SystemFile, Finding] | None:
    """Return a chain's file with the likeliest coupling, if the efforts clearly show one."""
    if file.template != "chain" or "coupled" in file.options:
        return None
    count, width = found.rows.shape[1], machine.file.constants.get("friction_speed", 1.0)
    speeds, rates = found.points[:, count : 2 * count], found.points[:, -count:]
    before, best = _left(found), (_EXPLAINED, dict[str, float]())
    for pair, sign in product(pairwise(range(count)), (1.0, -1.0)):
        ratios = np.zeros(count)
        ratios[list(pair)] = 1.0, sign
        terms = np.column_stack([rates @ ratios, speeds @ ratios, np.tanh(speeds @ ratios / width)])
        terms *= 10 * found.rows[:, pair, 0].std() / (terms.std(axis=0) + 1e-12)  # A wide prior.
        rows = np.concatenate([found.rows, ratios[:, None] * terms[:, None]], axis=2)
        fall = np.sum(before - _left(replace(found, rows=rows)))
        if fall > _CHANCE and (share := fall / before[list(pair)].sum()) > best[0]:
            best = share, {machine.file.states[i]: float(ratios[i]) for i in pair}
    if not (motor := best[1]):
        return None
    (first, _), (second, sign) = motor.items()
    message = (
        f"The efforts show a motor that turns with {first} {'+' if sign > 0 else '-'} {second}, so "
        "its inertia and friction were fitted too. `options: {coupled: []}` leaves it out."
    )
    coupled = file.model_copy(update={"options": file.options | {"coupled": [motor]}})
    return coupled, Finding("coupled_joints", "info", message)


def _left(found: InverseDynamicsFit) -> Array:
    """Return each joint's χ² after one more linear fit."""
    rows = found.weighted()
    flat = rows.reshape(-1, rows.shape[2])
    gram = flat.T @ flat
    step = np.linalg.solve(gram[1:, 1:] + np.eye(len(gram) - 1), gram[1:, 0])
    return np.asarray(np.sum((rows[:, :, 0] - rows[:, :, 1:] @ step) ** 2, axis=0))
