"""Every setting, declared once. Validation, ROS parameters and the reference page follow."""

from __future__ import annotations

import cmath
import ipaddress
import math
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    DriveName = str
else:  # Listed and not imported, as the watchdog reads settings and must stay light.
    _DRIVES = pkgutil.iter_modules([str(Path(__file__).parents[1] / "templates" / "drives")])
    DriveName = Literal[tuple(each.name for each in _DRIVES)]


def _setting(default: Any, description: str, *, live: bool = False, **limits: Any) -> Any:
    """Declare a setting. A `live` one may change while the robot drives."""
    return Field(default, description=description, json_schema_extra={"live": live}, **limits)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RobotSettings(_Section):
    """The robot's nominal geometry and mass, and the units of its wheel joints."""

    drive: DriveName = _setting(..., "The wheel layout.")
    left_wheel_names: tuple[str, ...] = _setting(
        ..., "Joints of the left wheels, front to rear.", min_length=1, max_length=8
    )
    right_wheel_names: tuple[str, ...] = _setting(
        ..., "Joints of the right wheels, front to rear.", min_length=1, max_length=8
    )
    wheel_radius: float = _setting(
        ..., "The wheel radius, in m. It is calibrated only with a pose.", ge=0.005, le=2
    )
    wheel_radius_guessed: bool = _setting(
        False, "Set by `init` when nothing gave the radius. Remove it once that is measured."
    )
    wheel_separation: float = _setting(
        ..., "The nominal track width, in m. The effective value is calibrated.", ge=0.02, le=10
    )
    wheelbase: float | None = _setting(
        None,
        "The distance from the first axle to the last, in m. On a differential drive it"
        " is optional, and is the distance to the caster.",
        ge=0.02,
        le=20,
    )
    max_steering_angle: float = _setting(
        0.4, "An Ackermann drive's steering limit, in rad.", ge=0.05, le=1.2
    )
    mass: float | None = _setting(
        None, "The approximate mass, in kg. Only torque control needs it.", ge=0.05, le=1e5
    )
    max_torque: float | None = _setting(
        None, "Each wheel's torque limit, in N·m. Only torque control needs it.", gt=0, le=1e6
    )
    wheel_inertia: float | None = _setting(
        None,
        "Each wheel's inertia with its rotor, in kg·m². It makes the mass estimate more exact.",
        gt=0,
        le=1e4,
    )
    joint_velocity_unit: Literal["rad/s", "m/s"] = _setting(
        "rad/s", "The unit in which the base reports wheel velocity."
    )
    joint_position_scale: float = _setting(
        1.0,
        "Wheel radians per reported unit of position: ticks, or a motor before its gearbox.",
        ge=1e-9,
        le=1e6,
    )
    joint_velocity_scale: float = _setting(
        1.0, "Wheel rad/s per reported unit of velocity, such as a motor's rpm.", ge=1e-9, le=1e6
    )
    base_xy: tuple[float, ...] = _setting(
        (0.0, 0.0),
        "The position of `frames.base` relative to the middle of the driven wheels, in m.",
        min_length=2,
        max_length=2,
    )
    reversed_wheels: tuple[str, ...] = _setting(
        (), "Joints whose position, velocity and effort are negative when driving forwards."
    )
    torque_constant: float = _setting(
        1.0, "N·m at the wheel per ampere, if effort is read and sent in amperes.", ge=1e-4, le=1e4
    )

    @property
    def wheel_names(self) -> tuple[str, ...]:
        """The wheels in the order that models and decisions use: left, then right."""
        return self.left_wheel_names + self.right_wheel_names

    @property
    def wheel_signs(self) -> tuple[float, ...]:
        """For each wheel, -1 if it is reversed and else 1."""
        return tuple(-1.0 if name in self.reversed_wheels else 1.0 for name in self.wheel_names)

    @property
    def tread_per_velocity(self) -> float:
        """The tread's speed in m/s that one unit of a joint's velocity stands for."""
        radius = 1.0 if self.joint_velocity_unit == "m/s" else self.wheel_radius
        return radius * self.joint_velocity_scale

    @property
    def effort_scales(self) -> tuple[float, ...]:
        """For each wheel, the forward torque that one unit of its joint's effort stands for."""
        return tuple(sign * self.torque_constant for sign in self.wheel_signs)

    @property
    def mass_guess(self) -> float:
        """The stated mass, or else one that is typical of a robot this wide."""
        return self.mass or 120 * self.wheel_separation**2

    @property
    def unit_torque(self) -> float:
        """The N·m on each wheel that give the nominal robot 1 m/s²."""
        return self.mass_guess * self.wheel_radius / len(self.wheel_names)

    @property
    def wheel_inertia_guess(self) -> float:
        """The stated wheel inertia, or else one that adds 9% to the mass being accelerated."""
        typical = 0.09 * self.mass_guess * self.wheel_radius**2 / len(self.wheel_names)
        return self.wheel_inertia or typical

    @model_validator(mode="after")
    def _check_layout(self) -> RobotSettings:
        per_side = len(self.left_wheel_names)
        if per_side != len(self.right_wheel_names):
            raise ValueError("left_wheel_names and right_wheel_names must be equally long")
        if len(set(self.wheel_names)) != 2 * per_side:
            raise ValueError("a joint is named twice; give each wheel its own joint")
        if not set(self.reversed_wheels) <= set(self.wheel_names):
            raise ValueError(f"reversed_wheels may name only {', '.join(self.wheel_names)}")
        if self.drive == "differential" and per_side != 1:
            raise ValueError("a differential drive has one wheel a side; use drive: skid_steer")
        if self.drive == "mecanum" and per_side != 2:
            raise ValueError("a mecanum drive has two wheels a side; name the front one first")
        if self.drive == "ackermann" and per_side > 2:
            raise ValueError("an Ackermann drive has a rear wheel a side, and perhaps a front one")
        if (per_side > 1 or self.drive == "ackermann") and self.wheelbase is None:
            name = self.drive.replace("_", " ")
            raise ValueError(f"this {name} drive needs wheelbase, from its first axle to its last")
        return self


