"""`engine.control`, on MuJoCo's machines and on equations that are integrated here."""

import numpy as np
import pytest
import yaml

from examples.machines.plants import PERIOD, PLANTS
from ferro_learn_ros import engine
from ferro_learn_ros.core.errors import InputError

JOINT = yaml.safe_load(PLANTS["joint"].system.read_text())


def joint(**control):
    return JOINT | {"control": JOINT["control"] | control}


def drive(loop, rates, state, seconds, delay=2, seen=("angle",), noise=1e-3):
    """Return the states and the last decision. The plant is stepped by the midpoint rule."""
    rng, queue, states = np.random.default_rng(0), [0.0] * delay, [np.array(state, float)]
    for tick in range(round(seconds / PERIOD)):
        x = states[-1]
        decision = loop.tick(tick * PERIOD, dict(zip(seen, rng.normal(x, noise), strict=False)))
        queue += decision.command.values()
        for _ in range(2):
            x = x + PERIOD / 2 * rates(x + PERIOD / 4 * rates(x, queue[tick]), queue[tick])
        states.append(x)
    return np.array(states), decision


def swing(x, torque, load=1.0):
    pull = torque - 0.3 * x[1] - 9.81 * (0.5 + 0.5 * load) * np.sin(x[0])
    return np.array([x[1], pull / (0.1667 + 0.25 * load)])


@pytest.mark.parametrize(("name", "largest"), [("joint", 0.004), ("arm", 0.004), ("auv", 0.006)])
def test_a_load_is_found_and_the_path_is_held(name, largest, monkeypatch):
    monkeypatch.setattr("examples.machines.plants.CHANGE", 0.8)
    plant, times = PLANTS[name](1), np.arange(0, 4, PERIOD)
    loop, desired = engine.control(plant.system), plant.reference(times)
    loop.follow(times, desired)
    for _ in range(250):
        decision = loop.tick(plant.time, plant.sense())
        plant.step(decision.command)
    assert decision.mode == "active"
    assert plant.position == pytest.approx([each[250] for each in desired.values()], abs=largest)
    for parameter, truth in plant.truth:
        assert decision.parameters[parameter].value == pytest.approx(truth, rel=0.05)


def test_a_delay_that_the_file_omits_is_learned():
    loop = engine.control(joint(delay=0))
    loop.follow([0.5, 0.5], {"angle": [0, 1]})
    states, decision = drive(loop, swing, [0, 0], 2, delay=3)
    assert loop.delay == pytest.approx(0.03, abs=0.002)
    assert np.abs(states[-50:, 0] - 1).max() < 0.003
    assert decision.state["rate"] == pytest.approx(states[-2, 1], abs=0.05)


def test_limits_hold_against_a_reference_beyond_them():
    limits = {"torque": [-12, 12], "rate": [-1.5, 1.5], "angle": [-1, 1.2]}
    loop, torques = engine.control(joint(limits=limits)), []
    loop.follow([0.6, 0.6], {"angle": [0, 3]})
    states, _ = drive(loop, lambda x, u: torques.append(u) or swing(x, u), [0, 0], 2.2)
    assert np.abs(torques).max() <= 12
    assert states[:, 1].max() < 1.65
    assert 1.19 < states[-1, 0] <= states[:, 0].max() < 1.21


def test_without_a_reference_it_holds_still_and_an_angle_takes_the_short_way():
    loop = engine.control(JOINT | {"angles": ["angle"]})
    assert drive(loop, swing, [0.7, 0], 1)[0][-1, 0] == pytest.approx(0.7, abs=0.01)
    loop = engine.control(JOINT | {"angles": ["angle"]})
    loop.follow([0], {"angle": [2 * np.pi - 0.3]})
    assert drive(loop, swing, [0, 0], 1)[0][-1, 0] == pytest.approx(-0.3, abs=0.01)


