"""The network's four forms, and the bundle on disk."""

import hashlib
import json
import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.model.onnx_network import Session, to_onnx
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, residual_part

MASS, RADIUS, WHEEL_INERTIA = 14.0, 0.1, 0.01
ROBOT = {
    "robot.drive": "differential",
    "robot.left_wheel_names": ["left"],
    "robot.right_wheel_names": ["right"],
    "robot.wheel_radius": RADIUS,
    "robot.wheel_separation": 0.4,
    "robot.mass": 10.0,
    "robot.wheel_inertia": WHEEL_INERTIA,
}


def random_network(widths=(4, 16, 16, 2)):
    rng = np.random.default_rng(0)
    return Network.of(
        tuple((rng.normal(size=s), rng.normal(size=(1, s[1]))) for s in pairwise(widths))
    )


def bundle_of(network=None):
    losses = dict.fromkeys(("rolling_resistance", "joint_damping", "joint_friction"), 0.0)
    manifest = RobotManifest(
        robot=settings_from(ROBOT, "test").robot,
        parameters={"mass": Estimate(MASS, 0.2, "kg", True)},
        guesses={"mass": MASS, **losses},
        origin=Origin(logs=("bag",), duration=60.0, created="2026-01-01T00:00:00+00:00", seed=0),
    )
    return RobotBundle(manifest, {"residual": residual_part(network)} if network else {})


@pytest.fixture
def model(tmp_path):
    save_model(bundle_of(random_network()), tmp_path / "model")
    return tmp_path / "model"


def rewrite(model, name, data):
    """Replace a file and its checksum, as another program might."""
    (model / name).write_bytes(data)
    checksums = json.loads((model / "checksums.json").read_text())
    checksums[name] = f"sha256:{hashlib.sha256(data).hexdigest()}"
    (model / "checksums.json").write_text(json.dumps(checksums))


def edit(model, **changes):
    content = json.loads((model / "bundle.json").read_text()) | changes
    rewrite(model, "bundle.json", json.dumps(content).encode())


def test_casadi_numpy_jax_and_onnx_agree():
    import jax.numpy as jnp

    network, rows = random_network(), np.random.default_rng(1).normal(size=(20, 4))
    expected = forward(np, network.layers, rows)
    output, hidden = Session(network)(rows)
    onnx.checker.check_model(graph := onnx.load_from_string(to_onnx(network)), full_check=True)
    exact = (
        network.function()(rows.T, network.weights).full().T,
        output,
        np.column_stack([hidden, np.ones(20)]) @ network.last_layer.reshape(-1, 2),
        ReferenceEvaluator(graph).run(["output"], {"features": rows})[0],
    )
    for result in exact:
        np.testing.assert_allclose(result, expected, atol=1e-12)
    np.testing.assert_allclose(forward(jnp, network.layers, jnp.array(rows)), expected, atol=1e-4)


def test_no_input_takes_the_output_past_its_bound():
    rng, network = np.random.default_rng(2), random_network()
    rows = rng.normal(size=(2000, 4)) * 10.0 ** rng.integers(-2, 30, size=(2000, 1))
    largest = np.abs(forward(np, network.layers, rows)).max(axis=0)
    assert (largest <= network.bound).all()
    assert (largest > network.bound / 2).all()


def test_a_bundle_comes_back_as_it_was_saved(model):
    loaded = load_model(model)
    assert loaded.manifest == bundle_of(random_network()).manifest
    np.testing.assert_array_equal(loaded.residual.weights, random_network().weights)
    assert [path.name for path in model.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("added", [0.0, -0.2])
def test_a_rollout_obeys_newton(tmp_path, added):
    constant = random_network().with_last_layer(np.append(np.zeros(32), [added, added]))
    save_model(bundle_of(constant if added else None), tmp_path / "model")
    states = load_model(tmp_path / "model").rollout(np.zeros(8), np.full((8, 2), 0.5), 0.25)
    acceleration = 2 * (0.5 + added) / RADIUS / (MASS + 2 * WHEEL_INERTIA / RADIUS**2)
    assert states.shape == (9, 8)
    assert states[-1, [0, 3]] == pytest.approx(
        [acceleration * 2**2 / 2, acceleration * 2], rel=0.01
    )


@pytest.mark.parametrize(
    ("x0", "inputs", "dt", "reason"),
    [
        ([0.0] * 3, [[0, 0]], 0.1, "x, y, yaw, vx, vy, yaw_rate, left, right"),
        ([0.0] * 8, [0, 0], 0.1, "columns: left, right"),
        ([0.0] * 8, [[0, np.nan]], 0.1, "finite"),
        ([0.0] * 8, [[0, 0]], 0.0, "above zero"),
    ],
)
def test_a_rollout_says_what_it_needs(x0, inputs, dt, reason):
    with pytest.raises(InputError, match=reason):
        bundle_of().rollout(x0, inputs, dt)


def test_nothing_is_overwritten(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for taken in (model, tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "model"):
        with pytest.raises(InputError, match="Name a"):
            save_model(bundle_of(), taken)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        save_model(bundle_of(), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["bundle.json", "residual-network.onnx", "checksums.json"])
def test_any_damage_is_refused(model, name):
    rng, whole = np.random.default_rng(3), (model / name).read_bytes()
    for place in rng.integers(len(whole) - 2, size=30):
        flipped = whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            (model / name).write_bytes(damaged)
            with pytest.raises(InputError, match="damaged"):
                load_model(model)
    (model / name).unlink()
    with pytest.raises(InputError, match=name):
        load_model(model)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"format": 2}, "format 2.*Upgrade"),
        ({"guesses": {"mass": -1}}, "guesses.mass"),
        ({"guesses": {"mass": float("nan")}}, "guesses.mass"),
        ({"guesses": {"colour": 1}}, "guesses.colour"),
        ({"parts": {"residual": {"learner": "dice", "settings": {}, "graphs": []}}}, "residual"),
        ({"parts": {"../up": {"learner": "mlp", "settings": {}, "graphs": []}}}, "parts"),
    ],
)
def test_contents_that_cannot_be_used_are_refused(model, changes, reason):
    edit(model, **changes)
    with pytest.raises(InputError, match=reason):
        load_model(model)


def test_only_our_kind_of_network_is_taken(model):
    relu = onnx.load_from_string(to_onnx(random_network()))
    relu.graph.node[1].op_type = "Relu"
    for data, reason in (
        (b"not a network", "no ONNX"),
        (relu.SerializeToString(), "tanh"),
        (to_onnx(random_network((6, 8, 2))), "4 inputs"),
        (to_onnx(random_network().with_last_layer(np.full(34, np.inf))), "not finite"),
    ):
        rewrite(model, "residual-network.onnx", data)
        with pytest.raises(InputError, match=reason):
            load_model(model)


@pytest.mark.parametrize(
    "change", [{"robot.wheel_radius": 0.15}, {"robot.left_wheel_names": ["port"]}]
)
def test_another_robot_refuses_the_model(model, change):
    with pytest.raises(InputError, match=f"another robot: its {next(iter(change))}"):
        Loop(settings_from({**ROBOT, **change, "control.model": str(model)}, "test"))


def test_the_loop_starts_from_the_model_without_the_heavy_libraries(model):
    script = f"""
import sys
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.runtime import Loop
loop = Loop(settings_from({ROBOT | {"control.model": str(model)}!r}, "test"), adapt_inline=False)
heavy = {{"jax", "onnxruntime", "scipy", "h5py"}}
print(loop.tick(0.0).applied["mass"], *heavy & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [str(MASS)]
