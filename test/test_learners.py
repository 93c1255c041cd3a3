"""The learners for system files, against closed forms, from logs to a loaded model."""

import json
import subprocess
import sys
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest
import yaml
from scipy.integrate import solve_ivp
from test_export import DT as EXPORT_DT
from test_export import export, with_c, with_onnx
from typer.testing import CliRunner

from ferro_learn_ros import engine
from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.problems import RungeKuttaStepper, rollout_problem
from ferro_learn_ros.learn.system.tracks import tracks_of
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import Polynomial, Scales
from ferro_learn_ros.model.learned import Part, attach
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.templates.machines import machine_of
from ferro_learn_ros.workflows.system.evaluate import evaluate_system
from ferro_learn_ros.workflows.system.fit import fit_system

DT = 0.04
FREE = {"states": ["q", "v"], "equations": {"q": "v"}, "angles": ["q"]}
DRIVEN = FREE | {"inputs": ["torque"]}
SMALL = {"learning": {"hidden": [6]}}
LEARNERS = {
    **dict.fromkeys(["mlp", "neural_ode", "lagrangian", "hamiltonian"], SMALL),
    "sindy": {},
    "local_linear": {},
}


def pendulum(state, torque, damping=0.3):
    """Its inertia is 0.5."""
    return [state[1], (torque - 4 * np.sin(state[0]) - damping * state[1]) / 0.5]


def simulate(rates, start, duration, pace=1.0, strength=1.0):
    """Return rows of the time, the states and the torque."""

    def torque(t):
        return strength * (np.sin(1.1 * pace * t) + 0.6 * np.sin(3.7 * pace * t + 1))

    times = np.arange(0, duration, DT)
    solved = solve_ivp(
        lambda t, x: rates(x, torque(t)), (0, duration), start, t_eval=times, rtol=1e-8
    )
    return np.column_stack([times, solved.y.T, torque(times)])


def write(path, rows, noise=0.0, names="time,q,v,torque"):
    noisy = rows.copy()
    noisy[:, 1:3] += noise * np.random.default_rng(0).normal(size=(len(rows), 2))
    np.savetxt(path, noisy, delimiter=",", header=names, comments="")
    return path


def fit(learner, file, *logs, seed=0):
    return fit_system(logs, system_file_from(file), "system.yaml", Job(seed=seed), learner)


def codes(result):
    return [each.code for each in result.outcome.findings]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rows = simulate(pendulum, [1.8, 0], 24)
    rows[:, 1] %= 2 * np.pi
    return write(tmp_path_factory.mktemp("logs") / "train.csv", rows, 0.003)


@pytest.fixture(scope="module")
def models(log, tmp_path_factory):
    """Each learner's folder."""
    folder = tmp_path_factory.mktemp("models")
    for name, options in LEARNERS.items():
        save_model(fit(name, DRIVEN | options, log).bundle, folder / name)
    return folder


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_loaded_model_predicts_a_new_run(models, learner):
    rows = simulate(pendulum, [-0.5, 1], 4, pace=1.3, strength=0.8)
    inputs = (rows[1:, 3:] + rows[:-1, 3:]) / 2
    states = load_model(models / learner).rollout(rows[0, 1:3], inputs, DT)
    assert np.sqrt(np.mean((states - rows[:, 1:3]) ** 2)) < 0.03 * rows[:, 1:3].std()


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_steps_first_and_second_derivatives_match_finite_differences(models, learner):
    step, z = load_model(models / learner).stepper(DT), ca.SX.sym("z", 3)
    after = step(z[:2], z[2])
    slope = ca.vec(ca.jacobian(after, z))
    point, nudges = np.array([0.41, -0.73, 0.2]), 1e-5 * np.eye(3)
    for value in (after, slope):
        both = ca.Function("both", [z], [value, ca.jacobian(value, z)])
        differences = [(both(point + h)[0] - both(point - h)[0]).full() / 2e-5 for h in nudges]
        np.testing.assert_allclose(both(point)[1].full(), np.hstack(differences), atol=1e-6)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learned_models_exports_follow_its_rollout(models, tmp_path, learner):
    inputs = np.random.default_rng(0).uniform(-1, 1, (100, 1))
    expected = load_model(models / learner).rollout([0.5, -1], inputs, EXPORT_DT)
    for to, load in (("onnx", with_onnx), ("c", with_c)):
        step, states = load(export(models / learner, to, tmp_path / to)), [expected[0]]
        for held in inputs:
            states.append(step(states[-1], held))
        np.testing.assert_allclose(states, expected, atol=1e-8)


