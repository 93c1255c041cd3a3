"""The bundle of a wheeled robot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from pydantic import PositiveFloat

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Interface, RobotSettings, Settings
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.model.system import System
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels, network_graph, read_network
from ferro_learn_ros.store.bundle import Bundle, Manifest, Record
from ferro_learn_ros.templates.bases import Base, base_of
from ferro_learn_ros.templates.sensor_model import sensor_parameters
from ferro_learn_ros.templates.vehicle import AXES, SIDES

_TORQUE = ("effort", "none")
_SIZE_TOLERANCE = 0.05
"""The share by which a dimension may be corrected in the robot file, and the robot be the same."""


class ForeignError(InputError):
    """A model of another machine."""

    code = "foreign_model"


class RobotManifest(Manifest):
    """A robot, and the values that were fitted to it."""

    robot: RobotSettings
    interface: Interface = "effort"
    """What the inputs of a rollout are."""
    guesses: Mapping[str, float]
    """The values that the model runs with, in place of those that follow from `robot`."""
    settings: Mapping[str, Any] = {}
    """The rest of the robot file, by dotted key, with which `evaluate` reads other logs."""
    measured: Mapping[str, float] = {}
    """How hard it was driven, how noisy its sensors were, and the constants of its wheel loops."""
    load_transfer: bool = False
    """Whether it was fitted with loads that shift between the tyres. In 0.1.0 they did not."""
    from_odometry: bool = False
    """Whether the wheels were known only by the base's odometry. Sizes then only give ratios."""
    wheel_odometry_errors: Mapping[str, float] = {}
    """m on held-out driving, with the `nominal` geometry and with the `calibrated` one."""


@dataclass(frozen=True)
class RobotModel:
    """What a robot drives with."""

    base: Base
    auxiliary: AuxiliaryModels
    sensors: Mapping[str, float] = field(default_factory=dict)
    """The identified values of the sensor model, from which the filter starts."""
    stds: Mapping[str, float] = field(default_factory=dict)
    """The standard deviation of each parameter that the fit identified."""


def residual_part(network: Network, learner: str = "mlp") -> Part:
    """Return what the slot `residual` holds for a tanh network."""
    return Part(learner, graphs=network_graph(network))


def clipped_part(learner: str, graph: bytes, bound: Array) -> Part:
    """Return what it holds for any other graph, whose outputs are cut off at `bound`."""
    return Part(learner, {"bound": bound.tolist()}, {"network": graph})


class ResidualNotes(Record):
    """The settings of the slot `residual`."""

    bound: tuple[PositiveFloat, ...] = ()
    physics_alone: Mapping[str, float] | None = None
    """The guesses that fit best without the residual, which a fair comparison needs."""


def read_residual(part: Part) -> Residual:
    """Return the residual in a part. One that cannot be used is a ValueError."""
    if "network" not in part.graphs:
        raise ValueError("the residual has no graph")
    if "bound" not in part.settings:
        return Residual.of_network(read_network(part))
    # Imported late: a robot without a residual should not pay for onnx.
    from ferro_learn_ros.model.onnx_reader import read_graph

    function = read_graph(part.graphs["network"])
    bound = ResidualNotes.model_validate(part.settings).bound
    if len(bound) != function.size1_out(0):
        raise ValueError("the residual needs a bound for each output")
    return Residual.clipped(function, np.array(bound))


