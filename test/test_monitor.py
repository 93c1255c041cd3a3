"""Wear: the test for drift, the monitor on made-up driving, its logs, and its retraining."""

import json
import os
import shlex
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from minimal_robot import ROBOT

from ferro_learn_ros.calibrate.samples import Sample
from ferro_learn_ros.core.messages import Calibration, Estimate, PredictionError
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.deploy import retraining
from ferro_learn_ros.deploy.driving_segments import DrivingSegment
from ferro_learn_ros.deploy.log_retention import LogRetention
from ferro_learn_ros.deploy.monitor import Monitor
from ferro_learn_ros.deploy.wear_detector import trend
from ferro_learn_ros.deploy.wear_history import WearHistory
from ferro_learn_ros.logs.flight import bags_in

STORED = Path(__file__).parent / "stored" / "monitor.json"
TIMES = np.arange(40.0)
LOADS = np.random.default_rng(0).uniform(0, 1, 10).repeat(4)


@pytest.mark.parametrize(
    ("truth", "kind"),
    [
        (0 * TIMES, "steady"),
        (0.05 * TIMES, "steady"),  # no more than a std allows
        (0.5 * TIMES, "drift"),
        (-np.clip(TIMES - 25, 0, 10) * 2, "drift"),
        (20.0 * (TIMES > 30), "step"),
        (20.0 * (TIMES > 12) + 20.0 * (TIMES > 26), "step"),
        (50.0 * (TIMES == 17), "steady"),
    ],
)
def test_a_ramp_is_a_drift_and_steps_are_not(truth, kind):
    for seed in range(5):
        values = truth + np.random.default_rng(seed).normal(size=len(TIMES))
        found = trend(TIMES, values, np.ones(len(TIMES)))
        assert found.kind == kind
        if kind == "drift":
            assert found.change == pytest.approx(truth[-1], rel=0.2)


def test_what_the_load_explains_is_no_drift_and_hides_none():
    stds, rising = np.ones(len(TIMES)), np.sort(LOADS)
    assert trend(TIMES, 60 * rising, stds).kind == "drift"
    assert trend(TIMES, 60 * rising, stds, beside=rising).kind == "steady"
    assert trend(TIMES, 60 * LOADS + TIMES / 4, stds).kind != "drift"
    assert trend(TIMES, 60 * LOADS + TIMES / 4, stds, beside=LOADS).kind == "drift"


def test_four_estimates_can_show_a_drift_and_broken_ones_are_left_out():
    assert trend([0, 1, 2, 3, 4], [0, 9, np.nan, 31, 40], [1] * 5).kind == "drift"
    for count in range(4):
        assert trend(range(count), range(0, 10 * count, 10), [1] * count).kind != "drift"
    assert trend([0] * 5, range(5), [0, 1, 1, np.inf, 1]).kind != "drift"


def test_wear_that_is_too_slow_for_one_half_hour_shows_over_hours():
    life, drifts = WearHistory(), []
    for count in range(1, 200):
        drifts += life.add(
            DrivingSegment(30.0 * count, {"resistance": (1 + count / 200, 0.15)}, {})
        )
    assert [each.name for each in drifts] == ["resistance"]
    assert drifts[0].found - drifts[0].start > 64 * 30
    assert max(map(len, life.scales)) == 64


class Driven:
    """A monitor, told of a robot that weaves at 5 Hz. Attributes say how the robot is."""

    def __init__(self, folder, **overrides):
        self.settings = settings_from({**ROBOT, **overrides}, "test")
        self.folder, self.said, self.now = folder / "monitor", [], 0.0
        self.mass, self.rolling, self.soft, self.version = 10.0, 0.01, 0.0, ""
        self.start()

    def start(self):
        self.monitor = Monitor(self.settings, self.folder, self.record, self.said.append)

    def record(self, path):
        time.sleep(0.001)  # Its name is the millisecond.
        path.mkdir(parents=True)
        (path / "readings").write_text(json.dumps({"mass": self.mass, "time": self.now}))

    def drive(self, segments, **steps):
        for _ in range(segments):
            for name, step in steps.items():
                setattr(self, name, getattr(self, name) + step)
            for _ in range(15):
                self.monitor.add(np.array([self.row() for _ in range(7)]))
                self.monitor.note(self.calibration())
            while self.monitor.busy:
                time.sleep(0.005)
                self.monitor.poll()
        return self.monitor.condition()

    def row(self):
        self.now += 2 / 7
        speed, turn = 0.7 + 0.4 * np.sin(self.now), np.sin(1.7 * self.now)
        wheels = (speed - 0.2 * turn) / (0.1 * (1 - self.soft)), (speed + 0.2 * turn) / 0.1
        state, inputs = np.array([0, 0, 0, speed, 0, turn, *wheels]), np.zeros(2)
        return Sample(self.now, Regime.GRIP, True, 0, 0, 0.1, 0, state, inputs, np.zeros(0)).row()

    def calibration(self):
        values = {"mass": self.mass, "rolling_resistance": self.rolling}
        values |= {"joint_friction": 0.0, "joint_damping": 0.0}
        estimates = {name: Estimate(value, 0.01, "", True) for name, value in values.items()}
        error = PredictionError(self.now, 0.001 * self.mass, 0.0)
        return Calibration(self.now, estimates, None, error, version=self.version)


