"""Model predictive control of any machine, with no weights to tune.

Each tick linearises the equations along the last plan, and makes one iLQR iteration on that: the
real-time iteration of Diehl et al. (2005). The steps are exact for the linearisation, so stiff
equations need no shorter ones, and nothing needs compiling.

Errors and changes of the input are both measured against the machine's own step response at one
time, the response time. So that one time tunes a machine of any size, order and number of inputs.
"""

from __future__ import annotations

from collections.abc import Callable

import casadi as ca
import numpy as np

from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.core.control_section import ControlSection
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.propagation import discretise, fastest_rate
from ferro_learn_ros.model.symbolic import clip

_STAGES, _HORIZON = 12, 20.0
"""The horizon, in stages and in response times. Stages grow geometrically from one period."""
_UNSTABLE_HORIZON = 5.0
"""Time constants of an unstable mode: the longest horizon. It would magnify any error beyond."""
_LINEARISED = 8
"""Stages. The later ones are too long for their plan to be trusted, and reuse the last model."""
_OF_RATE, _OF_DELAY = 0.5, 1.5
"""The default bandwidth, in rad/s, over the rate and over the inverse of the whole delay."""
_DOUBLINGS = 9
"""By which the response time may exceed the shortest."""
_LARGEST_ERROR, _LARGEST_NOISE = 4.0, 0.15
"""Of the full step response. With more of either, the response time grows."""
_RISE, _RECOVERY = 1.0, 0.25
"""Within one response time: the most doublings of it, and the share of them that is undone."""
_CHATTER, _MOST_CHATTER, _CHATTER_TICKS = 0.025, 3.0, 50
"""The mean change of a command in a tick, as a share of its range, that is tolerated; the most
times that which one tick counts for; and the ticks in the mean."""
_BACK_OFF, _RETURN, _MOST_SLOWER = 0.02, 5e-4, 3.0
"""Doublings of the response time: in a tick with more chatter, in one with less, and in all."""
_CHANGE_WEIGHT = 2.0
"""It puts the poles of a double integrator at the bandwidth."""
_SPARE_WEIGHT, _EFFORT_WEIGHT = 0.02, 1e-3
"""On each input's own change and size, which settle how spare inputs share the work."""
_LIMIT_WEIGHT, _UNBOUNDED = 200.0, 1e15
_ITERATIONS, _SETTLED = 3, 0.1
"""A tick iterates again while its command moves by this share of the input's range."""
_SECANT = 0.1
"""Of an input's range, to either side."""


