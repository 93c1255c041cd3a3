"""Fitting and planning through contacts, and a simulated robot that hits a wall."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from ferro_learn_ros.cli.main import main
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.contact.fit import fit_contact
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.robot.impacts import ImpactPulse
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.templates.machines import machine_of
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.robot.replay import observing
from ferro_learn_ros.workflows.system.fit import fit_system
from ferro_learn_ros.workflows.system.planning import plan

G, TIME = 9.81, np.arange(101) / 100
THROW = Path(__file__).parents[1] / "config" / "throw.yaml"
BOX = {
    "template": "box_on_plane",
    "constants": {"half_width": 0.05, "mass": 0.4, "inertia": 7e-4},
    "segment": "toss",
}
BALL = {
    "states": ["y", "v"],
    "parameters": {"e": {"bounds": [0, 1]}},
    "equations": {"y": "v", "v": -G},
    "contact": {"kinetic_energy": "v**2", "places": {"floor": {"gap": "y", "restitution": "e"}}},
}


def bounces(height, restitution, time=TIME):
    """Return a dropped ball's height and speed, in closed form."""
    speed = math.sqrt(2 * G * height)
    left, rows = -speed / G, np.zeros((len(time), 2))
    for _ in range(30):
        since = time - left
        flying = (since >= 0) & (since < 2 * speed / G)
        rows[flying] = np.transpose([speed * since - G * since**2 / 2, speed - G * since])[flying]
        left, speed = left + 2 * speed / G, restitution * speed
    return rows


def box_states(drop, speed, table):
    """Return a level box that is dropped or slid, with friction 0.2 and restitution 0.4."""
    states, moving = np.zeros((len(TIME), 13)), np.minimum(TIME, speed / (0.2 * G))
    states[:, 0], states[:, 7] = speed * moving - 0.1 * G * moving**2, speed - 0.2 * G * moving
    states[:, [2, 9]] = bounces(drop, 0.4) + np.array([table + 0.05, 0])
    states[:, 3] = np.where(TIME < 0.55, 1, -1)  # The same attitude.
    return states


def write_log(path, names, runs):
    rows = [np.column_stack([0 * TIME + i, TIME, each]) for i, each in enumerate(runs)]
    header = ",".join(["toss", "time", *names])
    np.savetxt(path, np.vstack(rows), delimiter=",", header=header, comments="")
    return path


