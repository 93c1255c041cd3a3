"""The wheels' readings, from joint states or else from the base's own odometry.

The nodes and the log readers share it, so that the loop only ever sees `Joints`. Odometry becomes
what the robot file's nominal wheels would have reported. What is then estimated, over its nominal
value, is a multiplier on whatever value the base itself uses.
"""

from __future__ import annotations

import cmath
import math
from typing import Any

from ferro_learn_ros.core.messages import Joints, Pose
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.logs import ros_messages


class WheelSource:
    """Takes the messages of `topics.joint_states`, and of `topics.odometry` if that is set."""

    def __init__(self, settings: Settings) -> None:
        self._odometry = OdometryWheels(settings.robot)
        self._wheels = settings.robot.wheel_names
        self.from_odometry = bool(settings.topics.odometry)
        """True until the joint states show that they measure the wheels."""

    def read(self, message: Any, arrival: float) -> Joints | None:
        """Convert a `JointState` or an `Odometry`. None if it is of the kind that is not used."""
        if hasattr(message, "twist"):
            return self._odometry.joints(message, arrival) if self.from_odometry else None
        joints = ros_messages.joints(message, arrival)
        self.from_odometry = self.from_odometry and not measures(joints, self._wheels)
        return None if self.from_odometry else joints


def measures(joints: Joints, wheels: tuple[str, ...]) -> bool:
    """Say whether a wheel has turned. A `joint_state_publisher` names them too, with zeros."""
    return any(
        name in wheels and value
        for values in (joints.position, joints.velocity)
        if values is not None
        for name, value in zip(joints.names, values, strict=False)
    )


class OdometryWheels:
    """Velocities come from the twist, and positions from the pose, as some bases fill only one."""

    def __init__(self, robot: RobotSettings) -> None:
        self._robot = robot
        self._last: Pose | None = None
        self._angles = [0.0] * len(robot.wheel_names)

    def joints(self, message: Any, arrival: float) -> Joints:
        """Convert the next `nav_msgs/Odometry`."""
        robot, twist = self._robot, message.twist.twist
        pose = ros_messages.pose(message, arrival)
        velocities = wheel_velocities(robot, twist.linear.x, twist.linear.y, twist.angular.z)
        if not math.isfinite(pose.x + pose.y + pose.yaw):
            return Joints(pose.time, robot.wheel_names, None, velocities)
        last, self._last = self._last or pose, pose
        turn = wrap(pose.yaw - last.yaw)
        step = complex(pose.x - last.x, pose.y - last.y) * cmath.rect(1, -last.yaw - turn / 2)
        for wheel, travel in enumerate(_treads(robot, step.real, step.imag, turn)):
            self._angles[wheel] += travel / robot.wheel_radius / robot.joint_position_scale
        positions = list(self._angles) if any(self._angles) else None
        return Joints(pose.time, robot.wheel_names, positions, velocities)


def wheel_velocities(robot: RobotSettings, vx: float, vy: float, yaw_rate: float) -> list[float]:
    """Return the joints' velocities, in their own unit and signs, for a twist of `frames.base`."""
    return [tread / robot.tread_per_velocity for tread in _treads(robot, vx, vy, yaw_rate)]


def _treads(robot: RobotSettings, forward: float, left: float, turn: float) -> list[float]:
    """Return each tread's motion, with its joint's sign. It suits speeds and small steps alike."""
    forward, left = forward + turn * robot.base_xy[1], left - turn * robot.base_xy[0]
    side, half = len(robot.left_wheel_names), robot.wheel_separation / 2
    treads = [forward - turn * half] * side + [forward + turn * half] * side
    lengthwise = turn * (robot.wheelbase or 0.0)
    if robot.drive == "mecanum":
        front, rear = left + lengthwise / 2, left - lengthwise / 2
        treads = [t + more for t, more in zip(treads, (-front, rear, front, -rear), strict=True)]
    elif robot.drive == "ackermann" and side == 2:
        for wheel in (0, 2):  # The front wheels follow a wider circle.
            treads[wheel] = math.copysign(math.hypot(treads[wheel], lengthwise), treads[wheel])
    return [sign * tread for sign, tread in zip(robot.wheel_signs, treads, strict=True)]
