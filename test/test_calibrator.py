"""The rolling calibrator on a straight line, whose answers are known."""

import casadi as ca
import numpy as np
import pytest

from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.model.system import Parameter

NOISE = 0.05


class Line:
    """Feeds y = slope·x + offset, ten samples a second."""

    def __init__(self, seed=0, upper=np.inf):
        values, data = ca.SX.sym("values", 2), ca.SX.sym("data", 2)
        residual = ca.Function("line", [values, data], [values[0] * data[0] + values[1] - data[1]])
        parameters = [
            Parameter("slope", "", 1.0, 1.0, upper=upper),
            Parameter("offset", "", 0.0, 1.0),
        ]
        jumps = [Jump({"slope": 1.0}), Jump({"offset": 1.0})]
        self.calibrator = RollingCalibrator(parameters, residual, jumps)
        self.rng, self.points = np.random.default_rng(seed), []

    def feed(self, count, slope, offset=0.3, spread=1.0, outliers=0.0):
        for _ in range(count):
            x = spread * self.rng.uniform(-1, 1)
            y = slope * x + offset + NOISE * self.rng.normal() + 5 * (self.rng.random() < outliers)
            self.points.append((x, y))
            shown = frozenset(["slope", "offset"] if spread else ["offset"])
            observation = Observation(0.1 * len(self.points), np.array([x, y]), NOISE, 1, shown)
            self.calibrator.add(observation, window=3.0, memory=60.0)
        return self.calibrator.estimates()


def test_it_agrees_with_least_squares_over_far_more_than_its_window():
    line = Line()
    found = line.feed(200, slope=2.0)
    slope, offset = np.polyfit(*np.transpose(line.points), 1)
    assert found["slope"].value == pytest.approx(slope, abs=0.006)
    assert found["offset"].value == pytest.approx(offset, abs=0.004)
    assert found["slope"].identified


def test_its_intervals_hold_the_truth_and_are_not_vacuous():
    found = [Line(seed).feed(40, slope=2.0)["slope"] for seed in range(30)]
    assert sum(abs(each.value - 2.0) < 1.96 * each.std for each in found) >= 27
    assert max(each.std for each in found) < 3 * NOISE * np.sqrt(3 / 40)


def test_it_follows_a_jump_within_a_second_and_keeps_the_rest():
    line = Line()
    line.feed(100, slope=2.0)
    found = line.feed(10, slope=1.2)
    assert found["slope"].value == pytest.approx(1.2, abs=0.08)
    assert found["offset"].value == pytest.approx(0.3, abs=0.02)


def test_it_seldom_refits_while_nothing_is_new_and_at_once_after_a_surprise():
    line = Line()
    line.feed(100, slope=2.0)
    steady = [line.feed(1, slope=2.0)["offset"].value for _ in range(100)]
    assert 10 <= len(set(steady)) < 25
    assert line.feed(1, slope=2.0, offset=1.0)["offset"].value != steady[-1]


def test_outliers_hardly_move_it():
    found = Line().feed(200, slope=2.0, outliers=0.05)
    assert found["slope"].value == pytest.approx(2.0, abs=0.03)
    assert found["offset"].value == pytest.approx(0.3, abs=0.02)


def test_what_is_not_excited_is_neither_identified_nor_forgotten():
    line = Line()
    assert not line.feed(100, slope=2.0, spread=0.0)["slope"].identified
    known = line.feed(50, slope=2.0)["slope"]
    later = line.feed(600, slope=2.0, spread=0.0)["slope"]
    assert later.identified
    assert later.value == pytest.approx(known.value, abs=0.01)


def test_it_stays_inside_its_bounds():
    assert Line(upper=1.5).feed(50, slope=2.0)["slope"].value == pytest.approx(1.5)


def test_a_slight_model_error_does_not_carry_off_values_that_show_only_as_a_sum():
    values, data = ca.SX.sym("values", 2), ca.SX.sym("data")
    error = values[0] + (1 + 0.002 * data) * values[1] - 0.05 * data  # as if the second were 25
    parameters = [Parameter(name, "", 0.0, 1.0) for name in "ab"]
    calibrator = RollingCalibrator(parameters, ca.Function("error", [values, data], [error]), [])
    for step in range(1000):
        observation = Observation(0.1 * step, np.array([(-1.0) ** step]), 0.1, 1, frozenset("ab"))
        calibrator.add(observation, window=1.0, memory=2.0)
    assert np.abs(calibrator.vector).max() < 0.3
