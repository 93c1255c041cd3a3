"""Each export, loaded by the software that it is for, against our own rollout."""

import ctypes
import json
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import casadi as ca
import numpy as np
import onnx
import onnxruntime
import pytest
from field_rig import run
from test_model_bundle import bundle_of, random_network
from typer.testing import CliRunner

from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.export.formats import onnx as onnx_export
from ferro_learn_ros.export.step import Step
from ferro_learn_ros.model.system import Variable
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.machine import MachineBundle, MachineManifest
from ferro_learn_ros.store.posterior_samples import posterior_sample

DT = 0.02
COVARIANCE = [[0.04, -0.009], [-0.009, 0.0025]]
SWING = {
    "states": ["x", "v"],
    "inputs": ["push"],
    "parameters": {"k": {"bounds": [0, 20]}, "c": {"bounds": [0, 2]}},
    "equations": {"x": "v", "v": "push - k * sin(x) - c * v"},
    "units": {"x": "*/ #error\\\n'''??/"},
}
EVERY_FUNCTION = {
    "states": ["x", "v", "clock", "still"],
    "equations": {
        "x": "v + atan2(v, x) / 9 - tan(x / 9) + min(x, v) / 7 - max(x, 1 / (2 + v**2))",
        "v": "-atan(x) * sqrt(2 + cos(clock)) - abs(v) * tanh(v) - sign(x) * exp(-x * x) / 9",
        "clock": "log(3 + x**4) ** 0.3",
        "still": "0",
    },
}


def machine_bundle(file):
    manifest = MachineManifest(
        system=system_file_from(file),
        method="shooting",
        parameters={"k": Estimate(9.0, 0.2, "", True), "c": Estimate(0.4, 0.05, "", True)},
        covariance=COVARIANCE if "parameters" in file else None,
        longest_step=0.01,
        origin=Origin.now([], 1.0, 0),
    )
    return MachineBundle(manifest)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("models"), random_network((4, 6, 6, 2))
    save_model(machine_bundle(SWING), folder / "swing")
    save_model(machine_bundle(EVERY_FUNCTION), folder / "functions")
    save_model(bundle_of(network.with_last_layer(network.last_layer / 20)), folder / "robot")
    return folder


def export(model, to, out, *more):
    arguments = ["export", str(model), "--to", to, "--out", str(out), "--dt", str(DT), "--json"]
    result = CliRunner().invoke(app, [*arguments, *more], catch_exceptions=False)
    return json.loads(result.stdout)["path"]


def compiled(source):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", f"{source}.so", "-lm"], check=True)
    assert "alloc(" not in Path(source).read_text().replace("_alloc_mem(", "")
    return ctypes.CDLL(f"{source}.so")


def with_onnx(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)

    def step(x, u):
        feed = {"state": np.array([0 * x, x, 2 * x]), "input": np.array([u, u, u])}
        return session.run(["next_state"], {k: v for k, v in feed.items() if v.size})[0][1]

    return step


def with_torchscript(path):
    torch = pytest.importorskip("torch")
    module = torch.jit.load(path)

    def step(x, u):
        with torch.jit.optimized_execution(False):
            return module(*(torch.tensor(v).repeat(3, 1) for v in (x, u) if v.size))[2].numpy()

    return step


def with_casadi(path):
    function = ca.Function.load(path)
    return lambda x, u: function(state=x, input=u)["next_state"].full().ravel()


def with_c(path, real=np.float64):
    library = compiled(path)

    def step(x, u):
        x, u = x.astype(real), u.astype(real)
        library.ferro_model_step(x.ctypes, u.ctypes, x.ctypes)
        return x

    return step


def with_acados(path):
    pytest.importorskip("acados_template", reason="acados is in no registry")
    model = runpy.run_path(path)["model"]()
    function = ca.Function("step", [model.x, model.u], [model.disc_dyn_expr])
    return lambda x, u: function(x, u).full().ravel()


