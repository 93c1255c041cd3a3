"""`ferro-learn replay` as a user runs it, on a robot whose motion is known in closed form."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from ferro_learn_ros.cli import common
from ferro_learn_ros.cli.main import main
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs.bag_writer import BagWriter

RADIUS, SEPARATION, START = 0.033, 0.18, 1.7e9
NAMES = ["wheel_left_joint", "wheel_right_joint"]
ROBOT = f"""\
robot:
  drive: differential
  left_wheel_names: [{NAMES[0]}]
  right_wheel_names: [{NAMES[1]}]
  wheel_radius: {RADIUS}
  wheel_separation: 0.160
"""


def slalom(turn=1.0, seconds=10, start=START):
    """At 0.2 m/s, with a yaw rate of `turn * sin(t)`."""
    for step in range(20 * seconds + 1):
        t = step / 20
        yaw_rate, yaw = turn * math.sin(t), turn * (1 - math.cos(t))
        sides = (-SEPARATION / 2, SEPARATION / 2)
        positions = [(0.2 * t + side * yaw) / RADIUS for side in sides]
        yield Joints(start + t, NAMES, positions, [(0.2 + s * yaw_rate) / RADIUS for s in sides])
        yield Imu(start + t, [0.0, 0.0, yaw_rate], [0.0, 0.2 * yaw_rate, 9.81])


@pytest.fixture
def robot(tmp_path):
    (tmp_path / "robot.yaml").write_text(ROBOT)
    return tmp_path / "robot.yaml"


@pytest.fixture
def bag(tmp_path, robot):
    def bag(messages, name="bag"):
        with BagWriter(tmp_path / name, load_settings(robot)) as writer:
            for message in messages:
                writer.write(message)
        return tmp_path / name

    return bag


@pytest.fixture
def replay(monkeypatch, capsys, robot):
    def replay(log, *options):
        arguments = ["replay", log, "--robot", robot, *options]
        monkeypatch.setattr(sys, "argv", ["ferro-learn", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        result = json.loads(out, parse_constant=pytest.fail) if "--json" in options else out
        return exit_.value.code, result, err

    return replay


def findings(result):
    return {finding["code"]: finding["message"] for finding in result["findings"]}


def separation(result):
    estimate = result["parameters"]["wheel_separation"]
    return estimate["value"] if estimate["identified"] else None


def test_it_finds_the_separation_and_admits_to_not_knowing_the_mass(replay, bag):
    status, result, _ = replay(bag(slalom()), "--json")
    assert status == 0
    assert separation(result) == pytest.approx(SEPARATION, rel=0.02)
    assert result["parameters"]["mass"]["identified"] is False
    assert "mass cannot be identified" in findings(result)["effort_missing"]
    spells = result["regimes"]
    assert [0, *(s["end"] for s in spells)] == [*(s["start"] for s in spells), result["duration"]]
    assert result["duration"] == pytest.approx(10, abs=0.02)


def test_straight_driving_is_told_to_turn(replay, bag):
    _, result, _ = replay(bag(slalom(turn=0)), "--json")
    assert separation(result) is None
    assert "wheel_separation, turn" in findings(result)["not_excited"]


def test_without_an_imu_the_separation_is_unknown(replay, bag):
    _, result, _ = replay(bag(m for m in slalom() if isinstance(m, Joints)), "--json")
    assert separation(result) is None
    assert "imu_missing" in findings(result)


@pytest.mark.parametrize(
    ("scale", "code"), [(RADIUS, "joint_velocity_unit"), (0, "velocity_missing")]
)
def test_positions_settle_a_wrong_velocity(replay, bag, scale, code):
    messages = (
        replace(m, velocity=[scale * v for v in m.velocity]) if isinstance(m, Joints) else m
        for m in slalom()
    )
    _, result, _ = replay(bag(messages), "--json")
    assert separation(result) == pytest.approx(SEPARATION, rel=0.02)
    assert code in findings(result)


@pytest.mark.parametrize("jump", [0, 1e8])
def test_a_time_jump_loses_neither_time_nor_what_was_learned(replay, bag, jump):
    _, result, _ = replay(bag([*slalom(), *slalom(0, 3, START + jump)]), "--json")
    assert "time_jump" in findings(result)
    assert "messages_dropped" not in findings(result)
    assert result["duration"] == pytest.approx(13, abs=2.1)
    assert separation(result) == pytest.approx(SEPARATION, rel=0.02)


@pytest.mark.parametrize(("every", "expected_status"), [(50, 0), (1, 1)])
def test_nan_is_dropped_and_counted(replay, bag, every, expected_status):
    messages = list(slalom())
    bad = [replace(m, gyro=[math.nan] * 3) for m in messages[1 :: 2 * every]]
    messages[1 :: 2 * every] = bad
    status, result, _ = replay(bag(messages), "--json")
    assert f"{len(bad)} imu" in findings(result)["messages_dropped"]
    assert status == expected_status


def test_values_are_ranked_by_prediction_error(replay, bag):
    options = ["--set", "robot.wheel_separation=0.1,0.18", "--set", "adapt.enabled=false"]
    _, result, _ = replay(bag(slalom()), *options, "--json")
    best, worst = result["comparison"]
    assert best["set"] == {"robot.wheel_separation": 0.18, "adapt.enabled": False}
    assert best["prediction_error"]["heading"] < worst["prediction_error"]["heading"]
    assert result["parameters"] == best["parameters"]


def test_settings_that_change_nothing_have_no_winner(replay, bag):
    _, result, _ = replay(bag(slalom(seconds=3)), "--set", "robot.max_torque=1,2", "--json")
    assert "settings_tied" in findings(result)


def test_a_part_is_replayed_and_its_signals_open_in_the_reference_reader(replay, bag, tmp_path):
    options = ["--start", 2, "--end", 6, "--out", tmp_path / "out", "--json"]
    _, result, _ = replay(bag(slalom()), *options)
    assert (result["duration"], result["regimes"][0]["start"]) == pytest.approx((4, 2), abs=0.02)
    with (tmp_path / "out" / "signals" / "signals.mcap").open("rb") as file:
        summary = make_reader(file, validate_crcs=True).get_summary()
    assert {schema.encoding for schema in summary.schemas.values()} == {"ros2msg"}
    topics = {channel.topic for channel in summary.channels.values()}
    assert {"/replay/regime", "/replay/parameters/wheel_separation"} < topics
    with AnyReader([tmp_path / "out" / "signals"]) as reader:
        states = [
            (stamp / 1e9 - START, reader.deserialize(data, topic.msgtype).yaw_rate)
            for topic, stamp, data in reader.messages()
            if topic.topic == "/replay/state"
        ]
    assert (states[0][0], states[-1][0]) == pytest.approx((2, 6), abs=0.06)
    assert max(abs(yaw_rate - math.sin(t)) for t, yaw_rate in states[20:]) < 0.08


def test_the_report_replaces_nothing(replay, bag, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    status, text, _ = replay(bag(slalom(seconds=3), "[red]<b>"), "--out", tmp_path / "out")
    report = tmp_path / "out" / "run-2" / "report.html"
    assert (status, (tmp_path / "out" / "report.html").read_text()) == (0, "mine")
    assert str(report) in text
    assert "[red]&lt;b&gt;" in report.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "adapt.windw=2"], "Did you mean 'adapt.window'"),
        (["--set", "adapt.window=2,99"], "adapt.window is '99'"),
        (["--set", "adapt.window"], "write key=value"),
        (["--set", "control.bandwidth=2,12"], "ferro-learn tune"),
        (["--start", "5"], "up to 1.0"),
        (["--set", "robot.left_wheel_names=[/red]"], "no joint /red"),
        (["--out", "{bag}/out"], "inside a log"),
        (["--out", "{bag}/../robot.yaml"], "cannot hold results"),
    ],
)
def test_a_refusal_is_one_line_and_status_2(replay, bag, options, cause):
    log = bag(slalom(seconds=1))
    status, result, err = replay(log, *(option.format(bag=log) for option in options), "--json")
    assert (status, len(err.strip().splitlines())) == (2, 1)
    assert cause in err
    assert cause in result["findings"][0]["message"]


def modules_after(code, **environment):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | environment
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_no_heavy_library():
    loaded = modules_after("from ferro_learn_ros.cli.main import app; app(['--help'])")
    assert loaded.isdisjoint({"numpy", "pydantic", "casadi", "rclpy", "plotly"})


def test_a_torque_robots_file_replays_without_ros_or_a_compiler(bag, robot, tmp_path):
    log = bag(slalom(seconds=1))
    robot.write_text(ROBOT + "  mass: 1\n  max_torque: 1\ncommand: {interface: effort}\n")
    arguments = ["replay", str(log), "--robot", str(robot)]
    cache = tmp_path / "cache"
    code = f"from ferro_learn_ros.cli.main import app; app({arguments!r})"
    assert "rclpy" not in modules_after(code, XDG_CACHE_HOME=str(cache))
    assert not list(cache.rglob("*.so"))


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match=r"pip install '\.\[sim\]'"):
        common.require("sim")


def test_a_real_turtlebot(replay, data):
    log = data / "bags" / "turtlebot3_real"
    status, result, _ = replay(log, "--set", "robot.joint_velocity_unit=m/s", "--json")
    assert (status, result["duration"]) == (0, pytest.approx(62.8, abs=0.05))
    assert separation(result) == pytest.approx(0.179, abs=0.006)
    assert result["parameters"]["mass"]["identified"] is False
