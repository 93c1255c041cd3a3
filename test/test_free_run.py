"""`predict`, and all that must agree with it, against SciPy's own simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.signal import lsim
from test_export import DT, export, machine_bundle, with_onnx
from test_model_bundle import bundle_of

from ferro_learn_ros import engine
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.model.approximators import Polynomial, Scales
from ferro_learn_ros.store.folder import save_model

SPRING = {
    "states": ["y", "v"],
    "inputs": ["u"],
    "parameters": {"k": {"bounds": [0, 20]}, "c": {"bounds": [0, 2]}},
    "equations": {"y": "v", "v": "u - k * y - c * v"},
}
PLANT = ([1], [1, 0.4, 9])
TIME = DT * np.arange(400)
ROUGH = np.random.default_rng(0).normal(0, 5, len(TIME))


def spring_log(hold=False):
    _, _, states = lsim(
        ([[0, 1], [-9, -0.4]], [[0], [1]], [1, 0], 0), ROUGH, TIME, [1, 2], not hold
    )
    return {"time": 100 + TIME, "u": ROUGH, "y": states[:, 0]}, states[:, 1]


def waves(time, seed=0, top=2.0):
    rng = np.random.default_rng(seed)
    return (
        np.sin(np.multiply.outer(time, rng.uniform(0, top, 16)) + rng.uniform(0, 7, 16)).sum(-1) / 3
    )


def driven(rates, size, seed, count=500, dt=0.2, top=2.0):
    """Return a log of the first state, and all of them."""
    time = dt * np.arange(count)
    solved = solve_ivp(
        lambda t, x: rates(x, waves(t, seed, top)),
        time[[0, -1]],
        [0.3] * size,
        t_eval=time,
        rtol=1e-7,
    )
    return {"time": time, "u": waves(time, seed, top), "y": solved.y[0]}, solved.y


def relative_error(model, log):
    return np.std((model.predict(log)["y"] - log["y"])[50:]) / np.std(log["y"])


@pytest.mark.parametrize("hold", [False, True])
def test_a_free_run_is_exact_and_sees_no_measurement_after_its_warm_up(hold):
    model, (log, velocity) = machine_bundle(SPRING | {"hold": hold}), spring_log(hold)
    run = model.predict(log, warmup=20)
    np.testing.assert_allclose(run["time"], log["time"])
    np.testing.assert_allclose([run["y"], run["v"]], [log["y"], velocity], atol=1e-5)
    for hidden in (np.nan, 7.0):
        blind = log | {"y": np.where(np.arange(len(TIME)) < 20, log["y"], hidden)}
        np.testing.assert_array_equal(model.predict(blind, warmup=20)["y"], run["y"])


def test_the_warm_up_averages_noise_and_ignores_a_spike():
    log, _ = spring_log()
    noisy = log["y"] + np.random.default_rng(1).normal(0, 0.05, len(TIME))
    noisy[7] += 3
    run = machine_bundle(SPRING).predict(log | {"y": noisy})
    assert np.abs(run["y"] - log["y"]).max() < 0.03


def test_a_log_without_inputs_keeps_its_empty_rows_its_runs_and_its_own_column_names():
    file = SPRING | {"inputs": [], "equations": {"y": "v", "v": "-k * y"}, "segment": "run"}
    time, run = np.tile(TIME, 2), np.repeat([0, 1], len(TIME))
    swing = np.cos(3 * time + run)
    log = {"time": time, "run": run, "height": np.where(time < 0.5, swing, np.nan)}
    found = machine_bundle(file | {"columns": {"y": "height"}}).predict(log)
    np.testing.assert_allclose(found["height"], swing, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "change", "warmup", "said"),
    [
        (machine_bundle(SPRING), {}, 0, "warmup is 0"),
        (machine_bundle(SPRING), {"time": TIME + 1e7 * (TIME > 4)}, 50, "gaps"),
        (machine_bundle(SPRING | {"equations": {"y": "v", "v": "v**3"}}), {}, 5, "diverges"),
        (bundle_of(), {}, 50, "--system"),
    ],
)
def test_what_cannot_be_predicted_is_refused_with_the_cause(model, change, warmup, said):
    with pytest.raises(InputError, match=said):
        model.predict(spring_log()[0] | change, warmup=warmup)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_an_export_and_evaluate_repeat_the_free_run(tmp_path, interpolation):
    model, (log, _) = machine_bundle(SPRING), spring_log()
    model = replace(
        model, manifest=model.manifest.model_copy(update={"interpolation": interpolation})
    )
    save_model(model, tmp_path / "model")
    run = model.predict(log)
    step = with_onnx(export(tmp_path / "model", "onnx", tmp_path / "step", "--interpolate"))
    middles = [CubicSpline(TIME, ROUGH)(TIME[:-1] + DT / 2)] * (interpolation == "cubic")
    states = [np.array([run["y"][0], run["v"][0]])]
    for knots in np.column_stack([ROUGH[:-1], *middles, ROUGH[1:]]):
        states.append(step(states[-1], knots))
    np.testing.assert_allclose(np.array(states)[:, 0], run["y"], atol=1e-8)

    other = log | {"y": log["y"] + 0.1 * (TIME > 3)}
    error = np.sqrt(np.mean((run["y"] - other["y"])[50:] ** 2))
    scored = engine.evaluate(tmp_path / "model", other)["free_run"]
    assert scored["errors"]["y"] == pytest.approx(error, rel=1e-3)


def test_imperfect_equations_run_as_well_as_scipys_fit():
    time = np.arange(400.0)
    heat = np.repeat(np.random.default_rng(2).uniform(0, 1, 8), 50)
    log = {"time": time, "u": heat, "y": lsim(([20], np.polymul([60, 1], [9, 1])), heat, time)[1]}
    bounds = {"gain": {"bounds": [1, 100]}, "lag": {"bounds": [5, 500]}}
    file = {"states": ["y"], "inputs": ["u"], "equations": {"y": "(gain * u - y) / lag"}}
    ours = engine.fit(file | {"parameters": bounds}, log).bundle.predict(log)["y"] - log["y"]
    theirs = least_squares(lambda p: lsim(([p[0]], [p[1], 1]), heat, time)[1] - log["y"], [20, 70])
    assert np.linalg.norm(ours) < 1.01 * np.linalg.norm(theirs.fun)


def test_a_model_whose_free_run_leaves_its_own_log_is_not_good(tmp_path):
    log = {"time": TIME * 5, "u": waves(TIME * 5, top=5)}
    _, log["y"], _ = lsim(PLANT, log["u"], log["time"])
    linear = Polynomial.start(Scales(np.zeros(3), np.ones(3), np.ones(1)), [(0,), (1,), (2,)])
    file = {"states": ["y", "v"], "inputs": ["u"], "equations": {"y": "v"}}
    for damping, good in ((0.4, True), (-0.25, False)):
        (tmp_path / "net.onnx").write_bytes(
            linear.with_weights(np.array([-9, -damping, 1])).graph()
        )
        result = engine.fit(file, log, learner=str(tmp_path / "net.onnx"))
        assert result.good == good
    assert "free run" in result.findings[0].message


def test_a_fit_shows_its_states_residuals_and_scores_in_a_notebook():
    log, velocity = spring_log()
    noise = np.random.default_rng(1).normal(0, 0.01, len(TIME))
    result = engine.fit(SPRING, log | {"y": log["y"] + noise})
    np.testing.assert_allclose(result.states["v"], velocity, atol=0.02)
    np.testing.assert_allclose(result.residuals["y"], noise, atol=0.005)
    assert list(result.residuals) == ["time", "y"]
    assert result.scores["free_run"]["errors"]["y"] == pytest.approx(0.01, rel=0.5)
    assert repr(result).startswith("<Fit: shooting, good; k = ")
    assert len(repr(result)) + len(repr(result.bundle)) < 160


def tanks(x, u):
    return [np.tanh(x[1]) - 0.5 * x[0], u - 0.7 * x[1]]


BLACK_BOX = {"states": ["y", "h"], "inputs": ["u"], "learning": {"hidden": [6]}}


def test_a_black_box_learns_a_state_that_nothing_measures():
    (log, _), (other, _) = driven(tanks, 2, 0), driven(tanks, 2, 1)
    result = engine.fit(BLACK_BOX, log, learner="neural_ode")
    assert [each.code for each in result.findings] == ["hidden_states"]
    assert relative_error(result.bundle, other) < 0.05
    assert np.std(result.residuals["y"]) < 0.01 * np.std(log["y"])


def test_a_residual_corrects_equations_with_a_hidden_state_behind_any_measurement():
    def seen(seed):
        log, (lower, upper) = driven(tanks, 2, seed, 300)
        return log | {"y": lower + 0.2 * upper}

    file = BLACK_BOX | {
        "states": ["lower", "upper"],
        "parameters": {"gain": {"bounds": [0, 2]}},
        "equations": {"lower": "gain * upper - 0.5 * lower", "upper": "u - 0.7 * upper"},
        "measurements": {"y": "lower + 0.2 * upper"},
    }
    model = engine.fit(file, seen(0), learner="neural_ode").bundle
    assert relative_error(model, seen(1)) < relative_error(replace(model, parts={}), seen(1)) / 3


def test_a_learner_follows_a_smooth_input_between_its_sparse_samples():
    def ringing(x, u):
        return [x[1], u - x[0] - 0.2 * x[1]]

    (log, _), (other, _) = (driven(ringing, 2, seed, 300, 0.8, 1.8) for seed in (0, 1))
    file = {
        "states": ["y", "v"],
        "inputs": ["u"],
        "equations": {"y": "v"},
        "learning": {"degree": 1},
    }
    model = engine.fit(file, log, learner="sindy").bundle
    assert model.manifest.interpolation == "cubic"
    assert relative_error(model, other) < 0.005
