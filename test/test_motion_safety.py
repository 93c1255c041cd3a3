"""No runaway, no lunge and no blind driving, against the truth of MuJoCo robots."""

import math
from dataclasses import replace

import numpy as np
import pytest
from loop_rig import Rig

from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import HorizonStart, TimedPoses
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.runtime import (
    Command,
    Costmap,
    Goal,
    Pose,
    RunSkill,
    SpeedLimit,
    Trajectory,
    Twist,
)
from ferro_learn_ros.runtime.checks.hold_check import HoldCheck, Tracking
from ferro_learn_ros.sim import (
    AMCL,
    BASES,
    ROBOTS,
    Firmware,
    Hold,
    Scene,
    Sensors,
    Simulation,
    Wall,
)
from ferro_learn_ros.templates.drives import drive_of

BASE = BASES["twist_differential"]
SQUARE = [-3.0, -3.0, 3.0, -3.0, 3.0, 3.0, -3.0, 3.0]
ORIGIN = STILL = np.zeros(3)


def line(length=10.0, start=0.0):
    x = np.arange(start, length + 0.01, 0.05)
    return Trajectory(None, x, 0 * x)


def rig_for(robot="differential", scene=None, sensors=None, delay=None, **settings):
    keys = {key.replace("__", "."): value for key, value in settings.items()}
    rig = Rig(robot, scene, sensors, keys)
    if delay:
        rig.simulation = Simulation(rig.robot, scene or Scene(), sensors or Sensors(), delay=delay)
    rig.loop.arm()
    return rig


def steady(speed):
    return lambda now: Twist(now, speed, 0.0)


def with_poses(rig, change):
    rig.passes = lambda message: change(message) if isinstance(message, Pose) else message


def hardest_acceleration(rig):
    return np.diff(rig.true("vx")[::10]).max() / 0.1


# A stop is a hold.


@pytest.mark.parametrize(("robot", "degrees"), [("differential", 15), ("skid_steer", -15)])
def test_an_emergency_stop_holds_on_a_ramp_until_another_publisher_commands(robot, degrees):
    rig = rig_for(robot, Scene(slope=math.radians(degrees)))
    rig.run(1.5, steady(0.3))
    rig.loop.stop("emergency stop")
    start = rig.truth[-1].x
    last = rig.run(5.0)
    assert (last.armed, last.reason) == (False, "emergency stop")
    assert abs(rig.truth[-1].x - start) < 0.12  # Locked tyres creep by 1 cm/s.
    assert rig.speeds[-400:].max() < 0.03
    rig.loop.observe(Command(rig.now, 0 * last.command))
    rig.run(0.8)
    assert all(each.command is None for each in rig.decisions[-80:])


def test_it_never_holds_in_shadow():
    rig = Rig(scene=Scene(slope=0.1))
    rig.run(0.5)
    assert not rig.commands


def test_a_blind_stop_holds_the_last_known_slope_and_then_ends():
    rig = rig_for("skid_steer", Scene(slope=-0.052))
    rig.run(2.0, steady(1.0))
    rig.passes, start = lambda _: None, rig.truth[-1].x
    rig.run(6.0, steady(1.0))
    assert rig.speeds[-1] < 0.05
    assert rig.truth[-1].x - start < 0.9
    assert rig.run(5.0).command is None


def test_a_zero_command_brakes_far_harder_than_the_least_friction_promises():
    rig = rig_for()
    rig.run(1.0, steady(1.0))
    start = rig.truth[-1].x
    assert rig.run(0.6, steady(0.0)).mode == "active"
    assert rig.truth[-1].x - start < 1 / (2 * 0.15 * 9.81) / 2
    assert rig.speeds[-1] < 0.02


def test_a_zero_command_reaches_a_velocity_base_in_the_same_tick():
    rig = rig_for(BASE)
    assert rig.run(1.0, steady(0.8)).command[0] > 0.5
    assert not rig.run(0.01, steady(0.0)).command.any()


# The governor.


@pytest.mark.parametrize("speed", [0.1, 0.5])
def test_a_robot_that_was_held_resumes_as_it_set_off(speed):
    rig = rig_for(scene=Scene(events=(Hold(1.0, 2.0),)), control__cruise_speed=speed)
    assert rig.go(line(), 4.2).mode == "active"
    assert rig.speeds[-1] == pytest.approx(speed, rel=0.05)
    assert rig.speeds.max() < 1.1 * speed
    assert hardest_acceleration(rig) < 1.1


