"""Runs cut into windows, each rolled out from a start of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Indices, Mask
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.learn.shooting.samples import wrap
from ferro_learn_ros.model.batch import Differentiable, chained

_FAR = 1e12


@dataclass(frozen=True)
class RolloutWindows:
    """Results are (windows, samples, measurements), and NaN where there is no sample."""

    problem: ShootingProblem
    first: Indices
    """Each window's first row in the samples."""
    counts: Indices
    parts: Indices
    """Steps from each sample to the next."""
    used: Mask
    """The measurements that count."""
    stepper: Differentiable | None = None
    """As `Flow.carry` takes it. Its values may go on beyond the machine's parameters."""

    @property
    def steps(self) -> int:
        """How many it takes to roll them all out."""
        before = np.append(0, self.parts.cumsum())
        return int(np.sum(before[self.first + self.counts - 1] - before[self.first]))

    def only(self, chosen: Indices) -> RolloutWindows:
        """Return these windows. One may be named twice."""
        return replace(self, first=self.first[chosen], counts=self.counts[chosen])

    def within(self, steps: int) -> RolloutWindows:
        """Return a fair sample of the windows that takes about this many steps, or all."""
        order = np.random.default_rng(0).permutation(len(self.first))
        return self.only(np.sort(order[: max(len(order) * steps // self.steps, 1)]))

    def errors(self, starts: Array, values: Array) -> Array:
        """Return the rollouts less the measurements. `values` is one vector, or a row a window."""
        return self._rolled(starts[:, :, None], values)[..., 0]

    def linearised(self, starts: Array, values: Array, *, free: bool) -> tuple[Array, Array]:
        """Also return, on one more axis, the derivatives by a `free` start and by the values."""
        size = starts.shape[1]
        slopes = np.eye(size, size * free + len(values)) * free
        both = self._rolled(np.dstack([starts, np.tile(slopes, (len(starts), 1, 1))]), values)
        return both[..., 0], np.nan_to_num(both[..., 1:], posinf=0, neginf=0)

    def _rolled(self, carried: Array, values: Array) -> Array:
        problem, samples, carried = self.problem, self.problem.samples, carried.copy()
        values = np.broadcast_to(values, (len(carried), values.shape[-1]))
        own = len(problem.machine.system.parameters)
        # The measurements have no slope of their own by any further values.
        further = values.shape[1] - own if carried.shape[2] > 1 else 0
        shape = len(carried), self.counts.max(), samples.measured.shape[1], carried.shape[2]
        result = np.full(shape, np.nan)
        for k in range(self.counts.max()):
            live = np.flatnonzero(self.counts > k)
            rows = self.first[live] + k
            if k:
                carried[live] = problem.flow.carry(
                    rows - 1, carried[live], values[live], self.parts[rows - 1], self.stepper
                )
            given = samples.inputs[rows], values[live, :own]
            seen = chained(problem.measure, carried[live], *given, beyond=further)
            # A rollout that has blown up is far off, and not missing.
            errors = (
                np.nan_to_num(seen[..., 0], nan=_FAR).clip(-_FAR, _FAR) - samples.measured[rows]
            )
            errors[:, samples.wraps] = wrap(errors[:, samples.wraps])
            seen[..., 0] = np.where(self.used[rows], errors, np.nan)
            result[live, k] = seen
        return result