class ImuSettings(_Section):
    """How the IMU departs from REP 145. `ferro-learn check` finds these values."""

    rpy: tuple[float, ...] = _setting(
        (0.0, 0.0, 0.0),
        "The IMU's roll, pitch and yaw, in rad as in a URDF. If all are zero, TF gives them.",
        min_length=3,
        max_length=3,
    )
    xyz: tuple[float, ...] = _setting(
        (0.0, 0.0, 0.0),
        "The IMU's approximate position in `frames.base`, in m.",
        min_length=3,
        max_length=3,
    )
    delay: float = _setting(
        0.0, "Roughly how much later the IMU's stamps are than the wheels', in s.", ge=-1, le=1
    )
    gyro_unit: Literal["rad/s", "deg/s"] = _setting("rad/s", "The unit of the angular velocity.")
    accel_unit: Literal["m/s^2", "g"] = _setting("m/s^2", "The unit of the linear acceleration.")
    gravity_removed: bool = _setting(False, "Whether the acceleration reads zero at rest.")

    @model_validator(mode="after")
    def _check_angles(self) -> ImuSettings:
        if max(map(abs, self.rpy)) > 7:
            raise ValueError("rpy is in radians; write 3.1416 for 180 degrees")
        return self


Interface = Literal["effort", "twist", "twist_stamped", "ackermann", "none"]
_USUAL_TOPICS = {"twist": "cmd_vel", "twist_stamped": "cmd_vel", "ackermann": "drive"}


class CommandSettings(_Section):
    """What is sent to the base."""

    interface: Interface = _setting(
        "none", "The type of command that the base takes. With `none`, the nodes only observe."
    )
    topic: str = _setting(
        "effort_controller/commands",
        "Where commands are published. By default `cmd_vel` for a twist, `drive` for Ackermann.",
    )
    base_topic: str = _setting(
        "",
        "The base's own command topic, if a collision monitor or a multiplexer sits "
        "between. The nodes then learn from what the base really received.",
    )
    listen_only: bool = _setting(False, "Learn from the commands that others send, and send none.")
    joints: tuple[str, ...] = _setting(
        (), "The order of the effort array. By default left wheels, then right."
    )
    delay: float | None = _setting(
        None,
        "The time until a torque command acts, in s; one tick by default. The delay is "
        "also learned.",
        live=True,
        ge=0,
        le=0.5,
    )

    @property
    def at_the_base(self) -> str:
        """The topic that the base itself listens to."""
        return self.base_topic or self.topic

    @property
    def takes_torque(self) -> bool:
        """Whether a command is the wheels' torques, rather than a velocity."""
        return self.interface not in _USUAL_TOPICS

    @property
    def silence(self) -> str:
        """Why no command is ever sent; empty if one may be."""
        if self.interface == "none":
            return "command.interface is none"
        return "command.listen_only is set" if self.listen_only else ""

    @model_validator(mode="before")
    @classmethod
    def _usual_topic(cls, values: Any) -> Any:
        topic = isinstance(values, dict) and _USUAL_TOPICS.get(str(values.get("interface")))
        return {"topic": topic, **values} if topic else values


