"""Bases that take velocity, against MuJoCo robots with wheel loops of their own, and real logs."""

import math
from dataclasses import replace

import numpy as np
import pytest

from bench.real_logs import warthog
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.reference.targets import TIMES
from ferro_learn_ros.control.safety.stopping import stopping_for
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Command, Joints, Trajectory, Twist
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.templates.bases import base_of
from ferro_learn_ros.workflows.robot.fit import fit

sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")

ROBOT = sim.BASES["twist_differential"]
RATE = 50.0


def steer(loop, robot, request, seconds, scene=None, keep=lambda now, message: True):
    """Send `request(now)` to an armed loop, or past one that listens. Return each tick's record."""
    simulation = sim.Simulation(robot, scene or sim.Scene(), delay=1 / RATE)
    if not loop.settings.command.listen_only:
        loop.arm()
    ticks = []
    for tick in range(1, round(seconds * RATE) + 1):
        now = tick / RATE
        readings = [each for each in simulation.advance(now) if keep(now, each)]
        desired = request(now)
        for message in (*readings, *filter(None, [desired])):
            loop.observe(message)
        decision = loop.tick(now)
        command = desired.values if isinstance(desired, Command) else decision.command
        if command is not None:
            simulation.command(command)
        ticks.append((decision, simulation.truth(), [*readings, desired]))
    return tuple(zip(*ticks, strict=True))


def loop_for(robot=ROBOT, **settings):
    keys = {key.replace("__", "."): value for key, value in settings.items()}
    return Loop(robot.settings({"control.rate": RATE} | keys))


def steps(now):
    speed, yaw_rate = np.random.default_rng(int(now / 1.3)).uniform((-0.5, -1), (0.7, 1))
    return Command(now, [speed, 0.0, yaw_rate])


@pytest.fixture(scope="module")
def watched():
    return steer(loop_for(command__listen_only=True), ROBOT, steps, 25)


def test_learns_the_base_while_something_else_drives_it(watched):
    decisions, *_ = watched
    assert all(each.command is None for each in decisions)
    found, firmware = decisions[-1].parameters, ROBOT.firmware
    names = ("command_gain", "command_turn_gain", "command_lag", "command_delay", "dead_band")
    assert all(found[name].identified for name in names)
    assert found["command_gain"].value == pytest.approx(firmware.gain, abs=0.04)
    assert found["dead_band"].value == pytest.approx(firmware.dead_band, abs=0.025)
    # The wheel loops are a second lag, which the model shares out between its lag and its delay.
    lateness = found["command_lag"].value + found["command_delay"].value
    assert lateness == pytest.approx(1 / RATE + firmware.delay + firmware.smoothing, abs=0.05)
    for name, true in (("command_lag", firmware.smoothing), ("command_delay", 0.14)):
        assert found[name].value == pytest.approx(true, abs=2 * found[name].std)
        assert found[name].std < 0.07
    assert not found["mass"].identified


def test_nothing_is_learned_from_a_parked_base():
    loop = loop_for(command__listen_only=True)
    decisions, *_ = steer(loop, ROBOT, lambda now: Command(now, [0, 0, 0]), 4)
    assert not decisions[-1].parameters["command_gain"].identified


