"""An arm, or any tree of links on a fixed base, from its URDF. Its values are the first guess."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.system_file import Section, SystemFile
from ferro_learn_ros.core.urdf import Link, links_of, number
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._bodies import (
    CENTRE,
    SHAPE,
    TENSOR,
    geometry,
    moments,
    turn,
    unknown,
    wrench,
)
from ferro_learn_ros.templates.machines._mechanics import Mechanism, vector

Load = Callable[[Mapping[str, ca.SX], ca.SX, ca.SX], ca.SX]
"""(every name's value, the tip's position, its velocity) -> its force, in the base's frame."""
TIP = ("tip_x", "tip_y", "tip_z")
"""The constants that place a payload or a load, in the last link's frame."""

_MOST_JOINTS = 30
_FRICTION_SPEED = 0.05
"""rad/s or m/s, over which friction builds up. A sharper law would need far shorter steps."""
_TURNING = ("rad", "rad/s", "N*m", "N*m*s", "kg*m**2")
_UNITS = {
    # Of a position, a velocity, an effort, a damping and a rotor's inertia.
    "revolute": _TURNING,
    "continuous": _TURNING,
    "prismatic": ("m", "m/s", "N", "N*s/m", "kg"),
}
_GROUPS = {
    "mass": ("mass",),
    "com": CENTRE,
    "inertia": (*SHAPE, "armature"),
    "friction": ("friction", "damping"),
    "payload": (),
}


class _ChainOptions(Section):
    fit: tuple[Literal["mass", "com", "inertia", "friction", "payload"], ...] = (
        "mass",
        "com",
        "inertia",
        "friction",
    )
    coupled: tuple[dict[str, float], ...] = ()
    """Motors that turn with several joints: the ratio of each joint's speed in the motor's."""


@dataclass(eq=False)
class _Body:
    """A link that a joint moves, and all that is fixed to it."""

    link: Link
    parent: _Body | None
    mass_moments: Array = field(default_factory=lambda: np.zeros((4, 4)))
    """∫ [r 1]ᵀ[r 1] dm in the link's frame, which adds up over parts."""

    @property
    def joint(self) -> str:
        return _identifier(self.link.joint_name)

    @property
    def prefix(self) -> str:
        return _identifier(self.link.name) + "_"

    @property
    def mass(self) -> float:
        return float(self.mass_moments[3, 3])

    @property
    def slides(self) -> bool:
        return self.link.joint_type == "prismatic"

    @property
    def mount(self) -> tuple[Array, Array]:
        """Its position and rotation in its parent's frame, with the joint at zero."""
        position, rotation = self.link.position, self.link.rotation
        if above := self.parent and self.parent.link:
            position = above.rotation.T @ (position - above.position)
            rotation = above.rotation.T @ rotation
        return position.round(12), rotation.round(12)  # An exact zero costs no arithmetic.


def build(file: SystemFile) -> Machine:
    return mechanism(file).machine()


def example(seed: int) -> Example:
    """Return a three-joint arm whose URDF has the masses and the friction wrong."""
    from ferro_learn_ros.templates.machines._arm import arm_example

    return arm_example(build, seed, joints=3, fit=["mass", "friction"])


def mechanism(
    file: SystemFile, more: Mapping[str, Any] | None = None, load: Load | None = None
) -> Mechanism:
    """Return it. A template that builds on this one adds keys, and a load on the last link."""
    if not file.urdf:
        raise InputError(f"urdf: the template {file.template} needs one. Add 'urdf: FILE'.")
    with links_of(file.urdf, "urdf") as links:
        bodies = _bodies(links)
        reach = max(float(np.linalg.norm(link.position)) for link in links) + 0.1
        total = sum(body.mass for body in bodies)
        unknowns = [_unknowns(body, bodies, total, reach) for body in bodies]
    more = more or {}
    options = file.model_copy(update={"options": more.get("options", {}) | file.options})
    groups, motors = (
        getattr(options.section("options", _ChainOptions), k) for k in ("fit", "coupled")
    )
    fitted = {name for group in groups for name in _GROUPS[group]}
    parameters, constants = {}, {"g": GRAVITY, "friction_speed": _FRICTION_SPEED}
    definitions: dict[str, str] = {}
    for body, (of_link, of_joint) in zip(bodies, unknowns, strict=True):
        definitions |= moments(body.prefix)
        for prefix, group, real in (
            (body.prefix, of_link, body.mass),
            (f"{body.joint}_", of_joint, 1),
        ):
            for name, each in group.items():
                if name in fitted and real:  # A link without mass only joins two joints.
                    parameters[prefix + name] = each
                else:
                    constants[prefix + name] = each["guess"]
    joints = [body.joint for body in bodies]
    for index, motor in enumerate(motors, start=1):
        if not motor or not set(motor) <= set(joints):
            raise InputError(
                f"options.coupled: name the joints of each motor, among {listing(joints)}."
            )
        like = unknowns[joints.index(next(iter(motor)))][1]
        parameters |= {
            f"coupling{index}_{name}": each | {"guess": 0.0} for name, each in like.items()
        }
    centre = bodies[-1].mass_moments[:3, 3] / bodies[-1].mass
    constants |= dict(zip(TIP, centre.tolist(), strict=True))
    if "payload" in groups:
        parameters["payload"] = unknown(0, -total / 20, total / 2, "kg")
    else:
        constants["payload"] = 0.0
    positions, velocities, efforts = (
        {body.joint + suffix: _UNITS[body.link.joint_type][index] for body in bodies}
        for index, suffix in enumerate(("", "_velocity", "_effort"))
    )
    defaults = {
        "states": (*positions, *velocities),
        "units": positions | velocities | dict.fromkeys(definitions, "kg*m**2"),
        "angles": [body.joint for body in bodies if body.link.joint_type == "continuous"],
        "parameters": parameters | more.get("parameters", {}),
        "constants": constants | more.get("constants", {}),
        "definitions": definitions,
    }
    if file.control:
        file = file.model_copy(update={"control": _control(file, bodies)})
    return Mechanism.of(file, defaults, efforts, partial(_laws, bodies, motors, load))