@pytest.mark.parametrize("learner", ["lagrangian", "hamiltonian"])
def test_a_mechanism_shows_the_true_inertia_potential_and_torque(models, learner):
    mechanism = load_model(models / learner).mechanism
    q, v, torque = np.random.default_rng(0).uniform(-1, 1, (3, 20, 1))
    a = pendulum([q, v], torque)[1]
    np.testing.assert_allclose(mechanism.inverse_dynamics(q, v, a), torque, atol=0.04)
    np.testing.assert_allclose(mechanism.mass_matrix(q), 0.5, rtol=0.02)
    rise = mechanism.potential([1.0]) - mechanism.potential([0.0])
    assert rise == pytest.approx(4 * (1 - np.cos(1)), rel=0.02)
    with pytest.raises(InputError, match="no mechanism"):
        _ = load_model(models / "mlp").mechanism


@pytest.mark.parametrize("learner", ["lagrangian", "hamiltonian"])
def test_energy_holds_for_100_periods_without_measured_velocities(tmp_path, learner):
    swings = [simulate(lambda x, _: pendulum(x, 0, 0), [q, 0], 7) for q in (0.6, 1.5)]
    logs = [write(tmp_path / f"{i}.csv", r, 0.002, "time,q,_,u") for i, r in enumerate(swings)]
    q, v = fit(learner, FREE | SMALL, *logs).bundle.rollout([1, 0], np.zeros((2400, 0)), 0.1).T
    np.testing.assert_allclose(v**2 / 4 + 4 * (1 - np.cos(q)), 4 * (1 - np.cos(1)), rtol=0.01)


@pytest.mark.parametrize("learner", ["lagrangian", "hamiltonian"])
def test_any_network_of_three_joints_conserves_its_own_energy(learner):
    from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian, LearnedMechanism

    file = {"states": list("abcuvw"), "equations": dict(zip("abc", "uvw", strict=True))}
    machine = machine_of(system_file_from(file | {"angles": list("abc")}))
    network = Network.start(Scales(np.zeros(6), np.ones(6), np.full(7, 5.0)), (5,), 0)
    forces = {"damping": [[0] * 3] * 3, "friction": [0] * 3, "actuation": [[]] * 3}
    part = Part(learner, {"speeds": [1, 2, 3], **forces}, {"function": network.graph()})
    start, none = np.array([0, 1, 2, 1, -1, 2.0]), np.zeros(0)
    q, v = np.hsplit(attach(machine, part).rollout(start, np.zeros((3000, 0)), 0.01, none), 2)
    mechanism = (Hamiltonian if learner == "hamiltonian" else LearnedMechanism).stored(
        machine, part
    )
    kinetic = np.einsum("ti,tij,tj->t", v, mechanism.mass_matrix(q), v) / 2
    assert np.ptp(kinetic + mechanism.potential(q)) < 2e-3 * np.ptp(kinetic)


def test_sindy_finds_duffings_terms_and_they_can_be_pasted(tmp_path):
    rows = simulate(lambda x, _: [x[1], -x[0] - 0.2 * x[1] - 0.5 * x[0] ** 3], [2, 0], 20)
    result = fit("sindy", {"states": ["q", "v"]}, write(tmp_path / "log.csv", rows, 0.01))
    pasted = yaml.safe_load("\n".join(row[0] for row in result.outcome.sections[0].table))
    assert [
        len(text.replace(" - ", " + ").split(" + ")) for text in pasted["equations"].values()
    ] == [1, 3]
    machine = machine_of(system_file_from({"states": ["q", "v"]} | pasted))
    q, v = points = np.random.default_rng(0).uniform(-1, 1, (2, 30))
    rates = machine.system.dynamics(points, [], [], 0).full()
    np.testing.assert_allclose(rates, [v, -q - 0.2 * v - 0.5 * q**3], atol=0.02)
    own = result.bundle.system.dynamics(points, [], [], 0).full()
    np.testing.assert_allclose(rates, own, atol=1e-4)


