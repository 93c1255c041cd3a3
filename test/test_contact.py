"""The contact layer, against closed forms, finite differences and MuJoCo's mechanics."""

import math
from functools import cache

import casadi as ca
import numpy as np
import pytest

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.model.contact.machine import ContactWarning
from ferro_learn_ros.model.contact.step import contact_step
from ferro_learn_ros.model.tape import array_operations, replay
from ferro_learn_ros.templates.machines import machine_of

G, HALF, MASS, INERTIA = 9.81, 0.05, 0.4, 7e-4
CUBE = {"half_width": HALF, "mass": MASS, "inertia": INERTIA}
SLOPE = {
    "states": ["x", "y", "vx", "vy"],
    "parameters": {"angle": {"bounds": [0, 1]}},
    "equations": {"x": "vx", "y": "vy", "vx": "9.81 * sin(angle)", "vy": "-9.81 * cos(angle)"},
    "contact": {
        "kinetic_energy": "(vx**2 + vy**2) / 2",
        "places": {"floor": {"gap": "y", "slide": ["vx"], "friction": 0.5}},
    },
}


def built(**file):
    return machine_of(system_file_from(file))


@cache
def box():
    return built(template="box_on_plane", constants=CUBE)


def roll(machine, start, seconds, dt=0.01, **values):
    nothing = np.zeros((round(seconds / dt), 0))
    return machine.rollout(np.array(start, float), nothing, dt, machine.system.values(values))


def level(z=HALF, velocity=(0, 0, 0)):
    return [0, 0, z, 1, 0, 0, 0, *velocity, 0, 0, 0]


def toss(seed):
    rng = np.random.default_rng(seed)
    turn = rng.normal(size=4)
    return [0, 0, 0.15, *turn / np.linalg.norm(turn), *rng.normal(0, [1, 1, 0.3, 4, 4, 4])]


def box_energy(states):
    speeds, spins = (np.sum(states[:, part] ** 2, axis=1) for part in (slice(7, 10), slice(10, 13)))
    return MASS * G * states[:, 2] + (MASS * speeds + INERTIA * spins) / 2


