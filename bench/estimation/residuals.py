"""What each learner gains on a robot with a motor curve and drag, which the template lacks.

Each seed records logs and fits them with each learner. Every model then drives a course that is
in no log, and predicts the run that the physics drove. The tuned fallback drives without the MPC.
"""

from __future__ import annotations

import math
import tempfile
import time
from dataclasses import astuple, replace
from itertools import product
from pathlib import Path

import numpy as np

from bench.trials import Trial, options, print_table
from ferro_learn_ros.calibrate.prediction_error import seconds
from ferro_learn_ros.calibrate.samples import Segmenter
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.control.reference.targets import TIMES, TimedPoses
from ferro_learn_ros.core.messages import Reading
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs, bounded
from ferro_learn_ros.learn.robot.validation import predict
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.sim import Course, Payload, Robot, Scene, drive
from ferro_learn_ros.sim.courses import ICE, eight, stop_and_go
from ferro_learn_ros.store.folder import load_robot_model, save_model
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.workflows.robot.fit import fit, robot_learner
from ferro_learn_ros.workflows.robot.replay import observing

CASES = ("mlp", "neural_ode", "sindy", "local_linear", "pid", "calibrator")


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


class Fallback:
    """Drives as the loop does once its solver has failed."""

    def __init__(self, settings):
        self.loop, self.settings = Loop(observing(settings)), settings
        self.pid = Pid(load_robot_model(settings).base, load_robot_model(settings).auxiliary.gains)

    def observe(self, message):
        if isinstance(message, Reading):
            self.loop.observe(message)
        else:
            poses = np.column_stack([message.x, message.y, np.unwrap(message.yaw)])
            self.motion = TimedPoses(np.asarray(message.time), poses)

    def tick(self, now):
        decision = self.loop.tick(now)
        state = np.append(astuple(decision.state)[:6], decision.wheels.speed)
        target = self.motion.at(now + TIMES)
        command = self.pid.command(1 / self.loop.rate, state, target, self.settings)
        return replace(decision, command=command)


def measure(trial: Trial, learners: list[str], folder: Path) -> None:
    robot, settings = with_effects(trial.robot), trial.settings()
    courses = [eight(robot, 0.9, 0.5), eight(robot, 1.8, 1.5), stop_and_go(robot, 1.0, 1)]
    courses.append(stop_and_go(robot, 2.0, 2))
    exam, seeds = eight(robot, 1.3, 0.5), iter(range(10 * trial.seed, 10 * trial.seed + 10))
    runs = [drive(trial.classic(), robot, Course(each), seed=next(seeds)) for each in courses]
    plain = fit([record(folder / f"log{i}", settings, run) for i, run in enumerate(runs)], settings)
    manifest = plain.bundle.manifest
    physics = Physics(manifest.parameters, manifest.guesses, converged=True)
    base = plain.bundle.base(settings.robot, "effort")
    driving = {"logs": plain.segments}
    logs = ReplayedLogs(settings, base, physics, driving, seed=trial.seed)
    exam_seed, tests, rows = next(seeds), [], []
    for learner in (None, *learners):
        started = time.process_time()
        result = robot_learner(learner, settings).fit_robot(logs)
        took, name = time.process_time() - started, learner or "physics"
        guesses = {**manifest.guesses, **bounded(base, result.guesses)}
        bundle = RobotBundle(manifest.model_copy(update={"guesses": guesses}), result.parts)
        save_model(bundle, folder / name)
        fitted = trial.settings({"control.model": str(folder / name)})
        for section in result.sections if learner == "calibrator" else ():
            print_table(f"{section.title}:", section.table[0], section.table[1:])
        if learner == "pid":
            compare_fallbacks(trial, robot, exam, folder)
        if learner in ("pid", "calibrator"):
            continue
        model, (run, samples) = (
            load_robot_model(fitted).base,
            run_loop(fitted, robot, exam, exam_seed),
        )
        if learner is None:
            tests += seconds(filter(None, map(Segmenter(len(base.system.states)).add, samples)))
        errors, ticks = predict(model, tests), 1e3 * np.quantile(run.tick_seconds, [0.5, 0.99])
        figures = (
            1e3 * rms([each.position for each in errors]),
            1e3 * rms([each.heading for each in errors]),
            1e3 * run.rms,
            100 * abs(result.parameters["mass"].value / robot.mass - 1),
            took,
        )
        kept = f"{name}, not kept" if result.findings else name
        rows.append([kept, *(f"{each:.1f}" for each in figures), "{:.2f} / {:.2f}".format(*ticks)])
    header = ["Model", "Position 1 s ahead, mm", "Heading, mrad", "Tracking, mm", "Mass error, %"]
    title = f"RMS errors of each model of `{trial.robot_name}`, on seed {trial.seed}:"
    print_table(title, [*header, "Training, CPU s", "Tick, ms: median / p99"], rows)


def compare_fallbacks(trial: Trial, robot: Robot, exam, folder: Path) -> None:
    scenes = {
        "As logged": Scene(),
        "Half its mass added": Scene(events=(Payload(0.0, robot.mass / 2),)),
        "Ice": Scene(friction=ICE),
    }
    models = [trial.settings({"control.model": str(folder / name)}) for name in ("physics", "pid")]
    rows = [
        [
            name,
            *(
                f"{1e3 * drive(Fallback(m), robot, Course(exam, scene), seed=trial.seed).rms:.1f}"
                for m in models
            ),
        ]
        for name, scene in scenes.items()
    ]
    header = ["Case", "Default gains", "Tuned in the fitted model"]
    print_table("The RMS tracking error with the PID alone, in mm:", header, rows)


def main() -> None:
    parser = options(__doc__, CASES, seeds=1)
    parser.set_defaults(robots=["skid_steer", "differential"])
    args = parser.parse_args()
    for robot, seed in product(args.robots, range(args.first_seed, args.first_seed + args.seeds)):
        with tempfile.TemporaryDirectory() as folder:
            measure(Trial(robot, "", seed, {}), args.cases, Path(folder))


if __name__ == "__main__":
    main()
