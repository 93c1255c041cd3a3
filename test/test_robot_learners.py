"""The robot's residuals, the tuned gains and the least-squares layer, on exact motion."""

from dataclasses import astuple, replace

import casadi as ca
import numpy as np
import pytest
from scipy.optimize import root
from test_model_bundle import ROBOT, bundle_of

from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import POINTS, Sample, Segment
from ferro_learn_ros.control.pid import WIDEST_TUNING, Gains, Pid
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.robot_file import changed, settings_from
from ferro_learn_ros.learn.learner import find_learner
from ferro_learn_ros.learn.robot.dataset import usable_pieces
from ferro_learn_ros.learn.robot.physics_fit import Physics
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.robot.rollout_training import DrivingRollouts
from ferro_learn_ros.learn.robot.validation import Split
from ferro_learn_ros.learn.training.gain_tuning import tune
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.onnx_graph import record
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import clipped_part
from ferro_learn_ros.templates.bases import base_of

SETTINGS = settings_from({**ROBOT, "command.interface": "twist"}, "test")
BASE, DT = base_of(SETTINGS.robot, "twist"), 0.02
SAG = 0.12  # s²/m²: the true base falls short of its speed by this times the command cubed


def sagging(commands):
    return commands - SAG * commands**3 * [1, 0, 0]


@pytest.fixture(scope="module")
def logs():
    rng, steps = np.random.default_rng(0), POINTS - 1
    commands = np.repeat(rng.uniform(-1.5, 1.5, (40, 3)) * [1, 0, 1], 50, axis=0)
    states = BASE.rollout(np.zeros(8), sagging(commands), DT) + rng.normal(0, 0.003, (2001, 8))
    unknown = np.full((steps, 2), np.nan)
    segments = [
        Segment((k + steps) * DT, steps * DT, states[k : k + POINTS], unknown,
                commands[k : k + steps], True, True, 0.0, 0.0, 0.1, 0.0, k > 0)
        for k in range(0, len(commands), steps)
    ]  # fmt: skip
    return ReplayedLogs(SETTINGS, BASE, Physics({}, {}, True), {0: segments})


def own_graph(factor):
    pick = np.zeros((5, 3))
    pick[2, 0] = 1.0
    return record(lambda _, rows: (rows * rows * rows) @ (factor * pick), 5, 3)


def learn(logs, name):
    return find_learner(str(name), "robot").fit_robot(logs)


@pytest.mark.parametrize("learner", ["sindy", "local_linear", "own.onnx"])
def test_a_velocity_base_that_sags_is_learned_stored_and_stepped(logs, learner, tmp_path):
    (own := tmp_path / "own.onnx").write_bytes(own_graph(-SAG))
    outcome, plain = learn(logs, own if learner == own.name else learner), bundle_of()
    manifest = plain.manifest.model_copy(update={"interface": "twist"})
    save_model(replace(plain, manifest=manifest, parts=outcome.parts), tmp_path / "model")
    model, commands = load_model(tmp_path / "model"), np.tile([1.2, 0.0, 0.3], (20, 1))
    truth = BASE.rollout(np.zeros(8), sagging(commands), 0.1)[-1]
    assert model.rollout(np.zeros(8), commands, 0.1)[-1, 3] == pytest.approx(truth[3], abs=0.03)
    assert float(model.stepper(0.5)(truth, commands[0])[3]) == pytest.approx(truth[3], abs=0.03)
    if learner == "sindy":
        assert "command_vx**3" in outcome.details["equations"]["vx"]


def test_a_users_network_that_predicts_worse_or_does_not_fit_is_not_used(logs, tmp_path):
    (tmp_path / "net.onnx").write_bytes(own_graph(SAG))
    outcome = learn(logs, tmp_path / "net.onnx")
    assert (outcome.parts, outcome.findings[0].code) == ({}, "residual_no_better")
    effort = changed(SETTINGS, {"command.interface": "effort", "robot.max_torque": 3})
    with pytest.raises(InputError, match=r"\(vx, yaw_rate, left, right\) to \(left, right\)"):
        find_learner(str(tmp_path / "net.onnx"), "robot").check(effort)


