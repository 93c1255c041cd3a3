"""A planar chain of rods that swings from a pivot, and whose joints can hit the ground."""

from __future__ import annotations

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.system_file import Section, SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.mechanism import Contact
from ferro_learn_ros.templates.machines import Example, _contact


class _PendulumOptions(Section):
    links: int = Field(3, ge=1, le=10)


def build(file: SystemFile) -> ContactMachine:
    """Build it. The ground lies `height` below the pivot."""
    links = file.section("options", _PendulumOptions).links
    more = {"constants": {"height": 0.4 * links}, "parameters": _contact.LAWS}
    return _contact.from_energies(_contact.chain_file(file, links, 1.0, 0.5, more), _describe)


def example(seed: int) -> Example:
    """Return twelve falls of three links."""
    rng = np.random.default_rng(seed)
    angles = rng.choice([-1, 1], (12, 1)) * rng.uniform(0.7, 1.4, (12, 3))
    starts = np.hstack([angles, rng.normal(0, 0.5, (12, 3))])
    file, truth = {"template": "chain_pendulum"}, {"friction": 0.5, "restitution": 0.0}
    return _contact.simulated(file, truth, starts, duration=0.7, noise=0.01, rng=rng)


def _describe(names: _contact.Names, q: ca.SX, v: ca.SX) -> _contact.Energies:
    kinetic, potential, ends = _contact.hanging(names, q, v)
    laws = names["restitution"], names["friction"]
    return kinetic, potential, [Contact(names["height"] + up, *laws, [slide]) for up, slide in ends]
