"""A new learner, or a new export, is one new file."""

import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from field_rig import run
from test_export import SWING, machine_bundle
from test_free_run import driven, relative_error
from test_model_bundle import bundle_of
from test_robot_learners import BASE, logs, sagging  # noqa: F401

from ferro_learn_ros import engine
from ferro_learn_ros.learn.learner import find_learner
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.folder import save_model

LEARNER = """
from ferro_learn_ros.learn.learners._residual import ResidualLearner
from ferro_learn_ros.model.approximators import Polynomial

class OddPowers(ResidualLearner):
    def start(self, data, options):
        terms = [(i,) * power for power in (1, 3) for i in range(len(data.names))]
        return Polynomial.start(data.scales, terms)

LEARNER = OddPowers
"""
FORMAT = """
def export(request):
    return request.of_step(lambda step: ",".join(each.name for each in step.states).encode())
"""


@pytest.fixture
def drop_in(tmp_path, monkeypatch):
    added = []

    def drop(package, name, text):
        (tmp_path / f"{name}.py").write_text(text)
        module = import_module(f"ferro_learn_ros.{package}")
        monkeypatch.setattr(module, "__path__", [*module.__path__, str(tmp_path)])
        added.append(f"{module.__name__}.{name}")

    yield drop
    for name in added:
        sys.modules.pop(name, None)


def test_one_file_adds_a_learner_for_systems_and_robots(drop_in, logs, tmp_path):  # noqa: F811
    drop_in("learn.learners", "odd_powers", LEARNER)
    log, _ = driven(lambda x, u: u - x - x**3, 1, 0, 200)
    engine.fit({"states": ["y"], "inputs": ["u"]}, log, learner="odd_powers").save(tmp_path / "a")
    assert relative_error(load_model(tmp_path / "a"), log) < 0.01

    parts, plain = find_learner("odd_powers", "robot").fit_robot(logs).parts, bundle_of()
    manifest = plain.manifest.model_copy(update={"interface": "twist"})
    save_model(replace(plain, manifest=manifest, parts=parts), tmp_path / "b")
    commands = np.tile([1.2, 0.0, 0.3], (20, 1))
    found = load_model(tmp_path / "b").rollout(np.zeros(8), commands, 0.1)[-1, 3]
    assert found == pytest.approx(
        BASE.rollout(np.zeros(8), sagging(commands), 0.1)[-1, 3], abs=0.03
    )


def test_one_file_adds_an_export(drop_in, tmp_path):
    drop_in("export.formats", "state_names", FORMAT)
    save_model(machine_bundle(SWING), tmp_path / "model")
    status, *_ = run("export", tmp_path / "model", "--to", "state-names", "--out", tmp_path / "out")
    assert (status, (tmp_path / "out").read_text()) == (0, "x,v")
