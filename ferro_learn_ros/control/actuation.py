"""All that differs between driving a base by its torques and by its velocity."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.mpc import Mpc, TorqueMpc
from ferro_learn_ros.control.reference.targets import Target
from ferro_learn_ros.control.safety.brake import REST_SPEED, time_constant
from ferro_learn_ros.control.safety.safety_filter import SafetyFilter
from ferro_learn_ros.control.safety.stopping import stopping_for
from ferro_learn_ros.control.safety.torque_filter import TorqueFilter
from ferro_learn_ros.control.safety.velocity_filter import VelocityFilter
from ferro_learn_ros.control.velocity_mpc import VelocityMpc
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend, clamp
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.bases import Base, TorqueBase, base_of

_PHASE_MARGIN = 0.5
"""rad that the loop's latency may cost at its bandwidth."""
_FIRST_DRIVING, _ABRUPT, _ABRUPT_TIME = 2.5, 1.0, 0.1
"""For these first s, torques that change by these m/s² in these s allow for a longer delay."""
_LEAST_PULL = 0.25
"""m/s² of gravity along the robot. Less may be the accelerometer's bias."""
_IDLE_TIME = 2.0
"""Time constants of the brake, in which a waiting robot loses what speed it has."""
_FRICTION = 0.15
"""m/s² of friction that the model may lack."""


class Actuation:
    """The parts that suit a base. What a subclass does not override is not needed for it."""

    mpc: type[Mpc]
    safety_filter: SafetyFilter
    response_time: float
    """s, beyond the delay, within which the robot visibly responds to a command."""
    longest_wheel_period: float
    """s between wheel readings, beyond which it cannot be driven safely."""
    cautious = False
    """Whether to allow for a delay that is longer than the model's, as far as that is unknown."""

    def __init__(self, base: Base, settings: Settings) -> None:
        self._base = base
        self.stopping = stopping_for(settings)

    def most_bandwidth(self, latency: float) -> float:  # noqa: ARG002
        """Return the rad/s that are stable with a feedback latency of `latency` s."""
        return math.inf

    def add_command(self, command: Array, dt: float) -> None:
        """Take a controller's command."""

    def passed_on(self, target: Target) -> Array | None:  # noqa: ARG002
        """Return what the base would get of a velocity command without us, if it takes one."""
        return None

    def idle(self, speeds: Array) -> Array:  # noqa: ARG002
        """Return the command for a robot that waits, armed, with its wheels at these rad/s."""
        return np.zeros(len(self._base.system.inputs))

    def begin_stop(self, model: Array, slope: float) -> None:  # noqa: ARG002
        """Start to brake. `slope` is the IMU's, in rad uphill."""
        self.stopping.begin()

    def blind_model(self, model: Array) -> Array:
        """Return the model that stands in for the sensors during that stop."""
        return model


class VelocityActuation(Actuation):
    """The base has wheel loops of its own, which brake and hold."""

    mpc, response_time, longest_wheel_period = VelocityMpc, 0.5, math.inf

    def __init__(self, base: Base, settings: Settings) -> None:
        super().__init__(base, settings)
        self.safety_filter = VelocityFilter(settings)
        vehicle = base.vehicle
        command = vehicle.drive.command(vehicle.twist, vehicle.p)
        self._command = Kernel(dense_function("sent", [vehicle.twist, vehicle.values], [command]))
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
        nominal = base_of(settings.robot, "effort").system
        inertias = (each for each in nominal.parameters if each.name in ("mass", "yaw_inertia"))
        self._heaviest = {base.system.index(each.name): each.value + each.std for each in inertias}
        self._mass, self._slope = map(base.system.index, ("mass", "slope"))
        self._parameters = len(base.system.parameters)
        self._unit, self._radius = settings.robot.unit_torque, settings.robot.wheel_radius
        self._driven = self._effort = self._pull = 0.0
        self._spread = np.linalg.pinv(base.vehicle.rolling_maps()[2].T)
        """Forces along the ways that it can roll -> the torques that give them."""

    def most_bandwidth(self, latency: float) -> float:
        """Return the rad/s that are stable with a feedback latency of `latency` s."""
        return _PHASE_MARGIN / latency

    def add_command(self, command: Array, dt: float) -> None:
        """A smooth start excites no oscillation, and an abrupt one soon identifies the delay."""
        if self._driven < _FIRST_DRIVING:
            change, self._driven = (
                float(command.mean()) / self._unit - self._effort,
                self._driven + dt,
            )
            self._effort += blend(dt, _ABRUPT_TIME) * change
            self.cautious = (
                self.cautious or abs(change) > _ABRUPT
            ) and self._driven < _FIRST_DRIVING

    def idle(self, speeds: Array) -> Array:
        """Damp the wheels. On free bearings, any speed that the brake left would never end."""
        treads = clamp(self._radius * speeds, REST_SPEED)
        return -self._unit * treads / (_IDLE_TIME * time_constant(self.stopping.lag))

    def begin_stop(self, model: Array, slope: float) -> None:
        """Hold against the pull that driving has shown. Blind, the IMU must have shown it too."""
        needed = -model[self._parameters :][: self._spread.shape[1]]
        needed[1] = 0.0  # What resists a turn is the tyres' scrub.
        needed[0] = by_model = float(needed[0] + model[self._mass] * GRAVITY * model[self._slope])
        mass = float(self._bounded(model)[self._mass])
        by_imu = mass * GRAVITY * slope
        agreed = (
            min(abs(by_model), abs(by_imu)) > _LEAST_PULL * mass and 0.5 < by_imu / by_model < 2
        )
        # The disturbance includes unmodelled friction, which is gone at rest.
        self._pull = agreed * (
            by_model + min(max(by_imu - by_model, -_FRICTION * mass), _FRICTION * mass)
        )
        if by_model and np.isfinite(needed).all():
            self.stopping.begin(self._spread @ needed, self._spread[:, 0] * self._pull)
        else:
            self.stopping.begin()

    def blind_model(self, model: Array) -> Array:
        """Return the physics alone, on the slope that is being held."""
        model = self._bounded(model)
        model[self._parameters :] = 0.0
        model[self._slope] = self._pull / (model[self._mass] * GRAVITY)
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
