"""What the residual network gains on a robot with a motor curve and drag, which the template lacks.

Each seed records logs, fits them with and without the network, and then drives two courses that
are in no log, once with each model. Both models predict the same runs, those driven by the physics.
"""

from __future__ import annotations

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from ferro_learn_ros.learn.residual import predict
from trials import Trial, options, print_table, run_trials, tally

from ferro_learn_ros.core.messages import Reading
from ferro_learn_ros.estimate.forecast import distance, seconds
from ferro_learn_ros.estimate.samples import Stretcher
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Adapter, Loop
from ferro_learn_ros.sim import Course, Robot, drive
from ferro_learn_ros.sim.courses import eight, stop_and_go
from ferro_learn_ros.store import load_base, save_model
from ferro_learn_ros.workflows.fit import fit

CASE = "motor_and_drag"
MODELS = ("physics", "residual")


def with_effects(robot: Robot) -> Robot:
    """At 2 m/s, scaled to the robot, its motors keep 3/8 of their torque and drag is 0.6 m/s²."""
    speed = 2.0 * math.sqrt(robot.scale)
    no_load_speed = 1.6 * speed / robot.wheel_radius
    return replace(robot, no_load_speed=no_load_speed, drag=0.6 * robot.mass / speed**2)


def run_loop(settings, robot, reference, seed):
    """Return a run and its samples. Adaptation runs at 10 Hz, as it does in its own node."""
    loop, adapter, rows = Loop(settings, adapt_inline=False), Adapter(settings), []

    def adapt(truth):
        if round(truth.time * loop.rate) % round(loop.rate / 10) == 0:
            rows.extend(new := loop.drain_samples())
            loop.observe(adapter.update(new))

    loop.arm()
    return drive(loop, robot, Course(reference), seed=seed, rate=loop.rate, before_tick=adapt), rows


def record(path, settings, run):
    with BagWriter(path, settings) as bag:
        for arrival, message in run.messages:
            if isinstance(message, Reading):
                bag.write(message, arrival)
    return open_log(path, settings)


def rms(values) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def measure(trial: Trial) -> dict:
    robot, settings = with_effects(trial.robot), trial.settings()
    lessons = [eight(robot, 0.9, 0.5), eight(robot, 1.8, 1.5), stop_and_go(robot, 1.0, 1)]
    lessons.append(stop_and_go(robot, 2.0, 2))
    exams = {"eight": eight(robot, 1.3), "stop and go": stop_and_go(robot, 1.4, 2)}
    seeds = iter(range(10 * trial.seed, 10 * trial.seed + 10))
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        runs = [run_loop(settings, robot, lesson, next(seeds))[0] for lesson in lessons]
        logs = [record(Path(folder, f"log{i}"), settings, run) for i, run in enumerate(runs)]
        exam_seeds, tests = [next(seeds) for _ in exams], []
        for name in MODELS:
            bundle = fit(
                logs, settings, learner="mlp" if name == "residual" else None, seed=trial.seed
            ).bundle
            save_model(bundle, Path(folder, name))
            fitted = trial.settings({"control.model": str(Path(folder, name))})
            vehicle, tracking = load_base(fitted).vehicle, {}
            for (course, exam), seed in zip(exams.items(), exam_seeds, strict=True):
                run, rows = run_loop(fitted, robot, exam, seed)
                tracking[f"Tracking RMS, {course}, mm"] = 1e3 * run.rms
                if name == "physics":
                    stretcher = Stretcher(len(vehicle.system.states))
                    tests += seconds(filter(None, map(stretcher.add, rows)))
            errors = predict(vehicle, tests)
            result[name] = {
                "Position 1 s ahead, mm": 1e3 * rms([each.position for each in errors]),
                "Heading 1 s ahead, mrad": 1e3 * rms([each.heading for each in errors]),
                "Both as one distance, mm": 1e3 * rms([distance(each) for each in errors]),
                **tracking,
                "Mass error, %": 100
                * abs(bundle.manifest.parameters["mass"].value / robot.mass - 1),
            }
        result["kept"] = bundle.network is not None
    return result


def main() -> None:
    parser = options(__doc__, [CASE], seeds=2)
    parser.set_defaults(robots=["skid_steer", "differential"], jobs=2)
    for (robot, _), results in run_trials(measure, parser.parse_args(), [CASE]).items():
        rows = []
        for figure in results[0]["physics"]:
            alone, learned = (np.array([each[name][figure] for each in results]) for name in MODELS)
            ratios = learned / alone
            medians = (f"{np.median(values):.1f}" for values in (alone, learned))
            rows.append([figure, *medians, f"{np.median(ratios):.2f} / {ratios.max():.2f}"])
        title = f"{robot}: the network was kept in {tally(each['kept'] for each in results)} fits"
        print_table(title, ["Median", "Physics", "With the network", "Ratio, median / worst"], rows)


if __name__ == "__main__":
    main()
