"""The inverse PINN on the reference ODE problems, and beside DeepXDE. Times are CPU seconds."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout

import numpy as np

from bench.identification.ode_problems import PROBLEMS
from bench.trials import median_and_worst, print_table, tally
from ferro_learn_ros.learn.pinn import fit_pinn
from ferro_learn_ros.learn.result import Job


def fit(problem, seed: int) -> tuple[np.ndarray, float, bool]:
    """Return the parameters' errors, the time, and whether training converged."""
    run, start = problem.run(seed), time.process_time()
    solution = fit_pinn(problem.machine, [run], Job("pinn", seed))
    return solution.values - problem.truth, time.process_time() - start, solution.converged


def rms(values) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def accuracy(seeds: range) -> None:
    """Print each problem's error over its Cramér–Rao bound, with the start unknown."""
    ratios, rows = [], []
    for name, problem in PROBLEMS.items():
        errors, seconds, converged = zip(*(fit(problem, seed) for seed in seeds), strict=True)
        own = np.sqrt(np.mean(np.square(errors), axis=0)) / problem.bound()
        ratios += list(own)
        rows.append([name, f"{rms(own):.2f}", median_and_worst(seconds, 1), tally(converged)])
    rows.append(["All", f"**{rms(ratios):.2f}**", "", ""])
    header = ["Problem", "Error over the bound", "Training, CPU s: median / worst", "Converged"]
    print_table(f"{len(seeds)} fits of each problem:", header, rows)


def deepxde(problem, seed: int, budget: float) -> np.ndarray:
    """Train the oscillator by Adam and then L-BFGS. Return rows of the time and the errors."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    dde.config.set_default_float("float64")
    dde.config.set_random_seed(seed)
    run, history = problem.run(seed), []
    # It gets the scaling that it does not find by itself: time, parameters and residual near 1.
    sizes = np.array([upper for _, _, upper in problem.parameters.values()])
    shares = [dde.Variable(0.5), dde.Variable(0.5)]

    def equation(t, x):
        c, k = (share * size for share, size in zip(shares, sizes, strict=True))
        return (dde.grad.hessian(x, t) + c * dde.grad.jacobian(x, t) + k * x) / 10

    class Watch(dde.callbacks.Callback):
        def on_epoch_end(self):
            values = sizes * [share.item() for share in shares]
            history.append([time.process_time() - start, *(values - problem.truth)])
            self.model.stop_training = history[-1][0] > budget

    seen = dde.icbc.PointSetBC(run.time[:, None], run.measured[:, :1])
    data = dde.data.PDE(dde.geometry.TimeDomain(0, problem.span), equation, [seen], num_domain=100)
    net = dde.nn.FNN([1, 32, 32, 32, 1], "tanh", "Glorot uniform")
    net.apply_feature_transform(lambda t: t - problem.span / 2)
    model, start = dde.Model(data, net), time.process_time()
    model.compile("adam", lr=3e-3, external_trainable_variables=shares, verbose=0)
    model.train(iterations=2000, callbacks=[Watch()], verbose=0)
    dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**6)
    dde.optimizers.LBFGS_options.update(iter_per_step=50, fun_per_step=65)
    # PyTorch's L-BFGS tests absolute sizes, and would stop early on a loss this small.
    model.compile("L-BFGS", loss_weights=[1e4, 1e4], external_trainable_variables=shares, verbose=0)
    model.train(callbacks=[Watch()], verbose=0)
    return np.array(history)


def race(seed: int, budget: float) -> None:
    """Print our error, and DeepXDE's as its time goes by."""
    problem = PROBLEMS["oscillator"]
    errors, seconds, _ = fit(problem, seed)
    with redirect_stdout(sys.stderr):
        history = deepxde(problem, seed, budget)
    quarters = np.searchsorted(history[:, 0], np.linspace(0, history[-1, 0], 5)[1:])
    runs = [("Ours, with compiling", seconds, errors)]
    runs += [("DeepXDE", row[0], row[1:]) for row in history[quarters]]
    rows = [[name, f"{took:.1f}", f"{rms(off / problem.bound()):.1f}"] for name, took, off in runs]
    print_table("One fit of the oscillator:", ["PINN", "CPU s", "Error over the bound"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--deepxde", type=float, default=0, help="Race it for this many seconds.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:  # No search's winner.
        if options.deepxde:
            race(1, options.deepxde)
        if options.seeds:
            accuracy(range(1, options.seeds + 1))