class TopicSettings(_Section):
    """The topics that the nodes subscribe to."""

    joint_states: str = _setting("joint_states", "The wheels' `sensor_msgs/JointState`.")
    odometry: str = _setting(
        "", "The base's own `nav_msgs/Odometry`, for a base without joint states."
    )
    imu: str = _setting("imu", "The IMU's `sensor_msgs/Imu`.")
    pose: str = _setting(
        "",
        "A localiser's `Odometry`, `PoseStamped` or `PoseWithCovarianceStamped`, or `tf` for the "
        "transform from `map`. Never the base's own odometry.",
    )
    goal: str = _setting("ferro_learn/goal_pose", "Goal poses, as `geometry_msgs/PoseStamped`.")
    pause: tuple[str, ...] = _setting(
        (),
        "`std_msgs/Bool` topics, such as twist_mux's locks. While any is true, the robot waits.",
        max_length=16,
    )
    costmap: str = _setting(
        "", "A `nav_msgs/OccupancyGrid`. The robot stops before its lethal cells."
    )
    cmd_vel_stamped: bool = _setting(
        True, "Whether `ferro_learn/cmd_vel` is a `TwistStamped`, until a publisher shows its type."
    )

    @property
    def pose_from_tf(self) -> bool:
        """Whether the pose is a transform."""
        return self.pose.lstrip("/") == "tf"


class FrameSettings(_Section):
    """Frame names in published messages (REP 105)."""

    world: str = _setting(
        "odom",
        "The frame of the state and the references, unless the pose names another. With"
        " `topics.pose: tf`, the default means `map`.",
    )
    odom: str = _setting("odom", "The frame of `ferro_learn/odom`, which never jumps.")
    base: str = _setting("base_link", "The robot's frame. `robot.base_xy` says where it lies.")
    publish_tf: bool = _setting(
        False, "Whether to broadcast `odom` to `base`. Switch the base's own broadcast off first."
    )


class ControlSettings(_Section):
    """The controller."""

    controller: Literal["mpc", "policy", "pid"] = _setting(
        "mpc",
        "The controller. `pid` needs no compiler, and `policy` is `pid` with a learned "
        "policy for goals.",
    )
    rate: float = _setting(100.0, "The control rate, in Hz.", ge=20, le=200)
    bandwidth: float = _setting(
        6.0,
        "The feedback bandwidth, in rad/s. A higher value tracks more tightly, with "
        "rougher commands.",
        live=True,
        ge=1,
        le=15,
    )
    smoothing: float = _setting(
        1.0,
        "A higher value gives smoother commands and a slower response.",
        live=True,
        ge=0.5,
        le=20,
    )
    cruise_speed: float = _setting(
        0.5, "The speed along paths and to goals, in m/s.", live=True, gt=0, le=30
    )
    acceleration: float = _setting(
        1.0, "The acceleration along paths and to goals, in m/s².", live=True, gt=0, le=20
    )
    xy_goal_tolerance: float | None = _setting(
        None,
        "The position tolerance at a goal, in m. The default is 0.05, or a tenth of the"
        " robot's width if that is more.",
        live=True,
        ge=0.01,
        le=10,
    )
    yaw_goal_tolerance: float = _setting(
        0.0873, "The heading tolerance at a goal, in rad.", live=True, ge=0.01, le=3.15
    )
    estimate_disturbance: bool = _setting(
        True, "Estimate and cancel forces that the model lacks.", live=True
    )
    model: str = _setting("", "The full path of a model folder from `ferro-learn fit`.")
    unstuck_speed: float = _setting(
        0.0,
        "The highest speed at which a stuck robot may ram its way free, in m/s. At 0 it"
        " never tries by itself.",
        live=True,
        ge=0,
        le=30,
    )
    skills: str = _setting(
        "", "The folder of taught skills and sequences. By default `$ROS_HOME/ferro_learn/skills`."
    )


