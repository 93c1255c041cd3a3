"""The inverse engine, on logs that SciPy integrates from equations of the tests' own."""

import json
import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter, lsim
from typer.testing import CliRunner

from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.engine import fit
from ferro_learn_ros.learn.inference.residuals import is_white
from ferro_learn_ros.learn.inference.uncertainty import assess_parameters
from ferro_learn_ros.learn.result import Job, MethodSolution
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.learn.system.identify import assess_solution
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.store import load_model
from ferro_learn_ros.templates.machines import machine_of


def system(equations, bounds, **more):
    parameters = {name: {"bounds": each} for name, each in bounds.items()}
    return {"states": list(equations), "equations": equations, "parameters": parameters, **more}


def simulate(rates, start, span, noise, samples=400, seed=0):
    """Return a log with the states that `noise` names, in the order of the states."""
    time, rng = np.linspace(0, span, samples), np.random.default_rng(seed)
    options = {"rtol": 1e-9, "atol": 1e-11, "max_step": span / 100}
    states = solve_ivp(lambda t, x: rates(t, *x), (0, span), start, "LSODA", time, **options).y
    columns = zip(noise.items(), states, strict=False)
    return {"time": time} | {name: x + rng.normal(0, std, samples) for (name, std), x in columns}


def spring(t, x, v):
    return [v, -0.5 * v - 10 * x]


def push(t):
    return 100 * np.sin(t) + 60 * np.sin(3.3 * t)


SPRING = system({"x": "v", "v": "-c*v - k*x"}, {"c": [0, 1.5], "k": [0, 30]})
CART = system({"x": "v", "v": "(F - d*v) / m"}, {"m": [10, 200], "d": [0, 500]}, inputs=["F"])
SWING = simulate(spring, [1, 0], 5, {"x": 0.01})


def cart_log(acceleration):
    log = simulate(lambda t, x, v: [v, acceleration(t, v)], [0, 0], 12, {"x": 0.005, "v": 0.01})
    return log | {"F": push(log["time"])}


def codes(result):
    return {each.code: each for each in result.findings if each.code != "method"}


def assert_found(result, within, **truth):
    assert result.good
    for name, value in truth.items():
        estimate = result.parameters[name]
        assert estimate.identified
        assert abs(estimate.value - value) < 4 * estimate.std < 4 * within * abs(value)


def test_the_std_is_the_closed_form_cramer_rao_bound():
    time = SWING["time"]

    def position(c, k, a, b):
        pitch = math.sqrt(k - c * c / 4)
        return np.exp(-c * time / 2) * (a * np.cos(pitch * time) + b * np.sin(pitch * time))

    point = np.array([0.5, 10, 1, 0.25 / math.sqrt(10 - 0.0625)])
    slopes = np.array([(position(*point + e) - position(*point)) / 1e-6 for e in 1e-6 * np.eye(4)])
    bound = 0.01 * np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)))[:2]
    result = fit(SPRING, SWING)
    assert_found(result, 0.01, c=0.5, k=10)
    assert [each.std for each in result.parameters.values()] == pytest.approx(bound, rel=0.1)
    assert not codes(result)
    assert result.summary()["regimes"] == [{"start": 0, "end": 5, "regime": "free"}]


def test_chaos_is_fitted_from_one_of_its_three_states():
    def lorenz(t, x, y, z):
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    equations = {"x": "s*(y - x)", "y": "x*(r - z) - y", "z": "x*y - b*z"}
    file = system(equations, {"s": [0, 30], "r": [0, 80], "b": [0, 10]})
    assert_found(fit(file, simulate(lorenz, [1, 1, 1], 8, {"x": 0.1}, 600)), 0.01, s=10, r=28)


def test_a_stiff_motor_is_fitted_and_its_model_rolls_out_at_any_step(tmp_path):
    log = simulate(
        lambda t, i, w: [(push(t) / 10 - 2 * i - 0.1 * w) / 1e-3, 0.1 * i / 2e-3],
        [0, 0],
        2,
        {"i": 0.02, "w": 0.2},
    )
    equations = {"i": "(V - R*i - 0.1*w) / 0.001", "w": "0.1*i / J"}
    file = system(equations, {"R": [0.1, 20], "J": [1e-6, 1]}, inputs=["V"])
    result = fit(file, log | {"V": push(log["time"]) / 10})
    assert_found(result, 0.01, R=2, J=2e-3)
    assert "Residuals" in result.save(tmp_path / "model").read_text()
    states = load_model(tmp_path / "model").rollout([0, 0], np.full((50, 1), 5.0), 0.1)
    assert states[-1] == pytest.approx([0, 50], abs=0.01)


