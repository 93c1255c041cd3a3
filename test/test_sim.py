"""The simulator is the reference for all else, so it is checked against mechanics done by hand."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ferro_learn_ros.core.messages import Imu, Joints, Pose, Trajectory
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.sim import (
    AMCL,
    COURSES,
    DEMO_ROBOT,
    ROBOTS,
    Caster,
    Course,
    Firmware,
    Friction,
    Hold,
    Lift,
    Patch,
    Payload,
    Push,
    Scene,
    Sensors,
    Simulation,
    Wall,
    drive,
    random_robot,
    wander,
)

G = 9.81
IDEAL = replace(DEMO_ROBOT, joint_damping=0.0, joint_friction=0.0)
every_robot = pytest.mark.parametrize("robot", ROBOTS.values(), ids=ROBOTS)


class VelocityReference:
    def __init__(self, torques):
        self.torques = torques

    def observe(self, message):
        pass

    def tick(self, now):
        return SimpleNamespace(command=self.torques)


def coast(robot, torque, seconds, sensors=None, seed=0, **scene):
    """Hold the torques, while the reference stays at the origin."""
    still = Trajectory(np.array([0.0, seconds]), np.zeros(2), np.zeros(2))
    controller = VelocityReference(np.broadcast_to(torque, len(robot.wheels)))
    return drive(controller, robot, Course(still, Scene(**scene)), sensors or Sensors(), seed=seed)


def acceleration(run, start, end):
    time = run.true("time")
    during = (time >= start) & (time <= end)
    return np.polyfit(time[during], run.true("vx")[during], 1)[0]


def moving_mass(robot):
    return robot.mass + len(robot.wheels) * robot.wheel_inertia / robot.wheel_radius**2


def sent(run, kind):
    return [message for _, message in run.messages if isinstance(message, kind)]


@every_robot
def test_torque_accelerates_mass_and_wheels_by_newtons_law(robot):
    robot, torque = replace(robot, joint_damping=0.0), robot.max_torque / 8
    force = len(robot.wheels) * (torque - robot.joint_friction) / robot.wheel_radius
    run = coast(robot, torque, 1.5)
    assert acceleration(run, 0.5, 1.5) == pytest.approx(force / moving_mass(robot), rel=0.02)


@every_robot
def test_the_wheels_carry_nearly_all_the_weight(robot):
    truth = Simulation(robot).truth()
    assert truth.mass == pytest.approx(robot.mass)
    assert truth.load.sum() == pytest.approx(robot.mass * G, rel=0.01)


def test_true_yaw_inertia_gives_the_angular_acceleration():
    robot = replace(ROBOTS["differential"], joint_damping=0.0, joint_friction=0.0)
    run = coast(robot, [-0.2, 0.2], 1.0, events=(Payload(0.0, 6.0),))
    gear = robot.wheel_separation / 2 / run.truth[-1].wheel_radius[0]
    inertia = run.truth[-1].yaw_inertia + 2 * robot.wheel_inertia * gear**2
    measured = np.polyfit(run.true("time")[30:], run.true("yaw_rate")[30:], 1)[0]
    assert measured == pytest.approx(2 * 0.2 * gear / inertia, rel=0.02)


def test_a_payload_slows_the_acceleration():
    run = coast(IDEAL, 1.0, 2.0, events=(Payload(1.0, 15.0),))
    ratio = acceleration(run, 0.3, 1.0) / acceleration(run, 1.3, 2.0)
    assert ratio == pytest.approx(1 + 15.0 / moving_mass(IDEAL), rel=0.02)
    assert run.truth[-1].mass == pytest.approx(45.0)


@every_robot
def test_spinning_wheels_pull_with_the_floors_friction(robot):
    torque = 0.35 * G * robot.mass * robot.wheel_radius / len(robot.wheels)
    run = coast(robot, torque, 1.2, events=(Friction(0.5, 0.2),))
    assert np.abs(run.true("slip")[:50]).max() < 0.03
    assert run.truth[-1].slip.min() > 0.15
    on_wheels = run.true("load")[70:].sum(axis=1).mean()  # a caster takes some of the weight
    assert on_wheels > 0.93 * robot.mass * G
    assert acceleration(run, 0.7, 1.2) == pytest.approx(0.2 * on_wheels / robot.mass, rel=0.01)


def test_a_patch_takes_the_grip_of_the_wheels_on_it():
    truth = coast(DEMO_ROBOT, 4.0, 0.3, patches=(Patch(0.0, 10.0, radius=10.0),)).truth[-1]
    assert truth.friction.tolist() == [0.2, 0.2, 0.8, 0.8]
    assert truth.slip[:2].min() > 0.3 > 0.1 > truth.slip[2:].max()


def test_a_robot_rolls_down_a_slope():
    expected = -IDEAL.mass * G * math.sin(0.1) / moving_mass(IDEAL)
    run = coast(IDEAL, 0.0, 1.0, slope=0.1)
    assert acceleration(run, 0.2, 1.0) == pytest.approx(expected, rel=0.02)


def test_drag_sets_the_top_speed():
    run = coast(replace(IDEAL, drag=60.0), 2.0, 3.0)
    assert run.truth[-1].vx == pytest.approx(math.sqrt(4 * 2.0 / 0.13 / 60.0), rel=0.01)


def test_a_motor_curve_caps_the_speed_but_not_the_reported_effort():
    run = coast(replace(IDEAL, no_load_speed=5.0), 4.0, 2.0)
    assert run.truth[-1].wheel_speed == pytest.approx(5.0, rel=0.01)
    assert sent(run, Joints)[-1].effort == pytest.approx(4.0, abs=0.2)


def test_a_push_gives_its_impulse():
    run = coast(IDEAL, 0.0, 1.0, events=(Push(0.2, 0.3, (60.0, 0.0)),))
    assert run.truth[-1].vx == pytest.approx(60.0 * 0.3 / moving_mass(IDEAL), rel=0.01)
    assert run.true("contact").sum() == 30


@every_robot
def test_a_wall_stops_the_robot(robot):
    run = coast(robot, robot.max_torque / 10, 3.0, walls=(Wall(x=0.8),))
    assert not run.truth[30].contact
    assert run.true("x").max() < 0.8 - robot.wheelbase / 2
    assert run.truth[-1].contact


def test_a_kerb_lifts_the_robot_onto_it():
    run = coast(DEMO_ROBOT, 3.0, 1.5, walls=(Wall(x=0.8, height=0.02),))
    assert run.truth[-1].x > 1.8
    assert max(imu.accel[2] for imu in sent(run, Imu)) > G + 3


def test_a_lifted_robot_spins_its_wheels_freely_and_is_put_back():
    run = coast(IDEAL, 0.05, 2.5, events=(Lift(0.0, 2.0),))
    first, last = run.truth[50], run.truth[150]
    assert not last.load.any()
    assert last.wheel_speed - first.wheel_speed == pytest.approx(0.05 / 0.03, rel=0.01)
    assert run.truth[-1].load.sum() == pytest.approx(IDEAL.mass * G, rel=0.05)


def test_a_held_robot_stays_on_the_floor_and_then_goes_on():
    run = coast(DEMO_ROBOT, 3.0, 1.5, events=(Hold(0.0, 1.0),))
    assert abs(run.truth[99].x) < 0.003
    assert run.truth[99].load.sum() == pytest.approx(DEMO_ROBOT.mass * G, rel=0.2)
    assert run.truth[-1].vx > 1.0


def test_a_rough_floor_shakes_the_imu():
    runs = [coast(DEMO_ROBOT, 1.0, 2.0, roughness=height) for height in (0.0, 0.001)]
    smooth, rough = (np.std([imu.accel[2] for imu in sent(run, Imu)[100:]]) for run in runs)
    assert rough > 5 * smooth


def test_sensors_agree_with_the_truth_in_a_turn():
    robot, exact = ROBOTS["differential"], Sensors(gyro_bias=0.0, accel_bias=0.0)
    run = coast(robot, [0.6, 0.7], 2.0, exact)
    imu, joints, pose, truth = sent(run, Imu), sent(run, Joints), sent(run, Pose), run.truth
    assert truth[-1].yaw_rate > 0.5  # to the left
    assert [m.gyro[2] for m in imu] == pytest.approx(run.true("yaw_rate"), abs=0.02)
    centripetal = (run.true("vx") * run.true("yaw_rate"))[100:].mean()
    expected = [acceleration(run, 1.0, 2.0), centripetal, G]
    assert np.mean([m.accel for m in imu[100:]], axis=0) == pytest.approx(expected, abs=0.15)
    assert joints[-1].velocity == pytest.approx(truth[-1].wheel_speed, abs=0.1)
    then = truth[round(pose[-1].time * 100) - 1]
    assert (pose[-1].x, pose[-1].y, pose[-1].yaw) == pytest.approx(
        (then.x, then.y, then.yaw), abs=0.012
    )


def test_sensors_keep_their_own_rates_lateness_bias_and_quantum():
    sensors = Sensors(joint_rate=30, imu_rate=200, encoder_counts=512, gyro_bias=0.05)
    run = coast(DEMO_ROBOT, 1.0, 2.0, sensors)
    assert [len(sent(run, kind)) for kind in (Joints, Imu, Pose)] == [60, 400, 39]
    assert [at - m.time for at, m in run.messages if isinstance(m, Pose)] == pytest.approx(
        [0.03] * 39
    )
    assert np.mean([m.gyro[2] for m in sent(run, Imu)]) == pytest.approx(run.gyro_bias, abs=0.001)
    counts = sent(run, Joints)[-1].position * 512 / math.tau
    assert counts == pytest.approx(counts.round())
    assert not sent(coast(DEMO_ROBOT, 0.0, 0.2, Sensors(pose_rate=0)), Pose)


def test_an_imu_off_centre_measures_the_turn_late_and_out_of_scale():
    flaws = {"imu_xyz": (0.2, -0.1, 0.0), "imu_delay": 0.04, "gyro_scale": 1.1}
    sensors = Sensors(gyro_bias=0.0, accel_bias=0.0, gyro_noise=0.0, accel_noise=0.0, **flaws)
    run = coast(ROBOTS["differential"], [-0.25, 0.25], 1.0, sensors)
    last, time, rate = sent(run, Imu)[-1], run.true("time"), run.true("yaw_rate")
    then, rising = np.interp(last.time - 0.04, time, rate), np.gradient(rate, time)[-5]
    assert last.gyro[2] == pytest.approx(1.1 * then)
    midway = then - 0.005 * rising  # an acceleration is the mean over a period
    specific_force = (1j * rising - midway**2) * (0.2 - 0.1j)
    assert last.accel[:2] == pytest.approx([specific_force.real, specific_force.imag], rel=0.03)


def test_a_localiser_jumps_away_and_back():
    sensors = Sensors(**{**AMCL, "position_noise": 0.0}, joint_rate=0, imu_rate=0)
    poses = Simulation(ROBOTS["differential"], sensors=sensors, seed=1).advance(30.0)
    errors = np.round([math.hypot(pose.x, pose.y) for pose in poses], 2)
    assert set(errors) == {0.0, 0.2}
    assert np.median(errors) == 0


def test_unequal_wheels_drive_in_a_circle():
    firmware = Firmware(gain=1.0, dead_band=0.0)
    robot = replace(ROBOTS["differential"], firmware=firmware, radius_scales=(0.99, 1.01))
    simulation = Simulation(robot)
    simulation.command([0.5, 0.0, 0.0])
    simulation.advance(3.0)
    assert simulation.truth().yaw_rate == pytest.approx(0.5 * 0.02 / 0.38, rel=0.05)


@pytest.mark.parametrize("caster", [Caster(), Caster(0.8, trail=0.02)])
def test_a_caster_bears_weight_by_the_law_of_the_lever(caster):
    robot = replace(ROBOTS["differential"], caster=caster, mass_xy=(-0.06, 0.0), tyre_width=0.03)
    truth = coast(robot, 0.0, 0.3, events=(Payload(0.0, 4.0, (-0.1, 0.05)),)).truth[-1]
    share = -truth.mass_xy[0] / (0.25 + caster.trail)
    assert truth.load.sum() == pytest.approx((1 - share) * 16.0 * G, rel=0.02)
    assert truth.mass_xy[1] == pytest.approx(4.0 * 0.05 / 16.0)


def test_stiction_holds_a_torque_that_would_keep_it_rolling():
    free, stuck = (coast(replace(DEMO_ROBOT, stiction=each), 0.3, 1.0) for each in (0.0, 0.6))
    assert stuck.truth[-1].vx < 0.1 * free.truth[-1].vx


def test_a_motor_takes_up_its_backlash_before_the_wheel_turns():
    run = coast(replace(IDEAL, backlash=0.1), 0.5, 0.5)
    rolled = run.truth[-1].x / run.truth[-1].wheel_radius
    assert sent(run, Joints)[-1].position - rolled == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_robot_stands_on_its_wheels_and_has_a_route_within_its_limits(seed):
    sample = random_robot(seed)
    robot, truth = sample.robot, Simulation(sample.robot).truth()
    assert sample == random_robot(seed) != random_robot(seed + 10)
    assert truth.mass == pytest.approx(robot.mass, rel=1e-5)
    assert 0.6 < truth.load.sum() / (robot.mass * G) < 1.01
    path, safety = wander(robot, 20.0, seed), robot.settings().safety
    speed = abs(np.gradient(path.x + 1j * path.y, path.time))
    assert speed[0] == speed[-1] == 0 < speed.max() < safety.max_speed
    assert abs(np.gradient(np.unwrap(path.yaw), path.time)).max() < safety.max_yaw_rate


def test_a_command_acts_after_its_delay_within_the_motors_limit():
    simulation = Simulation(DEMO_ROBOT, delay=0.02, start=100.0)
    simulation.command([99.0] * 4)
    joints = [m for m in simulation.advance(100.03) if isinstance(m, Joints)]
    assert [m.time for m in joints] == pytest.approx([100.01, 100.02, 100.03])
    assert [m.effort[0] for m in joints] == pytest.approx([0.0, 0.0, 14.0], abs=0.2)


@pytest.mark.parametrize("torques", [[0.0] * 3, [0.0, 0.0, 0.0, math.nan]])
def test_a_bad_command_is_refused(torques):
    with pytest.raises(ValueError, match="4 finite torques"):
        Simulation(DEMO_ROBOT).command(torques)


def test_a_seed_fixes_the_run():
    runs = [coast(DEMO_ROBOT, 1.0, 0.5, seed=seed, roughness=0.001) for seed in (1, 1, 2)]
    first, same, other = ([run.rms, *sent(run, Imu)[-1].accel] for run in runs)
    assert first == same
    assert all(np.not_equal(first, other))


def test_the_error_is_the_distance_from_the_reference():
    run = coast(IDEAL, 1.0, 2.0)
    end = 4 / 0.13 / moving_mass(IDEAL) * 2.0**2 / 2
    assert run.rms == pytest.approx(end / math.sqrt(5), rel=0.03)  # the RMS of a parabola


@every_robot
@pytest.mark.parametrize("name", COURSES)
def test_courses_go_from_rest_to_rest_within_the_limits(robot, name):
    course, safety = COURSES[name](robot), robot.settings().safety
    path = course.reference
    velocity = np.gradient(path.x + 1j * path.y, path.time)
    demand = np.abs(np.gradient(velocity, path.time))
    assert [path.x[0], path.y[0], path.yaw[0], *abs(velocity[[0, -1]])] == pytest.approx(
        [0] * 5, abs=1e-9
    )
    assert np.abs(velocity - abs(velocity) * np.exp(1j * path.yaw)).max() < 0.002  # no sidestep
    assert np.abs(velocity).max() < 0.9 * safety.max_speed
    assert np.abs(np.gradient(np.unwrap(path.yaw), path.time)).max() < 0.9 * safety.max_yaw_rate
    assert np.abs(np.gradient(demand, path.time)).max() < 8.0  # m/s³: no step in force
    at_the_limit = name in ("tight_ice", "stop_go_ice", "demo")
    assert demand.max() == pytest.approx(0.9 * 0.2 * G if at_the_limit else 0.8, rel=0.01)


def test_the_example_robot_file_describes_the_demo_robot():
    path = Path(__file__).parents[1] / "config" / "sim.yaml"
    assert load_settings(path) == DEMO_ROBOT.settings()
