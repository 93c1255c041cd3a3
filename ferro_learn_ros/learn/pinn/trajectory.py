"""The inverse PINN of ordinary differential equations.

The networks first follow the data. Then the equations' slack is tightened, stage by stage, and a
window is split wherever its network cannot keep up. So no error grows over a long or chaotic run,
and a stiff layer or an input's jump gets windows of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.pinn.architecture import Architecture
from ferro_learn_ros.learn.pinn.network import WindowNetwork
from ferro_learn_ros.learn.pinn.terms import Law, Term
from ferro_learn_ros.learn.pinn.training import Training, is_steady, spread
from ferro_learn_ros.learn.pinn.window_splitting import cuts, first_windows, windows_between
from ferro_learn_ros.learn.result import MethodSolution, Progress
from ferro_learn_ros.learn.shooting.initial_states import first_fit
from ferro_learn_ros.learn.shooting.problem import ShootingProblem
from ferro_learn_ros.learn.shooting.samples import Samples, wrap
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine

_SLACKS = (0.1, 0.02, 3e-3, 5e-4, 1e-4, 2e-5)
"""Of an equation's terms. Below the last, float64 no longer carries the normal equations."""
_FIRM = 1e-3
"""Above this slack the data lead, and the states' sizes are still being found."""
_STIFFNESS = 1e4
"""Evenly spread features are good already, and steps of the last layer alone are nearly linear."""
_ITERATIONS = 12
"""Between two changes of the slack or the windows."""
_ENOUGH, _FINISHED = 5e-3, 3e-4
"""The share of χ² that a step must gain for a stage to go on, and for the last one."""
_UNRESOLVED = 0.3
"""χ² that a window may have from its network's limits. More would bias the parameters."""
_EARLY_TOLERANCE = 100.0
"""Before the last stage, a window gets more slack only if its χ² is this many times too high."""
_SPLITS = 4
"""Rounds of splitting in one stage."""
_MOST_ENTRIES = 6e6
"""Windows × weights², which time and memory follow: 2,400 windows of two states."""
_SEAM = 10.0
"""A jump between windows counts this many times what the same drift within one would."""
_LEAST_NOISE = 1e-5
"""Of a signal: about what the networks resolve. Simulated logs can have less."""
_HIDDEN_START = 0.1
"""Of a state that no sensor shows. Zero is often a saddle, or a division by zero."""
_SEGMENTS = 200
"""Into which a trial cuts a run, to hold out every fifth."""


@dataclass(frozen=True)
class TrajectoryTask:
    """A machine and its runs: what a search sends to each worker."""

    machine: Machine
    runs: Sequence[Run]
    seed: int
    default = Architecture(depth=1, width=12, activation="tanh")
    depths, widths = (1, 2), (8, 16)

    @property
    def readings(self) -> Array:
        """Every measurement."""
        return np.concatenate([run.measured for run in self.runs])

    def train(self, architecture: Architecture, progress: Progress) -> MethodSolution:
        """Fit all of the data."""
        continuation = _TrajectoryContinuation(self, architecture, math.inf)
        converged, training = continuation.run(progress), continuation.training
        states = training.network.jets(training.weights, training.data.sites)[:, 0]
        return MethodSolution(
            training.values,
            [states[rows] for rows in continuation.samples.slices],
            converged,
            np.array(training.losses),
            details={"pinn": training.summary()},
        )

    def trial(self, architecture: Architecture, deadline: float) -> Array:
        """Fit without a fifth of each run, and return the errors there: (samples, sensors)."""
        held = [
            np.arange(len(run.time)) // (1 + len(run.time) // _SEGMENTS) % 5 == 2
            for run in self.runs
        ]
        kept = [
            replace(run, measured=np.where(rows[:, None], np.nan, run.measured))
            for run, rows in zip(self.runs, held, strict=True)
        ]
        continuation = _TrajectoryContinuation(replace(self, runs=kept), architecture, deadline)
        continuation.run(lambda _stage, _share: None)
        whole = Samples.of(self.machine, self.runs)
        errors = continuation.training.errors(continuation.data(whole))
        return np.where(whole.wraps, wrap(errors), errors)[np.flatnonzero(np.hstack(held))]