def test_wrapped_angles_with_dropout_outliers_and_a_burst():
    log = simulate(lambda t, q, w: [w, -0.1 * w - 10 * np.sin(q)], [0, 9], 8, {"q": 0.02}, 800)
    rng = np.random.default_rng(1)
    log["q"] += 3 * (rng.random(800) < 0.03)
    log["q"][500:510] += 1.5
    log["q"] = np.where(rng.random(800) < 0.3, np.nan, (log["q"] + np.pi) % math.tau - np.pi)
    file = system({"q": "w", "w": "-c*w - g*sin(q)"}, {"c": [0, 1], "g": [1, 30]}, angles=["q"])
    result = fit(file, log)
    assert_found(result, 0.01, c=0.1, g=10)
    assert set(codes(result)) == {"outliers"}


def test_an_accelerometer_alone_gives_mass_and_damping():
    log = cart_log(lambda t, v: (push(t) - 30 * v) / 42)
    log["a"] = (log["F"] - 30 * log["v"]) / 42 + np.random.default_rng(2).normal(0, 0.05, 400)
    result = fit(CART | {"measurements": {"a": "(F - d*v) / m"}}, log)
    assert_found(result, 0.01, m=42, d=30)
    assert "on x," in codes(result)["unobserved_state"].message


def test_an_unstable_plant_under_held_feedback():
    rng, state, rows = np.random.default_rng(0), np.array([0.1, 0.0]), []
    for index in range(400):
        force = -40 * state[0] - 8 * state[1] + rng.normal(0, 3)
        rows.append((index * 0.02, force, state[0] + rng.normal(0, 1e-3)))
        for _ in range(100):  # leapfrog
            state[0] += 1e-4 * state[1]
            state[1] += 2e-4 * (15 * state[0] + force / 2)
            state[0] += 1e-4 * state[1]
    file = system({"x": "v", "v": "a*x + F/m"}, {"a": [1, 50], "m": [0.5, 9]}, inputs=["F"])
    log = dict(zip(("time", "F", "x"), np.transpose(rows), strict=True))
    assert_found(fit(file | {"hold": True}, log), 0.02, a=15, m=2)


def test_data_without_noise_and_a_system_without_parameters():
    result = fit(SPRING, simulate(spring, [1, 0], 5, {"x": 0}))
    assert [each.value for each in result.parameters.values()] == pytest.approx([0.5, 10], 1e-6)
    assert fit(system({"x": "v", "v": "-0.5*v - 10*x"}, {}), SWING).good
    assert not fit(system({"x": "v", "v": "-0.5*v - 30*x"}, {}), SWING).good


def test_runs_with_unequal_noise_are_weighed_by_it():
    rough = simulate(spring, [1, 0], 5, {"x": 0.08}, seed=1)
    both, alone = fit(SPRING, SWING, rough).parameters["k"], fit(SPRING, SWING).parameters["k"]
    assert both.std == pytest.approx(alone.std, rel=0.05)


@pytest.mark.parametrize(
    ("rate", "more", "shown"),
    [("-c*v - k*x/m", {"m": [0.1, 5]}, "k/m"), ("-(c + e)*v - k*x", {"e": [0, 1]}, "c + e")],
)
def test_what_cannot_be_told_apart_is_named(rate, more, shown):
    result = fit(system({"x": "v", "v": rate}, {"c": [0, 1.5], "k": [0, 1e4], **more}), SWING)
    assert f"show only {shown}." in codes(result)["not_identifiable"].message
    lost = {name for name, each in result.parameters.items() if not each.identified}
    assert result.good
    assert lost == {shown[0], shown[-1]}


def test_a_machine_at_rest_identifies_nothing():
    result = fit(SPRING, simulate(spring, [0, 0], 5, {"x": 0.01}))
    assert "not_excited" in codes(result)
    assert not any(each.identified for each in result.parameters.values())