class AdaptSettings(_Section):
    """Rolling-window calibration."""

    enabled: bool = _setting(True, "Whether the controller uses what is learned.", live=True)
    window: float = _setting(
        3.0, "The seconds of driving that each update refits.", live=True, ge=1, le=30
    )
    memory: float = _setting(
        60.0, "The seconds over which older driving is forgotten.", live=True, ge=1, le=86400
    )
    slip_sensitivity: float = _setting(
        1.0,
        "A higher value detects slip sooner, with more false alarms. 2 halves the threshold.",
        live=True,
        ge=0.2,
        le=5,
    )


class SafetySettings(_Section):
    """Limits that nothing learned can change."""

    max_speed: float = _setting(2.0, "The speed limit, in m/s.", live=True, gt=0, le=30)
    max_yaw_rate: float = _setting(2.0, "The yaw rate limit, in rad/s.", live=True, gt=0, le=20)
    fence: tuple[float, ...] = _setting(
        (),
        "A convex polygon for the robot's centre to stay in, as x y pairs. Needs a pose.",
        max_length=512,
    )
    keep_out: tuple[float, ...] = _setting(
        (),
        "Circles for its centre to stay out of, as x y radius triples. Needs a pose.",
        max_length=768,
    )
    min_friction: float = _setting(
        0.15,
        "The lowest friction coefficient of any floor. Braking distances assume it.",
        ge=0.02,
        le=2,
    )
    sensor_timeout: float = _setting(
        0.25,
        "The robot stops after this many seconds without wheel data, or three of their "
        "periods if that is longer.",
        live=True,
        ge=0.02,
        le=2,
    )
    watchdog_timeout: float = _setting(
        0.075,
        "The watchdog brakes after this many seconds without a heartbeat from `control`.",
        ge=0.03,
        le=5,
    )

    @property
    def bounded(self) -> bool:
        """Whether there is anywhere that the robot must not go."""
        return bool(self.fence or self.keep_out)

    @model_validator(mode="after")
    def _check_boundaries(self) -> SafetySettings:
        if len(self.keep_out) % 3 or min(self.keep_out[2::3], default=1) <= 0:
            raise ValueError("keep_out takes x, y and a positive radius for each circle")
        if max(map(abs, self.fence + self.keep_out), default=0) > 1e8:
            raise ValueError("fence and keep_out are in metres, up to 1e8")
        if not self.fence:
            return self
        if len(self.fence) % 2 or len(self.fence) < 6:
            raise ValueError("fence takes x and y for each of at least three corners")
        corners = [complex(x, y) for x, y in zip(self.fence[::2], self.fence[1::2], strict=True)]
        edges = [b - a for a, b in zip(corners, corners[1:] + corners[:1], strict=True)]
        if min(map(abs, edges)) <= 1e-3:
            raise ValueError("fence names a corner twice; list each once")
        turns = [cmath.phase(b / a) for a, b in zip(edges, edges[1:] + edges[:1], strict=True)]
        # Only a convex outline turns through one full circle in all, and never doubles back.
        if sum(map(abs, turns)) > math.tau + 1e-6 or max(map(abs, turns)) > math.pi - 1e-6:
            raise ValueError(
                "fence must be convex, with its corners in order; use keep_out for dents"
            )
        return self


class StoreSettings(_Section):
    """Where the robot's models are kept, by version."""

    folder: str = _setting(
        "", "The model store. A version that is promoted there replaces `control.model`."
    )
    name: str = _setting(
        "robot",
        "This robot's name in the store. Robots that share a store need different names.",
        min_length=1,
    )


class MetricsSettings(_Section):
    """Live figures for Prometheus."""

    port: int = _setting(0, "The TCP port of `/metrics`. With 0, none are served.", ge=0, le=65535)
    address: str = _setting(
        "127.0.0.1", "The IP address to listen on. `0.0.0.0` lets any network read them."
    )

    @model_validator(mode="after")
    def _check_address(self) -> MetricsSettings:
        try:  # An empty one would mean every network, and a host's name might.
            ipaddress.ip_address(self.address)
        except ValueError:
            raise ValueError("address must be an IP address, such as 127.0.0.1") from None
        return self


class MonitorSettings(_Section):
    """Watching for wear. Retraining needs `store.folder`."""

    promote: bool = _setting(
        False, "Whether a retrained model that wins on held-out driving is promoted automatically."
    )
    fine_tune_every: float = _setting(
        600.0,
        "The seconds of driving between fine-tunings of the residual. 0 turns them off.",
        ge=0,
        le=1e9,
    )
    disk_budget: float = _setting(
        200.0,
        "The disk space for training logs, in MB. With 0, nothing is retrained.",
        ge=0,
        le=1e6,
    )


