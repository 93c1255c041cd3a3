"""What outlives the nodes: atomic writes, the calibration, and the bags of faults."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from ferro_learn_ros.core.files import atomic_path, write_atomically
from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs import flight
from ferro_learn_ros.sim import ROBOTS
from ferro_learn_ros.store.saved_calibration import SavedCalibration

SETTINGS = ROBOTS["differential"].settings()
WEIGHED, GUESSED = Estimate(12.0, 0.2, "kg", True), Estimate(10.5, 5.0, "kg", False)
SIZE = 2**20
WRITES_FOR_EVER = f"""
import itertools, pathlib, sys
from ferro_learn_ros.core.files import write_atomically
for turn in itertools.count():
    write_atomically(pathlib.Path(sys.argv[1]), bytes([turn % 256]) * {SIZE})
    print(flush=True)
"""


def test_a_kill_during_a_write_leaves_the_old_file_or_the_new(tmp_path):
    path = tmp_path / "file"
    for delay in np.random.default_rng(0).uniform(0, 0.01, 20):
        command = [sys.executable, "-c", WRITES_FOR_EVER, path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            assert writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
        content = path.read_bytes()
        assert content == content[:1] * SIZE != b""
    assert list(tmp_path.glob(".partial-*")), "no kill fell within a write"


@pytest.mark.parametrize("links", [True, False])
def test_a_name_that_is_taken_meanwhile_is_not_replaced(tmp_path, monkeypatch, links):
    def unsupported(*_):
        raise PermissionError

    def race():
        with atomic_path(tmp_path / "file") as partial:
            partial.write_text("ours")
            write_atomically(tmp_path / "file", "theirs", replace=False)

    if not links:
        monkeypatch.setattr(os, "link", unsupported)
    with pytest.raises((FileExistsError, PermissionError)):
        race()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def started(folder, settings=SETTINGS, name="/"):
    reports = []
    return SavedCalibration(folder, settings, name, reports.append), reports


def mass_after(memory, estimate, now=0.0):
    return memory.merge(Calibration(now, {"mass": estimate})).parameters["mass"]


@pytest.fixture
def kept(tmp_path):
    memory, _ = started(tmp_path)
    memory.merge(Calibration(0.0, {"mass": WEIGHED, "friction": Estimate(0.9, 0.1, "", True)}))
    return memory.path


def test_a_saved_value_is_used_until_new_driving_identifies_it(kept):
    memory, reports = started(kept.parent)
    assert (memory.recalled, reports) == ({"mass": WEIGHED}, [])
    assert mass_after(memory, GUESSED) == WEIGHED
    loaded = Estimate(15.0, 0.3, "kg", True)
    assert mass_after(memory, loaded) == loaded
    assert mass_after(memory, GUESSED) == GUESSED
    assert started(kept.parent)[0].recalled == {"mass": loaded}


def test_a_calibration_of_the_first_release_is_still_found_and_read(tmp_path):
    # A copy, as a file that is refused is renamed.
    folder = shutil.copytree(Path(__file__).with_name("stored") / "calibration_1", tmp_path / "c")
    memory, reports = started(folder, load_settings(folder / "robot.yaml"))
    separation = Estimate(0.44, 0.002, "m", True)
    assert (memory.recalled, reports) == ({"mass": WEIGHED, "wheel_separation": separation}, [])


def test_a_saved_value_that_the_data_refute_is_forgotten(kept):
    rough = Estimate(25.0, 3.0, "kg", False)
    assert mass_after(started(kept.parent)[0], rough) == rough
    assert started(kept.parent)[0].recalled == {}


def test_each_robot_has_its_own_but_a_new_speed_limit_makes_no_new_robot(kept):
    def recalls(changes, name="/"):
        return bool(
            started(kept.parent, ROBOTS["differential"].settings(changes), name)[0].recalled
        )

    assert not recalls({"robot.wheel_radius": 0.1})
    assert not recalls({}, "/second")
    assert recalls({"safety.max_speed": 0.5})


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:60], "damaged"),
        (lambda _: "", "damaged"),
        (lambda _: "[" * 50_000, "damaged"),
        (lambda text: text.replace("12.0", "92.0"), "damaged"),
        (lambda text: text.replace("12.0", "NaN"), "damaged"),
        (lambda text: text + " " * 10**5, "no calibration"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "format 2"),
        (lambda text: json.dumps(json.loads(text) | {"robot": "other"}), "another robot"),
    ],
)
def test_a_damaged_or_foreign_file_is_kept_aside_and_reported(kept, damage, said):
    text = damage(kept.read_text())
    for _ in range(2):
        kept.write_text(text)
        memory, (report,) = started(kept.parent)
        assert said in report
        assert mass_after(memory, GUESSED) == GUESSED
    assert [path.read_text() for path in kept.parent.iterdir()] == [text, text]


def test_a_disk_that_fails_is_reported_once(tmp_path):
    (tmp_path / "file").touch()
    memory, reports = started(tmp_path / "file" / "folder")
    assert [mass_after(memory, WEIGHED, now) for now in (0, 10, 20)] == [WEIGHED] * 3
    assert len(reports) == 1


def test_a_bag_has_the_half_minute_before_a_fault_and_old_bags_make_room(tmp_path, monkeypatch):
    from rosbags.rosbag2 import Reader

    monkeypatch.setattr(flight, "MOST_BAGS", 2)
    (tmp_path / "fault-mine").mkdir()
    recorder, bags = flight.Flight(tmp_path, SETTINGS), {}
    for now in range(120):
        recorder.add(now, "stop", "std_msgs/msg/Bool", 1000.0 + now, b"\0\1\0\0\1")
        if now in (50, 51, 55, 100):
            recorder.fault(now, 1000.0 + now, f"at {now}")
        if recorder.due(now):
            bags[now] = recorder.write(now)
    assert list(bags) == [53, 68, 103]
    assert set(tmp_path.iterdir()) == {bags[68], bags[103], tmp_path / "fault-mine"}
    with Reader(bags[68]) as bag:
        assert [stamp // 10**9 for _, stamp, _ in bag.messages()] == list(range(1025, 1069))
    assert (bags[68] / "faults.txt").read_text() == "1055.000 at 55\n"
