"""The mechanical templates against Pinocchio and closed forms, and their examples, fitted."""

import json
import sys

import numpy as np
import pinocchio as pin
import pytest
from typer.testing import CliRunner

from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.physics import rotation
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.mechanism.fit import first_estimate
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import namespace
from ferro_learn_ros.templates.machines import machine_of, template

INERTIAL = """<inertial><origin xyz="0.1 -0.05 0.2" rpy="0.3 0.2 -0.5"/><mass value="{}"/>
<inertia ixx="0.03" iyy="0.04" izz="0.02" ixy="0.002" ixz="-0.003" iyz="0.001"/></inertial>"""
JOINT = """<link name="{1}">{4}</link><joint name="to-{1}" type="{2}"><parent link="{0}"/>
<child link="{1}"/><origin xyz="0.2 0.1 0.3" rpy="0.4 -0.7 1.1"/><axis xyz="{3}"/>
<limit lower="-3" upper="3" effort="50" velocity="3"/>
<dynamics damping="0.3" friction="0.2"/></joint>"""
PARTS = [
    ("base", "stand", "fixed", "1 0 0", INERTIAL.format(9)),
    ("stand", "a", "revolute", "0 0.6 0.8", INERTIAL.format(3)),
    ("a", "bracket", "fixed", "1 0 0", INERTIAL.format(0.5)),
    ("bracket", "b", "prismatic", "0 -1 0", INERTIAL.format(2)),
    ("b", "c", "revolute", "1 0 0", ""),
    ("c", "d", "revolute", "0 0 1", INERTIAL.format(1)),
    ("a", "e", "revolute", "0 1 0", INERTIAL.format(1.5)),
]
TREE = f'<robot name="r"><link name="base"/>{"".join(JOINT.format(*p) for p in PARTS)}</robot>'
VESSEL = {"template": "fossen", "constants": {"mass": 12.0, "ixx": 0.2, "iyy": 0.3, "izz": 0.4}}


def built(**keys):
    return machine_of(system_file_from(keys))


def rates(machine, state, inputs, values):
    return machine.system.dynamics(state, inputs, values, 0).full().ravel()


def inertia_of(machine, values):
    named = namespace(machine.file, *machine.symbols()[:2], values)
    rows = (("ixx", "ixy", "ixz"), ("ixy", "iyy", "iyz"), ("ixz", "iyz", "izz"))
    return np.array([[float(named[name]) for name in row] for row in rows])


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_tree_moves_as_pinocchio_says():
    machine, model = built(template="chain", urdf=TREE), pin.buildModelFromXML(TREE)
    order = [model.getJointId(name.replace("_", "-")) - 1 for name in machine.file.states[:5]]
    values = machine.system.values({"to_b_armature": 0.7})
    model.armature[model.getJointId("to-b") - 1] = 0.7
    for q, v, effort in np.random.default_rng(0).normal(size=(5, 3, 5)):
        left = effort - 0.3 * v - 0.2 * np.tanh(v / 0.05)
        expected = pin.aba(model, model.createData(), q, v, left)
        found = rates(machine, np.append(q[order], v[order]), effort[order], values)
        np.testing.assert_allclose(found, np.append(v[order], expected[order]), atol=1e-6)


def test_a_rigid_body_moves_as_pinocchio_says():
    machine, rng, model = built(template="rigid_body"), np.random.default_rng(0), pin.Model()
    values = np.append(3.0, rng.uniform(0.1, 0.3, 9))
    joint = model.addJoint(0, pin.JointModelFreeFlyer(), pin.SE3.Identity(), "free")
    body = pin.Inertia(3.0, values[1:4], inertia_of(machine, values))
    model.appendBodyToJoint(joint, body, pin.SE3.Identity())
    pose, (twist, wrench) = pin.normalize(model, rng.normal(size=7)), rng.normal(size=(2, 6))
    ours = [0, 1, 2, 6, 3, 4, 5]
    found = rates(machine, np.append(pose[ours], twist), wrench, values)
    moving = (pin.integrate(model, pose, 1e-7 * twist) - pose) / 1e-7
    expected = np.append(moving[ours], pin.aba(model, model.createData(), pose, twist, wrench))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_no_values_within_the_bounds_give_an_impossible_inertia():
    machine, rng = built(template="rigid_body"), np.random.default_rng(0)
    lower, upper = np.transpose([each.bounds for each in machine.file.parameters.values()])
    for values in rng.uniform(lower, upper, (40, len(lower))):
        least, middle, most = np.linalg.eigvalsh(inertia_of(machine, values))
        assert least > 0
        assert most <= least + middle


def test_a_vessel_without_drag_keeps_its_impulse_and_energy():
    machine, rng = built(**VESSEL), np.random.default_rng(0)
    added = np.array([6, 10, 15, 0.1, 0.2, 0.3])
    start, values = 0.2 * rng.normal(size=12), np.append(added, np.zeros(14))
    kept = []
    for state in machine.rollout(start, np.zeros((100, 6)), 0.005, values)[[0, -1]]:
        momentum = (added + np.array([12, 12, 12, 0.2, 0.3, 0.4])) * state[6:]
        linear, angular = momentum.reshape(2, 3) @ rotation(*state[3:6]).T
        kept.append([*linear, *(angular + np.cross(state[:3], linear)), momentum @ state[6:]])
    np.testing.assert_allclose(*kept, atol=1e-6)


