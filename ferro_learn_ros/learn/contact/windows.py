"""Runs cut into windows, each rolled out from a start of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array, Indices, Mask
from ferro_learn_ros.learn.shooting.samples import Samples, wrap
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.contact.machine import parts_of
from ferro_learn_ros.model.machine import Machine

_DROPOUT = 2.0
"""Usual steps. A window ends before a longer one, which would be stepped too coarsely."""
_WILD = 20.0
"""Times a signal's spread."""
_FAR = 1e12


class ContactStepper(Protocol):
    """A batched step. `Steps` is one; a network's has its weights after the parameters."""

    def __call__(self, states: Array, inputs: Array, values: Array, dt: Array) -> Array: ...

    def linearised(
        self, states: Array, inputs: Array, values: Array, dt: Array
    ) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class RolloutWindows:
    """Results are (windows, samples, measurements), and NaN where there is no sample."""

    machine: Machine
    samples: Samples
    first: Indices
    """Each window's first row in `samples`."""
    counts: Indices
    parts: int
    """Steps from one sample to the next."""
    wild: Mask
    """The measurements that are left out."""
    measure: Batch
    measure_slopes: Batch
    """By the state and the parameters."""

    @classmethod
    def of(cls, machine: Machine, samples: Samples, duration: float) -> RolloutWindows:
        """Cut every unbroken segment into equal windows of about this duration."""
        steps = samples.steps
        usual = float(np.quantile(steps[steps > 0], 0.9))
        length = max(duration / float(np.mean(steps[steps > 0])), 8)
        ends = np.flatnonzero((steps == 0) | (steps > _DROPOUT * usual)) + 1
        pieces = [
            piece
            for rows in np.split(np.arange(len(steps)), ends[:-1])
            for piece in np.array_split(rows, max(round(len(rows) / length), 1))
            if len(piece) > 1
        ]
        x, u, p = machine.symbols()
        seen = machine.measure(x, u, p)
        slopes = ca.vec(ca.densify(ca.jacobian(seen, ca.vertcat(x, p)).T))
        measures = Batch(machine.measure), Batch(ca.Function("slopes", [x, u, p], [slopes]))
        first, counts = np.array([(piece[0], len(piece)) for piece in pieces]).T
        # An impact can look like a spike, so only those far outside the motion's range go.
        apart = np.abs(samples.measured - np.median(np.nan_to_num(samples.tidy), axis=0))
        wild = np.isnan(samples.tidy) & (apart > _WILD * samples.spread)
        # Jitter in the time stamps must not double the steps.
        return cls(machine, samples, first, counts, parts_of(0.8 * usual), wild, *measures)

    @property
    def steps(self) -> int:
        """How many it takes to roll them all out."""
        return int(np.sum(self.counts - 1)) * self.parts

    def only(self, chosen: Indices) -> RolloutWindows:
        """Return these windows. One may be named twice."""
        return replace(self, first=self.first[chosen], counts=self.counts[chosen])

    def within(self, steps: int) -> RolloutWindows:
        """Return a fair sample of the windows that takes about this many steps, or all."""
        order = np.random.default_rng(0).permutation(len(self.first))
        return self.only(np.sort(order[: max(len(order) * steps // self.steps, 1)]))

    def errors(self, stepper: ContactStepper, starts: Array, values: Array) -> Array:
        """Return the rollouts less the measurements. `values` is one vector, or a row a window."""
        errors, states = self._empty(), starts.copy()
        values = np.broadcast_to(values, (len(starts), values.shape[-1]))
        for k, live, rows in self._along():
            for inputs, dt in self._leading_to(rows) if k else ():
                states[live] = stepper(states[live], inputs, values[live], dt)
            errors[live, k] = self._missed(states[live], rows, values[live])
        return errors

    def linearised(
        self, stepper: ContactStepper, starts: Array, values: Array
    ) -> tuple[Array, Array]:
        """Return the errors, and on one more axis their derivatives by the start and the values."""
        size, total = starts.shape[1], starts.shape[1] + len(values)
        errors, states = self._empty(), starts.copy()
        slopes = np.zeros((*errors.shape, total))
        moved = np.tile(np.eye(size, total), (len(starts), 1, 1))
        for k, live, rows in self._along():
            for inputs, dt in self._leading_to(rows) if k else ():
                states[live], step = stepper.linearised(states[live], inputs, values, dt)
                moved[live] = step[:, :, :size] @ moved[live]
                moved[live, :, size:] += step[:, :, size:]
            errors[live, k] = self._missed(states[live], rows, values)
            (seen,) = self.measure_slopes(
                states[live], self.samples.inputs[rows], self._own(values)
            )
            seen = seen.reshape(len(live), errors.shape[2], -1)
            slopes[live, k] = seen[:, :, :size] @ moved[live]
            slopes[live, k, :, size : seen.shape[2]] += seen[:, :, size:]
        return errors, np.nan_to_num(slopes, nan=0, posinf=0, neginf=0, copy=False)

    def _empty(self) -> Array:
        return np.full((len(self.first), self.counts.max(), len(self.machine.measured)), np.nan)

    def _along(self) -> Iterator[tuple[int, Indices, Indices]]:
        """Yield a sample's place in its window, the windows that have it, and their rows."""
        for k in range(self.counts.max()):
            live = np.flatnonzero(self.counts > k)
            yield k, live, self.first[live] + k

    def _leading_to(self, rows: Indices) -> Iterator[tuple[Array, Array]]:
        """Yield the inputs and the length of each step since the sample before."""
        before, after = self.samples.inputs[rows - 1], self.samples.inputs[rows]
        for part in range(self.parts):
            share = 0.0 if self.machine.file.hold else (part + 0.5) / self.parts
            yield before + share * (after - before), self.samples.steps[rows - 1] / self.parts

    def _missed(self, states: Array, rows: Indices, values: Array) -> Array:
        samples = self.samples
        (seen,) = self.measure(states, samples.inputs[rows], self._own(values))
        # A rollout that has blown up is far off, and not missing.
        errors: Array = np.clip(np.nan_to_num(seen, nan=_FAR), -_FAR, _FAR) - samples.measured[rows]
        errors[self.wild[rows]] = np.nan
        errors[:, samples.wraps] = wrap(errors[:, samples.wraps])
        return errors

    def _own(self, values: Array) -> Array:
        return values[..., : len(self.machine.system.parameters)]
