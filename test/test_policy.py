"""The goal policy: its gradient and gate, and a stored one that drives in MuJoCo."""

import copy
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from loop_rig import Rig
from swap_rig import promote

from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.policy import MEMORY, OBSERVATIONS, PolicyRunner
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.learn.learners import goal_policy
from ferro_learn_ros.learn.robot import policy_training
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.training.soap import Soap
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.runtime import Goal, Loop
from ferro_learn_ros.runtime.model_version import starting_version
from ferro_learn_ros.sim import BASES, ROBOTS, Payload, Scene
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.store.folder import load_robot_model, save_model
from ferro_learn_ros.store.versions import Store
from ferro_learn_ros.workflows.models.promotion import Trial, judge

STORED = Path(__file__).parent / "stored" / "policy_bundle_1"
ROBOT = ROBOTS["differential"]
WARM = {"control.model": str(STORED)}
ALONE = {**WARM, "control.controller": "policy"}


@pytest.fixture
def small_crowd(monkeypatch):
    monkeypatch.setattr(policy_training, "compile_function", lambda _: None)
    monkeypatch.setattr(policy_training, "_BATCH", 8)


def logs_of(robot):
    settings = robot.settings()
    return ReplayedLogs(settings, load_robot_model(settings).base, Physics({}, {}, True), {})


def miss(rig, goal):
    truth = rig.truth[-1]
    turn = math.remainder(truth.yaw - goal.yaw, math.tau)
    return math.hypot(truth.x - goal.x, truth.y - goal.y), abs(turn)


def model_with(network, folder):
    bundle = load_model(STORED)
    policy = replace(bundle.auxiliary.policy, network=network)
    save_model(replace(bundle, parts=AuxiliaryModels(policy=policy).parts()), folder)
    return {**ALONE, "control.model": str(folder)}


@pytest.mark.usefixtures("small_crowd")
def test_the_gradient_through_the_drive_is_that_of_its_cost(monkeypatch):
    monkeypatch.setattr(policy_training, "_STEEPEST", math.inf)
    monkeypatch.setattr(policy_training, "_STEPS", 15)
    settings, rng = BASES["mecanum"].settings(), np.random.default_rng(0)
    fitted = {"mass": 27.0, "yaw_inertia": 1.4, "friction": 0.7, "wheel_separation": 0.52}
    crowd = policy_training.RobotBatch(load_robot_model(settings).base.vehicle, settings, fitted)
    crowd.renew(1.0, rng)
    widths = list(pairwise((OBSERVATIONS + 4 + MEMORY, 6, 6, 4 + MEMORY)))
    layers = [rng.normal(0, 0.1, (a + 1, b)) for a, b in widths]

    def drive(layers):
        return copy.copy(crowd).drive(layers, np.random.default_rng(1))

    for i, gradient in enumerate(drive(layers)[1]):
        way = 1e-3 * gradient / np.linalg.norm(gradient)
        more, less = (drive([*layers[:i], layers[i] + w, *layers[i + 1 :]])[0] for w in (way, -way))
        assert 2 * np.sum(gradient * way) == pytest.approx(more - less, rel=0.01)


def test_the_optimiser_solves_an_ill_conditioned_regression():
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 0.01, 6)[:, None] * np.linalg.qr(rng.normal(size=(6, 6)))[0]
    inputs, truth = rng.normal(size=(200, 6)) @ mixing, rng.normal(size=(6, 3))
    weights, soap = np.zeros((6, 3)), Soap(6, 3)
    for rate in np.linspace(0.05, 0, 600):
        weights -= rate * soap.direction(inputs.T @ inputs @ (weights - truth))
    assert weights == pytest.approx(truth, abs=0.01)


@pytest.mark.usefixtures("small_crowd")
def test_a_short_training_learns_but_does_not_pass_the_gate(monkeypatch):
    monkeypatch.setattr(policy_training, "ROUNDS", 60)
    monkeypatch.setattr(goal_policy, "_GOALS", 12)
    outcome = goal_policy.LEARNER("goal_policy").fit_robot(logs_of(ROBOT))
    costs = outcome.sections[0].charts[1].series[0].y
    assert costs[-10:].mean() < 0.7 * costs[:10].mean()
    assert (outcome.parts, outcome.findings[0].code) == ({}, "policy_no_better")


def test_a_policy_that_reaches_its_goals_is_kept_and_reads_back(monkeypatch):
    stored = load_model(STORED).auxiliary.policy
    monkeypatch.setattr(goal_policy, "train_policy", lambda *_: (stored.network, np.ones(2)))
    monkeypatch.setattr(goal_policy, "_GOALS", 12)
    outcome = goal_policy.LEARNER("goal_policy").fit_robot(
        replace(logs_of(ROBOT), base=load_robot_model(ROBOT.settings(WARM)).base)
    )
    read = AuxiliaryModels.of(outcome.parts).policy
    assert (read.pace, read.fitted) == (stored.pace, stored.fitted)
    assert np.array_equal(read.network.weights, stored.network.weights)


def test_a_base_that_takes_velocity_gets_no_policy():
    assert (
        goal_policy.LEARNER("goal_policy")
        .fit_robot(logs_of(BASES["twist_mecanum"]))
        .findings[0]
        .code
        == "no_torque"
    )