def test_dry_friction_written_with_sign_is_found_though_the_mass_sticks():
    time, centre, start = np.linspace(0, 10, 500), 0.06, 1.0
    x, half = np.zeros(500), math.pi / math.sqrt(10)
    for swing in range(11):  # Each half swing is a cosine about where friction balances the spring.
        middle = math.copysign(centre, start) if abs(start) > centre else start
        since = time - swing * half
        x = np.where(since >= 0, middle + (start - middle) * np.cos(math.sqrt(10) * since), x)
        start = 2 * middle - start
    bounds = {"k": [0, 30], "c": [0, 1], "f": [0, 2]}
    file = system({"x": "v", "v": "-k*x - c*v - f*sign(v)"}, bounds)
    result = fit(file, {"time": time, "x": np.random.default_rng(0).normal(x, 0.005)})
    assert_found(result, 0.01, k=10, f=0.6)
    rolled = result.bundle.rollout([1, 0], np.zeros((499, 0)), time[1])
    assert rolled[:, 0] == pytest.approx(x, abs=0.01)


def test_held_inputs_that_the_file_does_not_declare_are_hinted_at():
    rng, time = np.random.default_rng(0), np.arange(0, 10, 0.1)
    force = rng.uniform(-60, 60, len(time))
    x = lsim(([1], [50, 30, 0]), force, time, interp=False)[1] + rng.normal(0, 1e-3, len(time))
    found = fit(CART, {"time": time, "F": force, "x": x}).findings
    assert any("hold: true" in each.message for each in found)


def test_a_wrong_model_gets_a_report_and_no_model(tmp_path):
    result = fit(system({"x": "v", "v": "-k*x"}, {"k": [0, 30]}), SWING)
    assert (result.good, result.bundle, result.parameters["k"].identified) == (False, None, False)
    assert "term like v in the equation of v" in codes(result)["poor_fit"].message
    report = result.save(tmp_path / "model")
    assert "poor_fit" in report.read_text()
    assert list(tmp_path.iterdir()) == [report] == [result.save(tmp_path / "model")]
    assert fit(SPRING, SWING).save(tmp_path / "model") == tmp_path / "model" / "report.html"


def test_an_imperfect_model_is_kept_with_a_warning_and_wide_intervals():
    log = simulate(lambda t, x, v: [v, -0.3 * v - 10 * np.sin(x)], [1, 0], 10, {"x": 0.01})
    result = fit(SPRING, log)
    assert_found(result, 0.1, c=0.3, k=10)
    assert set(codes(result)) == {"poor_fit"}
    assert "x**3" in codes(result)["poor_fit"].message


def test_three_of_six_terms_are_active():
    log = simulate(lambda t, x, v: [v, -2 * x - 0.3 * v - x**3], [1.5, 0], 10, {"x": 0.01})
    rate = "a*x + b*v + c*x**3 + d*x**2 + e*x*v + f*v*abs(v)"
    result = fit(system({"x": "v", "v": rate}, {name: [-5, 5] for name in "abcdef"}), log)
    assert_found(result, 0.05, a=-2, b=-0.3, c=-1)
    assert [result.parameters[name].value for name in "def"] == [0, 0, 0]
    assert result.summary()["terms"] == {"active": [*"abc"], "inactive": [*"def"]}


def test_a_payload_is_timed_and_each_segment_fitted():
    result = fit(CART, cart_log(lambda t, v: (push(t) - 30 * v) / (42 if t < 6.8 else 60)))
    before, after = result.summary()["stretches"]
    assert before["end"] == after["start"] == pytest.approx(6.8, abs=0.1)
    assert before["parameters"]["m"]["value"] == pytest.approx(42, rel=0.01)
    assert before["parameters"]["d"] == after["parameters"]["d"]
    assert_found(result, 0.01, m=60, d=30)


def test_a_push_is_distinguished_from_free_motion_and_measured_in_newtons():
    result = fit(CART, cart_log(lambda t, v: (push(t) - 30 * v + 80 * (6 < t < 7)) / 42))
    _, contact, _ = regimes = result.summary()["regimes"]
    assert [each["regime"] for each in regimes] == ["free", "contact", "free"]
    assert (contact["start"], contact["end"]) == pytest.approx((6, 7), abs=0.15)
    assert contact["peak"]["F"] == pytest.approx(80, rel=0.5)
    assert_found(result, 0.01, m=42, d=30)