def with_drake(path):
    pytest.importorskip("pydrake", reason="needs Drake: pip install drake")
    system = runpy.run_path(path)["Model"]()
    system.ToAutoDiffXd()

    def step(x, u):
        context = system.CreateDefaultContext()
        context.SetDiscreteState(x)
        if u.size:
            system.GetInputPort("input").FixValue(context, u)
        return system.EvalUniquePeriodicDiscreteUpdate(context).value().copy()

    return step


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["swing", "functions", "robot"])
@pytest.mark.parametrize("to", ["onnx", "torchscript", "casadi", "c", "acados", "drake"])
def test_an_export_follows_our_rollout_for_100_steps(models, tmp_path, name, to):
    bundle, rng = load_model(models / name), np.random.default_rng(0)
    if to == "torchscript":
        pytest.importorskip("torch")
    step = globals()[f"with_{to}"](export(models / name, to, tmp_path / "out"))
    inputs = rng.uniform(0, 1, (100, len(bundle.system.inputs)))
    states = [rng.uniform(0.2, 1, len(bundle.system.states))]
    for held in inputs:
        states.append(step(states[-1], held))
    np.testing.assert_allclose(states, bundle.rollout(states[0], inputs, DT), atol=1e-8)


@pytest.mark.parametrize(("delay", "dt"), [(0.06, 0.02), (0.087, 0.01), (0.03, 0.05), (0, 0.02)])
def test_a_velocity_bases_export_holds_its_delay_and_follows_our_rollout(tmp_path, delay, dt):
    fitted = {"interface": "twist", "guesses": {"command_delay": delay}}
    bundle = replace(bundle_of(), manifest=bundle_of().manifest.model_copy(update=fitted))
    save_model(bundle, tmp_path / "model")
    options = "--to", "casadi", "--out", tmp_path / "step", "--dt", dt, "--json"
    status, result, _ = run("export", tmp_path / "model", *options)
    assert (status, result["findings"]) == (0, [])
    commands = np.random.default_rng(0).uniform(0, 1, (100, len(result["inputs"])))
    step, states = with_casadi(result["path"]), [np.zeros(len(result["states"]))]
    for held in commands:
        states.append(step(states[-1], held))
    expected = bundle.rollout(np.zeros(size := len(bundle.system.states)), commands, dt)
    np.testing.assert_allclose(np.array(states)[:, :size], expected, atol=1e-8)


@pytest.mark.parametrize("identified", [False, True])
def test_an_export_says_when_its_dynamics_are_only_guessed(tmp_path, identified):
    fitted = {"parameters": {"mass": Estimate(10.0, 1.0, "kg", identified=identified)}}
    bundle = replace(bundle_of(), manifest=bundle_of().manifest.model_copy(update=fitted))
    save_model(bundle, tmp_path / "model")
    status, said, _ = run("export", tmp_path / "model", "--to", "casadi", "--out", tmp_path / "a")
    assert (status, "too_little_data" in said) == (0, not identified)


def test_an_export_says_that_a_goal_policy_is_not_in_it(models, tmp_path):
    model = Path(__file__).with_name("stored") / "policy_bundle_1"
    status, said, _ = run("export", model, "--to", "casadi", "--out", tmp_path / "a")
    assert (status, "left_out" in said, "goal_policy" in said) == (0, True, True)
    assert "left_out" not in run("export", models / "robot", "--to", "c", "--out", tmp_path)[1]


def test_onnx_angles_are_exact_in_every_quadrant_and_on_the_axes():
    x = ca.SX.sym("x", 4)
    results = ca.vertcat(ca.atan2(x[0], x[1]), ca.atan(x[0]), ca.asin(ca.tanh(x[0])), 7)
    function = ca.Function("f", [x, ca.SX(0, 1)], [results])
    file = onnx_export.render(Step(function, DT, (Variable("x", ""),) * 4, ()))
    values = [0.0, 1e-9, -1e-9, 0.3, -2.0, 1e50, -1e50]
    points = np.array([[a, b, 0, 0] for a in values for b in values])
    (found,) = onnxruntime.InferenceSession(file).run(None, {"state": points})
    np.testing.assert_allclose(found, function(points.T, []).full().T, atol=1e-12)


def test_c_in_float32_is_close_over_one_step(models, tmp_path):
    step = with_c(export(models / "swing", "c", tmp_path / "m.c", "--float32"), np.float32)
    x, u = np.array([1.0, -2.0]), np.array([0.5])
    assert step(x, u) == pytest.approx(load_model(models / "swing").rollout(x, [u], DT)[1], 1e-5)


