"""The twin's dynamics: the fitted model, and the disturbances that a log shows beyond it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy.linalg import expm

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import RAMPS, Base
from ferro_learn_ros.templates.sensor_model import sensor_parameters
from ferro_learn_ros.templates.vehicle import TWIST
from ferro_learn_ros.twin.motion import STEP, LoggedMotion

HORIZON = 1.0
"""s for which the twin runs free when it is scored."""
_WINDOW = 5
"""Rows over which a disturbance is constant."""
_RIDGE = 0.1
"""Of the largest effect. It keeps a disturbance small that has none, as on tyres that stick."""
_MEASURED = ("command_delay", *RAMPS[0])
"""The parameters that the fit of the wheel loops gives anew."""
_LEAST_LAG = 0.005
"""s."""


class WheelLoop:
    """What a base's PI loops make of its commands. The lag that follows them is the model's."""

    def __init__(self, base: Base) -> None:
        self._driven = np.array([each.name != "steering_angle" for each in base.system.inputs])
        self._state = np.zeros((3, len(self._driven)))
        """The speed, the integral and the command."""

    def __call__(self, command: Array, values: Mapping[str, float], dt: float) -> Array:
        """Return the mean speed over the next `dt`, or the command if there are no such loops."""
        if "loop_lag" not in values:
            return command
        self._state[2], before = command, self._state[0].copy()
        self._state = _transition(values["loop_lag"], values["integral_rate"], dt) @ self._state
        return np.where(self._driven, (before + self._state[0]) / 2, command)


@lru_cache
def _transition(lag: float, integral: float, dt: float) -> Array:
    rates = [[-1 / lag, 1 / lag, 1 / lag], [-integral, 0, integral], [0, 0, 0]]
    return np.asarray(expm(dt * np.array(rates)))


class Dynamics:
    """Steps a fitted model with any parameters. Its residual is the trained one."""

    def __init__(self, bundle: RobotBundle, settings: Settings) -> None:
        self.base = base = bundle.base(settings.robot, settings.command.interface)
        self._estimates, residual = bundle.manifest.parameters, base.vehicle.residual
        self._weights = residual.weights if residual else np.zeros(0)
        self._step, vehicle = Kernel(base.step), base.vehicle
        speeds = vehicle.drive.treads(vehicle.twist, vehicle.p) / vehicle.p["wheel_radius"]
        self._rolling = Kernel(dense_function("wheels", [vehicle.twist, vehicle.values], [speeds]))
        self._priors = {each.name: each for each in base.system.parameters}
        self._priors |= sensor_parameters(settings)
        self.fitted = {"command_delay": settings.command_delay}
        """The body's parameters and the sensors', by name."""
        self.fitted |= {name: each.value for name, each in self._priors.items()}
        self.fitted |= {
            name: each.value for name, each in self._estimates.items() if each.identified
        }
        # The model's own values go with its residual.
        self.fitted |= bundle.guesses
        measured = bundle.manifest.measured
        if "loop_lag" in measured:  # The model's own response is a simplification of this one.
            self.fitted |= {
                n: e.value for n, e in self._estimates.items() if n in _MEASURED and e.identified
            }
            self.fitted |= {name: measured[name] for name in ("loop_lag", "integral_rate")}
            self.fitted["command_lag"] = max(measured["setpoint_lag"], _LEAST_LAG)
        self._scales = np.array([each.scale for each in base.system.disturbances])

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        """Return parameters from the fit's uncertainty.

        Those that are not identified stay as they were fitted: they make up for one another, so
        independent draws of them would contradict the log.
        """
        values = dict(self.fitted)
        for name, prior in self._priors.items():
            if (found := self._estimates.get(name)) and found.identified:
                sampled = rng.normal(values[name], found.std)
                values[name] = min(max(sampled, prior.lower), prior.upper)
        if self.base.response:  # The sum of these two is known far better than either.
            late = self.fitted["command_lag"] + self.fitted["command_delay"]
            values["command_lag"] = max(late - values["command_delay"], _LEAST_LAG)
        return values

    def vector(self, values: Mapping[str, float]) -> Array:
        """Return the body's parameters as `step` takes them."""
        return np.array([values[each.name] for each in self.base.system.parameters])

    def step(self, state: Array, command: Array, values: Array, pushed: Array, dt: float) -> Array:
        """Return the state after `dt`, under the command and the disturbance that act."""
        return self._step(state, command, np.concatenate([values, pushed, self._weights]), dt)[0]

    def rolling(self, twist: Array) -> Array:
        """Return the state at the origin in which it rolls at that twist."""
        return np.concatenate([np.zeros(3), twist, *self._rolling(twist, self.vector(self.fitted))])

    def repeat(self, motion: LoggedMotion, rows: slice) -> Array:
        """Return the twists that the commands alone give, from a measured one every `HORIZON`.

        They are NaN outside `rows`, and where the motion is not usable.
        """
        commands, values = self._acting(motion), self.vector(self.fitted)
        twists, zero, state = np.full_like(motion.twists, math.nan), 0 * self._scales, None
        for count, row in enumerate(range(len(twists) - 1)[rows]):
            if not motion.usable[row : row + 2].all():
                state = None
                continue
            if state is None or not count % round(HORIZON / STEP):
                state = self.rolling(motion.twists[row])
            state = self.step(state, commands[row], values, zero, STEP)
            twists[row + 1] = state[TWIST]
        return twists

    def disturbances(self, motion: LoggedMotion) -> Array:
        """Return, for each row, the disturbance with which the commands give the measured twist.

        It holds all that the model lacks, such as stiction, backlash, a caster and the floor.
        Without it the twin would be the controller's own model, which any gain can follow.
        """
        commands, values = self._acting(motion), self.vector(self.fitted)
        size, count = self.base.vehicle.size, len(self._scales)
        weights, found, state = np.array([1, 1, size / 2]), np.zeros((len(commands), count)), None

        def after(start: Array, rows: slice, pushed: Array) -> Array:
            for command in commands[rows]:
                start = self.step(start, command, values, pushed * self._scales, STEP)
            return start

        for first in range(0, len(commands) - _WINDOW, _WINDOW):
            rows = slice(first, first + _WINDOW)
            if not motion.usable[first : rows.stop + 1].all():
                state = None
                continue
            start = self.rolling(motion.twists[first]) if state is None else state
            free, *probed = (
                after(start, rows, each)[TWIST] for each in np.eye(count + 1, count, -1)
            )
            effects = (probed - free) * weights
            normal = effects @ effects.T + (_RIDGE * abs(effects).max()) ** 2 * np.eye(count)
            pushed = np.linalg.solve(
                normal, effects @ (weights * (motion.twists[rows.stop] - free))
            )
            state, found[rows] = after(start, rows, pushed), pushed * self._scales
        return found

    def _acting(self, motion: LoggedMotion) -> Array:
        rows = np.arange(len(motion.commands))
        sent = rows - motion.delayed * self.fitted["command_delay"] / STEP
        late = np.column_stack([np.interp(sent, rows, each) for each in motion.commands.T])
        loop = WheelLoop(self.base)
        return np.array([loop(each, self.fitted, STEP) for each in late])
