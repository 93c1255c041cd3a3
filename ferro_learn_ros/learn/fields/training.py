"""The inverse PINN of a field: first the data, and then the equations, ever more strictly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from ferro_learn_ros.core.messages import Array, Indices
from ferro_learn_ros.learn.fields.equations import Field
from ferro_learn_ros.learn.fields.samples import FieldRun
from ferro_learn_ros.learn.pinn.architecture import Architecture
from ferro_learn_ros.learn.pinn.network import Sites, TimeWindows, WindowNetwork
from ferro_learn_ros.learn.pinn.terms import Law, Term
from ferro_learn_ros.learn.pinn.training import Training, is_steady, spread
from ferro_learn_ros.learn.result import Progress

MOST_WINDOWS = 24
"""Each takes about 20 MB, and a tenth of a second in each iteration."""
_SLACKS = (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
"""Of an equation's terms."""
_SOFT = 0.02
"""Above this slack, the states' sizes are still being found."""
_ITERATIONS, _ENOUGH = 15, 3e-3
"""Of one stage; and the share of χ² that a step must gain for it to go on."""
_MOST_EXCESS = 100.0
"""χ² of the equations at which no stricter stage follows. Beyond it, the parameters would be
pulled towards a field that is easier for the network, such as a more viscous one."""
_ROWS = 3
"""Of the equations for each weight, so that a network cannot overfit the points."""
_CANDIDATES = 4
"""For each point of the equations. Those where they are missed most are the likeliest drawn."""
_EDGE = 3.0
"""A boundary has few points, yet decides as much as the inside."""
_SWING = 3.0
"""Radians of the field's motion in one window."""
_LEAST_NOISE = 1e-3
"""Of a signal: about what the networks resolve. Simulated logs can have less."""


@dataclass(frozen=True)
class Stage:
    """Where one slack led."""

    slack: float
    values: Array
    std: Array
    noise: Array
    residual: float
    """Of the equations, over their terms, at points that training has not seen."""


@dataclass(frozen=True)
class FieldTask:
    """A field and its runs: what a search sends to each worker."""

    field: Field
    records: Sequence[FieldRun]
    seed: int

    @property
    def default(self) -> Architecture:
        """More axes need more weights."""
        if (axes := len(self.field.axes)) > 2:
            return Architecture(depth=2, width=26, activation="sin")
        return Architecture(depth=axes, width=14 + 2 * axes, activation="tanh")

    depths, widths = (1, 3), (10, 28)

    @property
    def readings(self) -> Array:
        """Every measurement."""
        return np.concatenate([each.readings for each in self.records])

    def trial(self, architecture: Architecture, deadline: float) -> Array:
        """Fit without a fifth of the rows, and return the errors there: (samples, sensors)."""
        rng = np.random.default_rng(self.seed)
        held = [rng.permutation(len(each.points)) % 5 == 2 for each in self.records]
        kept = [
            replace(each, readings=np.where(rows[:, None], np.nan, each.readings))
            for each, rows in zip(self.records, held, strict=True)
        ]
        continuation = Continuation(replace(self, records=kept), architecture, deadline)
        continuation.run(lambda _stage, _share: None)
        return continuation.training.errors(continuation.data(self.records))[
            np.flatnonzero(np.hstack(held))
        ]


