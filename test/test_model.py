"""The wheeled model against closed forms, finite differences and MuJoCo."""

import casadi as ca
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.sim import ROBOTS, Simulation
from ferro_learn_ros.templates.vehicle import Vehicle

LOSSLESS = {"rolling_resistance": 0.0, "joint_damping": 0.0, "joint_friction": 0.0}
SYSTEMS = {
    name: Vehicle(ROBOTS[name].settings().robot).system for name in ("differential", "skid_steer")
}
each_drive = pytest.mark.parametrize("name", SYSTEMS)


def from_rest(name, torques, seconds, dt=0.002, **values):
    system = SYSTEMS[name]
    inputs = np.tile(torques, (round(seconds / dt), 1))
    return system.rollout(np.zeros(len(system.states)), inputs, dt, system.values(values))


@each_drive
def test_with_grip_the_wheels_inertia_acts_as_mass(name):
    robot, count = ROBOTS[name], len(ROBOTS[name].wheels)
    states = from_rest(name, np.full(count, 0.5), 1.0, mass=20.0, **LOSSLESS)
    radius = robot.wheel_radius
    expected = count * 0.5 / radius / (20.0 + count * robot.wheel_inertia / radius**2)
    assert states[-1, 3] == pytest.approx(expected, rel=0.005)
    assert states[-1, 0] == pytest.approx(expected / 2, rel=0.01)


@each_drive
def test_spinning_wheels_accelerate_the_body_by_friction_alone(name):
    torques = np.full(len(ROBOTS[name].wheels), ROBOTS[name].max_torque)
    states = from_rest(name, torques, 1.0, friction=0.2, **LOSSLESS)
    assert states[-1, 3] == pytest.approx(0.2 * 9.81, rel=0.01)


def test_a_skid_steer_turns_as_if_its_wheels_were_further_apart():
    robot = ROBOTS["skid_steer"]
    end = from_rest("skid_steer", [-5, -5, 5, 5], 3.0, joint_damping=0.1)[-1]
    separation = robot.wheel_radius * (end[8] - end[6]) / end[5]
    expected = robot.wheel_separation + robot.wheelbase**2 / robot.wheel_separation
    assert separation == pytest.approx(expected, rel=0.02)


@each_drive
@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), dt=st.floats(1e-4, 0.1))
def test_tyres_never_add_energy_at_any_step_length(name, seed, dt):
    system, rng = SYSTEMS[name], np.random.default_rng(seed)
    values = system.values({**LOSSLESS, "friction": rng.uniform(0.05, 1.5)})
    state = rng.normal(size=len(system.states)) * [each.scale for each in system.states]
    state[5] = 0.0  # The frame's own rotation is stepped explicitly, and is not the tyres' doing.
    names = ["mass", "mass", "yaw_inertia", *["wheel_inertia"] * len(system.inputs)]
    inertia = values[[system.index(each) for each in names]]
    after = system.rollout(state, np.zeros((1, len(system.inputs))), dt, values)[-1]
    assert inertia @ after[3:] ** 2 <= inertia @ state[3:] ** 2


@each_drive
def test_a_short_step_follows_the_continuous_dynamics(name):
    system, rng = SYSTEMS[name], np.random.default_rng(1)
    state, torque = rng.normal(size=len(system.states)), rng.normal(size=len(system.inputs))
    arguments = state, torque, system.values(), [1.0, -0.5]
    change = (system.step(*arguments, 1e-7).full().ravel() - state) / 1e-7
    assert change == pytest.approx(system.dynamics(*arguments).full().ravel(), rel=1e-3, abs=1e-4)


@each_drive
def test_the_steps_derivatives_match_finite_differences(name):
    system, rng = SYSTEMS[name], np.random.default_rng(2)
    n, m = len(system.states), len(system.inputs)
    point = np.concatenate([rng.normal(size=n + m), system.values()])
    z = ca.SX.sym("z", len(point))
    after = system.step(z[:n], z[n : n + m], z[n + m :], 0, 0.05)
    both = ca.Function("both", [z], [after, ca.jacobian(after, z)])
    steps = 1e-7 * np.eye(len(point))
    numeric = np.hstack([(both(point + h)[0] - both(point - h)[0]).full() / 2e-7 for h in steps])
    assert both(point)[1].full() == pytest.approx(numeric, rel=1e-4, abs=1e-5)


def test_it_predicts_a_mujoco_robot_from_its_true_parameters():
    robot = ROBOTS["differential"]
    simulation, torques = Simulation(robot, delay=0.0), [0.6, 0.75]
    simulation.command(torques)
    simulation.advance(2.0)
    truth = simulation.truth()
    end = from_rest(
        "differential",
        torques,
        2.0,
        dt=0.02,
        mass=truth.mass,
        yaw_inertia=truth.yaw_inertia,
        joint_damping=robot.joint_damping,
        joint_friction=robot.joint_friction,
        rolling_resistance=0.0,
    )[-1]
    assert np.hypot(truth.x, truth.y) > 1.5
    assert end[:3] == pytest.approx([truth.x, truth.y, truth.yaw], abs=0.06)


def test_an_unknown_parameter_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'friction'"):
        SYSTEMS["differential"].values({"fricton": 0.5})


def test_load_shifts_as_statics_say():
    """Moments about the floor: 2 m/s² at a height of 0.2 m, over axles 0.4 m apart."""
    vehicle = Vehicle(ROBOTS["skid_steer"].settings().robot)
    shares = dense_function("shares", [vehicle.values], [vehicle.load_shares(ca.DM([2.0, 0]))])
    front = 1 - 2 * (2.0 / 9.81) * 0.2 / 0.4
    found = shares(vehicle.system.values({"mass_height": 0.2})).full().ravel()
    assert found == pytest.approx([front, 2 - front] * 2)
