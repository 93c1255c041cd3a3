"""Feedback-error learning: against a robot's known inverse dynamics, and in MuJoCo."""

import math

import numpy as np
import pytest
from loop_rig import Rig
from test_model_bundle import ROBOT

from ferro_learn_ros.control.feedforward import Feedforward
from ferro_learn_ros.control.mpc import Mpc
from ferro_learn_ros.control.pid import Pid
from ferro_learn_ros.control.reference.targets import TIMES, Target
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.runtime import Twist
from ferro_learn_ros.sim import Lift, Scene
from ferro_learn_ros.templates.bases import base_of

SETTINGS = settings_from({**ROBOT, "robot.max_torque": 5.0, "command.interface": "effort"}, "test")
BASE, DT = base_of(SETTINGS.robot, "effort"), 0.02


def request(speed, acceleration=0.0):
    twists = np.outer(speed + acceleration * TIMES, [1, 0, 0])
    return Target(np.zeros_like(twists), twists, holds_pose=False)


def rolling(speed):
    return np.array([0, 0, 0, speed, 0, 0, 10 * speed, 10 * speed], dtype=float)


def test_the_feedback_teaches_the_inverse_of_a_robot_twice_as_heavy_as_stated():
    def needed(speed, acceleration):  # N·m on each wheel of 0.1 m: 20 kg, drag and dry friction
        return 0.05 * (20 * acceleration + 4 * speed + 3 * math.tanh(speed / 0.03))

    pid, speed, efforts = Pid(BASE), 0.0, []
    for time in np.arange(0, 90, DT):
        target = request(0.8 * math.sin(time), 0.8 * math.cos(time))
        torques = pid.command(DT, rolling(speed), target, SETTINGS)
        efforts.append(torques[0] - pid.feedforward(target)[3])
        pid.feedforward.learn(DT, rolling(speed), target, torques)
        speed += DT * (torques[0] - needed(speed, 0))
    assert np.std(efforts[-300:]) < 0.1 * np.std(efforts[:300])
    for unseen in ((0.5, 1.5), (-0.6, 0.0)):
        assert pid.feedforward(request(*unseen))[3:] == pytest.approx(
            [needed(*unseen)] * 2, abs=0.06
        )


def test_no_feedback_takes_the_feedforward_past_its_bounds():
    feedforward, target = Feedforward(BASE), request(1.0, 1.0)
    for torque in (1e9, math.nan, math.inf):
        for _ in range(20):
            feedforward.learn(0.1, rolling(1.0), target, np.full(2, torque))
    # 10 kg on two wheels of 0.1 m, at 4 + 3 + 8 m/s²
    assert feedforward(target)[3:] == pytest.approx([0.5 * 15] * 2)


def test_nothing_is_learned_while_catching_up():
    feedforward = Feedforward(BASE)
    feedforward.learn(0.1, rolling(0.2), request(1.0), np.full(2, 4.0))
    assert not feedforward.weights.any()


def turning(now):
    return Twist(now, 0.0, 0.6)


def test_the_mpc_teaches_the_pid_to_take_over_in_a_skid_steers_turn(monkeypatch):
    dips = []
    for adapting in (True, False):
        rig = Rig("skid_steer", overrides={"adapt.enabled": adapting})
        rig.go(turning(0.0), 0.01)
        rig.run(5.0 if adapting else 1.0, turning)
        with monkeypatch.context() as patch:
            patch.setattr(Mpc, "command", lambda *_: None)
            assert rig.run(0.5, turning).mode == "degraded"
        dips.append(0.6 - rig.true("yaw_rate")[-50:].mean())
    assert abs(dips[0]) < 0.3 * dips[1]


def test_the_pid_drives_without_a_solver_and_learns_nothing_in_the_air(monkeypatch):
    monkeypatch.setattr(Mpc, "__init__", None)
    updates = []
    monkeypatch.setattr(Feedforward, "learn", lambda *_: updates.append(len(rig.decisions)))
    rig = Rig(scene=Scene(events=(Lift(1.5, 1.0),)), overrides={"control.controller": "pid"})
    rig.loop.arm()
    assert rig.run(1.4, lambda now: Twist(now, 0.4, 0.0)).mode == "active"
    assert rig.speeds[-1] == pytest.approx(0.4, abs=0.02)
    rig.run(1.0, lambda now: Twist(now, 0.4, 0.0))
    assert any(each.regime == "airborne" for each in rig.decisions)
    assert {rig.decisions[tick].regime for tick in updates} == {"grip"}
