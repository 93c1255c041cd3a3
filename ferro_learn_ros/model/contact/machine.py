"""A machine that can touch things."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.contact.mechanism import ContactMechanism
from ferro_learn_ros.model.contact.step import contact_step
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

LONGEST_STEP = 0.01
"""s. Within one step only the first impact bounces, so a longer one is always split."""
UNCONVERGED = 1e-3
"""A solve whose last sweep changed the impulses by more than this share has not converged."""
_OVERLAP = 1e-6
"""m, or rad. A step leaves less than this, so more at the start is the caller's."""
_MOST_PARTS = 10_000
_EXPORTED_WORK = 400
"""Sweeps times rows in a solve of `flat_stepper`, which cannot stop when it has converged."""
_MOST_OPERATIONS = 500_000
"""In a flat graph of several steps. Compilers and onnxruntime take about a minute for these."""


class ContactWarning(UserWarning):
    """A rollout is finite, but not to be trusted as it stands."""


@dataclass(frozen=True)
class ContactMachine(Machine):
    """Its `system.dynamics` is the free motion, and its `system.step` goes through contacts."""

    mechanism: ContactMechanism

    @cached_property
    def step(self) -> ca.Function:
        """(state, input, parameters, dt) -> (next state, the solves' last relative change)."""
        return contact_step(self.mechanism)

    @cached_property
    def differentiable_step(self) -> ca.Function:
        """The same, with implicit derivatives."""
        return contact_step(self.mechanism, differentiable=True)

    @cached_property
    def gaps(self) -> ca.Function:
        """(state, parameters) -> each contact's gap."""
        mechanism = self.mechanism
        x, anchor = mechanism.state, mechanism.anchor
        gaps = ca.substitute(mechanism.gaps, anchor, x[: anchor.numel()])
        return ca.Function("gaps", [x, mechanism.parameters], [ca.densify(gaps)])

    def with_rates(self, rates: ca.Function) -> Machine:
        """Return a smooth machine: dynamics that were learned without the contacts imitate them."""
        return Machine(**_plain(self)).with_rates(rates)

    def stepper(self, values: Array, dt: float, longest_step: float = math.inf) -> ca.Function:
        parts = parts_of(dt, longest_step)
        start, held, _ = (ca.MX.sym("each", each.numel()) for each in self.symbols())
        return _repeated(self.step, start, held, values, dt / parts, parts)

    def flat_stepper(self, values: Array, dt: float, longest_step: float = math.inf) -> ca.Function:
        parts, (start, held, _) = parts_of(dt, longest_step), self.symbols()
        step = contact_step(
            self.mechanism, max(_EXPORTED_WORK // self.mechanism.jacobian.size1(), 16)
        )
        size = _repeated(step, start, held, values, dt / parts, 1).n_instructions()
        if parts > 1 and parts * size > _MOST_OPERATIONS:
            raise InputError(
                f"--dt is {dt:g}, which takes {parts} steps through contacts, each of {size} "
                f"operations. That is too large to export. Give --dt {dt / parts:g}, and call the "
                f"export {parts} times."
            )
        return _repeated(step, start, held, values, dt / parts, parts)

    def rollout(
        self, start: Array, inputs: Array, dt: float, values: Array, longest_step: float = math.inf
    ) -> Array:
        for first in self.mechanism.quaternions:
            if not np.any(start[first : first + 4]):
                raise InputError(f"x0: the quaternion is zero. Set {self.file.states[first]} to 1.")
        if (overlap := -float(self.gaps(start, values).full().min())) > _OVERLAP:
            _warn(f"The start is in penetration by {overlap:.2g}, so the first step moves it out.")
        parts, step = parts_of(dt, longest_step), Kernel(self.step)
        states, unsettled = [np.asarray(start, dtype=float)], []
        for index, held in enumerate(inputs):
            state = states[-1]
            for _ in range(parts):
                state, change = step(state, held, values, dt / parts)
                if change[0] > UNCONVERGED:
                    unsettled.append(index * dt)
            states.append(state)
        if unsettled:
            _warn(
                f"The contact solve did not converge in {len(unsettled)} steps, first at "
                f"{unsettled[0]:g} s. Contacts may be wedged, or may contradict each other."
            )
        return np.array(states)


def with_contacts(machine: Machine, mechanism: ContactMechanism) -> ContactMachine:
    """Return a smooth machine with the contacts of a mechanism, which has its states and rates."""
    for each in mechanism.contacts:
        for name, law, most in (
            ("restitution", each.restitution, 1),
            ("friction", each.friction, math.inf),
        ):
            if ca.SX(law).is_constant() and not 0 <= (value := float(law)) <= most:
                raise InputError(f"a contact's {name} is {value:g}. Keep it from 0 to {most}.")
    x, u, p = (ca.MX.sym("each", each.numel()) for each in machine.symbols())
    d, dt = ca.MX.sym("d", x.numel()), ca.MX.sym("dt")
    pushes = ca.SX.sym("d", x.numel())
    inputs = ca.vertcat(mechanism.inputs, pushes)
    pushed = contact_step(replace(mechanism, inputs=inputs, rates=mechanism.rates + pushes))
    step = ca.Function("step", [x, u, p, d, dt], [pushed(x, ca.vertcat(u, d), p, dt)[0]])
    system = replace(machine.system, step=step)
    return ContactMachine(
        **{**_plain(machine), "system": system, "own_step": True}, mechanism=mechanism
    )


def parts_of(dt: float, longest_step: float = math.inf) -> int:
    """Return into how many equal steps an interval is split."""
    longest = min(longest_step, LONGEST_STEP)
    if dt > _MOST_PARTS * longest:
        raise InputError(f"dt must be under {_MOST_PARTS * longest:g} s for this model.")
    return max(1, math.ceil(dt / longest - 1e-6))


def _repeated(
    step: ca.Function,
    start: ca.SX | ca.MX,
    held: ca.SX | ca.MX,
    values: Array,
    dt: float,
    times: int,
) -> ca.Function:
    state = start
    for _ in range(times):
        state, _ = step(state, held, values, dt)
    names = ["state", "input"], ["next_state"]
    return ca.Function("step", [start, held], [ca.densify(state)], *names)


def _plain(machine: Machine) -> dict[str, Any]:
    return {each.name: getattr(machine, each.name) for each in fields(Machine)}


def _warn(message: str) -> None:
    warnings.warn(message, ContactWarning, stacklevel=3)
