"""Arming, stopping, the safety filter and bad input, in the loop itself."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_rig import Rig

from ferro_learn_ros.calibrate.dynamics import DynamicCalibration
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.safety.stopping import stopping_for
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.runtime import Command, Goal, Imu, Joints, Loop, Pose, Trajectory, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Payload, Scene, Sensors, Simulation
from ferro_learn_ros.sim.courses import eight

each_drive = pytest.mark.parametrize("robot", ["differential", "skid_steer"])
BOX = [-1.0, -1.0, 2.0, -1.0, 2.0, 1.0, -1.0, 1.0]


def cruise(now):
    return Twist(now, 1.0, 0.2)


def cruising(robot="differential", **options):
    rig = Rig(robot, **options)
    rig.loop.arm()
    assert rig.run(1.5, cruise).mode == "active"
    return rig


def assert_stopped(rig, reason):
    last = rig.decisions[-1]
    assert (last.mode, last.command) == ("stopped", None)
    assert reason in last.reason
    assert rig.speeds[-1] < 0.02
    assert not rig.commands[-1].any()


def test_it_only_observes_until_it_is_armed_and_has_readings_and_a_reference():
    rig = Rig()
    assert rig.run(0.2, cruise).mode == "shadow"
    rig = Rig()
    rig.loop.arm()
    assert "no reference" in rig.run(0.2).reason
    rig.passes = lambda _: None
    rig.run(1.0)
    assert "wheel" in rig.run(0.2, cruise).reason
    assert not rig.commands
    rig.passes = lambda message: message
    assert rig.run(0.2, cruise).mode == "active"


@each_drive
@pytest.mark.parametrize("friction", [0.15, 0.8])
def test_a_stop_brakes_within_the_promised_distance_and_stays(robot, friction):
    rig = cruising(robot, scene=Scene(friction=friction))
    start, speed = len(rig.truth), rig.speeds[-1]
    rig.loop.stop("asked to")
    rig.run(2.0, cruise)
    assert_stopped(rig, "asked to")
    assert rig.speeds[start:].sum() * 0.01 < speed**2 / (2 * 0.15 * 9.81) + 0.08
    rig.loop.arm()
    assert rig.run(0.1, cruise).mode == "active"


def test_light_wheels_and_late_readings_do_not_unsettle_the_brake():
    robot = replace(
        ROBOTS["skid_steer"], mass=100, guessed_mass=100, max_torque=30, wheel_inertia=0.01
    )
    rig = Rig(
        robot, Scene(friction=0.15), Sensors(joint_latency=0.02), {"robot.wheel_inertia": None}
    )
    rig.loop.arm()
    rig.run(2.0, lambda now: Twist(now, 1.2, 0.0))
    start, speed = rig.truth[-1].x, rig.speeds[-1]
    rig.loop.stop("asked to")
    rig.run(2.5)
    assert_stopped(rig, "asked to")
    assert rig.truth[-1].x - start < 1.5 * speed**2 / (2 * 0.15 * 9.81)


@pytest.mark.parametrize("degrees", [-4, 2])
def test_a_stopped_robot_is_held_on_a_slope(degrees):
    rig = cruising(scene=Scene(slope=math.radians(degrees)))
    rig.run(4)
    start = rig.truth[-1].x
    assert rig.run(4).mode == "stopped"
    assert rig.truth[-1].x == pytest.approx(start, abs=0.02)


@pytest.mark.parametrize("wiring", [np.negative, np.flip], ids=["reversed", "swapped"])
def test_motors_that_are_wired_wrongly_end_with_no_torque(wiring):
    rig = Rig(overrides={"safety.max_speed": 1.0})
    send = rig.simulation.command
    rig.simulation.command = lambda torques: send(wiring(torques))
    rig.loop.arm()
    last = rig.run(3, cruise)
    assert (last.mode, last.command) == ("stopped", None)
    assert "command.joints" in last.reason
    assert rig.speeds.max() < 3
    assert not rig.commands[-1].any()


def test_a_first_reading_that_comes_late_is_not_taken_for_a_failing_brake():
    stopping, none = stopping_for(ROBOTS["differential"].settings()), np.zeros(2)
    stopping.command(np.full(2, math.nan), none, 0.01)
    for dt in (0.2, 0.01, 0.01):
        assert (stopping.command(np.full(2, 12.0), none, dt) < 0).all()


def test_late_wheel_readings_still_brake_a_robot_that_is_heavier_than_its_model():
    scene = Scene(events=(Payload(0.0, 0.6 * ROBOTS["differential"].mass),))
    rig = cruising(scene=scene, sensors=Sensors(joint_latency=0.06))
    start = len(rig.truth)
    rig.loop.stop("asked to")
    rig.run(2.5)
    assert_stopped(rig, "asked to")
    assert rig.speeds[start:].sum() * 0.01 < 1.0 * 0.07 + 1.0**2 / (2 * 0.15 * 9.81)


@pytest.mark.parametrize(("degrees", "imu_latency"), [(-5, 0.03), (5, 0.0), (10, 0.0)])
def test_late_wheel_readings_on_a_slope_do_not_unsettle_the_speed(degrees, imu_latency):
    sensors = Sensors(imu_rate=50, pose_rate=0, joint_latency=0.09, imu_latency=imu_latency)
    rig = Rig("skid_steer", Scene(slope=math.radians(degrees)), sensors)
    rig.loop.arm()
    assert rig.run(3.5, lambda now: Twist(now, 0.6, 0.4)).mode == "active"
    estimated = [decision.state.vx for decision in rig.decisions[150:]]
    assert estimated == pytest.approx(rig.true("vx")[150:], abs=0.05)


@pytest.mark.parametrize("base", ["twist_differential", "twist_mecanum"])
def test_the_end_of_a_ramp_is_not_overshot(base):
    rig = Rig(BASES[base])
    rig.loop.arm()
    rig.run(3, lambda now: Twist(now, min(0.5 * now, 0.25), 0.0))
    assert 0.24 < rig.speeds.max() < 1.075 * 0.25


def test_the_brake_does_not_wait_for_a_slow_imu():
    rig, scene = Rig(BASES["six_wheels"]), Scene(slope=math.radians(-11))
    rig.simulation = Simulation(rig.robot, scene, Sensors(imu_rate=10), delay=0.03)
    rig.loop.arm()
    rig.run(5.0, lambda now: Twist(now, 0.2, -0.02))
    rig.loop.stop("asked to")
    rig.run(2.0)
    assert rig.speeds[-170:].max() < 0.03


def test_a_wheel_that_rattles_in_its_backlash_is_not_taken_for_a_failing_brake():
    robot = ROBOTS["differential"]
    stopping, torques = stopping_for(robot.settings()), np.zeros(2)
    for tread in [0.65, 1.05, 0.7, 1.0] * 10:
        torques = stopping.command(np.full(2, tread / robot.wheel_radius), torques, 0.01)
        assert (torques < 0).all()


def test_short_gaps_in_the_readings_do_not_let_it_roll_down_a_slope():
    rig = cruising(scene=Scene(slope=math.radians(-8)), sensors=Sensors(joint_latency=0.05))
    rig.passes = lambda message: None if message.time % 0.3 < 0.08 else message
    rig.loop.stop("asked to")
    rig.run(3)
    assert rig.speeds[-50:].max() < 0.03


@pytest.mark.parametrize("backlog", [0, 60], ids=["lost", "queued"])
@pytest.mark.parametrize("torque", [0.6, -3.0], ids=["speeding up", "reversing"])
def test_a_robot_that_kept_its_torque_while_the_link_was_down_is_braked_after(torque, backlog):
    rig = Rig(overrides={"safety.sensor_timeout": 1.0})
    rig.loop.arm()
    rig.run(1.0, lambda now: Twist(now, 0.5, 0.0))
    rig.loop.stop("asked to")
    rig.run(0.02)
    send, queue = rig.simulation.command, []
    send(np.full(2, torque))
    rig.simulation.command, rig.passes = lambda _: None, queue.append
    rig.run(1.2)
    assert rig.speeds[-1] > 1.0
    rig.simulation.command = send
    while backlog and queue:
        for reading in queue[:backlog]:
            rig.loop.observe(reading)
        del queue[:backlog]
        if queue:
            rig.run(0.01)
    rig.passes = lambda message: message
    rig.run(2.5)
    assert_stopped(rig, "asked to")


def test_lowering_the_speed_limit_is_no_fault():
    rig = cruising()
    rig.loop.reconfigure(rig.robot.settings({"safety.max_speed": 0.3}))
    assert rig.run(1.5, cruise).mode == "active"
    assert rig.speeds[-1] == pytest.approx(0.3, abs=0.02)


def test_a_stop_from_above_the_first_speed_limit_is_not_cut_short():
    rig = Rig(overrides={"safety.max_speed": 0.1, "safety.min_friction": 0.02})
    rig.loop.reconfigure(rig.robot.settings({"safety.max_speed": 3.0, "safety.min_friction": 0.02}))
    rig.loop.arm()
    rig.run(1.5, lambda now: Twist(now, 3.0, 0.0))
    rig.loop.stop("asked to")
    rig.run(7.0)
    assert_stopped(rig, "asked to")


def test_arming_again_does_not_resume_the_old_reference():
    rig = Rig()
    rig.go(Goal(0.0, 3.0, 0.0, 0.0), 0.5)
    rig.loop.stop()
    rig.loop.arm()
    assert "no reference" in rig.run(0.1).reason


def test_a_stale_velocity_command_stops_it_until_the_next():
    rig = cruising()
    assert rig.run(0.45).mode == "active"
    rig.run(1.5)
    assert_stopped(rig, "stale")
    assert rig.run(0.1, cruise).mode == "active"


def test_a_velocity_command_from_a_clock_that_runs_ahead_never_comes_due():
    rig = Rig()
    assert "stale" in rig.go(Twist(0.8, 1.0, 0.0), 0.6).reason
    assert not rig.commands


@each_drive
@pytest.mark.parametrize("lost", [Joints, object], ids=["wheels", "everything"])
def test_lost_readings_stop_it_for_good(robot, lost):
    rig = cruising(robot)
    rig.passes = lambda message: None if isinstance(message, lost) else message
    rig.run(3, cruise)
    assert_stopped(rig, "wheel")
    assert rig.true("vx").min() > -0.15
    rig.passes = lambda message: message
    assert rig.run(0.2, cruise).mode == "stopped"


@pytest.mark.parametrize(("times", "fastest_back", "left"), [(1.4, 0.1, 0.1), (4.0, 0.6, 0.6)])
def test_a_learned_mass_helps_a_blind_stop_but_cannot_drive_it_away(times, fastest_back, left):
    mass = ROBOTS["differential"].mass
    rig = Rig(scene=Scene(events=(Payload(0.0, 0.4 * mass),)), overrides={"robot.mass": mass})
    rig.loop = Loop(rig.loop.settings, adapt_inline=False)
    rig.loop.observe(Calibration(0.0, {"mass": Estimate(times * mass, 0.1, "kg", True)}))
    rig.loop.arm()
    rig.run(1.5, cruise)
    rig.passes = lambda _: None
    rig.run(2.5, cruise)
    assert rig.true("vx").min() > -fastest_back
    assert rig.speeds[-1] < left


def test_nan_readings_are_dropped_and_counted():
    rig = cruising()
    last = rig.run(0.3, lambda now: Imu(now + 1e-3, [0, 0, math.nan], [0, 0, 9.81]))
    assert (last.mode, last.dropped) == ("active", {"imu": 30})
    assert rig.speeds[-1] == pytest.approx(1.0, abs=0.02)


def test_time_that_jumps_back_disarms_and_keeps_what_was_learned():
    rig = cruising()
    after = rig.loop.tick(0.2)
    assert (after.mode, after.reason) == ("stopped", "time jumped back")
    assert after.parameters["mass"] == rig.decisions[-1].parameters["mass"]


def test_the_fallback_bridges_a_failing_solver_but_not_for_ever(monkeypatch):
    rig = cruising()
    with monkeypatch.context() as patch:
        patch.setattr(Mpc, "command", lambda *_: None)
        assert rig.run(1.0, cruise).mode == "degraded"
    assert (rig.true("vx")[-1], rig.true("yaw_rate")[-1]) == pytest.approx((1.0, 0.2), abs=0.05)
    assert rig.run(0.5, cruise).mode == "active"
    monkeypatch.setattr(Mpc, "command", lambda *_: None)
    rig.run(3.0, cruise)
    assert_stopped(rig, "did not recover")


def test_a_nan_in_the_model_never_becomes_a_torque():
    rig = cruising(overrides={"adapt.enabled": False})
    rig.loop.impose({"yaw_inertia": math.nan})
    rig.run(3.5, cruise)
    assert np.isfinite(rig.commands).all()
    assert_stopped(rig, "the solver failed")


def test_after_a_nan_in_the_calibration_it_drives_on_and_learns_again(monkeypatch):
    rig, segment = cruising(), DynamicCalibration.observation

    def poisoned(*arguments):
        valid = segment(*arguments)
        return valid and replace(valid, data=valid.data * math.nan)

    with monkeypatch.context() as patch:
        patch.setattr(DynamicCalibration, "observation", poisoned)
        assert not rig.run(0.2, cruise).parameters["mass"].identified
    last = rig.run(3, lambda now: Twist(now, 0.8 + 0.5 * math.sin(3 * now), 0.0))
    assert last.mode == "active"
    assert last.applied["mass"] == pytest.approx(rig.robot.mass, rel=0.06)


@each_drive
@pytest.mark.parametrize("friction", [0.15, 0.8])
def test_a_faulty_controller_breaks_no_limit(robot, friction, monkeypatch):
    limits = {"safety.fence": BOX, "safety.keep_out": [1.0, 0.5, 0.3], "safety.max_speed": 0.8}
    scene = Scene(friction=friction, events=(Payload(0.0, 0.25 * ROBOTS[robot].mass),))
    rig, rng = Rig(robot, scene, overrides=limits), np.random.default_rng(0)
    rig.loop.arm()
    for bias in (1.0, 1.0, 0.3, -1.0, -1.0, 1.0):
        torques = rig.robot.max_torque * np.clip(
            bias + rng.uniform(-0.6, 0.6, len(rig.robot.wheels)), -1, 1
        )
        monkeypatch.setattr(Mpc, "command", lambda *_, torques=torques: torques)
        rig.run(1.0, cruise)
    x, y = rig.true("x"), rig.true("y")
    assert 0.6 < rig.speeds.max() < 0.8 * 1.05
    assert np.abs(rig.true("yaw_rate")).max() < 1.15 * rig.loop.settings.safety.max_yaw_rate
    assert -1 < x.min() < x.max() < 2
    assert np.abs(y).max() < 1
    assert np.hypot(x - 1.0, y - 0.5).min() > 0.3


def test_a_remembered_separation_loosens_no_limit_without_a_gyro():
    limits = {"safety.max_yaw_rate": 0.8, "control.rate": 50.0}
    rig = Rig(sensors=Sensors(pose_rate=0.0, imu_rate=0.0), overrides=limits)
    rig.loop = Loop(rig.loop.settings, adapt_inline=False)
    recalled = Estimate(2 * rig.robot.wheel_separation, 0.01, "m", True)  # as for a terrain
    rig.loop.observe(Calibration(0.0, {"wheel_separation": recalled}))
    rig.loop.arm()
    rig.run(2.0, lambda now: Twist(now, 0.0, 5.0))
    assert 0.9 * 0.8 < rig.true("yaw_rate").max() < 1.1 * 0.8


def test_it_stops_at_a_fence_and_can_turn_round_and_leave():
    rig = Rig("skid_steer", overrides={"safety.fence": BOX})
    rig.go(Trajectory(None, [0.0, 5.0], [0.0, 0.0]), 5)
    assert 1.85 < rig.true("x").max() < 2.0
    rig.go(Goal(0.0, 0.8, 0.0, math.pi), 6)
    assert rig.truth[-1].x == pytest.approx(0.8, abs=0.03)


def test_the_filter_leaves_a_safe_course_alone():
    rig = Rig(overrides={"safety.fence": [-4.0, -4.0, 4.0, -4.0, 4.0, 4.0, -4.0, 4.0]})
    rig.go(eight(rig.robot), 6)
    assert rig.speeds.max() > 0.7
    assert not any(each.limited for each in rig.decisions)


def test_a_fence_holds_when_the_localiser_freezes_with_fresh_stamps():
    rig = Rig(overrides={"safety.fence": BOX})
    rig.run(0.5)
    rig.passes = lambda m: Pose(m.time, 0.0, 0.0, 0.0) if isinstance(m, Pose) else m
    rig.loop.arm()
    assert rig.run(1.0, lambda now: Twist(now, 0.0, 0.0)).mode == "active"  # It may, at rest.
    for _ in range(2):  # Arming again does not get it further.
        rig.loop.arm()
        decision = rig.run(2.5, lambda now: Twist(now, 1.0, 0.0))
        assert decision.mode != "active"
        assert "pose" in decision.reason
    assert 0.1 < rig.true("x").max() < 1.0


def test_a_fence_needs_a_current_pose():
    rig = cruising(overrides={"safety.fence": [5 * each for each in BOX]})
    rig.passes = lambda message: None if isinstance(message, Pose) else message
    rig.run(2, cruise)
    assert_stopped(rig, "pose")


@pytest.mark.parametrize(
    "fence",
    [
        [0, 0, 1, 0],
        [0, 0, 1, 0, 2, 0],
        [0, 0, 1, 0, 1, 1, 0, 0],
        [0, 0, 2, 0, 1, 0.5, 2, 2, 0, 2],
        [0, 0, 1, 1, 1, 0, 0, 1],
    ],
    ids=["short", "flat", "closed", "dented", "crossed"],
)
def test_a_fence_that_is_no_convex_polygon_is_refused(fence):
    with pytest.raises(InputError, match="fence"):
        ROBOTS["differential"].settings({"safety.fence": fence})


numbers = st.one_of(st.floats(), st.floats(-3, 3), st.floats(-90, 90), st.sampled_from([0.0, 1e7]))
arrays = st.one_of(
    *(st.lists(numbers, min_size=n, max_size=n) for n in (2, 3)), st.lists(numbers, max_size=4)
)
optional = st.none() | arrays
stamps = st.one_of(st.just(0.0), st.floats(-0.02, 0.02), numbers)
names = st.just(["left_joint", "right_joint"]) | st.lists(
    st.sampled_from(["left_joint", "x"]), max_size=3
)
messages = st.one_of(
    st.builds(Joints, stamps, names, optional, optional, optional),
    st.builds(Imu, stamps, arrays, arrays),
    st.builds(Imu, st.floats(-0.1, 0.1), st.just([0.0, 0.0, 0.1]), st.just([0.0, 0.0, 9.8])),
    st.builds(Pose, stamps, numbers, numbers, numbers),
    st.builds(Command, stamps, arrays),
    st.builds(Twist, stamps, numbers, numbers),
    st.builds(Goal, stamps, numbers, numbers, numbers),
    st.builds(Trajectory, optional, arrays, arrays, optional),
)
clock_steps = st.one_of(
    st.just(0.01), st.just(0.01), st.floats(-0.03, 0.03), st.floats(-1, 5), numbers
)


@pytest.fixture(scope="module", params=["differential", "twist_differential", "ackermann"])
def abused(request):
    """One loop takes every example, so that whatever an earlier one left behind is tried too."""
    robot = (ROBOTS | BASES)[request.param]
    fence = [] if request.param == "differential" else [100 * each for each in BOX]
    return Loop(robot.settings({"safety.fence": fence}))


def largest_command(settings):
    robot, safety = settings.robot, settings.safety
    return {
        "effort": robot.max_torque,
        "twist": [safety.max_speed, 0.0, safety.max_yaw_rate],
        "ackermann": [safety.max_speed, robot.max_steering_angle],
    }[settings.command.interface]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(script=st.lists(st.tuples(clock_steps, st.lists(messages, max_size=3)), max_size=12))
def test_no_messages_make_it_raise_or_send_a_bad_command(abused, script):
    now, wheels = 0.0, abused.settings.robot.wheel_names
    for step, sent in script:
        now = now + step if abs(now) < 1e9 else 0.0
        abused.arm()
        abused.observe(Twist(now, 0.5, 0.0))
        abused.observe(Joints(now - 0.005, wheels, None, [1.0] * len(wheels)))
        if abused.settings.safety.fence:
            abused.observe(Pose(now - 0.005, 0.0, 0.0, 0.0))
        for message in sent:
            if not isinstance(message, Trajectory):
                message = replace(message, time=now + message.time)  # noqa: PLW2901
            abused.observe(on_wheels(message, wheels))
        command = abused.tick(now).command
        limits = np.array(largest_command(abused.settings)) * (1 + 1e-9)
        assert command is None or np.all(np.abs(command) <= limits)


@pytest.mark.parametrize(("value", "std"), [(0.0, 0.0), (1e300, 1.0), (1.0, -1e300)])
def test_no_calibration_makes_it_raise(value, std):
    loop = Loop(BASES["twist_differential"].settings(), adapt_inline=False)
    absurd = dict.fromkeys(loop.tick(0.0).applied, Estimate(value, std, "", True))
    loop.observe(Calibration(0.0, absurd))
    loop.arm()
    for now in (0.01, 0.02, 0.03):
        loop.observe(Twist(now, 0.5, 0.0))
        loop.observe(Joints(now, loop.settings.robot.wheel_names, None, [1.0, 1.0]))
        assert np.all(np.abs(loop.tick(now).command) <= largest_command(loop.settings))


def on_wheels(message, wheels):
    if not isinstance(message, Joints):
        return message
    real = {"left_joint": wheels[0], "right_joint": wheels[-1]}
    return replace(message, names=[real.get(name, name) for name in message.names])