def test_a_vessel_rises_rights_itself_and_is_slowed():
    machine, state = built(**VESSEL), np.zeros(12)
    changes = {"net_buoyancy": 3.0, "buoyancy_z": 0.05, "added_mass_w": 8.0, "added_mass_p": 0.1}
    changes |= {"added_mass_u": 4.0, "linear_drag_u": 5.0, "quadratic_drag_u": 7.0}
    state[3], state[6] = 0.2, -2.0
    found = rates(machine, state, np.zeros(6), machine.system.values(changes))
    assert found[6] == pytest.approx((5 * 2 + 7 * 4) / 16)
    assert found[8] == pytest.approx(3 * np.cos(0.2) / 20)
    assert found[9] == pytest.approx(-(12 * 9.81 + 3) * 0.05 * np.sin(0.2) / 0.3)


def test_an_effort_may_be_an_expression_of_other_inputs():
    others = dict.fromkeys(["fx", "fy", "tx", "ty", "tz"], 0.0)
    keys = {"inputs": ["rpm"], "definitions": {"fz": "2 * rpm**2"}, "constants": others}
    machine = built(template="rigid_body", **keys)
    found = rates(machine, np.eye(13)[3], 3.0, machine.system.values({"mass": 1.5}))
    assert found[9] == pytest.approx(18 / 1.5 - 9.81)


@pytest.mark.parametrize(
    ("name", "rows", "within"),
    [
        ("rigid_body", 150, 0.02),
        ("fossen", 500, 0.05),
        ("chain", 200, 0.02),
        ("soft_arm", 200, 0.02),
    ],
)
def test_an_example_gives_its_parameters_back(tmp_path, name, rows, within):
    written = command("init", "--template", name, "--out", tmp_path)
    log = tmp_path / "log.csv"
    log.write_text("\n".join(log.read_text().splitlines()[:rows]))
    found = command("fit", log, "--system", written["system"])
    values = {key: each["value"] for key, each in found["parameters"].items()}
    assert values == pytest.approx(written["truth"], rel=within)
    if name == "rigid_body":
        izz, truth = found["derived"]["izz"], 4 * (0.2**2 + 0.04**2 + 0.14**2)
        assert abs(izz["value"] - truth) < 4 * izz["std"] < 0.02 * truth


def test_an_arm_is_guessed_from_its_angles_alone():
    example = template("chain").example(1)
    machine, log = machine_of(file := system_file_from(example.file)), example.log
    inputs, measured = (
        np.transpose([log[n] for n in names]) for names in (machine.file.inputs, machine.measured)
    )
    measured[:, 3:] = np.nan
    runs = [Run("", log["time"], inputs, measured)]
    guess = first_estimate(file, machine, runs).machine.system.values()
    assert guess == pytest.approx(machine.system.values(example.truth), rel=0.06)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"template": "chain"}, "urdf: the template chain needs one"),
        ({"template": "chain", "urdf": "<robot"}, "urdf: is not valid XML"),
        ({"template": "chain", "urdf": "<robot/>"}, "0 moving joints"),
        ({"template": "chain", "urdf": TREE.replace("prismatic", "planar")}, "'to-b' is no plain"),
        ({"template": "chain", "urdf": TREE.replace('"1.5"', '"nan"')}, "bad number"),
        ({"template": "chain", "urdf": TREE.replace('"1.5"', '"0"')}, "'e' needs a rough"),
        ({"template": "chain", "urdf": TREE, "options": {"fit": ["colour"]}}, "under options"),
        ({"template": "fossen", "constants": {"mass": 3}}, "constants: give ixx"),
        ({**VESSEL, "inputs": ["fx"]}, "inputs: fy is missing"),
    ],
)
def test_a_bad_file_is_refused_with_its_key(keys, said):
    with pytest.raises(InputError, match=said):
        built(**keys)


TANK = """
import numpy as np
from ferro_learn_ros.model.machine import build_machine
from ferro_learn_ros.templates.machines import Example, filled

KEYS = {
    "states": ["level"],
    "parameters": {"outflow": {"bounds": [0, 1]}},
    "equations": {"level": "-outflow * level"},
}

def build(file):
    return build_machine(filled(file, KEYS))

def example(seed):
    time = np.linspace(0, 5, 100)
    level = np.exp(-0.3 * time) + np.random.default_rng(seed).normal(0, 0.002, 100)
    return Example({"template": "tank"}, {"time": time, "level": level}, {"outflow": 0.3})
"""


def test_another_package_adds_a_template(tmp_path, monkeypatch):
    (tmp_path / "my_tank.py").write_text(TANK)
    (info := tmp_path / "my_tank-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my_tank\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ferro_learn_ros.templates]\ntank = my_tank\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_tank", raising=False)
    written = command("init", "--template", "tank", "--out", tmp_path / "tank")
    found = command("fit", written["log"], "--system", written["system"])
    assert found["parameters"]["outflow"]["value"] == pytest.approx(0.3, rel=0.01)
    with pytest.raises(InputError, match="never overwritten"):
        command("init", "--template", "tank", "--out", tmp_path / "tank")
