"""The class models: their templates against independent physics, and what a reading may do."""

from dataclasses import replace
from itertools import islice

import casadi as ca
import numpy as np
import pinocchio as pin
import pytest
from scipy.linalg import eigvalsh

from ferro_learn_ros import engine
from ferro_learn_ros.calibrate.initial_guess import class_models, initialiser, warm_start
from ferro_learn_ros.calibrate.rolling_window import Window
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.classes import mechanisms, wheeled
from ferro_learn_ros.learn.classes.__main__ import trained
from ferro_learn_ros.learn.mechanism import fit as starting
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.sim import ROBOTS, Course, drive
from ferro_learn_ros.sim.courses import eight
from ferro_learn_ros.templates.machines import excavator, machine_of, template
from ferro_learn_ros.templates.machines._examples import Movement, Mover, tones

ROBOT = ROBOTS["differential"]
LIMB = {"template": "soft_arm", "constants": {"length": 0.4, "mass": 0.3}}


def built(keys):
    return machine_of(system_file_from(keys))


def rates(machine, state, inputs, values):
    return machine.system.dynamics(state, inputs, machine.system.values(values), 0).full().ravel()


def run_of(machine, log, rows=None):
    names = machine.file.inputs, machine.measured
    inputs, measured = (np.transpose([log[n][:rows] for n in each]) for each in names)
    return Run("", log["time"][:rows], inputs, measured)


def first(keys, *runs):
    return starting.first_estimate(system_file_from(keys), built(keys), runs)


def always(reading):
    """A network that says the same, whatever it is shown."""

    def network_of(name):
        inputs = len(class_models.network_of(name).layers[0][0])
        return Network.of(((np.zeros((inputs, 1)), np.full((1, 1), reading)),))

    return network_of


def test_a_body_on_its_feet_moves_as_pinocchio_says():
    rng, model, spreads = np.random.default_rng(0), pin.Model(), np.array([0.2, 0.1, 0.07])
    joint = model.addJoint(0, pin.JointModelFreeFlyer(), pin.SE3.Identity(), "free")
    inertia = np.diag(12 * (spreads @ spreads - spreads**2))
    body = pin.Inertia(12, np.array([0.03, 0, -0.02]), inertia)
    model.appendBodyToJoint(joint, body, pin.SE3.Identity())
    pose, twist = pin.normalize(model, rng.normal(size=7)), rng.normal(size=6)
    feet = rng.normal(size=(4, 2, 3))
    pushes = [pin.SE3(np.eye(3), place).act(pin.Force(force, np.zeros(3))) for place, force in feet]
    expected = pin.aba(model, model.createData(), pose, twist, sum(p.vector for p in pushes))
    values = {"mass": 12, "com_x": 0.03, "com_z": -0.02}
    values |= {f"spread_{axis}": each for axis, each in zip("xyz", spreads, strict=True)}
    state = np.append(pose[[0, 1, 2, 6, 3, 4, 5]], twist)
    found = rates(built({"template": "quadruped"}), state, feet.ravel(), values)
    np.testing.assert_allclose(found[7:], expected, atol=1e-8)


@pytest.mark.parametrize("depth", [-1.0, 0.4])
def test_a_bucket_meets_the_earthmoving_force_only_in_the_ground(depth):
    keys, q, v = excavator.sized(1.0), np.array([0.3, -1.4, -0.6]), np.array([0.1, -0.6, -0.5])
    model = pin.buildModelFromXML(keys["urdf"])
    edge = pin.SE3(np.eye(3), np.array([1.4, 0, 0]))
    frame = model.addFrame(pin.Frame("edge", 3, 0, edge, pin.FrameType.OP_FRAME))
    data = model.createData()
    lever = pin.computeFrameJacobian(model, data, q, frame, pin.LOCAL_WORLD_ALIGNED)[:3]
    pin.framesForwardKinematics(model, data, q)
    keys["constants"]["ground_height"] = data.oMf[frame].translation[2] + depth
    force = 1.2 * (3e4 * depth + 8e4 * depth**2) * (depth > 0)
    soil = -lever.T @ (lever @ v) / np.linalg.norm(lever @ v) * force
    losses = model.damping * v + model.friction * np.tanh(v / 0.05)
    expected = pin.aba(model, data, q, v, soil - losses)
    values = {"cutting_resistance": 3e4, "depth_resistance": 8e4}
    found = rates(built(keys), np.append(q, v), np.zeros(3), values)
    np.testing.assert_allclose(found[3:], expected, rtol=2e-3)