class _TrajectoryContinuation:
    """The windows of one training, and how they change."""

    def __init__(self, task: TrajectoryTask, architecture: Architecture, deadline: float) -> None:
        machine, problem = task.machine, ShootingProblem(task.machine, task.runs)
        self.samples = samples = problem.samples
        self.hold, count = machine.file.hold, len(machine.file.states)
        self.equations, self.sensors, self.seams = _laws(machine)
        shape = (architecture.depth, architecture.width, architecture.activation)
        self.network = network = WindowNetwork(*shape, (False,), count, ((0,), (1,)))
        self.hidden = network.start(task.seed)
        self.nodes, self.spans = legendre.leggauss(2 * architecture.width)
        self.most = int(_MOST_ENTRIES / network.size**2)
        self.windows = first_windows(samples, self.hold, self.most)
        # Of the window that a sample is typically in, however many short ones there are.
        self.reach = np.median(self.windows.half[self.data(samples).sites.window], axis=0)

        values = machine.system.values()
        guess = first_fit(problem, values, np.full(count, _HIDDEN_START)).states
        targets = self._at_nodes(guess, hold=False).reshape(len(self.windows), -1, count)
        self.training = training = Training(
            architecture,
            network,
            network.imitate(self.hidden, self.nodes[:, None], targets, smoothing=1e-2),
            machine.system.parameters,
            values,
            self.data(samples),
            self._physics(),
            scales=np.where(np.ptp(guess, axis=0) > 0, guess.std(axis=0), 0.0),
            noise=samples.noise_bound,
            least_noise=np.maximum(samples.least_noise, _LEAST_NOISE * samples.spread),
            stiffness=_STIFFNESS,
            deadline=deadline,
        )
        misfit = np.array([spread(each) for each in training.errors().T])
        training.noise = np.clip(misfit, 1e-3 * samples.spread, 0.1 * samples.spread)

    def run(self, progress: Progress) -> bool:
        """Train, and say whether the last stage came to rest."""
        training, std = self.training, np.full(len(self.training.values), np.inf)
        for stage, slack in enumerate(_SLACKS):
            progress("Training the PINN", stage / len(_SLACKS))
            if slack > _FIRM:
                training.rescale(self.reach)
            before, looser = training.values, std
            settled = self._tighten(slack)
            std = np.sqrt(np.diag(training.reweigh()))
            if slack < _FIRM and settled and is_steady(training.values - before, std, looser):
                break
        self._ease(slack, 1.0)
        return training.descend(2 * _ITERATIONS, _FINISHED)

    def data(self, samples: Samples) -> Term:
        """Return the term of the measurements."""
        run = np.repeat(np.arange(len(samples.runs)), [len(each.time) for each in samples.runs])
        given = np.nan_to_num(np.hstack([samples.inputs, samples.continuous]))
        sites = self.windows.locate(run, samples.time[:, None])
        return Term(self.sensors, sites, given, samples.seen.astype(float))

    def _tighten(self, slack: float) -> bool:
        # While the data lead, the networks follow some noise, which is no reason to split.
        allowed = _UNRESOLVED * max(1.0, slack / _FIRM)
        for splits_left in reversed(range(_SPLITS + 1)):
            self._ease(slack, _EARLY_TOLERANCE)
            settled = self.training.descend(_ITERATIONS // 3, _ENOUGH)
            if not (splits_left and self._split(self._costs(slack)[1] / allowed)):
                break
        return settled or self.training.descend(_ITERATIONS, _ENOUGH)

    def _costs(self, slack: float) -> tuple[Array, Array]:
        """Return each window's χ² at this slack, and the part that is too fine for its network."""
        training = self.training
        misses = training.misses() * training.physics[0].share / slack
        misses = misses.reshape(len(self.windows), len(self.nodes), -1)
        smooth = legendre.legvander(self.nodes, self.network.width // 2)
        basis = np.linalg.qr(smooth * np.sqrt(self.spans)[:, None])[0]
        rough = misses - basis @ (basis.T @ misses)
        return np.sum(misses**2, axis=1).max(axis=1), np.sum(rough**2, axis=1).max(axis=1)

    def _ease(self, slack: float, tolerance: float) -> None:
        """Set the slack, with more for the windows in which the equations cannot hold."""
        total, rough = self._costs(slack)
        excess = np.maximum(rough / _UNRESOLVED, total / len(self.nodes)) / tolerance
        self.training.slack = slack * np.sqrt(np.maximum(excess, 1.0))

    def _split(self, excess: Array) -> bool:
        """Split the windows with an excess above 1, the worst first. Say whether any were."""
        old, training = self.windows, self.training
        worst = np.argsort(-excess)[: max(self.most - len(old), 0)]
        edges = [[run.time[0]] for run in self.samples.runs]
        for window in worst[excess[worst] > 1]:
            run, ends = old.run[window], (old.lower[window, 0], old.upper[window, 0])
            edges[run] += cuts(self.samples.runs[run], *ends, self.hold)
        if all(len(each) == 1 for each in edges):
            return False
        self.windows = new = windows_between(
            [np.union1d(own, old.upper[old.run == run, 0]) for run, own in enumerate(edges)]
        )
        parents = old.locate(new.run, new.lower + new.half).window
        fresh = np.flatnonzero(new.half[:, 0] < old.half[parents, 0])
        sites = new.each(self.nodes[:, None], fresh)
        jets = self.network.jets(training.weights, old.locate(new.run[sites.window], sites.points))
        targets = jets[:, 0].reshape(len(fresh), len(self.nodes), -1)
        training.weights = training.weights[parents]
        training.weights[fresh] = self.network.imitate(
            self.hidden, self.nodes[:, None], targets, smoothing=1e-7
        )
        training.data, training.physics = self.data(self.samples), self._physics()
        return True

    def _physics(self) -> list[Term]:
        """Return the equations and the seams. Their χ² is an integral, so splitting keeps it."""
        windows, one = self.windows, np.ones((1, 1))
        lengths = np.outer(windows.half[:, 0] / self.reach[0], self.spans).reshape(-1, 1)
        inputs = self._at_nodes(self.samples.inputs, self.hold)
        share = np.sqrt(lengths * self.network.width)
        terms = [Term(self.equations, windows.each(self.nodes[:, None]), inputs, share)]
        if len(joined := windows.joined):
            ends, starts = windows.each(one, joined), windows.each(-one, joined + 1)
            terms.append(Term(self.seams, ends, np.zeros((len(joined), 0)), _SEAM * one, starts))
        return terms

    def _at_nodes(self, series: Array, hold: bool) -> Array:
        """Interpolate a row for each sample to every window's nodes."""
        sites, parts = self.windows.each(self.nodes[:, None]), []
        times, owner = sites.points[:, 0], self.windows.run[sites.window]
        for index, rows in enumerate(self.samples.slices):
            time, values, own = self.samples.time[rows], series[rows], times[owner == index]
            before = np.clip(np.searchsorted(time, own, "right") - 1, 0, len(time) - 2)
            share = 0 * own if hold else (own - time[before]) / np.diff(time)[before]
            parts.append(values[before] + share[:, None] * np.diff(values, axis=0)[before])
        return np.concatenate(parts)


def _laws(machine: Machine) -> tuple[Law, Law, Law]:
    """Return those of the equations, the measurements and the seams."""
    x, u, p = machine.symbols()
    rate, readings = ca.SX.sym("rate", x.numel()), ca.SX.sym("readings", len(machine.measured))
    jet = ca.vertcat(x, rate)
    return (
        Law(jet, u, p, rate - machine.system.dynamics(x, u, p, 0)),
        Law(jet, ca.vertcat(u, readings), p, machine.measure(x, u, p) - readings),
        Law(jet, ca.SX(0, 1), p, x),
    )
