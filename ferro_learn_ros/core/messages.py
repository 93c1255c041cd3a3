"""What the loop observes. Plain data in SI units and REP 103 frames, valid or not."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Numbers: TypeAlias = Sequence[float] | Array


@dataclass(frozen=True)
class Joints:
    """Joint readings, matched to wheels by name. Each array is optional."""

    time: float
    names: Sequence[str]
    position: Numbers | None = None
    velocity: Numbers | None = None
    effort: Numbers | None = None

    def entries(self, place: int) -> list[float]:
        """Return one joint's position, velocity and effort, with NaN for any that it lacks."""
        return [
            float(values[place]) if values is not None and place < len(values) else math.nan
            for values in (self.position, self.velocity, self.effort)
        ]


@dataclass(frozen=True)
class Imu:
    """Angular velocity and specific force, which reads +9.81 m/s² upwards at rest (REP 145)."""

    time: float
    gyro: Numbers
    accel: Numbers


@dataclass(frozen=True)
class Pose:
    """The robot's pose from a localiser, in the frame of the references."""

    time: float
    x: float
    y: float
    yaw: float
    std: Numbers | None = None
    """The standard deviations of x, y and yaw, if the localiser states them."""


@dataclass(frozen=True)
class Command:
    """A command that another controller sent to the base, laid out like `Decision.command`."""

    time: float
    values: Numbers
    relayed: bool = False
    """Whether it is our own, as a program between us and the base passed it on. Any other command
    takes the base away from the loop."""


@dataclass(frozen=True)
class Trajectory:
    """Poses to pass through, at times on the loop's clock.

    With `time=None` it is an untimed path, driven at `control.cruise_speed`.
    With `yaw=None` the robot faces along the path.
    """

    time: Numbers | None
    x: Numbers
    y: Numbers
    yaw: Numbers | None = None


@dataclass(frozen=True)
class Twist:
    """A forward speed and a yaw rate to hold."""

    time: float
    linear: float
    angular: float
    lateral: float = 0.0
    """m/s to the left. Only a mecanum drive can follow it."""


@dataclass(frozen=True)
class Goal:
    """A pose to drive to."""

    time: float
    x: float
    y: float
    yaw: float


@dataclass(frozen=True)
class RunSkill:
    """Asks for a taught skill, a movement block or a sequence. `Decision.skill` tells how it goes.

    Sent again with the same time and name, it moves the goal of the skill that is running.
    """

    time: float
    name: str
    goal: Numbers | None = None
    """The x, y and yaw at which a taught skill is to end. By default, as it was taught."""
    duration: float | None = None
    """s. By default the skill's own, or longer if the speed limits need it."""
    amount: float | None = None
    """m or rad that a block is to move."""
    reverse: bool = False
    """Whether to run it backwards, from its end to its start."""


@dataclass(frozen=True)
class SpeedLimit:
    """A limit on every reference, until the next one. `SpeedLimit(time)` lifts it."""

    time: float
    speed: float | None = None
    """m/s."""
    share: float = 1.0
    """Of the speed that is asked for."""


@dataclass(frozen=True)
class Costmap:
    """The occupied cells around the robot, in the frame of the pose. It replaces the last one."""

    time: float
    x: Numbers
    y: Numbers
    """Of each occupied cell's centre."""
    resolution: float
    """m, the side of a cell."""
    footprint: Sequence[Numbers] = ()
    """The x and y of the body's corners in `frames.base`; by default those around the wheels."""


@dataclass(frozen=True)
class Estimate:
    """One physical parameter, as the data show it."""

    value: float
    std: float
    unit: str
    identified: bool
    """False when the data did not determine the value."""
    at_least: float | None = None
    """A lower bound that the data prove even so: friction has one before any wheel slides."""


@dataclass(frozen=True)
class PredictionError:
    """How far the model's last one-second prediction ended from where the robot did."""

    time: float
    position: float
    heading: float


@dataclass(frozen=True)
class Calibration:
    """What adaptation found in its latest window."""

    time: float
    parameters: Mapping[str, Estimate]
    last_layer: Array | None = None
    """The residual's adapted last layer, flattened."""
    prediction_error: PredictionError | None = None
    terrain: str | None = None
    familiarity: float | None = None
    version: str | None = None
    """Of the model that it belongs to. A loop that runs another ignores it. None suits any."""


@dataclass(frozen=True)
class Offer:
    """A version of the model, checked and compiled, for a running loop to take."""

    version: str
    values: Numbers
    """Of the base's parameters, in order."""
    inner: Numbers
    """The residual's weights before its last layer."""
    last_layer: Numbers
    libraries: Sequence[str]
    """The compiled kernels, by their names in this computer's cache."""
    feels: bool
    """Whether its samples must end in spectra."""


Reading: TypeAlias = Joints | Imu | Pose | Command
Reference: TypeAlias = Trajectory | Twist | Goal | RunSkill
Message: TypeAlias = Reading | Reference | SpeedLimit | Costmap | Calibration | Offer
