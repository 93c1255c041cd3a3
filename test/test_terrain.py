"""Terrain and unfamiliar ground, on a cart whose floor shakes its IMU in a known way."""

import json
from dataclasses import replace

import numpy as np
import pytest
from test_fit import RADIUS, ROBOT, command_line, ideal, motion, readings, record
from test_model_bundle import random_network

from ferro_learn_ros.cli.evaluate import evaluate
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Calibration, Estimate, Imu, Joints
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.estimate.terrain.classifier import TerrainMemory, Terrains
from ferro_learn_ros.estimate.terrain.vibration_spectrum import SPEED
from ferro_learn_ros.learn.learner import find_learner
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.folders import logs_below
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import residual_part
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.robot.replay_samples import spectra_of

SHAKES = {"ice": 0.0, "gravel": 0.25}


def over(ground, start, end):
    """`ground(t)` is the vertical shaking, in m/s²."""
    rng = np.random.default_rng(end)
    for message in readings(start, end, ideal):
        if isinstance(message, Imu):
            vibration = [0, 0, ground(message.time - 1) * rng.normal()]
            message = replace(message, accel=message.accel + vibration)  # noqa: PLW2901
        yield message


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    (path := tmp_path_factory.mktemp("ground") / "robot.yaml").write_text(ROBOT)
    return path


@pytest.fixture(scope="module")
def model(robot):
    for name, shake in SHAKES.items():
        (folder := robot.parent / "logs" / name).mkdir(parents=True)
        record(folder / "run", robot, over(lambda _, shake=shake: shake, 2, 11))
    out = robot.with_name("model")
    arguments = "--robot", robot, "--learner", "terrain", "--out", out, "--json"
    status, printed, _ = command_line(robot.with_name("logs"), *arguments)
    assert status == 0
    assert json.loads(printed)["scores"]["terrain"]["accuracy"] > 0.9
    return load_model(out)


def drive(robot, bundle, folder, messages):
    """Return the decision and the calibration at the end of each second."""
    save_model(bundle, folder / "model")
    settings = load_settings(robot, {"control.model": str(folder / "model")})
    loop, adapter, found = Loop(settings, adapt_inline=False), Adapter(settings), {}
    for count, message in enumerate(messages):
        loop.observe(message)
        if isinstance(message, Imu):
            decision = loop.tick(message.time)
            if count % 10 == 9:
                loop.observe(calibration := adapter.update(loop.drain_samples()))
                found[int(message.time) - 1] = decision, calibration
    return found


@pytest.mark.usefixtures("model")
def test_evaluate_scores_the_terrain_and_the_predictions_on_other_runs(robot, tmp_path, capsys):
    (tmp_path / "gravel").mkdir()
    record(tmp_path / "gravel" / "run", robot, over(lambda _: SHAKES["gravel"], 30, 35))
    evaluate(robot.with_name("model"), [tmp_path], as_json=True)
    summary = json.loads(capsys.readouterr().out)
    assert summary["findings"] == []  # It is held out, though it has a training log's name.
    assert summary["accuracy"] > 0.9
    ours, held = (summary["errors"][name]["position"][-1] for name in ("model", "nothing changes"))
    assert ours < held / 3


def test_a_terrains_friction_is_used_before_any_wheel_slips(robot, model, tmp_path):
    known = {"gravel": 0.6, "ice": 0.25}
    found = {name: {"friction": Estimate(known[name], 0.01, "", True)} for name in known}
    auxiliary = replace(model.auxiliary, terrains=replace(model.auxiliary.terrains, found=found))
    messages = over(lambda t: SHAKES["gravel" if t < 23 else "ice"], 20, 26)
    seen = drive(robot, replace(model, parts=auxiliary.parts()), tmp_path, messages)
    for second, name in ((22, "gravel"), (25, "ice")):
        decision, _ = seen[second]
        assert (decision.terrain, decision.regime) == (name, "grip")
        assert decision.applied["friction"] == pytest.approx(known[name])