def test_a_robot_that_rolls_away_after_a_hold_is_not_taken_to_spin_its_wheels():
    scene = Scene(slope=math.radians(-12), events=(Hold(1.72, 0.97),))
    rig = rig_for("skid_steer", scene, Sensors(imu_rate=20, pose_rate=0))
    rig.run(4.5, lambda now: Twist(now, 0.23, -0.4 * 0.23))
    assert rig.speeds[200:].max() < 1.15 * 0.23
    assert rig.decisions[-1].state.vx == pytest.approx(rig.truth[-1].vx, abs=0.03)


def test_a_stop_that_a_slow_imu_misses_still_cuts_a_bases_command():
    scene = Scene(slope=math.radians(-12), events=(Hold(2.2, 0.8),))
    rig = rig_for(BASE, scene, Sensors(imu_rate=20), delay=0.04, control__cruise_speed=0.31)
    assert rig.go(line(), 5.0).mode == "active"
    assert max(each.command[0] for each in rig.decisions[240:290]) < 0.1
    assert rig.speeds[220:].max() < 1.5 * 0.31  # The commands on their way still wind it up.


def test_a_brief_reversal_of_the_command_is_no_impact():
    rig = rig_for(BASE)
    rig.run(2.8, lambda now: Twist(now, -0.5 if 1.5 < now < 1.75 else 0.5, 0.0))
    assert min(each.command[0] for each in rig.decisions[190:]) > 0.2


def test_a_robot_that_drifts_as_its_reference_starts_has_not_been_stopped_dead():
    check = HoldCheck()
    for asked, made in [(0.015, 0.012)] * 5 + [(0.1, 0.0)] * 20:
        tracking = Tracking((asked, 0, 0), (made, 0, 0), made, True, True, 0.3)
        check.update(0.01, tracking, Regime.GRIP, blocked=False)
    assert (check.stalled, check.stopped_dead) == (True, False)


def test_a_bases_wheel_loops_do_not_wind_up_while_it_is_held():
    rig = rig_for(BASE, Scene(events=(Hold(2.0, 1.5),)), control__cruise_speed=0.3)
    rig.go(line(), 6.0)
    assert rig.speeds[-1] == pytest.approx(0.3, abs=0.03)
    assert rig.speeds.max() < 0.33


@pytest.mark.parametrize(("speed", "dead_band"), [(1.0, 0.05), (0.5, 0.09)])
def test_a_base_that_was_held_regains_any_commanded_speed(speed, dead_band):
    base = replace(BASE, firmware=replace(BASE.firmware, dead_band=dead_band))
    rig = rig_for(base, Scene(events=(Hold(3.0, 1.5),)))
    rig.run(7.5, steady(speed))
    assert rig.speeds[-1] == pytest.approx(speed, rel=0.1)


def test_a_late_trajectory_regains_its_schedule_gently():
    times = np.arange(0, 14, 0.1)
    along = np.where(times < 1, 0.25 * times**2, 0.5 * times - 0.25)
    rig = rig_for(scene=Scene(events=(Hold(1.5, 0.25),)), control__rate=50)
    rig.go(Trajectory(times, along, 0 * times), 13.0)
    lag = np.interp(rig.true("time"), times, along) - rig.true("x")
    assert lag.max() > 0.1
    assert abs(lag[-1]) < 0.01
    assert rig.speeds.max() < 0.55


def test_a_distant_trajectory_is_approached_at_its_own_speed():
    times, rig = np.arange(0, 30, 0.1), rig_for()
    rig.go(Trajectory(times, 0.2 * times, 5 + 0 * times), 3.0)
    assert 0.15 < rig.speeds[-1] <= rig.speeds.max() < 0.22
    assert rig.truth[-1].y > 0.1


def test_a_small_jump_of_the_localiser_causes_no_lunge():
    rig = rig_for()
    with_poses(rig, lambda p: replace(p, x=p.x - 0.5, y=p.y + 0.3) if p.time > 1 else p)
    assert rig.go(line(), 5.0).mode == "active"
    assert rig.speeds.max() < 0.55
    assert rig.truth[-1].y == pytest.approx(-0.3, abs=0.02)


def test_a_new_path_each_second_is_a_steady_cruise():
    def replan(now):
        return line(start=rig.decisions[-1].state.x) if round(100 * now) % 100 == 0 else None

    rig = rig_for(BASE)
    rig.go(line(), 0.5)
    rig.run(5.0, replan)
    assert rig.speeds[250:] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("reference", ["path", "twist"])
