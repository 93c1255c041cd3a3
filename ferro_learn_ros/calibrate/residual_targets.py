"""Computes a residual's training targets: what the physics of a base miss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.bases import LONGEST_DELAY, Base
from ferro_learn_ros.templates.vehicle import AXES, SIDES, TWIST, VELOCITY, WHEELS, Vehicle


class ResidualMeter(ABC):
    """Reads segments as a residual on this base sees them."""

    names: tuple[str, ...]
    """Of the features."""
    outputs: tuple[str, ...]
    scale: Array
    """The size of each output that makes 1 m/s²."""
    mirror: tuple[Array, Array]
    """What rows of features, and of outputs, are multiplied by when left and right swap."""
    resting: Array
    """Multiplies features into those of a robot at rest, for which a residual is zero."""

    def __init__(self, base: Base, command: ca.SX, added: ca.SX, pushes: list[ca.SX]) -> None:
        """`pushes` are the input and the disturbance of the base's system, with `added`."""
        vehicle, dt = base.vehicle, ca.SX.sym("dt")
        self.base = base
        seen = [vehicle.state, base.command]
        self.feature_map = dense_function("features", seen, [vehicle.features(command)])
        """(state, command) -> features."""
        after = base.system.step(vehicle.state, pushes[0], vehicle.values, pushes[1], dt)
        self.step = dense_function("step", [*seen, added, vehicle.values, dt], [after])
        """(state, command, the residual's output, parameters, dt) -> the next state."""
        self._features = Kernel(self.feature_map.map(POINTS - 1))
        self._predict = Kernel(self.step.mapaccum(POINTS - 1))

    def features(self, segment: Segment) -> Array:
        """Return the residual's input, one row an interval."""
        return self._features((segment.states[1:] + segment.states[:-1]) / 2, segment.inputs)[0]

    def is_usable(self, segment: Segment) -> bool:
        """Return whether a residual can learn from a segment."""
        speed = np.abs(segment.states[:, WHEELS]).mean(axis=1).min() * segment.radius
        return bool(
            segment.gyro
            and speed > tuning.LEAST_RESIDUAL_SPEED
            and not np.isnan(segment.inputs).any()
        )

    @abstractmethod
    def acting(self, segment: Segment, values: Array) -> Segment:
        """Take every segment in order. Return it with the commands that acted as its `inputs`.

        The other methods take what this one returns.
        """

    @abstractmethod
    def missed(self, segment: Segment, added: Array, values: Array) -> Array:
        """Return the output to add to `added`, for a prediction to end where it should.

        It is the disturbance observer's measure, so a residual learns to leave that no work.
        """

    @abstractmethod
    def corrected(self, segment: Segment, added: Array, values: Array) -> Segment:
        """Return a segment that the physics alone explain, if the residual's `added` is right."""

    def _path(self, segment: Segment, start: Array, added: Array, values: Array) -> Array:
        dt = segment.duration / (POINTS - 1)
        return self._predict(start, segment.inputs, added, values, dt)[0]


class TorqueMeter(ResidualMeter):
    """The residual acts at the wheels: where tyres slide, no force on the body is a weak motor."""

    names = ("vx", "yaw_rate", "left", "right")
    outputs = ("left", "right")

    def __init__(self, base: Base) -> None:
        vehicle, added = base.vehicle, ca.SX.sym("added", SIDES)
        pushes = [vehicle.torque + vehicle.shared(added), 0 * vehicle.wrench]
        super().__init__(base, vehicle.side_torques, added, pushes)
        self.scale = np.full(SIDES, vehicle.system.inputs[0].scale * vehicle.wheel_count / 2)
        self.mirror = np.diag([1.0, -1.0, 1.0, 1.0])[[0, 1, 3, 2]], np.eye(SIDES)[::-1]
        # Whatever the torque: else a weak motor could not be told from a heavy robot.
        self.resting = np.array([0.0, 0.0, 1.0, 1.0])
        self._impulses = Kernel(_impulses(vehicle))

    def is_usable(self, segment: Segment) -> bool:
        """Return whether it shows the robot's own forces, rather than the ground's limit."""
        return segment.gripping and super().is_usable(segment)

    def acting(self, segment: Segment, values: Array) -> Segment:  # noqa: ARG002
        return segment

    def missed(self, segment: Segment, added: Array, values: Array) -> Array:
        miss = segment.states[-1] - self._path(segment, segment.states[0], added, values)[-1]
        return self._impulses(miss[VELOCITY], values)[0] / segment.duration

    def corrected(self, segment: Segment, added: Array, values: Array) -> Segment:  # noqa: ARG002
        per_side = segment.inputs.shape[1] // 2
        return replace(segment, inputs=segment.inputs + added.repeat(per_side, axis=1) / per_side)


