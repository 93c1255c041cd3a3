"""A planar Cosserat rod at rest. Each run is one load."""

from __future__ import annotations

import numpy as np
from scipy.integrate import solve_bvp

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._cosserat import LENGTH, NOISE, TRUTH, rod, turned

_LOADS = ((0.0, 3.0), (6.0, -4.0), (-1.0, -2.0), (8.0, 1.0))
"""N. The example's bend, pull and push."""


def expand(file: SystemFile) -> SystemFile:
    """Return the equations. The file gives the length, as the extent of s."""
    return rod(file, ("0", "0", "0"), {})


def example(seed: int) -> Example:
    """The poses of 20 markers under each of four loads."""
    rng, markers = np.random.default_rng(seed), np.linspace(0, LENGTH, 21)[1:]
    poses = np.concatenate([_shape(load, markers) for load in _LOADS])
    x, y, theta = rng.normal(poses, NOISE).T
    run, force_x, force_y = np.repeat(np.c_[np.arange(len(_LOADS)), _LOADS], len(markers), axis=0).T
    log = {"load": run, "s": np.tile(markers, len(_LOADS)), "force_x": force_x, "force_y": force_y}
    file = {"template": "cosserat_static", "coordinates": {"s": [0.0, LENGTH]}, "segment": "load"}
    return Example(file, log | {"x": x, "y": y, "theta": theta}, TRUTH)


def _shape(load: tuple[float, float], markers: Array) -> Array:
    axial, shear, bending = TRUTH.values()

    def slopes(_s: Array, state: Array) -> Array:
        _, _, theta, moment = state
        along, across = turned(-theta, *load)
        dx, dy = turned(theta, 1 + along / axial, across / shear)
        return np.array([dx, dy, moment / bending, dy * load[0] - dx * load[1]])

    mesh = np.linspace(0, LENGTH, 40)
    straight = np.outer([1, 0, 0, 0], mesh)
    solved = solve_bvp(slopes, lambda root, tip: np.r_[root[:3], tip[3]], mesh, straight, tol=1e-7)
    return np.asarray(solved.sol(markers)[:3].T)
