"""`ferro-learn fit`, and its model online, on a cart whose motion is known in closed form."""

import contextlib
import io
import json
import math
import sys
from dataclasses import replace

import numpy as np
import pytest

from ferro_learn_ros.calibrate.residual_adaptation import LastLayer
from ferro_learn_ros.cli import common
from ferro_learn_ros.cli.main import main
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.store import load_model

MASS, YAW_INERTIA, WHEEL_INERTIA, RADIUS, SEPARATION = 12.0, 0.4, 0.01, 0.1, 0.4
RATE, NO_LOAD_SPEED = 50, 30.0
ROBOT = f"""\
robot:
  drive: differential
  left_wheel_names: [left]
  right_wheel_names: [right]
  wheel_radius: {RADIUS}
  wheel_separation: {SEPARATION}
  wheel_inertia: {WHEEL_INERTIA}
  mass: 10.0
control: {{rate: {RATE}.0}}
"""


def motion(t):
    """Return the speed and the yaw rate, which never repeat."""
    start = min(t / 2, 1.0) ** 2 * (3 - 2 * min(t / 2, 1.0))
    speed = 0.95 + 0.5 * math.sin(1.3 * t) + 0.35 * math.sin(0.47 * t)
    return start * np.array([speed, 0.7 * math.sin(1.9 * t) + 0.3 * math.sin(0.6 * t)])


def wheel_speeds(twist):
    return (twist[0] + np.array([-1, 1]) * twist[1] * SEPARATION / 2) / RADIUS


def rates(t):
    return (motion(t + 1e-4) - motion(t - 1e-4)) / 2e-4


def commanded(t, mass=MASS, no_load_speed=NO_LOAD_SPEED, drag=0.2):
    """Return the torques that make `motion`, from motors that weaken with speed.

    The physics have that motor curve, but not the `drag` that peaks at middle speeds.
    """
    (push, turn), speeds = rates(t), wheel_speeds(motion(t))
    needed = RADIUS * (mass * push / 2 + np.array([-1, 1]) * YAW_INERTIA * turn / SEPARATION)
    needed += WHEEL_INERTIA * wheel_speeds((push, turn)) + 0.004 * speeds
    needed += drag * np.sin(speeds / 5) ** 2
    return np.where(needed * speeds > 0, needed / (1 - np.abs(speeds) / no_load_speed), needed)


def readings(start, end, torques=commanded):
    rng = np.random.default_rng(start)
    for t in np.arange(start * RATE, end * RATE) / RATE:
        twist = motion(t)
        speeds = wheel_speeds(twist) + rng.normal(0, 0.01, 2)
        yield Joints(1 + t, ["left", "right"], None, speeds, torques and torques(t - 0.5 / RATE))
        accel = np.array([rates(t)[0], twist[0] * twist[1], 9.81]) + rng.normal(0, 0.02, 3)
        yield Imu(1 + t, [0.0, 0.0, twist[1] + rng.normal(0, 0.002)], accel)


def ideal(t, mass=MASS):
    return commanded(t, mass, math.inf, drag=0.0)