def test_a_velocity_bases_residual_is_dropped_once_it_predicts_worse(tmp_path):
    plain, part = bundle_of(), clipped_part("onnx", own_graph(-SAG), np.ones(3))
    manifest = plain.manifest.model_copy(update={"interface": "twist"})
    save_model(replace(plain, manifest=manifest, parts={"residual": part}), tmp_path / "model")
    adapter = Adapter(changed(SETTINGS, {"control.model": str(tmp_path / "model")}))
    speeds = np.tile([0.5, 1.5, -0.8, 1.0, -1.5], 4)
    commands = np.repeat(np.outer(speeds, [1, 0, 0.3]), 50, axis=0)
    states = BASE.rollout(np.zeros(8), np.vstack([sagging(commands[:400]), commands[400:]]), DT)
    unknown = np.full(2, np.nan)
    rows = np.array([
        Sample(k * DT, Regime.GRIP, True, 0.0, 0.0, 0.1, 0.0, state, unknown, command).row()
        for k, (state, command) in enumerate(zip(states[1:], commands, strict=True))
    ])  # fmt: skip
    right = adapter.update(rows[:400])
    assert right.last_layer.any()
    assert right.parameters["command_gain"].value == pytest.approx(1.0, abs=0.03)
    assert not adapter.update(rows[400:]).last_layer.any()


def test_no_graph_takes_a_residual_past_its_bound():
    x = ca.SX.sym("x", 2)
    wild = ca.Function("wild", [x], [ca.vertcat(ca.exp(x[0]) / x[1], ca.log(x[0]))])
    clipped = Residual.clipped(wild, np.array([2.0, 3.0]))
    rows = np.array([[1e9, 0.0], [-1.0, -1e-9], [np.nan, 1.0], [1.0, 2.0]])
    outputs = clipped.function()(rows.T, clipped.weights).full().T
    assert (np.abs(outputs) <= [2.0, 3.0]).all()
    assert outputs[-1] == pytest.approx([np.e / 2, 0.0])


def test_trajectory_matching_has_the_gradient_of_its_cost(logs):
    meter, values = residual_meter(BASE), BASE.system.values()
    split = Split(logs)
    pieces = usable_pieces(meter, split.driving)
    shape = Network.start(split.dataset().scales, (8,), 0)
    here = DrivingRollouts(shape, meter, pieces[:3], values)(shape.weights)
    way = 1e-6 * np.random.default_rng(1).normal(size=len(shape.weights))
    change = here.cost_at(shape.weights + way) - here.cost_at(shape.weights - way)
    assert 4 * here.gradient @ way == pytest.approx(change, rel=1e-5)


def test_the_least_squares_layer_is_exact_where_a_large_residual_remains():
    import jax

    from ferro_learn_ros.learn.least_squares import least_squares

    times, data = np.linspace(0, 2, 6), np.array([2.0, 0.2, 1.5, -0.4, 0.9, 0.1])

    def errors(xp, point, weights):
        return weights * (point[0] * xp.exp(-point[1] * times) - data)

    def oracle(weights):
        """Where the gradient is zero. A search for the least cost finds only half the digits."""

        def slope(point):
            decay = weights * np.exp(-point[1] * times)
            return np.array([decay, -point[0] * times * decay]) @ errors(np, point, weights)

        point = root(slope, [2, 1], tol=1e-14).x
        return point, errors(np, point, weights)

    def layer(weights):
        return least_squares(lambda point: errors(jax.numpy, point, weights), jax.numpy.ones(2))

    weights = np.linspace(0.8, 1.3, 6)
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(jax.jacrev(layer))(weights))
    steps = 1e-5 * np.eye(6)
    numeric = np.array([(oracle(weights + h)[0] - oracle(weights - h)[0]) / 2e-5 for h in steps])
    assert np.linalg.norm(oracle(weights)[1]) > 1
    assert np.abs(exact - numeric.T).max() < 1e-7


def test_tuning_finds_the_best_gain_within_its_bounds():
    # x' = -k·x from 1, charged x² + (k·x / 3)², is best at k = 3 (the linear-quadratic regulator).
    gains, times = ca.SX.sym("gains", 2), np.arange(0.005, 8, 0.01)
    states = ca.exp(-gains[0] * times)
    errors = ca.Function("errors", [gains], [ca.vertcat(states, gains[0] * states / 3)])
    assert tune(errors, np.array([1.0, 5.0]), 10, lambda _: None) == pytest.approx([3, 5], rel=0.02)
    assert 1.8 < tune(errors, np.array([1.0, 5.0]), 2, lambda _: None)[0] <= 2


def test_no_model_takes_the_fallback_far_from_its_defaults():
    target = Target(np.tile([0.1, 0.0, 0.0], (3, 1)), np.zeros((3, 3)), True)
    wild = Gains(*(1e6 * np.array(astuple(Gains()))))
    usual, tuned = (Pid(BASE, g).command(DT, np.zeros(8), target, SETTINGS) for g in (None, wild))
    assert usual == pytest.approx([0.08, 0, 0])
    assert tuned == pytest.approx(WIDEST_TUNING * usual)