def test_a_base_does_not_surge_when_its_safety_scanner_lets_go(reference):
    rig = rig_for(replace(BASE, firmware=Firmware(gain=1.0, dead_band=0.0)))
    send = rig.simulation.command
    rig.simulation.command = lambda twist: send(twist * (0.3 if 2 < rig.now < 6 else 1.0))
    rig.loop.observe(line())
    assert rig.run(8.0, steady(0.5) if reference == "twist" else None).mode == "active"
    assert rig.speeds[500] < 0.25
    assert rig.speeds.max() < 0.55
    assert rig.speeds[-1] == pytest.approx(0.5, abs=0.03)


def test_a_speed_limit_and_a_new_cruise_speed_act_on_the_running_path():
    rig = rig_for()
    rig.go(line(), 1.0)
    rig.loop.observe(SpeedLimit(rig.now, 0.2))
    assert rig.run(1.0).state.vx == pytest.approx(0.2, abs=0.015)
    rig.loop.observe(SpeedLimit(rig.now))
    rig.loop.reconfigure(rig.robot.settings({"control.cruise_speed": 0.8}))
    assert rig.run(1.2).state.vx == pytest.approx(0.8, abs=0.03)
    assert np.abs(np.diff(rig.speeds[::10])).max() < 0.13


@pytest.mark.parametrize(
    ("robot", "friction"), [("skid_steer", 0.15), (BASE, 0.8)], ids=["ice", "base"]
)
def test_it_waits_before_an_obstacle_and_goes_on_when_that_clears(robot, friction):
    rig = rig_for(robot, Scene(friction=friction))
    rig.go(line(), 1.5)
    obstacle = rig.truth[-1].x + 0.8
    rig.loop.observe(Costmap(rig.now, [obstacle, obstacle], [0.1, 1.0], 0.05))
    assert "obstacle" in rig.run(2.5).reason
    front = rig.robot.wheelbase / 2 * (robot == "skid_steer") + rig.robot.wheel_radius
    assert obstacle - 0.5 < rig.true("x").max() + front < obstacle - 0.025
    rig.loop.observe(Costmap(rig.now, [obstacle], [1.0], 0.05))
    assert rig.run(1.2).state.vx > 0.4


def test_a_body_that_reaches_far_beyond_its_wheels_is_kept_clear():
    rig = rig_for(BASE)
    rig.go(line(), 1.5)
    obstacle = rig.truth[-1].x + 1.2
    body = [(0.7, 0.3), (0.7, -0.3), (-0.3, -0.3), (-0.3, 0.3)]
    rig.loop.observe(Costmap(rig.now, [obstacle], [0.28], 0.05, body))
    assert "obstacle" in rig.run(2.5).reason
    assert obstacle - 0.3 < rig.true("x").max() + 0.7 < obstacle - 0.025


def planned(robot, x, y, yaws=None):
    settings = (ROBOTS | BASES)[robot].settings()
    points, drive = np.column_stack([x, y]), drive_of(settings.robot)
    return routes.along_path(ORIGIN, STILL, points, yaws, drive, settings).motion.poses


def test_a_path_that_ends_near_its_start_is_driven_in_order():
    angles = np.linspace(0, math.tau, 130)
    lap = planned("differential", np.sin(angles) + 0.15, 1 - np.cos(angles))
    out = np.arange(0, 3, 0.05)
    lanes = planned("differential", np.r_[out, out[::-1]], np.repeat([-0.2, 0.1], 60))
    for poses in (lap, lanes):
        assert np.hypot(*np.diff(poses[:, :2], axis=0).T).sum() == pytest.approx(6.3, abs=0.25)


@pytest.mark.parametrize("last", [0.0, 2.0])
def test_mecanum_wheels_face_along_a_path_that_has_only_its_last_heading(last):
    x = -np.arange(0, 2, 0.05)
    poses = planned("mecanum", x, 0 * x, np.append(0 * x[1:], last))
    assert np.cos(poses[(poses[:, 0] < -0.1) & (poses[:, 0] > -1.9), 2]).max() < -0.99
    assert math.cos(poses[-1, 2] - last) == pytest.approx(1)


