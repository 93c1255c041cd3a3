"""A planar Cosserat rod in motion."""

from __future__ import annotations

import numpy as np
from scipy.integrate import solve_ivp

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._cosserat import LENGTH, NOISE, TRUTH, rod, turned

_MASS, _ROTARY, _DRAG = 1.0, 0.002, 2.0
"""Of the example, per metre: kg, kg·m², N·s/m."""
_ELEMENTS, _MARKERS = 48, 8
"""Twice as many elements move the example by under 0.15 mm, half of its noise."""


def expand(file: SystemFile) -> SystemFile:
    """Return the equations. The file gives the length, as the extent of s, and the mass."""
    if "line_density" not in {**file.constants, **file.parameters}:
        raise InputError("constants: add line_density, the rod's mass per metre.")
    inertia = ("line_density*x_tt + drag*x_t", "line_density*y_tt + drag*y_t")
    return rod(file, (*inertia, "rotary_inertia*theta_tt"), {"rotary_inertia": 0.0, "drag": 0.0})


def example(seed: int) -> Example:
    """The poses of eight markers at 100 Hz, while the tip is pulled and swung for a second."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 1, 101)
    x, y, theta = rng.normal(_motion(times), NOISE).reshape(-1, 3).T
    time = np.repeat(times, _MARKERS)
    s = np.tile(np.linspace(0, LENGTH, _MARKERS + 1)[1:], len(times))
    force_x, force_y = _load(time)
    return Example(
        {
            "template": "cosserat_dynamic",
            "coordinates": {"s": [0.0, LENGTH]},
            "constants": {"line_density": _MASS, "rotary_inertia": _ROTARY, "drag": _DRAG},
        },
        {"time": time, "s": s, "force_x": force_x, "force_y": force_y}
        | {"x": x, "y": y, "theta": theta},
        TRUTH,
    )


def _load(time: Array | float) -> Array:
    rise = np.tanh(3 * time) ** 2
    return np.array([4 * rise * np.sin(3 * time) ** 2, 3 * rise * np.sin(6 * time)])


def _motion(times: Array) -> Array:
    """Return (times, markers, pose), by finite differences: places on nodes, angles between."""
    axial, shear, bending = TRUTH.values()
    step = LENGTH / _ELEMENTS
    owned = np.append(np.full(_ELEMENTS - 1, step), step / 2)  # The tip's node has half an element.

    def rates(time: float, state: Array) -> Array:
        pose, speed = state.reshape(2, 3, _ELEMENTS)
        tangent, theta = np.diff(pose[:2], prepend=0) / step, pose[2]
        along, across = turned(-theta, *tangent)
        force = turned(theta, axial * (along - 1), shear * across)
        moment = bending * np.diff(np.r_[-theta[0], theta, theta[-1]]) / step
        push = np.diff(np.c_[force, _load(time)]) / owned - _DRAG * speed[:2]
        twist = np.diff(moment) / step + tangent[0] * force[1] - tangent[1] * force[0]
        return np.concatenate([speed, push / _MASS, [twist / _ROTARY]]).ravel()

    start = np.zeros((6, _ELEMENTS))
    start[0] = step * np.arange(1, _ELEMENTS + 1)
    solved = solve_ivp(rates, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-5, atol=1e-7)
    poses = solved.y.reshape(6, _ELEMENTS, -1)[:3]
    poses[2, :-1] = (poses[2, :-1] + poses[2, 1:]) / 2
    every = _ELEMENTS // _MARKERS
    return np.asarray(poses[:, every - 1 :: every].T)
