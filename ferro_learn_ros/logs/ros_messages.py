"""ROS messages to the loop's, by their fields alone, so that rclpy's and rosbags' both serve."""

from __future__ import annotations

import math
from typing import Any

from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose

COMMAND_TYPES = {
    "effort": "std_msgs/msg/Float64MultiArray",
    "none": "std_msgs/msg/Float64MultiArray",
    "twist": "geometry_msgs/msg/Twist",
    "twist_stamped": "geometry_msgs/msg/TwistStamped",
    "ackermann": "ackermann_msgs/msg/AckermannDriveStamped",
}
"""By `command.interface`."""
RECORDED = "/recorded"
"""The namespace of every topic in the monitor's bags, so that playing one cannot move a robot."""
POSE_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/PoseStamped",
)


def seconds(stamp: Any) -> float:
    """Convert a `builtin_interfaces/Time`."""
    return float(stamp.sec + stamp.nanosec * 1e-9)


def yaw_of(q: Any) -> float:
    """Return a quaternion's heading, whatever its length; NaN for the zero quaternion."""
    if not (q.w or q.x or q.y or q.z):
        return math.nan
    return math.atan2(2 * (q.w * q.z + q.x * q.y), q.w * q.w + q.x * q.x - q.y * q.y - q.z * q.z)


def joints(message: Any, arrival: float) -> Joints:
    """Convert a `sensor_msgs/JointState`. An empty array is an absent one."""
    return Joints(
        time=_time(message, arrival),
        names=list(message.name),
        position=_floats(message.position) or None,
        velocity=_floats(message.velocity) or None,
        effort=_floats(message.effort) or None,
    )


def imu(message: Any, arrival: float) -> Imu:
    """Convert a `sensor_msgs/Imu`. Its orientation and covariances are too often wrong to use."""
    gyro, accel = message.angular_velocity, message.linear_acceleration
    return Imu(_time(message, arrival), [gyro.x, gyro.y, gyro.z], [accel.x, accel.y, accel.z])


def pose(message: Any, arrival: float) -> Pose:
    """Convert a `nav_msgs/Odometry`, a stamped pose, or a tracker's `TransformStamped`."""
    if transform := getattr(message, "transform", None):
        place = transform.translation
        return Pose(_time(message, arrival), place.x, place.y, yaw_of(transform.rotation))
    inner = getattr(message.pose, "pose", message.pose)
    covariance = getattr(message.pose, "covariance", None)
    variances = [0.0] if covariance is None else [covariance[at] for at in (0, 7, 35)]
    stated = all(0 < variance < math.inf for variance in variances)  # Zero means unknown.
    std = [math.sqrt(variance) for variance in variances] if stated else None
    place = inner.position.x, inner.position.y, yaw_of(inner.orientation)
    return Pose(_time(message, arrival), *place, std)


def command(message: Any, arrival: float) -> Command:
    """Convert any of `COMMAND_TYPES`. A base acts on a command when it arrives, stamped or not."""
    if hasattr(message, "data"):
        return Command(arrival, _floats(message.data))
    if hasattr(message, "drive"):
        return Command(arrival, _floats([message.drive.speed, message.drive.steering_angle]))
    twist = getattr(message, "twist", message)
    return Command(arrival, _floats([twist.linear.x, twist.linear.y, twist.angular.z]))


def _time(message: Any, arrival: float) -> float:
    """Some drivers never fill in the stamp."""
    return seconds(message.header.stamp) or arrival


def _floats(values: Any) -> list[float]:
    return [float(value) for value in values]
