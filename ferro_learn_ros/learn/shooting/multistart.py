"""Finds the best fit from the parameters' own start, and from others if that one fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.inference.unit_box import Box
from ferro_learn_ros.learn.result import Progress
from ferro_learn_ros.learn.shooting.continuation import Settled, relax, settle
from ferro_learn_ros.learn.shooting.gauss_newton import (
    descend,
    linearise,
    predicted_step,
    reweigh,
    variance_components,
    with_estimated_noise,
)
from ferro_learn_ros.learn.shooting.initial_states import first_fit
from ferro_learn_ros.learn.shooting.problem import Fit, ShootingProblem
from ferro_learn_ros.learn.shooting.smoother import Smoother
from ferro_learn_ros.logs.runs import Run

_FILLS = (0.1, 1.0, -1.0, 10.0)
"""Where states start that no measurement shows. Zero is too often a singular point."""
_SUSPECT = 0.03
"""A misfit that may be a false minimum's."""
_EXCERPT = 1200
"""Samples on which other starts are tried."""
_STARTS = 6
_BUSIEST = 4e6
"""Operations that all slopes take. A larger machine gets fewer starts."""
_PATIENCE = 25
"""Steps from one start."""
_STRICT = 1e-3
"""Of the first drift."""
_RIGID = 6.0
"""Degrees of freedom in the defects. A start that needs fewer leaves nothing to improve on."""
_SCAN = 150
"""Values across its bounds, for a parameter that may hide a narrow valley, as a frequency does."""
_BETTER = 15.0
"""A fall in `Smoother.deviance` that chance does not give."""


@dataclass(frozen=True)
class _Start:
    values: Array
    fill: float = _FILLS[0]
    strict: bool = False
    """Whether the states obey the equations from the first step, as in single shooting. A state
    that is free to follow the data can shrink instead, if the parameters scale it."""


def search(
    problem: ShootingProblem, seed: int, progress: Progress, near: Fit | None = None
) -> Settled:
    """Fit the parameters, the states and the noise, first from `near` if that is given."""
    progress("Following the data", 0.1)
    first = (
        linearise(problem, near)
        if near
        else _relaxed(problem, _Start(problem.machine.system.values()))
    )
    progress("Lengthening the horizon", 0.3)
    settled = settle(problem, first.fit) if first else None
    if settled and (settled.white or settled.misfit.max() < _SUSPECT):
        return settled
    progress("Trying other starts", 0.5)
    start = _better_start(problem, first.fit.values if first else None, seed)
    other = _relaxed(problem, start) if start else None
    if other:
        second = settle(problem, other.fit)
        if not settled or second.white or second.loose.deviance < settled.loose.deviance:
            return second
    if not settled:
        raise InputError(
            "equations: they give NaN or infinity on these data, from every start that was tried. "
            "Look for a division by zero, or a root or logarithm of a negative number."
        )
    return settled


def _relaxed(problem: ShootingProblem, start: _Start) -> Smoother | None:
    fit = first_fit(problem, start.values, np.full(len(problem.machine.file.states), start.fill))
    at = linearise(problem, fit)
    if start.strict:
        at = reweigh(at, replace(fit, drift=_STRICT * fit.drift, noise=problem.samples.spread))
        for _ in range(4):
            at = descend(at, 6, 1.0)[0]
            at = reweigh(at, with_estimated_noise(at))
    at = relax(at, _PATIENCE)
    return at if at.deviance < 1e300 else None


def _better_start(whole: ShootingProblem, reached: Array | None, seed: int) -> _Start | None:
    """Return a start that explains an excerpt clearly better than the values reached."""
    problem = whole if len(whole.samples.time) <= _EXCERPT else _excerpt(whole)
    best = None if reached is None else _relaxed(problem, _Start(reached))
    found = None
    for start in _starts(problem, best, seed):
        at = _relaxed(problem, start)
        if at and (not best or at.deviance < best.deviance - _BETTER):
            best, found = at, replace(start, values=at.fit.values)
            if variance_components(at)[1].sum() < _RIGID:
                break
    return found


def _starts(problem: ShootingProblem, near: Smoother | None, seed: int) -> Iterator[_Start]:
    system = problem.machine.system
    work = problem.flow.rates.operations * len(problem.samples.time)
    if near and work < _BUSIEST:
        yield from map(_Start, _scanned(near))
    yield _Start(system.values(), strict=True)
    box = Box.of(system.parameters)
    count = min(_STARTS, int(_STARTS * _BUSIEST / work)) if near else _STARTS
    strata = np.tile(np.linspace(0, 1, 2 * count + 1)[1::2], (len(box.lower), 1))
    latin_hypercube = np.random.default_rng(seed).permuted(strata, axis=1).T
    for index, place in enumerate(latin_hypercube):
        yield _Start(box.values(place), _FILLS[(index + 1) % len(_FILLS)], index % 3 == 2)


def _scanned(at: Smoother) -> Iterator[Array]:
    """Yield the most promising values of each parameter inside a sine."""
    problem, fit = at.problem, at.fit
    box, (x, u, p) = problem.box(fit), problem.machine.symbols()
    both = ca.vertcat(problem.machine.system.dynamics(x, u, p, 0), problem.machine.measure(x, u, p))
    for index in _inside_sines(both, p)[:_STARTS]:
        trials = np.tile(box.place(fit.values), (_SCAN, 1))
        trials[:, index] = (np.arange(_SCAN) + 0.5) / _SCAN
        costs, others = [], np.arange(len(fit.values)) != index
        for place in trials:
            trial = linearise(problem, replace(fit, values=box.values(place), free=others))
            move, fall = predicted_step(trial)
            costs.append(np.sum(trial.fixed[1] ** 2) - fall)
            place[:] += move
        yield from (box.values(trials[best]) for best in np.argsort(costs)[:2])


def _inside_sines(expression: ca.SX, parameters: ca.SX) -> list[int]:
    pending, seen, inside = list(expression.nonzeros()), set(), set()
    while pending:
        node = pending.pop()
        if node.element_hash() in seen:
            continue
        seen.add(node.element_hash())
        if node.is_op(ca.OP_SIN) or node.is_op(ca.OP_COS):
            inside.update(np.flatnonzero(ca.which_depends(node, parameters, 1, False)).tolist())
        pending += [node.dep(i) for i in range(node.n_dep())]
    return sorted(inside)


def _excerpt(problem: ShootingProblem) -> ShootingProblem:
    """Return the most active segments of the runs, as a smaller problem."""
    samples, length = problem.samples, _EXCERPT // min(len(problem.samples.runs), 3)
    pieces = []
    for run, rows in zip(samples.runs, samples.slices, strict=True):
        scaled = np.ma.masked_invalid(samples.despiked[rows] / samples.spread)
        for first in range(0, len(run.time) - 1, length):
            part = slice(first, first + length)
            piece = Run(run.name, run.time[part], run.inputs[part], run.measured[part])
            pieces.append((float(np.ma.filled(scaled[part].var(axis=0), 0).sum()), piece))
    pieces.sort(key=lambda each: -each[0] * len(each[1].time))
    enough = np.searchsorted(np.cumsum([len(piece.time) for _, piece in pieces]), _EXCERPT) + 1
    return ShootingProblem(problem.machine, [piece for _, piece in pieces[:enough]])
