"""Makes a route drivable for a robot that cannot turn on the spot."""

from __future__ import annotations

import cmath
import itertools
import math

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap

_SPARE_LOCK = 1.25
"""Manoeuvres use this multiple of the tightest radius, which leaves steering for corrections."""
_ROOMS = (2.0, 1.5, 1.05, 0.7, 0.35)
"""Radii of route, before and after a bend that is too tight, which a manoeuvre may replace."""
_NEGLIGIBLE = 0.02
"""m of driving, or rad of turning on the spot, that is left to the controller."""
_MOST_COMPARED = 200
"""Points of each, when a manoeuvre is compared with the route that it replaces."""
_REVERSING_COST, _STOP_COST = 1.5, 1.0
"""Of a metre backwards, in metres; and of a change of direction, in radii."""


def drivable(pieces: list[Array], turning_radius: float) -> tuple[list[Array], float]:
    """Replace what is too tight in consecutive pieces of poses, and cut them where they reverse.

    Also return the m by which the result leaves the pieces, which is made as small as it can be.
    """
    radius = _SPARE_LOCK * turning_radius
    poses = np.vstack([pieces[0][0], *(piece[1:] for piece in pieces)])
    steps = np.diff(poses, axis=0)
    lengths = np.hypot(*steps[:, :2].T)
    distance, spacing = np.append(0.0, np.cumsum(lengths)), max(lengths.max(), _NEGLIGIBLE)
    excess = np.append(
        0.0, np.cumsum(np.maximum(np.abs(steps[:, 2]) - lengths / turning_radius, 0))
    )

    def replacing(room: float) -> tuple[Array, float]:
        first = np.searchsorted(distance, distance[:-1] - room * radius)
        last = np.searchsorted(distance, distance[1:] + room * radius, "right") - 1
        replaced = excess[last] - excess[first] > _NEGLIGIBLE
        edges = [0, *(1 + np.flatnonzero(np.diff(replaced))), len(steps)]
        parts, off = [poses[:1]], 0.0
        for a, b in itertools.pairwise(edges):
            if replaced[a]:
                parts.append(_manoeuvre(poses[a], poses[b], radius, spacing))
                off = max(off, _apart(parts[-1], poses[a : b + 1]))
            else:
                parts.append(poses[a + 1 : b + 1][lengths[a:b] > 1e-6])
        return np.vstack(parts), off

    poses, off = min(map(replacing, _ROOMS), key=lambda way: way[1])
    poses[:, 2] = np.unwrap(poses[:, 2])
    steps = np.diff(poses, axis=0)
    ahead = steps[:, 0] * np.cos(poses[:-1, 2]) + steps[:, 1] * np.sin(poses[:-1, 2]) > 0
    edges = [0, *(1 + np.flatnonzero(np.diff(ahead))), len(steps)]
    return [poses[a : b + 1] for a, b in itertools.pairwise(edges) if b > a + 1], off


def _apart(way: Array, route: Array) -> float:
    """Return the furthest that a way gets from a route, or half that which it skips of it."""
    if not len(way):
        return 0.0
    ours, theirs = (each[:: 1 + len(each) // _MOST_COMPARED, :2] @ (1, 1j) for each in (way, route))
    distances = np.abs(ours[:, None] - theirs)
    return float(max(distances.min(axis=1).max(), distances.min(axis=0).max() / 2))


def _manoeuvre(start: Array, end: Array, radius: float, spacing: float) -> Array:
    """Return the poses after `start` on the cheapest arc, line and arc, each driven either way."""
    if math.hypot(*(end - start)[:2], radius * wrap(end[2] - start[2])) < 2 * _NEGLIGIBLE:
        return np.zeros((0, 3))
    moves = min(_candidates(start, end, radius), key=lambda moves: _cost(moves, radius))
    place, yaw = complex(*start[:2]), float(start[2])
    poses = []
    for length, curvature in moves:
        along = np.linspace(0, length, 3 + int(abs(length) / spacing))[1:]
        turn = curvature * along
        places = place + along * np.sinc(turn / math.tau) * np.exp(1j * (yaw + turn / 2))
        if abs(length) > _NEGLIGIBLE / 4:
            poses.append(np.column_stack([places.real, places.imag, yaw + turn]))
        place, yaw = places[-1], yaw + turn[-1]
    return np.vstack(poses)


def _candidates(start: Array, end: Array, radius: float) -> list[list[tuple[float, float]]]:
    """Return each way between two turning circles, as its signed lengths and curvatures."""
    found = []
    for first, last in itertools.product((radius, -radius), repeat=2):
        gap = complex(*(end - start)[:2])
        gap += 1j * (cmath.rect(last, end[2]) - cmath.rect(first, start[2]))
        if abs(gap) < abs(last - first):
            continue
        straight = math.sqrt(abs(gap) ** 2 - (last - first) ** 2)
        for line in (straight, -straight):
            heading = cmath.phase(gap) - math.atan2(last - first, line)
            arcs = first * wrap(heading - start[2]), last * wrap(end[2] - heading)
            found.append([(arcs[0], 1 / first), (line, 0.0), (arcs[1], 1 / last)])
    return found


def _cost(moves: list[tuple[float, float]], radius: float) -> float:
    lengths = [length for length, _ in moves if abs(length) > _NEGLIGIBLE / 4]
    stops = sum(a * b < 0 for a, b in itertools.pairwise(lengths))
    return sum(max(each, -_REVERSING_COST * each) for each in lengths) + _STOP_COST * radius * stops
