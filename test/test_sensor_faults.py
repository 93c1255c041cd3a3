"""Real sensors, failing sensors and odometry, against MuJoCo, closed forms and real logs."""

import math
from dataclasses import replace

import numpy as np
import pytest
from loop_rig import Rig

from bench.estimation import drives
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.runtime import Imu, Joints, Loop, Pose, Twist
from ferro_learn_ros.sim import BASES, Hold, Scene, Sensors, Wall
from ferro_learn_ros.workflows.robot.replay import decisions

RADIUS, TRACK, NAMES = 0.1, 0.4, ("left", "right")
NO_POSE = Sensors(pose_rate=0)


def settings(names=NAMES, radius=RADIUS, track=TRACK, **robot):
    half = len(names) // 2
    wheels = {"left_wheel_names": names[:half], "right_wheel_names": names[half:]}
    sizes = {"wheel_radius": radius, "wheel_separation": track}
    return Settings(robot={"drive": "differential", **wheels, **sizes, **robot})


def watch(signals, seconds, noise=0.0, rate=50):
    """Observe `signals(t)`, which gives tread speeds, angular velocity and acceleration."""
    loop, rng, seen = Loop(settings()), np.random.default_rng(0), []
    for t in np.arange(0, seconds, 1 / rate):
        treads, gyro, accel = map(np.array, signals(t))
        accel = accel + rng.normal((0, 0, 9.81), 0.05 * noise)
        loop.observe(Imu(t, rng.normal(gyro, 0.004 * noise), accel))
        loop.observe(Joints(t, NAMES, velocity=treads / RADIUS))
        seen.append(loop.tick(t))
    return seen


def share(seen, regime, start=-math.inf, end=math.inf):
    return np.mean([each.regime == regime for each in seen if start < each.time < end])


def circle(now):
    return Twist(now, 0.5, 0.4)


def cruising(robot="differential", sensors=NO_POSE, scene=None):
    rig = Rig(robot, scene, sensors)
    rig.run(0.6)
    rig.loop.arm()
    rig.run(1.5, circle)
    return rig


def first_wheel(message, **values):
    return replace(message, **{k: [v, *getattr(message, k)[1:]] for k, v in values.items()})


def spike(message):
    return round(100 * message.time) % 5 == 0


FAILURES = {
    "imu silent": lambda *_: None,
    "imu frozen": lambda m, first: replace(first, time=m.time),
    "imu spiking": lambda m, _: replace(m, gyro=m.gyro + 8 * spike(m)),
    "wheel silent": lambda m, _: Joints(m.time, m.names[1:], m.position[1:], m.velocity[1:]),
    "wheel frozen": lambda m, f: first_wheel(m, position=f.position[0], velocity=f.velocity[0]),
    "wheel frozen at zero": lambda m, f: first_wheel(m, position=f.position[0], velocity=0.0),
    "wheel spiking": lambda m, _: first_wheel(m, velocity=m.velocity[0] + 40 * spike(m)),
}


