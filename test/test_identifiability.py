"""What a fit may call identified, and arms whose torques are rough."""

import numpy as np
import pinocchio as pin
import pytest
from scipy.signal import lsim

from ferro_learn_ros import engine
from ferro_learn_ros.learn.inference.uncertainty import assess_parameters
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.templates.machines._arm import _LINKS, urdf_of
from ferro_learn_ros.templates.machines._examples import tones


@pytest.mark.parametrize(
    ("value", "std", "bounds", "identified", "code"),
    [
        (193, 5, (0, 10_000), True, None),
        (193, 55, (0, 10_000), False, "imprecise"),
        (0.001, 0.002, (-1, 1), True, None),
        (2.0, 0.01, (2, 5), False, "at_bound"),
        (0.0, 0.001, (0, 1), False, "at_bound"),
    ],
)
def test_a_wide_interval_or_a_bound_is_not_identified(value, std, bounds, identified, code):
    parameter = Parameter("k", "", value, 1.0, *bounds)
    slopes = np.full((100, 1, 1), 0.1 / std)
    assessment = assess_parameters(
        [parameter], np.array([float(value)]), slopes, np.zeros((100, 1))
    )
    assert assessment.estimates["k"].std == pytest.approx(std, rel=0.01)
    assert assessment.estimates["k"].identified is identified
    assert [each.code for each in assessment.findings] == [code] * bool(code)


def test_a_free_scale_is_not_identified_even_when_the_equations_are_rough():
    time, rng = np.arange(600) / 50, np.random.default_rng(0)
    push = tones(rng, [1.0], 0.8)(time)[:, 0]
    level = lsim(([6.0], [1.0, 2.0]), push + rng.normal(0, 0.3, 600), time)[1]
    bounds = {"bounds": [0.5, 6]}
    system = {
        "states": ["x"],
        "inputs": ["u"],
        "parameters": {"a": bounds, "b": bounds, "c": bounds},
        "equations": {"x": "-a * x + b * u"},
        "measurements": {"y": "c * x"},
    }
    fit = engine.fit(system, {"time": time, "u": push, "y": rng.normal(level, 0.003)})
    a, b, c = fit.parameters.values()
    assert (a.identified, b.identified, c.identified) == (True, False, False)
    assert (a.value, b.value * c.value) == pytest.approx((2, 6), rel=0.1)
    assert "not_identifiable" in [each.code for each in fit.findings]


@pytest.mark.parametrize("coupled", [True, False])
def test_an_arm_with_rough_torques_gives_its_base_parameters_and_any_coupling(coupled):
    rng, urdf, time = np.random.default_rng(0), urdf_of(_LINKS[:3]), np.arange(3000) / 200
    model, path = pin.buildModelFromXML(urdf), tones(rng, np.full(3, 0.7), highest=0.7)
    model.inertias[3] = pin.Inertia(4.0, np.array([-0.03, 0.02, 0.14]), np.diag([0.05, 0.04, 0.02]))
    angles, speeds, rates, data = *(path(time, order) for order in range(3)), model.createData()
    torques = np.array(
        [pin.rnea(model, data, *e).copy() for e in zip(angles, speeds, rates, strict=True)]
    )
    torques += 1.5 * np.tanh(speeds / 0.05) + 0.8 * speeds
    motor = speeds[:, 1] - speeds[:, 2]
    torques += coupled * np.outer(1.2 * np.tanh(motor / 0.05), [0, 1, -1])
    log = {f"joint{i + 1}": rng.normal(angles[:, i], 1e-6) for i in range(3)}
    log |= {f"joint{i + 1}_effort": rng.normal(torques[:, i], 0.5) for i in range(3)}
    fit = engine.fit({"template": "chain", "urdf": urdf}, {"time": time, **log})
    assert (fit.good, fit.outcome.method) == (True, "inverse_dynamics")
    assert fit.file.options.get("coupled") == ([{"joint2": 1, "joint3": -1}] if coupled else None)
    truth = {f"joint{i}_friction": 1.5 for i in (1, 2, 3)} | {"coupling1_friction": 1.2}
    for name in list(truth)[: 3 + coupled]:
        assert abs(fit.parameters[name].value - truth[name]) < 4 * fit.parameters[name].std < 0.3

    base = fit.summary()["base_parameters"]
    regressor = [
        pin.computeJointTorqueRegressor(model, data, *rng.normal(size=(3, 3))).copy()
        for _ in range(30)
    ]
    inertial = [text for text in base if text.startswith("link")]
    assert len(inertial) == np.linalg.matrix_rank(np.concatenate(regressor), 1e-8)
    assert base["link3_MZ"]["value"] == pytest.approx(4.0 * 0.14, abs=4 * base["link3_MZ"]["std"])
    assert base["link3_MZ"]["identified"]
