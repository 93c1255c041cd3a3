"""The contact step on many states at once, and its Jacobians."""

from __future__ import annotations

from functools import cached_property

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.batch import Batch, Differentiable
from ferro_learn_ros.model.contact.mechanism import ContactMechanism
from ferro_learn_ros.model.contact.step import contact_step

_WORTH_COMPILING = 40_000, 20_000
"""Steps, and steps with a Jacobian, after which C has paid for its own compilation."""


class Steps(Differentiable):
    """(states, inputs, parameters, step lengths) -> the next states, by the first and the third.

    `expected` counts the steps, and the steps with a Jacobian, that are likely to be asked for.
    """

    def __init__(self, mechanism: ContactMechanism, expected: tuple[int, int] = (0, 0)) -> None:
        self._mechanism = mechanism
        self._compiled = [a > b for a, b in zip(expected, _WORTH_COMPILING, strict=True)]
        sizes = [each.numel() for each in (mechanism.state, mechanism.inputs, mechanism.parameters)]
        self._symbols = [ca.MX.sym("each", size) for size in (*sizes, 1)]

    def __call__(self, *arguments: Array) -> Array:
        return self._step(*arguments)[0]

    def with_slopes(self, *arguments: Array) -> tuple[Array, Array]:
        after, slopes = self._jacobian(*arguments)
        return after, slopes.reshape(len(after), -1, after.shape[1]).swapaxes(1, 2)

    @cached_property
    def _step(self) -> Batch:
        return self._batch([contact_step(self._mechanism)(*self._symbols)[0]], self._compiled[0])

    @cached_property
    def _jacobian(self) -> Batch:
        after, _ = contact_step(self._mechanism, differentiable=True)(*self._symbols)
        varied = ca.vertcat(self._symbols[0], self._symbols[2])
        slopes = ca.jtimes(after, varied, ca.MX(np.eye(varied.numel())))
        return self._batch([after, ca.vec(ca.densify(slopes))], self._compiled[1])

    def _batch(self, results: list[ca.MX], compiled: bool) -> Batch:
        batch = Batch(ca.Function("contact", self._symbols, results))
        if compiled:
            batch.compile()
        return batch