def test_a_pole_is_balanced_while_its_cart_moves():
    def rates(x, force):
        sin, cos = np.sin(x[1]), np.cos(x[1])
        push = (force + 0.2 * sin * (0.5 * x[3] ** 2 - 9.81 * cos)) / (1 + 0.2 * sin**2)
        return np.array([x[2], x[3], push, (9.81 * sin - cos * push) / 0.5])

    push = "(f + 0.2 * sin(a) * (0.5 * w**2 - 9.81 * cos(a))) / (mass + 0.2 * sin(a)**2)"
    loop = engine.control(
        {
            "states": ["x", "a", "v", "w"],
            "inputs": ["f"],
            "parameters": {"mass": {"bounds": [0.5, 3]}},
            "definitions": {"push": push},
            "equations": {
                "x": "v",
                "a": "w",
                "v": "push",
                "w": "(9.81*sin(a) - cos(a)*push) / 0.5",
            },
            "control": {
                "rate": 100,
                "delay": 0.02,
                "track": ["x", "a"],
                "limits": {"f": [-20, 20]},
            },
        }
    )
    loop.follow([0, 1, 2], {"x": [0, 0, 0.5], "a": 0})
    states, _ = drive(loop, rates, [0, 0.1, 0, 0], 4, seen=("x", "a"))
    assert states[-1, :2] == pytest.approx([0.5, 0], abs=0.02)


def test_a_thruster_without_a_slope_at_rest_sets_off():
    keys = {"states": ["x", "v"], "inputs": ["n"], "parameters": {"k": {"bounds": [5, 100]}}}
    keys["equations"] = {"x": "v", "v": "k * n * abs(n) - v"}
    loop = engine.control(
        keys | {"control": {"rate": 100, "track": ["x"], "limits": {"n": [-1, 1]}}}
    )
    loop.follow([0], {"x": [1]})
    states, _ = drive(
        loop, lambda x, n: np.array([x[1], 20 * n * abs(n) - x[1]]), [0, 0], 2, 0, "x"
    )
    assert states[-1, 0] == pytest.approx(1, abs=0.02)


def test_a_planar_quadrotor_flies_to_a_step():
    def rates(x, left, right):
        lift = left**2 + right**2
        pushes = -lift * np.sin(x[2]), lift * np.cos(x[2]) - 9.81, 10 * (right**2 - left**2)
        return np.array([*x[3:], *pushes])

    equations = {"y": "vy", "z": "vz", "a": "w", "vy": "-lift * sin(a)"}
    equations |= {"vz": "lift * cos(a) - 9.81", "w": "10 * (right**2 - left**2)"}
    limits = {"left": [0, 3.8], "right": [0, 3.8]}
    loop = engine.control(
        {
            "states": list(equations),
            "inputs": list(limits),
            "parameters": {"mass": {"bounds": [0.5, 3]}},
            "definitions": {"lift": "(left**2 + right**2) / mass"},
            "equations": equations,
            "control": {"rate": 100, "track": ["y", "z", "a"], "limits": limits},
        }
    )
    loop.follow([0], {"y": [1], "z": [1], "a": [0]})
    x = np.zeros(6)
    for tick in range(250):
        held = loop.tick(tick * PERIOD, dict(zip("yza", x, strict=False))).command.values()
        x = x + PERIOD * rates(x + PERIOD / 2 * rates(x, *held), *held)
    assert x[:3] == pytest.approx([1, 1, 0], abs=0.05)


def test_a_lag_that_the_equations_lack_does_not_leave_it_chattering():
    def lagging(x, torque):
        return np.append(swing(x, x[2]), (torque - x[2]) / 0.03)

    loop = engine.control(JOINT)
    loop.follow([0.5, 0.5], {"angle": [0, 1]})
    states, decision = drive(loop, lagging, [0, 0, 0], 4)
    assert decision.mode == "active"
    assert np.abs(states[-50:, 0] - 1).max() < 0.02
    assert states[-50:, 2].std() < 0.5


