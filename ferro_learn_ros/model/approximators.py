"""Families of functions from features to outputs, each written once for every back end.

A back end `xp` is NumPy, jax.numpy, CasADi or the ONNX recorder. All that they share is used here:
products of matrices, and elementwise arithmetic on rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar, TypeVar

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array

Term = tuple[int, ...]
"""The features that a monomial multiplies."""
_Self = TypeVar("_Self", bound="Approximator")


@dataclass(frozen=True)
class Scales:
    """Normalises features and outputs, so that one prior suits all weights."""

    centre: Array
    spread: Array
    size: Array
    """Of each output."""

    @classmethod
    def of(cls, features: Array, targets: Array) -> Scales:
        """Measure them on rows of data."""
        centre = features.mean(axis=0)
        steady = np.ptp(features, axis=0) <= 1e-9 * np.abs(centre)
        spread = np.where(steady, magnitude(features), features.std(axis=0))
        return cls(centre, spread, magnitude(targets))


def magnitude(rows: Array) -> Array:
    """Return each column's root mean square, or 1 where it is all zero."""
    size = np.sqrt(np.mean(rows**2, axis=0))
    return np.where(size > 0, size, 1.0)


@dataclass(frozen=True)
class Approximator(ABC):
    """One member of a family."""

    arrays: tuple[Array, ...]
    """The matrices that training changes."""
    scales: Scales

    sparse: ClassVar[bool] = False
    """Whether training should keep only the weights that the data call for."""

    def forward(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        """Return a row of outputs for each row of features. CasADi takes one row."""
        scales = self.scales
        scaled = (rows - scales.centre[None]) / scales.spread[None]
        return self._scaled(xp, arrays, scaled) * scales.size[None]

    def __call__(self, rows: Array) -> Array:
        outputs: Array = self.forward(np, self.arrays, rows)
        return outputs

    @property
    def weights(self) -> Array:
        """All of `arrays` in one vector, each by row."""
        return np.concatenate([each.ravel() for each in self.arrays])

    def with_weights(self: _Self, weights: Array) -> _Self:
        """Return a copy with other `weights`."""
        pieces = np.split(weights, np.cumsum([each.size for each in self.arrays])[:-1])
        shaped = (new.reshape(old.shape) for new, old in zip(pieces, self.arrays, strict=True))
        return replace(self, arrays=tuple(shaped))

    def function(self) -> ca.Function:
        """Return (features, weights) -> outputs."""
        features = ca.SX.sym("features", len(self.scales.centre))
        transposed = [ca.SX.sym("weights", *each.T.shape) for each in self.arrays]
        outputs = self.forward(ca, [each.T for each in transposed], features.T).T
        return ca.Function("approximator", [features, ca.veccat(*transposed)], [outputs])

    def graph(self) -> bytes:
        """Return it as ONNX, which `read_graph` makes a function again."""
        from ferro_learn_ros.model.onnx_graph import record

        sizes = len(self.scales.centre), len(self.scales.size)
        return record(lambda xp, rows: self.forward(xp, self.arrays, rows), *sizes)

    @abstractmethod
    def _scaled(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any: ...


def monomials(features: int, degree: int) -> list[Term]:
    """Return every term up to a degree, the simplest first."""
    return [t for d in range(degree + 1) for t in combinations_with_replacement(range(features), d)]


@dataclass(frozen=True)
class Polynomial(Approximator):
    """A weighted sum of terms. Its one array is (terms, outputs)."""

    terms: tuple[Term, ...]

    sparse = True

    @classmethod
    def start(cls, scales: Scales, terms: Sequence[Term]) -> Polynomial:
        """Return zero. Its features are not centred, for that would make few terms many."""
        uncentred = Scales(0 * scales.centre, np.hypot(scales.centre, scales.spread), scales.size)
        return cls((np.zeros((len(terms), len(scales.size))),), uncentred, tuple(terms))

    @property
    def coefficients(self) -> Array:
        """(terms, outputs), in the units of the features and outputs."""
        sizes = np.array([self.scales.spread[list(term)].prod() for term in self.terms])
        coefficients: Array = self.arrays[0] * self.scales.size / sizes[:, None]
        return coefficients

    def pruned(self) -> Polynomial:
        """Return the same function, without the terms that no output uses."""
        used = np.flatnonzero(self.arrays[0].any(axis=1)).tolist() or [0]
        return Polynomial((self.arrays[0][used],), self.scales, tuple(self.terms[i] for i in used))

    def graph(self) -> bytes:
        return Approximator.graph(self.pruned())

    def _scaled(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:  # noqa: ARG002
        product = None
        for place in range(max(1, *map(len, self.terms))):
            # Picks each term's factor at this place, or 1 where the term is shorter.
            picked = [term[place] if place < len(term) else -1 for term in self.terms]
            pick = np.eye(len(self.scales.centre) + 1)[:, picked]
            factor = rows @ pick[:-1] + pick[-1:]
            product = factor if product is None else product * factor
        return product @ arrays[0]


@dataclass(frozen=True)
class Blend(Approximator):
    """Linear models, blended by triangular memberships that sum to one.

    Its arrays are the slopes and offsets that all share, and then each model's departure from
    those. A model that saw little data thus stays like the others.
    """

    schedule: int
    """The feature over which the models are spread."""
    knots: Array
    """Rising values of that feature. Beyond the ends, the end's model holds alone."""

    @classmethod
    def start(cls, scales: Scales, schedule: int, knots: Array) -> Blend:
        """Return zero."""
        features, outputs = len(scales.centre), len(scales.size)
        widths = (outputs, outputs * len(knots))
        arrays = tuple(np.zeros((height, width)) for width in widths for height in (features, 1))
        return cls(arrays, scales, schedule, knots)

    def memberships(self, xp: Any, rows: Any) -> Any:
        """Return each model's share, for rows of scaled features."""
        scales, count = self.scales, len(self.knots)
        knots = (self.knots - scales.centre[self.schedule]) / scales.spread[self.schedule]
        slopes = np.outer(np.eye(len(scales.centre))[self.schedule], 1 / np.diff(knots))
        # Each ramp rises from 0 to 1 between two knots. Differences of ramps sum to one.
        ramps = xp.fmin(xp.fmax(rows @ slopes - (knots[:-1] / np.diff(knots))[None], 0.0), 1.0)
        return ramps @ np.diff(np.eye(count), axis=0) + np.eye(1, count)

    def _scaled(self, xp: Any, arrays: Sequence[Any], rows: Any) -> Any:
        slopes, offsets, own_slopes, own_offsets = arrays
        count, outputs = len(self.knots), len(self.scales.size)
        shares = self.memberships(xp, rows) @ np.repeat(np.eye(count), outputs, axis=1)
        own = (shares * (rows @ own_slopes + own_offsets)) @ np.tile(np.eye(outputs), (count, 1))
        return rows @ slopes + offsets + own
