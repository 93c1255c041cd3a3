"""The movement primitive, against motions that are known in closed form."""

import numpy as np
import pytest

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.skills import Dmp

MOTIONS = {
    "reach": lambda s: [3 * s**2 - 2 * s**3, 0.5 * np.sin(np.pi * s / 2) ** 2],
    "hop": lambda s: [s, 0.3 * np.sin(np.pi * s) ** 2],
    "circle at full speed": lambda s: [np.cos(2 * np.pi * s), np.sin(2 * np.pi * s)],
    "scribble": lambda s: [s + 0.2 * np.sin(50 * s), 0.2 * np.cos(70 * s), 0 * s],
    "corner and pause": lambda s: [np.clip(3 * s, 0, 1), np.clip(3 * s - 2, 0, 1)],
}


def motion(name, shares):
    return np.column_stack(MOTIONS[name](shares))


def taught(name):
    shares = np.linspace(0, 1, 400)
    return Dmp.fit(7 + 4 * shares, motion(name, shares))


@pytest.mark.parametrize("noise", [0, 0.001])
@pytest.mark.parametrize("name", MOTIONS)
def test_it_replays_within_a_hundredth_of_the_size(name, noise):
    rng = np.random.default_rng(0)
    shares = np.sort(np.append([0, 1], rng.uniform(size=800)))
    shown = motion(name, shares)
    times, path = Dmp.fit(4 * shares, shown + rng.normal(0, noise, shown.shape)).rollout()
    error = np.linalg.norm(path - motion(name, times / 4), axis=1).max()
    assert error < 0.01 * np.ptp(shown, axis=0).max()


def test_it_arrives_on_time_whatever_the_weights():
    rng, skill = np.random.default_rng(1), taught("hop")
    for _ in range(200):
        skill.weights = rng.normal(size=skill.weights.shape) * 10 ** rng.uniform(0, 12)
        start, goal, duration = *rng.uniform(-9, 9, (2, 2)), rng.uniform(0.005, 9)
        times, path = skill.rollout(start=start, goal=goal, duration=duration, dt=0.01)
        assert (times[0], times[-1]) == (0, duration)
        np.testing.assert_allclose(path[[0, -1]], [start, goal], atol=1e-5)
        np.testing.assert_allclose(path[-1], goal, atol=1e-14)


def test_the_shape_scales_with_the_goal_and_a_returning_axis_keeps_its_own():
    times, path = taught("reach").rollout(start=[5, 5], goal=[3, 6.5])
    np.testing.assert_allclose(path, 5 + [-2, 3] * motion("reach", times / 4), atol=1e-3)
    times, path = taught("hop").rollout(start=[0, 1], goal=[3, 1])
    np.testing.assert_allclose(path, [0, 1] + [3, 1] * motion("hop", times / 4), atol=1e-3)


def test_the_duration_changes_the_timing_alone():
    skill = taught("scribble")
    (_, fast), (_, slow) = (skill.rollout(duration=each) for each in (1.0, 5.0))
    np.testing.assert_allclose(fast, slow[::5], atol=1e-12)


@pytest.mark.parametrize(
    ("times", "positions", "said"),
    [
        ([], [], "too short"),
        ([0, 1], [[0], [1]], "too short"),
        (range(9), np.ones((9, 2)), "does not move"),
        (range(9), np.eye(8), "one time for each row"),
        ([0, 1, 1, 2, 3], np.eye(5), "must rise"),
        (range(5), np.full((5, 1), np.nan), "NaN"),
    ],
)
def test_a_useless_demonstration_is_refused(times, positions, said):
    with pytest.raises(InputError, match=said):
        Dmp.fit(times, positions)


@pytest.mark.parametrize(
    "asked", [{"goal": [1]}, {"start": [0, np.inf]}, {"duration": 0}, {"dt": 1e-12}, {"dt": np.nan}]
)
def test_a_useless_request_is_refused(asked):
    with pytest.raises(InputError, match=next(iter(asked))):
        taught("hop").rollout(**asked)
