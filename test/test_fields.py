"""Fields: the notation, what is refused, and recovery from logs that other methods made."""

import numpy as np
import pytest

from bench.identification.pde_problems import burgers, cole_hopf, train_operator, write_log
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.fields import fit_field
from ferro_learn_ros.learn.fields.equations import build_field
from ferro_learn_ros.learn.fields.operator import Operator
from ferro_learn_ros.learn.fields.samples import read_records
from ferro_learn_ros.learn.fields.training import Continuation, FieldTask
from ferro_learn_ros.learn.pinn.architecture import Architecture
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.templates.machines import Example, template

BURGERS = burgers(0, 200)
SMALL = Architecture(depth=2, width=8, activation="tanh")


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def fit(example, folder, **changes):
    file = system_file_from({**example.file, **changes})
    return fit_field([write_log(example, folder / "log.csv")], file, "system.yaml", Job())[0]


def continuation(example, folder, architecture):
    file = system_file_from(example.file)
    field = build_field(template(file.template).expand(file) if file.template else file)
    records, _ = read_records([write_log(example, folder / "log.csv")], field)
    return Continuation(FieldTask(field, records, 0), architecture)


def test_a_definition_is_differentiated_by_the_chain_rule():
    keys = {"definitions": {"flux": "x * u**2"}, "equations": {"u": "nu*u_xx - flux_x"}}
    field = build_field(system_file_from({**BURGERS.file, **keys}))
    assert field.orders == ((0, 0), (0, 1), (0, 2), (1, 0))
    u, u_x, u_xx, u_t, _, x, nu = point = [2.0, 3.0, 5.0, 7.0, 0.3, 0.5, 0.1]
    expected = u_t - nu * u_xx + u**2 + 2 * x * u * u_x
    assert float(field.equations.residuals(point)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"boundary": {"x": {"lower": ["u"]}}}, "need 2 conditions along x, and have 1"),
        ({"boundary": {"x": "closed"}}, "boundary.x: write open"),
        ({"boundary": {"x": {"lower": ["0"], "upper": ["u"]}}}, "names no state"),
        ({"boundary": {"y": "open"}}, "boundary.y: is no axis"),
        ({"states": ["u", "p"]}, "there are 1 for the 2 states"),
        ({"states": ["u", "p"], "constraints": ["u_x"]}, "to determine p"),
        ({"equations": {"u": "nu*u_yy"}}, "u_yy is no derivative"),
        ({"equations": {"u": "u_xxxxx"}}, "above order 4"),
        ({"equations": {"u": "mu*u_xx"}}, "equations.u: 'mu'"),
        ({"equations": {}, "constraints": ["u_xx"]}, "nothing else may use t"),
        ({"coordinates": {"x": [0, 1]}}, "outside coordinates.x"),
        ({"columns": {"x": "place"}}, "has no column place"),
    ],
)
def test_an_ill_posed_field_is_refused_with_its_key(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        fit(BURGERS, tmp_path, **changes)


def test_the_static_rod_gives_its_three_stiffnesses(tmp_path):
    example = template("cosserat_static").example(0)
    outcome = fit(example, tmp_path)
    assert outcome.converged
    assert not outcome.findings
    for name, truth in example.truth.items():
        estimate = outcome.parameters[name]
        assert abs(estimate.value - truth) < 3.5 * estimate.std < 0.01 * truth


def test_a_wrong_equation_is_a_poor_fit(tmp_path):
    x = np.linspace(0, 1, 150)
    u = np.random.default_rng(0).normal(np.sin(np.pi * x) + 0.1 * np.sin(3 * np.pi * x), 0.005)
    file = {
        "states": ["u"],
        "coordinates": {"x": [0, 1]},
        "parameters": {"load": {"bounds": [0, 30]}},
        "boundary": {"x": {"lower": ["u"], "upper": ["u"]}},
    }
    outcome = fit(Example(file, {"x": x, "u": u}, {}), tmp_path, constraints=["u_xx + load"])
    assert not outcome.converged
    assert not outcome.parameters["load"].identified
    assert "poor_fit" in [each.code for each in outcome.findings]


@pytest.mark.parametrize(("name", "width"), [("navier_stokes", 12), ("cosserat_dynamic", 8)])
def test_a_small_network_recovers_a_template_roughly(name, width, tmp_path, monkeypatch):
    """bench/identification/fields.py holds the default network to the full accuracy."""
    monkeypatch.setattr("ferro_learn_ros.learn.fields.training._SLACKS", (0.3, 0.1, 0.03))
    example = template(name).example(0)
    thinned = Example(example.file, {key: each[::3] for key, each in example.log.items()}, {})
    small = continuation(thinned, tmp_path, SMALL.model_copy(update={"width": width}))
    small.run(Job().progress)
    assert small.training.values == pytest.approx(list(example.truth.values()), rel=0.15)


def test_an_operator_supplies_the_field_where_nothing_was_measured(tmp_path):
    x = np.linspace(-1, 1, 60)
    first_frame = Example(BURGERS.file, {"time": 0 * x, "x": x, "u": -np.sin(np.pi * x)}, {})
    started = continuation(first_frame, tmp_path, SMALL)

    def miss():
        return np.std(
            started.states(0, np.c_[0 * x + 0.8, x])[:, 0] - cole_hopf(0.8 + 0 * x, x, 0.05)
        )

    cold, path = miss(), train_operator(tmp_path / "operator.onnx", 100, 100)
    assert Operator(path, started.field).start(started).code == "initial_guess"
    assert miss() < cold / 3

    flow = template("navier_stokes")
    with pytest.raises(InputError, match=r"field \[1, 3, cells in x, cells in y\]"):
        Operator(path, build_field(flow.expand(system_file_from(flow.example(0).file))))
    path.write_text("not a model")
    with pytest.raises(InputError, match="is no ONNX model"):
        Operator(path, started.field)
