"""What the loop learns and detects on MuJoCo robots, against the simulator's truth."""

from dataclasses import replace

import numpy as np
import pytest
from loop_rig import Rig

from ferro_learn_ros.core.messages import Calibration, Estimate
from ferro_learn_ros.runtime import Joints, Loop, Twist
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters
from ferro_learn_ros.sim import (
    BASES,
    COURSES,
    DEMO_ROBOT,
    ROBOTS,
    Friction,
    Hold,
    Lift,
    Patch,
    Payload,
    Push,
    Scene,
    Sensors,
    Wall,
    drive,
)
from ferro_learn_ros.sim.courses import ROUGH, eight, stop_and_go
from ferro_learn_ros.templates.bases import base_of

each_drive = pytest.mark.parametrize("robot", ["differential", "skid_steer"])


def dashes(robot, peak, seconds, **scene):
    rig = Rig(robot, Scene(**scene), seed=50)
    rig.go(stop_and_go(rig.robot, peak), seconds)
    return rig


def first_time(rig, regime):
    return next(each.time for each in rig.decisions if each.regime == regime)


@each_drive
def test_it_weighs_a_new_payload(robot):
    added = ROBOTS[robot].mass / 2
    rig = dashes(robot, 1.5, 8, events=(Payload(4.4, added),))
    before, after = rig.decisions[430], rig.decisions[-1]
    assert before.parameters["mass"].value == pytest.approx(rig.robot.mass, rel=0.05)
    assert after.parameters["mass"].value == pytest.approx(rig.robot.mass + added, rel=0.05)
    assert after.parameters["mass"].identified
    assert after.applied["mass"] == pytest.approx(after.parameters["mass"].value, rel=0.02)


def test_a_payload_that_lands_in_a_turn_is_not_taken_for_better_ground():
    loop = Loop(DEMO_ROBOT.settings())
    loop.arm()
    run = drive(loop, DEMO_ROBOT, COURSES["demo"](DEMO_ROBOT), seed=1, duration=10)
    found = run.decisions[-1].parameters
    assert (found["mass"].value, found["friction"].value) == pytest.approx((45, 0.8), rel=0.07)


def test_one_brisk_start_into_a_circle_weighs_the_robot():
    rig = Rig("skid_steer", seed=50)
    rig.loop.arm()
    mass = rig.run(3.5, lambda now: Twist(now, 1.0, 0.3) if now > 1 else None).parameters["mass"]
    assert mass.identified
    assert mass.value == pytest.approx(rig.robot.mass, rel=0.04)


def test_a_file_far_too_heavy_is_left_early_but_no_rough_mass_is_identified():
    true = DEMO_ROBOT.mass
    rig = Rig("skid_steer", overrides={"robot.mass": 3 * true}, seed=50)
    rig.go(stop_and_go(rig.robot, 1.0), 4)
    sure = [each for each in rig.decisions if each.parameters["mass"].identified]
    assert [each.parameters["mass"].value for each in sure] == pytest.approx(
        [true] * len(sure), rel=0.1
    )
    assert sure[0].applied["mass"] < 1.5 * true


def test_torque_proves_no_friction_while_the_mass_is_unknown():
    rig = Rig(overrides={"robot.mass": 4.0})  # a third of the truth
    rig.go(stop_and_go(rig.robot, 1.0), 3)
    proven = max(each.parameters["friction"].at_least or 0 for each in rig.decisions)
    assert 0.05 < proven < 0.13  # it has used 0.1


def test_without_effort_readings_its_own_commands_weigh_the_robot():
    rig = Rig(seed=50)
    rig.passes = lambda message: (
        replace(message, effort=None) if isinstance(message, Joints) else message
    )
    mass = rig.go(stop_and_go(rig.robot, 1.5), 4).parameters["mass"]
    assert mass.identified
    assert mass.value == pytest.approx(rig.robot.mass, rel=0.05)