def test_a_stop_forgets_the_reference_and_a_runaway_is_a_stop():
    loop = engine.control(joint(limits={"torque": [-2, 2], "angle": [-0.5, 0.5]}))
    loop.follow([0], {"angle": [0.2]})
    loop.tick(-0.03, {"angle": 0.0})
    loop.supervisor.stop("asked")
    loop.tick(-0.02, {"angle": 0.0})
    loop.supervisor.arm()
    assert abs(drive(loop, swing, [0, 0], 0.5)[0][-1, 0]) < 0.02
    _, decision = drive(loop, lambda x, u: swing(x, u + 12), [0, 0], 0.6)
    assert (decision.mode, decision.reason) == ("stopped", "angle runs away beyond its limits")


def test_a_fitted_model_starts_at_its_values(tmp_path):
    time, states = np.arange(300) * PERIOD, [np.zeros(2)]
    for torque in (torques := 4 * np.sin(3 * time) + 3 * np.sin(7 * time))[:-1]:
        states.append(
            states[-1] + PERIOD * swing(states[-1] + PERIOD / 2 * swing(states[-1], torque), torque)
        )
    angles = np.random.default_rng(0).normal(np.array(states)[:, 0], 1e-3)
    engine.fit(JOINT | {"hold": True}, {"time": time, "torque": torques, "angle": angles}).save(
        tmp_path / "m"
    )
    load = engine.control(tmp_path / "m").tick(0.0, {"angle": 0.0}).parameters["load"]
    assert (load.value, load.std < 0.02) == (pytest.approx(1, rel=0.01), True)


def test_the_safe_command_is_sent_without_a_state_or_a_plan_and_after_a_stop():
    loop = engine.control(joint(safe={"torque": 1.5}))
    waiting = loop.tick(0.0, {"angle": np.nan})
    assert (waiting.command, waiting.mode) == ({"torque": 1.5}, "shadow")
    assert loop.tick(0.01, {"angle": 0.5}).mode == "active"
    assert loop.tick(0.02, {}).mode == "active"
    loop.supervisor.stop("asked")
    assert loop.tick(0.03, {"angle": 0.5}).command == {"torque": 1.5}

    broken = joint(safe={"torque": 1.5}, rate=10) | {
        "equations": {"angle": "rate", "rate": "sqrt(-1 - load) + torque"}
    }
    loop = engine.control(broken)
    decisions = [loop.tick(tick / 10, {"angle": 0.0}) for tick in range(25)]
    assert {each.command["torque"] for each in decisions} == {1.5}
    assert decisions[-1].mode == "stopped"


@pytest.mark.parametrize(
    ("system", "said"),
    [
        (JOINT | {"control": {}}, "control: is missing"),
        (joint(track=["angel"]), r"control.track: 'angel'.*angle"),
        (joint(limits={"angle": [0, 1]}), "add 'torque: "),
        (joint(limits={"torque": [5, -5]}), r"as \[lower, upper\]"),
        (joint(safe={"torque": 50}), "outside its limits"),
        (joint(delay=20), "in seconds"),
        (joint(rte=5), "no key 'rte'"),
    ],
)
def test_a_wrong_control_section_is_refused(system, said):
    with pytest.raises(InputError, match=said):
        engine.control(system)


def test_wrong_arguments_are_refused_and_change_nothing():
    loop = engine.control(JOINT)
    for call, said in (
        (lambda: loop.follow([0, 1], {"rate": [0, 1]}), "not under control.track"),
        (lambda: loop.follow([0, 1], {"angle": [0, 1, 2]}), "one for each time"),
        (lambda: loop.follow([1, 0], {"angle": [0, 1]}), "must not decrease"),
        (lambda: loop.follow([0], {"angle": [np.nan]}), "finite"),
        (lambda: loop.tick(0.0, {"angel": 0.1}), "no measurement.*angle"),
        (lambda: loop.tick(0.0, {"angle": [1, 2]}), "one number"),
    ):
        with pytest.raises(InputError, match=said):
            call()
    assert drive(loop, swing, [0.2, 0], 0.6)[0][-1, 0] == pytest.approx(0.2, abs=0.01)
