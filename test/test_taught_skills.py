"""Taught skills: their plans against closed forms, and their runs in MuJoCo."""

import json
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from loop_rig import Rig

from ferro_learn_ros.control.reference.targets import HorizonStart
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.runtime import Goal, RunSkill, Twist
from ferro_learn_ros.sim import BASES, ROBOTS, Hold, Payload, Scene
from ferro_learn_ros.skills import library
from ferro_learn_ros.skills.interface import SkillError
from ferro_learn_ros.skills.taught import Taught
from ferro_learn_ros.templates.drives import drive_of

STORED = Path(__file__).parent / "stored" / "skill_1.json"
FENCE = [-1.0, -1.0, 2.0, -1.0, 2.0, 1.0, -1.0, 1.0]


def driven(*legs, lateral=0.0):
    """Times and poses, for legs of (s, m, rad) that each go from rest to rest."""
    swell = np.sin(np.linspace(0, math.pi, 100)) ** 2 / 49.5
    dt, ds, turn = (np.concatenate(each) for each in zip(*[
        (np.full(100, s / 100), m * swell, rad * swell) for s, m, rad in legs
    ], strict=True))  # fmt: skip
    yaw = np.cumsum(turn)
    points = np.cumsum(ds * (1 + 1j * lateral) * np.exp(1j * (yaw - turn / 2)))
    return np.cumsum(dt) - dt[0], np.column_stack([points.real, points.imag, yaw])


DOCK = driven((4, 1.5, 0.8), (4, -1.0, 0.7), (2, -0.4, 0))
CIRCLE = driven((9, 3.0, math.tau))
SPIN = driven((6, 0, 7.0))


def taught(shown=DOCK, relative=False):
    return Taught.fit(*shown, relative=relative)


def moment(pose=(0, 0, 0), robot="differential", now=0.0, located=True, **overrides):
    settings = (ROBOTS | BASES)[robot].settings(overrides)
    base = SimpleNamespace(vehicle=SimpleNamespace(drive=drive_of(settings.robot)))
    pose, twist = np.array(pose, dtype=float), np.zeros(3)
    return SimpleNamespace(
        now=now, pose=pose, twist=twist, located=located, base=base, settings=settings
    )


def start(skill, at=None, **asked):
    return skill.start(RunSkill(0.0, "it", **asked), at or moment())


def points(poses):
    return poses[:, 0] + 1j * poses[:, 1]


def own_steps(way):
    return np.diff(points(way)) * np.exp(-0.5j * (way[1:, 2] + way[:-1, 2]))


def apart(way, other):
    """The furthest that a point of `way` is from the other's points."""
    return np.abs(points(way)[:, None] - other).min(axis=1).max()


def assert_at(pose, wanted, distance=1e-6, turn=1e-6):
    assert math.dist(pose[:2], wanted[:2]) < distance
    assert abs(wrap(pose[2] - wanted[2])) < turn


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shown", [DOCK, CIRCLE], ids=["dock", "circle"])
def test_wheels_can_drive_it_from_any_pose_to_any_other(shown, reverse):
    rng, skill, here = np.random.default_rng(0), taught(shown), moment()
    for _ in range(40):
        here.pose, goal = rng.uniform(-4, 4, (2, 3))
        run = start(skill, here, goal=goal, reverse=reverse)
        assert_at(run.way[0], here.pose)
        assert_at(run.way[-1], goal)
        steps, spans = own_steps(run.way), np.diff(run.governor.motion.times)
        assert np.abs(steps.imag).sum() < 1e-3 * np.abs(steps).sum()
        assert (np.abs(steps) / spans).max() < here.settings.safety.max_speed
        assert np.abs(np.diff(run.way[:, 2]) / spans).max() < here.settings.safety.max_yaw_rate


def test_it_arrives_with_scrambled_weights():
    rng, skill = np.random.default_rng(1), taught()
    for _ in range(40):
        weights = rng.normal(size=skill.primitive.weights.shape) * 10 ** rng.uniform(0, 5)
        skill.primitive.weights, goal = weights, rng.uniform(1, 4, 3)
        assert_at(start(skill, goal=goal).way[-1], goal)


def test_the_shape_scales_and_turns_with_the_goal():
    change, poses = 2 * np.exp(1j), DOCK[1]
    end = 3 + change * points(poses)[-1]
    run = start(taught(), moment((3, 0, 1)), goal=(end.real, end.imag, poses[-1, 2] + 1))
    assert apart(run.way, 3 + change * points(poses)) < 0.04  # The demonstration's own spacing.
    assert run.governor.motion.times[-1] == pytest.approx(20, rel=0.15)  # Longer, and no faster.


