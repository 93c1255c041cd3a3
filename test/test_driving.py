"""The loop driving MuJoCo robots, with each kind of reference."""

import math
from dataclasses import replace

import numpy as np
import pytest
from loop_rig import Rig

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.runtime import Goal, Joints, Loop, Pose, Trajectory, Twist
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.sim import COURSES, ROBOTS, Patch, Scene, Sensors, drive

each_drive = pytest.mark.parametrize("robot", ["differential", "skid_steer"])


def course_rms(robot, course, seconds, sensors=None, **overrides):
    loop = Loop(ROBOTS[robot].settings(overrides))
    loop.arm()
    course, sensors = COURSES[course](ROBOTS[robot]), sensors or Sensors()
    return drive(
        loop, ROBOTS[robot], course, sensors, seed=50, rate=loop.rate, duration=seconds
    ).rms


@pytest.mark.parametrize(
    ("robot", "course", "limit"),
    [
        ("differential", "payload", 0.006),
        ("skid_steer", "ice", 0.01),
        ("small_skid_steer", "rough", 0.02),
    ],
)
def test_it_tracks_a_trajectory_from_the_robot_file_alone(robot, course, limit):
    assert course_rms(robot, course, 10) < limit


def test_adaptation_pays_at_the_limit_of_grip():
    fixed = course_rms("skid_steer", "tight_ice", 8, **{"adapt.enabled": False})
    assert course_rms("skid_steer", "tight_ice", 8) < min(0.03, fixed / 2)


def test_a_skid_steer_keeps_its_course_without_a_pose():
    assert course_rms("skid_steer", "ice", 12, Sensors(pose_rate=0), **{"topics.pose": ""}) < 0.08


def test_without_a_compiler_it_drives_at_50_hz_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    rig = Rig()
    assert (rig.loop.compiled, rig.loop.rate) == (False, 50)
    assert "interpreted" in caplog.text
    rig.go(Goal(0.0, 0.6, 0.0, 0.0), 3)
    assert rig.truth[-1].x == pytest.approx(0.6, abs=0.01)


@each_drive
def test_it_arrives_at_a_goal_pose(robot):
    rig = Rig(robot)
    rig.go(Goal(0.0, 0.8, 0.6, -2.0), 6)
    end = rig.truth[-1]
    assert (end.x, end.y, end.yaw) == pytest.approx((0.8, 0.6, -2.0), abs=0.015)


def test_it_follows_an_untimed_path_through_half_a_turn_without_a_spin():
    angles = np.linspace(0, 1.5 * math.pi, 60)
    rig = Rig(overrides={"control.cruise_speed": 0.8})
    rig.go(Trajectory(None, 0.7 * np.sin(angles), 0.7 - 0.7 * np.cos(angles)), 6)
    assert np.hypot(rig.true("x"), rig.true("y") - 0.7) == pytest.approx(0.7, abs=0.02)
    assert np.unwrap(rig.true("yaw"))[-1] == pytest.approx(1.5 * math.pi, abs=0.1)
    assert rig.speeds.max() < 0.85


@each_drive
def test_it_holds_a_velocity_command_from_ice_onto_dry_ground(robot):
    rig = Rig(robot, Scene(patches=(Patch(0.0, 0.0, 1.0),)))
    rig.loop.arm()
    rig.run(4.5, lambda now: Twist(now, 0.7, 0.6))
    assert rig.true("vx")[-50:].mean() == pytest.approx(0.7, rel=0.03)
    assert rig.true("yaw_rate")[-50:].mean() == pytest.approx(0.6, rel=0.06)


def test_it_catches_up_with_a_trajectory_that_starts_elsewhere():
    times = np.linspace(0, 8, 17)
    rig = Rig()
    rig.run(0.1)
    rig.go(Trajectory(times, 0.5 * times - 1, np.full(17, 1.0), np.zeros(17)), 5.9)
    assert (rig.truth[-1].x, rig.truth[-1].y) == pytest.approx((2.0, 1.0), abs=0.02)