def test_a_box_that_is_all_edge_rolls_as_a_ball_does():
    ball = built(template="box_on_plane", constants=CUBE | {"edge_radius": CUBE["half_width"]})
    radius = CUBE["half_width"]
    start = [0, 0, radius, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    end = roll(ball, start, 0.5, 0.002, friction=0.5, restitution=0, plane_height=0)[-1]
    assert end[7] == pytest.approx(1 / (1 + INERTIA / (MASS * radius**2)), rel=0.01)
    assert end[2] == pytest.approx(radius, abs=1e-6)


@pytest.mark.parametrize("dt", [0.002, 0.025])
def test_each_bounce_of_a_flat_box_keeps_the_square_of_the_restitution(dt):
    states = roll(box(), level(1 + HALF), 3.0, dt, restitution=0.6)
    rising = states[:, 9] > 0
    heights = (states[:, 2] - HALF + states[:, 9] ** 2 / (2 * G))[1:][rising[1:] & ~rising[:-1]]
    np.testing.assert_allclose(heights[:3], 0.36 ** np.arange(1, 4), rtol=1e-6)
    np.testing.assert_allclose(states[-1], level(), atol=1e-6)


@pytest.mark.parametrize("heading", [0.0, 0.4, math.pi / 4])
def test_a_box_slides_as_far_in_any_direction(heading):
    along = np.array([math.cos(heading), math.sin(heading), 0])
    end = roll(box(), level(velocity=1.5 * along), 1.0, friction=0.3)[-1]
    np.testing.assert_allclose(end[:2], 1.5**2 / (2 * 0.3 * G) * along[:2], atol=2e-4)


def test_a_block_slips_at_the_angle_of_friction():
    slope, critical = built(**SLOPE), math.atan(0.5)
    assert abs(roll(slope, [0] * 4, 1.0, angle=0.999 * critical)[-1, 0]) < 1e-9
    angle = 1.001 * critical
    expected = G * (math.sin(angle) - 0.5 * math.cos(angle)) / 2
    assert roll(slope, [0] * 4, 1.0, angle=angle)[-1, 0] == pytest.approx(expected, rel=1e-6)


def test_a_sliding_ball_starts_to_roll_at_five_sevenths_of_its_speed():
    ball = built(
        states=["x", "y", "a", "vx", "vy", "w"],
        equations={"x": "vx", "y": "vy", "a": "w", "vx": 0, "vy": -G, "w": 0},
        contact={
            "kinetic_energy": "(vx**2 + vy**2 + 0.4 * (0.1 * w)**2) / 2",
            "places": {"floor": {"gap": "y", "slide": ["vx + 0.1 * w"], "friction": 0.2}},
        },
    )
    x, *_, speed, _, spin = roll(ball, [0, 0, 0, 2, 0, 0], 1.0)[-1]
    rolling_from = 2 * 2 / (7 * 0.2 * G)
    assert (speed, -0.1 * spin) == pytest.approx((10 / 7, 10 / 7))
    assert x == pytest.approx(10 / 7 + 2 / 7 * rolling_from, rel=1e-4)


def test_two_masses_collide_as_momentum_and_restitution_say():
    pair = built(template="bouncing_masses", constants={"g": 0, "mass_2": 3, "width": 9})
    end = roll(pair, [1, 0.5, 1.5, 0.5, 2, 0, 0, 0], 0.4, restitution=0.5)[-1]
    np.testing.assert_allclose(end[4::2], [-0.25, 0.75])
    np.testing.assert_allclose(end[:4:2], [1.3 - 0.25 * 0.25, 1.5 + 0.75 * 0.25])


def test_a_sliding_disc_starts_to_roll_at_two_thirds_of_its_speed():
    disc = built(template="bouncing_discs", options={"count": 1}, constants={"width": 9})
    end = roll(disc, [1, 0.1, 0, 3, 0, 0], 1.0, friction=0.3)[-1]
    np.testing.assert_allclose(end[3:], [2, 0, -20], atol=1e-6)


@pytest.mark.parametrize(("friction", "restitution"), [(0.2, 0.1), (0.9, 1.0), (1.4, 0.5)])
def test_a_tumbling_box_gains_no_energy_and_never_sinks(friction, restitution):
    for seed in range(6):
        states = roll(box(), toss(seed), 0.8, friction=friction, restitution=restitution)
        energy = box_energy(states)
        assert np.diff(energy).max() < 1e-4 * energy[0]
        assert box().gaps(states.T, [0, 0, 0]).full().min() > -1e-5


def test_elastic_frictionless_impacts_keep_the_energy():
    states = roll(box(), toss(0), 3.0, 0.005, friction=0, restitution=1)
    assert np.sum(np.diff(states[:, 9]) > 0.5) > 5
    np.testing.assert_allclose(box_energy(states), box_energy(states)[0], rtol=1e-6)


def test_a_rope_keeps_its_limits_and_its_energy_when_they_are_elastic():
    rope = built(template="rope", options={"links": 3})
    states = roll(rope, [1.0, 1.1, 0.9, 0, 2, -2], 1.0, 0.001, restitution=1)
    assert 0.29 < np.abs(np.diff(states[:, :3])).max() < 0.3 + 1e-6
    q, v = states[:, :3], states[:, 3:]
    moves = [np.cumsum(0.3 * v * each(q), axis=1) for each in (np.cos, np.sin)]
    energy = np.sum((moves[0] ** 2 + moves[1] ** 2) / 2 - G * np.cumsum(0.3 * np.cos(q), 1), axis=1)
    np.testing.assert_allclose(energy, energy[0], rtol=1e-3)


def test_the_top_moves_as_in_mujoco():
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body>
        <joint axis="1 0 0"/><joint axis="0 1 0"/><joint axis="0 0 1"/>
        <geom size="0.2" pos="0 0 0.3" mass="1"/></body></worldbody></mujoco>""")
    data, state = mujoco.MjData(model), np.array([0.3, -0.4, 1, 2, -1, 50])
    data.qpos[:], data.qvel[:] = state[:3], state[3:]
    mujoco.mj_forward(model, data)
    rates = built(template="spinning_top").system.dynamics(state, [], 0, 0).full().ravel()
    np.testing.assert_allclose(rates[3:], data.qacc)


@pytest.mark.parametrize(
    ("file", "start", "steps"),
    [
        ({"template": "box_on_plane", "constants": CUBE}, toss(1), 25),
        ({"template": "chain_pendulum"}, [1.0, 0.8, 0.9, 0, 0, 0], 50),
        ({"template": "spinning_top"}, [0, 0.12, 0, 0, 3, 130], 20),
        ({"template": "bouncing_discs"}, [0.3, 0.2, 0, 0.6, 0.25, 0, 2, -1, 60, -1, 0, 0], 25),
    ],
)
def test_implicit_gradients_match_finite_differences(file, start, steps):
    machine = built(**file)
    point = np.concatenate([start, machine.system.values({"friction": 0.3, "restitution": 0.4})])
    unknowns, size = ca.MX.sym("unknowns", len(point)), len(start)
    whole = machine.differentiable_step.mapaccum(steps)
    end = whole(unknowns[:size], ca.MX(0, 1), unknowns[size:], 0.01)[0][:, -1]
    forward = ca.jtimes(end, unknowns, ca.MX(np.eye(len(point))))
    function = ca.Function("f", [unknowns], [forward, ca.gradient(ca.sum1(end), unknowns)])
    forward, reverse = (each.full() for each in function(point))

    ends = ca.Function("f", [unknowns], [end])
    nudges = 1e-6 * np.eye(len(point))
    expected = (ends(point[:, None] + nudges) - ends(point[:, None] - nudges)).full() / 2e-6
    assert np.abs(expected[:, size : size + 2]).max(axis=0).min() > 0.01, "no contact took part"
    assert np.abs(forward - expected).max() < 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(reverse.ravel(), forward.sum(axis=0), atol=1e-6)


def test_four_redundant_corners_give_the_gradient_of_the_sliding_distance():
    friction = ca.MX.sym("friction")
    whole = box().differentiable_step.mapaccum(20)
    path, _ = whole(level(velocity=(2, 0, 0)), ca.MX(0, 1), ca.vertcat(friction, 0, 0), 0.01)
    slope = ca.Function("f", [friction], [ca.gradient(path[0, -1], friction)])
    assert float(slope(0.3)) == pytest.approx(-G * 0.2**2 / 2, rel=1e-5)


def test_a_gradient_stores_nothing_for_each_sweep():
    def memory(sweeps):
        return contact_step(box().mechanism, sweeps, differentiable=True).reverse(1).sz_w()

    # Only the test for convergence nests, by one level for each doubling.
    assert memory(2**16) < 2 * memory(16)


def test_the_flat_graph_for_exports_steps_as_the_rollout_does():
    states = roll(box(), toss(2), 0.6, friction=0.3, restitution=0.2)
    step = box().flat_stepper(np.array([0.3, 0.2, 0.0]), 0.01)
    (after,) = replay(step, [states[:-1].T, []], array_operations(np))
    np.testing.assert_allclose(after, states[1:].T, atol=1e-3)


def test_a_flat_graph_of_too_many_steps_is_refused():
    with pytest.raises(InputError, match=r"too large to export. Give --dt 0.01, .* 100 times"):
        box().flat_stepper(np.array([0.3, 0.2, 0.0]), 1.0)


def test_the_step_that_is_evaluated_is_that_of_the_rollout():
    states = roll(box(), toss(2), 1.0, 0.1, friction=0.3, restitution=0.2)
    step = box().stepper(np.array([0.3, 0.2, 0.0]), 0.1)
    np.testing.assert_allclose(step(states[:-1].T, []).full().T, states[1:], atol=1e-12)


def test_a_start_in_penetration_is_moved_out_with_a_warning_and_no_speed():
    with pytest.warns(ContactWarning, match="penetration by 0.02"):
        states = roll(box(), level(HALF - 0.02), 0.2)
    np.testing.assert_allclose(states[1:], [level()] * 20, atol=1e-6)


def test_contacts_that_contradict_each_other_stay_finite_and_warn():
    places = {"floor": {"gap": "y"}, "ceiling": {"gap": "-y - 0.1"}}
    wedged = built(**{**SLOPE, "contact": {**SLOPE["contact"], "places": places}})
    with pytest.warns(ContactWarning) as caught:
        assert np.isfinite(roll(wedged, [0] * 4, 0.1)).all()
    assert "did not converge" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"places": {"a": {"gap": "y + vx"}}}, "places.a.gap: write it in the positions"),
        ({"places": {"a": {"gap": "y", "friction": 1}}}, "friction needs slide"),
        ({"places": {"a": {"gap": "y", "slide": ["x"]}}}, "in the velocities"),
        ({"places": {"a": {"gap": "y", "restitution": 2}}}, "restitution is 2"),
        ({"places": {"a": {"gap": "y", "bounce": 1}}}, "no key 'bounce'"),
        ({"kinetic_energy": "vx**2"}, "above zero"),
        ({"kinetic_energy": "vx**4 + vy**2"}, "quadratic"),
        ({"kinetic_energy": None}, "kinetic_energy has no value"),
    ],
)
def test_a_wrong_contact_section_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        built(**{**SLOPE, "contact": {**SLOPE["contact"], **change}})


def test_a_box_needs_its_size_and_an_attitude():
    with pytest.raises(InputError, match="needs half_width"):
        built(template="box_on_plane")
    with pytest.raises(InputError, match="quaternion is zero"):
        roll(box(), np.zeros(13), 0.1)