def test_a_car_keeps_to_its_corridor_reverses_or_refuses():
    corner = planned("ackermann", [0, 1.5, 1.5], [0, 0, 2])
    assert np.minimum(np.abs(corner[:, 1]), np.abs(corner[:, 0] - 1.5)).max() < 0.33
    behind = planned("ackermann", [0, -3], [0, 0])
    assert np.abs(behind[:, 1:]).max() < 1e-6
    with pytest.raises(InputError, match=r"turning radius of 0\.65"):
        planned("ackermann", [0, 2], [0, 0], np.array([0, math.pi]))


# Control checks itself.


def test_it_stops_pushing_on_a_wall_and_can_back_away():
    rig = rig_for("skid_steer", Scene(walls=(Wall(0.8),)))
    last = rig.run(8.5, steady(0.5))
    assert (last.mode, last.armed, last.command) == ("stopped", True, None)
    assert "blocked" in last.reason
    assert np.mean(rig.commands[300:550], axis=0).sum() / 0.13 < 60  # N
    assert rig.run(1.0, steady(-0.3)).state.vx == pytest.approx(-0.3, abs=0.03)


def test_a_blocked_base_is_passed_its_velocity_command_but_drops_a_path():
    rig = rig_for(BASE, control__rate=50)
    rig.simulation.command = lambda _: None  # Its motors are off.
    last = rig.run(6.5, steady(0.4))
    assert (last.mode, last.command.tolist()) == ("active", [0.4, 0, 0])
    assert "blocked" in rig.go(line(), 6.0).reason


@pytest.mark.parametrize(
    ("change", "fence"),
    [({"yaw": math.pi}, []), ({"yaw": math.pi}, SQUARE), ({"yaw": 1.0}, []), ({"x": -2.0}, [])],
)
def test_a_localiser_that_jumps_far_stops_it(change, fence):
    def jumped(pose):
        return replace(pose, **{key: getattr(pose, key) + by for key, by in change.items()})

    rig = rig_for(safety__fence=fence)
    with_poses(rig, lambda pose: jumped(pose) if pose.time > 1 else pose)
    last = rig.go(line(2.5), 2.0)
    assert (last.mode, last.armed) == ("stopped", False)
    assert "localiser" in last.reason
    assert -0.05 < rig.true("vx").min() < rig.true("vx").max() < 0.55


@pytest.mark.parametrize(
    ("delay", "sensors"), [(0.1, Sensors()), (0.01, Sensors(joint_rate=10, imu_rate=10))]
)
def test_a_delay_that_is_not_stated_and_slow_sensors_do_not_make_it_swing(delay, sensors):
    rig = rig_for(sensors=sensors, delay=delay)
    last = rig.go(line(), 4.0)
    assert last.mode == "active"
    assert rig.speeds.max() < 0.55
    assert rig.speeds[-150:] == pytest.approx(0.5, abs=0.03)
    if sensors == Sensors():
        assert last.parameters["command_delay"].identified
        assert last.applied["command_delay"] == pytest.approx(delay, abs=0.015)


def test_a_lasting_oscillation_is_a_fault():
    rig = rig_for()
    send = rig.simulation.command
    rig.simulation.command = lambda torques: send(torques + 1.2 * math.sin(12 * rig.now))
    rig.run(6.0, steady(0.5))
    assert any("oscillates" in each.reason and each.mode == "degraded" for each in rig.decisions)
    assert not rig.decisions[-1].armed
    assert "oscillates" in rig.decisions[-1].reason


def test_wheels_that_are_read_too_slowly_never_get_torque():
    rig = rig_for(sensors=Sensors(joint_rate=5))
    assert "7 Hz" in rig.run(1.5, steady(0.5)).reason
    assert not rig.commands


def test_late_ticks_slow_it_and_say_so():
    rig = rig_for()
    rig.go(line(), 1.0)
    for _ in range(45):
        for reading in rig.simulation.advance(rig.now + 1 / 15):
            rig.loop.observe(reading)
        rig.simulation.command((last := rig.loop.tick(rig.now)).command)
    assert (last.mode, last.reason[:14]) == ("degraded", "ticks are late")
    assert 0.1 < rig.simulation.truth().vx < 0.25
    assert abs(rig.simulation.truth().y) < 0.02


def test_a_clock_that_jumps_ahead_stops_it():
    rig = rig_for()
    rig.go(line(), 0.5)
    assert rig.loop.tick(rig.now + 30).reason == "time jumped ahead"


