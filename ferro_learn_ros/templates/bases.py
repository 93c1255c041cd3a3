"""What a robot is commanded by: its wheels' torques, or a velocity that it tries to hold itself.

Estimators read the `Vehicle`, whose wheels and tyres are the same either way. Whatever makes
commands, or predicts from them, reads the `Base`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.model.system import Parameter, System, Variable
from ferro_learn_ros.templates.drives import Symbols, drive_of
from ferro_learn_ros.templates.vehicle import AXES, POSE, TWIST, Vehicle, advance, to_world

LONGEST_DELAY = 0.6
"""s."""
_RESPONSE = (
    Parameter("command_gain", "", 1.0, std=0.2, lower=0.3, upper=2.0, accuracy=0.018),
    # Apart from the speed's, as the base turns by a separation of its own, and tyres scrub.
    Parameter("command_turn_gain", "", 1.0, std=0.35, lower=0.15, upper=3.0, accuracy=0.03),
    Parameter("command_lag", "s", 0.15, std=0.3, lower=0.05, upper=2.0, accuracy=0.15),
    Parameter("command_delay", "s", 0.08, std=0.3, lower=0.0, upper=LONGEST_DELAY, accuracy=0.15),
    Parameter("dead_band", "m/s", 0.0, std=0.05, lower=0.0, upper=0.5, accuracy=0.15),
    # The inverses of its own acceleration limits, so that zero is none.
    Parameter("command_ramp", "s²/m", 0.0, std=0.6, lower=0.0, upper=10.0, accuracy=0.05),
    Parameter("command_turn_ramp", "s²/rad", 0.0, std=0.4, lower=0.0, upper=10.0, accuracy=0.05),
    Parameter("command_brake_ramp", "s²/m", 0.0, std=0.6, lower=0.0, upper=10.0, accuracy=0.05),
    Parameter("command_turn_brake_ramp", "s²/rad", 0.0, 0.4, lower=0.0, upper=10.0, accuracy=0.05),
)
"""The parameters of a base's response to velocity commands."""
_STRAIGHT = ("command_ramp", "command_brake_ramp")
RAMPS = (_STRAIGHT, _STRAIGHT, ("command_turn_ramp", "command_turn_brake_ramp"))
"""For vx, vy and the yaw rate: the ramp for speeding up, and the one for braking."""
OPPOSITE = {one: other for pair in RAMPS for one, other in (pair, pair[::-1])}
"""A ramp that is not known is taken to be like the one in the opposite direction."""
_SCRUB = (
    Parameter("turn_drag", "s/m", 0.0, std=0.15, lower=0.0, upper=2.0, accuracy=0.15),
    Parameter("turn_saturation", "s/m", 0.1, std=0.15, lower=0.05, upper=2.0, accuracy=0.15),
    Parameter("turn_lag", "s", 0.0, std=0.3, lower=0.0, upper=2.0, accuracy=0.15),
    Parameter("side_drift", "s", 0.0, std=0.15, lower=0.0, upper=1.0, accuracy=0.15),
)
"""Tyres that scrub cost speed in a turn, take all that the motors have, make it slow to build,
and slide outwards."""

_DEAD_BAND_LEAK = 0.15
"""The slope that is left inside the dead band, so that a planner can find its way out."""
_OFFSET_SHARE = 0.4
"""Slows the disturbance observer, which would take a wrong lag or delay for an offset."""
_SLOW_LAG = 0.2
"""s. Behind a longer lag it slows further, or one that is overrated would make it oscillate."""
LONGEST_STEP = 0.02
"""s. A rollout splits longer steps, so that it is as accurate as when the model was scored."""