@each_drive
def test_it_sees_ice_at_once_and_measures_it(robot):
    rig = dashes(robot, 3.0, 3.5, events=(Friction(1.4, 0.2),))
    onset = rig.true("time")[np.abs(rig.true("slip")).max(axis=1) > 0.1][0]
    assert 1.4 <= first_time(rig, "slip") <= onset + 0.05
    friction = rig.decisions[-1].parameters["friction"]
    assert friction.identified
    assert friction.value == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("robot", "seed"), [("differential", 101), ("small_skid_steer", 102)])
def test_a_brisk_stop_is_not_taken_for_an_obstacle(robot, seed):
    rig = Rig(robot, seed=seed)
    rig.go(stop_and_go(rig.robot, 5.1), 3.5)
    assert {each.regime for each in rig.decisions[5:]} <= {"grip", "slip"}
    speeds = np.array([each.state.vx for each in rig.decisions])
    assert np.abs(speeds - rig.true("vx")).max() < 0.2


def test_slip_is_detected_wheel_by_wheel():
    rig = dashes("skid_steer", 3.0, 1.6, patches=(Patch(0.0, 100.0, 100.0),))
    slipped = np.any([each.wheels.slipping for each in rig.decisions], axis=0)
    assert list(slipped) == [True, True, False, False]


@each_drive
def test_straight_driving_with_grip_identifies_nothing_that_it_does_not_show(robot):
    rig = dashes(robot, 2.0, 4)
    for name in ("friction", "yaw_inertia", "wheel_separation"):
        assert not any(each.parameters[name].identified for each in rig.decisions)
    assert 0.1 < rig.decisions[-1].parameters["friction"].at_least <= 0.8
    assert {each.regime for each in rig.decisions[5:]} == {"grip"}


def test_it_finds_a_wrong_nominal_separation_and_radius():
    rig = Rig(overrides={"robot.wheel_separation": 0.32, "robot.wheel_radius": 0.088}, seed=50)
    found = rig.go(eight(rig.robot), 8).parameters
    assert found["wheel_separation"].value == pytest.approx(0.38, rel=0.015)
    assert found["wheel_radius"].value == pytest.approx(rig.truth[-1].wheel_radius.mean(), rel=0.01)


def test_a_wheel_that_hangs_in_the_air_is_not_taken_for_ice():
    rig = Rig("skid_steer", Scene(roughness=ROUGH))
    rig.go(eight(rig.robot), 7)
    assert min(each.applied["friction"] for each in rig.decisions) > 0.5


@pytest.mark.parametrize(
    ("regime", "scene", "within"),
    [
        ("contact", {"events": (Push(2.0, 0.2, (-50.0, 0.0)),)}, 0.05),
        ("contact", {"events": (Push(2.0, 0.2, (0.0, 140.0)),)}, 0.05),
        ("contact", {"walls": (Wall(0.6),)}, 0.05),
        ("stuck", {"events": (Hold(1.5, 3.0),)}, 1.0),
        ("airborne", {"events": (Lift(2.0, 3.0),)}, 0.5),
    ],
)
def test_an_abnormal_regime_is_detected_in_time_and_is_not_learned_from(regime, scene, within):
    rig = dashes("differential", 0.8, 4, **scene)
    disturbed = rig.true("contact") | ~rig.true("load").any(axis=1)
    onset = rig.true("time")[disturbed][0]
    assert onset - 0.25 <= first_time(rig, regime) <= onset + within
    # From once the last valid segment is taken, until the hold-off after the regime ends.
    masses = np.array([each.parameters["mass"].value for each in rig.decisions])
    named = np.convolve([each.regime == regime for each in rig.decisions], np.ones(45))[
        : len(masses)
    ]
    during = masses[named > 0][10:]
    assert len(during) >= 35
    assert np.ptp(during) < 0.01 * rig.robot.mass
    last = rig.decisions[np.flatnonzero(named)[-1]].parameters["mass"]
    assert last.value == pytest.approx(rig.robot.mass, abs=2 * last.std)


def test_a_contact_has_the_direction_of_the_push():
    rig = dashes("differential", 0.8, 2.2, events=(Push(2.0, 0.2, (-50.0, 0.0)),))
    forward, sideways = next(each.contact for each in rig.decisions if each.regime == "contact")
    assert (forward, sideways) == pytest.approx((-50.0 / rig.robot.mass, 0.0), abs=1.2)