def test_the_command_fits_a_box_on_a_high_table_and_its_model_rolls_out(
    tmp_path, capsys, monkeypatch
):
    runs = [box_states(0.5, 0, 0.7), box_states(0, 1.5, 0.7)]
    log = write_log(tmp_path / "log.csv", machine_of(system_file_from(BOX)).file.states, runs)
    (tmp_path / "box.yaml").write_text(json.dumps(BOX))
    arguments = ["--system", str(tmp_path / "box.yaml"), "--out", str(tmp_path / "model"), "--json"]
    monkeypatch.setattr("sys.argv", ["ferro-learn", "fit", str(log), *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    fitted = json.loads(capsys.readouterr().out)["parameters"]
    for name, value in {"friction": 0.2, "restitution": 0.4, "plane_height": 0.7}.items():
        assert fitted[name]["value"] == pytest.approx(value, abs=0.002)
        assert fitted[name]["identified"]
    rolled = load_model(tmp_path / "model").rollout(runs[0][0], np.zeros((100, 0)), 0.01)
    np.testing.assert_allclose(rolled[:, :3], runs[0][:, :3], atol=0.002)


def fitted(file, runs, learner=None):
    runs = [Run("", TIME[: len(each)], each[:, :0], each) for each in runs]
    return fit_contact(machine_of(system_file_from(file)), runs, Job(), learner)


def test_noisy_heights_alone_give_the_restitution():
    rng = np.random.default_rng(0)
    runs = [bounces(h, 0.7) * [1, np.nan] + rng.normal(0, 0.01, (101, 2)) for h in (0.5, 0.9, 1.4)]
    estimate = fitted(BALL, runs).parameters["e"]
    assert estimate.identified
    assert abs(estimate.value - 0.7) < 4 * estimate.std < 0.08


def test_a_landing_without_a_bounce_pins_the_restitution_to_its_bound():
    landing = bounces(1.0, 0.0) + np.random.default_rng(0).normal(0, 0.003, (101, 2))
    estimate = fitted(BALL, [landing]).parameters["e"]
    assert not estimate.identified
    assert estimate.value + 2 * estimate.std < 0.02


def test_a_log_without_an_impact_does_not_identify_the_restitution():
    outcome = fitted(BALL, [bounces(9.0, 0.7)])
    assert outcome.converged
    assert not outcome.parameters["e"].identified


def test_a_straight_drop_does_not_identify_friction_and_an_outlier_does_no_harm():
    states = box_states(0.5, 0, 0)[:55] + np.random.default_rng(0).normal(0, 0.001, (55, 13))
    states[12, 2] = 1e9
    parameters = fitted(BOX, [states]).parameters
    assert not parameters["friction"].identified
    assert parameters["restitution"].value == pytest.approx(0.4, abs=0.005)


def test_a_log_that_the_model_cannot_follow_does_not_converge():
    outcome = fitted(BALL, [np.column_stack([2 + np.sin(40 * TIME), 40 * np.cos(40 * TIME)])])
    assert not outcome.converged
    assert "poor_fit" in [each.code for each in outcome.findings]


@pytest.mark.parametrize("learner", ["lagrangian", "hamiltonian"])
def test_a_network_learns_gravity_together_with_the_restitution(tmp_path, learner):
    file = {**BALL, "equations": {"y": "v"}, "segment": "toss", "learning": {"hidden": [3]}}
    file["contact"] = {"places": BALL["contact"]["places"]}
    log = write_log(tmp_path / "log.csv", "yv", [bounces(h, 0.7) for h in (0.7, 1.0, 1.4)])
    result = fit_system([log], system_file_from(file), "ball.yaml", Job(), learner)
    assert result.outcome.parameters["e"].value == pytest.approx(0.7, abs=0.01)
    save_model(result.bundle, tmp_path / "model")
    rolled = load_model(tmp_path / "model").rollout([1.2, 0], np.zeros((100, 0)), 0.01)
    np.testing.assert_allclose(rolled[:, 0], bounces(1.2, 0.7)[:, 0], atol=0.02)


def test_a_learner_without_a_mass_matrix_is_refused():
    with pytest.raises(InputError, match="only lagrangian and hamiltonian"):
        fitted(BALL, [bounces(1.0, 0.7)], "mlp")


def test_a_throw_clears_the_wall_where_exact_gradients_stall():
    task = THROW, {"vx": 8, "vy": 4}, {"vx": (0, 15), "vy": (0, 12)}, {"x": 10}, 2.5
    assert plan(*task, smooth=False).miss > 5
    vx, vy = plan(*task).chosen.values()
    assert 2 * vx * vy / G == pytest.approx(10, abs=0.05)
    assert vy * 5 / vx - G / 2 * (5 / vx) ** 2 > 2
    with pytest.raises(InputError, match="goal: there is no 'z'"):
        plan(*task[:3], {"z": 1}, 1.0)


def test_a_robot_that_hits_a_wall_is_tracked_live_and_measured_by_fit(tmp_path):
    sim = pytest.importorskip("ferro_learn_ros.sim")
    robot = sim.ROBOTS["skid_steer"]
    settings = changed(robot.settings(), {"topics.pose": ""})
    world = sim.Simulation(robot, sim.Scene(walls=(sim.Wall(1.5),)), sim.Sensors(pose_rate=0))
    loop, truth, live = Loop(observing(settings)), [], []
    with BagWriter(tmp_path / "bag", settings) as bag:
        for tick in range(1, 401):
            for message in world.advance(tick / 100):
                bag.write(message, world.time)
                loop.observe(message)
            truth.append(world.truth())
            live.append(loop.tick(world.time))
            share = 0.15 if 50 < tick < 150 else -0.1 * math.cos(tick / 20) * (tick > 280)
            world.command([share * robot.max_torque] * 4)
    first = next(i for i, each in enumerate(truth) if each.contact)
    before, after = truth[first - 1].vx, min(each.vx for each in truth[first : first + 10])

    assert live[first + 1].regime == "contact"
    assert live[first + 1].contact[0] < -30 < -1 < live[first + 1].contact[1] < 1
    assert max(abs(a.state.vx - b.vx) for a, b in zip(live, truth, strict=True)) < 0.15

    result = fit([open_log(tmp_path / "bag", settings)], settings).summary()
    hit, *_ = result["hits"]
    assert len(result["hits"]) == np.sum(np.diff([each.contact + 0 for each in truth]) > 0)
    assert hit["time"] == pytest.approx(truth[first].time, abs=0.03)
    assert abs(hit["direction"]) == pytest.approx(math.pi, abs=0.05)
    moving = robot.mass + 4 * robot.wheel_inertia / robot.wheel_radius**2
    assert hit["impulse"] == pytest.approx(moving * (before - after), rel=0.1)
    parameters = result["parameters"]
    assert parameters["restitution"]["value"] == pytest.approx(-after / before, abs=0.04)
    assert parameters["mass"]["value"] == pytest.approx(robot.mass, rel=0.06)


@pytest.mark.parametrize(("way", "expected"), [((1, 0), pytest.approx(0.2)), ((0, 1), None)])
def test_a_slow_hit_shows_restitution_only_along_the_robot(way, expected):
    before = 0.25 * np.array(way)
    pulse = ImpactPulse(0.0, 0.02, before, -1.2 * before, np.zeros(2), 0.0, 0.0)
    assert pulse.hit(30.0, 0.0, 0.1).restitution == expected
