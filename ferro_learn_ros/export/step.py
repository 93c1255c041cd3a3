"""What every export starts from: one step of a model, as a graph of scalar operations."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import casadi as ca

from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.model.system import Variable
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import LONGEST_STEP

_LONGEST_DT = 10.0
"""s. A step is unrolled into its substeps, so a longer one would be a huge graph."""
_MOST_PENDING = 1000
"""Commands that a step may have to remember."""
_KNOT_NAMES = {2: ("start", "end"), 3: ("start", "middle", "end")}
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
    def of(cls, bundle: Bundle[Manifest], dt: float, *, interpolate: bool = False) -> Step:
        """Take the step of `dt` from a bundle."""
        if not (math.isfinite(dt) and 0 < dt <= _LONGEST_DT):
            raise InputError(f"--dt is {dt:g}. Give seconds, above 0 and up to {_LONGEST_DT:g}.")
        system = bundle.system
        if interpolate and isinstance(bundle, MachineBundle) and _knots(bundle) > 1:
            inputs = tuple(
                replace(each, name=f"{each.name}_{knot}")
                for knot in _KNOT_NAMES[_knots(bundle)]
                for each in system.inputs
            )
            return cls(bundle.fitted.flat_stepper(dt), dt, system.states, inputs)
        if isinstance(bundle, RobotBundle) and not bundle.suits("effort"):
            return _delayed(bundle, dt)
        return cls(bundle.stepper(dt), dt, system.states, system.inputs)

    def names(self) -> dict[str, list[str]]:
        """Return the names of the states and the inputs, in order."""
        vectors = {"states": self.states, "inputs": self.inputs}
        return {key: [each.name for each in vector] for key, vector in vectors.items()}


def _knots(bundle: Bundle[Manifest]) -> int:
    return bundle.fitted.knots if isinstance(bundle, MachineBundle) and bundle.system.inputs else 1


def _delayed(bundle: RobotBundle, dt: float) -> Step:
    """Return a velocity base's step. Its state ends in the commands that are still to act."""
    system, parts = bundle.system, math.ceil(dt / LONGEST_STEP)
    delay = float(system.values()[system.index("command_delay")])
    if (count := math.ceil(delay / dt - 1e-9)) > _MOST_PENDING:
        raise InputError(f"--dt is {dt:g}, and the delay {delay:.3g} s. Give a longer step.")
    step, width = bundle.stepper(dt / parts), len(system.inputs)
    start = state = ca.SX.sym("state", len(system.states))
    sent = [ca.SX.sym("command", width) for _ in range(count + 1)]  # The newest is first.
    whole, share = divmod(delay / (dt / parts), 1)
    for part in range(parts):
        newer, older = (sent[min(-((part - int(whole) - i) // parts), count)] for i in (0, 1))
        state = step(state, (1 - share) * newer + share * older)
    function = ca.Function(
        "step",
        [ca.vertcat(start, *sent[1:]), sent[0]],
        [ca.vertcat(state, *sent[:-1])],
        ["state", "input"],
        ["next_state"],
    )
    pending = [
        replace(each, name=f"command_{each.name}_{age}")
        for age in range(1, count + 1)
        for each in system.inputs
    ]
    return Step(function, dt, (*system.states, *pending), system.inputs)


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


def left_out(bundle: Bundle[Manifest], *, interpolate: bool) -> list[Finding]:
    """Tell what a step lacks: of the bundle, or of the machine."""
    findings = _guessed(bundle)
    if _knots(bundle) > 1 and not interpolate:
        message = (
            "This step holds its inputs, as a controller does, and the fit let them change between "
            "samples. To repeat the fit on a log, add --interpolate."
        )
        findings.append(Finding("left_out", "info", message))
    if others := [slot for slot in bundle.parts if slot not in _DYNAMICS]:
        message = f"A step is the dynamics alone, so it is without: {listing(others)}."
        findings.append(Finding("left_out", "info", message))
    return findings
