"""The state as small networks of time and space: one for each window of time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ferro_learn_ros.core.messages import Array, Indices

Order = tuple[int, ...]
"""A derivative: how often it is taken along each axis."""

_TILE, _TILES = (8, 128), (64, 4)
"""Points in a tile and tiles in a call, for one axis and for more. JAX sees no other shape, so it
compiles a network once, whatever the log's length and however the windows are split."""


@dataclass(frozen=True)
class TimeWindows:
    """Boxes that follow one another along the first axis, run after run."""

    run: Indices
    lower: Array
    """(windows, axes)."""
    upper: Array

    def __len__(self) -> int:
        return len(self.run)

    @property
    def half(self) -> Array:
        """Half of each one's size."""
        return (self.upper - self.lower) / 2

    @property
    def joined(self) -> Indices:
        """Those that the next one continues."""
        return np.flatnonzero(self.run[1:] == self.run[:-1])

    def each(self, local: Array, which: Indices | None = None) -> Sites:
        """Return the same local points in each of some windows, or of all."""
        which = np.arange(len(self)) if which is None else which
        return Sites(self, np.repeat(which, len(local)), np.tile(local, (len(which), 1)))

    def locate(self, runs: Indices, points: Array) -> Sites:
        """Return the sites of points, which come by run, and by time within it."""
        window = np.zeros(len(runs), np.intp)
        for run in np.unique(runs):
            own = np.flatnonzero(self.run == run)
            starts = self.lower[own[1:], 0]
            window[runs == run] = own[np.searchsorted(starts, points[runs == run, 0], "right")]
        return Sites(self, window, (points - self.lower[window]) / self.half[window] - 1)


@dataclass(frozen=True)
class Sites:
    """Points, in the order of their windows."""

    windows: TimeWindows
    window: Indices
    local: Array
    """(points, axes), from -1 to 1 across a window."""

    @property
    def points(self) -> Array:
        """In seconds and metres."""
        return self.windows.lower[self.window] + (self.local + 1) * self.windows.half[self.window]

    def __getitem__(self, rows: Any) -> Sites:
        return Sites(self.windows, self.window[rows], self.local[rows])


@dataclass(frozen=True)
class WindowNetwork:
    """The shape of each window's network. Its weights are a row of a matrix: layer after layer.

    A jet is the outputs' derivatives at a point, of shape (orders, outputs).
    """

    depth: int
    width: int
    activation: str
    periodic: tuple[bool, ...]
    """For each axis. A periodic one enters as a sine and a cosine, so it needs no loss."""
    outputs: int
    orders: tuple[Order, ...]
    """The first is the value itself."""

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Of each layer's matrix, whose last row is its bias."""
        widths = (len(self.periodic) + sum(self.periodic), *[self.width] * self.depth, self.outputs)
        return [(before + 1, after) for before, after in pairwise(widths)]

    @property
    def size(self) -> int:
        """Weights in one window."""
        return sum(rows * columns for rows, columns in self.shapes)

    @property
    def hidden(self) -> int:
        """Weights before the last layer."""
        return self.size - (self.width + 1) * self.outputs

    def start(self, seed: int) -> Array:
        """Return hidden weights whose features bend all over the window, and differ."""
        rng = np.random.default_rng(seed)
        layers = [rng.normal(0, 1 / np.sqrt(rows), (rows, n)) for rows, n in self.shapes[:-1]]
        if len(layers[0]) == 2:
            # On a line, even spacing resolves far more than chance does.
            share, index = np.linspace(0, 1, self.width), np.arange(self.width)
            if self.activation == "sin":
                pairs = index // 2
                layers[0] = np.stack([(pairs + 1) * np.pi / 3, index % 2 * np.pi / 2])
            else:
                layers[0] = np.stack([np.full(self.width, 1.2), 3.6 * share - 1.8])
        return np.concatenate([layer.ravel() for layer in layers])

    def imitate(self, hidden: Array, local: Array, targets: Array, smoothing: float) -> Array:
        """Return weights that give `targets`, of shape (windows, points, outputs), at `local`."""
        features = _features(np, self, hidden, local)
        mean = targets.mean(axis=1, keepdims=True)
        design = features - features.mean(axis=0)
        ridge = np.vstack([design, smoothing * np.eye(self.width)])
        slopes = np.linalg.pinv(ridge)[:, : len(local)] @ (targets - mean)
        last = np.concatenate([slopes, mean - features.mean(axis=0)[None] @ slopes], axis=1)
        return np.hstack([np.tile(hidden, (len(targets), 1)), last.reshape(len(targets), -1)])

    def jets(self, weights: Array, sites: Sites) -> Array:
        """Return the jet at each site."""
        shape = (len(self.orders), self.outputs)
        return self._tiled(_tile_jets, shape, weights, sites) * self._chain_factors(sites)

    def gradients(self, weights: Array, sites: Sites, slopes: Array) -> Array:
        """Return the gradient of Σ slopes·jet at each site, to its own window's weights."""
        slopes = slopes * self._chain_factors(sites)
        return self._tiled(_tile_gradients, (self.size,), weights, sites, slopes)

    def _chain_factors(self, sites: Sites) -> Array:
        each = np.prod(sites.windows.half[:, None] ** -np.array(self.orders, float), axis=2)
        factors: Array = each[sites.window, :, None]
        return factors

    def _tiled(
        self,
        function: Callable[..., Any],
        shape: tuple[int, ...],
        weights: Array,
        sites: Sites,
        *more: Array,
    ) -> Array:
        result = np.empty((len(sites.window), *shape))
        with jax.enable_x64():
            for rows, real in _calls(sites.window, *(_TILES if self.periodic[1:] else _TILE)):
                arguments = (each[rows] for each in (sites.local, *more))
                tiles = function(self, weights[sites.window[rows[:, 0]]], *arguments)
                result[rows[real]] = np.asarray(tiles)[real]
        return result


