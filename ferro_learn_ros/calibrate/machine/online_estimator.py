"""Follows any machine's state and parameters, tick by tick. It reads no clock.

A filter finds only the nearest good fit. So while the equations predict poorly, the initialiser
reads the parameters off the latest samples, a second filter refines those, and the better goes on.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.initialiser import Initialiser
from ferro_learn_ros.calibrate.machine.sensor_noise import SensorNoise, Signals
from ferro_learn_ros.calibrate.machine.state_filter import ROUGH, Equations, StateFilter
from ferro_learn_ros.calibrate.tuning import IDENTIFIED_SHARE
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.templates.machines._mechanics import Mechanism

WINDOW = 128
"""Samples that the initialiser reads, and in which a jump becomes clear."""

_LONGEST_GAP = 100
"""Periods without a sample, after which the state is found anew."""
_JUMPED, _CALM = 0.9, 0.5
"""The probabilities at which a jump is reported, and at which the next one can be."""
_SETTLING = 40
"""Samples after which a candidate filter's predictions begin to count. It has a window in which to
win."""
_BETTER = 10.0
"""The logarithm of the likelihood ratio by which a candidate must win."""
_BREAKDOWNS = (FloatingPointError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Tick:
    """The estimates after some samples."""

    state: Array
    state_std: Array
    values: Array
    values_std: Array
    roughness: float
    """The equations' error, as a share of the size of their terms."""
    jump: int = 0
    """If one was found at this tick, how many samples ago it happened."""
    rescued: bool = False
    """Whether a first estimate has just replaced a worse fit."""
    lost: bool = False
    """Whether the filter diverged, and has started again."""


def estimates(
    parameters: Sequence[Parameter], values: Array, stds: Array, *, rough: bool
) -> dict[str, Estimate]:
    """Name them. One is identified once the data have narrowed it, off its bounds."""
    return {
        each.name: Estimate(
            value,
            std,
            each.unit,
            not rough
            and std < IDENTIFIED_SHARE * (each.upper - each.lower) / math.sqrt(12)
            and min(value - each.lower, each.upper - value) > std / 10,
        )
        for each, value, std in zip(parameters, values.tolist(), stds.tolist(), strict=True)
    }


