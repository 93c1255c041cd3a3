"""The model store, its gate, and `ferro-learn models`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import field_rig
import numpy as np
import pytest
import spring_rig
from field_rig import run

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.robot_file import dump_settings, settings_from
from ferro_learn_ros.logs.fingerprint import contents_of_runs
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.promotion_and_rollback import OvertakenError
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest
from ferro_learn_ros.store.versions import Store

STORED = Path(__file__).with_name("stored")
A, B, C = "a" * 12, "b" * 12, "c" * 12


def promote(history, version, over):
    history.promote(version, over=over, reason="", scores={})


def test_what_the_first_release_wrote_still_opens():
    spring = load_model(STORED / "system_bundle_1")
    at_rest = spring.rollout([0, 0], np.full((400, 1), 2.0), 0.1)[-1]
    np.testing.assert_allclose(at_rest, [2 / spring_rig.STIFFNESS, 0], atol=0.01)
    cart = load_model(STORED / "robot_bundle_1")
    assert cart.manifest.guesses["mass"] == pytest.approx(field_rig.MASS, rel=0.05)
    assert cart.residual.shape == (4, 2)

    store = Store(STORED / "store_1")
    history = store.history(*store.robots())
    kinds = [each.kind for each in history.events()]
    assert kinds == ["promoted", "running", "promoted", "rolled_back"]
    assert store.load(history.promoted()).manifest == spring.manifest


def test_kills_among_concurrent_writers_lose_nothing_and_show_nothing_half_written(tmp_path):
    command = [sys.executable, Path(__file__).with_name("kill_rig.py"), tmp_path / "run", "24"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert result["writes_cut"] > 0
    assert result["receipts"] > 0


def test_a_rollback_withdraws_one_version_and_a_stale_win_counts_for_nothing(tmp_path):
    history = Store(tmp_path).history("robot")
    for version, over in ((A, None), (B, A), (C, B)):
        promote(history, version, over)
    with pytest.raises(OvertakenError, match=C):
        promote(Store(tmp_path).history("robot"), A, B)
    assert history.roll_back(B, "found late")
    assert not history.roll_back(B, "twice")
    standing = []
    while version := history.promoted():
        standing.append(version)
        history.roll_back(version, "")
    assert standing == [C, A]


def test_a_running_reader_sees_the_event_that_takes_a_deleted_ones_number(tmp_path):
    reader = Store(tmp_path).history("robot")
    promote(reader, A, None)
    assert reader.promoted() == A
    next(tmp_path.glob("robots/*/000001.json")).unlink()
    assert reader.promoted() is None
    promote(Store(tmp_path).history("robot"), B, None)
    assert reader.promoted() == B


def test_any_text_names_a_robot_of_its_own_inside_the_store(tmp_path):
    names = ["a", "A", "..", "../../out", "/", "a/b", "a_b", "x" * 999, "車\n\0", "\udcff", "CON"]
    store = Store(tmp_path / "in" / "store")
    for name in names:
        store.history(name).note_running(None)
        store.history(name).note_running(None)
    assert store.robots() == sorted(names)
    assert len(list(tmp_path.rglob("0*.json"))) == len(names)
    assert len(list(store.folder.glob("robots/*/000001.json"))) == len(names)
    status, out, _ = run("models", "list", "--store", store.folder)
    assert (status, r"車\n\x00" in out) == (0, True)


def test_damage_is_named_and_spoils_nothing_else(tmp_path):
    store = Store(shutil.copytree(STORED / "store_1", tmp_path / "store"))
    (robot,) = store.robots()
    version = store.history(robot).promoted()
    (other,) = set(store.versions()) - {version}
    shutil.copytree(store.path(version), store.path(other), dirs_exist_ok=True)
    with pytest.raises(InputError, match="altered"):
        store.load(other)
    event = next(store.folder.glob("robots/*/000001.json"))
    event.write_text(event.read_text().replace(version, other))
    status, result, _ = run("models", "list", "--store", store.folder, "--json")
    assert (status, [each["version"] for each in result["versions"]]) == (1, [version])
    assert [str(event) in each["message"] for each in result["findings"]] == [True, False]

    (store.folder / "store.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        Store(store.folder)
    with pytest.raises(InputError, match="no model store"):
        Store(tmp_path)


def test_a_fingerprint_knows_a_part_of_its_log_and_no_other_log():
    def content(rows):
        return contents_of_runs([Run("", np.arange(len(rows)), rows[:, :0], rows)])[0]

    for seed in range(20):
        # A coarse encoder, on two drives with the same long rest.
        steps = (
            np.random.default_rng(seed).integers(-1, 2, (2, 1500, 1))
            * (np.arange(1500) > 700)[:, None]
        )
        ours, other = steps.cumsum(axis=1).astype(float)
        fingerprint = content(ours).fingerprint
        assert content(ours[900:1200]).overlaps(fingerprint)
        assert content(np.vstack([other, ours])).overlaps(fingerprint)
        assert not content(other).overlaps(fingerprint)


def test_a_system_is_promoted_only_by_a_fair_win(tmp_path):
    store = Store(tmp_path / "store")
    held = spring_rig.log(tmp_path / "held.csv", 1)

    def attempt(model, *more, log=held):
        status, result, _ = run(
            "models",
            "promote",
            model,
            log,
            "--store",
            store.folder,
            "--name",
            "rig",
            "--json",
            *more,
        )
        return status, result["findings"][0]["code"]

    rough = spring_rig.model(tmp_path / "rough", damping=0.7)
    assert attempt(rough, "--dry-run") == (0, "better")
    assert attempt(spring_rig.model(tmp_path / "wild", stiffness=-40)) == (1, "rollout_diverged")
    assert not store.folder.exists()
    assert attempt(rough) == (0, "better")
    first = store.history("rig").promoted()

    assert attempt(rough) == (1, "no_better")
    assert attempt(spring_rig.model(tmp_path / "worse", damping=0.8)) == (1, "no_better")
    turned = spring_rig.SYSTEM | {"states": ["v", "x"]}
    assert attempt(spring_rig.model(tmp_path / "turned", turned)) == (2, "foreign_model")
    assert attempt(STORED / "robot_bundle_1") == (2, "foreign_model")
    broken = spring_rig.model(tmp_path / "broken") / "bundle.json"
    broken.write_text(broken.read_text().replace("0.5", "0.4"))
    assert attempt(broken.parent) == (2, "input_refused")
    # The stored model was fitted on this log, which here is cut short and has another name.
    fitted, seen = STORED / "system_bundle_1", spring_rig.log(tmp_path / "new.csv", 0)
    seen.write_text("\r\n".join(seen.read_text().splitlines()[:100]))
    assert attempt(fitted, log=seen) == (2, "not_held_out")
    assert (store.versions(), len(store.history("rig").events())) == ([first], 1)

    assert attempt(fitted) == (0, "better")
    second = store.history("rig").promoted()
    _, result, _ = run("models", "compare", first, second, held, "--store", store.folder, "--json")
    assert result["models"][0]["error"] > 3 * result["models"][1]["error"]
    store.history("rig").note_running(second)
    _, result, _ = run("models", "rollback", "--store", store.folder, "--name", "rig", "--json")
    assert result == {"rolled_back": second, "version": first}
    store.history("rig").note_running(first)
    _, result, _ = run("models", "show", second, "--store", store.folder, "--json")
    told = [(each["kind"], each["version"]) for each in result["events"]]
    assert told[1:] == [("running", second), ("rolled_back", second), ("running", first)]


def test_a_robot_is_fitted_promoted_and_refitted_through_its_file(tmp_path):
    values = field_rig.ROBOT | {"store.folder": str(tmp_path / "store"), "store.name": "cart"}
    settings, robot = settings_from(values, "test"), tmp_path / "robot.yaml"
    robot.write_text(dump_settings(settings))
    seen = field_rig.record(tmp_path / "seen", field_rig.readings(seconds=6))
    later = field_rig.readings(lambda t: field_rig.slalom(t + 2) * [1.1, -0.8], 10, 20, 20)
    held = field_rig.record(tmp_path / "held", later)

    def written(name, parts=None, robot=settings.robot, **guesses):
        manifest = RobotManifest(
            robot=robot,
            parameters={n: Estimate(v, 0.01, "", True) for n, v in guesses.items()},
            guesses=guesses,
            origin=Origin(logs=(), duration=0.0, created="2026-01-01T00:00:00+00:00", seed=0),
        )
        save_model(RobotBundle(manifest, parts or {}), tmp_path / name)
        return tmp_path / name

    def attempt(model, log=held):
        status, result, _ = run("models", "promote", model, log, "--robot", robot, "--json")
        return status, result["findings"][0]["code"]

    store = Store(tmp_path / "store")
    promote(store.history("cart"), first := store.add(written("heavy", mass=18.0)), None)
    wide = settings.robot.model_copy(update={"wheel_separation": 0.6})
    assert attempt(written("wide", robot=wide)) == (2, "foreign_model")
    assert attempt(STORED / "system_bundle_1") == (2, "foreign_model")
    assert attempt(written("heavier", mass=25.0)) == (1, "no_better")
    # No prediction shows the fallback's gains, so a tie is enough for them.
    gains = AuxiliaryModels(gains=load_model(STORED / "robot_bundle_1").auxiliary.gains).parts()
    assert attempt(written("tuned", gains, mass=18.0)) == (0, "better")
    store.history("cart").roll_back(store.history("cart").promoted(), "")

    assert run("fit", seen, "--robot", robot, "--out", tmp_path / "fitted")[0] == 0
    assert load_model(tmp_path / "fitted").manifest.origin.parent == first
    renamed = shutil.copy(next(seen.glob("*.mcap")), tmp_path / "renamed.mcap")
    assert attempt(tmp_path / "fitted", renamed) == (2, "not_held_out")
    assert attempt(tmp_path / "fitted") == (0, "better")
    scores = store.history("cart").events()[-1].scores
    assert scores["candidate"] < scores["current"] / 3
