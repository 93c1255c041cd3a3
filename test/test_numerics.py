"""The numerical core, against SciPy, dense algebra and brute force."""

import itertools

import numpy as np
import pytest
from scipy import ndimage, optimize, stats

from ferro_learn_ros.solve.bounded import bounded_step
from ferro_learn_ros.solve.changes import normal_equations, scan, scan_steps, steps
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.solve.least_squares import Linearisation, Tolerance, minimise, minimise_rows
from ferro_learn_ros.solve.linear import Banded, BlockDiagonal, Dense, Schur
from ferro_learn_ros.solve.losses import Huber, LogTail, StudentT, robust_std
from ferro_learn_ros.solve.noise import moving_mean


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def descend(residuals, lower, upper, iterations=200):
    def linearise(x):
        errors = residuals(x)
        slopes = np.array([[-20 * x[0], 10], [-1, 0]])

        def trial(damping):
            factor = Dense(slopes.T @ slopes + damping * np.eye(2))
            tried = x + factor.step(slopes.T @ errors, lower - x, upper - x)
            return tried, np.sum(residuals(tried) ** 2)

        return Linearisation(errors @ errors, trial)

    return minimise(linearise, np.array([-1.2, 1.0]), iterations, Tolerance(absolute=1e-16))


@pytest.mark.parametrize("most", [np.inf, 0.5])
def test_the_loop_finds_scipys_minimum_within_the_bounds(most):
    lower, upper = np.full(2, -np.inf), np.array([most, np.inf])
    found = descend(rosenbrock, lower, upper)
    peer = optimize.least_squares(rosenbrock, [-1.2, 1], bounds=(lower, upper), gtol=1e-14)
    assert found.converged
    assert found.point == pytest.approx(peer.x, abs=1e-6)
    assert np.all(np.diff(found.costs) < 0)
    assert not descend(rosenbrock, lower, upper, iterations=2).converged


def test_a_step_into_nan_is_rejected():
    def cliff(x):
        return rosenbrock(x) * (np.nan if x[1] < -0.5 else 1.0)

    assert descend(cliff, np.full(2, -9.0), np.full(2, 9.0)).point == pytest.approx([1, 1])


def test_rows_are_solved_each_by_itself():
    targets = np.array([[0.3], [-1.2], [np.nan], [1.4]])
    starts = np.array([[3.0, 7.0], [0.0, 7.0], [1.0, 7.0], [-2.0, 7.0]])
    found = minimise_rows(lambda rows: np.arctan(rows[:, :1]) - targets, starts, 60)
    assert found[:, 0] == pytest.approx([np.tan(0.3), np.tan(-1.2), 1.0, np.tan(1.4)], abs=1e-4)
    assert np.all(found[:, 1] == 7)


@pytest.mark.parametrize("seed", range(20))
def test_a_bounded_step_is_the_best_of_every_active_set(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-4, 4, 3)
    slopes = rng.normal(size=(5, 3)) / units
    hessian, gradient = slopes.T @ slopes, slopes.T @ rng.normal(size=5)
    lower, upper = -rng.uniform(0, 0.4, 3) * units, rng.uniform(0, 0.4, 3) * units
    if seed % 4 == 0:
        lower[0] = upper[0]
    feasible = []
    for sides in itertools.product(range(3), repeat=3):
        free, step = np.array(sides) == 2, np.where(np.array(sides) == 0, lower, upper)
        rest = gradient[free] + hessian[np.ix_(free, ~free)] @ step[~free]
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], rest)
        feasible += [step] * bool(np.all((lower <= step) & (step <= upper)))
    best = min(feasible, key=lambda step: step @ (2 * gradient + hessian @ step))
    assert Dense(hessian).step(gradient, lower, upper) / units == pytest.approx(best / units)
    assert bounded_step(hessian, gradient, lower, upper) / units == pytest.approx(best / units)


def test_an_indefinite_matrix_is_refused_and_an_empty_one_is_not():
    with pytest.raises(np.linalg.LinAlgError):
        Dense(np.diag([1.0, -1.0]))
    assert Dense(np.zeros((0, 0))).step(np.zeros(0)).shape == (0,)


