"""The bundle of a wheeled robot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import casadi as ca

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Interface, RobotSettings
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.system import System
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.templates.bases import Base, base_of

_SIZE_TOLERANCE = 0.05
"""The share by which a dimension may be corrected in the robot file, and the robot be the same."""


class RobotManifest(Manifest):
    """A robot, and the values that were fitted to it."""

    robot: RobotSettings
    interface: Interface = "effort"
    """What the inputs of a rollout are."""
    guesses: Mapping[str, float]
    """The values that the model runs with, in place of those that follow from `robot`."""


def residual_part(network: Network) -> Part:
    """Return what the slot `residual` holds."""
    from ferro_learn_ros.model.onnx_network import to_onnx

    return Part("mlp", graphs={"network": to_onnx(network)})


@dataclass(frozen=True)
class RobotBundle(Bundle[RobotManifest]):
    """A robot's calibrated physics, and perhaps a network in the slot `residual`."""

    @cached_property
    def network(self) -> Network | None:
        """The residual."""
        if not (part := self.parts.get("residual")):
            return None
        if part.learner != "mlp" or "network" not in part.graphs:
            raise ValueError("the residual is of no known kind")
        # Imported late: a robot without a network should not pay for onnx.
        from ferro_learn_ros.model.onnx_network import from_onnx

        return from_onnx(part.graphs["network"])

    @property
    def system(self) -> System:
        return self._base.system

    def stepper(self, dt: float) -> ca.Function:
        return self._base.stepper(dt)

    def check(self) -> None:
        manifest, network = self.manifest, self.network
        vehicle = base_of(manifest.robot, manifest.interface).vehicle
        free = {each.name: each for each in vehicle.system.parameters if each.std}
        for name, value in manifest.guesses.items():
            if name not in free or not free[name].lower <= value <= free[name].upper:
                raise ValueError(f"guesses.{name} cannot be {value:g}")
        ends = (vehicle.features.numel(), 2)  # a torque for each side
        if network and (len(network.layers[0][0]), len(network.bound)) != ends:
            raise ValueError(f"the residual must have {ends[0]} inputs and {ends[1]} outputs")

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

    def _rollout(self, state: Array, inputs: Array, dt: float) -> Array:
        return self._base.rollout(state, inputs, dt)

    @cached_property
    def _base(self) -> Base:
        manifest = self.manifest
        return base_of(manifest.robot, manifest.interface, self.network, manifest.guesses)
