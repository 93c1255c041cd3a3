"""All that differs between driving a base by its torques and by its velocity."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.mpc import Mpc, TorqueMpc
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.control.safety.safety_filter import SafetyFilter
from ferro_learn_ros.control.safety.stopping import stopping_for
from ferro_learn_ros.control.safety.torque_filter import TorqueFilter
from ferro_learn_ros.control.safety.velocity_filter import VelocityFilter
from ferro_learn_ros.control.velocity_mpc import VelocityMpc
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.bases import Base, TorqueBase
from ferro_learn_ros.templates.vehicle import Vehicle

_PHASE_MARGIN = 0.5
"""rad that the loop's latency may cost at its bandwidth."""
_LEAST_PULL = 0.25
"""m/s² of gravity along the robot. Less may be the accelerometer's bias."""


class Actuation:
    """The parts that suit a base. What a subclass does not override is not needed for it."""

    mpc: type[Mpc]
    safety_filter: SafetyFilter
    response_time: float
    """s, beyond the delay, within which the robot visibly answers a command."""
    longest_wheel_period: float
    """s between wheel readings, beyond which it cannot be driven safely."""

    def __init__(self, base: Base, settings: Settings) -> None:
        self._base = base
        self.stopping = stopping_for(settings)

    def most_bandwidth(self, latency: float) -> float:  # noqa: ARG002
        """Return the rad/s that are stable when a command answers a motion `latency` s late."""
        return math.inf

    def passed_on(self, target: Target) -> Array | None:  # noqa: ARG002
        """Return what the base would get of a velocity command without us, if it takes one."""
        return None

    def holding(self, model: Array, slope: float | None) -> Array | None:  # noqa: ARG002
        """Return the command that holds the robot on the IMU's `slope`, if that is known."""
        return None

    def blind_model(self, model: Array, holding: Array | None) -> Array:  # noqa: ARG002
        """Return the model that stands in for the sensors during a stop."""
        return model


class VelocityActuation(Actuation):
    """The base has wheel loops of its own, which brake and hold."""

    mpc, response_time, longest_wheel_period = VelocityMpc, 0.5, math.inf

    def __init__(self, base: Base, settings: Settings) -> None:
        super().__init__(base, settings)
        self.safety_filter = VelocityFilter(settings)
        vehicle = base.vehicle
        command = vehicle.drive.command(vehicle.twist, vehicle.p)
        self._command = Kernel(vehicle.function("sent", [vehicle.twist, vehicle.values], [command]))
        self._nominal = base.system.values()

    def passed_on(self, target: Target) -> Array | None:
        """Return a velocity command as it is."""
        return self._command(target.twists[0], self._nominal)[0]


class TorqueActuation(Actuation):
    """The loop closes the wheels' speed loops itself."""

    mpc, response_time, longest_wheel_period = TorqueMpc, 0.2, 0.14

    def __init__(self, base: Base, settings: Settings) -> None:
        super().__init__(base, settings)
        self.safety_filter = TorqueFilter(settings)
        nominal = Vehicle(settings.robot).system
        inertias = (each for each in nominal.parameters if each.name in ("mass", "yaw_inertia"))
        self._heaviest = {base.system.index(each.name): each.value + each.std for each in inertias}
        self._mass, self._slope = map(base.system.index, ("mass", "slope"))
        self._parameters, self._radius = len(base.system.parameters), settings.robot.wheel_radius

    def most_bandwidth(self, latency: float) -> float:
        """Return the rad/s that are stable when a command answers a motion `latency` s late."""
        return _PHASE_MARGIN / latency

    def holding(self, model: Array, slope: float | None) -> Array | None:
        """Return the torques for a pull that the IMU and the driving have both shown."""
        if slope is None:
            return None
        mass = self._bounded(model)[self._mass]
        felt = model[self._mass] * GRAVITY * model[self._slope] - model[self._parameters]
        pull = sorted((0.0, float(felt), float(mass * GRAVITY * slope)))[1]
        pull = pull if abs(pull) > _LEAST_PULL * mass else 0.0
        count = self._base.vehicle.wheel_count
        return np.full(count, pull * self._radius / count)

    def blind_model(self, model: Array, holding: Array | None) -> Array:
        """Return the physics alone, on the slope that is being held."""
        model = self._bounded(model)
        model[self._parameters :] = 0.0
        pull = 0.0 if holding is None else holding.sum() / self._radius
        model[self._slope] = pull / (model[self._mass] * GRAVITY)
        return model

    def _bounded(self, model: Array) -> Array:
        """Braking past rest drives the robot backwards, so a learned mass counts only so far."""
        model = model.copy()
        for index, most in self._heaviest.items():
            model[index] = min(most, model[index])
        return model


def actuation_for(base: Base, settings: Settings) -> Actuation:
    """Return the one that suits the base."""
    return (TorqueActuation if isinstance(base, TorqueBase) else VelocityActuation)(base, settings)
