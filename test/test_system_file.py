"""System files: their expressions, the machine that they build, and the runs read for it."""

import math
import random

import casadi as ca
import numpy as np
import pytest

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import read_system_file, system_file_from
from ferro_learn_ros.logs.runs import read_runs
from ferro_learn_ros.model.expression import evaluate
from ferro_learn_ros.model.tape import array_operations, replay
from ferro_learn_ros.templates.machines import machine_of

CART = """
states: [x, v]
inputs: [force]
parameters:
  mass: {bounds: [10, 200], unit: kg}
  damping: {bounds: [0, 500]}
constants: {g: 9.81}
equations:
  x: v
  v: (force - damping * v) / mass
angles: []
"""
EVERYTHING = "sin(a)*cos(b) - tan(a)/2 + atan(b)**3 + atan2(a, b) + exp(-a)*log(b) + sqrt(b)**a"
EVERYTHING += " + abs(a)*sign(a - b) + tanh(a*a) + min(a, b) - max(a, 1/b)"


def cart(tmp_path, old="", new=""):
    (tmp_path / "cart.yaml").write_text(CART.replace(old, new) if old else CART + new)
    return machine_of(read_system_file(tmp_path / "cart.yaml"))


def test_expressions_agree_with_python_in_casadi_and_on_arrays():
    x = ca.SX.sym("x", 2)
    value = evaluate(EVERYTHING, {"a": x[0], "b": x[1]}, "key")
    function = ca.Function("f", [x], [ca.vertcat(value, ca.gradient(value, x), ca.SX(1, 1))])
    points = np.random.default_rng(0).uniform([-1, 0.1], [1, 2], (50, 2))
    names = vars(math) | {"sign": np.sign}
    expected = [eval(EVERYTHING, names | {"a": a, "b": b}) for a, b in points]
    np.testing.assert_allclose(function(points.T).full()[0], expected)
    (replayed,) = replay(function, [points.T], array_operations(np))
    np.testing.assert_allclose(np.broadcast_arrays(*replayed), function(points.T).full())


def test_keywords_and_greek_letters_are_names():
    values = {"lambda": ca.SX(2), "θ": ca.SX(3), "e": ca.SX(5)}
    assert float(evaluate("lambda * θ + 1e1 * e - 2.e0", values, "key")) == 54


def test_any_text_gives_a_value_or_a_refusal():
    rng, values = random.Random(0), 0
    pieces = [*"a()*+-/^,.[]':=<_ \0", "**", "9", "1e400", "sin", "min", "__import__", "9" * 400]
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 7)))
        try:
            values += evaluate(text, {"a": ca.SX.sym("a")}, "key").is_scalar()
        except InputError as error:
            assert str(error).startswith("key: ")  # noqa: PT017
    assert values > 50


def test_a_rollout_matches_the_closed_form(tmp_path):
    machine = cart(tmp_path)
    states = machine.rollout(np.zeros(2), np.full((4, 1), 30.0), 0.5, np.array([20, 60.0]), 0.02)
    assert states[:, 1] == pytest.approx(0.5 * (1 - np.exp(-3 * 0.5 * np.arange(5))), abs=1e-7)
    assert (machine.velocities, machine.unknown) == ({0: 1}, ())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("damping * v", "dampng * v", "equations.v: 'dampng'.*Did you mean 'damping'"),
        ("damping * v", "v^2", r"equations.v: .*Write \*\*"),
        ("damping * v", "v.real", "equations.v: may hold only"),
        ("damping * v", "0,5", "decimal point"),
        ("equations", "equation", "Did you mean 'equations'"),
        ("[10, 200]", "[200, 10]", r"parameters.mass: write bounds as \[lower, upper\]"),
        ("bounds: [0, 500]", "unit: kg", "add parameters.damping.bounds"),
        ("{bounds: [0, 500]}", "30", "parameters.damping: .*known value goes under constants"),
        ("g: 9.81", "mass: 3", "'mass' is under parameters already"),
        ("angles: []", "angles: [y]", "angles: 'y'"),
        ("angles: []", "hold:", "hold has no value"),
        ("angles: []", "template: nothing", "template: there is no 'nothing'"),
    ],
)
def test_a_bad_file_is_refused_with_its_key_and_the_fix(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        cart(tmp_path, old, new)


def test_a_block_may_have_all_of_its_lines_commented_out(tmp_path):
    assert cart(tmp_path, new="columns:\n  # force: push").file == cart(tmp_path).file


def test_runs_are_split_by_label_and_where_time_restarts(tmp_path):
    rows = [f"{name},{t / 10},1,{t}" for name in ("a", "b", "a") for t in range(30)]
    (tmp_path / "log.csv").write_text("\n".join(["run,time,force,x", *rows]))
    runs, _ = read_runs(tmp_path / "log.csv", cart(tmp_path, new="segment: run"))
    assert [run.name for run in runs] == ["log.csv a (1)", "log.csv a (2)", "log.csv b"]
    assert runs[2].measured[:, 0].tolist() == list(range(30))
    assert np.isnan(runs[2].measured[:, 1]).all()


@pytest.mark.parametrize(("hold", "between"), [("false", 3.0), ("true", 2.0)])
def test_files_on_one_clock_are_merged(tmp_path, hold, between):
    (folder := tmp_path / "log").mkdir()
    (folder / "motor.csv").write_text("time,force\n10,2\n11,4\n")
    (folder / "encoder.csv").write_text("time,x\n10,7\n10.5,8\n")
    (run,), _ = read_runs(folder, cart(tmp_path, new=f"hold: {hold}"))
    assert (run.time.tolist(), run.inputs[:, 0].tolist()) == ([0, 0.5, 1], [2, between, 4])
    np.testing.assert_array_equal(run.measured[:, 0], [7, 8, np.nan])


def test_a_missing_column_is_named_with_those_that_exist(tmp_path):
    (tmp_path / "log.csv").write_text("time,push,x\n0,1,2\n1,1,2\n")
    with pytest.raises(InputError, match=r"no column force.*push"):
        read_runs(tmp_path / "log.csv", cart(tmp_path))
    machine = machine_of(system_file_from({"states": ["q"], "columns": {"q": "x"}}))
    assert read_runs(tmp_path / "log.csv", machine)[0][0].measured.tolist() == [[2], [2]]