@pytest.mark.parametrize(("real", "flags"), [(np.float64, ()), (np.float32, ("--float32",))])
def test_the_c_mpc_holds_a_pendulum_aside_within_its_limits(models, tmp_path, real, flags):
    library = compiled(export(models / "swing", "c", tmp_path / "m.c", "--mpc", "25", *flags))
    holding = 9.0 * np.sin(0.5)
    x, u, plan = np.zeros(2, real), np.zeros(1, real), np.zeros(25 * 5, real)
    given = [[0.5, 0, holding] * 25, [10, 1, 0.1], [-6], [6]]
    given = [np.array(each, real) for each in given]

    def control():
        return library.ferro_model_mpc(x.ctypes, *(e.ctypes for e in given), plan.ctypes, u.ctypes)

    applied = []
    for _ in range(150):
        assert control() == 0
        library.ferro_model_step(x.ctypes, u.ctypes, x.ctypes)
        applied.append(u[0])
    assert (x[0], u[0], max(applied)) == pytest.approx((0.5, holding, 6), abs=1e-3)
    x[0] = np.nan
    assert (control(), plan.any(), u[0]) == (1, False, applied[-1])


def test_the_c_mpc_takes_other_parameters(models, tmp_path):
    library = compiled(export(models / "swing", "c", tmp_path / "m.c", "--mpc", "25"))
    x, u, plan = np.zeros(2), np.zeros(1), np.zeros(25 * 5)
    given = [[4.0, 0.4], [0.5, 0, 4 * np.sin(0.5)] * 25, [10, 1, 0.1], [-6], [6]]
    given = [np.array(each, float).ctypes for each in given]
    for _ in range(200):
        assert library.ferro_model_adaptive_mpc(x.ctypes, *given, plan.ctypes, u.ctypes) == 0
        x += DT * np.array([x[1], u[0] - 4 * np.sin(x[0]) - 0.4 * x[1]])
    assert x == pytest.approx([0.5, 0], abs=1e-3)


def test_sampled_parameters_have_the_fits_covariance():
    bundle = machine_bundle(SWING)
    draws = [posterior_sample(bundle, seed).manifest.parameters for seed in range(400)]
    values = np.array([[each["k"].value, each["c"].value] for each in draws])
    assert values.mean(axis=0) == pytest.approx([9.0, 0.4], rel=0.02)
    np.testing.assert_allclose(np.cov(values.T), COVARIANCE, rtol=0.2)
    masses = [posterior_sample(bundle_of(), seed).manifest.guesses["mass"] for seed in range(10)]
    assert 0.1 < np.std(masses) < 0.4


def test_the_gymnasium_example_steps_a_batch_of_sampled_models(models, tmp_path):
    pytest.importorskip("gymnasium")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gym_batch.py"))
    paths = [export(models / "swing", "onnx", tmp_path / s, "--draw", s) for s in "012"]
    environment = example["batch"](paths)
    starts, _ = environment.reset(seed=0)
    states, *_ = environment.step(np.ones((3, 1)))
    for seed, (start, state) in enumerate(zip(starts, states, strict=True)):
        expected = posterior_sample(load_model(models / "swing"), seed).rollout(start, [[1.0]], DT)[
            1
        ]
        assert state == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "to", "more", "said"),
    [
        ("swing", "onxx", (), "Did you mean 'onnx'"),
        ("swing", "onnx", ("--dt", "0"), "--dt is 0"),
        ("swing", "onnx", ("--dt", "nan"), "--dt is nan"),
        ("swing", "onnx", ("--float32",), "--to c"),
        ("swing", "ros2-control", (), "no wheeled robot"),
        ("functions", "c", ("--mpc", "5"), "no input"),
    ],
)
def test_a_refusal_writes_nothing(models, tmp_path, name, to, more, said):
    with pytest.raises(InputError, match=said):
        export(models / name, to, tmp_path / "out", *more)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("export", "model", "--to", "c", "--out", "out", "--dt", "soon"), "--dt"),
        (("models", "show"), "MODEL"),
        (("fleet", "logs"), "--out"),
    ],
)
def test_wrong_arguments_are_refused_in_json_too(arguments, said):
    status, result, _ = run(*arguments, "--json")
    (finding,) = result["findings"]
    assert (status, finding["code"], said in finding["message"]) == (2, "input_refused", True)


def test_a_failing_disk_is_reported_in_json_too(monkeypatch, tmp_path):
    def fail(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("ferro_learn_ros.store.load_model", fail)
    status, result, _ = run("export", "model", "--to", "c", "--out", tmp_path, "--json")
    assert (status, result["findings"][0]["code"]) == (1, "system_error")