def test_what_is_found_at_a_terrains_edge_is_not_remembered_for_it():
    memory = TerrainMemory(Terrains(None, {"ice": {}, "gravel": {}}))
    memory.enter(0.0, "ice")
    for time in np.arange(0, 5, 0.1):
        value = 0.2 if 0.5 < time < 3.5 else 0.7
        memory.note(time, {"friction": Estimate(value, 0.01, "", True)})
    assert memory.enter(5.0, "gravel") == {}
    assert memory.enter(9.0, "ice") == {"friction": 0.2}
    refuted = memory.recalled({"friction": Estimate(0.2, 0.4, "", False, at_least=0.5)})
    assert (refuted["friction"].identified, refuted["friction"].at_least) == (False, 0.5)


def test_unfamiliar_ground_fades_the_residual_out_until_it_ends(robot, model, tmp_path):
    settings = load_settings(robot)
    log = open_log(record(tmp_path / "bag", robot, over(lambda _: 0.0, 2, 30)), settings)
    logs = ReplayedLogs(settings, None, Physics({}, {}, True), {}, [spectra_of(log, settings)])
    learned = find_learner("autoencoder", "robot").fit_robot(logs)
    network = random_network()
    slight = residual_part(network.with_last_layer(network.last_layer * 1e-6))
    bundle = replace(model, parts={**learned.parts, "residual": slight})
    seen = drive(robot, bundle, tmp_path, over(lambda t: 0.25 * (41 < t < 43), 40, 46))
    assert [seen[t][0].unfamiliar for t in (40, 42, 45)] == [False, True, False]
    assert [seen[t][1].last_layer.any() for t in (40, 42)] == [True, False]


def test_spectra_are_learned_in_the_unit_that_the_log_shows(robot, tmp_path, monkeypatch):
    in_metres = (
        replace(each, velocity=RADIUS * each.velocity) if isinstance(each, Joints) else each
        for each in readings(2, 12, None)
    )
    settings, spectra = load_settings(robot), []

    def train(_, logs):
        spectra.extend(logs.spectra)
        return logs.outcome()

    monkeypatch.setattr("ferro_learn_ros.learn.learners.autoencoder.LEARNER.fit_robot", train)
    log = open_log(record(tmp_path / "bag", robot, in_metres), settings)
    fit([log], settings, learner="autoencoder")
    speeds = [motion(time - 1)[0] for time in spectra[0].times]
    assert len(speeds) > 50
    assert spectra[0].rows[:, SPEED] == pytest.approx(speeds, abs=0.02)


def test_the_terrain_and_the_familiarity_cross_between_the_nodes():
    convert = pytest.importorskip("ferro_learn_ros.nodes.common.conversions")
    mass = {"mass": Estimate(12.0, 0.1, "kg", True)}
    plain = Calibration(1.0, mass, version="")
    for sent in (plain, Calibration(1.0, mass, terrain="ice", familiarity=0.0, version="a1")):
        assert convert.read_calibration(convert.calibration(sent)) == sent


def test_logs_are_found_below_folders_and_one_terrain_is_refused(robot, tmp_path):
    files = {"a/1/imu.csv": "t,x", "a/1/wheels.csv": "t,v", "b/1.csv": "t,x", "b/2.csv": "t,x"}
    for name, header in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(header)
    found = [str(path.relative_to(tmp_path)) for path in logs_below([tmp_path])]
    assert found == ["a/1", "b/1.csv", "b/2.csv"]
    with pytest.raises(InputError, match="twice"):
        logs_below([tmp_path, tmp_path / "a"])
    status, _, err = command_line(tmp_path / "b", "--robot", robot, "--learner", "terrain")
    assert status == 2
    assert "two terrains" in err


def test_a_later_fit_keeps_the_other_parts(robot, model, tmp_path):
    (again := tmp_path / "robot.yaml").write_text(
        ROBOT.replace("control: {", f"control: {{model: {robot.with_name('model')}, ")
    )
    log = record(tmp_path / "bag", robot, readings(0, 3, ideal))
    command_line(log, "--robot", again, "--out", tmp_path / "model")
    assert load_model(tmp_path / "model").parts == model.parts