class Base(ABC):
    """A vehicle, and how commands move it."""

    takes_torque: bool
    vehicle: Vehicle
    system: System
    """Has the vehicle's states and parameters, and the command as its inputs."""
    response: tuple[Parameter, ...] = ()
    """The parameters that the base adds to the vehicle's."""
    command: ca.SX
    model: ca.SX
    """All that can change while the robot drives: parameters, disturbance and network weights."""
    step: ca.Function
    """(state, command, model, dt) -> the next state, under the command that acts by then."""
    impulse: ca.Function
    """(change of velocity, parameters) -> the impulse of each disturbance that explains it."""

    @abstractmethod
    def delay(self, values: Array, settings: Settings) -> float:
        """Return the seconds from sending a command until it acts."""

    def rollout(self, state: Array, commands: Array, dt: float) -> Array:
        """Hold each command for `dt`, and return the states, `state` first."""
        residual, values = self.vehicle.residual, self.system.values()
        weights = residual.weights if residual else np.zeros(0)
        step, parts = Kernel(self.step), math.ceil(dt / LONGEST_STEP)
        states = [state]
        acting = self._acting(state, np.repeat(commands, parts, axis=0), dt / parts)
        for command, disturbance in zip(*acting, strict=True):
            # A disturbance here holds the first twist, to which a residual has nothing to add.
            model = np.concatenate([values, disturbance, weights * (not disturbance.any())])
            states += step(states[-1], command, model, dt / parts)
        return np.array(states[::parts])

    def stepper(self, dt: float) -> ca.Function:
        """Return (state, command) -> the state after `dt`. A command's delay is the caller's."""
        residual, system = self.vehicle.residual, self.system
        weights = residual.weights if residual else np.zeros(0)
        model = np.concatenate([system.values(), np.zeros(len(system.disturbances)), weights])
        start = state = ca.SX.sym("state", len(system.states))
        for _ in range(parts := math.ceil(dt / LONGEST_STEP)):
            state = self.step(state, self.command, model, dt / parts)
        return ca.Function(
            "step", [start, self.command], [state], ["state", "input"], ["next_state"]
        )

    @abstractmethod
    def _acting(self, state: Array, commands: Array, dt: float) -> tuple[Array, Array]:
        """Return the command and the disturbance that act during each step of a rollout."""


class TorqueBase(Base):
    """Takes a torque for each wheel, so the vehicle's own physics are the model."""

    takes_torque = True

    def __init__(
        self, robot: RobotSettings, residual: Residual | None, guesses: Mapping[str, float]
    ) -> None:
        self.vehicle = vehicle = Vehicle(robot, residual, guesses)
        self.system, self.command = vehicle.system, vehicle.torque
        self.model, self.step = vehicle.model, vehicle.step
        self.impulse = vehicle.rolling_momentum()

    def delay(self, values: Array, settings: Settings) -> float:  # noqa: ARG002
        """Return the stated delay."""
        return settings.command_delay

    def _acting(self, state: Array, commands: Array, dt: float) -> tuple[Array, Array]:  # noqa: ARG002
        return commands, np.zeros((len(commands), len(self.system.disturbances)))


