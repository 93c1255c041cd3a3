"""Starts the calibrator from the wheeled class model's reading, where the robot file is far off.

Only the calibrator's first guess moves. Its prior stays, so a value is identified, and reaches the
controller, on the calibrator's own evidence alone.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.calibrator import RollingCalibrator
from ferro_learn_ros.calibrate.initial_guess.class_models import KINDS, ClassModelInput, network_of
from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import (
    FEWEST_POINTS,
    InverseDynamics,
)
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.templates.vehicle import VELOCITY, WHEELS, Vehicle

_READ = KINDS["wheeled"]
_BESIDE = ("wheel_inertia", "friction", "rolling_resistance", "joint_damping", "joint_friction")
_PRIOR_STD = 2.0
"""Of the file's mass and yaw inertia: a far wider prior than the calibrator's."""
_EVERY, _LAST = FEWEST_POINTS // (POINTS - 1), 32
"""Segments of driving between readings, and before the last: the calibrator then knows better."""
_LEAST_SPEED = 0.05
"""m/s of tread. Slower, static friction may hold any force."""
_SHOWN = 0.25
"""Of a value: the largest standard deviation of a reading that is used."""
_FAR = 1.6
"""A stated mass is far off if two readings in a row differ by this factor, beyond chance."""


def inverse_dynamics_of(vehicle: Vehicle) -> InverseDynamics:
    """Return the balance along the directions in which the robot rolls, where grip does no work."""
    system, names = vehicle.system, (*_READ, *_BESIDE)
    rate = ca.SX.sym("rate", vehicle.velocity.numel())
    rolling = vehicle.rolling_directions()
    if vehicle.drive.scrubs:  # Its tyres push where they are drawn.
        rolling = ca.substitute(rolling, vehicle.p["wheel_separation"], vehicle.p["track"])
    missing = rolling.T @ (vehicle.inertia * rate - vehicle.force)
    missing = ca.substitute(missing, vehicle.wrench, ca.SX.zeros(vehicle.wrench.numel()))
    free, given = ca.SX.sym("free", len(names)), ca.SX.sym("given", 2)
    values = ca.SX(system.values())
    values[[system.index(name) for name in (*names, "wheel_radius", "slope")]] = ca.vertcat(
        free, given
    )
    point = ca.vertcat(vehicle.state, vehicle.torque, rate, given)
    function = ca.Function(
        "missing", [point, free], [ca.substitute(missing, vehicle.values, values)]
    )
    parameters = [system.parameters[system.index(name)] for name in names]
    widened = [replace(each, std=_PRIOR_STD * each.value) for each in parameters[: len(_READ)]]
    return InverseDynamics(function, widened + parameters[len(_READ) :])


def points_of(states: Array, torques: Array, step: float, radius: float, slope: float) -> Array:
    """Return that balance's points, from states and the mean torques between them."""
    rates = np.diff(states[:, VELOCITY], axis=0) / step
    given = np.tile([radius, slope], (len(rates), 1))
    return np.hstack([(states[1:] + states[:-1]) / 2, torques, rates, given])


class WarmStart:
    """Reads the first seconds of driving, and then costs nothing."""

    def __init__(self, vehicle: Vehicle, calibrator: RollingCalibrator) -> None:
        self._dynamics, self._network = inverse_dynamics_of(vehicle), network_of("wheeled")
        self._calibrator = calibrator
        self._pieces: list[Array] = []
        self._count, self._unbroken = 0, False
        self._moved = dict.fromkeys(_READ, 0.0)
        self._side = 0
        """Whether the last reading was far above the file's mass, 1, or far below it, -1."""

    def add(self, segment: Segment) -> None:
        """Take a segment, before the calibrator does."""
        if self._count >= _LAST:
            return
        treads = np.abs(segment.states[:, WHEELS]).mean(axis=1) * segment.radius
        usable = segment.gyro and treads.min() > _LEAST_SPEED and np.isfinite(segment.inputs).all()
        follows, self._unbroken = self._unbroken and segment.follows, bool(usable)
        if not usable:
            return
        step = segment.duration / (POINTS - 1)
        points = points_of(segment.states, segment.inputs, step, segment.radius, segment.slope)
        self._pieces.append(np.vstack([self._pieces.pop(), points]) if follows else points)
        self._count += 1
        if not self._count % _EVERY:
            self._move_guesses()

    def read(self) -> dict[str, tuple[float, float]]:
        """Return the mass and the yaw inertia that the driving suggests, each with its std."""
        if not (found := self._dynamics.fit(self._pieces)):
            return {}
        model_input = ClassModelInput("wheeled", self._dynamics, found)
        values = model_input.corrected(self._network)
        stds = model_input.std * self._dynamics.prior_std
        return {name: (float(values[i]), float(stds[i])) for i, name in enumerate(_READ)}

    def _move_guesses(self) -> None:
        if not (readings := self.read()):
            return
        guesses = dict(zip(_READ, self._dynamics.guess.tolist(), strict=False))
        (mass, std), stated, before = readings["mass"], guesses["mass"], self._side
        self._side = (mass - 2 * std > _FAR * stated) - (mass + 2 * std < stated / _FAR)
        # Once a guess has moved, it follows every sure reading, and so back from a wrong one.
        if self._side * before > 0 or self._moved["mass"]:
            for name, (value, std) in readings.items():
                if std < _SHOWN * value:
                    self._calibrator.move_guess(name, value - guesses[name] - self._moved[name])
                    self._moved[name] = value - guesses[name]