@pytest.mark.parametrize("banded", [False, True])
def test_elimination_gives_the_dense_step_and_covariance(banded):
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=(20, 10))
    slopes[:, :8] *= np.kron(np.eye(4), np.ones((5, 2)))
    hessian, gradient = slopes.T @ slopes, slopes.T @ rng.normal(size=20)
    if banded:
        local = Banded(np.c_[hessian.diagonal()[:8], np.r_[hessian.diagonal(1)[:7], 0]])
    else:
        local = BlockDiagonal(np.array([hessian[i : i + 2, i : i + 2] for i in range(0, 8, 2)]))
    schur = Schur(local, hessian[:8, 8:], hessian[8:, 8:])
    step = np.concatenate(schur.step(gradient[:8], gradient[8:]))
    assert step == pytest.approx(-np.linalg.solve(hessian, gradient))
    assert schur.covariance == pytest.approx(np.linalg.inv(hessian)[8:, 8:])


@pytest.mark.parametrize("loss", [Huber(2.5), LogTail(3.0), StudentT(4.0, 2.0)])
def test_a_weight_is_the_slope_of_its_loss(loss):
    squares = np.geomspace(0.01, 1e4, 30)
    slopes = (loss.cost(squares * 1.000001) - loss.cost(squares)) / (1e-6 * squares)
    assert loss.weight(squares) == pytest.approx(slopes, rel=1e-4)


def test_the_t_loss_and_the_robust_deviation_match_their_distributions():
    errors = np.linspace(0, 9, 10)
    expected = 2 * (stats.t.logpdf(0, 4) - stats.t.logpdf(errors, 4))
    assert StudentT(4.0).cost(errors**2) == pytest.approx(expected)
    assert robust_std(stats.norm.ppf(np.linspace(0, 1, 2001), scale=3)) == pytest.approx(3, 0.01)


def test_better_needs_the_margin_and_most_cases():
    baseline = np.ones(10)
    assert compare((0.8 * baseline, baseline), 0.1).better
    assert not compare((0.95 * baseline, baseline), 0.1).better
    assert compare((1.05 * baseline, baseline), 0.1).no_worse
    assert not compare((1.1 * baseline, np.r_[100, baseline[1:]]), 0.1).better
    diverged = compare((np.r_[np.nan, 0.1 * baseline[1:]], baseline), 0.1)
    assert not (diverged.better)
    assert not (diverged.no_worse)
    assert compare((0.5 * baseline, np.r_[np.inf, baseline[1:]]), 0.1).better
    empty = compare(([], []))
    assert not (empty.better)
    assert not (empty.no_worse)
    assert not (empty.surely_better(0))
    assert not (empty.surely_worse(0))


def test_the_significance_tests_are_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).lognormal([[0.0], [0.5]], 0.5, (2, 40))
    score = stats.ttest_rel(np.log(theirs), np.log(ours)).statistic
    assert compare((ours, theirs)).surely_better(0.99 * score)
    assert not compare((ours, theirs)).surely_better(1.01 * score)
    assert compare((theirs, ours)).surely_worse(0.99 * score)


def test_a_scans_gain_is_the_fall_in_chi_squared_of_a_full_refit():
    rng = np.random.default_rng(0)
    slopes, shapes = rng.normal(size=(30, 2, 3)), np.r_[steps(30)[1:], [np.linspace(0, 1, 30)]]
    errors = rng.normal(size=(30, 2)) - 3 * slopes[:, :, 0] * (np.arange(30) >= 12)[:, None]
    found = scan(*normal_equations(errors, slopes), shapes, changing=[0], prior=0.0)

    def misfit(columns):
        return np.linalg.lstsq(columns.reshape(60, -1), errors.ravel(), rcond=None)[1][0]

    refits = [misfit(np.dstack([slopes, slopes[:, :, 0] * each[:, None]])) for each in shapes]
    assert found.gains == pytest.approx(misfit(slopes) - np.array(refits), abs=1e-4)
    assert found.best + 1 == 12
    assert found.sizes[found.best] == pytest.approx(3, abs=0.8)


def test_a_step_is_found_and_an_outlier_is_not():
    noise, slopes = np.random.default_rng(0).normal(size=(40, 1)), np.full((40, 1, 1), 4.0)
    found = scan_steps(noise - 4.0 * (np.arange(40) >= 25)[:, None], slopes, StudentT(4.0))
    assert (found.best, found.gains.max() > 60) == (25, True)
    noise[30] = 200
    assert scan_steps(noise, slopes, StudentT(4.0)).gains.max() < 10


@pytest.mark.parametrize(("count", "size"), [(30, 4), (30, 5), (3, 10), (0, 5)])
def test_a_moving_mean_is_scipys(count, size):
    signal = np.random.default_rng(0).normal(size=count)
    assert moving_mean(signal, size) == pytest.approx(ndimage.uniform_filter1d(signal, size))
