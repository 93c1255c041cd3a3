"""`replay --system`, on machines whose motion has a closed form or comes from SciPy."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from typer.testing import CliRunner

from ferro_learn_ros import engine
from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import build_machine
from ferro_learn_ros.workflows.system.replay import replay_system

CART = {
    "states": ["x", "v"],
    "inputs": ["force"],
    "parameters": {"mass": {"bounds": [10, 200], "unit": "kg"}, "damping": {"bounds": [0, 500]}},
    "equations": {"x": "v", "v": "(force - damping * v) / mass"},
}
WITHOUT_JAX = (
    "import sys; sys.modules['jax'] = None; from ferro_learn_ros.cli.main import main; main()"
)


def push(time):
    return 120 * np.sin(3 * time) + 100 * np.sin(7.3 * time + 1)


def cart(seconds, jump=np.inf, spring=0.0):
    """Return times, and the true states of a cart of 40 kg that takes on 20 more."""
    time = np.arange(0, seconds, 0.01)

    def rates(t, state):
        return state[1], (push(t) - 80 * state[1] - spring * state[0]) / (40 if t < jump else 60)

    return time, solve_ivp(rates, (0, seconds), [0, 0], t_eval=time, rtol=1e-9, atol=1e-9).y.T


def sensed(time, states):
    """Return a run in which only the first state is measured."""
    measured = states + np.random.default_rng(0).normal(0, 0.002, states.shape)
    measured[:, 1:] = np.nan
    return Run("", time, push(time)[:, None], measured)


def replayed(keys, *runs):
    return replay_system(build_machine(system_file_from(keys)), runs, [], lambda *_: None)


def test_a_payload_is_found_without_jax_through_dropout_and_outliers(tmp_path):
    time, states = cart(6, jump=3.0)
    x, chance = sensed(time, states).measured[:, 0], np.random.default_rng(1).random(len(time))
    rows = np.column_stack([time, push(time), x + 0.3 * (chance > 0.98)])[chance > 0.3]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="time,force,x", comments="")
    (tmp_path / "cart.yaml").write_text(json.dumps(CART))
    arguments = ["replay", "log.csv", "--system", "cart.yaml", "--out", "out", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_JAX, *arguments],
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    found = json.loads(done.stdout)
    before, after = found["stretches"]
    assert after["start"] == pytest.approx(3.0, abs=0.15)
    assert (after["parameters"], found["findings"]) == (found["parameters"], [])
    for segment, truth in ((before, 40), (after, 60)):
        mass = segment["parameters"]["mass"]
        assert mass["identified"]
        assert abs(mass["value"] - truth) < 4 * mass["std"] < 0.04 * truth
    assert "Segments between jumps" in (tmp_path / found["report"]).read_text()


def test_the_unmeasured_velocity_is_right_and_so_is_its_band():
    time, states = cart(3.5)
    result = replayed(CART, sensed(time, states))
    columns = result.track.columns
    errors, stds = (columns["state"] - states)[200:, 1], columns["state_std"][200:, 1]
    assert np.sqrt(np.mean(errors**2)) < 0.01 * states[:, 1].std()
    assert np.mean(np.abs(errors) < 3 * stds) > 0.8
    assert (len(result.segments), result.findings) == (1, [])


def test_a_missing_term_is_reported_and_the_state_still_follows():
    time, states = cart(5, spring=3000.0)
    result = replayed(CART, sensed(time, states))
    assert "poor_fit" in [each.code for each in result.findings]
    assert not any(each.identified for each in result.parameters.values())
    assert np.std((result.track.columns["state"] - states)[200:, 0]) < 0.003


def test_a_noisy_input_does_not_move_the_jump_or_the_values():
    run = sensed(*cart(8, jump=5.0))
    run.inputs[:] += np.random.default_rng(1).normal(0, 6, run.inputs.shape)
    result = replayed(CART, run)
    assert result.findings == []
    mass = result.parameters["mass"]
    assert abs(mass.value - 60) < 3 * mass.std < 6
    loaded = next(each for each in result.segments if each.parameters["mass"].value > 50)
    assert loaded.start == pytest.approx(5.0, abs=0.15)


def test_a_drift_is_followed_within_its_band():
    time = np.arange(0, 8, 0.01)
    mass = 40 + 3 * np.maximum(time - 2, 0)

    def rates(t, state):
        return state[1], (push(t) - 80 * state[1]) / np.interp(t, time, mass)

    states = solve_ivp(rates, (0, 8), [0, 0], t_eval=time, rtol=1e-9, atol=1e-9).y.T
    columns = replayed(CART, sensed(time, states)).track.columns
    errors, stds = (columns["values"][:, 0] - mass)[200:], columns["values_std"][200:, 0]
    assert np.sqrt(np.mean(errors**2)) < 1.5
    assert np.mean(np.abs(errors) < 1.96 * stds) > 0.85


def test_an_angle_may_wrap_and_runs_share_their_parameters():
    keys = {"states": ["q", "w"], "equations": {"q": "w", "w": "-drag * w"}, "angles": ["q"]}
    keys["parameters"] = {"drag": {"bounds": [0, 5]}, "unused": {"bounds": [0, 1]}}
    time, runs = np.arange(600) / 1000, []
    for speed in (40.0, -25.0):
        angle = speed / 0.7 * -np.expm1(-0.7 * time)
        seen = sensed(time, np.column_stack([(angle + np.pi) % (2 * np.pi) - np.pi, time]))
        runs.append(Run("", time, seen.inputs[:, :0], seen.measured))
    result = replayed(keys, *runs)
    assert result.parameters["drag"].value == pytest.approx(0.7, rel=0.003)
    assert not result.parameters["unused"].identified
    assert len(result.track.time) == 120  # 100 ticks a second


def test_a_first_estimate_replaces_a_fit_that_is_stuck():
    """The slope of the misfit is zero at the guess, so no local step leaves it."""
    keys = CART | {"equations": {"x": "v", "v": "(gain**2 * force - 80 * v) / 40"}}
    keys["parameters"] = {"gain": {"bounds": [0, 3], "guess": 0}}
    result = replayed(keys, sensed(*cart(2.5)))
    assert result.track.columns["values"][100, 0] == 0
    assert result.parameters["gain"].value == pytest.approx(1, rel=0.01)
    assert "rescued" in [each.code for each in result.findings]


def test_equations_that_cannot_be_computed_are_an_error():
    result = replayed(CART | {"equations": {"x": "v", "v": "sqrt(-mass)"}}, sensed(*cart(1.4)))
    assert [(each.code, each.severity) for each in result.findings] == [("diverged", "error")]
    assert not result.parameters["mass"].identified


@pytest.mark.parametrize(
    ("change", "more", "said"),
    [
        ({"equations": {"x": "v"}}, [], "equations: 'v' has none"),
        ({"parameters": {}, "constants": {"mass": 1, "damping": 1}}, [], "none to follow"),
        ({}, ["--set", "a=1"], "--set goes with --robot"),
        ({}, ["--robot", "r.yaml"], "either --robot"),
    ],
)
def test_what_cannot_be_replayed_is_refused(tmp_path, change, more, said):
    (system := tmp_path / "cart.yaml").write_text(json.dumps(CART | change))
    with pytest.raises(InputError, match=said):
        CliRunner().invoke(
            app, ["replay", "x", "--system", str(system), *more], catch_exceptions=False
        )


def test_a_program_of_ones_own_follows_the_machine_sample_by_sample():
    time, states = cart(1.2)
    measured = states + np.random.default_rng(0).normal(0, 1e-4, states.shape) + [0, np.nan]
    estimator = engine.follow(CART, {"time": time, "force": push(time), "x": measured[:, 0]})
    with pytest.raises(ValueError, match=r"measurements \(x, v\)"):
        estimator.tick(time, push(time)[:, None], measured[:, :1])
    for row in range(len(time)):
        now = time[row : row + 1]
        tick = estimator.tick(now, push(now)[:, None], measured[row : row + 1])
    assert tick.values == pytest.approx([40, 80], rel=0.05)
    assert tick.state == pytest.approx(states[-1], abs=0.01)
