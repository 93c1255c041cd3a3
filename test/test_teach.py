"""`ferro-learn teach`, from tables and bags."""

import json
import math
import sys

import numpy as np
import pytest
from test_taught_skills import DOCK, apart, driven, moment, points, start

from ferro_learn_ros.cli.main import main
from ferro_learn_ros.skills.taught import Taught


@pytest.fixture
def teach(tmp_path, monkeypatch, capsys):
    def teach(name, log, *options, pose=""):
        robot = tmp_path / "robot.yaml"
        own = f"control: {{skills: {tmp_path}}}\ntopics: {{pose: '{pose}'}}"
        robot.write_text(f"preset: turtlebot3_burger\n{own}")
        arguments = ["teach", name, str(log), "--robot", str(robot), "--json", *options]
        monkeypatch.setattr(sys, "argv", ["ferro-learn", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return json.loads(out) if exit_.value.code == 0 else (exit_.value.code, err)

    return teach


def table(folder, times, poses, header="time,x,y,yaw"):
    rows = np.column_stack([times, poses])[:, : header.count(",") + 1]
    np.savetxt(folder / "shown.csv", rows, delimiter=",", header=header, comments="")
    return folder / "shown.csv"


def test_a_noisy_table_teaches_its_motion_and_where_the_robot_then_stood(teach, tmp_path):
    times = np.arange(0, 20, 0.02)
    poses = np.column_stack([np.interp(times - 4, DOCK[0], axis) for axis in DOCK[1].T])
    poses += np.random.default_rng(0).normal(0, 0.001, poses.shape) + np.array([5, 0, 2 * math.tau])
    found = teach("dock", table(tmp_path, times + 1.7e9, poses), pose="/pose")
    assert (found["start"], found["end"]) == pytest.approx((4, 14), abs=0.4)
    assert (found["length"], found["reversing"]) == pytest.approx((2.9, 1.4), abs=0.05)
    assert found["goal"] == pytest.approx(DOCK[1][-1] + (5, 0, 0), abs=5e-4)
    assert not found["findings"]
    assert "Distance from what was shown" in (tmp_path / "dock.html").read_text()


def test_positions_alone_show_where_it_reversed(teach, tmp_path):
    assert teach("dock", table(tmp_path, *DOCK, "time,x,y"))["goal"] is None
    way = start(Taught.read(tmp_path / "dock.json"), moment((0, 0, 0))).way
    assert apart(way, points(DOCK[1])) < 0.03
    assert way[-1, 2] == pytest.approx(1.5, abs=0.03)


def test_a_skill_is_replaced_only_when_asked(teach, tmp_path):
    log = table(tmp_path, *DOCK)
    teach("dock", log)
    before = (tmp_path / "dock.json").read_text()
    assert "--replace" in teach("dock", log, "--end", "4")[1]
    assert (tmp_path / "dock.json").read_text() == before
    assert teach("dock", log, "--end", "4", "--replace")["length"] == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize(
    ("name", "shown", "options", "said"),
    [
        ("a", ([], np.zeros((0, 3))), (), "empty"),
        ("a", DOCK, ("--start", "60"), "It ends at 10.0 s"),
        ("a", DOCK, ("--start", "2", "--end", "2.2"), "too short"),
        ("a", DOCK, ("--start", "nan"), "--start"),
        ("a", driven((5, 0.005, 0.01)), (), "does not move"),
        ("a", driven((3, 1, 0), lateral=1.0), (), "sideways"),
        ("a", (DOCK[0][::-1], DOCK[1]), (), "goes back"),
        ("../a", DOCK, (), "no name"),
        ("retrace", DOCK, (), "built in"),
    ],
)
def test_a_useless_demonstration_is_refused(teach, tmp_path, name, shown, options, said):
    code, error = teach(name, table(tmp_path, *shown), *options)
    assert (code, said in error) == (2, True), error
    assert not list(tmp_path.glob("*.json"))


def test_a_segment_of_a_real_bag_teaches_what_the_robots_own_odometry_saw(teach, data):
    from rosbags.highlevel import AnyReader

    bag = data / "bags" / "turtlebot3_real"
    found = teach("curve", bag, "--start", "8", "--end", "24")
    with AnyReader([bag]) as reader:
        wanted = [each for each in reader.connections if each.topic == "/odom"]
        stamps = (reader.start_time + int(1e9 * seconds) for seconds in (8, 24))
        rows = reader.messages(wanted, *stamps)
        places = [reader.deserialize(raw, of.msgtype).pose.pose.position for of, _, raw in rows]
    seen = np.array([complex(place.x, place.y) for place in places])
    assert found["length"] == pytest.approx(np.abs(np.diff(seen)).sum(), rel=0.05)
    assert found["error"] < 0.01 * abs(seen[-1] - seen[0])