class OnlineEstimator:
    """Starts from the machine's own values and priors."""

    def __init__(
        self,
        machine: Machine,
        signals: Signals,
        mechanism: Mechanism | None = None,
        *,
        search: bool = True,
        changes: float = 1.0,
    ) -> None:
        """Without `search` the initialiser never runs, so that no tick takes long.

        `changes` scales those that are expected: more is quicker, and zero is the most precise.
        """
        self._machine, self._signals = machine, signals
        self.equations = Equations(machine)
        self._noise = SensorNoise(signals, self.equations.angles)
        self._new_filter = partial(StateFilter, self.equations, signals, changes=changes)
        self._filter = self._new_filter(machine.system.values())
        self._candidate: StateFilter | None = None
        self._recent: deque[tuple[float, Array, Array]] = deque(maxlen=WINDOW)
        self._count = self._trial = 0
        self._next_search, self._initialiser = WINDOW, None
        if search and machine.system.parameters:
            self._initialiser = Initialiser(machine, mechanism)
        self._jumped, self._hold = False, machine.file.hold

    @property
    def model(self) -> Array:
        """The disturbances and the parameters, as a `Propagator` takes them."""
        return self._filter.unknowns()[0][self._filter.states :]

    def new_run(self) -> None:
        """Forget the state, and keep the parameters."""
        self._candidate = None
        self._recent.clear()
        self._noise.new_run()

    def tick(self, time: Array, inputs: Array, measured: Array) -> Tick:
        """Take the samples since the last tick, a row each. A missing measurement is NaN."""
        machine = self._machine
        rows = len(time) if np.ndim(time) == 1 else 0
        shapes = [(rows, len(names)) for names in (machine.file.inputs, machine.measured)]
        if not rows or [np.shape(inputs), np.shape(measured)] != shapes:
            raise InputError(
                "Give an array of n times, and a row for each time: of the inputs "
                f"({', '.join(machine.file.inputs)}), with the shape (n, {shapes[0][1]}), and of "
                f"the measurements ({', '.join(machine.measured)}), with the shape "
                f"(n, {shapes[1][1]}). A missing measurement is NaN."
            )
        return self._guarded(
            zip(time, np.array(inputs, float), np.array(measured, float), strict=True)
        )

    def step(self, now: float, acted: Array, measured: Array) -> Tick:
        """Take one sample, and the inputs that have acted since the last."""
        if self._recent:
            self._recent[-1] = (self._recent[-1][0], acted, self._recent[-1][2])
        return self._guarded([(now, acted, measured)])

    def reset(self) -> None:
        """Forget the state and the parameters."""
        self._filter = self._new_filter(self._machine.system.values())
        self.new_run()

    def _guarded(self, samples: Iterable[tuple[float, Array, Array]]) -> Tick:
        before, system = self._filter, self._machine.system
        try:
            with np.errstate(all="ignore"):
                for now, inputs, measured in samples:
                    self._take(float(now), inputs, measured)
                return self._estimated(rescued=self._filter is not before)
        except _BREAKDOWNS:
            self.reset()
        state = np.full(self._filter.states, np.nan)
        prior = np.array([each.std for each in system.parameters])
        return Tick(state, state, system.values(), prior, np.nan, lost=True)

    def _take(self, now: float, inputs: Array, measured: Array) -> None:
        then, before, _ = self._recent[-1] if self._recent else (now, inputs, measured)
        begins = not 0 < now - then < _LONGEST_GAP * self._signals.period
        if begins:
            self.new_run()
            self._filter.start(inputs, measured)
        self._recent.append((now, inputs, measured))
        self._noise.add(now, measured)
        self._count += 1
        step = None if begins else (now - then, before, before if self._hold else inputs)

        def advance(each: StateFilter) -> None:
            if step:
                each.predict(*step)
            each.update(inputs, measured, self._noise)

        advance(self._filter)
        try:
            if self._candidate:
                advance(self._candidate)
                self._compare(self._candidate)
            elif (
                self._initialiser
                and self._count >= self._next_search
                and self._filter.bank.roughness > ROUGH
            ):
                self._search(self._initialiser, inputs, measured)
        except _BREAKDOWNS:
            self._candidate = None

    def _search(self, initialiser: Initialiser, inputs: Array, measured: Array) -> None:
        """Start a candidate filter. The pauses double, since equations that are rough stay so."""
        self._next_search, dynamics = 2 * self._count, initialiser.dynamics
        times, held, seen = map(np.array, zip(*self._recent, strict=True))
        window = Run("", times, held, seen)
        if found := initialiser.fit([window], (dynamics.lower + dynamics.upper) / 2):
            self._candidate, self._trial = self._new_filter(initialiser.values(found)), 0
            self._candidate.start(inputs, measured)

    def _compare(self, candidate: StateFilter) -> None:
        self._trial += 1
        if self._trial == _SETTLING:
            candidate.log_likelihood = self._filter.log_likelihood
        elif (
            self._trial > _SETTLING
            and candidate.log_likelihood > self._filter.log_likelihood + _BETTER
        ):
            self._filter, self._candidate = candidate, None
        elif self._trial > WINDOW:
            self._candidate = None

    def _estimated(self, *, rescued: bool) -> Tick:
        bank, n = self._filter.bank, self._filter.states
        (mean, slopes), (chance, age) = self._filter.unknowns(), bank.jump
        std = bank.std * slopes
        if not np.isfinite(mean + std).all():
            raise FloatingPointError
        jump = max(round(age), 1) if chance > _JUMPED and not self._jumped else 0
        self._jumped = chance > (_CALM if self._jumped else _JUMPED)
        values = slice(len(mean) - len(self._machine.system.parameters), None)
        return Tick(
            mean[:n],
            std[:n],
            mean[values],
            std[values],
            bank.roughness,
            jump,
            rescued,
        )
