"""Plays the part of a robot's drivers: what `sim` and `player` share."""

from __future__ import annotations

import time
from typing import Any

from geometry_msgs.msg import Vector3
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu as ImuMessage
from sensor_msgs.msg import JointState

from ferro_learn_ros.core.messages import Imu, Joints, Numbers, Pose, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Status
from ferro_learn_ros.nodes.common.message_types import required_type
from ferro_learn_ros.nodes.common.subscriptions import SENSOR, Inbox


class SensorPublisher:
    """Publishes readings on a robot's topics, and /clock under `use_sim_time`."""

    def __init__(self, node: Node, settings: Settings, *, owns_tf: bool = False) -> None:
        """Only if it `owns_tf` does it send the pose there."""
        self._frames, topics = settings.frames, settings.topics
        self._joints = node.create_publisher(JointState, topics.joint_states, SENSOR.depth)
        self._imu = self._pose = self._clock = None
        if topics.imu:
            self._imu = node.create_publisher(ImuMessage, topics.imu, SENSOR.depth)
        self._world, self._tf_type = settings.world_frame, None
        if topics.pose and not topics.pose_from_tf:
            self._pose = node.create_publisher(Odometry, topics.pose, SENSOR.depth)
        elif topics.pose and owns_tf:
            self._tf_type = required_type(TF_TYPE, "topics.pose: tf")
            self._pose = node.create_publisher(self._tf_type, "tf", SENSOR.depth)
        self._status = Inbox(node, Status, "ferro_learn/status", 1)
        self._epoch = 0.0
        if node.get_parameter("use_sim_time").value:
            self._clock = node.create_publisher(Clock, "/clock", 1)
            self._epoch = time.time()

    def now(self) -> float:
        """Return the time that the other nodes read. It runs at the wall clock's pace."""
        return time.time() - self._epoch

    def awaited(self) -> bool:
        """Say whether `control` now ticks and listens, so that no reading would be lost."""
        self.publish(self.now(), [])
        return bool(self._joints.get_subscription_count() and self._status.take())

    def publish(self, now: float, readings: list[Reading]) -> None:
        """Publish readings. Wheel data go last, because `control` ticks on them."""
        if self._clock:
            self._clock.publish(Clock(clock=conversions.header(now).stamp))
        for reading in sorted(readings, key=lambda reading: isinstance(reading, Joints)):
            if isinstance(reading, Joints):
                self._joints.publish(_joint_state(reading))
            elif isinstance(reading, Imu) and self._imu:
                self._imu.publish(_imu(reading, self._frames.base))
            elif isinstance(reading, Pose) and self._pose:
                self._pose.publish(self._pose_message(reading))

    def _pose_message(self, pose: Pose) -> Any:
        stamp, base = conversions.header(pose.time, self._world), self._frames.base
        if self._tf_type:
            return self._tf_type(transforms=[conversions.transform(stamp, base, pose)])
        message = conversions.odometry(stamp, base, (pose.x, pose.y, pose.yaw))
        if pose.std is not None:
            message.pose.covariance[[0, 7, 35]] = [std**2 for std in pose.std]
        return message


def _joint_state(reading: Joints) -> Any:
    return JointState(
        header=conversions.header(reading.time),
        name=list(reading.names),
        position=floats(reading.position),
        velocity=floats(reading.velocity),
        effort=floats(reading.effort),
    )


def _imu(reading: Imu, frame: str) -> Any:
    gyro, accel = (dict(zip("xyz", floats(v), strict=True)) for v in (reading.gyro, reading.accel))
    message = ImuMessage(
        header=conversions.header(reading.time, frame),
        angular_velocity=Vector3(**gyro),
        linear_acceleration=Vector3(**accel),
    )
    message.orientation_covariance[0] = -1.0  # REP 145: there is no orientation.
    return message


def floats(values: Numbers | None) -> list[float]:
    """Return Python floats: anything else in a float field can abort the process."""
    return [] if values is None else [float(value) for value in values]