STAND_IN = """
import json, os, pathlib, sys
words, calls = sys.argv[1:], pathlib.Path(os.environ["CALLS"])
logs = [pathlib.Path(word, "readings") for word in words if "drive-" in word]
masses = [json.loads(log.read_text())["mass"] for log in logs]
with calls.open("a") as file:
    print(json.dumps([words, masses]), file=file)
if words[0] == "fit":
    pathlib.Path(words[words.index("--out") + 1]).mkdir()
wins = not calls.with_name("loses").exists()
print(json.dumps({"model": "m", "won": wins, "version": "new", "findings": []}))
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The command lines that ran. A stand-in answers them, and a busy machine cannot starve it."""
    monkeypatch.setattr(retraining, "give_way", lambda _: None)
    monkeypatch.setattr(retraining, "_PROGRAM", STAND_IN)
    monkeypatch.setenv("CALLS", str(path := tmp_path / "calls"))
    path.touch()
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_a_load_or_a_floor_is_reported_as_such_and_a_soft_tyre_as_drift_across_a_restart(tmp_path):
    robot = Driven(tmp_path)
    robot.drive(2)
    robot.mass = 30.0
    assert robot.drive(2).values["last sudden change"] == "the load changed"
    robot.drive(6)
    robot.rolling = 0.03
    assert "other ground" in robot.drive(2).values["last sudden change"]
    assert not robot.drive(6, soft=0.002).warning
    robot.start()
    condition = robot.drive(5, soft=0.002)
    assert condition.warning
    assert "the left tyres shrank by 1." in condition.message
    assert "set store.folder" in condition.message
    assert len(robot.said) == 1


def test_drift_is_retrained_on_one_load_and_scored_on_other_logs(tmp_path, calls):
    robot = Driven(tmp_path, **{"store.folder": f"{tmp_path}/store", "monitor.promote": True})
    robot.drive(10, soft=0.002)
    robot.mass = 15.0
    assert "Gathering" in robot.drive(5).message
    assert not calls()
    assert robot.drive(2).values["last retraining"].startswith("Retrained. Promoted new")
    (fit, fitted), (promote, held) = calls()
    assert (fitted, held) == ([15.0] * 4, [15.0] * 2)
    assert not {each for each in fit if "drive-" in each} & set(promote)
    assert "--dry-run" not in promote
    assert robot.monitor.condition().warning  # until the robot runs it
    robot.version = "new"
    assert not robot.drive(1).warning
    assert not list(robot.folder.glob(".*"))


def test_without_monitor_promote_a_winner_only_waits_and_the_command_for_it_is_given(
    tmp_path, calls
):
    robot = Driven(tmp_path, **{"store.folder": f"{tmp_path}/store"})
    robot.drive(10, soft=0.002)
    robot.drive(6)
    robot.start()
    condition = robot.monitor.condition()
    assert "waits to be promoted" in condition.message
    assert "--dry-run" in calls()[1][0]
    command = shlex.split(condition.values["last retraining"].partition("run: ")[2])
    assert command[:3] == ["ferro-learn", "models", "promote"]
    assert sum(map(os.path.exists, command[3:])) == 4
    shutil.rmtree(robot.folder / "waiting-model")
    robot.monitor.poll()
    assert "waits" not in robot.monitor.condition().message


@pytest.mark.parametrize("program", [STAND_IN, "raise MemoryError"], ids=["loses", "crashes"])
def test_a_retraining_that_fails_is_reported_and_not_repeated_at_once(
    tmp_path, calls, monkeypatch, program
):
    monkeypatch.setattr(retraining, "_PROGRAM", program)
    (tmp_path / "loses").touch()
    robot = Driven(tmp_path, **{"store.folder": f"{tmp_path}/store", "monitor.promote": True})
    robot.drive(10, soft=0.002)
    assert robot.drive(12).warning
    (outcome,) = [each for each in robot.said if not each.startswith("Drift")]
    assert outcome.startswith("No better model")
    assert ("MemoryError" in outcome) == (not calls())


def test_a_retraining_has_the_lowest_priority_and_ends_with_the_monitor(tmp_path, monkeypatch):
    monkeypatch.setattr(retraining, "_PROGRAM", "import time; time.sleep(100)")
    job = retraining.Retraining(tmp_path, settings_from(ROBOT, "test"), "mlp", [], [])
    pid = job._process.pid
    assert (os.getpriority(os.PRIO_PROCESS, pid), job.poll()) == (19, None)
    job.close()
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.getpriority(os.PRIO_PROCESS, pid)