def test_a_soft_arm_sags_and_rings_as_a_cantilever_does():
    level = LIMB["constants"] | {"gravity_x": 0.0, "gravity_y": 9.81}
    keys = LIMB | {"constants": level, "options": {"sections": 6}}
    arm = template("soft_arm").mechanism(system_file_from(keys))
    x, _, _, rate = arm.balance.sx_in()

    def at_rest(tip_mass):
        imbalance = arm.balance(x, 0, [tip_mass, *[2.0, 0.0] * 6], rate)[1]
        parts = [imbalance, ca.jacobian(imbalance, x[:6]), ca.jacobian(imbalance, rate)]
        return [each.full() for each in ca.Function("rest", [x, rate], parts)(0, 0)]

    weight, stiffness, _ = at_rest(0.1)
    slope = 9.81 * 0.4**2 / 2.0 * (0.3 / 6 + 0.1 / 2)
    assert -np.linalg.solve(stiffness, weight).sum() == pytest.approx(slope, rel=0.002)
    lowest = np.sqrt(eigvalsh(*at_rest(0.0)[1:])[0])
    assert lowest == pytest.approx(3.516 * np.sqrt(2.0 / (0.3 * 0.4**3)), rel=0.007)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"template": "soft_arm"}, "constants: give length"),
        (LIMB | {"options": {"sections": 0}}, "under options"),
        ({"template": "excavator"}, "constants: give bucket_width"),
        ({"template": "excavator", "constants": {"bucket_width": 1}}, "give tip_x"),
        (excavator.sized(1.0) | {"urdf": ""}, "the template excavator needs one"),
        ({"template": "quadruped", "inputs": ["lf_x"]}, "inputs: lf_y is missing"),
    ],
)
def test_a_bad_file_is_refused_with_its_key(keys, said):
    with pytest.raises(InputError, match=said):
        built(keys)


@pytest.mark.parametrize("name", ["quadruped", "excavator"])
def test_an_example_is_read_by_its_class_model(name):
    example = template(name).example(0)
    machine = built(example.file)
    found = first(example.file, run_of(machine, example.log))
    assert found.initialiser.class_model == name
    for each in found.machine.system.parameters:
        within = (
            0.3 if "joint" in each.name else 0.05
        )  # A boom moves too slowly to show its losses.
        assert each.value == pytest.approx(example.truth[each.name], rel=within)


def test_the_first_estimate_is_a_method_of_its_own():
    example = template("quadruped").example(0)
    fitted = engine.fit(example.file, example.log, method="inverse_dynamics")
    assert fitted.good
    assert fitted.parameters["mass"].value == pytest.approx(example.truth["mass"], rel=0.01)
    with pytest.raises(InputError, match="inverse_dynamics needs"):
        engine.fit(example.file, example.log, method="inverse_dynamics", learner="mlp")


@pytest.mark.parametrize("name", class_models.KINDS)
def test_a_shipped_network_beats_the_inverse_dynamics_fit_on_new_machines(name, monkeypatch):
    monkeypatch.setattr(wheeled, "_RUNS_A_ROBOT", 15)
    monkeypatch.setattr(mechanisms, "_SAMPLES", (40, 80))
    rng, errors = np.random.default_rng(1), []
    trials = wheeled.trials(rng) if name == "wheeled" else mechanisms.trials(name, rng)
    for balance, found, truth in islice(trials, 30):
        evidence = class_models.ClassModelInput(name, balance, found)
        both = [balance.values(found.place), evidence.corrected(class_models.network_of(name))]
        errors.append(np.abs((both - truth) / balance.prior_std)[:, evidence.known].sum(axis=1))
    alone, corrected = np.sum(errors, axis=0)
    assert corrected < alone


def test_training_repeats_itself_and_all_models_are_small():
    one, other = (trained("quadruped", runs=4)[0].weights for _ in range(2))
    np.testing.assert_array_equal(one, other)
    assert sum((class_models.FOLDER / f"{n}.onnx").stat().st_size for n in class_models.KINDS) < 2e6


