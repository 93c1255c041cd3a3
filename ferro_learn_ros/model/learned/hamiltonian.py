"""A Hamiltonian network: H = pᵀM⁻¹(q)p / 2 + V(q), stepped so that energy does not drift.

The states stay positions and velocities. The momenta p = M(q)·v exist only inside a step.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca

from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.learned._mechanism import LearnedMechanism, coordinates
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.mechanics import solve_definite

_PASSES = 4
"""Over each implicit equation. At the longest step, each gains a factor of 20 or more."""


class Hamiltonian(LearnedMechanism):
    """Its network gives the mass matrix's inverse."""

    inverted = True

    def acceleration(self, q: ca.SX, v: ca.SX, u: ca.SX) -> ca.SX:
        """Return the rate of v = M⁻¹p, by Hamilton's equations."""
        p = ca.SX.sym("p", q.numel())
        inverse, energy = self.energies(q)
        push = self.force(v, u) - ca.gradient(ca.bilin(inverse, p, p) / 2 + energy, q)
        rate = ca.jtimes(inverse @ p, q, v) + inverse @ push
        return ca.substitute(rate, p, solve_definite(inverse, v))

    def step(self) -> ca.Function:
        """Return a `System.step` by Störmer-Verlet, which is symplectic for any such H.

        Friction and inputs act in its two half kicks. Other states follow by Heun's method.
        """
        machine = self.machine
        positions, velocities = coordinates(machine)
        x, u, values = machine.symbols()
        d, dt = ca.SX.sym("d", x.numel()), ca.SX.sym("dt")
        q, p = x[positions], ca.SX.sym("p", len(positions))
        inverse, energy = self.energies(q)
        push = self.force(inverse @ p, u) - ca.gradient(ca.bilin(inverse, p, p) / 2 + energy, q)
        kick = ca.Function("kick", [q, p, u, d], [push + solve_definite(inverse, d[velocities])])
        drift = ca.Function("drift", [q, p], [inverse @ p])

        half = start = solve_definite(inverse, x[velocities])
        for _ in range(_PASSES):
            half = start + dt / 2 * kick(q, half, u, d)
        end = q
        for _ in range(_PASSES):
            end = q + dt / 2 * (drift(q, half) + drift(end, half)) + dt * d[positions]

        first = machine.system.dynamics(x, u, values, d)
        ahead = x + dt * first
        ahead[positions], ahead[velocities] = end, drift(end, half + dt / 2 * kick(end, half, u, d))
        after = x + dt / 2 * (first + machine.system.dynamics(ahead, u, values, d))
        after[positions + velocities] = ahead[positions + velocities]
        return ca.Function("step", [x, u, values, d, dt], [after], {"cse": True})


def attach(machine: Machine, part: Part) -> Machine:
    """Put the part's accelerations and its integrator in the machine."""
    mechanism = Hamiltonian.stored(machine, part)
    attached = mechanism.attached()
    return replace(attached, system=replace(attached.system, step=mechanism.step()), own_step=True)