@dataclass(frozen=True, repr=False)
class RobotBundle(Bundle[RobotManifest]):
    """A robot's calibrated physics, perhaps a part in the slot `residual`, and `auxiliary`."""

    @cached_property
    def residual(self) -> Residual | None:
        """What is added to the physics."""
        return read_residual(part) if (part := self.parts.get("residual")) else None

    @property
    def tunable(self) -> bool:
        """Whether it has a residual that is a network, whose last layer can be stored anew."""
        return "residual" in self.parts and "bound" not in self.parts["residual"].settings

    @cached_property
    def auxiliary(self) -> AuxiliaryModels:
        """What the other learners made."""
        return AuxiliaryModels.of(self.parts)

    @property
    def guesses(self) -> dict[str, float]:
        """The values that the model runs with."""
        return self._as_fitted(self.manifest.guesses)

    @property
    def stds(self) -> dict[str, float]:
        """The standard deviations of the identified `guesses`. Those of 0.1.0 were too small."""
        fitted = self.manifest.parameters if self.manifest.load_transfer else {}
        guesses = self.manifest.guesses
        return {n: each.std for n, each in fitted.items() if each.identified and n in guesses}

    @property
    def physics_alone(self) -> Mapping[str, float]:
        """The guesses that fit best without the residual."""
        notes = self.parts["residual"].settings if self.residual else {}
        alone = ResidualNotes.model_validate(notes).physics_alone
        return self.guesses if alone is None else self._as_fitted(alone)

    def base(self, robot: RobotSettings, interface: Interface) -> Base:
        """Return the model of a robot. A residual for another kind of command is left out."""
        residual = self.residual if self.suits(interface) else None
        return base_of(robot, interface, residual, self.guesses)

    def driven(self, robot: RobotSettings, interface: Interface) -> Base:
        """Return the model to drive with. Its wheels are no smaller than the robot file's.

        Smaller ones would make the robot seem slower than it is, and so loosen the speed limit and
        shorten the braking distance. A localiser corrects the radius from there, either way.
        """
        guesses = self.guesses
        guesses["wheel_radius"] = max(guesses.get("wheel_radius", 0.0), robot.wheel_radius)
        return base_of(robot, interface, self.residual if self.suits(interface) else None, guesses)

    def sensors(self, settings: Settings) -> dict[str, float]:
        """Return the sensor model to drive with. As in `driven`, the mean radius is no smaller."""
        fitted, found = self.manifest.parameters, {}
        for name, each in sensor_parameters(settings).items():
            if name != "gyro_bias" and name in fitted and fitted[name].identified:
                found[name] = min(max(fitted[name].value, each.lower), each.upper)
        radii = {name: value for name, value in found.items() if name.endswith("_wheel_radius")}
        growth = len(radii) * settings.robot.wheel_radius / (sum(radii.values()) or 1.0)
        return found | {name: value * max(growth, 1.0) for name, value in radii.items()}

    def suits(self, interface: Interface) -> bool:
        """Say whether it was fitted for that kind of command: torque, or velocity."""
        return (interface in _TORQUE) == (self.manifest.interface in _TORQUE)

    @property
    def system(self) -> System:
        return self._base.system

    def stepper(self, dt: float) -> ca.Function:
        return self._base.stepper(dt)

    def check(self) -> None:
        manifest, residual = self.manifest, self.residual
        base = base_of(manifest.robot, manifest.interface)
        free = {each.name: each for each in base.system.parameters if each.std}
        for name, value in (*manifest.guesses.items(), *self.physics_alone.items()):
            if name not in free or not free[name].lower <= value <= free[name].upper:
                raise ValueError(f"guesses.{name} cannot be {value:g}")
        ends = residual_shape(base)
        if residual and residual.shape != ends:
            raise ValueError(f"the residual must have {ends[0]} inputs and {ends[1]} outputs")
        if policy := self.auxiliary.policy:
            policy.check(base.vehicle.wheel_count)

    def difference(self, robot: RobotSettings) -> str | None:
        """Return what shows that this model was fitted to another robot, if anything does."""
        ours = self.manifest.robot
        for name in ("drive", "left_wheel_names", "right_wheel_names"):
            if getattr(ours, name) != getattr(robot, name):
                return f"its robot.{name} is {getattr(ours, name)}, not {getattr(robot, name)}"
        for name in ("wheel_radius", "wheel_separation", "wheelbase"):
            fitted, given = getattr(ours, name), getattr(robot, name)
            if fitted and given and not math.isclose(fitted, given, rel_tol=_SIZE_TOLERANCE):
                return f"its robot.{name} is {fitted:g}, not {given:g}"
        return None

    def _as_fitted(self, guesses: Mapping[str, float]) -> dict[str, float]:
        return {**guesses} if self.manifest.load_transfer else {**guesses, "mass_height": 0.0}

    def _rollout(self, state: Array, inputs: Array, dt: float) -> Array:
        return self._base.rollout(state, inputs, dt)

    @cached_property
    def _base(self) -> Base:
        return self.base(self.manifest.robot, self.manifest.interface)


def own_bundle(bundle: Bundle[Manifest], robot: RobotSettings, source: object) -> RobotBundle:
    """Return the bundle if it was fitted to this robot. `source` names it in the refusal."""
    if not isinstance(bundle, RobotBundle):
        raise ForeignError(f"{source}: was not fitted with --robot. Name a model that was.")
    if difference := bundle.difference(robot):
        raise ForeignError(
            f"{source}: belongs to another robot: {difference}. Fit one to this robot's logs."
        )
    return bundle


def residual_shape(base: Base) -> tuple[int, int]:
    """Return how many features and outputs a residual on this base has."""
    command = base.vehicle.side_torques if base.takes_torque else base.command
    return base.vehicle.features(command).numel(), SIDES if base.takes_torque else AXES