def _calls(window: Indices, tile: int, tiles: int) -> Iterator[tuple[Indices, Any]]:
    """Pack points into tiles of one window each. Give each call's points, and which are real."""
    counts = np.bincount(window)
    padding = -counts % tile
    places = np.arange(len(window)) + (np.cumsum(padding) - padding)[window]
    rows = np.full(-(-(counts + padding).sum() // (tile * tiles)) * tile * tiles, -1)
    rows[places] = np.arange(len(window))
    for call in rows.reshape(-1, tiles, tile):
        yield call, call >= 0


def _features(xp: Any, network: WindowNetwork, weights: Any, local: Any) -> Any:
    """Return the last hidden layer. `xp` is NumPy or jax.numpy."""
    inputs = []
    for axis, periodic in enumerate(network.periodic):
        x = local[..., axis]
        inputs += [xp.sin(np.pi * x), xp.cos(np.pi * x)] if periodic else [x]
    row, start = xp.stack(inputs, axis=-1), 0
    for rows, columns in network.shapes[:-1]:
        layer = weights[start : start + rows * columns].reshape(rows, columns)
        row = getattr(xp, network.activation)(row @ layer[:-1] + layer[-1])
        start += rows * columns
    return row


def _jet(network: WindowNetwork, weights: Any, point: Any) -> Any:
    last = weights[network.hidden :].reshape(-1, network.outputs)

    def derivative(order: Order, at: Any) -> Any:
        if not any(order):
            return _features(jnp, network, weights, at)
        unit = np.eye(len(order))[np.flatnonzero(order)[-1]]
        lower = tuple(int(each) for each in order - unit)
        return jax.jvp(partial(derivative, lower), (at,), (unit,))[1]

    features = jnp.stack([derivative(order, point) for order in network.orders])
    return (features @ last[:-1]).at[0].add(last[-1])


@partial(jax.jit, static_argnums=0)
def _tile_jets(network: WindowNetwork, weights: Any, points: Any) -> Any:
    return jax.vmap(jax.vmap(partial(_jet, network), (None, 0)))(weights, points)


@partial(jax.jit, static_argnums=0)
def _tile_gradients(network: WindowNetwork, weights: Any, points: Any, slopes: Any) -> Any:
    gradient = jax.grad(lambda w, point, slope: jnp.sum(_jet(network, w, point) * slope))
    return jax.vmap(jax.vmap(gradient, (None, 0, 0)))(weights, points, slopes)
