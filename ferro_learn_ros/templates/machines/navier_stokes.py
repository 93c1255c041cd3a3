"""Incompressible flow in a plane. The pressure `p` is per unit of density, and is never needed."""

from __future__ import annotations

import numpy as np
from scipy.integrate import solve_ivp

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.templates.machines import Example, filled

_KEYS = {
    "states": ["u", "v", "p"],
    "parameters": {"viscosity": {"bounds": [0.0, 1.0], "unit": "m^2/s"}},
    "equations": {
        "u": "-u*u_x - v*u_y - p_x + viscosity*(u_xx + u_yy)",
        "v": "-u*v_x - v*v_y - p_y + viscosity*(v_xx + v_yy)",
    },
    "constraints": ["u_x + v_y"],
    "boundary": {"x": "open", "y": "open"},
    "units": {"u": "m/s", "v": "m/s", "p": "m^2/s^2"},
}
_GRID = 32
"""Fourier modes along each axis of the example. Twice as many change it by 0.1 mm/s."""


def expand(file: SystemFile) -> SystemFile:
    """Return the equations. The file gives the extent, and any boundary that is not open."""
    if set(file.coordinates) - {"t"} != {"x", "y"}:
        raise InputError("coordinates: give the flow's extent, as in {x: [0, 2], y: [0, 1]}.")
    return filled(file, _KEYS)


def example(seed: int) -> Example:
    """Eddies that shear one another and decay in a periodic box, seen at 1,500 scattered points."""
    rng, viscosity, noise = np.random.default_rng(seed), 0.05, 0.01
    times = np.linspace(0, 2, 25)
    places = rng.uniform(0, 2 * np.pi, (len(times), 60, 2))
    u, v = velocities(viscosity, times, places) + rng.normal(0, noise, (2, *places.shape[:2]))
    columns = np.repeat(times, places.shape[1]), places[..., 0], places[..., 1], u, v
    return Example(
        {
            "template": "navier_stokes",
            "coordinates": {"x": [0.0, 2 * np.pi], "y": [0.0, 2 * np.pi]},
            "boundary": {"x": "periodic", "y": "periodic"},
        },
        {name: each.ravel() for name, each in zip(("time", *"xyuv"), columns, strict=True)},
        {"viscosity": viscosity},
    )


def velocities(viscosity: float, times: Array, places: Array) -> Array:
    """Solve the example's vorticity by Fourier series, and return u and v at each time's places."""
    waves = np.fft.fftfreq(_GRID, 1 / _GRID)
    kx, ky = np.meshgrid(waves, waves, indexing="ij")
    squared = kx**2 + ky**2
    curl = np.array([1j * ky, -1j * kx]) / np.maximum(squared, 1)
    unaliased = np.maximum(np.abs(kx), np.abs(ky)) < _GRID / 3

    def rate(_time: float, flat: Array) -> Array:
        vorticity = flat.reshape(_GRID, _GRID)
        flow, slope = (
            np.fft.ifft2(each * vorticity).real for each in (curl, 1j * np.array([kx, ky]))
        )
        carried = unaliased * np.fft.fft2(np.sum(flow * slope, axis=0))
        return np.ravel(-carried - viscosity * squared * vorticity)

    x, y = np.meshgrid(*[2 * np.pi * np.arange(_GRID) / _GRID] * 2, indexing="ij")
    start = 2 * np.sin(x) * np.sin(y) + 0.6 * np.cos(2 * x + y) + 0.4 * np.sin(y + 1)
    solved = solve_ivp(
        rate, (0, times[-1]), np.fft.fft2(start).ravel(), t_eval=times, rtol=1e-8, atol=1e-7
    )
    modes = curl[:, None] * solved.y.T.reshape(-1, _GRID, _GRID) / _GRID**2
    along_x, along_y = (np.exp(1j * places[..., axis, None] * waves) for axis in (0, 1))
    return np.asarray(np.einsum("ctij,tpi,tpj->ctp", modes, along_x, along_y).real)
