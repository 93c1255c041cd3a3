"""Moves a machine's state through time, and linearises that motion, quickly enough for a tick."""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.integration import runge_kutta
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine

_STEP_RATE = 1.5
"""The most that a step's length times the fastest eigenvalue may be. RK4 diverges beyond 2.78."""
_MOST_PARTS = 64
"""Into which one step is split."""
_FORGETTING = 0.99
"""Of the fastest eigenvalue, at each linearisation. Friction is stiff only while it reverses."""


def fastest_rate(jacobians: Array) -> float:
    """Return a close bound on the largest eigenvalue, which would take far longer to find."""
    square = jacobians @ jacobians
    rate = float(np.abs(square @ square).sum(axis=-1).max() ** 0.25)
    if not math.isfinite(rate):
        raise FloatingPointError("the equations have no finite derivative")
    return rate


def discretise(jacobians: Array, dt: Array | float, rate: float) -> tuple[Array, Array]:
    """Return exp(A·dt), and its integral over dt, which carries a held push into the state.

    Both arguments may be stacks, and `rate` is their `fastest_rate`. It is stable however stiff.
    """
    halvings = max(0, math.ceil(math.log2(2 * rate * float(np.max(dt)) + 1e-9)))
    one, step = np.eye(jacobians.shape[-1]), dt / 2**halvings
    small = jacobians * step
    integral = (one + small @ (one / 2 + small @ (one / 6 + small / 24))) * step
    transition = one + jacobians @ integral
    for _ in range(halvings):
        transition, integral = transition @ transition, integral + transition @ integral
    return transition, integral


class Propagator:
    """Its `model` is the disturbance of each state in `driven`, and then the parameters."""

    def __init__(self, machine: Machine) -> None:
        x, u, p = machine.symbols()
        self.driven = machine.driven
        pushes, disturbance = ca.SX.sym("pushes", len(self.driven)), ca.SX.zeros(x.numel())
        disturbance[self.driven] = pushes
        model, rates = ca.vertcat(pushes, p), machine.system.dynamics(x, u, p, disturbance)
        self.rates = ca.Function("rates", [x, u, model], [rates])
        last, dt = ca.SX.sym("last", u.numel()), ca.SX.sym("dt")
        end = runge_kutta(lambda at, share: self.rates(at, u + share * (last - u), model), x, dt)
        self._step = Kernel(ca.Function("step", [x, u, last, model, dt], [end], {"cse": True}))
        table = ca.horzcat(ca.jacobian(rates, ca.vertcat(x, model, u)), rates)
        self._table = Kernel(
            ca.Function("linearise", [x, u, model], [ca.densify(ca.vec(table.T))], {"cse": True})
        )
        self._states = x.numel()
        self.rate = 0.0
        """1/s: the fastest recent eigenvalue."""

    def advance(self, state: Array, first: Array, last: Array, model: Array, dt: float) -> Array:
        """Return the state after `dt`, in which the inputs go evenly from `first` to `last`."""
        parts = min(math.ceil(dt * self.rate / _STEP_RATE + 1e-9), _MOST_PARTS)
        change = (last - first) / parts
        for _ in range(parts):
            (state,) = self._step(state, first, first := first + change, model, dt / parts)
        return state

    def linearise(self, state: Array, inputs: Array, model: Array) -> Array:
        """Return, side by side, the rates' Jacobians by the state, the model and the inputs.

        The last column is the rates themselves.
        """
        table = self._table(state, inputs, model)[0].reshape(self._states, -1)
        self.rate = max(_FORGETTING * self.rate, fastest_rate(table[:, : self._states]))
        return table