def test_an_estimate_is_applied_only_if_identified_within_bounds_and_gradually():
    rig = Rig()
    guess = rig.run(0.1).applied["mass"]

    def offer(value, identified, seconds):
        calibration = Calibration(rig.now, {"mass": Estimate(value, 0.1, "kg", identified)})
        return rig.run(seconds, lambda _: calibration).applied["mass"]

    assert offer(20.0, identified=False, seconds=0.2) == guess
    assert offer(np.nan, identified=True, seconds=0.2) == guess
    assert guess < offer(1e9, identified=True, seconds=0.05) < 1.2 * guess
    assert offer(1e9, identified=True, seconds=5) == pytest.approx(10 * guess)


def test_cruising_moves_no_parameter():
    rig = Rig(seed=50)
    rig.loop.arm()
    settled = rig.run(4, lambda now: Twist(now, 1.0, 0.0)).parameters["mass"]
    later = rig.run(10, lambda now: Twist(now, 1.0, 0.0)).parameters["mass"]
    assert later.value == pytest.approx(settled.value, rel=0.02)


def test_motors_that_weaken_with_speed_are_not_taken_for_mass():
    rig = Rig(replace(ROBOTS["differential"], no_load_speed=30.0), seed=50)
    found = rig.go(stop_and_go(rig.robot, 2.0), 5).parameters
    assert found["mass"].value == pytest.approx(rig.robot.mass, rel=0.05)
    assert found["torque_droop"].value == pytest.approx(1 / 30, rel=0.2)


def test_a_gyro_alone_makes_up_no_slope():
    rig = Rig(sensors=Sensors(accel_scale=0), overrides={"imu.gravity_removed": True}, seed=50)
    found = rig.go(stop_and_go(rig.robot, 1.0), 5).parameters
    assert found["mass"].value == pytest.approx(rig.robot.mass, rel=0.04)


def test_a_remembered_separation_stands_until_the_filter_has_its_own():
    rig = Rig(seed=50)
    saved = Calibration(0.0, {"wheel_separation": Estimate(0.41, 0.002, "m", identified=True)})
    before = rig.run(0.5, lambda _: saved)
    assert before.parameters["wheel_separation"] == saved.parameters["wheel_separation"]
    assert before.applied["wheel_separation"] == pytest.approx(0.41)
    rig.loop.arm()
    rig.run(3, lambda now: Twist(now, 0.3, 1.0))
    after = rig.run(0.2, lambda _: saved).parameters["wheel_separation"]
    assert after.value == pytest.approx(0.38, rel=0.02)


def test_a_yaw_inertia_that_driving_rules_out_is_left_before_another_is_identified():
    rig = Rig()
    rig.loop = Loop(rig.loop.settings, adapt_inline=False)
    nominal = rig.run(0.1).applied["yaw_inertia"]
    for value, std, applied in ((5, 1, 3), (2, 1, 1), (0.4, 0.1, 0.6)):
        rough = Estimate(value * nominal, std * nominal, "kg·m²", identified=False)
        rig.loop.observe(Calibration(rig.now, {"yaw_inertia": rough}))
        assert rig.run(0.5).applied["yaw_inertia"] == pytest.approx(applied * nominal)


def test_a_fits_standard_deviation_ends_with_its_version():
    base = base_of(BASES["twist_differential"].settings().robot, "twist")
    applied = AppliedParameters(base, {"command_delay": 0.01})
    assert applied.uncertainty("command_delay") == 0.01
    applied.take(*applied.fitted)
    assert applied.uncertainty("command_delay") == applied.estimates["command_delay"].std > 0.05


def test_the_jolt_of_meeting_ice_in_a_turn_does_not_delay_learning_its_friction():
    rig = Rig("skid_steer", Scene(events=(Friction(4.0, 0.15),)))
    rig.loop.arm()
    last = rig.run(5.2, lambda now: Twist(now, min(now, 1.2), min(now, 1.3)))
    assert last.parameters["friction"].value == pytest.approx(0.15, abs=0.08)
