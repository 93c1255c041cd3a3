"""The twin against closed forms, and `tune` against the MuJoCo robot that made its log."""

import json
import pickle
import sys
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from scipy.signal import step

from ferro_learn_ros.cli.main import main
from ferro_learn_ros.core.messages import Command
from ferro_learn_ros.core.robot_file import dump_settings, load_settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import BASES, Course, Simulation, drive, wander
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.twin.closed_loop import Candidate, Drive
from ferro_learn_ros.twin.dynamics import Dynamics, WheelLoop
from ferro_learn_ros.twin.motion import STEP, LoggedMotion, Route
from ferro_learn_ros.twin.sensors import Channel
from ferro_learn_ros.workflows.tune import results
from ferro_learn_ros.workflows.tune.search import Score, search
from ferro_learn_ros.workflows.tune.tune import Repetition, TuningPlan, tune

ROBOT = BASES["twist_differential"]
SETTINGS = ROBOT.settings({"control.rate": 50})


def joystick(folder, seconds, turning=1.0):
    simulation = Simulation(ROBOT)
    with BagWriter(folder, SETTINGS) as bag:
        for now in np.arange(0.02, seconds, 0.02):
            for message in simulation.advance(now):
                bag.write(message, now)
            speed, turn = 0.6 * np.sin(0.7 * now) ** 2, turning * np.sin(0.9 * now)
            simulation.command(command := np.array([speed, 0.0, turn]) * (now > 1))
            bag.write(Command(now, command))
    return folder


class Elsewhere(Executor):
    """Runs a copy of each job, as a worker would."""

    def submit(self, job):
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(job))())
        return future


def test_a_tuned_file_drives_the_true_robot_better(tmp_path):
    log = open_log(joystick(tmp_path / "bag", 28.0), SETTINGS)
    choices = [{"control.bandwidth": 1.0}, {"control.bandwidth": 5.0}]
    plan = TuningPlan(seconds=6.0, choices=choices, executor=Elsewhere())
    tuning = tune([log], SETTINGS, plan, lambda *_: None)
    summary = results.save(tuning, SETTINGS, tmp_path, "<b>")
    assert [each["set"] for each in summary["comparison"]] == choices[::-1]
    assert summary["twin_error"] < 0.1
    assert tuning.twin.sensors.pose.period == pytest.approx(0.05)
    assert tuning.twin.sensors.pose.noise == pytest.approx([0.003] * 3, rel=0.2)
    assert "Before and after" in summary["report"].read_text()

    errors = []
    for settings in (SETTINGS, load_settings(summary["robot"])):
        (loop := Loop(settings)).arm()
        errors.append(drive(loop, ROBOT, Course(wander(ROBOT, 8.0)), rate=loop.rate).rms)
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], 1, "turn both ways"),
        (["--set", "control.cruise_speed=1,2"], 2, "cannot rank"),
        (["--set", "control.bandwidth=4,99"], 2, "control.bandwidth"),
    ],
)
def test_it_says_why_it_cannot_tune(tmp_path, monkeypatch, capsys, options, status, words):
    (robot := tmp_path / "robot.yaml").write_text(dump_settings(SETTINGS))
    bag, out = joystick(tmp_path / "bag", 2.0, turning=0.0), tmp_path / "out"
    arguments = ["tune", bag, "--robot", robot, "--out", out, "--json", *options]
    monkeypatch.setattr(sys, "argv", ["ferro-learn", *map(str, arguments)])
    with pytest.raises(SystemExit) as end:
        main()
    assert end.value.code == status
    assert words in json.loads(capsys.readouterr().out)["findings"][0]["message"]
    assert not (out / "robot.yaml").exists()


def test_the_twin_misses_a_weak_base_and_its_disturbance_makes_up_the_difference():
    origin = Origin.now([], 0, 0)
    manifest = RobotManifest(
        robot=SETTINGS.robot, interface="twist", parameters={}, guesses={}, origin=origin
    )
    dynamics, rows = Dynamics(RobotBundle(manifest, {}), SETTINGS), np.ones((150, 1))
    motion = LoggedMotion(
        rows * (0.5, 0, 0.2), rows * (1.0, 0, 0.2), np.ones(150, bool), delayed=True
    )
    assert dynamics.disturbances(motion)[100] == pytest.approx([-0.5, 0, 0], abs=0.01)
    rising = 1 - np.exp(-STEP * np.arange(1, 51) / dynamics.fitted["command_lag"])
    expected = 0.5 * np.sqrt(np.mean(rising**2)) / np.hypot(0.5, 0.2 * 0.19)
    miss = Repetition(motion.twists, dynamics.repeat(motion, slice(None)), 0.38).miss
    assert miss == pytest.approx(expected, rel=0.01)


def test_the_twins_wheel_loops_overshoot_as_their_transfer_function_does():
    loop = WheelLoop(base_of(SETTINGS.robot, "twist"))
    values = {"loop_lag": 0.1, "integral_rate": 8}
    speeds = [loop(np.ones(3), values, 0.01)[0] for _ in range(100)]
    _, expected = step(([1, 8], [0.1, 1, 8]), T=np.arange(201) / 200)
    assert speeds == pytest.approx(expected[1::2], abs=0.002)


def test_a_route_keeps_within_the_limits_and_leaves_out_pauses():
    twists = np.repeat([[9.0, 0, 1.0], [0, 0, 0], [-9.0, 0, 0]], 500, axis=0)
    motion = LoggedMotion(twists, twists, np.ones(1500, bool), delayed=True)
    route = Route.of([(motion, twists)], SETTINGS)
    assert len(route.twists) * STEP == pytest.approx(21.0, abs=0.1)
    part = route.part(0.9, 30.0).twists
    assert abs(part[:, 0]).max() == pytest.approx(0.8 * SETTINGS.safety.max_speed)
    assert abs(part[[0, -1]]).max() < 1e-3


def test_a_sensors_noise_and_timing_show_through_its_motion():
    stamps, rng = np.arange(0, 40, 0.02), np.random.default_rng(0)
    values = np.sin(2 * stamps) + rng.normal(0, 0.01, len(stamps))
    channel = Channel.of(np.column_stack([stamps + 0.03, stamps, values]))
    assert [channel.period, channel.latency, *channel.noise] == pytest.approx(
        [0.02, 0.03, 0.01], rel=0.06
    )


class Bowl:
    """Error falls with the bandwidth. Roughness rises with it, and falls with the smoothing."""

    def score(self, _start, changes):
        def made(error, roughness):
            times = np.arange(9.0)
            return [Drive(times, np.full(9, error), roughness * times[:, None], "")]

        def ratios(each):
            gain, smoothing = each["control.bandwidth"] / 6, each["control.smoothing"]
            return smoothing**0.1 / gain, gain / smoothing**0.5

        return [Score(each, made(*ratios(each)), made(1.0, 1.0)) for each in changes]


def test_the_search_repeats_from_a_seed_and_buys_no_tracking_with_roughness():
    runs = [search(Bowl(), Candidate(SETTINGS, None), 16, seed) for seed in (1, 1, 2)]
    first, same, other = ([each.changes for each in run] for run in runs)
    assert first == same != other
    best = min(runs[0], key=lambda each: each.cost)
    assert best.tracking < 0.7
    assert best.roughness <= 1
