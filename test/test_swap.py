"""A running loop follows the model store: shadow, handover, watch and rollback, on MuJoCo."""

import errno
import math
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from loop_rig import Rig
from swap_rig import Following, bundle, drag, promote, weaving

from ferro_learn_ros import sim
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Calibration, Estimate, Offer
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.deploy import shadow_evaluation
from ferro_learn_ros.deploy.hot_swap import HotSwapper, prepare
from ferro_learn_ros.estimate.terrain import vibration_spectrum
from ferro_learn_ros.estimate.terrain.classifier import Autoencoder
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.nodes.adaptation.preparer import ChildPreparer
from ferro_learn_ros.runtime import Loop, Twist, handover
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.model_version import starting_version
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.promotion_and_rollback import History
from ferro_learn_ros.store.versions import Store

ROBOT, VELOCITY = sim.ROBOTS["differential"], sim.BASES["twist_skid_steer"]
TRUE = {"mass": 12.0, "yaw_inertia": 0.57, "joint_damping": 0.006, "joint_friction": 0.045}
DRAG = 0.8  # N·m on each wheel: 1.4 m/s², and a sixth of what the motors have


@pytest.fixture(autouse=True)
def _short_contests(monkeypatch):
    """bench/deployment/hot_swap.py runs them at their full length."""
    monkeypatch.setattr(shadow_evaluation, "LEAST_SHADOW", 4)
    monkeypatch.setattr(shadow_evaluation, "_WINDOW", 4)


@pytest.fixture(scope="module")
def driving():
    """Batches of samples from eight seconds of weaving."""
    rig = Rig(ROBOT, overrides={"control.rate": 50.0})
    rig.loop = Loop(rig.loop.settings, adapt_inline=False)
    rig.loop.arm()
    return [rig.run(0.1, weaving) and rig.loop.drain_samples() for _ in range(80)]


@pytest.fixture(scope="module")
def loaded():
    """What a loaded velocity base has identified, and its samples, a batch a second."""
    scene = sim.Scene(events=(sim.Payload(0.0, VELOCITY.mass / 2),))
    rig = Rig(VELOCITY, scene=scene, overrides={"control.rate": 25.0})
    rig.loop, adapter = Loop(rig.loop.settings, adapt_inline=False), Adapter(rig.loop.settings)
    rig.loop.arm()
    batches = [rig.run(1.0, weaving) and rig.loop.drain_samples() for _ in range(12)]
    found = adapter.update(np.vstack(batches)).parameters
    return {name: each.value for name, each in found.items() if each.identified}, batches


class Replayed:
    """A swapper on recorded driving, whose loop never takes an offer."""

    def __init__(self, folder, first=TRUE, overrides=None):
        self.settings = ROBOT.settings({"store.folder": str(folder / "store"), **(overrides or {})})
        self.store, self.said = Store(self.settings.store.folder), []
        self.history = self.store.history("robot")
        self.first = self.promote(first)
        self.history.note_running(self.first)
        self.swapper = HotSwapper(self.settings, warn=self.said.append)

    def promote(self, guesses, **robot):
        return promote(self.settings, bundle(self.settings, guesses, **robot))

    def offers(self, batches):
        answers = [each for rows in batches for each in self.swapper.update(rows, self.first)]
        calibrations = [each for each in answers if isinstance(each, Calibration)]
        assert [each.version for each in calibrations] == [self.first] * len(batches)
        return {each.version for each in answers if isinstance(each, Offer)}

    def assert_refused(self, version, words):
        last = self.history.events()[-1]
        assert (last.kind, last.version) == ("rolled_back", version)
        assert words in last.reason
        assert last.reason in self.said[-1]
        assert self.history.promoted() == self.history.running().version == self.first


def test_a_better_residual_is_taken_smoothly_and_rolled_back_once_it_is_wrong(tmp_path):
    """A bearing drags, and a residual knows it. Then the bearing is fixed."""
    fixed = tuple(sim.Wear(9.0, 0.5, wheel, friction=-DRAG) for wheel in range(2))
    robot = replace(ROBOT, joint_friction=ROBOT.joint_friction + DRAG, wear=fixed)
    rig = Following(tmp_path / "store", robot, {"adapt.enabled": False})
    old = rig.promote(TRUE)
    rig.history.note_running(old)
    rig.start()
    new = rig.promote(TRUE, drag(DRAG))

    assert rig.drive(8, until=lambda: rig.loop.version == new)
    assert rig.now > 5  # not before it was tried
    rig.drive(1.5)
    # Noise alone makes steps of DRAG / 7, and a swap without the fade one of DRAG.
    assert np.abs(np.diff(rig.commands[50:], axis=0)).max() < DRAG / 4
    (tmp_path / "robot.yaml").write_text(dump_settings(rig.settings))
    assert Loop.from_file(tmp_path / "robot.yaml").version == new

    assert rig.drive(10, until=lambda: rig.loop.version == old)
    rig.drive(0.1)
    story = [("promoted", new), ("running", new), ("rolled_back", new), ("running", old)]
    assert rig.story[2:] == story
    assert "predicts worse" in rig.history.events()[-2].reason
    assert {each.mode for each in rig.decisions} == {"active"}
    assert not rig.decisions[-1].dropped