def test_sindy_finds_gravity_in_a_real_pendulum(data):
    file = {"states": ["theta", "v"], "equations": {"theta": "v"}, "angles": ["theta"]}
    model = fit("sindy", file, *sorted(data.glob("pendulum/single_train_*"))).bundle
    pulls = model.system.dynamics(np.array([[np.pi - 0.5, np.pi + 0.5], [0, 0]]), [], [], 0).full()[
        1
    ]
    length = 0.14775 + 1.091e-4 / (0.14758 * 0.14775)
    assert (pulls[0] - pulls[1]) / (2 * np.sin(0.5)) * length == pytest.approx(9.81, rel=0.02)


LINEAR = DRIVEN | {
    "angles": [],
    "parameters": {"damping": {"bounds": [0, 2]}},
    "equations": {"q": "v", "v": "2 * (torque - 4 * q - damping * v)"},
}


@pytest.fixture(scope="module")
def unwrapped(tmp_path_factory):
    rows = simulate(pendulum, [1.2, 0], 16)
    return write(tmp_path_factory.mktemp("logs") / "unwrapped.csv", rows, 0.003)


def test_a_residual_supplies_the_users_term_that_the_equations_lack(unwrapped):
    options = {"learning": {"degree": 1, "terms": ["q - sin(q)"]}}
    result = fit("sindy", LINEAR | options, unwrapped)
    scores = {name: each["relative_error"] for name, each in result.outcome.scores.items()}
    assert scores["model"] < scores["physics alone"] / 3
    rate = result.bundle.system.dynamics([1, 0.5], 0.3, result.bundle.values, 0).full().ravel()
    np.testing.assert_allclose(rate, pendulum([1, 0.5], 0.3), rtol=0.01)


def test_parameters_are_fitted_beside_a_state_without_an_equation(unwrapped):
    file = LINEAR | {"parameters": {"gain": {"bounds": [0, 3]}}, "equations": {"q": "gain * v"}}
    result = fit("local_linear", file, unwrapped)
    assert result.good
    assert result.outcome.parameters["gain"].value == pytest.approx(1, abs=0.01)


def test_a_users_network_is_used_only_if_it_helps(tmp_path, unwrapped):
    terms = Polynomial.start(Scales(np.zeros(3), np.ones(3), np.ones(1)), [(0,) * 3, (0,) * 5])
    for name, sign in (("right", 1), ("wrong", -1)):
        network = terms.with_weights(sign * np.array([8 / 6, -8 / 120]))  # 8 (q − sin q)
        (tmp_path / f"{name}.onnx").write_bytes(network.graph())
    right, wrong = (fit(str(tmp_path / f"{n}.onnx"), LINEAR, unwrapped) for n in ("right", "wrong"))
    save_model(right.bundle, tmp_path / "model")
    assert load_model(tmp_path / "model").parts
    assert right.outcome.parameters["damping"].value == pytest.approx(0.3, rel=0.01)
    assert "residual_no_better" in codes(wrong)
    assert not wrong.outcome.parts
    with pytest.raises(InputError, match="maps 3 numbers to 1"):
        fit(str(tmp_path / "right.onnx"), FREE, unwrapped)


def test_guided_features_hold_their_symmetries_whatever_the_weights():
    file = {"states": ["x", "y", "yaw", "vx", "vy"], "inputs": ["left", "right"]}
    machine = machine_of(system_file_from(file))
    settings = {
        "body_frame": {"heading": "yaw", "position": ["x", "y"], "vectors": [["vx", "vy"]]},
        "mirror": {"y": "-y", "yaw": "-yaw", "vy": "-vy", "left": "right", "right": "left"},
    }
    network = Network.start(Scales(np.zeros(4), np.ones(4), np.ones(5)), (6,), 0)
    part = Part("mlp", settings, {"function": network.graph()})
    dynamics = attach(machine, part).system.dynamics

    def rate(state, inputs):
        return dynamics(state, inputs, [], 0).full().ravel()

    state, flip = np.array([1, 2, 0.4, 0.5, -0.3]), np.array([1, -1, -1, 1, -1])
    turn = np.eye(5)
    turn[:2, :2] = turn[3:, 3:] = [[np.cos(1), -np.sin(1)], [np.sin(1), np.cos(1)]]
    base = rate(state, [1, 2])
    assert np.abs(base).min() > 1e-4
    np.testing.assert_allclose(rate(turn @ state + [5, -7, 1, 0, 0], [1, 2]), turn @ base)
    np.testing.assert_allclose(rate(flip * state, [2, 1]), flip * base)


