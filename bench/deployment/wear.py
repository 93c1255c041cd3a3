"""A robot that wears while it works, and no person: the monitor, the store and the hot swap.

It gets its first model from its first three minutes. Later a tyre goes soft, a motor weakens and
the bearings drag. Each version is then scored on a test drive that none has seen. The simulation
waits while a retraining runs, so this says nothing about timing.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.deployment.false_drift import plan, request_at, wheel_loop
from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.calibrate.prediction_error import distance, seconds
from ferro_learn_ros.core.messages import Calibration, Command, PredictionError, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy import retraining
from ferro_learn_ros.deploy.hot_swap import HotSwapper
from ferro_learn_ros.deploy.monitor import Monitor
from ferro_learn_ros.deploy.retraining import Retraining
from ferro_learn_ros.learn.robot.validation import predict
from ferro_learn_ros.logs import Log, open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.logs.flight import BEFORE, bags_in
from ferro_learn_ros.runtime import Joints, Loop
from ferro_learn_ros.sim import ROBOTS, Robot, Sensors, Simulation, Wear
from ferro_learn_ros.store.folder import load_robot_model
from ferro_learn_ros.store.versions import Store, with_version
from ferro_learn_ros.templates.vehicle import WHEELS
from ferro_learn_ros.workflows.robot.replay import decisions, observing
from ferro_learn_ros.workflows.robot.replay_samples import Replays

RATE = 50
SENSORS = Sensors(joint_rate=RATE, imu_rate=RATE, pose_rate=10)
NEW = replace(ROBOTS["differential"], no_load_speed=45.0, drag=1.0)
ONSET, WEARING, END, TUNE_EVERY = 360.0, 360.0, 1080.0, 180.0  # s
TEST, SETTLING = 240.0, 15.0  # s of the test drive, and of those that are not scored
ROLLING = 0.1  # m/s of tread, below which a bearing may stick


def worn(onset: float, duration: float) -> Robot:
    left = Wear(onset, duration, 0, radius=0.02, torque=0.15, friction=NEW.joint_friction)
    return replace(NEW, wear=(left, Wear(onset, duration, 1, friction=NEW.joint_friction / 2)))


def write(path: Path, settings: Settings, messages: Iterable[tuple[float, Reading]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with BagWriter(path, settings) as bag:
        for arrival, message in messages:
            bag.write(message, arrival)


class Work:
    """The robot, with all that its nodes do."""

    def __init__(self, settings: Settings, folder: Path, seed: int) -> None:
        self.settings, self.folder = settings, folder
        self.events: list[tuple[str, str]] = []
        self.simulation = Simulation(
            worn(ONSET, WEARING), sensors=SENSORS, seed=seed, delay=1 / RATE
        )
        self.trips = plan(NEW, END, 1.0, seed)[0]
        self.loop = Loop(settings, adapt_inline=False)
        self.swapper = HotSwapper(settings, report=self.say, warn=self.say)
        self.monitor = Monitor(settings, folder, self.record, self.say)
        self.recent: deque[tuple[float, Reading]] = deque()
        self.errors: dict[float, PredictionError] = {}
        self.modes: Counter[str] = Counter()
        self.loop.arm()

    def say(self, text: str) -> None:
        self.events.append((f"{self.simulation.time / 60:.1f}", text))
        print(*self.events[-1], file=sys.stderr)

    def record(self, path: Path) -> None:
        write(path, self.settings, self.recent)
        self.recent.clear()

    def run(self, until: float) -> None:
        while self.simulation.time < until:
            for _ in range(RATE // 10):
                self.tick()
            self.monitor.add(rows := self.loop.drain_samples())
            for message in self.swapper.update(rows, self.loop.version):
                self.loop.observe(message)
                if isinstance(message, Calibration):
                    self.monitor.note(message)
            spent = children()
            while self.monitor.busy:
                time.sleep(0.2)
                self.monitor.poll()
            if children() > spent:
                self.say(f"That took {children() - spent:.0f} s of CPU time.")

    def tick(self) -> None:
        readings = self.simulation.advance(self.simulation.time + 1 / RATE)
        now = self.simulation.time
        for message in (*readings, request_at(self.trips, now)):
            self.loop.observe(message)
        decision = self.loop.tick(now)
        self.modes[decision.mode.value if decision.command is not None else "no command"] += 1
        if decision.command is not None:
            self.simulation.command(decision.command)
            readings.append(Command(now, decision.command))
        if error := decision.prediction_error:
            self.errors[error.time] = error
        self.recent.extend((now, each) for each in readings)
        while self.recent and self.recent[0][0] < now - BEFORE:
            self.recent.popleft()

    def commission(self) -> None:
        """Fit and promote the first model, from as much driving as a retraining gets."""
        logs = bags_in(self.folder, "drive")
        job = Retraining(self.folder, self.settings, "mlp", logs[:2] + logs[3:5], logs[2::3])
        while not (outcome := job.poll()):
            time.sleep(0.2)
        job.close()
        self.say(f"The first model. {outcome.message}")


def children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def test_drive(robot: Robot, settings: Settings, path: Path, seed: int) -> Log:
    """Drive by a plain wheel loop, so that no model has a say in it."""
    simulation = Simulation(robot, sensors=SENSORS, seed=seed, delay=0.002)
    trips, messages = plan(robot, TEST, 1.0, seed)[0], []
    for tick in range(1, round(TEST * RATE)):
        for reading in simulation.advance(now := tick / RATE):
            messages.append((now, reading))
            if isinstance(reading, Joints):
                simulation.command(wheel_loop(robot, request_at(trips, now), reading.velocity))
    write(path, settings, messages)
    return open_log(path, settings)


def rms(errors: Iterable[PredictionError], start: float = SETTLING, end: float = END) -> str:
    misses = [distance(each) for each in errors if start < each.time <= end]
    return f"{1e3 * np.sqrt(np.mean(np.square(misses))):.1f}"


def scores(log: Log, settings: Settings, versions: list[str]) -> Iterable[list[str]]:
    """Yield each version's error as it is stored; for the first and the last, also adapting."""
    replays = Replays(settings, log.duration, lambda *_: None)
    replays.read(log)
    every = list(seconds(replays.driving))
    rolling = [
        second
        for second in every
        if all((each.states[:, WHEELS] * each.radius > ROLLING).all() for each in second)
    ]
    for number, version in enumerate(versions, 1):
        own, adapted = with_version(settings, version), "-"
        if number in (1, len(versions)):
            online = {each.prediction_error for _, each in decisions(log, Loop(observing(own)))}
            adapted = rms(filter(None, online))
        stored = [rms(predict(load_robot_model(own).base, part)) for part in (every, rolling)]
        yield [str(number), *stored, adapted]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--out", type=Path, help="a new folder, to keep the store and the logs in")
    args = parser.parse_args()
    retraining.give_way = lambda _: None  # The simulation waits for it.
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        own = {"monitor.promote": True, "monitor.fine_tune_every": TUNE_EVERY}
        settings = NEW.settings({"control.rate": RATE, "store.folder": f"{folder}/store", **own})
        work = Work(settings, folder / "monitor", args.seed)
        work.run(6 * BEFORE)
        work.commission()
        work.run(END)
        ticks = ", ".join(f"{count:,} {mode}" for mode, count in work.modes.items())
        print_table(f"The log of the run. Its ticks: {ticks}.", ["Minute", "Message"], work.events)
        spans = [(start, start + 120) for start in range(0, round(END), 120)]
        rows = [[f"{a // 60} to {b // 60}", rms(work.errors.values(), a, b)] for a, b in spans]
        print_table("At work, with adaptation:", ["Minutes", "RMS error 1 s ahead, mm"], rows)

        events = Store(settings.store.folder).history(settings.store.name).events()
        ran = [each.version for each in events if each.kind == "running" and each.version]
        rows = []
        for name, robot, versions in (("new", NEW, ran[:1]), ("worn", worn(-1.0, 1.0), ran)):
            log = test_drive(robot, settings, folder / name, args.seed + 1)
            rows += [[name, *row] for row in scores(log, settings, versions)]
        header = ["Robot", "Version", "As stored", "While both wheels roll", "Adapting"]
        print_table("The RMS error 1 s ahead on the test drive, in mm:", header, rows)


if __name__ == "__main__":
    main()
