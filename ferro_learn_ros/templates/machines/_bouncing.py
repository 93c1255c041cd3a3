"""Round bodies in an upright box that spans 0 to `width` and 0 to `height`."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import Section, SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.mechanism import Contact
from ferro_learn_ros.templates.machines import _contact, filled

_APART = 1e-18
"""m². Gives two centres in one place a finite distance and direction."""


class _BouncingOptions(Section):
    count: int = Field(2, ge=1, le=5)


def bouncing(file: SystemFile, *, turning: bool) -> ContactMachine:
    """Build uniform discs, or else bodies that neither turn nor rub."""
    count = file.section("options", _BouncingOptions).count
    axes = {"x": "m", "y": "m", **({"angle": "rad"} if turning else {})}
    numbers = range(1, count + 1)
    states = _contact.coordinates({f"{a}{i}": unit for i in numbers for a, unit in axes.items()})
    sizes = {"width": 1.0, "height": 1.0}
    sizes |= {f"{kind}_{i}": s for i in numbers for kind, s in (("mass", 1.0), ("radius", 0.1))}
    laws = _contact.LAWS if turning else {"restitution": _contact.LAWS["restitution"]}
    file = filled(file, {**states, "constants": {"g": 9.81, **sizes}, "parameters": laws})
    _contact.check_positive(file, *sizes)
    return _contact.from_energies(file, partial(_describe, count, turning))


def starts_of_two(rng: np.random.Generator, runs: int, *, turning: bool) -> Array:
    """Return states in which two bodies head for each other."""
    lower = np.array([[0.15, 0.3, -3], [0.65, 0.3, -3], [0.5, -1, -20], [-2.5, -1, -20]])
    upper = np.array([[0.35, 0.6, 3], [0.85, 0.6, 3], [2.5, 1, 20], [-0.5, 1, 20]])
    return rng.uniform(lower, upper, (runs, 4, 3))[:, :, : 2 + turning].reshape(runs, -1)


def _describe(
    count: int, turning: bool, names: _contact.Names, q: ca.SX, v: ca.SX
) -> _contact.Energies:
    places, speeds = (ca.vertsplit(each, 2 + turning) for each in (q, v))
    radii = [names[f"radius_{i + 1}"] for i in range(count)]
    rims = [
        radius * speed[2] if turning else 0 for radius, speed in zip(radii, speeds, strict=True)
    ]

    def touch(gap: ca.SX, normal: ca.SX, velocity: ca.SX, rim: ca.SX) -> Contact:
        if not turning:
            return Contact(gap, names["restitution"])
        slide = normal[1] * velocity[0] - normal[0] * velocity[1] + rim
        return Contact(gap, names["restitution"], names["friction"], [slide])

    kinetic, potential, contacts = ca.SX(0), ca.SX(0), []
    for i, (place, speed) in enumerate(zip(places, speeds, strict=True)):
        mass = names[f"mass_{i + 1}"]
        kinetic += mass * (ca.sumsqr(speed[:2]) + rims[i] ** 2 / 2) / 2
        potential += mass * names["g"] * place[1]
        for axis, size in enumerate((names["width"], names["height"])):
            inward = ca.SX.eye(2)[:, axis]
            contacts.append(touch(place[axis] - radii[i], inward, speed, rims[i]))
            contacts.append(touch(size - place[axis] - radii[i], -inward, speed, rims[i]))
    for i, j in combinations(range(count), 2):
        apart = places[i][:2] - places[j][:2]
        distance = ca.sqrt(ca.sumsqr(apart) + _APART)
        gap = distance - radii[i] - radii[j]
        contacts.append(touch(gap, apart / distance, speeds[i] - speeds[j], rims[i] + rims[j]))
    return kinetic, potential, contacts
