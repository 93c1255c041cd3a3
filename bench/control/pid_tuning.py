"""A PID tuned inside a plant that is learned from a log, and then run on the true plant."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.workflows.system.fit import fit_system

NOISE, GOAL, SECONDS = 0.005, 0.5, 10.0
FILE = {"states": ["x", "v"], "inputs": ["force"], "equations": {"x": "v"}}


def rates(state, force):
    """A mass on a stiffening spring."""
    x, v = state
    return [v, force - 0.5 * v - 2 * x - x**3]


def force_at(t):
    return 1.5 * np.sin(0.5 * t) + 1.2 * np.sin(1.9 * t) + np.sin(3.7 * t)


def main() -> None:
    times, rng = np.arange(0, 40, 0.04), np.random.default_rng(100)
    truth = solve_ivp(lambda t, s: rates(s, force_at(t)), (0, 40), [0, 0], t_eval=times, rtol=1e-8)
    rows = np.column_stack([times, truth.y.T + rng.normal(0, NOISE, (1000, 2)), force_at(times)])
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            log := Path(folder, "log.csv"), rows, "%.6f", ",", header="time,x,v,force", comments=""
        )
        result = fit_system([log], SystemFile.model_validate(FILE), "spring", Job(), "pid")
    print(*result.outcome.findings, pid := result.outcome.details["pid"], sep="\n", file=sys.stderr)

    state, before, integral, dt, errors = np.zeros(2), 0.0, 0.0, pid["dt"], []
    for _ in range(round(SECONDS / dt)):
        x = state[0] + rng.normal(0, NOISE)
        integral += pid["ki"] * (GOAL - x) * dt
        force = pid["kp"] * (GOAL - x) + integral - pid["kd"] * (x - before) / dt
        force, before = np.clip(force, rows[:, 3].min(), rows[:, 3].max()), x
        state = solve_ivp(lambda _, s, f=force: rates(s, f), (0, dt), state, rtol=1e-8).y[:, -1]
        errors.append(abs(GOAL - state[0]))
    late = max(errors[len(errors) // 2 :])
    print(f"After a step of {GOAL} on the true plant, the error is at most {late:.4f} from 5 s on.")


if __name__ == "__main__":
    main()