def failing(kind, damage):
    first = []

    def passes(message):
        if not isinstance(message, kind):
            return message
        first.append(message)
        return damage(message, first[0])

    return passes


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_sensor_is_isolated_bridged_and_taken_back(failure):
    kind, fault, *_ = failure.split()
    rig = cruising()
    sensor = "imu" if kind == "imu" else rig.loop.settings.robot.wheel_names[0]
    rig.passes = failing(Imu if kind == "imu" else Joints, FAILURES[failure])
    seen = rig.run(0.2, circle)
    assert (seen.faults, seen.mode) == ({sensor: fault}, "degraded")
    assert sensor in seen.reason
    last = rig.run(1.0, circle)
    assert last.parameters["wheel_separation"] == seen.parameters["wheel_separation"]
    rig.passes = lambda message: message
    last = rig.run(1.1, circle)
    assert (last.faults, last.mode) == ({}, "active")
    assert rig.true("vx")[-230:] == pytest.approx(0.5, abs=0.06)
    assert rig.true("yaw_rate")[-230:] == pytest.approx(0.4, abs=0.12)


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("twist_differential", "imu frozen"),
        ("twist_differential", "wheel frozen at zero"),
        ("twist_skid_steer", "wheel silent"),
        ("ackermann", "imu silent"),
    ],
)
def test_a_base_that_takes_velocity_carries_on_without_a_sensor(name, failure):
    kind, fault, *_ = failure.split()
    rig = cruising(BASES[name])
    rig.run(1.0, circle)  # It is slower to get up to speed.
    rig.passes = failing(Imu if kind == "imu" else Joints, FAILURES[failure])
    assert list(rig.run(0.2, circle).faults.values()) == [fault]
    assert rig.run(1.0, circle).mode == "degraded"
    assert rig.true("vx")[-120:] == pytest.approx(0.5, abs=0.06)
    assert rig.truth[-1].yaw_rate == pytest.approx(0.4, abs=0.15)  # it has not learned the base yet


@pytest.mark.parametrize("sensors", [Sensors(), NO_POSE], ids=["pose", "no_pose"])
def test_on_two_wheels_a_drifting_encoder_is_outvoted_by_the_pose_or_stops_it(sensors):
    def drifting(m, first):
        return first_wheel(m, velocity=m.velocity[0] * (1 - 0.2 * (m.time - first.time)))

    rig = cruising(sensors=sensors)
    rig.passes = failing(Joints, drifting)
    last = rig.run(4.0, circle)
    if sensors.pose_rate:
        assert last.faults == {"left_joint": "drifting"}
        assert rig.true("yaw_rate")[-400:].mean() == pytest.approx(0.4, abs=0.06)
    else:
        assert (last.mode, "drifts" in last.reason) == ("stopped", True)
        assert rig.speeds[-1] < 0.1


def test_a_skid_steer_carries_on_without_an_encoder_but_not_without_all():
    rig = cruising("skid_steer")
    rig.passes = failing(Joints, FAILURES["wheel frozen at zero"])
    assert rig.run(1.0, circle).mode == "degraded"
    assert rig.truth[-1].vx == pytest.approx(0.5, abs=0.06)
    rig.passes = failing(Joints, lambda m, first: replace(first, time=m.time))
    assert rig.run(2.5, circle).mode == "stopped"
    assert rig.speeds[-1] < 0.05


@pytest.mark.parametrize("moving", [True, False])
def test_encoders_that_all_read_zero_stop_the_robot(moving):
    rig = cruising() if moving else Rig(sensors=NO_POSE)
    rig.run(0.5, circle)
    rig.loop.arm()
    rig.passes = failing(Joints, lambda m, _: Joints(m.time, m.names, velocity=[0.0, 0.0]))
    assert rig.run(2.0, circle).mode == "stopped"
    assert rig.speeds.max() < 0.8
    assert rig.speeds[-1] < 0.1


def test_a_differential_drive_stops_when_an_encoder_and_the_imu_are_both_lost():
    rig = cruising()
    wheel = failing(Joints, FAILURES["wheel silent"])
    rig.passes = lambda message: None if isinstance(message, Imu) else wheel(message)
    assert rig.run(0.4, circle).mode == "stopped"


def test_a_drifting_gyro_is_distinguished_from_the_wheels():
    def signals(t):
        return (0.8, 0.8), (0, 0, 0.3 * (5 < t < 9)), (0, 0, 0)

    seen = watch(signals, 12, noise=1)
    assert [seen[50 * t].faults for t in (4, 7, 11)] == [{}, {"imu": "drifting"}, {}]
    assert abs(seen[-1].odometry.yaw) < 0.4  # The gyro alone turned by 1.2 rad.


