"""Lays a wheeled robot's path between a new start pose and a new goal pose.

Points are complex numbers. Each step dz of the path becomes w·dz, and the heading there turns by
arg w. So a step that lay along the heading still does, forwards or backwards, and what wheels could
drive they still can. w is the scale and the turn from the old chord to the new, eased over to the
turns that the two headings ask for. What then lacks to the goal is made up by adding λ·q, where

    dq/du = conj(z − mean z),    so that    ∫ q dz = −∫ |z − mean z|² du.

That is the smoothest such change along u, and it leaves both headings. The integral is not zero
for any path that moves, so λ always exists: arrival needs no search, and cannot fail.
"""

from __future__ import annotations

import cmath

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap

ON_THE_SPOT = 0.05
"""m. A path that stays within this has no direction to scale or to bend."""
_RETURNING = 0.2
"""A path that ends within this share of its size from its start keeps that size."""
_RIGID, _STIFFENING = 0.1, 0.4
"""Shares of the length, back from the goal: the last is not bent at all, and from the other on it
is bent ever less. So a dock is entered as it was taught."""

_Points = NDArray[np.complex128]


def places(poses: Array) -> _Points:
    """Return the positions of rows of x, y and yaw."""
    points: _Points = poses[..., 0] + 1j * poses[..., 1]
    return points


def size_of(poses: Array) -> float:
    """Return how far a path gets from its start, in metres."""
    return float(np.abs(places(poses - poses[0])).max())


def own_steps(poses: Array) -> _Points:
    """Return each step as the robot makes it: ahead, and i times to its left."""
    return np.diff(places(poses)) / _facing(poses)


def sideways_share(poses: Array) -> float:
    """Return the share of a path's length that lies across the robot's heading."""
    steps = own_steps(poses)
    return float(np.abs(steps.imag).sum() / (np.abs(steps).sum() + ON_THE_SPOT))


def rolled(poses: Array) -> Array:
    """Return a path without its sideways motion, which noise and skidding put in."""
    return _poses(poses[0], own_steps(poses).real * _facing(poses), poses[:, 2])


def chord_ratio(poses: Array, start: Array, goal: Array) -> complex | None:
    """Return the scale and the turn from a path's chord to the new one. None if it returns."""
    chord, size = complex(places(poses[-1] - poses[0])), size_of(poses)
    if size < ON_THE_SPOT or abs(chord) < _RETURNING * size:
        return None
    return complex(places(goal - start)) / chord


def bent(poses: Array, start: Array, goal: Array, lever: float, ratio: complex | None) -> Array:
    """Return the path from `start` to `goal`. `lever` is the metres that count for a radian."""
    steps = np.diff(places(poses))
    lengths = np.abs(steps)
    travel = lengths + lever * np.abs(np.diff(poses[:, 2])) + 1e-12
    first, last = start[2] - poses[0, 2], goal[2] - poses[-1, 2]
    if size_of(poses) < ON_THE_SPOT:
        share = np.append(0.0, np.cumsum(travel)) / travel.sum()
        yaws = poses[:, 2] + first + wrap(last - first) * share
        return _poses(start, places(goal - start) * np.diff(share), yaws)

    left = 1 - (np.cumsum(lengths) - lengths / 2) / lengths.sum()
    du = travel * np.interp(left, (_RIGID, _STIFFENING), (0.0, 1.0))
    du /= du.sum()
    scale, turn = (1.0, first) if ratio is None else cmath.polar(ratio)
    change = wrap(last - turn) - wrap(first - turn)
    eased = np.exp(1j * (first + change * np.append(0.0, np.cumsum(du))))
    w = max(scale, 1e-6) * eased

    middles = np.cumsum(steps) - steps / 2
    q = np.append(0.0, np.cumsum(np.conj(middles - middles @ du) * du))
    w += q * (places(goal - start) - _means(w) @ steps) / (_means(q) @ steps)
    turns = np.unwrap(np.angle(w))
    return _poses(start, _means(w) * steps, poses[:, 2] + turns - turns[0] + first)


def excess_turn(poses: Array, radius: float) -> float:
    """Return the most, in radians, by which any segment turns more than that radius allows."""
    allowed = np.append(0.0, np.cumsum(np.abs(np.diff(places(poses))))) / radius
    excess = np.array([poses[:, 2], -poses[:, 2]]) - allowed
    return float((excess - np.minimum.accumulate(excess, axis=1)).max())


def moved(pose: Array, old: Array, new: Array) -> Array:
    """Return the pose that is to `new` as `pose` is to `old`."""
    turn = new[2] - old[2]
    place = complex(places(new) + places(pose - old) * cmath.rect(1.0, turn))
    return np.array([place.real, place.imag, pose[2] + turn])


def _facing(poses: Array) -> _Points:
    facing: _Points = np.exp(0.5j * (poses[:-1, 2] + poses[1:, 2]))
    return facing


def _means(values: _Points) -> _Points:
    return (values[:-1] + values[1:]) / 2


def _poses(start: Array, steps: _Points, yaws: Array) -> Array:
    points = np.append(0.0, np.cumsum(steps))
    return np.column_stack([start[0] + points.real, start[1] + points.imag, yaws])