class TwistMeter(ResidualMeter):
    """The residual moves the twist on which a base that takes velocity settles."""

    outputs = ("vx", "vy", "yaw_rate")

    def __init__(self, base: Base) -> None:
        added, count = ca.SX.sym("added", AXES), base.command.numel()
        super().__init__(base, base.command, added, [base.command, added])
        self.names = ("vx", "yaw_rate", *(f"command_{each.name}" for each in base.system.inputs))
        self.scale = tuning.TYPICAL_LAG * np.array([1.0, 1.0, 2 / base.vehicle.size])
        self.mirror = np.diag([1.0, -1.0, 1.0, *[-1.0] * (count - 1)]), np.diag([1.0, -1.0, -1.0])
        self.resting = np.zeros(len(self.names))
        self._delay = base.system.index("command_delay")
        self._recent: list[Segment] = []
        self._effect = np.zeros(len(base.system.states))

    def acting(self, segment: Segment, values: Array) -> Segment:
        oldest = segment.time - segment.duration - LONGEST_DELAY
        kept = [each for each in self._recent if segment.follows and each.time > oldest]
        self._recent = recent = [*kept, segment]
        steps = np.repeat([each.duration / (POINTS - 1) for each in recent], POINTS - 1)
        sent, times = np.vstack([each.commands for each in recent]), np.append(0, steps.cumsum())
        totals = np.cumsum(np.vstack([0 * sent[0], steps[:, None] * sent]), axis=0)
        late = times[-POINTS:] - values[self._delay]
        acted = np.column_stack([np.interp(late, times, each, left=np.nan) for each in totals.T])
        return replace(segment, inputs=np.diff(acted, axis=0) / steps[-1])

    def missed(self, segment: Segment, added: Array, values: Array) -> Array:
        plain, nudged = (
            self._path(segment, segment.states[0], each, values)[-1, TWIST]
            for each in (added, added + self.scale)
        )
        missed: Array = (segment.states[-1, TWIST] - plain) / (nudged - plain) * self.scale
        return missed

    def corrected(self, segment: Segment, added: Array, values: Array) -> Segment:
        """Take the residual's effect, which builds up from segment to segment, off the states."""
        start, before = segment.states[0], self._effect * segment.follows
        effects = self._path(segment, start, added, values)
        effects -= self._path(segment, start - before, 0 * added, values)
        effects = np.nan_to_num(np.vstack([before, effects]))
        effects[:, : TWIST.start] = 0.0
        self._effect = effects[-1]
        return replace(segment, states=segment.states - effects)


def residual_meter(base: Base) -> ResidualMeter:
    """Return the meter for a residual on this base."""
    return TorqueMeter(base) if base.takes_torque else TwistMeter(base)


def _impulses(vehicle: Vehicle) -> ca.Function:
    """Return (velocity, parameters) -> the impulse on each side's wheels that would give it."""
    momentum = vehicle.rolling_momentum()(vehicle.velocity, vehicle.values)[:2]
    spin = vehicle.rolling_directions()[3:, :2]
    impulses = ca.solve(spin[[0, -1], :].T, momentum)
    return dense_function("impulses", [vehicle.velocity, vehicle.values], [impulses])