class Continuation:
    """One training. It begins with networks that follow the data alone."""

    def __init__(
        self, task: FieldTask, architecture: Architecture, deadline: float = math.inf
    ) -> None:
        self.task, self.field, self._rng = task, task.field, np.random.default_rng(task.seed)
        shape = (architecture.depth, architecture.width, architecture.activation)
        outputs = len(self.field.file.states)
        self.network = WindowNetwork(*shape, self.field.periodic, outputs, self.field.orders)
        self.signal = np.array([_size(each[np.isfinite(each)]) for each in task.readings.T])
        """How much each sensor's readings vary."""
        self.stages: list[Stage] = []
        counts = np.ones(len(task.records), int)
        for _ in range(3):
            self.windows = _windows(task.records, counts)
            self.training = self._follow_data(architecture, deadline)
            if self.field.steady or ((wanted := self._windows_wanted()) <= counts).all():
                break
            counts = np.maximum(wanted, counts)

    def run(self, progress: Progress) -> None:
        """Tighten the slack, for as long as the networks can follow."""
        training = self.training
        training.physics = self._physics()
        for index, slack in enumerate(_SLACKS):
            progress("Training the PINN", index / len(_SLACKS))
            if slack > _SOFT:
                training.rescale(self.windows.half.mean(axis=0))
            training.slack = np.array(slack)
            training.descend(_ITERATIONS, _ENOUGH)
            std = np.sqrt(np.diag(training.reweigh()))
            excess = float(np.sum(training.misses() ** 2)) / slack**2
            fresh, residual = self._points_missed()
            self.stages.append(Stage(slack, training.values, std, training.noise, residual))
            if slack < _SOFT:
                before = self.stages[-2]
                if excess > _MOST_EXCESS or is_steady(
                    training.values - before.values, std, before.std
                ):
                    break
            training.physics = [fresh, *training.physics[1:]]

    def data(self, records: Sequence[FieldRun]) -> Term:
        """Return the term of the measurements."""
        run = np.repeat(np.arange(len(records)), [len(each.points) for each in records])
        sites = self.windows.locate(run, np.concatenate([each.points for each in records]))
        readings = np.concatenate([each.readings for each in records])
        given = np.hstack([self._given(sites), np.nan_to_num(readings)])
        return Term(self.field.sensors, sites, given, np.isfinite(readings).astype(float))

    def states(self, run: int, points: Array) -> Array:
        """Return the states at points of one run, which come in order of time."""
        sites = self.windows.locate(np.full(len(points), run), points)
        return self._values(sites)

    def _values(self, sites: Sites) -> Array:
        training = self.training
        return training.data.needs(self.network).jets(training.weights, sites)[:, 0]

    def _follow_data(self, architecture: Architecture, deadline: float) -> Training:
        field, signal = self.field, self.signal
        data, values = self.data(self.task.records), np.array([p.value for p in field.parameters])
        last = np.zeros((self.network.width + 1, self.network.outputs))
        weights = np.tile(
            np.append(self.network.start(self.task.seed), last), (len(self.windows), 1)
        )
        training = Training(
            architecture,
            self.network,
            weights,
            field.parameters,
            values,
            data,
            physics=[],
            scales=np.zeros(self.network.outputs),
            noise=signal,
            least_noise=_LEAST_NOISE * signal,
            stiffness=1.0,
            deadline=deadline,
        )
        slopes = np.abs(data.slopes(data.jets(self.network, weights), values)[0][:, :, 0])
        gains = (slopes * data.share[:, :, None]).max(axis=0)
        seen = gains.any(axis=0)
        training.scales = 1 / np.where(seen, (gains / signal[:, None]).max(axis=0), 1.0)
        for level in (0.3, 0.05):
            misfit = np.array([spread(each) for each in training.errors().T])
            training.noise = np.clip(misfit, level * signal, np.maximum(signal, misfit))
            training.descend(_ITERATIONS // 2, 10 * _ENOUGH)
        training.reweigh()
        training.scales, training.values = training.scales * seen, values
        return training

    def _windows_wanted(self) -> Indices:
        """Return how many windows each run needs, from how fast the measured states change."""
        training, windows = self.training, self.windows
        sites, step = training.data.sites, 1e-4
        later = replace(sites, local=sites.local + step * np.eye(len(self.field.axes))[0])
        now, then = self._values(sites), self._values(later)
        seen = training.scales > 0
        rates = (then - now)[:, seen] / step / windows.half[sites.window, :1]
        pace = max(map(spread, (rates / training.scales[seen]).T), default=0.0)
        spans = np.array([np.ptp(each.extent[:, 0]) for each in self.task.records])
        wanted = np.ceil(pace * spans / _SWING)
        return np.maximum(wanted * min(1.0, MOST_WINDOWS / max(wanted.sum(), 1)), 1).astype(int)

    def _physics(self) -> list[Term]:
        field, windows = self.field, self.windows
        count, axes = self._inside_count(), len(field.axes)
        terms = [self._term(field.equations, windows.each(self._scatter(count)))]
        on_face = math.ceil(2 * count ** (1 - 1 / axes)) if axes > 1 else 1
        share = _EDGE * math.sqrt(1 if axes > 1 else count)

        def face(axis: int, side: float) -> Array:
            return np.insert(self._scatter(on_face, axes - 1), axis, side, axis=1)

        for edge in field.edges:
            initial = edge.axis == 0 and not field.steady
            which = np.flatnonzero(np.diff(windows.run, prepend=-1)) if initial else None
            sites = windows.each(face(edge.axis, edge.side), which)
            terms.append(self._term(edge.law, sites, share))
        if field.seam and len(joined := windows.joined):
            ends = face(0, 1.0)
            starts = windows.each(ends - 2 * np.eye(axes)[0], joined + 1)
            terms.append(
                replace(self._term(field.seam, windows.each(ends, joined), share), beyond=starts)
            )
        return terms

    def _points_missed(self) -> tuple[Term, float]:
        """Return the equations at new points, and by how much they are missed all over."""
        count, training = self._inside_count(), self.training
        sites = self.windows.each(self._scatter(_CANDIDATES * count))
        errors = training.errors(self._term(self.field.equations, sites)) / training.sizes[0]
        missed = np.mean(np.nan_to_num(errors, nan=1.0) ** 2, axis=1).reshape(len(self.windows), -1)
        # The first half of a Halton sequence covers the window evenly; the rest is drawn.
        odds = missed / self._rng.exponential(size=missed.shape)
        odds[:, : count // 2] = np.inf
        drawn = np.argsort(np.argsort(-odds, axis=1), axis=1) < count
        return self._term(self.field.equations, sites[drawn.ravel()]), math.sqrt(missed.mean())

    def _inside_count(self) -> int:
        enough = _ROWS * self.network.size // self.field.equations.size
        return max(enough, self.network.size if len(self.field.axes) > 1 else 0)

    def _scatter(self, count: int, axes: int | None = None) -> Array:
        axes = len(self.field.axes) if axes is None else axes
        return 2 * qmc.Halton(axes, seed=self._rng).random(count) - 1 if axes else np.zeros((1, 0))

    def _term(self, law: Law, sites: Sites, share: float = 1.0) -> Term:
        return Term(law, sites, self._given(sites), np.array(share))

    def _given(self, sites: Sites) -> Array:
        points, run = sites.points, self.windows.run[sites.window]
        inputs = [
            record.inputs_at(points[run == index, 0], self.field.file.hold)
            for index, record in enumerate(self.task.records)
        ]
        return np.hstack([points, np.concatenate(inputs)])


def _windows(records: Sequence[FieldRun], counts: Indices) -> TimeWindows:
    run = np.repeat(np.arange(len(records)), counts)
    lower, upper = np.array([records[each].extent for each in run.tolist()]).transpose(1, 0, 2)
    edges = [
        np.linspace(each.extent[0, 0], each.extent[1, 0], n + 1)
        for each, n in zip(records, counts, strict=True)
    ]
    lower[:, 0] = np.concatenate([each[:-1] for each in edges])
    upper[:, 0] = np.concatenate([each[1:] for each in edges])
    return TimeWindows(run, lower, upper)


def _size(readings: Array) -> float:
    return (float(readings.std()) or abs(float(readings[0])) or 1.0) if readings.size else 1.0