def test_an_encoder_that_reads_low_is_outvoted():
    rig = Rig("skid_steer", sensors=Sensors())
    rig.loop.arm()
    rig.run(1.5, lambda now: Twist(now, 0.8, 0.0))
    rig.passes = failing(Joints, lambda m, _: first_wheel(m, velocity=0.5 * m.velocity[0]))
    last = rig.run(3.0, lambda now: Twist(now, 0.8, 0.0))
    assert last.faults == {rig.loop.settings.robot.wheel_names[0]: "drifting"}


def test_noise_free_and_coarse_signals_are_healthy():
    def steps(t):
        left, right = [(0, 0), (0.5, 0.5), (0, 0.4), (-0.2, 0.2), (0, 0)][int(t)]
        return (left, right), (0, 0, (right - left) / TRACK), (0, 0, 0)

    def coarse(t):  # One count is 0.5 m/s, and the wheels turn at 0.15.
        counts = math.floor(15 * t + 0.3) - math.floor(15 * t)
        return (0.5 * counts,) * 2, (0, 0, 0), (0, 0, 0)

    assert not any(each.faults for each in watch(steps, 5))
    assert not any(each.faults for each in watch(coarse, 6, noise=1))


def test_slow_wheel_data_do_not_stop_the_robot_but_their_loss_does():
    rig = Rig(sensors=Sensors(joint_rate=10), overrides={"safety.sensor_timeout": 0.05})
    rig.run(0.5)
    rig.loop.arm()
    assert rig.run(1.0, circle).mode == "active"
    rig.passes = failing(Joints, lambda *_: None)
    assert rig.run(0.35, circle).mode == "stopped"


@pytest.mark.parametrize("tread", [0.0, 0.3])
def test_a_carried_robot_is_airborne_and_is_not_learned_from(tread):
    def signals(t):
        lift = 3 * math.sin(math.tau * (t - 2)) * (2 < t < 3)
        lower = -3 * math.sin(math.tau * (t - 11)) * (11 < t < 12)
        held, step = 2.2 < t < 11.5, math.sin(1.8 * math.tau * t)
        gyro = held * np.array([0.3 * math.sin(3 * t), 0.25 * math.cos(2 * t), 0.5])
        spin = held * tread
        return (0.5 * spin, 1.5 * spin), gyro, (held * step, 0, lift + lower + held * 0.8 * step)

    seen = watch(signals, 19, noise=1)
    assert share(seen, "airborne", 2.3, 11.5) > 0.95
    assert share(seen, "grip", 17.5) == 1
    assert not seen[-1].parameters["wheel_separation"].identified
    assert seen[-1].parameters["gyro_bias"].value == pytest.approx(0, abs=0.002)
    assert not any(each.faults for each in seen)


def test_a_robot_that_is_carried_off_gently_on_turning_wheels_is_not_learned_from():
    def signals(t):
        held = t > 6
        sway = 0.1 * held * math.sin(3 * t), 0.1 * held * math.cos(2 * t)
        return (0.05, 0.25), (*sway, 0.35 if held else 0.2 / TRACK), (0, 0.075 * (not held), 0)

    found = watch(signals, 14, noise=1)[-1].parameters["wheel_separation"]
    assert (found.value, found.identified) == (pytest.approx(TRACK, rel=0.02), True)


@pytest.mark.parametrize("bias", [0.02, -0.15])
def test_a_parked_robot_finds_its_bias_and_holds_its_heading(bias):
    seen = watch(lambda _: ((0, 0), (0, 0, bias), (0, 0, 0)), 10, noise=1)
    found = seen[-1].parameters["gyro_bias"]
    assert (found.value, found.identified) == (pytest.approx(bias, abs=0.001), True)
    assert seen[-1].state.yaw == pytest.approx(seen[250].state.yaw, abs=0.003)


