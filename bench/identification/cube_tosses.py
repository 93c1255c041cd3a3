"""Real cube tosses: fit on 300 and roll out the other 100, beside MuJoCo tuned on the same 300."""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np
from mujoco import rollout

from bench.cache import DATA
from bench.trials import print_table
from ferro_learn_ros.model.contact.smoothing import anneal
from ferro_learn_ros.store import load_model

DT, FITTED = 1 / 148, 300
HALF_WIDTH, MASS, INERTIA = 0.0524, 0.37, 0.00081
SYSTEM = f"""\
template: box_on_plane
constants: {{half_width: {HALF_WIDTH}, mass: {MASS}, inertia: {INERTIA}}}
segment: toss
"""
ROUND = "parameters: {edge_radius: {bounds: [0, 0.02]}}\n"
SUBSTEPS = 3
# Friction, log10 of solref's time constant and damping ratio, solimp's d, and the table's height.
TUNED = np.array([[0.1, -2.35, -1.0, 0.5, -0.003], [0.3, -1.3, 0.5, 0.999, 0.003]])


def mujoco_cube(timestep: float, cone: str = "elliptic") -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string(f"""<mujoco>
      <option timestep="{timestep}" cone="{cone}"/>
      <worldbody>
        <geom type="plane" size="0 0 1"/>
        <body><freejoint/><geom type="box" size="{HALF_WIDTH} {HALF_WIDTH} {HALF_WIDTH}"/>
          <inertial pos="0 0 0" mass="{MASS}" diaginertia="{INERTIA} {INERTIA} {INERTIA}"/></body>
      </worldbody></mujoco>""")


def mujoco_rollouts(model: mujoco.MjModel, tuned: np.ndarray, tosses: list) -> list[np.ndarray]:
    """MuJoCo's free joint has the log's frames: world velocity, and body angular velocity."""
    model.geom_friction[:, 0], model.geom_solref[:] = tuned[0], 10 ** tuned[1:3]
    model.geom_solimp[:, :2] = tuned[3]
    data, table, runs = mujoco.MjData(model), tuned[4] * np.eye(13)[2], []
    for toss in tosses:
        start, steps = np.append(0, toss[0] - table), SUBSTEPS * (len(toss) - 1)
        (states,), _ = rollout.rollout(model, data, start[None], nstep=steps)
        runs.append(np.vstack([toss[0], states[SUBSTEPS - 1 :: SUBSTEPS, 1:] + table]))
    return runs


def errors(runs: list[np.ndarray], tosses: list[np.ndarray]) -> np.ndarray:
    """Return each toss's mean position error in cm, and mean rotation error in degrees."""
    each = []
    for run, toss in zip(runs, tosses, strict=True):
        alike = np.minimum(np.abs(np.sum(run[:, 3:7] * toss[:, 3:7], axis=1)), 1)
        apart = np.linalg.norm(run[:, :3] - toss[:, :3], axis=1)
        each.append((100 * apart.mean(), np.degrees(2 * np.arccos(alike)).mean()))
    return np.array(each)


def tuned_mujoco(cone: str, tosses: list[np.ndarray]) -> tuple[mujoco.MjModel, np.ndarray]:
    """Search on the very errors that are scored, each against its own mean."""
    model = mujoco_cube(DT / SUBSTEPS, cone)

    def costs(cloud: np.ndarray) -> np.ndarray:
        runs = (mujoco_rollouts(model, point, tosses) for point in cloud)
        return np.array([np.log(errors(each, tosses).mean(axis=0)).sum() for each in runs])

    return model, anneal(costs, TUNED.mean(axis=0), TUNED, np.random.default_rng(0), rounds=7)


def ours(lines: list[str], folder: Path, system: str) -> tuple[object, float]:
    """Fit by the command line with an empty cache. Return the model and the CPU time."""
    fitted = [line for line in lines[1:] if int(line.split(",")[0]) < FITTED]
    (folder / "tosses.csv").write_text("\n".join([lines[0], *fitted]))
    (folder / "cube.yaml").write_text(system)
    command = [f"XDG_CACHE_HOME={folder}", Path(sys.executable).with_name("ferro-learn"), "fit"]
    command += ["tosses.csv", "--system", "cube.yaml", "--out", "model"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(["env", *command], cwd=folder, stdout=sys.stderr, check=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return load_model(folder / "model"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, nargs="?", default=DATA / "cube_tosses.csv")
    parser.add_argument("--cones", nargs="*", default=["elliptic"], help="MuJoCo's, to tune")
    arguments = parser.parse_args()
    rows = np.loadtxt(arguments.log, delimiter=",", skiprows=1)
    tosses = [rows[rows[:, 0] == each, 2:] for each in np.unique(rows[:, 0])]
    taught, held = tosses[:FITTED], tosses[FITTED:]

    results = []
    for name, system in (("Ours", SYSTEM), ("Ours, with `edge_radius`", SYSTEM + ROUND)):
        with tempfile.TemporaryDirectory() as folder:
            model, seconds = ours(arguments.log.read_text().splitlines(), Path(folder), system)
        runs = [model.rollout(t[0], np.zeros((len(t) - 1, 0)), DT) for t in held]
        values = dict(zip(model.manifest.parameters, model.values, strict=True))
        results.append((name, values, errors(runs, held), seconds))
    for cone in arguments.cones:
        started = time.process_time()
        peer, tuned = tuned_mujoco(cone, taught)
        theirs = errors(mujoco_rollouts(peer, tuned, held), held)
        seconds = time.process_time() - started
        results.append((f"MuJoCo, {cone} cone", {"friction": tuned[0]}, theirs, seconds))
    table, first = [], results[0][2]
    for name, values, found, seconds in results:
        gaps = (found - first).mean(axis=0), (found - first).std(axis=0) / np.sqrt(len(held))
        cells = [
            f"{error:.2f}" + f" ({gap:+.2f} ± {std:.2f})" * (found is not first)
            for error, gap, std in zip(found.mean(axis=0), *gaps, strict=True)
        ]
        shown = ", ".join(f"`{key}` {value:.3g}" for key, value in values.items())
        table.append((name, shown, *cells, round(seconds)))
    print_table(
        "Mean errors of the held-out tosses, with the difference from the first row and its "
        "standard error:",
        ("Model", "Fitted values", "Position, cm", "Rotation, °", "CPU s to fit"),
        table,
    )


if __name__ == "__main__":
    main()