def test_the_trajectory_gradient_matches_finite_differences():
    rows, machine = simulate(pendulum, [1, 0], 4), machine_of(system_file_from(DRIVEN))
    motion = tracks_of(machine, np.zeros(0), [Run("", rows[:, 0], rows[:, 3:], rows[:, 1:3])])
    x, u, w = ca.SX.sym("x", 2), ca.SX.sym("u"), ca.SX.sym("w", 3)
    rate = ca.vertcat(x[1], w[0] * u - w[1] * ca.sin(x[0]) - w[2] * x[1])
    windows = list(motion.tracks[0].pieces(30))
    none = ca.Function("none", [x, u], [ca.SX(0, 1)])
    stepper = RungeKuttaStepper(ca.Function("f", [x, u, w], [rate]), none)
    problem = rollout_problem(stepper, windows, motion.spread)
    at = problem.unknowns(np.array([2.3, 7.0, 0.2]))
    here = problem(at)
    for nudge, slope in zip(1e-6 * np.eye(3), here.gradient, strict=True):
        step = np.concatenate([nudge, here.others(nudge, 0)])
        difference = (here.cost_at(at + step) - here.cost_at(at - step)) / 4e-6
        assert slope == pytest.approx(difference, rel=0.02)


def test_a_seed_repeats_a_fit(log, models):
    again, other = (fit("mlp", DRIVEN | SMALL, log, seed=s).outcome.parts for s in (0, 1))
    assert again == load_model(models / "mlp").parts
    assert other != again


def test_uninformative_logs_give_no_model(tmp_path):
    rows = simulate(pendulum, [1, 0], 16)
    still, wandering = rows.copy(), rows.copy()
    still[:, 1:3] = 1
    wandering[:, 1:3] = np.random.default_rng(0).normal(size=(len(rows), 2)).cumsum(axis=0)
    for each, code in [
        (rows[:30], "too_little_data"),
        (still, "too_little_data"),
        (wandering, "poor_fit"),
    ]:
        result = fit("mlp", {"states": ["q", "v"]} | SMALL, write(tmp_path / "log.csv", each))
        assert (codes(result), result.bundle) == ([code], None)


def test_an_outlier_does_not_spoil_a_fit(tmp_path):
    rows = simulate(pendulum, [1.2, 0], 16)
    rows[100, 1] += 2.5
    result = fit("sindy", DRIVEN, write(tmp_path / "log.csv", rows, 0.003, "time,q,_,torque"))
    assert codes(result) == ["outliers"]
    rate = result.bundle.system.dynamics([1, 0.5], 0.3, [], 0).full().ravel()
    np.testing.assert_allclose(rate, pendulum([1, 0.5], 0.3), rtol=0.01)


def test_a_short_log_is_reported_however_well_it_is_fitted(tmp_path):
    rows = simulate(pendulum, [1, 0], 4)
    result = fit("sindy", DRIVEN, write(tmp_path / "log.csv", rows[:80]))
    assert (codes(result), result.bundle) == (["too_little_data"], None)
    rows = simulate(lambda x, u: np.divide(pendulum(x, u), 2), [1, 0], 4, pace=0.5)
    result = fit("sindy", DRIVEN, write(tmp_path / "log.csv", rows))
    assert (codes(result), result.good) == (["too_little_data"], True)


def test_a_model_whose_rollout_runs_away_is_not_kept(tmp_path):
    rows = simulate(lambda x, _: pendulum(x, 0, 0), [1, 0], 40)
    pumping = Polynomial.start(Scales(np.zeros(2), np.ones(2), np.ones(1)), [(0,), (1,)])
    (tmp_path / "net.onnx").write_bytes(pumping.with_weights(np.array([-7.2, 0.4])).graph())
    result = fit(str(tmp_path / "net.onnx"), FREE, write(tmp_path / "log.csv", rows))
    assert (codes(result), result.bundle) == (["rollout_diverged"], None)