def test_a_network_is_fine_tuned_when_that_is_due(tmp_path, calls):
    from swap_rig import bundle, drag, promote

    robot = Driven(tmp_path, **{"store.folder": f"{tmp_path}/s", "monitor.fine_tune_every": 200})
    promote(robot.settings, bundle(robot.settings, {}, drag(0.1)))
    robot.drive(6)
    assert not calls()
    robot.drive(2)
    assert "fine_tune" in calls()[0][0]


def test_the_budget_keeps_the_varied_logs_and_those_that_are_wanted(tmp_path):
    (tmp_path / "drive-mine").mkdir()
    kept, written = {}, []

    def record(path):
        time.sleep(0.001)
        path.mkdir()
        written.append((path / "readings").write_bytes(bytes(100)))

    folder = LogRetention(tmp_path, 350, kept)
    for driven, variety in enumerate([2, 30, 50, 10, 11, 40, 20]):
        folder.offer(DrivingSegment(driven, {}, {}, variety), record, np.inf)
    assert (sorted(each.variety for each in kept.values()), len(written)) == ([30, 40, 50], 4)
    folder.offer(DrivingSegment(9.0, {}, {}, 7), record, 8.0)
    assert sorted(each.variety for each in kept.values()) == [7, 40, 50]
    assert {each.name for each in tmp_path.iterdir()} == {*kept, "drive-mine"}
    LogRetention(tmp_path, 0, kept).offer(DrivingSegment(10.0, {}, {}, 99), record, 8.0)
    assert (bags_in(tmp_path, "drive"), len(written)) == ([], 5)


def test_it_deletes_only_what_it_made(tmp_path):
    folder, stamp = tmp_path / "monitor", "drive-20260101T120000"
    # `candidate` stands for the folder of a robot in a namespace below ours.
    names = [f"{stamp}.bak", f"{stamp}.001-kerb", f"candidate/{stamp}.001", "../elsewhere"]
    for name in (*names, f"{stamp}.002"):
        (folder / name).mkdir(parents=True)
        (folder / name / "readings").write_text("0")
    (folder / f"{stamp}.002" / "link").symlink_to(tmp_path / "elsewhere")
    (folder / f"{stamp}.002" / "broken").symlink_to(tmp_path / "nowhere")
    (folder / f"{stamp}.003").symlink_to(tmp_path / "elsewhere")
    robot = Driven(tmp_path, **{"monitor.disk_budget": 0.0, "store.folder": f"{tmp_path}/store"})
    robot.version = "new"
    assert robot.drive(10, soft=0.002).message.endswith("raise monitor.disk_budget.")
    assert not (folder / f"{stamp}.002").exists()
    assert all((folder / name / "readings").exists() for name in (*names, f"{stamp}.003"))


def test_a_disk_that_fails_is_reported_once_and_drift_is_still_found(tmp_path):
    (tmp_path / "monitor").touch()
    robot = Driven(tmp_path)
    assert "drift: the left tyres" in robot.drive(10, soft=0.002).message
    assert sum("cannot be written" in each for each in robot.said) == 1


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("", "", None),
        ('"format": 1', '"format": 2', "has format 2"),
        ('"tries": 0', '"tries": 1', "damaged"),
        ("{", "[", "damaged"),
    ],
)
def test_the_stored_state_opens_and_a_damaged_one_is_put_aside(tmp_path, old, new, problem):
    (tmp_path / "monitor").mkdir()
    (tmp_path / "monitor" / STORED.name).write_text(STORED.read_text().replace(old, new, 1))
    robot = Driven(tmp_path)
    assert ("left tyres" in robot.monitor.condition().message) == (problem is None)
    assert [problem in each for each in robot.said] == [True] * bool(problem)
    assert (robot.folder / "monitor.refused-1").exists() == bool(problem)


def test_another_robot_file_begins_anew(tmp_path):
    (tmp_path / "monitor").mkdir()
    shutil.copy(STORED, tmp_path / "monitor")
    assert "another robot file" in Driven(tmp_path, **{"robot.wheel_radius": 0.12}).said[0]


def test_a_simulated_wheel_wears_as_configured():
    from ferro_learn_ros.sim import ROBOTS, Simulation, Wear

    wear = Wear(0.0, 2.0, 0, radius=0.02), *(Wear(0.0, 2.0, i, 0, 0.2, 0.03) for i in (0, 1))
    robot = replace(ROBOTS["differential"], joint_damping=0.05, wear=wear)
    simulation = Simulation(robot)
    simulation.command([0.5, 0.5])
    simulation.advance(8.0)
    truth = simulation.truth()
    assert truth.wheel_radius[0] / truth.wheel_radius[1] == pytest.approx(0.98, abs=0.002)
    assert truth.wheel_speed == pytest.approx((0.8 * 0.5 - 0.09) / 0.05, rel=0.05)
    assert truth.yaw_rate > 0.01
