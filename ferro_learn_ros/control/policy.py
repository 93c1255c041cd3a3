"""A recurrent network from a goal pose and the state to wheel torques.

Its inputs and how its outputs act are written once, in CasADi, so that training differentiates
the very policy that drives. Nothing in them is particular to a wheel layout.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.model.symbolic import clip, dense_function, in_frame, wrapped
from ferro_learn_ros.templates.vehicle import POSE, Vehicle

MEMORY = 8
"""Numbers that the network hands from one step to the next."""
OBSERVATIONS = 22
"""Its other inputs, apart from one for each wheel."""
CONDITIONS = {
    "mass": (0.6, 2.0),
    "yaw_inertia": (0.5, 2.0),
    "friction": (0.2, 1.5),
    "wheel_separation": (0.85, 1.2),
}
"""The parameters that it is told, and the factors on their fitted values that it trains for."""
STEEPEST = 0.06
"""rad of slope that it trains for."""

_MEMORY_TIME = 0.3
"""s in which the memory follows the network. So one policy suits every control rate."""
_OUTPUT_UNIT = 4.0
"""m/s² that an output of 1 would give the robot."""
_SLIP_UNIT, _HEADING_UNIT = 0.3, 0.2
"""m/s and rad that the network observes in proportion."""
_SAME_PACE = 1.05
"""A pace may be this factor over the settings', which so can be corrected a little."""
_ZOOM = 5.0
"""It sees the goal at three scales, each this much finer than the last."""


@dataclass(frozen=True)
class Pace:
    """How fast a policy drives."""

    speed: float
    yaw_rate: float
    acceleration: float

    @classmethod
    def of(cls, settings: Settings) -> Pace:
        """Return that of a planned route to a goal."""
        control, safety = settings.control, settings.safety
        turning = 2 * control.cruise_speed / settings.robot.wheel_separation
        return cls(
            min(control.cruise_speed, 0.95 * safety.max_speed),
            min(turning, 0.8 * safety.max_yaw_rate),
            control.acceleration,
        )

    @property
    def sight(self) -> float:
        """The m beyond which all goals look equally far: 4 s of driving, and two stops."""
        return 4 * self.speed + self.speed**2 / self.acceleration

    def within(self, other: Pace) -> bool:
        """Say whether it is in no way faster than `other`."""
        return (
            self.speed <= _SAME_PACE * other.speed
            and self.yaw_rate <= _SAME_PACE * other.yaw_rate
            and self.acceleration <= _SAME_PACE * other.acceleration
        )


@dataclass(frozen=True)
class GoalPolicy:
    """A trained network, and what it was trained for."""

    network: Network
    """From the observations and the memory, to an output for each wheel and what to remember."""
    pace: Pace
    fitted: Mapping[str, float]
    """The values of the `CONDITIONS` around which it trained."""

    def check(self, wheels: int) -> None:
        """Raise ValueError unless it is whole, and for this many wheels."""
        ends = OBSERVATIONS + wheels + MEMORY, wheels + MEMORY
        if (len(self.network.layers[0][0]), len(self.network.bound)) != ends:
            raise ValueError(f"goal_policy must have {ends[0]} inputs and {ends[1]} outputs")
        numbers = *astuple(self.pace), *(self.fitted.get(name, 0.0) for name in CONDITIONS)
        if not all(0 < each < math.inf for each in numbers):
            raise ValueError("goal_policy needs a pace and fitted values above zero")