def test_the_worst_network_leaves_the_fit_as_it_was(monkeypatch):
    """This limb is stiffer than any in training, and no log can show its `damping_9`."""
    keys = LIMB | {"options": {"sections": 1}, "parameters": {"damping_9": {"bounds": [0, 1]}}}
    rng, machine = np.random.default_rng(0), built(keys)
    truth = {"tip_mass": 0.5, "stiffness_1": 6.0, "damping_1": 0.02, "damping_9": 0.0}
    mover = Mover(template("soft_arm").mechanism(system_file_from(keys)))
    log = mover.logged(Movement(tones(rng, [0.2], 2)), truth, np.arange(150) / 200, 0.003, rng)
    starts, fits = [], []
    for reading in (0.0, 1e9):
        monkeypatch.setattr(initialiser, "network_of", always(reading))
        started = first(keys, run := run_of(machine, log)).machine
        starts.append(started.system.values())
        fits.append(identify(started, [run], Job()).parameters)
    assert starts[1][0] > starts[0][0]
    for name, each in fits[0].items():
        assert fits[1][name].value == pytest.approx(each.value, abs=0.2 * each.std)
    assert fits[1]["damping_9"].value == pytest.approx(0.5)


def test_fast_uneven_and_spiky_logs_are_read_and_blind_ones_are_not():
    rng, machine = np.random.default_rng(0), built(LIMB)
    truth = template("soft_arm").example(0).truth
    mover = Mover(template("soft_arm").mechanism(system_file_from(LIMB)))
    time = 7 + np.cumsum(rng.uniform(0.001, 0.003, 4000))
    log = mover.logged(Movement(tones(rng, [0.3, 0.5], 2)), truth, time, 0.01, rng)
    run = run_of(machine, log)
    run.measured[rng.integers(4000, size=6), 2] = 50.0
    run.measured[rng.uniform(size=run.measured.shape) < 0.1] = np.nan
    found = first(LIMB, run, run_of(machine, log, 5)).machine.system.values()
    assert found == pytest.approx(machine.system.values(truth), rel=0.05)
    run.measured[:, [1, 3]] = np.nan
    for blind in (run, run_of(machine, log, 30)):
        assert (kept := first(LIMB, blind)).initialiser is None
        assert kept.machine.system.parameters == machine.system.parameters


@pytest.fixture(scope="module")
def samples():
    """What the loop hands to adaptation, while a robot in MuJoCo sets off into a bend."""
    loop, rows = Loop(ROBOT.settings(), adapt_inline=False), []
    loop.arm()
    course = Course(eight(ROBOT))
    drive(
        loop, ROBOT, course, duration=4.5, before_tick=lambda _: rows.extend(loop.drain_samples())
    )
    return np.array_split(np.array(rows), 45)


def masses(samples, share):
    adapter = Adapter(ROBOT.settings({"robot.mass": share * ROBOT.mass}))
    return [adapter.update(rows).parameters["mass"] for rows in samples]


def test_the_warm_start_fixes_a_wrong_file_and_leaves_a_right_one_alone(samples, monkeypatch):
    wrong, right = masses(samples, 1 / 3), masses(samples, 1.1)
    monkeypatch.setattr(warm_start.WarmStart, "add", lambda *_: None)
    assert wrong[-1].value == pytest.approx(ROBOT.mass, rel=0.08)
    assert masses(samples, 1 / 3)[-1].value < 0.87 * ROBOT.mass
    assert masses(samples, 1.1) == right


def test_a_reading_alone_identifies_nothing_and_never_reaches_the_controller(samples, monkeypatch):
    monkeypatch.setattr(warm_start.WarmStart, "read", lambda _: {"mass": (50.0, 0.01)})
    extend = Window.extend

    def blind_to_the_mass(window, segments):
        extend(window, [replace(each, excites=each.excites - {"mass"}) for each in segments])

    monkeypatch.setattr(Window, "extend", blind_to_the_mass)
    adapter, loop = Adapter(ROBOT.settings()), Loop(ROBOT.settings(), adapt_inline=False)
    for tick, rows in enumerate(samples):
        loop.observe(adapter.update(rows))
        decision = loop.tick(tick / 10)
        assert not decision.parameters["mass"].identified
        assert decision.applied["mass"] == ROBOT.guessed_mass
    assert decision.parameters["mass"].value > 40
