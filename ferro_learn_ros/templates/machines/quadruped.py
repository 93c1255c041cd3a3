"""A legged robot as one rigid body, which its feet push on: the model that its MPC plans with.

Each foot's place and the ground's force on it are given in the body's frame. A foot in the air
has no force, so any gait serves.
"""

from __future__ import annotations

from collections.abc import Mapping

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example, rigid_body
from ferro_learn_ros.templates.machines._bodies import geometry, unknown
from ferro_learn_ros.templates.machines._examples import Movement, Mover, tones
from ferro_learn_ros.templates.machines._mechanics import Mechanism, vector

_FEET = {"lf": (1, 1), "rf": (1, -1), "lh": (-1, 1), "rh": (-1, -1)}
"""Left and right, front and hind: on which side of the body's x and y each stands."""
_PLACE, _FORCE = ("x", "y", "z"), ("fx", "fy", "fz")
_SIGNALS = {
    f"{foot}_{name}": unit
    for foot in _FEET
    for names, unit in ((_PLACE, "m"), (_FORCE, "N"))
    for name in names
}
_DEFAULTS = rigid_body.DEFAULTS | {
    "parameters": {
        "mass": unknown(20, 0.5, 300, "kg"),
        **geometry("", np.zeros(3), np.diag([0.15, 0.08, 0.06]) ** 2, size=0.3),
    }
}


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def mechanism(file: SystemFile) -> Mechanism:
    return Mechanism.of(file, _DEFAULTS, _SIGNALS, rigid_body.laws, _wrench)


def example(seed: int) -> Example:
    """Return a robot of 15 kg with a payload off its centre, which sways on its feet for 4 s."""
    rng, file = np.random.default_rng(seed), {"template": "quadruped"}
    truth = {"mass": 15.0, "com_x": 0.03, "com_y": -0.015, "com_z": 0.025}
    truth |= {"spread_x": 0.17, "spread_y": 0.07, "spread_z": 0.05}
    truth |= {"shear_xy": 0.015, "shear_xz": 0.02, "shear_yz": -0.01}
    movement = swaying(rng, 0.5, np.ones(6), highest=2.0)
    noise = [0.002] * 3 + [0.001] * 4 + [0.01] * 6
    mover = Mover(mechanism(system_file_from(file)))
    return Example(file, mover.logged(movement, truth, np.arange(800) / 200, noise, rng), truth)


def swaying(rng: np.random.Generator, length: float, vigour: Array, highest: float) -> Movement:
    """Return the body's sway along and about each axis, over feet that stand `length` apart."""
    from scipy.spatial.transform import Rotation

    sway = tones(rng, vigour * np.repeat([0.03 * length, 0.08], 3), highest)
    feet = length * np.array([(0.5 * x, 0.3 * y, -0.6) for x, y in _FEET.values()])

    def pose(time: Array) -> Array:
        place, angles = np.hsplit(sway(time), 2)
        return np.hstack([place, np.roll(Rotation.from_rotvec(angles).as_quat(), 1, axis=1)])

    def inputs(time: Array) -> Array:
        place, angles = np.hsplit(sway(time), 2)
        seen = (feet - place[:, None]) @ Rotation.from_rotvec(angles).as_matrix()
        return np.concatenate([seen, np.zeros_like(seen)], axis=2).reshape(len(time), -1)

    return Movement(pose, inputs)


def _wrench(names: Mapping[str, ca.SX]) -> ca.SX:
    total = ca.SX.zeros(6)
    for foot in _FEET:
        place, force = (vector(names, (f"{foot}_{n}" for n in each)) for each in (_PLACE, _FORCE))
        total += ca.vertcat(force, ca.cross(place, force))
    return total
