"""What every export starts from: one step of a model, as a graph of scalar operations."""

from __future__ import annotations

import math
from dataclasses import dataclass

import casadi as ca

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.model.system import Variable
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.store.robot import RobotBundle

_LONGEST_DT = 10.0
"""s. A step is unrolled into its substeps, so a longer one would be a huge graph."""
_DYNAMICS = ("residual", "dynamics")
"""The slots whose parts act in a step."""
_UNDER_TORQUE = ("mass", "yaw_inertia")
_UNDER_VELOCITY = ("command_gain", "command_turn_gain", "command_lag", "command_delay")
"""The parameters that most of a robot's step rests on."""


@dataclass(frozen=True)
class Step:
    """The physics and the learned parts together, with the fitted values built in."""

    function: ca.Function
    """(state, input) -> next_state."""
    dt: float
    states: tuple[Variable, ...]
    inputs: tuple[Variable, ...]

    @classmethod
    def of(cls, bundle: Bundle[Manifest], dt: float) -> Step:
        """Take the step of `dt` from a bundle."""
        if not (math.isfinite(dt) and 0 < dt <= _LONGEST_DT):
            raise InputError(f"--dt is {dt:g}. Give seconds, above 0 and up to {_LONGEST_DT:g}.")
        system = bundle.system
        return cls(bundle.stepper(dt), dt, system.states, system.inputs)

    def names(self) -> dict[str, list[str]]:
        """Return the names of the states and the inputs, in order."""
        vectors = {"states": self.states, "inputs": self.inputs}
        return {key: [each.name for each in vector] for key, vector in vectors.items()}


def _guessed(bundle: Bundle[Manifest]) -> list[Finding]:
    """Tell if a robot's step rests on values that its logs did not show."""
    if not isinstance(bundle, RobotBundle):
        return []
    fitted = bundle.manifest.parameters
    needed = _UNDER_VELOCITY if "command_gain" in fitted else _UNDER_TORQUE
    if not (names := [name for name in needed if name in fitted and not fitted[name].identified]):
        return []
    message = (
        f"The logs did not identify {listing(names)}, so the step uses first guesses. "
        "Fit a log with the commands or the torques, in which the robot speeds up and turns."
    )
    return [Finding("too_little_data", "warning", message)]


def left_out(bundle: Bundle[Manifest]) -> list[Finding]:
    """Tell what a step lacks: of the bundle, or of the machine."""
    findings = _guessed(bundle)
    values = {each.name: each.value for each in bundle.system.parameters}
    if isinstance(bundle, RobotBundle) and (delay := values.get("command_delay")):
        message = (
            f"The model obeys {delay:.3g} s late, and a step has no memory. "
            "Delay the commands by that much yourself, as `rollout` does."
        )
        findings.append(Finding("left_out", "warning", message))
    if others := [slot for slot in bundle.parts if slot not in _DYNAMICS]:
        message = f"A step is the dynamics alone, so it is without: {listing(others)}."
        findings.append(Finding("left_out", "info", message))
    return findings