class PolicyRunner:
    """Runs a policy through onnxruntime, and keeps its memory."""

    def __init__(self, vehicle: Vehicle, policy: GoalPolicy, settings: Settings) -> None:
        # Imported late: a robot without a network should not pay for onnx.
        from ferro_learn_ros.model.onnx_network import Session

        self.pace = policy.pace
        self._network = Session(policy.network)
        self._observations = Kernel(observations(vehicle, policy.pace, policy.fitted))
        self._actions = Kernel(actions(vehicle, policy.fitted, settings))
        self.reset()

    def reset(self) -> None:
        """Forget the motion so far."""
        self._memory = np.zeros(MEMORY)

    def command(self, dt: float, state: Array, goal: Array, values: Array) -> Array | None:
        """Return torques, or None if they are not finite. `values` are the parameters."""
        (sensed,) = self._observations(state, goal, values, self._memory)
        outputs = self._network(sensed[None])[0][0]
        torques, self._memory = self._actions(outputs, values, self._memory, dt)
        if math.isfinite(sum(torques.tolist())):
            return torques
        self.reset()
        return None


def observations(vehicle: Vehicle, pace: Pace, fitted: Mapping[str, float]) -> ca.Function:
    """Return (state, goal, values, memory) -> the network's inputs, each about within ±1."""
    state, p = vehicle.state, vehicle.p
    goal, memory = ca.SX.sym("goal", 3), ca.SX.sym("memory", MEMORY)
    dx, dy, turn = ca.vertsplit(goal - state[POSE])
    distance = ca.sqrt(dx**2 + dy**2 + 1e-8)
    clipped = ca.fmin(distance, pace.sight)
    offset = in_frame(ca.vertcat(dx, dy), state[2]) * clipped / distance
    far, near, fine = (ca.sqrt(clipped**2 + (pace.sight / 2 / _ZOOM**i) ** 2) for i in range(3))
    heading = wrapped(turn)
    # Its jump, straight behind, makes the network choose a side to turn to.
    bearing = ca.atan2(offset[1], offset[0] + 1e-6) * (clipped / far) ** 2
    slips = vehicle.treads - vehicle.drive.treads(vehicle.twist, p)
    factors = _factors(vehicle, fitted)
    inputs = ca.vertcat(
        *(offset / scale for scale in (far, near, fine)),
        in_frame(offset, turn) / near,
        clipped / far,
        ca.vertcat(bearing, heading) / 2,
        ca.sin(turn),
        ca.tanh(heading / _HEADING_UNIT),
        vehicle.twist / ca.DM([pace.speed, pace.speed, pace.yaw_rate]),
        ca.tanh(slips / _SLIP_UNIT),
        *(ca.log(factors[name]) / math.log(b / a) * 2 for name, (a, b) in CONDITIONS.items()),
        clip(p["slope"] / STEEPEST, -1, 1),
        clipped / near,
        memory,
    )
    return dense_function("observations", [state, goal, vehicle.values, memory], [inputs])


def actions(vehicle: Vehicle, fitted: Mapping[str, float], settings: Settings) -> ca.Function:
    """Return (the network's outputs, values, memory, dt) -> torques, and the next memory."""
    count, max_torque = vehicle.wheel_count, settings.robot.max_torque
    outputs, memory = ca.SX.sym("outputs", count + MEMORY), ca.SX.sym("memory", MEMORY)
    dt = ca.SX.sym("dt")
    # Inertia and friction both grow with the mass, which the network so need not learn.
    mass = fitted["mass"] * _factors(vehicle, fitted)["mass"]
    unit = _OUTPUT_UNIT * mass * vehicle.p["wheel_radius"] / count
    torques = max_torque * ca.tanh(outputs[:count] * unit / max_torque)
    kept = memory + (1 - ca.exp(-dt / _MEMORY_TIME)) * (ca.tanh(outputs[count:]) - memory)
    return dense_function("actions", [outputs, vehicle.values, memory, dt], [torques, kept])


def _factors(vehicle: Vehicle, fitted: Mapping[str, float]) -> dict[str, ca.SX]:
    """Return each condition over its fitted value, inside the range that was trained for."""
    values = {**vehicle.p, "friction": vehicle.ground}
    return {
        name: clip(values[name] / fitted[name], least, most)
        for name, (least, most) in CONDITIONS.items()
    }