def _control(file: SystemFile, bodies: Sequence[_Body]) -> dict[str, Any]:
    """Return the `control` section, with the URDF's joints and limits where it names none."""
    limits = {}
    for body in bodies:
        lower, upper, effort = (
            number(body.link.joint, "limit", k) for k in ("lower", "upper", "effort")
        )
        if lower < upper and body.link.joint_type != "continuous":
            limits[body.joint] = (lower, upper)
        if effort > 0 and f"{body.joint}_effort" not in {*file.constants, *file.definitions}:
            limits[f"{body.joint}_effort"] = (-effort, effort)
    given = file.control.get("limits", {})
    control = {"track": [body.joint for body in bodies], **file.control}
    return control | {"limits": limits | given if isinstance(given, dict) else given}


def _bodies(links: Sequence[Link]) -> list[_Body]:
    """Return the moving bodies, parents first."""
    owners: dict[Link | None, _Body | None] = {None: None}
    bodies = []
    for link in links:
        owners[link] = owners[link.parent]
        if link.joint_type != "fixed":
            if link.joint_type not in _UNITS or link.joint.find("mimic") is not None:
                raise InputError(
                    f"urdf: the joint {link.joint_name[:80]!r} is no plain revolute, continuous "
                    "or prismatic one. Make it one of these, or fixed."
                )
            if not link.axis.any():
                raise InputError(f"urdf: the joint {link.joint_name[:80]!r} has no axis. Add one.")
            bodies.append(_Body(link, owners[link]))
            owners[link] = bodies[-1]
        if (owner := owners[link]) and (inertial := link.element.find("inertial")) is not None:
            owner.mass_moments += _mass_moments(link, inertial, owner.link)
    if not 0 < len(bodies) <= _MOST_JOINTS:
        raise InputError(f"urdf: has {len(bodies)} moving joints. It needs 1 to {_MOST_JOINTS}.")
    for kind in ("joint", "prefix"):
        if len({getattr(body, kind) for body in bodies}) < len(bodies):
            raise InputError(
                "urdf: two names differ only in punctuation, or not at all. Rename one."
            )
    for body in bodies:
        if not body.mass and all(other.parent is not body for other in bodies):
            raise InputError(f"urdf: the link {body.link.name[:80]!r} needs a rough <inertial>.")
    return bodies


def _mass_moments(link: Link, inertial: Any, frame: Link) -> Array:
    mass = number(inertial, "mass", "value")
    if mass < 0:
        raise ValueError(f"the mass of {link.name[:80]!r} is negative")
    inertia = np.array([[number(inertial, "inertia", name) for name in row] for row in TENSOR])
    own, move = np.diag([0, 0, 0, mass]), np.eye(4)
    own[:3, :3] = np.trace(inertia) / 2 * np.eye(3) - inertia
    position, rotation = link.place(inertial)
    move[:3] = frame.rotation.T @ np.column_stack([rotation, position - frame.position])
    return move @ own @ move.T