def command_line(*arguments):
    """Return the exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["ferro-learn", "fit", *map(str, arguments)])
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            main()
    return stop.value.code, out.getvalue(), err.getvalue()


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "robot.yaml"
    path.write_text(ROBOT)
    return path


def record(path, robot, messages):
    with BagWriter(path, load_settings(robot)) as writer:
        for message in messages:
            writer.write(message)
    return path


def fit(robot, *arguments):
    status, out, _ = command_line(*arguments, "--robot", robot, "--json")
    result = json.loads(out)
    return status, result, {finding["code"] for finding in result["findings"]}


@pytest.fixture(scope="module")
def weak_log(robot):
    return record(robot.with_name("weak"), robot, readings(0, 40))


@pytest.fixture(scope="module")
def learned(robot, weak_log):
    status, result, _ = fit(robot, weak_log, "--learner", "mlp", "--out", robot.with_name("model"))
    assert (status, result["converged"], result["residual"]) == (0, True, "mlp")
    return result


def test_the_physics_are_found_from_several_logs_without_jax(robot, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    logs = [record(tmp_path / f"{t}", robot, readings(t, t + 8, ideal)) for t in (0, 20)]
    status, result, _ = fit(robot, *logs, "--out", tmp_path / "model")
    assert (status, result["converged"], result["residual"]) == (0, True, None)
    assert result["duration"] == result["regimes"][-1]["end"] == pytest.approx(16, abs=0.1)
    for name, truth in (("mass", MASS), ("wheel_separation", SEPARATION)):
        found = result["parameters"][name]
        assert found["identified"]
        assert abs(found["value"] - truth) < 2 * found["std"] < 0.1 * truth
    assert not result["parameters"]["friction"]["identified"]
    assert "friction" not in load_model(tmp_path / "model").manifest.guesses


def test_a_load_that_changes_is_not_reported_as_one_sure_mass(robot, tmp_path):
    messages = readings(0, 20, lambda t: ideal(t, MASS if t < 10 else 1.5 * MASS))
    _, result, codes = fit(robot, record(tmp_path / "bag", robot, messages))
    assert "parameters_unsteady" in codes
    assert result["parameters"]["mass"]["std"] > 0.15 * MASS


def test_the_network_learns_the_drag_and_leaves_the_mass(learned):
    mass = learned["parameters"]["mass"]
    assert mass["value"] == pytest.approx(MASS, rel=0.05)
    assert abs(mass["value"] - MASS) < 2 * mass["std"] < 0.2 * MASS
    assert learned["scores"]["residual"]["position"] < learned["scores"]["physics"]["position"] / 2


def test_the_saved_model_predicts_driving_that_is_in_no_log(learned):
    model = load_model(learned["model"])
    physics = replace(model, parts={})
    errors = []
    for start in range(50, 70, 2):
        twist = motion(start)
        x0 = [0, 0, 0, twist[0], 0, twist[1], *wheel_speeds(twist)]
        inputs = [commanded(start + (step + 0.5) / RATE) for step in range(RATE)]
        ends = [each.rollout(x0, inputs, 1 / RATE)[-1, 3] for each in (model, physics)]
        errors.append(np.array(ends) - motion(start + 1)[0])
    with_network, without = np.sqrt(np.mean(np.square(errors), axis=0))
    assert with_network < min(0.04, without / 2)


def test_fine_tuning_learns_one_weak_motor_and_leaves_a_load_to_the_mass(robot, learned, tmp_path):
    messages = readings(50, 85, lambda t: commanded(t, 1.3 * MASS) * [1.1, 1 / 1.1])
    log, known = record(tmp_path / "bag", robot, messages), tmp_path / "robot.yaml"
    assert command_line(log, "--robot", robot, "--learner", "fine_tune")[0] == 2
    known.write_text(ROBOT.replace("control: {", f"control: {{model: {learned['model']}, "))
    status, result, _ = fit(known, log, "--learner", "fine_tune", "--out", tmp_path / "model")
    assert (status, result["residual"]) == (0, "mlp")
    assert result["scores"]["residual"]["heading"] < result["scores"]["untuned"]["heading"] / 3
    assert result["parameters"]["mass"]["value"] == pytest.approx(1.3 * MASS, rel=0.07)
    old, new = (load_model(each["model"]).residual for each in (learned, result))
    assert np.allclose(old.inner, new.inner)


def test_a_network_that_adds_nothing_is_not_kept(robot, tmp_path):
    log = record(tmp_path / "bag", robot, readings(0, 40, ideal))
    status, result, codes = fit(robot, log, "--learner", "mlp", "--out", tmp_path / "model")
    assert (status, result["residual"]) == (1, None)
    assert "residual_no_better" in codes
    assert load_model(tmp_path / "model").residual is None


def test_a_diverging_network_is_reported_and_not_kept(robot, weak_log, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ferro_learn_ros.calibrate.residual_targets.TorqueMeter.missed", lambda *_: [math.nan, 0]
    )
    status, result, codes = fit(robot, weak_log, "--learner", "mlp", "--out", tmp_path / "model")
    assert (status, result["converged"]) == (1, False)
    assert "diverged" in codes
    assert load_model(tmp_path / "model").residual is None


@pytest.mark.parametrize(("torques", "code"), [(None, "no_torque"), (commanded, "too_little_data")])
def test_a_log_that_cannot_train_a_network_says_why(robot, tmp_path, torques, code):
    log = record(tmp_path / "bag", robot, readings(0, 6, torques))
    status, out, _ = command_line(log, "--robot", robot, "--learner", "mlp")
    assert status == 1
    assert f"error {code}" in out


def test_a_parked_robot_identifies_nothing(robot, tmp_path):
    still = [
        message
        for t in np.arange(1, 4, 1 / RATE)
        for message in (
            Joints(t, ["left", "right"], None, [0.0, 0.0], [0.0, 0.0]),
            Imu(t, [0.0, 0.0, 0.0], [0.0, 0.0, 9.81]),
        )
    ]
    log = record(tmp_path / "bag", robot, still)
    status, result, codes = fit(robot, log, "--out", tmp_path / "model")
    assert (status, result["parameters"]["wheel_separation"]["identified"]) == (0, False)
    assert "too_little_data" in codes
    assert "wheel_separation" not in load_model(tmp_path / "model").manifest.guesses
    assert "too_little_data" in (tmp_path / "model" / "report.html").read_text()


def test_bad_arguments_are_refused_before_any_work(robot, weak_log, monkeypatch):
    monkeypatch.setattr("ferro_learn_ros.workflows.robot.fit.fit", None)
    monkeypatch.setitem(common._EXTRA_MODULES, "learn", ("not_installed",))
    for arguments, reason in (
        (["--learner", "mpl"], "'mlp'"),
        (["--learner", "calibrator"], "pip install '.[learn]'"),
        (["--out", robot], "never overwritten"),
        (["--out", weak_log / "model"], "inside a log"),
        ([weak_log], "named twice"),
    ):
        status, _, err = command_line(weak_log, "--robot", robot, *arguments)
        assert status == 2
        assert reason in err


def test_a_real_turtlebot_gives_its_separation_and_no_mass(data, tmp_path):
    (robot := tmp_path / "robot.yaml").write_text(
        "robot: {drive: differential, wheel_radius: 0.033, wheel_separation: 0.16,"
        " left_wheel_names: [wheel_left_joint], right_wheel_names: [wheel_right_joint],"
        " joint_velocity_unit: m/s}"
    )
    status, result, _ = fit(robot, data / "bags" / "turtlebot3_real")
    assert (status, result["converged"]) == (0, True)
    assert result["parameters"]["wheel_separation"]["value"] == pytest.approx(0.179, abs=0.006)
    assert not result["parameters"]["mass"]["identified"]


def watch(robot, model, messages):
    """Return the calibration at each whole second."""
    settings = load_settings(robot, {"control.model": model})
    loop, adapter, found = Loop(settings, adapt_inline=False), Adapter(settings), {}
    for message in messages:
        loop.observe(message)
        if isinstance(message, Imu):
            assert not loop.tick(message.time).dropped
            found[int(message.time) - 1] = calibration = adapter.update(loop.drain_samples())
            loop.observe(calibration)
    return found


def test_the_residual_is_dropped_while_it_is_wrong_and_then_taken_back(robot, learned):
    messages = readings(0, 36, lambda t: commanded(t, drag=0.0) if 8 < t < 22 else commanded(t))
    found = watch(robot, learned["model"], messages)
    assert [found[t].last_layer.any() for t in (7, 21, 35)] == [True, False, True]
    assert found[21].parameters["mass"].value == pytest.approx(MASS, rel=0.07)


def test_a_payload_goes_to_the_mass_and_not_to_the_network(robot, learned):
    messages = readings(0, 18, lambda t: commanded(t, MASS if t < 6 else 1.5 * MASS))
    last = watch(robot, learned["model"], messages)[17]
    assert last.last_layer.any()
    assert last.parameters["mass"].value == pytest.approx(1.5 * MASS, rel=0.1)


def test_the_last_layer_follows_a_change_within_its_bound_and_survives_nan(learned):
    residual, row = load_model(learned["model"]).residual, [1.0, 0.2, 0.4, 0.5]
    hidden, layer = residual.basis(row, residual.inner).full().T, LastLayer(residual, np.ones(2))
    output = residual.function()

    def after(miss, start):
        for step in range(40):
            layer.add(start + step / 10, hidden, np.array([miss, 0.0]), window=3.0)
        adapted = replace(residual, last=layer.weights.reshape(residual.last.shape))
        assert (adapted.bound <= residual.bound + 1.0 + 1e-9).all()
        return (output(row, adapted.weights) - output(row, residual.weights)).full().ravel()

    assert 0.1 < after(0.2, 0)[0] < 0.2
    assert after(1e9, 4)[0] < 0.5
    assert not after(math.nan, 8).any()
    assert -0.2 < after(-0.2, 12)[0] < -0.1
