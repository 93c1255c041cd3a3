"""The control loop of any machine in a system file. Like the robot's, it knows no ROS and no clock.

measurements ─> online estimator ─> prediction over the delay ─> MPC ─> supervisor ─> command
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.calibrate.machine.input_delay import CommandLog, with_delay
from ferro_learn_ros.calibrate.machine.online_estimator import (
    OnlineEstimator,
    Tick,
    estimates,
)
from ferro_learn_ros.calibrate.machine.sensor_noise import Signals
from ferro_learn_ros.calibrate.machine.state_filter import ROUGH
from ferro_learn_ros.control.machine_mpc import MachineMpc
from ferro_learn_ros.control.state_reference import StateReference
from ferro_learn_ros.core.control_section import control_of
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.runtime.supervisor import Supervisor

_CHANGES = 2.0
"""Under control, a late response to a new load costs more than a noisy estimate."""
_USUAL_INPUT = 0.1
"""Of an input's range: its size, when that of the equations' errors is judged."""


@dataclass(frozen=True)
class MachineDecision:
    """What one tick decided and knew. Everything is by name."""

    time: float
    command: dict[str, float]
    """Within the limits. Unless the mode is `active` or `degraded`, it is the safe one."""
    state: dict[str, float]
    """NaN until there has been a measurement."""
    parameters: dict[str, Estimate]
    mode: Mode
    reason: str


class MachineLoop:
    """Estimates the state and the parameters, and steers by MPC on those."""

    def __init__(self, machine: Machine) -> None:
        """It starts in shadow: `supervisor` arms and stops it."""
        file = machine.file
        self.machine, self.settings = machine, control_of(file)
        self.supervisor, self.rate = Supervisor(), self.settings.rate
        limits = self.settings.limits
        self._limits = np.transpose([limits[name] for name in file.inputs])
        self._safe = np.clip([self.settings.safe.get(n, 0.0) for n in file.inputs], *self._limits)
        names = (*machine.measured, *file.inputs)
        self._places = {
            key: i for i, name in enumerate(names) for key in (name, file.columns.get(name, name))
        }
        shown = [file.measurements.get(name, name).strip() for name in machine.measured]
        sizes = np.array([np.ptp(limits[name]) / 4 if name in limits else 1.0 for name in shown])
        usual = np.zeros(2 * len(file.inputs) + 1)
        usual[: len(file.inputs)] = _USUAL_INPUT * np.ptp(self._limits, axis=0)
        signals = Signals(1 / self.rate, sizes, usual)
        delay, period = self.settings.delay, 1 / self.rate
        self._estimator = OnlineEstimator(
            with_delay(machine, delay, period), signals, search=False, changes=_CHANGES
        )
        self._propagator = self._estimator.equations.propagator
        x, u, model = self._propagator.rates.sx_in()
        plain = u[: len(file.inputs)]
        rate = self._propagator.rates(x, ca.vertcat(plain, 0 * plain, 0), model)
        rates = ca.Function("rates", [x, plain, model], [rate])
        self._mpc = MachineMpc(rates, [*file.states], [*file.inputs], self.settings)
        self._tracked = [file.states.index(name) for name in self.settings.track]
        self._reference = StateReference(self.settings.track, file.angles, limits)
        self._commands = CommandLog(self._safe, delay, period)
        self._time, self._drove, self._blind = -math.inf, False, False
        self._estimate: Tick | None = None

    @property
    def delay(self) -> float:
        """The estimated time until a command acts, in s."""
        return max(float(self._estimator.model[-1]), 0.0)

    def follow(self, times: ArrayLike, reference: Mapping[str, ArrayLike]) -> None:
        """Take the tracked states' values at some times, in place of the last reference."""
        self._reference.replace(times, reference, self._time)

    def tick(
        self, time: float, measurements: Mapping[str, float], fault: str | None = None
    ) -> MachineDecision:
        """Take the measurements that were made at `time`, by column, and decide a command.

        An input among them is what another controller has just sent, and counts while this one
        does not drive. `fault` is a reason to stop that only the caller knows.
        """
        if not math.isfinite(time):
            raise InputError(f"tick: the time is {time}. Give it in seconds.")
        measured, applied = np.split(self._row(measurements), [len(self.machine.measured)])
        if time < self._time:
            self._mpc.reset()
        if time != self._time and (self._estimate or np.isfinite(measured).any()):
            acted = self._commands.acting(self._time, time, self.delay)
            self._estimate = self._estimator.step(time, acted, measured)
        supervisor, self._time = self.supervisor, time
        supervisor.check(fault or self._runaway(), None if self._estimate else "no measurement yet")
        steered = self._steer(time) if supervisor.driving else None
        if self._drove and not supervisor.driving:
            self._reference.forget()
        command, self._drove = self._safe if steered is None else steered, supervisor.driving
        if not self._drove and np.isfinite(applied).all():
            self._commands.add(time, applied)
        else:
            self._blind |= supervisor.mode is Mode.SHADOW and self._estimate is not None
            self._commands.add(time, command)
        return self._decision(time, command)

    def _runaway(self) -> str | None:
        """Return a fault if a state goes on beyond its limits, in spite of the MPC."""
        if not (self._estimate and self.supervisor.driving):
            return None
        state = dict(zip(self.machine.file.states, self._estimate.state.tolist(), strict=True))
        stds = dict(zip(state, self._estimate.state_std.tolist(), strict=True))
        shares = {
            name: (abs(2 * state[name] - lower - upper) - 6 * stds[name]) / (upper - lower)
            for name, (lower, upper) in self.settings.limits.items()
            if name in state
        }
        worst = max(shares, key=shares.__getitem__, default=None)
        away = worst and self.supervisor.runs_away(shares[worst])
        return f"{worst} runs away beyond its limits" if away else None

    def _row(self, measurements: Mapping[str, float]) -> Array:
        row = np.full(len(self.machine.measured) + len(self._safe), np.nan)
        for name, value in measurements.items():
            if name not in self._places:
                hint = suggest(str(name)[:80], self._places)
                raise InputError(f"tick: {str(name)[:80]!r} is no measurement. {hint}")
            try:
                row[self._places[name]] = value
            except (TypeError, ValueError):
                raise InputError(f"tick: give {name} as one number.") from None
        return np.where(np.isfinite(row), row, np.nan)

    def _steer(self, time: float) -> Array | None:
        estimate, command = self._estimate, None
        assert estimate is not None
        if not self._drove:
            self._mpc.reset()
            if self._blind:  # What it learned under inputs that it did not know is wrong.
                self._estimator.reset()
                self._blind = False
        if not estimate.lost:
            state, model, delay = estimate.state, self._estimator.model, self.delay
            edges = np.linspace(time, time + delay, math.ceil(delay * self.rate - 1e-6) + 1)
            for start, end in pairwise(edges.tolist()):
                acting = self._commands.acting(start, end, delay)
                state = self._propagator.advance(state, acting, acting, model, end - start)
            reference = self._reference.near(state[self._tracked], time)
            last = np.clip(self._commands.last, *self._limits)
            command = self._mpc.command(
                time + delay, state, estimate.state_std, last, model, reference
            )
        failure = "the command oscillates" if self._mpc.oscillates else None
        if command is None:
            failure = "the estimator diverged" if estimate.lost else "the MPC found no finite plan"
        self.supervisor.report(failure, 1 / self.rate, None, None)
        return command if self.supervisor.driving else None

    def _decision(self, time: float, command: Array) -> MachineDecision:
        system, file, estimate = self.machine.system, self.machine.file, self._estimate
        state, values = np.full(len(file.states), np.nan), system.values()
        stds, rough = np.array([each.std for each in system.parameters]), True
        if estimate:
            state, values, stds = estimate.state, estimate.values[:-1], estimate.values_std[:-1]
            rough = self._blind or not estimate.roughness < ROUGH
        return MachineDecision(
            time,
            dict(zip(file.inputs, command.tolist(), strict=True)),
            dict(zip(file.states, state.tolist(), strict=True)),
            estimates(system.parameters, values, stds, rough=rough),
            self.supervisor.mode,
            self.supervisor.reason,
        )
