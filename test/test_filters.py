"""The benchmark's filters against FilterPy, on a pendulum whose parameters are states."""

import numpy as np
import pytest
from filterpy.kalman import ExtendedKalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter

from bench.baselines.kalman import FILTERS
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import build_machine

DT, NOISE = 0.01, 0.02
START, STD = np.array([1.0, 0.0, 9.0]), np.array([0.1, 0.3, 1.0])
PROCESS = np.array([1e-4, 1e-2, 1e-2])


def moved(z, dt=DT):
    def rates(z):
        return np.array([z[1], -z[2] * np.sin(z[0]), 0 * z[0]])

    k1 = rates(z)
    k2 = rates(z + dt / 2 * k1)
    k3 = rates(z + dt / 2 * k2)
    return z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rates(z + dt * k3))


@pytest.fixture(scope="module")
def angles():
    states = [np.array([1.0, 0.0, 10.0])]
    for _ in range(150):
        states.append(moved(states[-1]))
    return np.array(states)[:, :1] + np.random.default_rng(0).normal(0, NOISE, (151, 1))


@pytest.fixture
def ours(angles):
    def run(name, lower=-1):
        keys = {"states": ["q", "w"], "equations": {"q": "w", "w": "-k * sin(q)"}}
        keys |= {
            "parameters": {"k": {"bounds": [lower, 30], "guess": 9}},
            "measurements": {"q": "q"},
        }
        log = Run("", DT * np.arange(len(angles)), angles[:, :0], angles)
        baseline = FILTERS[name](build_machine(system_file_from(keys)), 1)
        return baseline.run(log, START, STD[None], PROCESS[None], np.array([[NOISE]]))[:, 0]

    return run


def prepared(peer):
    peer.x = START.copy()
    peer.P = np.diag(STD**2)
    peer.Q = np.diag(PROCESS * DT)
    peer.R = NOISE**2
    return peer


def test_the_extended_and_error_state_filters_agree_with_filterpy(ours, angles):
    peer, means = prepared(ExtendedKalmanFilter(3, 1)), []
    peer.predict_x = lambda _: setattr(peer, "x", moved(peer.x))
    for k, angle in enumerate(angles):
        if k:
            peer.F = moved(peer.x[:, None] + 1e-20j * np.eye(3)).imag * 1e20
            peer.predict()
        peer.update(angle, lambda _: np.eye(1, 3), lambda z: z[:1])
        means.append(peer.x)
    np.testing.assert_allclose(ours("EKF"), means, atol=1e-9)
    # Its transition comes from the rates at the step's start, and its ratios change the path.
    np.testing.assert_allclose(ours("ESKF"), means, atol=0.02)
    np.testing.assert_allclose(ours("ESKF", lower=1)[-1], means[-1], atol=0.05)


def test_the_unscented_filter_agrees_with_filterpy(ours, angles):
    points = MerweScaledSigmaPoints(3, alpha=0.1, beta=2.0, kappa=0.0)
    peer, means = prepared(UnscentedKalmanFilter(3, 1, DT, lambda z: z[:1], moved, points)), []
    for k, angle in enumerate(angles):
        if k:
            peer.predict()
        peer.sigmas_f = points.sigma_points(peer.x, peer.P)  # So that they hold the process noise.
        peer.update(angle)
        means.append(peer.x)
    np.testing.assert_allclose(ours("UKF"), means, atol=1e-8)