def test_perfect_sensors_do_not_freeze_the_solver():
    loop = Loop(ROBOTS["differential"].settings())
    loop.arm()
    loop.observe(Pose(0.0, 0.0, 0.0, 0.0))
    loop.tick(0.0)
    loop.observe(Trajectory([0.0], [1.0], [0.0], [math.pi / 2]))
    for now in np.arange(1, 20) / 100:
        loop.observe(Joints(now, ["left_joint", "right_joint"], velocity=[0.0, 0.0]))
        decision = loop.tick(now)
    assert np.abs(decision.command).max() > 0.1


def test_a_localiser_whose_clock_runs_ahead_does_not_disturb_it():
    rig = Rig(sensors=Sensors(pose_latency=0.0))
    rig.passes = lambda m: replace(m, time=m.time + 0.08) if isinstance(m, Pose) else m
    times = np.linspace(0, 3, 31)
    rig.go(Trajectory(times, 1.6 * (times / 2.5) ** 2, 0 * times), 2.5)
    assert rig.truth[-1].x == pytest.approx(1.6, abs=0.01)


def test_without_a_pose_the_robot_stands_where_its_first_trajectory_starts():
    rig = Rig(sensors=Sensors(pose_rate=0), overrides={"topics.pose": ""})
    state = rig.go(Trajectory([0.0, 2.0], [5.0, 5.0], [3.0, 3.5], [math.pi / 2] * 2), 3).state
    assert (state.x, state.y) == pytest.approx((5.0, 3.5), abs=0.01)
    assert rig.truth[-1].x == pytest.approx(0.5, abs=0.02)


def test_commands_come_in_the_order_of_command_joints():
    commands = []
    for order in (["left_joint", "right_joint"], ["right_joint", "left_joint"]):
        rig = Rig(overrides={"command.joints": order})
        rig.run(0.2)
        commands.append(rig.go(Twist(rig.now, 0.0, 1.0), 0.01).command)
    assert commands[0][0] < 0 < commands[0][1]
    assert list(commands[1]) == list(commands[0][::-1])


def test_the_same_messages_give_the_same_decisions_with_adaptation_inline_or_apart():
    robot = ROBOTS["differential"]
    inline, apart = Loop(robot.settings()), Loop(robot.settings(), adapt_inline=False)
    inline.arm()
    run = drive(inline, robot, COURSES["stop_go_ice"](robot), duration=3)
    again, adapter, messages = Loop(robot.settings()), Adapter(robot.settings()), list(run.messages)
    again.arm()
    for decision in run.decisions:
        while messages and messages[0][0] <= decision.time:
            message = messages.pop(0)[1]
            again.observe(message)
            apart.observe(message)
        assert np.array_equal(again.tick(decision.time).command, decision.command)
        apart.observe(adapter.update(apart.drain_samples()))
        watched = apart.tick(decision.time)
    assert watched.parameters["mass"].value == pytest.approx(
        decision.parameters["mass"].value, rel=0.01
    )


def test_what_was_learned_does_not_drift_while_it_weaves_or_is_parked():
    rig = Rig(sensors=Sensors(joint_rate=25, imu_rate=25), overrides={"control.rate": 25})
    rig.loop.arm()
    rig.run(30, lambda t: Twist(t, 0.7 + 0.6 * math.sin(1.1 * t), 1.2 * math.sin(0.7 * t)))
    before = rig.run(3).applied
    assert before["mass"] == pytest.approx(rig.robot.mass, rel=0.04)
    assert rig.run(25).applied == pytest.approx(before, rel=5e-4)


def test_only_live_settings_change_while_it_runs():
    rig = Rig()
    rig.loop.reconfigure(rig.robot.settings({"safety.max_speed": 0.3}))
    with pytest.raises(InputError, match=r"robot\.mass cannot change"):
        rig.loop.reconfigure(rig.robot.settings({"robot.mass": 99.0}))
    rig.loop.arm()
    rig.run(1.5, lambda now: Twist(now, 1.0, 0.0))
    assert rig.speeds[-1] == pytest.approx(0.3, abs=0.01)