def test_braking_in_a_bend_on_ice_keeps_the_limit_on_the_yaw_rate():
    rig = rig_for(
        "small_skid_steer", Scene(friction=0.3), safety__max_yaw_rate=1.0, safety__max_speed=2.0
    )
    rig.run(4.0, lambda t: Twist(t, 2 * (-1) ** int(t / 1.5), -((-1) ** int(t / 1.1))))
    assert 0.7 < np.abs(rig.true("yaw_rate")).max() < 1.05


def test_a_base_that_is_faster_than_commanded_keeps_the_speed_limit():
    rig = rig_for(replace(BASE, firmware=Firmware(gain=1.3)), safety__max_speed=0.5)
    rig.run(4.0, steady(0.5))
    assert 0.47 < rig.speeds[-1] <= rig.speeds.max() < 0.525


# One authority at a time.


def test_a_path_waits_for_the_pose_that_is_configured():
    rig = rig_for(sensors=Sensors(pose_rate=0))
    last = rig.go(line(), 0.5)
    assert (last.mode, last.armed, rig.commands) == ("shadow", True, [])
    assert "pose" in last.reason
    assert rig.run(0.1, steady(0.3)).mode == "active"


def test_a_localiser_may_be_silent_at_rest_but_not_on_the_way():
    rig = rig_for(control__cruise_speed=1.0, control__rate=50)
    with_poses(rig, lambda pose: pose if pose.time < 0.3 else None)
    rig.run(4.0)
    assert rig.go(line(), 0.5).mode == "active"
    assert rig.run(1.0).mode == "degraded"
    assert rig.run(2.0).mode == "stopped"
    assert rig.truth[-1].x < 2.3


def test_an_empty_path_halts_it_and_it_stays_armed():
    rig = rig_for()
    rig.go(line(), 1.0)
    rig.loop.observe(Trajectory(None, [], [], None))
    last = rig.run(0.6)
    assert (last.mode, last.armed, last.dropped) == ("stopped", True, {})
    assert rig.speeds[-1] < 0.02


def test_a_goal_that_is_sent_during_an_emergency_stop_is_forgotten():
    rig = rig_for()
    rig.loop.stop("emergency stop")
    rig.loop.observe(Goal(0.0, 2.0, 0.0, 0.0))
    rig.run(0.3)
    rig.loop.arm()
    assert "no reference" in rig.run(0.3).reason


def test_it_does_not_drive_against_another_publisher():
    rig = rig_for(BASE)
    rig.go(line(), 1.0)
    last = rig.run(1.5, lambda now: Command(now, [0.1, 0.0, 0.0]))
    assert all(each.command is None for each in rig.decisions[-150:])
    assert last.armed
    assert "another publisher" in last.reason
    assert "no reference" in rig.run(1.0).reason


@pytest.mark.parametrize(
    "robot",
    [replace(ROBOTS["skid_steer"], joint_friction=0.8), BASES["twist_skid_steer"]],
    ids=["stiction", "dead_band"],
)
def test_it_arrives_rests_and_says_so(robot):
    rig = rig_for(robot)
    last = rig.go(Goal(0.0, 0.6, 0.3, -0.5), 11.0)
    assert (last.mode, last.arrived, last.reason) == ("active", True, "arrived")
    end, arrived = rig.truth[-1], [each.arrived for each in rig.decisions].index(True)
    assert math.hypot(end.x - 0.6, end.y - 0.3) < 0.052  # a tenth of its width
    assert end.yaw == pytest.approx(-0.5, abs=math.radians(2))
    assert np.ptp(rig.true("yaw")[arrived:]) < 0.005


def test_a_skill_arrives_too():
    last = rig_for().go(RunSkill(0.0, "step", amount=0.2), 2.5)
    assert (last.skill.state, last.mode, last.arrived) == ("succeeded", "active", True)


def test_a_goal_is_for_the_base_frame_wherever_that_lies():
    rig = rig_for(sensors=Sensors(pose_xy=(-0.1, 0.0)), robot__base_xy=[-0.1, 0.0])
    last, end = rig.go(Goal(0.0, 0.5, 0.0, math.pi / 2), 5.5), rig.truth[-1]
    assert (last.state.x, last.state.y) == pytest.approx((0.5, 0.0), abs=0.015)
    assert (end.x, end.y) == pytest.approx((0.5, 0.1), abs=0.015)