class MachineMpc:
    """Improves its plan in each tick."""

    def __init__(
        self, rates: ca.Function, states: list[str], inputs: list[str], settings: ControlSection
    ) -> None:
        """`rates` maps (state, input, model) to the state's rate."""
        self._n, self._m, self._period = len(states), len(inputs), 1 / settings.rate
        self._tracked = [states.index(name) for name in settings.track]
        self._limited = [i for i, name in enumerate(states) if name in settings.limits]
        self._lower, self._upper = np.transpose([settings.limits[name] for name in inputs])
        self._range = (self._upper - self._lower) / 2
        self._state_limits = np.ravel(
            [settings.limits[states[i]] for i in self._limited], order="F"
        )
        usual = min(_OF_RATE * settings.rate, _OF_DELAY / (settings.delay + self._period))
        self._shortest = self.response_time = 1 / (settings.bandwidth or usual)

        self._growth = 1e-9
        """1/s, of the most unstable mode of late."""
        self._chatter = self._slower = 0.0

        x, u, model = rates.sx_in()
        rate = rates(x, u, model)
        gains = (_gain(rate, u[i], self._lower[i], self._upper[i]) for i in range(self._m))
        table = ca.densify(ca.vec(ca.horzcat(ca.jacobian(rate, x), *gains, rate).T))
        one = ca.Function("linearise", [ca.vertcat(x, u), model], [table], {"cse": True})
        self._linearise = Kernel(one.map(_LINEARISED))
        self._iterate = Kernel(build_iteration(self._problem()))
        self._times, self._points, self._gains = np.zeros(0), np.zeros(0), np.zeros(0)
        """The plan: when each stage begins, its state and input, and its feedback."""

    @property
    def oscillates(self) -> bool:
        """Whether the command goes on chattering, though the loop has slowed all that it may."""
        return self._slower == _MOST_SLOWER and self._chatter > 1

    def reset(self) -> None:
        """Forget the plan."""
        self._times = np.zeros(0)

    def command(
        self,
        time: float,
        state: Array,
        state_std: Array,
        last: Array,
        model: Array,
        reference: Callable[[Array], Array],
    ) -> Array | None:
        """Return the command to act from `time`, or None if the solver failed.

        `state` is the one expected then, and `last` the command that acts until then. `reference`
        maps times to the tracked states, a row each.
        """
        if fresh := not len(self._times):
            self._times, self._points = (
                np.array([time]),
                np.append(state, self._lower + self._range)[None],
            )
            self._gains = np.zeros((_STAGES, self._m * (self._n + self._m)))
        try:
            with np.errstate(all="ignore"):
                for _ in range(_ITERATIONS):
                    before = self._planned(np.array([time]))[0, self._n :]
                    self._improve(time, state, state_std, last, model, reference)
                    command = self._points[0, self._n :]
                    if not fresh and np.all(np.abs(command - before) < _SETTLED * self._range):
                        break
        except FloatingPointError:
            self.reset()
            return None
        self._back_off(float(np.max(np.abs(command - last) / self._range)))
        return command

    def _back_off(self, change: float) -> None:
        """Slow down while the command chatters, be it from noise or from a model error."""
        self._chatter += (min(change / _CHATTER, _MOST_CHATTER) - self._chatter) / _CHATTER_TICKS
        rate = _BACK_OFF if self._chatter > 1 else _RETURN
        self._slower = min(max(self._slower + rate * (self._chatter - 1), 0.0), _MOST_SLOWER)

    def _planned(self, times: Array) -> Array:
        place = np.interp(times, self._times, np.arange(len(self._times)))
        below = place.astype(int)
        above = np.minimum(below + 1, len(self._times) - 1)
        return np.asarray(
            self._points[below]
            + (place - below)[:, None] * (self._points[above] - self._points[below])
        )

    def _improve(
        self,
        time: float,
        state: Array,
        state_std: Array,
        last: Array,
        model: Array,
        reference: Callable[[Array], Array],
    ) -> None:
        n, tau = self._n, self.response_time
        growth = (
            min(_HORIZON * tau, _UNSTABLE_HORIZON / self._growth) / self._period
        ) ** np.linspace(0, 1, _STAGES)
        ends = self._period * np.maximum(growth, np.arange(1, _STAGES + 1))
        times, steps = time + np.append(0, ends), np.diff(ends, prepend=0)
        points, desired = self._planned(times), reference(times[1:])
        points[0, :n] = state
        middles = np.hstack([(points[:-1, :n] + points[1:, :n]) / 2, points[:-1, n:]])
        table = self._linearise(middles[:_LINEARISED], model)[0].reshape(_LINEARISED, n, -1)
        if not np.isfinite(table.sum() + middles.sum()):
            raise FloatingPointError
        rate = fastest_rate(table[:, :, :n])
        table[:, :, -1] -= (table[:, :, :-1] @ middles[:_LINEARISED, :, None])[:, :, 0]
        table = table[np.minimum(np.arange(_STAGES), _LINEARISED - 1)]
        transitions, integrals = discretise(table[:, :, :n], steps[:, None, None], rate)
        linear = np.concatenate([transitions, integrals @ table[:, :, n:]], axis=2)

        # No more than standing still would leave, or a poor plan would lengthen its own horizon.
        errors = np.minimum(
            *(
                np.abs(desired - each[..., self._tracked])[: _LINEARISED + 2].max(axis=0)
                for each in (points[1:], state)
            )
        )
        needed = np.maximum(errors / _LARGEST_ERROR, state_std[self._tracked] / _LARGEST_NOISE)
        self._growth = max(np.linalg.eigvals(table[0, :, :n]).real.max(), 0.99 * self._growth, 1e-9)
        weights = self._weights(table[0], rate, needed)
        apart = np.append(self._period, (steps[1:] + steps[:-1]) / 2)
        scales = np.sqrt(steps / tau), np.sqrt(tau / apart)
        data = np.column_stack([linear.reshape(_STAGES, -1), desired, *scales])
        earlier = np.vstack([last, points[:-2, n:]])
        guess = np.hstack([points[:-1, :n], earlier, points[:-1, n:], self._gains])
        plan, cost = self._solve(np.append(state, last), guess, data, weights)
        inputs = plan[:, n + self._m : n + 2 * self._m]
        self._points = np.hstack([plan[:, :n], inputs])
        end = np.append(linear[-1] @ np.append(self._points[-1], 1), inputs[-1])
        self._times, self._points = times, np.vstack([self._points, end])
        self._gains = plan[:, n + 2 * self._m :]
        if not np.isfinite(cost[0] + plan.sum()):
            raise FloatingPointError

    def _solve(self, start: Array, guess: Array, data: Array, weights: Array) -> list[Array]:
        """Return the linear problem's plan and its cost.

        Without limits one iteration is exact. But a guess that saturates can run away, and one
        iteration does not bring it back. The plan without limits is then tried as a guess too.
        """
        bounds = self._lower, self._upper
        warm = self._iterate(start, guess, data, weights, *bounds)
        inputs = warm[0][:, self._n + self._m : self._n + 2 * self._m]
        if np.all((self._lower < inputs) & (inputs < self._upper)):
            return warm
        unlimited = weights.copy()
        unlimited[len(self._tracked) :][: len(self._limited)] = 0.0
        guess, _ = self._iterate(start, guess, data, unlimited, -_UNBOUNDED, _UNBOUNDED)
        cold = self._iterate(start, guess, data, weights, *bounds)
        return cold if cold[1][0] < warm[1][0] else warm

    def _weights(self, table: Array, rate: float, needed: Array) -> Array:
        """Choose the response time in which each tracked state can move by what is `needed`."""
        n = self._n
        transition, integral = discretise(table[:, :n], self._shortest, rate)
        responses = [integral @ table[:, n:-1] * self._range]
        for _ in range(_DOUBLINGS):
            responses.append(responses[-1] + transition @ responses[-1])
            transition = transition @ transition
        stack = np.nan_to_num(np.array(responses)).clip(-1e100, 1e100)
        sizes = np.log(np.maximum.accumulate(np.linalg.norm(stack, axis=2)) + 1e-100)
        levels = np.arange(_DOUBLINGS + 1.0)
        enough = [
            np.interp(min(np.log(each + 1e-100), sizes[-1, i] - 1), sizes[:, i], levels)
            for each, i in zip(needed, self._tracked, strict=True)
            if sizes[-1, i] > -200  # No input moves it for now, as sideways on a car at rest.
        ]
        level = np.log2(self.response_time / self._shortest)
        elapsed = self._period / self.response_time
        rise = _RISE * elapsed if len(self._times) > 1 else _DOUBLINGS  # A new plan starts there.
        level = np.clip(
            max(enough, default=0) + self._slower,
            level * (1 - _RECOVERY * elapsed),
            level + rise,
        )
        level = min(max(level, 0.0), _DOUBLINGS)
        self.response_time = self._shortest * 2**level
        below = min(int(level), _DOUBLINGS - 1)
        size = sizes[below] + (level - below) * (sizes[below + 1] - sizes[below])
        per_size, rows = np.exp(-size) * (size > -200), stack[round(level), self._tracked]
        directions = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-100)
        return np.concatenate(
            [per_size[self._tracked], per_size[self._limited], directions.ravel()]
        )

    def _problem(self) -> Problem:
        """Return the linear problem. Its state ends in the input of the stage before."""
        n, m, count = self._n, self._m, len(self._tracked)
        x, u, after = ca.SX.sym("x", n + m), ca.SX.sym("u", m), ca.SX.sym("after", n + m)
        linear, desired = ca.SX.sym("linear", n + m + 1, n), ca.SX.sym("desired", count)
        length, quickness = ca.SX.sym("length"), ca.SX.sym("quickness")
        on_errors, on_limits = ca.SX.sym("errors", count), ca.SX.sym("limits", len(self._limited))
        directions = ca.SX.sym("directions", m, count)
        data = ca.veccat(linear, desired, length, quickness)
        shared = ca.veccat(on_errors, on_limits, directions)
        change, limited = (u - x[n:]) / self._range, after[self._limited, 0]
        lower, upper = np.split(self._state_limits, 2)
        errors = ca.vertcat(
            length * on_errors * (after[self._tracked] - desired),
            length * _LIMIT_WEIGHT * on_limits * (limited - clip(limited, lower, upper)),
            length * _EFFORT_WEIGHT * u / self._range,
            quickness * _CHANGE_WEIGHT * directions.T @ change,
            quickness * _SPARE_WEIGHT * change,
        )
        step = ca.vertcat(linear.T @ ca.vertcat(x[:n], u, 1), u)
        return Problem(
            ca.Function("step", [x, u, data, shared], [step]),
            ca.Function("residual", [x, u, after, data, shared], [errors]),
            _STAGES,
        )


def _gain(rate: ca.SX, held: ca.SX, lower: float, upper: float) -> ca.SX:
    """Return the rates' slope by one input. Where they are not linear in it, that is a secant.

    A propeller's u·|u| and a magnet's u² have no slope at zero, and a plan would stay there.
    """
    if ca.is_linear(rate, held):
        return ca.jacobian(rate, held)
    reach = _SECANT * (upper - lower)
    low, high = ca.fmax(held - reach, lower), ca.fmin(held + reach, upper)
    return (ca.substitute(rate, held, high) - ca.substitute(rate, held, low)) / (high - low)
