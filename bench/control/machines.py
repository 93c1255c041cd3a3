"""`engine.control` against a tuned PID, on the machines of `examples/machines`.

Each follows waves for 8 s under 20 ms of delay, and takes on a payload or meets a current after 4.
The PID has the reference's speed too. On the six-joint arm, where no diagonal gains hold the path,
it also has the URDF's mass matrix and gravity. Its gains are searched on seed 0.
"""

from __future__ import annotations

import argparse
import time

import mujoco
import numpy as np
from scipy.optimize import minimize

from examples.machines.plants import PERIOD, PLANTS
from ferro_learn_ros.engine import control

TIMES = np.arange(0, 10, PERIOD)
TICKS, SETTLED = 800, 100
INERTIAS = {"joint": [0.42], "arm": [1] * 6, "auv": [18, 22, 27, 0.55]}
"""By which the PID's gains are scaled."""


def error_of(plant, decide) -> float:
    """Return the RMS error of the tracked states, after the first second."""
    desired, errors = np.transpose(list(plant.reference(TIMES).values())), []
    for tick in range(TICKS):
        errors.append(plant.position - desired[tick])
        if not np.abs(errors[-1]).max() < 3:
            return 3.0 + (TICKS - tick) / TICKS
        plant.step(decide(tick, plant.sense()))
    return float(np.sqrt(np.mean(np.square(errors[SETTLED:]))))


def pid(name: str, seed: int, logs: np.ndarray, limits: np.ndarray) -> float:
    plant, (kp, ki, kd) = PLANTS[name](seed), np.exp(logs)
    desired, scale = (
        np.transpose(list(plant.reference(TIMES).values())),
        np.array(INERTIAS[name]),
    )
    speeds, total, last = np.gradient(desired, PERIOD, axis=0), np.zeros(len(scale)), [0.0]

    data = mujoco.MjData(plant.empty) if name == "arm" else None

    def decide(tick: int, seen: dict) -> dict:
        position, turn = np.array([seen[each] for each in plant.tracked]), np.eye(len(scale))
        if name == "auv":
            cos, sin = np.cos(seen["yaw"]), np.sin(seen["yaw"])
            turn[:2, :2] = [[cos, -sin], [sin, cos]]
            speed = turn @ [seen[each] for each in "uvwr"]
        elif name == "arm":
            speed = np.array([seen[f"{each}_velocity"] for each in plant.tracked])
        else:
            speed, last[0] = (position - last[0]) / PERIOD, position
        total[:] += PERIOD * (error := desired[tick] - position)
        push = scale * ((kp * error + ki * total + kd * (speeds[tick] - speed)) @ turn)
        if name == "arm":
            data.qpos[:] = position
            mujoco.mj_forward(plant.empty, data)
            data.qacc[:] = push
            mujoco.mj_rne(plant.empty, data, 1, push)
        return dict(zip(plant.inputs, np.clip(push, -limits, limits), strict=True))

    return error_of(plant, decide)


def ours(name: str, seed: int) -> tuple[float, float, list[float]]:
    """Return the error, the load's relative error over the last second, and each tick's ms."""
    plant, spent, loads = PLANTS[name](seed), [], []
    loop = control(plant.system)
    loop.follow(TIMES, plant.reference(TIMES))

    def decide(_tick: int, seen: dict) -> dict:
        began = time.process_time()
        decision = loop.tick(plant.time, seen)
        spent.append(1e3 * (time.process_time() - began))
        loads.append([decision.parameters[each].value / truth - 1 for each, truth in plant.truth])
        return decision.command

    return error_of(plant, decide), float(np.sqrt(np.mean(np.square(loads[-100:])))), spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(PLANTS), default=list(PLANTS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.cases:
        given = control(PLANTS[name].system).settings.limits
        limits = np.array([given[each][1] for each in PLANTS[name].inputs])
        start = np.log([300.0, 2000.0, 25.0])
        simplex = start + np.vstack([np.zeros(3), np.diag([0.5, 0.8, 0.4])])
        gains = minimize(
            lambda logs: np.log(pid(name, 0, logs, limits)),  # noqa: B023
            start,
            method="Nelder-Mead",
            options={"maxfev": 40, "initial_simplex": simplex},
        ).x
        seeds = range(100, 100 + options.seeds)
        theirs = np.mean([pid(name, seed, gains, limits) for seed in seeds])
        errors, loads, spent = zip(*(ours(name, seed) for seed in seeds), strict=True)
        median, p99 = np.quantile(spent, [0.5, 0.99])
        print(
            f"{name}: ours {1e3 * np.mean(errors):.2f}, PID {1e3 * theirs:.2f} mrad or mm (gains "
            f"{np.exp(gains).round(2)}); load off by {max(loads):.1%}; "
            f"tick {median:.1f} ms, p99 {p99:.1f}"
        )


if __name__ == "__main__":
    main()