class VelocityBase(Base):
    """Has wheel loops of its own. After a delay, its twist approaches what they make of a command.

    lag · d(twist)/dt = gains · obeyed(command, dead band) + offset - twist.
    Where that would pass the base's acceleration limit, the lag grows to keep it.
    """

    takes_torque = False

    def __init__(
        self, robot: RobotSettings, residual: Residual | None, guesses: Mapping[str, float]
    ) -> None:
        self.response = _RESPONSE + (_SCRUB if drive_of(robot).scrubs else ())
        guesses = {
            name: guesses[like] for name, like in OPPOSITE.items() if like in guesses
        } | dict(guesses)
        self.vehicle = vehicle = Vehicle(robot, residual, guesses, self.response)
        p, drive, state, twist = vehicle.p, vehicle.drive, vehicle.state, vehicle.twist
        self.command = command = ca.SX.sym("command", len(drive.commands()))
        offset, dt = ca.SX.sym("offset", 3), ca.SX.sym("dt")

        def with_wheels(twist: ca.SX) -> ca.SX:
            return ca.vertcat(twist, drive.treads(twist, p) / p["wheel_radius"])

        gains = ca.vertcat(p["command_gain"], p["command_gain"], p["command_turn_gain"])
        obeyed = drive.obey(command, lambda speed: _apply_dead_band(speed, p["dead_band"]), p)
        steady = _scrubbed(obeyed, gains, p) if drive.scrubs else gains * obeyed
        settled = steady + offset
        self.steady = dense_function("steady", [command, vehicle.values], [steady])
        """(command, parameters) -> the twist that it leads to, by the physics alone."""
        speeding, braking = (ca.vertcat(*(p[pair[i]] for pair in RAMPS)) for i in (0, 1))
        slowing = twist * (steady - twist) < 0
        self.ramps = speeding + slowing * (braking - speeding)
        lags = lags_of(p)
        lag = ca.sqrt(ca.sqrt(lags**4 + (self.ramps * (settled - twist)) ** 4))
        reached = settled + (twist - settled) * ca.exp(-dt / lag)
        mean = settled - (reached - twist) * lag / dt
        after = ca.vertcat(advance(state[POSE], mean, dt), with_wheels(reached))
        change = ca.jtimes(with_wheels(twist), twist, (settled - twist) / lag)

        arguments = [state, command, vehicle.values, offset]
        rate = ca.vertcat(to_world(twist, state[2]), change)
        self.system = replace(
            vehicle.system,
            inputs=drive.commands(),
            disturbances=(
                Variable("vx_offset", "m/s", 0.05),
                Variable("vy_offset", "m/s", 0.05),
                Variable("yaw_rate_offset", "rad/s", 0.1 / vehicle.size),
            ),
            dynamics=dense_function("dynamics", arguments, [rate]),
            step=dense_function("step", [*arguments, dt], [after]),
        )
        self.model = ca.vertcat(vehicle.values, offset, vehicle.weights)
        corrected = offset + (vehicle.learned(command, AXES) if vehicle.residual else 0)
        after = ca.substitute(after, offset, corrected)
        self.settled = steady + corrected
        """The twist that the command leads to."""
        self.step = dense_function("step", [state, command, self.model, dt], [after])
        impulse = _OFFSET_SHARE * ca.fmin(lags, _SLOW_LAG) * twist
        self.impulse = dense_function("impulse", [vehicle.velocity, vehicle.values], [impulse])
        self._delay = self.system.index("command_delay")

    def delay(self, values: Array, settings: Settings) -> float:  # noqa: ARG002
        """Return the learned delay."""
        return float(values[self._delay])

    def _acting(self, state: Array, commands: Array, dt: float) -> tuple[Array, Array]:
        """Until the first command arrives, the base holds the twist that it has."""
        count, late = len(commands), self.system.values()[self._delay] / dt
        whole, share = int(late), late % 1
        sent = np.vstack([np.zeros((whole + 1, self.command.numel())), *commands])
        waiting = np.clip(late - np.arange(count), 0, 1)
        acting = share * sent[:count] + (1 - share) * sent[1 : count + 1]
        return acting, np.outer(waiting, state[TWIST])


def base_of(
    robot: RobotSettings,
    interface: str,
    residual: Residual | None = None,
    guesses: Mapping[str, float] | None = None,
) -> Base:
    """Return the model of a robot whose `command.interface` is `interface`."""
    kind = TorqueBase if interface in ("effort", "none") else VelocityBase
    return kind(robot, residual, guesses or {}) if residual or guesses else _nominal(kind, robot)


@lru_cache(16)
def _nominal(kind: type[TorqueBase | VelocityBase], robot: RobotSettings) -> Base:
    """Return the model of the robot file alone. It is slow to build, and never changes."""
    return kind(robot, None, {})


def lags_of(p: Symbols) -> ca.SX:
    """Return the time constants of a velocity base's vx, vy and yaw rate."""
    return p["command_lag"] + ca.vertcat(0, 0, p.get("turn_lag", 0))


def _scrubbed(obeyed: ca.SX, gains: ca.SX, p: Symbols) -> ca.SX:
    """Return what is left of a twist when the tyres must scrub to turn.

    The faster they slide, the more they yield along and across alike. So the drift grows with the
    treads' speed, of which a hard turn leaves the body only a part.
    """
    turning = ca.sqrt((obeyed[2] * p["track"] / 2) ** 2 + 1e-4) - 1e-2  # m/s of tread
    rolled = gains[0] * obeyed[0]
    speed = rolled / (1 + p["turn_drag"] * turning)
    yaw_rate = gains[2] * obeyed[2] / ca.sqrt(ca.sqrt(1 + (p["turn_saturation"] * turning) ** 4))
    return ca.vertcat(speed, -p["side_drift"] * rolled * yaw_rate, yaw_rate)


def _apply_dead_band(speed: ca.SX, dead_band: ca.SX) -> ca.SX:
    """Return `speed` brought nearer to zero by `dead_band`, with the corners rounded."""
    width = dead_band + 1e-4
    ratio = (1 - _DEAD_BAND_LEAK) * speed / width
    return speed - width * ratio / ca.sqrt(ca.sqrt(1 + ratio**4))
