"""Blocks, sequences, retracing and getting unstuck, against closed forms and MuJoCo."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from loop_rig import Rig

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.runtime import Goal, Pose, RunSkill, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Hold, Scene, Wall
from ferro_learn_ros.sim.traps import trap
from ferro_learn_ros.skills import library
from ferro_learn_ros.skills.interface import SkillContext
from ferro_learn_ros.skills.path_history import PathHistory
from ferro_learn_ros.templates.bases import base_of

STORED = Path(__file__).parent / "stored" / "sequence_1.yaml"
ALLOWED = {"control.unstuck_speed": 2.0}


def planned(name, robot="differential", folder=STORED.parent, **request):
    """The way that a skill plans from the origin."""
    settings = (ROBOTS | BASES)[robot].settings()
    base, still = base_of(settings.robot, settings.command.interface), np.zeros(3)
    moment = SkillContext(
        now=0.0, pose=still, twist=still, wheel_speeds=still, slip=still, regime=Regime.GRIP,
        located=True, path_history=PathHistory(0.2), base=base, model=base.system.values(),
        settings=settings,
    )  # fmt: skip
    run = library.find(name, folder).start(RunSkill(0.0, name, **request), moment)
    while run.planning:
        run.advance(moment)
    return run.way


def until(rig, done, seconds):
    end = rig.now + seconds
    while not done(decision := rig.run(0.01)):
        assert rig.now < end, decision.reason
    return decision


def finish(rig, name, **request):
    rig.loop.arm()
    rig.loop.observe(RunSkill(rig.now, name, **request))
    return until(rig, lambda decision: decision.skill.ended, 12).skill


def pose(rig):
    return np.array([rig.truth[-1].x, rig.truth[-1].y, rig.truth[-1].yaw])


@pytest.mark.parametrize(
    ("name", "robot", "request_", "end"),
    [
        ("step", "ackermann", {"amount": 0.4, "reverse": True}, (-0.4, 0, 0)),
        ("side_step", "mecanum", {"amount": 0.3}, (0, 0.3, 0)),
        ("arc", "differential", {"amount": -math.pi / 2}, (0.38, -0.38, -math.pi / 2)),
        ("arc", "differential", {"reverse": True}, (-0.38, 0.38, -math.pi / 2)),
        # The left wheel rolls a quarter of a circle about the right one.
        ("wheel_1", "twist_differential", {"amount": 7.0224}, (0.19, -0.19, -math.pi / 2)),
    ],
)
def test_a_block_ends_where_geometry_says(name, robot, request_, end):
    assert planned(name, robot, **request_)[-1] == pytest.approx(end, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "robot", "request_", "reason"),
    [
        ("side_step", "skid_steer", {}, "cannot roll sideways"),
        ("turn", "ackermann", {}, "no tighter than a radius of 0.65 m"),
        ("wheel_3", "differential", {}, "left_joint, right_joint"),
        ("step", "differential", {"amount": 1e6}, "Change its amount"),
        ("step", "differential", {"goal": (1, 0, 0)}, "takes no goal"),
        ("step", "differential", {"duration": 0.1}, "Give it longer"),
        ("retrace", "differential", {}, "no path to retrace"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(name, robot, request_, reason):
    with pytest.raises(InputError, match=reason):
        planned(name, robot, **request_)


@pytest.mark.parametrize(
    ("steps", "inner", "reason"),
    [
        ("[step, a]", "[step]", "names itself: a > a"),
        ("[b]", "[turn, a]", "names itself: a > b > a"),
        ("[b: {repeat: 11}]", "[step: {repeat: 10}]", "a.yaml, step 1: .* beyond 100 steps"),
        ("[step: {repeat: 1000000000000}]", "[step]", "beyond 100 steps"),
        ("[step: {amount: 99, repeat: 6}]", "[step]", "beyond 500 m"),
        ("[step, b]", "[turn, side_step]", "b.yaml, step 2: .* cannot roll sideways"),
        ("[stpe]", "[step]", "step 1: .* Did you mean 'step'"),
        ("[step: far]", "[step]", "amount is 'far'"),
        ("[step: {radius: 1}]", "[step]", "Only an arc"),
        ("[{step: 1, turn: 1}]", "[step]", "must name one skill"),
        ("[]", "[step]", "steps"),
        ("[b]", "[step: {goal: [1e308, 0, 0]}]", "goal"),
        pytest.param("[b]", f"[{'step, ' * 1000}]", "a.yaml: .* 4096 bytes", id="large"),
    ],
)
def test_a_bad_sequence_is_refused_with_its_place(tmp_path, steps, inner, reason):
    (tmp_path / "a.yaml").write_text(f"steps: {steps}")
    (tmp_path / "b.yaml").write_text(f"steps: {inner}")
    with pytest.raises(InputError, match=reason):
        planned("a", folder=tmp_path)


def test_a_sequence_plans_its_retracing_from_the_steps_before(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: [step: 1, turn, step: 1, retrace: 0.5, retrace]")
    assert planned("a", folder=tmp_path)[-1] == pytest.approx((0, 0, 0), abs=1e-6)


def test_a_long_sequence_stands_while_it_plans_and_is_still_refused_in_time(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: [step: {amount: 0.1, repeat: 100}]")
    fence = [-1.0, -1.0, 9.0, -1.0, 9.0, 1.0, -1.0, 1.0]
    rig = Rig(overrides={"control.skills": str(tmp_path), "safety.fence": fence})
    rig.run(0.1)
    status = finish(rig, "a")
    assert (status.state, "fence" in status.reason) == ("refused", True)
    assert sum(each.skill.step == "planning" for each in rig.decisions if each.skill) > 5
    assert rig.speeds.max() < 0.01


def test_a_sequence_and_its_reverse_come_home(tmp_path):
    shutil.copy(STORED, tmp_path)
    (tmp_path / "undo.yaml").write_text("steps: [sequence_1: {reverse: true}]")
    rig = Rig(overrides={"control.skills": str(tmp_path)})
    assert finish(rig, "sequence_1").state == "succeeded"
    end = 0.3 + 0.4 * math.sin(0.5), 0.4 * (1 - math.cos(0.5)), 0
    assert pose(rig) == pytest.approx(end, abs=0.02)
    assert finish(rig, "undo").state == "succeeded"
    assert pose(rig) == pytest.approx((0, 0, 0), abs=0.02)


def test_one_motor_turns_while_the_other_holds_and_the_speed_limit_binds_it():
    rig = Rig(overrides={"safety.max_yaw_rate": 0.5})
    rig.run(0.2)
    assert finish(rig, "wheel_2", amount=3.0).state == "succeeded"
    assert 0.01 * rig.true("wheel_speed").sum(axis=0) == pytest.approx((0, 3.0), abs=0.06)
    assert any(decision.limited for decision in rig.decisions)
    assert rig.true("yaw_rate").max() < 0.55


def test_it_retraces_in_reverse_and_in_parts_through_a_localisers_jumps():
    rig = Rig()

    def jumping(reading):
        if not isinstance(reading, Pose):
            return reading
        jumps = (reading.time > 1) + (reading.time > 4)
        place = complex(reading.x, reading.y) * np.exp(0.3j * jumps) + jumps
        return replace(reading, x=place.real, y=place.imag, yaw=reading.yaw + 0.3 * jumps)

    rig.passes = jumping
    rig.loop.arm()
    rig.run(2.4, lambda now: Twist(now, 0.5 * (now < 2), 0.6 * (now < 2)))
    out = len(rig.truth)
    assert finish(rig, "retrace", amount=0.3).state == "succeeded"
    turned = rig.truth[out]
    assert math.dist(pose(rig)[:2], (turned.x, turned.y)) == pytest.approx(0.3, abs=0.03)
    assert finish(rig, "retrace").state == "succeeded"
    assert pose(rig) == pytest.approx((0, 0, 0), abs=0.03)
    places = rig.true("x") + 1j * rig.true("y")
    assert np.abs(places[out:, None] - places[:out]).min(axis=1).max() < 0.03
    assert rig.true("vx")[out:].max() < 0.1


def test_the_path_history_is_bounded_and_a_robot_that_is_carried_drops_it():
    history = PathHistory(0.2)
    for x in 0.03 * np.arange(11_000):
        history.note(np.array([x, 0, 0]), np.array([x, 0, 0]), located=False, carried=False)
    assert history.poses()[[0, -1], 0] == pytest.approx([x, 30.0])
    history.note(np.array([x, 0, 0]), np.array([x, 0, 0]), located=False, carried=True)
    assert not len(history.poses())


def test_it_frees_itself_from_an_icy_kerb_only_when_allowed_and_then_goes_on():
    kerb = trap("kerb", 6)
    rig = Rig(kerb.robot, kerb.scene)
    assert rig.go(kerb.goal, 5.5).reason == "following the reference"  # and not yet "blocked"
    assert rig.truth[-1].x == pytest.approx(rig.truth[-300].x, abs=0.03)
    rig.loop.reconfigure(kerb.robot.settings(ALLOWED))
    until(rig, lambda _: abs(rig.truth[-1].x - kerb.goal.x) < 0.02, 20)
    assert rig.decisions[-1].reason == "following the reference"
    assert "getting unstuck: run up" in {decision.reason for decision in rig.decisions}


def test_a_robot_that_a_kerb_has_turned_still_backs_away_from_it():
    kerb = trap("kerb", 206)
    rig = Rig(kerb.robot, kerb.scene, overrides=ALLOWED, seed=206)
    rig.go(kerb.goal, 5.0)
    until(rig, lambda _: rig.truth[-1].x < rig.true("x").max() - 0.1, 10)
    assert rig.decisions[-1].reason.startswith("getting unstuck")


def test_against_a_wall_on_a_dry_floor_it_takes_no_run_up_and_gives_up():
    rig = Rig("skid_steer", scene=Scene(walls=(Wall(0.6),)), overrides=ALLOWED)
    rig.go(Goal(0, 3, 0, 0), 0.5)
    assert "something is in its way" in until(rig, lambda d: d.mode == "stopped", 20).reason
    assert rig.speeds.max() < 0.7
    assert rig.run(1.0, lambda now: Twist(now, 0.5, 0)).mode == "stopped"
    assert rig.speeds[-1] < 0.02
    assert rig.true("x").max() - rig.truth[-1].x == pytest.approx(0.52, abs=0.1)


def test_letting_go_of_the_joystick_ends_an_escape():
    rig = Rig(scene=Scene(events=(Hold(0.3, 9),)), overrides=ALLOWED)
    rig.loop.arm()
    assert rig.run(2.2, lambda now: Twist(now, 0.4, 0)).reason.startswith("getting unstuck")
    assert rig.run(0.02, lambda now: Twist(now, 0.01, 0)).reason == "following the reference"