def _unknowns(
    body: _Body, bodies: Sequence[_Body], total: float, reach: float
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters of a link and of its joint. Bounds leave room for a payload."""
    per_kilogram = body.mass_moments / (body.mass or np.inf)
    centre = per_kilogram[:3, 3]
    covariance = per_kilogram[:3, :3] - np.outer(centre, centre)
    ends = [centre, *(each.mount[0] for each in bodies if each.parent is body)]
    size = max(reach / 4, *(float(np.linalg.norm(end)) for end in ends))
    link = {"mass": unknown(body.mass, body.mass / 4, 2 * body.mass + total / 2, "kg")}

    joint, lever = body.link.joint, 1.0 if body.slides else reach
    strength = max(number(joint, "limit", "effort"), 0) or total * GRAVITY * lever
    strength = min(strength, 4 * total * GRAVITY * lever)  # Some files say 1000 for "no limit".
    _, _, effort_unit, damping_unit, inertia_unit = _UNITS[body.link.joint_type]
    drive = {"armature": unknown(0, 0, total * lever**2, inertia_unit)}
    for name, unit in (("friction", effort_unit), ("damping", damping_unit)):
        guess = max(number(joint, "dynamics", name), 0)
        drive[name] = unknown(guess, 0, 2 * guess + strength / 4, unit)
    return link | geometry("", centre, covariance, size), drive


def _laws(
    bodies: Sequence[_Body],
    motors: Sequence[Mapping[str, float]],
    load: Load | None,
    names: Mapping[str, ca.SX],
    rates: ca.SX,
) -> tuple[ca.SX, ca.SX]:
    """Return the inverse dynamics by the recursive Newton-Euler method, each body in its frame."""
    still = ca.SX.zeros(3)
    motions: dict[_Body | None, Any] = {None: (still, still, ca.vertcat(0, 0, names["g"]))}
    speeds = [names[f"{body.joint}_velocity"] for body in bodies]
    places, loads = {}, {}
    for index, body in enumerate(bodies):
        offset, rotation, axis = (ca.SX(ca.DM(each)) for each in (*body.mount, body.link.axis))
        if body.slides:
            offset += rotation @ axis * names[body.joint]
        else:
            rotation = rotation @ turn(body.link.axis, names[body.joint])
        spin, spin_rate, specific_force = motions[body.parent]
        specific_force = (
            specific_force + ca.cross(spin_rate, offset) + ca.cross(spin, ca.cross(spin, offset))
        )
        spin, spin_rate, specific_force = (
            rotation.T @ each for each in (spin, spin_rate, specific_force)
        )
        moving, speeding = axis * speeds[index], axis * rates[index]
        if body.slides:
            specific_force = specific_force + 2 * ca.cross(spin, moving) + speeding
        else:
            spin, spin_rate = spin + moving, spin_rate + ca.cross(spin, moving) + speeding
        motions[body], places[body] = (spin, spin_rate, specific_force), (offset, rotation, axis)
        loads[body] = wrench(names, body.prefix, spin, spin_rate, specific_force)
    tip, (force, torque) = vector(names, TIP), loads[bodies[-1]]
    carried = names["payload"] * (
        specific_force + ca.cross(spin_rate, tip) + ca.cross(spin, ca.cross(spin, tip))
    )
    loads[bodies[-1]] = force + carried, torque + ca.cross(tip, carried)

    efforts = ca.SX.zeros(len(bodies))
    for index, body in reversed(list(enumerate(bodies))):
        (force, torque), (offset, rotation, axis) = loads[body], places[body]
        efforts[index] = ca.dot(axis, force if body.slides else torque)
        efforts[index] += _drive(names, body.joint, speeds[index], rates[index])
        if body.parent:
            force, (above_force, above_torque) = rotation @ force, loads[body.parent]
            torque = rotation @ torque + ca.cross(offset, force)
            loads[body.parent] = above_force + force, above_torque + torque
    for index, motor in enumerate(motors, start=1):
        ratios = ca.DM([motor.get(body.joint, 0.0) for body in bodies])
        speed, rate = ca.dot(ratios, ca.vertcat(*speeds)), ca.dot(ratios, rates)
        efforts += ratios * _drive(names, f"coupling{index}", speed, rate)
    if load:
        angles, velocities = vector(names, (body.joint for body in bodies)), ca.vertcat(*speeds)
        carrier: _Body | None = bodies[-1]
        while carrier:
            offset, rotation, _ = places[carrier]
            tip, carrier = offset + rotation @ tip, carrier.parent
        lever = ca.jacobian(tip, angles)
        efforts -= lever.T @ load(names, tip, lever @ velocities)
    return ca.vertcat(*speeds), efforts


def _drive(names: Mapping[str, ca.SX], prefix: str, speed: ca.SX, rate: ca.SX) -> ca.SX:
    """Return the effort that a motor's own inertia and losses take."""
    friction = names[f"{prefix}_friction"] * ca.tanh(speed / names["friction_speed"])
    return names[f"{prefix}_armature"] * rate + names[f"{prefix}_damping"] * speed + friction


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)|^$", "_", name)