@pytest.mark.parametrize("wrong", [{"mass": 30.0}, {"joint_friction": 0.4}])
def test_a_version_that_predicts_worse_is_never_offered(tmp_path, driving, wrong):
    robot = Replayed(tmp_path)
    worse = robot.promote(TRUE | wrong)
    assert not robot.offers(driving)
    robot.assert_refused(worse, "predicts worse in shadow")


def test_a_payload_does_not_hide_a_worse_version(tmp_path, driving):
    """Both were fitted without the load, whose error drowns that of the wrong drag."""
    light = TRUE | {"mass": 3.0}
    robot = Replayed(tmp_path, light)
    robot.offers(driving[:15])
    worse = robot.promote(light | {"joint_damping": 0.012})
    assert not robot.offers(driving[15:])
    robot.assert_refused(worse, "as loaded")


@pytest.mark.parametrize("adapting", [True, False])
def test_a_payload_decides_the_comparison_only_if_nothing_adapts_to_it(tmp_path, driving, adapting):
    """The new one knows the bearings better, but was fitted under a load that has come off."""
    robot = Replayed(tmp_path, TRUE | {"joint_friction": 0.08}, {"adapt.enabled": adapting})
    robot.offers(driving[:15])
    loaded = robot.promote(TRUE | {"mass": 30.0})
    assert robot.offers(driving[15:]) == ({loaded} if adapting else set())


@pytest.mark.parametrize(
    ("differs", "fails"), [("command_turn_gain", False), ("command_gain", True)]
)
def test_a_payload_rolls_back_no_good_version_of_a_velocity_base(
    tmp_path, loaded, differs, fails, monkeypatch
):
    """The old one happens to suit the load. A load excuses how the new one turns, not its speed."""
    settings = VELOCITY.settings({"store.folder": str(tmp_path), "control.rate": 25.0})
    monkeypatch.setattr(shadow_evaluation, "_VERY_SURE", 0.0)  # A few seconds make nothing sure.
    found, batches = loaded
    guesses = found, found | {differs: 1.5 * found[differs]}
    old, new = (
        shadow_evaluation.ShadowModel(settings, promote(settings, bundle(settings, g)))
        for g in guesses
    )

    def rolled_back():
        watch = shadow_evaluation.ShadowComparison(old, new)
        watch.add(np.vstack(batches[5:]))
        return watch.failed()

    assert rolled_back()  # while nothing is known of the load
    new.update(np.vstack(batches[:5]), has_spectra=False)
    assert rolled_back() == fails


def test_a_version_is_not_withdrawn_for_a_disk_that_fails_to_read_it(
    tmp_path, driving, monkeypatch
):
    robot, read = Replayed(tmp_path), Path.read_bytes
    good = robot.promote(TRUE | {"mass": 12.5})

    def failing(path):
        if path.parent.name == good:
            raise OSError(errno.EIO, "Input/output error")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", failing)
    assert not robot.offers(driving[:15])
    assert robot.history.promoted() == good
    assert ["Input/output error" in each for each in robot.said] == [True]


def test_a_damaged_or_foreign_version_is_refused_and_no_restart_takes_it(tmp_path, driving):
    robot, warnings = Replayed(tmp_path), []
    foreign = robot.promote(TRUE, wheel_radius=0.2)
    damaged = robot.promote(TRUE | {"mass": 12.5})
    manifest = robot.store.path(damaged) / "bundle.json"
    manifest.write_text(manifest.read_text().replace("12.5", "13.5"))
    assert starting_version(robot.settings, warnings.append) == robot.first
    assert len(warnings) == 2

    assert not robot.offers(driving[:3])
    assert "does not match its checksum" in robot.history.events()[-2].reason
    robot.assert_refused(foreign, "robot.wheel_radius is 0.2")


def test_a_rollback_by_hand_needs_no_comparison_and_a_missing_store_is_none(tmp_path, driving):
    robot = Replayed(tmp_path)
    shutil.move(robot.store.folder, tmp_path / "unmounted")
    assert not robot.offers(driving[:12])
    assert not robot.store.folder.exists()
    shutil.move(tmp_path / "unmounted", robot.store.folder)
    robot.history.roll_back(robot.first, "by hand")
    assert robot.offers(driving[12:24]) == {""}


def test_a_rollback_does_not_let_a_later_version_past_its_shadow(tmp_path, driving):
    robot = Replayed(tmp_path)
    robot.promote(TRUE | {"mass": 30.0})
    robot.history.roll_back(robot.first, "by hand")
    assert robot.offers(driving[:12]) == {""}