def test_a_path_that_returns_keeps_its_size_and_a_spin_its_turns():
    way = start(taught(CIRCLE, relative=True), moment((1, 2, math.pi / 2))).way
    radius = 3 / math.tau
    np.testing.assert_allclose(np.abs(points(way) - (1 - radius + 2j)), radius, atol=0.003)
    way = start(taught(SPIN), moment((1, 2, 3))).way
    np.testing.assert_allclose(way[-1], [1, 2, 10], atol=1e-6)


def test_it_backs_straight_into_the_dock_from_anywhere_and_leaves_it_so():
    dock = DOCK[1][-1]
    for pose in ((-1, 0.5, 2.5), (0.2, 1, -1), (0, 0, 3)):
        entering = start(taught(), moment(pose)).way
        leaving = start(taught(), moment(dock), goal=pose, reverse=True).way
        for way in (entering, leaving[::-1]):
            last = (points(way[-40:]) - complex(*dock[:2])) * np.exp(-1j * dock[2])
            assert last[0].real > 0.1  # It comes from ahead of the dock.
            assert np.abs(last.imag).max() < 0.002
            assert own_steps(way).real.clip(0).sum() > 0.5


def test_the_duration_changes_the_timing_alone_and_yields_to_the_limits():
    usual, slow, hasty = (start(taught(), duration=each) for each in (None, 25.0, 0.1))
    np.testing.assert_array_equal(usual.way, slow.way)
    np.testing.assert_array_equal(usual.way, hasty.way)
    lasts = [run.governor.motion.times[-1] for run in (usual, slow, hasty)]
    assert lasts[:2] == pytest.approx([10, 25], rel=0.01)
    assert lasts[2] > 2 * math.sqrt(2.9 / moment().settings.control.acceleration)


def obey(reference, here, offset=0.0):
    """Move a perfect robot, which was on its reference a tick ago."""
    phase = reference.phase + here.now - getattr(here, "before", here.now)
    due, here.before = reference.motion.at(np.array([phase])), here.now
    here.pose = reference.target(
        HorizonStart(here.now, due.poses[0] + offset, due.twists[0], here.settings)
    ).poses[0]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_dragged_goal_makes_no_jump_in_the_reference(reverse):
    here = moment(DOCK[1][-1] if reverse else (0, 0, 0))
    run, rows = start(taught(), here, reverse=reverse), []
    goal = run.goal.copy()
    while run.progress < 1:
        here.now += 0.02
        if 2 < here.now < 5 and len(rows) % 5 == 0:
            goal = goal + np.array([0.01, -0.02, 0.02])
            run = run.aimed_at(goal, here)
        if reference := run.advance(here):
            obey(reference, here)
            rows.append(here.pose)
    assert_at(here.pose, goal)
    assert np.abs(np.diff(points(np.array(rows)), 2)).max() / 0.02 < 0.1  # m/s in one tick


def test_it_fails_when_it_ends_beside_its_goal():
    def follow(here, run):
        while reference := run.advance(here):
            here.now += 0.05
            obey(reference, here, beside * bool(reference.arrival))

    here, beside = moment(), 0.08 * np.array([-math.sin(1.5), math.cos(1.5), 0])
    with pytest.raises(SkillError, match="8 cm"):
        follow(here, start(taught(), here))


@pytest.mark.parametrize(
    ("shown", "where", "asked", "said"),
    [
        (DOCK, {}, {"amount": 1.0}, "not an amount"),
        (DOCK, {"located": False}, {}, "localiser"),
        (DOCK, {"pose": DOCK[1][-1] + (0.06, 0, 0)}, {}, "too near"),
        (DOCK, {"robot": "ackermann", "pose": (0, 0, 2)}, {}, "radius of 0.65 m"),
        (SPIN, {"robot": "ackermann"}, {}, "more tightly"),
        (SPIN, {}, {"goal": (1, 0, 0)}, "only turns on the spot"),
        (driven((3, 1, 0), lateral=1.0), {"robot": "skid_steer"}, {}, "mecanum"),
    ],
)
def test_what_a_robot_cannot_drive_is_refused(shown, where, asked, said):
    with pytest.raises(InputError, match=said):
        start(taught(shown), moment(**where), **asked)


def test_a_docked_robot_stays_where_it_is():
    here = moment(DOCK[1][-1] + (0.002, 0, math.tau))
    assert np.ptp(start(taught(), here).way, axis=0).max() == 0