def test_a_fitted_model_predicts_from_commands(watched, tmp_path):
    settings, (_, truths, messages) = ROBOT.settings(), watched
    with BagWriter(tmp_path / "bag", settings) as bag:
        for truth, arrived in zip(truths[:900], messages, strict=False):
            for message in arrived:
                bag.write(message, truth.time)
    save_model(fit([open_log(tmp_path / "bag", settings)], settings).bundle, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert [each.name for each in model.system.inputs] == ["vx", "vy", "yaw_rate"]

    first, last = truths[1030], truths[1180]
    start = [first.x, first.y, first.yaw, first.vx, first.vy, first.yaw_rate, *first.wheel_speed]
    commands = [arrived[-1].values for arrived in messages[1030:1180]]
    x, y, yaw = model.rollout(start, commands, 1 / RATE)[-1, :3]
    assert math.hypot(x - last.x, y - last.y) < 0.04
    assert abs(math.remainder(yaw - last.yaw, math.tau)) < 0.06


def test_the_model_is_a_delayed_first_order_lag():
    guesses = {"command_gain": 0.8, "command_lag": 0.3, "command_delay": 0.13}
    base = base_of(ROBOT.settings().robot, "twist", guesses=guesses)
    states = base.rollout(np.zeros(8), np.tile([1.0, 0.0, 0.0], (20, 1)), 0.05)
    since = np.maximum(0.05 * np.arange(21) - 0.13, 0)
    assert states[:, 3] == pytest.approx(0.8 * -np.expm1(-since / 0.3), abs=2e-3)
    assert states[:, 0] == pytest.approx(0.8 * (since + 0.3 * np.expm1(-since / 0.3)), abs=2e-3)


@pytest.mark.parametrize("name", ["twist_differential", "twist_skid_steer"])
def test_reaches_the_velocity_that_the_base_alone_misses(name):
    robot = sim.BASES[name]
    _, truths, _ = steer(loop_for(robot), robot, lambda now: Twist(now, 0.4, 0.6), 5)
    assert np.mean([each.vx for each in truths[-50:]]) == pytest.approx(0.4, abs=0.015)
    assert np.mean([each.yaw_rate for each in truths[-50:]]) == pytest.approx(0.6, abs=0.03)


def errors(request, truths):
    return np.array([(each.vx, each.yaw_rate) - np.array(request(each.time)) for each in truths])


def test_follows_a_smooth_command_with_half_the_error_of_passing_it_on():
    def request(now):
        return 0.35 - 0.35 * math.cos(0.9 * now), 0.7 * math.sin(0.7 * now)

    _, ours, _ = steer(loop_for(), ROBOT, lambda now: Twist(now, *request(now)), 12)
    passing = loop_for(command__listen_only=True)
    _, plain, _ = steer(passing, ROBOT, lambda t: Command(t, np.insert(request(t), 1, 0)), 12)
    ours, plain = (np.linalg.norm(errors(request, each), axis=0) for each in (ours, plain))
    assert (ours < 0.5 * plain).all()


def test_learns_a_bases_own_acceleration_limit_and_does_not_overshoot():
    def request(now):
        return (0.7, 0.2, 0.9)[min(int(now / 2.5), 2)], 0.0

    robot = replace(ROBOT, firmware=sim.Firmware(max_acceleration=0.8))
    decisions, truths, _ = steer(loop_for(robot), robot, lambda now: Twist(now, *request(now)), 7.4)
    up, down, again = np.split(errors(request, truths)[:, 0], [124, 249])
    assert up.max() < 0.09  # while it knows nothing, and the gain is first applied
    assert -down.min() < 0.05  # the step that shows the limit
    assert again.max() < 0.02
    assert abs(again[-1]) < 0.02
    ramp = decisions[-1].parameters["command_ramp"]
    assert ramp.identified
    assert 1 / ramp.value == pytest.approx(0.8 * robot.firmware.gain, rel=0.2)


def assert_no_acceleration_limit(decisions):
    for name in ("command_ramp", "command_turn_ramp"):
        assert {each.applied[name] for each in decisions} == {0.0}
        assert all(
            each.parameters[name].value == 0 < each.parameters[name].std for each in decisions
        )


def test_wheel_loops_are_not_taken_for_an_acceleration_limit(watched):
    assert_no_acceleration_limit(watched[0])


def test_ice_is_not_taken_for_an_acceleration_limit():
    robot = sim.BASES["twist_skid_steer"]
    loop = loop_for(robot)
    loop.arm()
    run = sim.drive(loop, robot, sim.COURSES["stop_go_ice"](robot), rate=RATE, duration=5)
    assert_no_acceleration_limit(run.decisions)


def test_an_acceleration_limit_that_is_lifted_is_dropped():
    loop, speed, applied = loop_for(command__listen_only=True), 0.0, []

    def request(tick):
        return 0.2 + 0.8 * (tick // 100 % 2)

    for tick in range(600):
        now, most = tick / RATE, 0.7 if tick < 450 else math.inf
        loop.observe(Joints(now, list(ROBOT.wheels), velocity=[speed / ROBOT.wheel_radius] * 2))
        loop.observe(Command(now, [request(tick), 0, 0]))
        applied.append(loop.tick(now).applied["command_ramp"])
        speed += np.clip((request(max(tick - 5, 0)) - speed) / 0.15, -most, most) / RATE
    assert applied[450] == pytest.approx(1 / 0.7, rel=0.1)
    assert applied[-1] == 0


def test_a_request_to_stand_becomes_plain_zeros():
    decisions, *_ = steer(loop_for(), ROBOT, lambda now: Twist(now, 0.5 * (now < 2), 0.0), 4)
    assert decisions[-1].mode == "active"
    assert not np.any([each.command for each in decisions[-30:]])


def test_tells_lag_from_delay():
    """On a base that is exactly a delayed lag, with nothing but encoders."""
    loop, speed = loop_for(command__listen_only=True), 0.0
    for tick in range(1000):
        now = tick / RATE
        wheels = [speed / ROBOT.wheel_radius] * 2
        loop.observe(Joints(now, list(ROBOT.wheels), velocity=wheels))
        loop.observe(Command(now, [steps(now).values[0], 0, 0]))
        found = loop.tick(now).parameters
        acting = steps(max(tick - 6, 0) / RATE).values[0]
        speed += (0.8 * acting - speed) * -math.expm1(-1 / RATE / 0.3)
    assert found["command_gain"].value == pytest.approx(0.8, abs=0.02)
    assert found["command_lag"].value == pytest.approx(0.3, abs=0.03)
    assert found["command_delay"].value == pytest.approx(6 / RATE, abs=0.02)
    assert not found["command_turn_gain"].identified


def test_follows_a_trajectory_through_a_payload():
    loop = loop_for()
    loop.arm()
    assert sim.drive(loop, ROBOT, sim.COURSES["payload"](ROBOT), rate=RATE, duration=12).rms < 0.015


def test_keeps_to_the_grip_of_ice_and_finds_better_ground_again():
    def dashes(now):
        return Twist(now, 1.2 * (int(now / 1.5) % 2), 0.0)

    robot, scene = sim.BASES["twist_skid_steer"], sim.Scene(0.2, events=(sim.Friction(7.4, 0.8),))
    decisions, *_ = steer(loop_for(robot), robot, dashes, 12, scene)
    on_ice = decisions[360].parameters["friction"]
    assert on_ice.identified
    assert on_ice.value == pytest.approx(0.2, rel=0.15)
    # The last dash on the ice asks for 1.2 m/s at once; the plans take the time that the ice needs.
    speeds = np.diff([each.plan[:, 0] for each in decisions[230:290]]) / np.diff(TIMES[:-1])
    hardest = (np.diff(speeds) / (TIMES[2:-1] - TIMES[:-3]) * 2).max()
    assert 0.9 < hardest / (0.2 * 9.81) < 1.35  # a penalty, not a bound; dry ground allows 4
    assert decisions[-1].applied["friction"] > 0.27


@pytest.mark.parametrize("fault", ["stale", "wheels"])
def test_a_stop_sends_zero_at_once_and_then_nothing(fault):
    def request(now):
        return Twist(now, 1.0, 0.5) if now < 3 or fault != "stale" else None

    def keep(now, message):
        return now < 3 or fault != "wheels" or not isinstance(message, Joints)

    decisions, truths, _ = steer(loop_for(), ROBOT, request, 10, keep=keep)
    sent = np.array([d.command for d in decisions if d.mode == "stopped" and d.command is not None])
    assert len(sent) > 5
    assert not sent.any()
    assert decisions[-1].command is None
    assert abs(truths[-1].vx) < 0.01


def test_a_stop_keeps_a_car_on_its_curve_and_survives_nonsense():
    stopping, blind = stopping_for(sim.BASES["ackermann"].settings()), np.full(4, math.nan)
    assert stopping.command(blind, np.array([-1.0, 0.3]), 0.01).tolist() == [0, 0.3]
    for nonsense in (math.nan, math.inf):
        assert stopping.command(blind, np.array([nonsense, nonsense]), 0.01).tolist() == [0, 0]


def miswired(change):
    """Return a loop without an IMU or a pose, whose wheel speeds pass through `change`."""
    loop = loop_for(topics__pose="")
    observe = loop.observe

    def spoilt(message):
        if isinstance(message, Joints):
            observe(replace(message, position=None, velocity=change(np.array(message.velocity))))
        elif isinstance(message, Twist):
            observe(message)

    loop.observe = spoilt
    return loop


each_miswiring = pytest.mark.parametrize(
    "change",
    [np.negative, lambda speeds: speeds * (1, -1), lambda speeds: 0 * speeds],
    ids=["both_reversed", "one_reversed", "dead"],
)


@each_miswiring
def test_a_request_to_stand_works_whatever_the_wheels_report(change):
    decisions, truths, _ = steer(
        miswired(change), ROBOT, lambda now: Twist(now, 0.3 * (now < 1), 0), 3
    )
    assert not decisions[-1].command.any()
    assert abs(truths[-1].vx) + abs(truths[-1].yaw_rate) < 0.02


@pytest.mark.parametrize("change", [np.negative, lambda speeds: speeds * (1, -1)])
def test_wheels_that_turn_the_wrong_way_stop_it(change):
    decisions, truths, _ = steer(miswired(change), ROBOT, lambda now: Twist(now, 0.3, 0), 4)
    assert (decisions[-1].mode, decisions[-1].command) == ("stopped", None)
    assert "do not answer" in decisions[-1].reason
    assert max(abs(each.vx) for each in truths) < 0.55


def test_the_fallback_drives_when_the_solver_fails(monkeypatch):
    monkeypatch.setattr(Mpc, "command", lambda *_: None)
    decisions, truths, _ = steer(loop_for(), ROBOT, lambda now: Twist(now, 0.5, 0.0), 1.9)
    assert decisions[-1].mode == "degraded"
    assert truths[-1].vx == pytest.approx(0.4, abs=0.05)


def test_a_base_that_overshoots_keeps_the_limits_and_the_fence():
    robot = replace(ROBOT, firmware=sim.Firmware(gain=1.2, delay=0.2))
    fence = [-1, -3, 4, -3, 4, 3, -1, 3]
    loop = loop_for(robot, safety__max_speed=1.0, safety__fence=fence)
    decisions, truths, _ = steer(loop, robot, lambda now: Twist(now, 5.0, 0.0), 9)
    assert max(abs(d.command[0]) for d in decisions if d.command is not None) <= 1.0
    cruise = np.mean([each.vx for each in truths[100:160]])
    assert cruise == pytest.approx(1.0, abs=0.05)  # the command's limit alone gives 1.14
    assert 3.7 < max(each.x for each in truths) < 4.0


@pytest.mark.parametrize("interface", ["twist", "twist_stamped", "ackermann"])
def test_commands_survive_a_bag(interface, tmp_path):
    robot = sim.BASES["ackermann" if interface == "ackermann" else "twist_mecanum"]
    settings = robot.settings({"command.interface": interface, "topics.pose": ""})
    values = [0.5, -0.25, 0.125][: len(settings.command_order)]
    with BagWriter(tmp_path / "bag", settings) as bag:
        bag.write(Joints(1.0, settings.robot.wheel_names, velocity=[0] * 4))
        bag.write(Command(1.5, values))
    assert list(open_log(tmp_path / "bag", settings))[-1] == (1.5, Command(1.5, values))


def test_a_base_far_later_than_guessed_does_not_oscillate():
    robot = replace(ROBOT, firmware=sim.Firmware(gain=1.2, delay=0.25))
    _, truths, _ = steer(loop_for(robot), robot, lambda now: Twist(now, 0.6, 0.5), 4)
    assert [each.vx for each in truths[100:]] == pytest.approx([0.6] * 100, abs=0.06)


def test_a_car_takes_only_ackermann_commands():
    with pytest.raises(InputError, match="go together"):
        sim.BASES["ackermann"].settings({"command.interface": "twist"})


def test_learns_a_real_turtlebot_from_its_cmd_vel(data):
    robot = {"drive": "differential", "wheel_radius": 0.033, "wheel_separation": 0.16}
    robot |= {f"{side}_wheel_names": [f"wheel_{side}_joint"] for side in ("left", "right")}
    values = {f"robot.{key}": value for key, value in robot.items()}
    settings = settings_from(values | {"command.interface": "twist"}, "test")
    found = fit([open_log(data / "bags/turtlebot3_real", settings)], settings).bundle.manifest
    gain, turn_gain = (found.parameters[name] for name in ("command_gain", "command_turn_gain"))
    assert gain.identified
    assert turn_gain.identified
    assert gain.value == pytest.approx(1.0, abs=0.1)
    # Its firmware turns by the nominal separation, and the measured one is 0.179.
    assert turn_gain.value == pytest.approx(0.160 / 0.179, abs=0.1)


def test_a_table_with_commands_and_a_pose_gives_a_real_warthogs_drift(data, tmp_path):
    """On 36 s of it. `bench/real_logs/warthog.py` has the whole log, and the targets."""
    lines = (data / "warthog_drive.csv").read_text().splitlines()
    model = warthog.fitted(lines[:721], tmp_path)
    rows = np.genfromtxt(lines[:1] + lines[9601:], delimiter=",", names=True)
    position, heading = np.median(warthog.errors(model, rows), axis=0)
    # A lag model that is fitted to 480 s leaves 0.63 m and 0.21 rad.
    assert position < 0.42
    assert heading < 0.18


def test_a_model_that_ice_has_misled_cannot_swing_the_robot_to_and_fro():
    robot = sim.BASES["twist_skid_steer"]
    loop = Loop(robot.settings({"control.rate": 50.0, "adapt.enabled": False}))
    loop.impose({"command_ramp": 1.2, "command_lag": 0.22, "command_delay": 0.2})
    loop.arm()
    times = np.array([0.0, 3.0, 6.0])
    line = Trajectory(times, 0.5 * times, 0 * times, 0 * times)
    speeds = sim.drive(loop, robot, sim.Course(line, sim.Scene()), rate=loop.rate).true("vx")
    assert -0.3 < speeds.min() < 0.5 < speeds.max() < 1.0