@pytest.mark.parametrize(
    ("learner", "change", "reason"),
    [
        ("lagrangian", {"equations": {}}, "x: v"),
        (
            "lagrangian",
            {"states": ["q", "v", "heat"], "equations": {"q": "v", "heat": "0"}},
            "needs 'heat'",
        ),
        ("mlp", {"learning": {"hiden": [4]}}, "Did you mean 'hidden'"),
        ("mlp", {"learning": {"hidden": [64, 64]}}, "weights"),
        ("mlp", {"learning": {"mirror": {"q": "2 * q"}}}, "mirroring twice"),
        ("sindy", {"learning": {"terms": ["log(v)"]}}, "not finite"),
    ],
)
def test_an_unfit_system_file_is_refused_with_the_fix(log, learner, change, reason):
    with pytest.raises(InputError, match=reason):
        fit(learner, DRIVEN | change, log)


def test_evaluate_gives_the_closed_form_error_of_no_change(models, tmp_path):
    times = DT * np.arange(2000)
    rows = np.column_stack([times, 0.1 * np.sin(3 * times), 0.3 * np.cos(3 * times), 0 * times])
    logs = [write(tmp_path / "log.csv", rows)]
    summary = evaluate_system(load_model(models / "sindy"), logs, 1.0, lambda *_: None).summary
    expected = 0.1 * np.sqrt(2) * np.sin(3 * np.array(summary["horizons"]) / 2)
    np.testing.assert_allclose(summary["errors"]["nothing changes"]["q"], expected, rtol=0.05)


def test_evaluate_estimates_unmeasured_states_from_the_past_and_flags_a_runaway(models, tmp_path):
    model, rows = load_model(models / "sindy"), simulate(pendulum, [1, 1], 8, pace=1.3)
    rows[:, 1] %= 2 * np.pi
    logs = [write(tmp_path / "log.csv", rows, names="time,q,_,torque")]
    errors = evaluate_system(model, logs, 1.0, lambda *_: None).summary["errors"]["model"]
    assert list(errors) == ["q"]
    assert max(errors["q"]) < 0.005

    unstable = model.manifest.system.model_copy(update={"equations": {"q": "v", "v": "v**3"}})
    wild = replace(model, manifest=model.manifest.model_copy(update={"system": unstable}), parts={})
    result = evaluate_system(wild, [write(logs[0], rows)], 2.0, lambda *_: None)
    assert [each.code for each in result.findings] == ["rollout_diverged"]


def test_the_commands_write_a_report_and_need_no_jax(models, log, tmp_path):
    arguments = ["evaluate", str(models / "lagrangian"), str(log), "--horizon", "1"]
    done = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)])
    assert done.exit_code == 0
    assert "nothing changes" in done.output
    assert "RMS error of q" in (tmp_path / "report.html").read_text()

    script = "import sys; sys.modules['jax'] = None; import ferro_learn_ros.cli.main as m; m.main()"
    command = [sys.executable, "-c", script, *arguments, "--json"]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert summary["scores"]["model"]["relative_error"] < 0.02
    assert [each["code"] for each in summary["findings"]] == ["not_held_out"]

    (tmp_path / "system.yaml").write_text(json.dumps(DRIVEN))
    arguments = ["fit", log, "--system", tmp_path / "system.yaml", "--learner", "sindy"]
    subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    with pytest.raises(InputError, match="longest run lasts 24 s"):
        evaluate_system(load_model(models / "sindy"), [log], 1e308, lambda *_: None)


def test_a_pid_tuned_in_the_model_holds_the_true_plant():
    def spring(state, torque):
        return [state[1], torque - 4 * state[0] - 0.8 * state[1]]

    rows = simulate(spring, [0.0, 0.0], 20.0, strength=3.0)
    system = DRIVEN | {
        "angles": [],
        "parameters": {"k": {"bounds": [1, 10]}, "c": {"bounds": [0, 3]}},
        "equations": {"q": "v", "v": "torque - k * q - c * v"},
    }
    log = dict(zip(["time", "q", "v", "torque"], rows.T, strict=True))
    gains = engine.fit(system, log, learner="pid").summary()["pid"]

    def closed_loop(_, state):
        error = 0.3 - state[0]
        torque = gains["kp"] * error + gains["ki"] * state[2] - gains["kd"] * state[1]
        return [*spring(state, torque), error]

    held = solve_ivp(closed_loop, (0, 12), [0, 0, 0], t_eval=np.linspace(6, 12, 30), rtol=1e-6)
    assert held.y[0] == pytest.approx(0.3, rel=0.03)