def test_odometry_ignores_a_localiser_that_jumps():
    rig = cruising(sensors=Sensors())
    rig.passes = failing(Pose, lambda m, _: replace(m, x=m.x + 5, yaw=m.yaw + 1))
    last, truth = rig.run(1.0, circle), rig.truth[-1]
    assert last.state.x > 4
    poses = np.array([(each.odometry.x, each.odometry.y) for each in rig.decisions])
    assert np.abs(np.diff(poses, axis=0)).max() < 0.01
    error = np.array([*poses[-1], last.odometry.yaw]) - (truth.x, truth.y, truth.yaw)
    assert np.abs(error).max() < 0.05
    assert error @ np.linalg.solve(last.odometry.covariance, error) < 11.3  # 99%


def test_odometry_stands_while_the_wheels_spin():
    rig = Rig(scene=Scene(friction=0.3, events=(Hold(1.0, 9.0),)), sensors=NO_POSE)
    rig.run(1.0)
    rig.passes = lambda m: replace(m, effort=None) if isinstance(m, Joints) else m
    for _ in range(300):
        rig.simulation.command(2.0 * (25 - rig.simulation.truth().wheel_speed).clip(0, 5))
        last = rig.run(0.01)
    assert last.wheels.speed.min() > 5
    assert (last.regime, last.odometry.x) == ("stuck", pytest.approx(0, abs=0.02))


@pytest.mark.parametrize("robot", ["differential", BASES["twist_differential"]])
def test_against_a_wall_it_stays_stuck_and_odometry_stands_until_it_backs_off(robot):
    rig = Rig(robot, Scene(walls=(Wall(0.6),)), NO_POSE)
    rig.run(0.6)
    rig.loop.arm()
    last = rig.run(3.5, lambda now: Twist(now, 0.4, 0.0))
    assert share(rig.decisions, "stuck", 2.5) == 1
    assert last.odometry.x == pytest.approx(rig.truth[-1].x, abs=0.025)
    last = rig.run(2.7, lambda now: Twist(now, -0.1, 0.0))  # A base first unwinds its own loops.
    assert (last.regime, rig.truth[-1].vx) == ("grip", pytest.approx(-0.1, abs=0.04))
    assert last.odometry.x == pytest.approx(rig.truth[-1].x, abs=0.04)


@pytest.mark.parametrize(
    ("bag", "unit", "separation"),
    [("turtlebot3_real", "m/s", 0.179), ("turtlebot3_gazebo", "rad/s", 0.160)],
)
def test_ordinary_driving_in_real_bags_grips(data, bag, unit, separation):
    robot = settings(
        ("wheel_left_joint", "wheel_right_joint"), 0.033, 0.16, joint_velocity_unit=unit
    )
    seen = [each for _, each in decisions(open_log(data / "bags" / bag, robot), Loop(robot))]
    found = seen[-1].parameters["wheel_separation"]
    assert abs(found.value - separation) < min(0.02 * separation, 2 * found.std)
    assert share(seen, "grip") > 0.97
    assert {fault for each in seen for fault in each.faults.values()} <= {"silent"}  # a true gap


def test_a_real_huskys_vibration_does_not_run_away_with_its_speed(data):
    drive = drives.borealtc(data, "asphalt/06")
    seen, (stamps, treads) = drive.replay(rate=7), drive.treads()
    speeds = np.interp([each.time for each in seen], stamps, treads.mean(axis=1))
    errors = np.hypot([each.state.vx for each in seen] - speeds, [each.state.vy for each in seen])
    assert np.sqrt(np.mean(errors**2)) < 0.2


def test_a_real_husky_that_digs_itself_in_is_stuck(data):
    seen = drives.borealtc(data, "snow/05").replay(rate=7)
    assert share(seen, "stuck", 4.7, 41.9) > 0.9
    assert share(seen, "stuck", 43) < 0.02  # one reading, just after an impact


def test_the_wait_for_the_first_readings_adds_nothing_to_the_odometrys_covariance():
    rig = Rig("differential")
    rig.passes = lambda message: message if message.time > 1.0 else None
    assert rig.run(2.0).odometry.covariance[0, 0] < 0.01**2
