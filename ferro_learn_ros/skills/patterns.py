"""Patterns of motors, as the robot's model gives them. Nothing here knows any one drive."""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.skills.path_history import SPACING
from ferro_learn_ros.templates.drives import Drive

_NEGLIGIBLE = 1e-9


def applied(context: SkillContext, name: str) -> float:
    """Return the value that the controller uses for one of the model's parameters."""
    return float(context.model[context.base.system.index(name)])


def tread_map(context: SkillContext) -> Array:
    """Return each wheel's m/s of tread, as rows, for a unit of vx, of vy and of yaw rate."""
    names = (each.name for each in context.base.system.parameters)
    p = {name: ca.SX(value) for name, value in zip(names, context.model.tolist(), strict=False)}
    treads = [context.base.vehicle.drive.treads(ca.SX(unit), p) for unit in np.eye(3)]
    return np.asarray(ca.evalf(ca.horzcat(*treads)).full())


def nearest_twist(treads: Array, context: SkillContext) -> Array:
    """Return the body's motion that comes nearest to these motions of its treads."""
    return np.asarray(np.linalg.pinv(tread_map(context)) @ treads)


def check(twist: Array, drive: Drive) -> None:
    """Refuse a twist at which the drive cannot roll."""
    ahead, aside, turn = np.abs(twist).tolist()
    this = f"This {drive.robot.drive.replace('_', ' ')} drive"
    if aside > _NEGLIGIBLE and not drive.sideways:
        raise InputError(f"{this} cannot roll sideways. Turn, step, and turn back.")
    if turn * drive.turning_radius > ahead + _NEGLIGIBLE:
        raise InputError(
            f"{this} turns no tighter than a radius of {drive.turning_radius:.2f} m. "
            "Use an arc that is wider."
        )


def sweep(pose: Array, twist: Array, lever: float) -> Array:
    """Return the poses that a steady `twist` passes through in one unit of time."""
    ahead, aside, turn = twist.tolist()
    shares = np.linspace(0, 1, 3 + int(math.hypot(ahead, aside, lever * turn) / SPACING))
    turns = turn * shares
    chords = complex(ahead, aside) * shares * np.sinc(turns / math.tau)
    chords *= np.exp(1j * (pose[2] + turns / 2))
    return np.asarray(pose + np.column_stack([chords.real, chords.imag, turns]))