def test_a_localiser_like_amcl_causes_no_stop():
    rig = rig_for(sensors=Sensors(**AMCL | {"pose_jump": 0.0}))
    with_poses(rig, lambda pose: replace(pose, y=pose.y + 0.2 * (1.5 < pose.time < 3.5)))
    assert rig.go(line(3.5), 11.0).arrived
    assert {each.mode for each in rig.decisions[50:]} == {"active"}
    assert rig.speeds.max() < 0.55


def test_a_localiser_that_jumps_far_at_the_goal_does_not_send_it_off():
    rig = rig_for()
    assert rig.go(Goal(0.0, 0.3, 0.0, 0.0), 2.0).arrived
    with_poses(rig, lambda pose: replace(pose, x=pose.x - 3))
    assert rig.run(1.0).reason == "the localiser jumped"
    assert rig.truth[-1].x == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("robot", ["differential", BASE])
def test_replanning_does_not_keep_it_pushing_on_a_wall(robot):
    def replan(now):
        return Goal(now, 3.0 + now, 0.0, 0.0) if round(50 * now) % 50 == 1 else None

    rig = rig_for(robot, Scene(walls=(Wall(0.6),)), control__rate=50)
    rig.run(10.0, replan)
    assert np.mean([each.mode == "stopped" for each in rig.decisions[-100:]]) > 0.8


def test_a_skid_steer_whose_sides_are_swapped_ends_with_no_torque_though_it_drove_straight():
    rig = rig_for("skid_steer")
    send = rig.simulation.command
    rig.simulation.command = lambda torques: send(np.roll(torques, 2))
    rig.run(2.5, lambda now: Twist(now, 0.5, 0.6 * (now > 2)))
    rig.loop.stop()
    assert rig.run(2.0).command is None
    assert abs(rig.truth[-1].yaw_rate) < 0.1


def test_a_dense_and_noisy_path_is_driven_at_its_cruise_speed():
    x = np.arange(0, 2, 0.005)
    noise = np.random.default_rng(0).normal(0, 0.003, (2, len(x)))
    settings = ROBOTS["differential"].settings()
    points, drive = np.column_stack([x + noise[0], noise[1]]), drive_of(settings.robot)
    assert routes.along_path(ORIGIN, STILL, points, None, drive, settings).motion.times[-1] < 6


def test_a_trajectory_that_is_sent_again_and_again_arrives():
    def rest_of_it(now):
        left = times[min(int(times.searchsorted(now)), len(times) - 2) :]
        return Trajectory(left, 0.15 - 0.15 * np.cos(left * math.pi / 2), 0 * left, 0 * left)

    times = np.linspace(0, 2, 41)
    assert (
        rig_for()
        .run(3.5, lambda now: rest_of_it(now) if round(100 * now) % 10 == 1 else None)
        .arrived
    )


def turn_and_drive():
    """A small robot's way to a goal: 1 rad on the spot in 0.6 s, and then straight on."""
    turn = [[0, 0, yaw] for yaw in (0, 0.25, 0.5, 0.75, 1)]
    line = [[d * math.cos(1), d * math.sin(1), 1] for d in 0.02 * np.arange(1, 9)]
    times = [0, 0.2, 0.3, 0.4, 0.6, *(0.8 + 0.1 * np.arange(8))]
    return TimedPoses(np.array(times), np.array(turn + line))


def test_a_motion_keeps_its_place_in_a_turn_on_the_spot_and_its_heading_on_a_line():
    motion = turn_and_drive()
    assert not motion.at(np.linspace(0, 0.6, 16)).poses[:, :2].any()
    assert motion.at(np.linspace(0.6, 1.5, 16)).poses[:, 2] == pytest.approx(1.0)


def test_the_clock_does_not_wait_where_the_motion_brakes_harder_than_feedback_pulls():
    settings = BASE.settings({"robot.wheel_separation": 0.16})
    governor = Governor(turn_and_drive(), drive_of(settings.robot))
    governor.phase, short = 0.5, np.array([0.0, 0.0, 0.7])
    for now in np.arange(0, 1, 0.01):
        governor.target(HorizonStart(now, short, STILL, settings, 3.5))
    assert 0.6 < governor.phase < 0.8


def test_a_robot_that_starts_out_rolling_down_a_ramp_knows_its_speed():
    rig = rig_for(BASES["mecanum"], Scene(slope=math.radians(12)), Sensors(joint_rate=50))
    rig.loop.stop()
    last = rig.run(0.6)
    assert abs(rig.truth[-1].vx) > 0.6
    assert (last.regime, last.state.vx) == ("grip", pytest.approx(rig.truth[-1].vx, abs=0.05))
