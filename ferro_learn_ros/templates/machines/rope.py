"""A hanging rope in a plane: a chain whose joints bend by at most `limit` to either side."""

from __future__ import annotations

import casadi as ca
import numpy as np
from pydantic import Field

from ferro_learn_ros.core.system_file import Section, SystemFile
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.contact.mechanism import Contact
from ferro_learn_ros.model.symbolic import wrapped
from ferro_learn_ros.templates.machines import Example, _contact


class _RopeOptions(Section):
    links: int = Field(5, ge=2, le=12)


def build(file: SystemFile) -> ContactMachine:
    """Build it."""
    links = file.section("options", _RopeOptions).links
    more = {
        "constants": {"limit": 0.3},
        "parameters": {"restitution": _contact.LAWS["restitution"]},
    }
    file = _contact.chain_file(file, links, 0.1, 0.3, more)
    _contact.check_positive(file, "limit")
    return _contact.from_energies(file, _describe)


def example(seed: int) -> Example:
    """Return eight swings of five links."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-1.2, 1.2, (8, 1)) + np.cumsum(rng.uniform(-0.25, 0.25, (8, 5)), axis=1)
    starts = np.hstack([angles, rng.normal(0, 1, (8, 5))])
    file, truth = {"template": "rope"}, {"restitution": 0.0}
    return _contact.simulated(file, truth, starts, duration=0.7, noise=0.01, rng=rng)


def _describe(names: _contact.Names, q: ca.SX, v: ca.SX) -> _contact.Energies:
    kinetic, potential, _ = _contact.hanging(names, q, v)
    # A whole turn is no bend, so logs may wrap each angle by itself.
    bends = [wrapped(each) for each in ca.vertsplit(q[1:] - q[:-1])]
    gaps = [names["limit"] - side * bend for bend in bends for side in (1, -1)]
    return kinetic, potential, [Contact(gap, names["restitution"]) for gap in gaps]