def test_the_first_format_still_opens():
    skill = library.find("skill_1", STORED.parent)
    assert apart(start(skill).way, points(DOCK[1])) < 0.02


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format": 2}, "has format 2"),
        ({"weights": [[0, 0, 0]]}, "weights"),
        ({"goal": [0, math.nan, 0]}, "goal"),
        ({"duration": 0}, "duration"),
        (None, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, said):
    text = STORED.read_text()
    (tmp_path / "a.json").write_text(json.dumps(json.loads(text) | change) if change else text[:99])
    with pytest.raises(InputError, match=rf"a\.json: .*{said}"):
        library.find("a", tmp_path)


@pytest.fixture
def rig_with(tmp_path):
    def make(robot="differential", scene=None, shown=None, **overrides):
        shown = shown or driven((1.6, 0.5, 0.3), (1.4, -0.25, 0.15))
        (tmp_path / "dock.json").write_text(taught(shown).dump())
        overrides["control.skills"] = str(tmp_path)
        rig = Rig((ROBOTS | BASES)[robot], scene, overrides=overrides)
        rig.run(0.1)
        return rig

    return make


def finish(rig):
    while not rig.run(0.1).skill.ended:
        assert rig.now < 20
    return rig.decisions[-1].skill


def true_pose(rig):
    return [getattr(rig.truth[-1], name) for name in ("x", "y", "yaw")]


def test_it_waits_while_held_and_then_docks_at_a_goal_that_was_moved(rig_with):
    scene = Scene(events=(Payload(0.0, 6.0), Hold(0.5, 1.2)))
    rig = rig_with(scene=scene, **{"safety.fence": FENCE})
    request = RunSkill(rig.now, "dock")
    held = rig.go(request, 1.2).skill.progress
    assert rig.run(0.3).skill.progress - held < 0.02
    refused = rig.go(replace(request, goal=(5, 0, 0)), 0.1).skill
    assert (refused.state, "fence" in refused.reason) == ("running", True)
    rig.loop.observe(replace(request, goal=(0.3, 0.1, 0.2)))
    status = finish(rig)
    assert (status.state, status.reason, status.progress) == ("succeeded", "", 1)
    assert_at(true_pose(rig), (0.3, 0.1, 0.2), 0.02, math.radians(2))
    assert rig.true("vx").min() < -0.15


@pytest.mark.parametrize(
    ("robot", "shown"),
    [("mecanum", driven((1.8, 0.3, 0.2), lateral=1.5)), ("ackermann", driven((2, -0.6, 0.3)))],
)
def test_other_drives_run_it(rig_with, robot, shown):
    rig = rig_with(robot, shown=shown)
    rig.go(RunSkill(rig.now, "dock"), 0.1)
    assert finish(rig).state == "succeeded"
    assert_at(true_pose(rig), shown[1][-1], 0.02, math.radians(2))


def test_refusals_come_before_any_command_and_a_stop_or_a_reference_ends_a_skill(rig_with):
    rig = rig_with(**{"safety.fence": FENCE, "safety.keep_out": [0.5, 0.5, 0.2]})
    wishes = {
        "outside safety.fence": {"goal": (3, 0, 0)},
        "pass inside safety.keep_out": {"goal": (0.3, 0.3, 1.0)},
        "three finite": {"goal": (1, math.nan, 0)},
        "duration": {"duration": -1},
        "Did you mean 'dock'": {"name": "dok"},
        "no name": {"name": "../dock"},
        "true or false": {"reverse": np.ones(2)},
        "take days": {"goal": (1e7, 0, 0)},
    }
    for said, asked in wishes.items():
        status = rig.go(replace(RunSkill(rig.now, "dock"), **asked), 0.02).skill
        assert (status.state, said in status.reason) == ("refused", True), status.reason
    assert "outside safety.fence" in rig.go(Goal(rig.now, 3, 0, 0), 0.02).reason
    assert not rig.commands

    assert rig.go(RunSkill(rig.now, "dock"), 0.1).skill.state == "running"
    assert rig.go(Twist(rig.now, 0, 0), 0.02).skill.state == "cancelled"
    rig.go(request := RunSkill(rig.now, "dock"), 0.1)
    rig.loop.stop()
    decision = rig.go(replace(request, goal=(0.3, 0.1, 0.2)), 0.1)  # Armed, and dragged too late.
    assert (decision.mode, decision.skill.reason) == ("stopped", "disarmed")

    assert rig.go(RunSkill(rig.now, "dock"), 0.05).skill.state == "running"
    rig.loop.pause_reason = "the watchdog has no wheel data"
    rig.run(0.02)
    rig.loop.pause_reason = None
    decision = rig.run(0.02)
    assert (decision.mode, decision.skill.state) == ("stopped", "cancelled")