class ColumnSettings(_Section):
    """Column names, only for CSV and HDF5 logs."""

    time: str = _setting(
        "time", "The time, in s, ms, µs or ns; or the seconds beside a column `ns`."
    )
    gyro: tuple[str, ...] = _setting((), "The angular velocity's x, y and z, or z alone.")
    accel: tuple[str, ...] = _setting((), "The acceleration's x, y and z.")
    wheel_position: tuple[str, ...] = _setting(
        (), "Left, then right, with one column per wheel or per side."
    )
    wheel_velocity: tuple[str, ...] = _setting(
        (), "Left, then right, with one column per wheel or per side."
    )
    wheel_effort: tuple[str, ...] = _setting(
        (), "Left, then right, with one column per wheel or per side."
    )
    odometry: tuple[str, ...] = _setting(
        (), "In place of the wheels, the base's own vx and yaw rate; or vx, vy and yaw rate."
    )
    pose: tuple[str, ...] = _setting(
        (), "x, y from a localiser, and then the yaw; or qz, qw; or qx, qy, qz, qw."
    )
    command: tuple[str, ...] = _setting(
        (), "As `command.interface` sends it. A twist may be vx and the yaw rate alone."
    )
    wheel_command: tuple[str, ...] = _setting(
        (), "In place of `command`: the commanded left and right wheel speeds, in the wheels' unit."
    )

    @property
    def has_wheels(self) -> bool:
        """Whether any columns give the wheels' motion."""
        return bool(self.wheel_position or self.wheel_velocity or self.odometry)


class Settings(_Section):
    """A robot file."""

    robot: RobotSettings
    imu: ImuSettings = ImuSettings()
    command: CommandSettings = CommandSettings()
    topics: TopicSettings = TopicSettings()
    frames: FrameSettings = FrameSettings()
    control: ControlSettings = ControlSettings()
    adapt: AdaptSettings = AdaptSettings()
    safety: SafetySettings = SafetySettings()
    store: StoreSettings = StoreSettings()
    metrics: MetricsSettings = MetricsSettings()
    monitor: MonitorSettings = MonitorSettings()
    columns: ColumnSettings = ColumnSettings()

    @property
    def world_frame(self) -> str:
        """The frame of the pose, unless its messages name another."""
        frames = self.frames  # From `odom`, TF gives only the base's own odometry (REP 105).
        return "map" if self.topics.pose_from_tf and frames.world == frames.odom else frames.world

    @property
    def command_joints(self) -> tuple[str, ...]:
        """The joints of the effort array, in order."""
        return self.command.joints or self.robot.wheel_names

    @property
    def command_order(self) -> list[int]:
        """For each entry of a command as it is sent, its place in the models' order."""
        if self.command.takes_torque:
            return [self.robot.wheel_names.index(name) for name in self.command_joints]
        return [0, 1] if self.command.interface == "ackermann" else [0, 1, 2]

    @property
    def command_scales(self) -> tuple[float, ...]:
        """In the models' order, what one unit of each entry is to them."""
        velocity = (1.0,) * len(self.command_order)
        return self.robot.effort_scales if self.command.takes_torque else velocity

    @property
    def command_delay(self) -> float:
        """Seconds from a tick until its command acts."""
        return 1 / self.control.rate if self.command.delay is None else self.command.delay

    @model_validator(mode="after")
    def _check_command(self) -> Settings:
        if sorted(self.command_joints) != sorted(self.robot.wheel_names):
            wheels = ", ".join(self.robot.wheel_names)
            raise ValueError(f"command.joints must name each wheel once: {wheels}")
        interface, steered = self.command.interface, self.robot.drive == "ackermann"
        if interface != "none" and steered != (interface == "ackermann"):
            raise ValueError("robot.drive: ackermann and command.interface: ackermann go together")
        if interface == "effort":
            for name in ("mass", "max_torque"):
                if getattr(self.robot, name) is None:
                    raise ValueError(f"command.interface: effort needs robot.{name}; add it")
        return self


def fixed_changes(old: Settings, new: Settings) -> list[str]:
    """Return the keys that differ, but may not change while the robot drives."""
    return [
        f"{name}.{key}"
        for name, section in old
        for key, field in type(section).model_fields.items()
        if not field.json_schema_extra["live"]
        and getattr(section, key) != getattr(getattr(new, name), key)
    ]
