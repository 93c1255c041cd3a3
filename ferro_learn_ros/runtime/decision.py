"""What a tick returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ferro_learn_ros.core.messages import Array, Estimate, PredictionError, RunSkill
from ferro_learn_ros.core.names import Mode, Regime
from ferro_learn_ros.estimate.odometry import Odometry
from ferro_learn_ros.estimate.terrain.classifier import FAMILIAR


@dataclass(slots=True)
class State:
    """The pose in the world frame, and the velocity in the robot's."""

    x: float
    y: float
    yaw: float
    vx: float
    vy: float
    yaw_rate: float
    std: Array
    """The standard deviations of those six."""


@dataclass(slots=True)
class Wheels:
    """One entry a wheel, in the order of `robot.wheel_names`."""

    speed: Array
    """rad/s."""
    torque: Array
    """N·m, measured or else commanded; NaN when neither is known."""
    slip: Array
    """m/s of tread over the ground, beyond what turning scrubs."""
    slipping: tuple[bool, ...]


SkillState: TypeAlias = Literal["waiting", "running", "succeeded", "refused", "failed", "cancelled"]


@dataclass(frozen=True)
class SkillStatus:
    """How the skill that was last asked for is going, or how it ended."""

    request: RunSkill
    state: SkillState = "waiting"
    """One that is `refused` never moved the robot. A stop or a newer reference cancels it."""
    reason: str = ""
    """Why it did not succeed. While it runs: why its goal could not be moved."""
    progress: float = 0.0
    """From 0 to 1."""
    step: str = ""
    """The part that is running."""
    way: Array | None = None
    """The (x, y, yaw) rows that it plans to pass through."""
    goal: Array | None = None
    """Where it is to end, if that can be moved."""

    @property
    def ended(self) -> bool:
        """Whether it is over, in whatever way."""
        return self.state not in ("waiting", "running")


@dataclass(slots=True)
class Decision:
    """The command for this tick, and all that led to it."""

    time: float
    command: Array | None
    """None to send none. Else, by `command.interface`: efforts as the joints take them, in the
    order of `command.joints`; or (vx, vy, yaw rate); or (speed, steering angle)."""
    mode: Mode
    reason: str
    """Why the loop is in this mode."""
    limited: bool
    """Whether the safety filter changed the command."""
    regime: Regime
    state: State
    odometry: Odometry
    """A pose that never jumps, counted from where the loop started."""
    wheels: Wheels
    contact: tuple[float, float]
    """The unexplained acceleration during a contact, m/s² in the robot's frame; else zeros."""
    parameters: Mapping[str, Estimate]
    applied: Mapping[str, float]
    """The values that the controller uses, which follow identified estimates at a limited rate."""
    prediction_error: PredictionError | None
    plan: Array | None
    """Predicted (x, y, yaw) rows over the horizon, while the MPC drives."""
    target: Array | None
    """The reference's (x, y, yaw) rows over the same horizon."""
    faults: Mapping[str, str]
    """The sensors now isolated: "imu" or a wheel's name, and how each has failed."""
    dropped: Mapping[str, int]
    """Messages dropped as invalid so far, by kind."""
    terrain: str | None = None
    """The ground that the model's classifier recognises, if it has one."""
    familiarity: float | None = None
    """From 1, when the vibration is as in the model's logs, to 0. None without an autoencoder."""
    skill: SkillStatus | None = None
    """None until a skill is asked for."""
    armed: bool = False
    arrived: bool = False
    """Whether the robot rests at the end of its path, goal or skill."""
    located: bool = False
    """Whether `state` is in the localiser's frame. Until a pose comes, it is dead reckoning."""
    residuals: Mapping[str, float] = field(default_factory=dict)
    """The estimator's newest: `speed`, `sideways`, `turn` and `pose` in standard deviations, and
    `slip`, `contact` and `gyro` as shares of their thresholds."""
    safe_speed: float = 0.0
    """m/s that the present grip and payload allow, for a controller that knows of neither."""

    @property
    def unfamiliar(self) -> bool:
        """Whether conditions are so unlike the model's logs that its residual is left out."""
        return self.familiarity is not None and self.familiarity < FAMILIAR
