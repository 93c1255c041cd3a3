"""The reference ODE problems: system files, noisy logs, and their Cramér–Rao bounds.

The truth is integrated by SciPy from equations written here a second time, so it shares nothing
with the code that is measured.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml
from scipy.integrate import solve_ivp

from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.templates.machines import machine_of


@dataclass(frozen=True)
class Problem:
    """Equations, and how their log is made."""

    equations: dict[str, str]
    rates: Callable
    """(*state, *parameters) -> the state's rate."""
    parameters: dict[str, tuple[float, float, float]]
    """The truth, and the lower and upper bound."""
    start: tuple[float, ...]
    span: float
    noise: dict[str, float]
    """Of each measured state."""
    samples: int = 1000

    @property
    def file(self) -> dict:
        """The system file's keys."""
        bounds = {name: {"bounds": list(each[1:])} for name, each in self.parameters.items()}
        return {"states": list(self.equations), "parameters": bounds, "equations": self.equations}

    @cached_property
    def machine(self):
        return machine_of(system_file_from(self.file))

    @property
    def truth(self) -> np.ndarray:
        return np.array([each[0] for each in self.parameters.values()], float)

    @property
    def time(self) -> np.ndarray:
        return np.linspace(0, self.span, self.samples)

    @property
    def deviations(self) -> np.ndarray:
        """Each state's noise; NaN if it is not measured."""
        return np.array([self.noise.get(name, np.nan) for name in self.equations])

    @cached_property
    def states(self) -> np.ndarray:
        return self.simulate(self.truth, self.start)

    def simulate(self, values, start) -> np.ndarray:
        return solve_ivp(
            lambda _, x: self.rates(*x, *values),
            (0, self.span),
            start,
            "DOP853",
            self.time,
            rtol=1e-11,
            atol=1e-12,
        ).y.T

    def run(self, seed: int, dropout: float = 0.0, outliers: float = 0.0) -> Run:
        """Return a noisy log. Outliers are 10 to 50 times the noise, of either sign."""
        rng, shape = np.random.default_rng(seed), self.states.shape
        errors = rng.normal(size=shape)
        wild = rng.choice([-1, 1], shape) * rng.uniform(10, 50, shape)
        errors = np.where(rng.random(shape) < outliers, wild, errors)
        errors[rng.random(shape) < dropout] = np.nan
        measured = self.states + errors * self.deviations
        return Run(f"seed {seed}", self.time, np.zeros((self.samples, 0)), measured)

    def write(self, folder: Path, run: Run) -> tuple[Path, Path]:
        """Write the log and the system file, and return their paths."""
        log, system = folder / "log.csv", folder / "system.yaml"
        seen = np.isfinite(self.deviations)
        header = ",".join(["time", *np.array(list(self.equations))[seen]])
        rows = np.c_[run.time, run.measured[:, seen]]
        np.savetxt(log, rows, "%.10g", ",", header=header, comments="")
        system.write_text(yaml.safe_dump(self.file, sort_keys=False))
        return log, system

    def bound(self, known_start: bool = False) -> np.ndarray:
        """Return the least standard deviation of any unbiased estimate of each parameter."""
        count, seen = len(self.truth), np.isfinite(self.deviations)
        point, columns = np.r_[self.truth, self.start], []
        for step in 1e-5 * np.eye(len(point))[: count if known_start else None]:
            up, down = (self.simulate(*np.split(point + s, [count])) for s in (step, -step))
            columns.append(((up - down) / 2e-5 / self.deviations)[:, seen].ravel())
        jacobian = np.transpose(columns)
        return np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian)))[:count]


PROBLEMS = {
    "oscillator": Problem(
        {"x": "v", "v": "-c*v - k*x"},
        lambda x, v, c, k: [v, -c * v - k * x],
        {"c": (0.5, 0, 1.5), "k": (10, 0, 20)},
        (1, 0),
        5,
        {"x": 0.01},
    ),
    "pendulum": Problem(
        {"theta": "omega", "omega": "-c*omega - 10*sin(theta)"},
        lambda theta, omega, c: [omega, -c * omega - 10 * np.sin(theta)],
        {"c": (0.3, 0, 1)},
        (1, 0),
        10,
        {"theta": 0.01},
    ),
    "lorenz": Problem(
        {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
        lambda x, y, z, sigma, rho, beta: [sigma * (y - x), x * (rho - z) - y, x * y - beta * z],
        {"sigma": (10, 0, 30), "rho": (28, 0, 80), "beta": (8 / 3, 0, 10)},
        (1, 1, 1),
        3,
        {"x": 0.02, "y": 0.02, "z": 0.02},
        3000,
    ),
    "surge": Problem(
        {"u": "(10 + a*u + b*u**2) / 45"},
        lambda u, a, b: [(10 + a * u + b * u**2) / 45],
        {"a": (-10, -25, 0), "b": (-30, -75, 0)},
        (0,),
        10,
        {"u": 0.02},
    ),
    "vessel": Problem(
        {
            "u": "(10 + 60*v*r + cx*u) / 45",
            "v": "(3 - 45*u*r + cy*v) / 60",
            "r": "(1 - 15*u*v + cn*r) / 8",
        },
        lambda u, v, r, cx, cy, cn: [
            (10 + 60 * v * r + cx * u) / 45,
            (3 - 45 * u * r + cy * v) / 60,
            (1 - 15 * u * v + cn * r) / 8,
        ],
        {"cx": (-10, -25, 0), "cy": (-30, -75, 0), "cn": (-5, -15, 0)},
        (0, 0, 0),
        10,
        {"u": 0.02, "v": 0.02, "r": 0.01},
    ),
}

SIX_TERMS = Problem(
    {"x": "v", "v": "a*x + b*v + c*x**3 + d*x**2 + e*x*v + f*v*abs(v)"},
    lambda x, v, a, b, c, *_: [v, a * x + b * v + c * x**3],
    {name: (value, -5, 5) for name, value in zip("abcdef", (-2, -0.3, -1, 0, 0, 0), strict=True)},
    (1.5, 0),
    10,
    {"x": 0.01},
)
"""A Duffing oscillator, described with three terms too many."""