def test_it_reaches_a_goal_behind_it_with_a_payload_and_no_solver(monkeypatch):
    monkeypatch.setattr(Mpc, "__init__", None)
    rig = Rig(scene=Scene(events=(Payload(0.0, 6.0),)), overrides=ALONE)
    assert rig.go(goal := Goal(0.0, -1.5, 0.8, 1.0), 7.0).mode == "active"
    assert np.less(miss(rig, goal), (0.05, 0.05)).all()
    assert rig.speeds.max() < 0.6


def test_it_follows_the_mass_that_it_is_given_and_no_input_passes_the_motors():
    settings, rng = ROBOT.settings(ALONE), np.random.default_rng(0)
    base = load_robot_model(settings).base
    pilot = PolicyRunner(base.vehicle, load_model(STORED).auxiliary.policy, settings)

    def push(mass):
        pilot.reset()
        values = base.system.values({"mass": mass})
        return pilot.command(0.01, np.zeros(8), np.array([50.0, 0, 0]), values).sum()

    assert push(20.0) / push(10.0) == pytest.approx(2.0, rel=0.25)
    for state in rng.normal(size=(50, 8)) * 10.0 ** rng.integers(0, 9, (50, 1)):
        assert np.abs(pilot.command(0.01, state, np.zeros(3), base.system.values())).max() <= 5.0
    assert pilot.command(0.01, np.full(8, math.nan), np.zeros(3), base.system.values()) is None


def test_a_scrambled_policy_keeps_the_limits_and_the_pid_finishes(tmp_path):
    rng, stored = np.random.default_rng(0), load_model(STORED).auxiliary.policy.network
    wild = Network.of(tuple((rng.normal(size=w.shape), b) for w, b in stored.layers))
    limits = {"safety.max_speed": 0.6, "safety.fence": [-1, -1, 1, -1, 1, 1, -1, 1]}
    rig = Rig(overrides=model_with(wild, tmp_path / "model") | limits)
    rig.go(goal := Goal(0.0, 0.5, 0.0, 0.0), 16.0)
    assert rig.speeds.max() < 0.63
    assert max(np.abs(rig.true("x")).max(), np.abs(rig.true("y")).max()) < 1
    assert miss(rig, goal)[0] < 0.05


def test_a_policy_that_drives_away_is_replaced_after_a_metre(monkeypatch):
    monkeypatch.setattr(PolicyRunner, "command", lambda *_: np.full(2, -0.6))
    rig = Rig(overrides=ALONE)
    rig.go(Goal(0.0, 1.0, 0.0, 0.0), 5.0)
    assert -2.5 < rig.true("x").min() < -1
    assert rig.truth[-1].vx > 0.1


def test_the_mpc_arrives_sooner_from_the_policys_way():
    goal, misses = Goal(0.0, 0.0, 1.5, math.pi), []
    for overrides in (WARM, None):
        rig = Rig(overrides=overrides)
        rig.go(goal, 5.2)
        misses.append(miss(rig, goal))
    assert np.less(misses[0], (0.02, 0.03)).all()
    assert misses[1][1] > 0.3


def test_a_cruise_speed_that_is_lowered_on_the_way_is_kept():
    rig = Rig(overrides=ALONE)
    rig.go(Goal(0.0, 5.0, 0.0, 0.0), 1.5)
    assert rig.speeds[-1] == pytest.approx(0.5, abs=0.06)
    rig.loop.reconfigure(changed(rig.loop.settings, {"control.cruise_speed": 0.2}))
    rig.run(2.5)
    assert rig.speeds[-1] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("robot", "overrides", "words"),
    [
        (ROBOT, {"control.controller": "policy"}, "holds no policy"),
        (ROBOT, {**ALONE, "control.cruise_speed": 0.3}, "drives at 0.5 m/s"),
        (BASES["twist_differential"], ALONE, "takes velocity"),
    ],
)
def test_a_policy_that_cannot_drive_is_refused_at_the_start(robot, overrides, words):
    with pytest.raises(InputError, match=words):
        Loop(robot.settings(overrides))


def test_a_version_without_the_policy_that_is_to_drive_is_not_promoted_or_started_on(tmp_path):
    settings = ROBOT.settings({"control.controller": "policy", "store.folder": str(tmp_path / "s")})
    good = promote(settings, load_model(STORED))
    without_policy = promote(settings, replace(load_model(STORED), parts={}))
    said, store = [], Store(settings.store.folder)
    assert starting_version(settings, said.append) == good
    assert "holds no policy" in said[0]
    with pytest.raises(InputError, match="holds no policy"):
        judge(store.path(without_policy), store, "another", Trial([], settings))


def test_a_policy_for_other_wheels_is_a_damaged_model(tmp_path):
    *hidden, (weights, biases) = load_model(STORED).auxiliary.policy.network.layers
    model_with(Network.of((*hidden, (weights[:, 1:], biases[:, 1:]))), tmp_path / "model")
    with pytest.raises(InputError, match="goal_policy must have"):
        load_model(tmp_path / "model")
