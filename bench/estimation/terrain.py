"""Telling the ground: a real Husky's terrains, a second lap over ice, and unfamiliar ground."""

from __future__ import annotations

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import cache
from bench.trials import Trial, options, print_table
from ferro_learn_ros.core.messages import Reading
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.estimate.terrain.classifier import Recogniser
from ferro_learn_ros.learn.robot import terrain
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.logs.folders import logs_below
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import Course, Patch, Scene
from ferro_learn_ros.sim.courses import ICE, eight, shuttle, stop_and_go
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.robot.replay_samples import spectra_of

DATA = cache.DATA / "borealtc"
HUSKY = {
    "preset": "husky",
    "robot.joint_velocity_unit": "m/s",
    "columns.gyro": ["wx", "wy", "wz"],
    "columns.accel": ["ax", "ay", "az"],
    "columns.wheel_velocity": ["velL", "velR"],
}
FOLDS = 5
PAVING = 0.0004  # m RMS
GROUNDS = {"paving": Scene(roughness=PAVING), "ice": Scene(friction=ICE)}
HARD = 3.0  # m/s², half as much again as ice gives


def husky_runs() -> dict[str, list]:
    settings, runs = settings_from(HUSKY, "the Husky"), {}
    for path in logs_below([DATA]):
        spectra = spectra_of(open_log(path, settings), settings)
        runs.setdefault(terrain.terrain_of(path), []).extend([spectra] * bool(len(spectra.times)))
    return runs


def husky(runs: dict[str, list], seed: int) -> None:
    """Every run is held out once, whole."""
    rng, counts, delays = np.random.default_rng(seed), 0, []
    folds = {name: rng.permutation(len(each)) % FOLDS for name, each in runs.items()}
    for fold in range(FOLDS):
        seen, held = (
            {
                n: [r for r, f in zip(runs[n], folds[n], strict=True) if (f == fold) == out]
                for n in runs
            }
            for out in (False, True)
        )
        terrains, _ = terrain.learn(seen, seed, lambda _: None)
        counts += terrain.confusion(terrains, held)
        delays += delays_of(terrains, held, rng)
    section = terrain.confusion_section(list(runs), counts)
    print_table(f"Seed {seed}. {section.title}", section.table[0], section.table[1:])
    print(f"A change of terrain is noticed after {np.median(delays):.1f} s (median).\n")


def delays_of(terrains, held: dict[str, list], rng) -> list[float]:
    """Join the runs in a random order, and time how long each new terrain takes to be told."""
    named = [(name, run) for name, runs in held.items() for run in runs]
    recogniser, last, delays = Recogniser(terrains), None, []
    for name, run in (named[i] for i in rng.permutation(len(named))):
        right = np.array(list(map(recogniser.add, run.times, run.rows))) == name
        if last not in (None, name):
            delays.append(run.times[right.argmax()] - run.times[0] if right.any() else np.inf)
        last = name
    return delays


def lessons(trial: Trial, folder: Path) -> dict[str, list]:
    """Record gentle driving on each ground, under the classic controller."""
    settings, logs = trial.settings(), {}
    for name, scene in GROUNDS.items():
        (folder / name).mkdir()
        for i, path in enumerate((eight(trial.robot, 1.4), stop_and_go(trial.robot, 1.2, 2))):
            run = replace(trial, seed=i).drive(trial.classic(), Course(path, scene))
            with BagWriter(folder / name / str(i), settings) as bag:
                for arrival, message in run.messages:
                    if isinstance(message, Reading):
                        bag.write(message, arrival)
            logs.setdefault(name, []).append(open_log(folder / name / str(i), settings))
    return logs


def laps(trial: Trial, model: Path) -> list[str]:
    """Return the RMS error on the ice in each lap, in cm, and when the robot knew that it was."""
    scale = trial.robot.scale
    patch = Patch(6 * scale, 0.0, 4 * scale, ICE, roughness=0.0)
    course = Course(shuttle(trial.robot, HARD), Scene(roughness=PAVING, patches=(patch,)))
    loop = Loop(trial.settings({"control.model": str(model)}))
    loop.arm()
    run = trial.drive(loop, course)
    times = run.true("time")
    on = course.position(times)[:, 0] > patch.x - patch.radius
    visits = np.flatnonzero(np.diff(np.pad(on, 1))).reshape(-1, 2)
    first, second = (100 * np.sqrt(np.mean(run.errors[a:b] ** 2)) for a, b in visits)
    entered = visits[1, 0]
    told = next((d.time for d in run.decisions[entered:] if d.terrain == "ice"), np.nan)
    return [
        f"{first:.2f}",
        f"{second:.2f}",
        f"{second / first:.2f}",
        "" if np.isnan(told) else f"{told - times[entered]:.1f}",
    ]


def second_lap(trials: list[Trial], logs: dict[str, list], folder: Path) -> None:
    """The robot starts knowing how each ground feels, and nothing of its friction."""
    bundle = fit(
        [log for each in logs.values() for log in each], trials[0].settings(), learner="terrain"
    ).bundle
    blank = replace(
        bundle.auxiliary.terrains, found={name: {} for name in bundle.auxiliary.terrains.found}
    )
    save_model(
        replace(bundle, parts=replace(bundle.auxiliary, terrains=blank).parts()), folder / "with"
    )
    save_model(replace(bundle, parts={}), folder / "without")
    rows = [["without", trials[0].seed, *laps(trials[0], folder / "without")]]
    rows += [["with", trial.seed, *laps(trial, folder / "with")] for trial in trials]
    header = ["Classifier", "Seed", "First lap, cm", "Second", "Ratio", "Recognised after, s"]
    print_table(f"The RMS error of `{trials[0].robot_name}` on the ice:", header, rows)


def unfamiliar(trial: Trial, logs: dict[str, list], folder: Path) -> None:
    """An autoencoder that knows paving meets other driving."""
    save_model(
        fit(logs["paving"], trial.settings(), learner="autoencoder").bundle, folder / "coder"
    )
    rows, path = [], eight(trial.robot, 1.2, 0.5)
    scenes = {**GROUNDS, "three times as rough": Scene(roughness=3 * PAVING)}
    for name, scene in scenes.items():
        loop = Loop(trial.settings({"control.model": str(folder / "coder")}))
        loop.arm()
        run = trial.drive(loop, Course(path, scene))
        flags = np.array([each.unfamiliar for each in run.decisions])[run.true("vx") > 0.1]
        rows.append([name, f"{flags.mean():.0%}", f"{flags.argmax() / 100:.1f}" * int(flags.any())])
    header = ["Ground", "Driving called unfamiliar", "First after, s"]
    print_table(f"An autoencoder that knows only paving, on `{trial.robot_name}`:", header, rows)


def main() -> None:
    parser = options(__doc__, ["husky", "second_lap", "unfamiliar"], seeds=2)
    parser.set_defaults(robots=["skid_steer", "differential"])
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    if "husky" in args.cases:
        runs = husky_runs()
        print(f"Read in {time.process_time():.0f} s of CPU")
        for seed in seeds:
            husky(runs, seed)
    for robot in args.robots if set(args.cases) - {"husky"} else ():
        trials = [Trial(robot, "", seed, {}) for seed in seeds]
        with tempfile.TemporaryDirectory() as folder:
            logs = lessons(trials[0], Path(folder))
            if "second_lap" in args.cases:
                second_lap(trials, logs, Path(folder))
            if "unfamiliar" in args.cases:
                unfamiliar(trials[0], logs, Path(folder))


if __name__ == "__main__":
    main()