def test_a_store_that_cannot_be_written_still_keeps_a_bad_version_out(
    tmp_path, driving, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    robot = Replayed(tmp_path)
    foreign = robot.promote(TRUE, wheel_radius=0.2)
    monkeypatch.setattr(History, "roll_back", full)
    assert not robot.offers(driving[:25])
    assert robot.history.promoted() == foreign
    assert [each.split()[0] for each in robot.said] == ["Refused", "The"]  # once each
    assert "No space" in robot.said[1]


def test_a_version_is_not_withdrawn_for_a_missing_compiler(tmp_path, driving, monkeypatch):
    robot = Replayed(tmp_path)
    good = robot.promote(TRUE | {"mass": 12.5})
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert not robot.offers(driving[:15])
    assert robot.history.promoted() == good
    assert len(robot.said) == 1
    assert "could not be compiled" in robot.said[0]


def test_a_child_process_gives_the_reason_for_a_refusal(tmp_path):
    robot, preparer = Replayed(tmp_path), ChildPreparer()

    def wait():
        while preparer.poll() is None:
            time.sleep(0.05)

    preparer.start(robot.settings, robot.promote(TRUE, wheel_radius=0.2))
    with pytest.raises(InputError, match="belongs to another robot"):
        wait()


def test_an_offer_that_does_not_fit_is_dropped_and_changes_no_command(tmp_path):
    robot = Replayed(tmp_path)
    good = prepare(robot.settings, robot.first)
    libraries = list(good.libraries)
    spoiled = [
        {"values": [math.nan] * len(good.values)},
        {"values": good.values[1:]},
        {"libraries": libraries[1:]},
        {"libraries": libraries[::-1]},
        {"libraries": [*libraries[:-1], f"../ferro_learn/{libraries[-1]}"]},
        {"libraries": [*libraries[:-1], "law-0"]},
        {"last_layer": [1.0] * 4},
    ]
    calm, target = Following(tmp_path / "none"), Following(tmp_path / "none")
    calm.start(), target.start()
    for change in spoiled:
        target.loop.observe(replace(good, **change))
        target.loop.observe(Calibration(0.0, {"mass": Estimate(40, 0, "", True)}, version="other"))
        calm.run(0.2, weaving), target.run(0.2, weaving)
    assert target.decisions[-1].dropped == {"offer": len(spoiled)}
    np.testing.assert_array_equal(target.commands, calm.commands)


def test_a_velocity_base_takes_other_values_and_a_part_that_needs_spectra(tmp_path, monkeypatch):
    monkeypatch.setattr(handover, "FADE", 0.3)
    rig = Following(tmp_path / "store", sim.BASES["twist_differential"], {"adapt.enabled": False})
    levels = vibration_spectrum.LEVELS.stop
    layers = tuple((np.zeros((a, b)), np.zeros((1, b))) for a, b in ((levels, 1), (1, levels)))
    coder = Autoencoder(Network.of(layers), np.ones(levels), 1e6)
    old = rig.promote({"command_gain": 0.7}, AuxiliaryModels(autoencoder=coder).parts())
    new = rig.promote({"command_gain": 0.9})
    rig.start()
    rig.drive(0.5)
    assert rig.decisions[-1].familiarity is None
    rig.history.roll_back(new, "by hand")
    assert rig.drive(2, until=lambda: rig.loop.version == old)
    rig.drive(0.6)
    gains = [each.applied["command_gain"] for each in rig.decisions]
    assert (gains[0], gains[-1]) == pytest.approx((0.9, 0.7))
    assert np.abs(np.diff(gains)).max() < 0.2 / 10
    assert rig.decisions[-1].familiarity == pytest.approx(1.0, abs=0.1)


@pytest.mark.parametrize(
    ("guesses", "imu_rate", "asked", "name"),
    [
        ({"wheel_radius": 0.81 * ROBOT.wheel_radius}, 100.0, (5.0, 0.0), "vx"),
        ({"wheel_separation": 2 * ROBOT.wheel_separation}, 0.0, (0.0, 5.0), "yaw_rate"),
    ],
)
def test_a_models_geometry_loosens_no_limit(tmp_path, guesses, imu_rate, asked, name):
    save_model(bundle(ROBOT.settings(), TRUE | guesses), tmp_path / "model")
    limits = {"safety.max_speed": 0.8, "safety.max_yaw_rate": 0.8, "control.rate": 50.0}
    sensors = sim.Sensors(pose_rate=0.0, imu_rate=imu_rate)
    rig = Rig(ROBOT, None, sensors, {**limits, "control.model": str(tmp_path / "model")})
    rig.loop.arm()
    rig.run(2.0, lambda now: Twist(now, *asked))
    assert 0.9 * 0.8 < rig.true(name).max() < 1.05 * 0.8