def test_the_command_saves_a_pinns_fit_which_agrees_with_shooting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "spring.yaml").write_text(json.dumps(SPRING))
    np.savetxt("log.csv", np.c_[SWING["time"], SWING["x"]], "%g", ",", header="time,x", comments="")
    command = "fit log.csv --system spring.yaml --method pinn --out model --json"
    done = CliRunner().invoke(app, command.split())
    assert (done.exit_code, json.loads(done.stdout)["method"]) == (0, "pinn")
    saved = load_model("model").manifest.parameters
    for name, shot in fit(SPRING, SWING).parameters.items():
        assert saved[name].value == pytest.approx(shot.value, abs=0.5 * shot.std)
        assert saved[name].std == pytest.approx(shot.std, rel=0.2)


def test_another_methods_values_are_assessed_as_they_are():
    machine, time = machine_of(system_file_from(SPRING)), SWING["time"]
    run = Run("run", time, np.zeros((400, 0)), np.c_[SWING["x"], np.full(400, np.nan)])
    exact = simulate(spring, [1, 0], 5, {"x": 0, "v": 0})
    off = MethodSolution(np.array([0.5, 10.05]), [np.c_[exact["x"], exact["v"]]], True, np.ones(2))
    estimate = assess_solution(ShootingProblem(machine, [run]), off, Job()).parameters["k"]
    assert estimate.value == 10.05
    assert 0.03 < estimate.std < 0.1


@pytest.mark.parametrize("memory", [0.0, 0.9])
def test_intervals_hold_a_line_under_white_and_filtered_noise(memory):
    rng, x, held = np.random.default_rng(0), np.linspace(-1, 1, 1000), 0
    for _ in range(200):
        y = lfilter([1], [1, -memory], rng.normal(size=1100))[100:]
        slope, offset = np.polyfit(x, y, 1)
        misses = slope * x + offset - y
        jacobian = np.c_[x, np.ones(1000)][:, None] / misses.std()
        line = [Parameter("slope", "", 0, lower=-9, upper=9)]
        assessed = assess_parameters(
            line, np.array([slope]), jacobian, misses[:, None] / misses.std()
        )
        held += abs(slope) < 1.96 * assessed.estimates["slope"].std
    assert 180 <= held <= 198


def test_a_faint_wave_is_not_white():
    noise = np.random.default_rng(0).normal(size=1000)
    assert is_white(noise)
    assert not is_white(noise + 0.5 * np.sin(np.arange(1000) / 30))


UNITS = {"x": "m", "v": "m/s"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"equations": {"x": "v"}}, "equations: v has none.*--learner"),
        ({"equations": {"x": "v", "v": "c*log(-k*k - x*x)"}}, "NaN"),
        ({"segment": "pair"}, "too few"),
        ({"units": UNITS | {"c": "1/s", "k": "N/m"}}, "equations.v: joins"),
        ({"units": {"x": "mm", "v": "m/s"}}, "equations.x: is in m/s, but .* mm/s"),
        ({"units": UNITS, "equations": {"x": "v", "v": "c*sin(x) + k"}}, "function or a power"),
    ],
)
def test_an_ill_posed_system_is_refused(change, said):
    with pytest.raises(InputError, match=said):
        fit(SPRING | change, SWING | {"pair": np.arange(400) // 2})


def test_right_units_pass_and_an_unknown_one_is_only_a_warning():
    assert not codes(fit(SPRING | {"units": UNITS | {"c": "Hz", "k": "Nm/(kg·m²)"}}, SWING))
    for unit in ("wibble", "9**9**9"):
        assert set(codes(fit(SPRING | {"units": {"c": unit}}, SWING))) == {"unknown_unit"}


def test_the_real_pendulum_has_about_its_published_values(data):
    rate = "(0.14758*9.81*0.14775*sin(theta) - k*theta_dot) / J"
    file = system({"theta": "theta_dot", "theta_dot": rate}, {"J": [1e-3, 1e-2], "k": [0, 0.01]})
    result = fit(file, data / "pendulum" / "single_train_01.csv")
    assert result.good
    assert result.parameters["J"].value == pytest.approx(1.091e-4 + 0.14758 * 0.14775**2, rel=0.01)
    assert result.parameters["k"].value == pytest.approx(2.239e-4, rel=0.3)
