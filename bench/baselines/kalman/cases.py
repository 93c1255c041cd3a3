"""The logs on which the estimators are compared: simulated jumps, and real machines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bench.cache import DATA
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine, build_machine

JUMP, END, PERIOD = 6.0, 12.0, 0.01


@dataclass(frozen=True)
class Trial:
    """A log, and the truth behind it."""

    run: Run
    states: Array
    values: Array
    """At each sample; NaN where nobody knows them."""


@dataclass(frozen=True)
class Case:
    """A machine, its sensors, and where its logs come from."""

    system: dict
    noise: tuple[float, ...]
    trial: Callable[[Case, int, bool], Trial]
    """(the case, a number, whether it is for tuning)."""
    start: float = JUMP
    """s from which the errors count."""
    most: int = 1000
    """Trials that there are."""

    @cached_property
    def machine(self) -> Machine:
        return build_machine(system_file_from(self.system))


def simulated(before, after, push, case: Case, seed: int, tuning: bool, *, ramp=0.0, dropout=0.0):
    """Drive a machine by random tones of RMS `push`, while its parameters change."""
    rng, machine = np.random.default_rng([seed, tuning]), case.machine
    time = np.arange(0, END, PERIOD)
    rates, phases = rng.uniform([[[0.6]], [[0]]], [[[7.0]], [[2 * np.pi]]], (2, 6, len(push)))
    inputs = np.sin(rates * time[:, None, None] + phases).sum(axis=1) * push / np.sqrt(3)
    share = np.clip((time - JUMP + 1e-9) / (ramp or 1e-12), 0, 1)[:, None]
    values = np.array(before) + share * (np.array(after) - before)
    step, states = Kernel(machine.system.step), [np.zeros(len(machine.file.states))]
    for held, now in zip(inputs[:-1], values, strict=False):
        states += step(states[-1], held, now, 0.0, PERIOD)
    return _sensed(case, time, inputs, np.array(states), values, rng, dropout)


def pendulum(name: str, published, case: Case, number: int, tuning: bool) -> Trial:
    rows = np.loadtxt(
        DATA / f"pendulum/{name}_{'train' if tuning else 'test'}_{number:02}.csv",
        delimiter=",",
        skiprows=1,
    )
    time, rng = rows[:, 0] - rows[0, 0], np.random.default_rng([number, tuning])
    return _sensed(case, time, rows[:, :0], rows[:, 1:], np.tile(published, (len(rows), 1)), rng)


def warthog(case: Case, number: int, tuning: bool) -> Trial:
    """Return a minute from the first third of the log for tuning, or else from the last third."""
    rows = np.loadtxt(DATA / "warthog_drive.csv", delimiter=",", skiprows=1)
    rows = rows[(0 if tuning else 9600) + 1200 * number :][:1200]
    time, rng = rows[:, 0] - rows[0, 0], np.random.default_rng([number, tuning])
    return _sensed(case, time, rows[:, 2:4], rows[:, 4:7], np.full((1200, 4), np.nan), rng)


def _sensed(case, time, inputs, states, values, rng, dropout=0.0) -> Trial:
    """The first states are the ones that are measured."""
    measured = states[:, : len(case.noise)] + rng.normal(
        0, case.noise, (len(time), len(case.noise))
    )
    measured[1:][rng.random(len(time) - 1) < dropout] = np.nan
    return Trial(Run("", time, inputs, measured), states, values)


def _system(equations: dict, measured: int, inputs: list, bounds: dict, **more) -> dict:
    return {
        "states": list(equations),
        "equations": equations,
        "inputs": inputs,
        "parameters": {name: {"bounds": each} for name, each in bounds.items()},
        "measurements": {name: name for name in list(equations)[:measured]},
        "hold": True,
        **more,
    }


CART = _system(
    {"x": "v", "v": "(force - damping * v) / mass"},
    1,
    ["force"],
    {"mass": (10, 200), "damping": (0, 500)},
)
SWING = _system(
    {"angle": "rate", "rate": "torque / inertia - damping * rate - gravity * sin(angle)"},
    1,
    ["torque"],
    {"inertia": (0.2, 3), "damping": (0, 2), "gravity": (2, 30)},
)
BOAT = _system(
    {
        "u": "(10 + fx + 60 * v * r + cx * u) / 45",
        "v": "(3 + fy - 45 * u * r + cy * v) / 60",
        "r": "(1 + tz - 15 * u * v + cn * r) / 8",
    },
    3,
    ["fx", "fy", "tz"],
    {"cx": (-50, 0), "cy": (-150, 0), "cn": (-30, 0)},
)
SINGLE = _system(
    {"angle": "rate", "rate": "gravity * sin(angle) - damping * rate"},
    1,
    [],
    {"gravity": (10, 200), "damping": (0, 0.5)},
)
DOUBLE = _system(
    {
        "q1": "w1",
        "q2": "w2",
        "w1": "(outer * t1 - cross * t2) / (inner * outer - cross**2)",
        "w2": "(inner * t2 - cross * t1) / (inner * outer - cross**2)",
    },
    2,
    [],
    {"a1": (0.05, 0.2), "a2": (0.05, 0.2), "I1": (1e-4, 2e-3), "I2": (1e-4, 4e-3), "k1": (0, 1e-3)},
    constants={"m1": 0.09384, "m2": 0.1376, "L1": 0.17272, "k2": 1e-5, "g": 9.8086},
    definitions={
        "inner": "I1 + m1 * a1**2 + m2 * L1**2",
        "outer": "I2 + m2 * a2**2",
        "cross": "m2 * L1 * a2 * cos(q1 - q2)",
        "swing": "m2 * L1 * a2 * sin(q1 - q2)",
        "t1": "(m1 * a1 + m2 * L1) * g * sin(q1) - swing * w2**2 - k1 * w1 + k2 * (w2 - w1)",
        "t2": "m2 * a2 * g * sin(q2) + swing * w1**2 - k2 * (w2 - w1)",
    },
)
WARTHOG = _system(
    {
        "left": "(gain * cmd_left - left) / lag",
        "right": "(gain * cmd_right - right) / lag",
        "yaw_rate": "(0.3 * (right - left) / separation - yaw_rate) / yaw_lag",
    },
    3,
    ["cmd_left", "cmd_right"],
    {"gain": (0.3, 1.5), "lag": (0.1, 3), "separation": (1, 8), "yaw_lag": (0.05, 1)},
)
_INERTIA = 1.091e-4 + 0.14758 * 0.14775**2
_SINGLE = (0.14758 * 9.81 * 0.14775 / _INERTIA, 2.239e-4 / _INERTIA)
_DOUBLE = (0.10857, 0.11678, 4.375e-4, 1.269e-3, 2.371e-4)

CASES = {
    "cart, mass +50%": Case(CART, (0.005,), partial(simulated, (40, 80), (60, 80), [100])),
    "cart, mass +5%": Case(CART, (0.005,), partial(simulated, (40, 80), (42, 80), [100])),
    "cart, mass +50% over 6 s": Case(
        CART, (0.005,), partial(simulated, (40, 80), (60, 80), [100], ramp=6.0)
    ),
    "pendulum, payload, 30% dropout": Case(
        SWING, (0.01,), partial(simulated, (1, 0.5, 10), (1.4, 0.35, 8), [2.5], dropout=0.3)
    ),
    "boat, drag doubled": Case(
        BOAT, (0.02, 0.02, 0.01), partial(simulated, (-10, -30, -5), (-20, -60, -10), [40, 30, 5])
    ),
    "real single pendulum": Case(SINGLE, (0.01,), partial(pendulum, "single", _SINGLE), 1.0, 2),
    "real double pendulum": Case(DOUBLE, (0.01,) * 2, partial(pendulum, "double", _DOUBLE), 1.0, 4),
    "real Warthog": Case(WARTHOG, (0.5, 0.5, 0.1), warthog, 5.0, 4),
}
