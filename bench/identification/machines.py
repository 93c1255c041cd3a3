"""How well `fit` recovers a vessel, and a seven-joint arm that Pinocchio simulates.

The arm's identifiable (base) parameters come from Pinocchio's regressor, by QR with pivoting.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import pinocchio as pin
from scipy.linalg import qr

from bench.trials import FIRST_SCORING_SEED, print_table, tally
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.mechanism.fit import first_estimate
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.templates.machines import chain, fossen, machine_of
from ferro_learn_ros.templates.machines._arm import arm_example
from ferro_learn_ros.templates.machines._examples import tones

JOINTS, PERIOD, SAMPLES = 7, 0.01, 1000


def fitted(keys: dict, run: Run) -> tuple[dict, list[str]]:
    """Return the values, and as cells how many are identified, the time and the findings."""
    began, file = time.process_time(), system_file_from(keys)
    outcome = identify(first_estimate(file, machine_of(file), [run]).machine, [run], Job())
    cells = [
        tally(each.identified for each in outcome.parameters.values()),
        f"{time.process_time() - began:.0f}",
        ", ".join(sorted({f"`{each.code}`" for each in outcome.findings})) or "None",
    ]
    return {name: each.value for name, each in outcome.parameters.items()}, cells


def worst(found: dict, truth: dict, *words: str) -> str:
    errors = {
        word: max(abs(found[name] / truth[name] - 1) for name in truth if word in name)
        for word in words
    }
    return ", ".join(f"`{word}` {100 * error:.2f}%" for word, error in errors.items())


def vessel(seed: int) -> list[str]:
    example = fossen.example(seed)
    columns = np.transpose(list(example.log.values()))
    found, cells = fitted(example.file, Run("", columns[:, 0], columns[:, 1:7], columns[:, 7:]))
    errors = worst(found, example.truth, "added_mass", "linear_drag", "quadratic_drag")
    return ["`fossen`", errors, "", *cells]


def model_of(urdf: str, values: dict) -> pin.Model:
    model = pin.buildModelFromXML(urdf)
    for i in range(1, JOINTS + 1):
        own = {name.split("_", 1)[1]: v for name, v in values.items() if f"{i}_" in name}
        factor = np.diag([own[f"spread_{axis}"] for axis in "xyz"])
        factor[np.tril_indices(3, -1)] = own["shear_xy"], own["shear_xz"], own["shear_yz"]
        second, centre = own["mass"] * factor @ factor.T, [own[f"com_{axis}"] for axis in "xyz"]
        inertia = np.trace(second) * np.eye(3) - second
        model.inertias[i] = pin.Inertia(own["mass"], np.array(centre), inertia)
        model.armature[i - 1] = own["armature"]
        model.friction[i - 1], model.damping[i - 1] = own["friction"], own["damping"]
    return model


def simulate(model: pin.Model, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the torques and states of the arm under computed-torque control."""
    data, path, rows = model.createData(), tones(rng, np.full(JOINTS, 0.7), 0.7), []

    def losses(speed: np.ndarray) -> np.ndarray:
        return model.damping * speed + model.friction * np.tanh(speed / 0.05)

    def rates(state: np.ndarray, torque: np.ndarray) -> np.ndarray:
        q, v = np.split(state, 2)
        return np.append(v, pin.aba(model, data, q, v, torque - losses(v)))

    state, h = np.append(path(0), path(0, 1)), PERIOD / 8
    for now in PERIOD * np.arange(SAMPLES):
        q, v = np.split(state, 2)
        request = path(now, 2) + 225 * (path(now) - q) + 30 * (path(now, 1) - v)
        torque = pin.rnea(model, data, q, v, request) + losses(v)
        rows.append(np.append(torque, state))
        for _ in range(8):
            k1 = rates(state, torque)
            k2 = rates(state + h / 2 * k1, torque)
            k3 = rates(state + h / 2 * k2, torque)
            state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(state + h * k3, torque))
    return np.array(rows)[:, :JOINTS], np.array(rows)[:, JOINTS:]


def base_parameters(model: pin.Model) -> np.ndarray:
    data, points = model.createData(), np.random.default_rng(0).normal(size=(100, 3, JOINTS))
    regressor = np.vstack(
        [
            np.hstack([pin.computeJointTorqueRegressor(model, data, q, v, a), np.diag(a)])
            for q, v, a in points
        ]
    )
    _, upper, order = qr(regressor, mode="economic", pivoting=True)
    rank = np.sum(np.abs(upper.diagonal()) > 1e-8 * abs(upper[0, 0]))
    full = np.append([each.toDynamicParameters() for each in model.inertias[1:]], model.armature)
    return np.linalg.solve(upper[:rank, :rank], upper[:rank] @ full[order])


def arm(seed: int, fit: list[str], torque_noise: float) -> list[str]:
    example, rng = arm_example(chain.build, seed, JOINTS, fit), np.random.default_rng(seed)
    machine, urdf = chain.build(system_file_from(example.file)), example.file["urdf"]
    held = machine.file.constants
    true = model_of(urdf, held | example.truth)
    torques, states = simulate(true, rng)
    states += rng.normal(0, np.repeat([2e-4, 5e-3], JOINTS), states.shape)
    torques += rng.normal(0, torque_noise * torques.std(axis=0), torques.shape)
    found, cells = fitted(example.file, Run("", PERIOD * np.arange(SAMPLES), torques, states))
    drawn = {each.name: each.value for each in machine.system.parameters}
    before, after = (
        np.abs(base_parameters(model_of(urdf, held | values)) / base_parameters(true) - 1)
        for values in (drawn, found)
    )
    combinations = (
        f"{tally(after < 0.02)} within 2%; median {np.median(after):.2%}, worst {after.max():.2%}; "
        f"the URDF's median {np.median(before):.0%}"
    )
    errors = worst(found, example.truth, "mass", "friction", "damping")
    return [f"`chain`: {', '.join(fit)}", errors, combinations, *cells]


def main() -> None:
    machines = {
        "vessel": lambda: vessel(options.seed),
        "masses": lambda: arm(options.seed, ["mass", "friction"], options.torque_noise),
        "arm": lambda: arm(
            options.seed, ["mass", "friction", "com", "inertia"], options.torque_noise
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=machines, default=list(machines))
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--torque-noise", type=float, default=0.0, help="a share of each torque")
    options = parser.parse_args()
    header = ["Template", "Worst errors", "Base parameters", "Identified", "CPU s", "Findings"]
    print_table("One fit of each:", header, (machines[name]() for name in options.cases))


if __name__ == "__main__":
    main()
