"""The robot's sensors, and the commands that its base is sent, as the loop's own messages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Imu

from ferro_learn_ros.core.messages import Pose, Reading
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.logs.frames import Frames
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, SENSOR, Inbox, MatchingInbox
from ferro_learn_ros.nodes.inputs.tf_listener import TfListener
from ferro_learn_ros.nodes.inputs.wheels import WheelInput

POSE_KINDS = [installed_type(name) for name in ros_messages.POSE_TYPES]
LATCHED_STD = (0.25, 0.25, 0.2)
"""m, m and rad that a robot may move before AMCL, by default, sends another pose."""
_FRESH = 0.5
"""s. A latched pose that is older was sent before we listened."""
_MOUNTING_WAIT = 2.0
"""s for which the IMU is not read, if TF may yet say how it is mounted."""


class SensorInputs:
    """The wheels, the IMU, the pose, TF, and commands."""

    def __init__(self, node: Node, settings: Settings, *, shared_tf: bool = True) -> None:
        """Without `shared_tf`, only the TF in the node's own namespace is read."""

        def inbox(kind: Any, topic: str) -> Inbox | None:
            return Inbox(node, kind, topic, SENSOR, fast=True, largest=MAX_BYTES) if topic else None

        topics, command = settings.topics, settings.command
        self.wheels, self.frames = WheelInput(node, settings), Frames(settings)
        self.tf = TfListener(node, settings, self.frames, shared=shared_tf)
        self.pose: MatchingInbox | None = None
        if topics.pose and not topics.pose_from_tf:
            self.pose = MatchingInbox(
                node, POSE_KINDS, topics.pose, SENSOR, may_latch=True, fast=True, largest=MAX_BYTES
            )
        self._imu = inbox(Imu, topics.imu)
        self._commands = inbox(command_type(settings), command.topic)
        self._relayed = inbox(command_type(settings), command.base_topic)
        self._joints: list[Reading] = []
        self._first_imu: float | None = None
        self._awaits_mounting = not any(settings.imu.rpy)

    @property
    def dropped(self) -> int:
        """How many messages were refused unread."""
        inboxes = [*self.wheels.inboxes, *self.tf.inboxes, self._imu, self.pose, self._commands]
        return sum(inbox.dropped for inbox in inboxes if inbox)

    def collect_joints(self, now: float) -> list[float]:
        """Keep the waiting joint states for `take`, and return when each arrived."""
        timed = self.wheels.take(now)
        self._joints += [joints for joints, _ in timed]
        del self._joints[: -SENSOR.depth]
        return [arrival for _, arrival in timed]

    def take(self, now: float) -> list[Reading]:
        """Return every reading since the last call, oldest first. Our own commands are too."""
        readings, self._joints = [*self._joints, *self.tf.take(now)], []
        for message, arrival in self._imu.take_timed(now) if self._imu else ():
            if self._is_mounted(frame := message.header.frame_id, now):
                readings.append(self.frames.aligned(ros_messages.imu(message, arrival), frame))
        if self.pose:
            readings += self._take_poses(self.pose, now)
        for inbox in filter(None, (self._commands, self._relayed)):
            commands = (ros_messages.command(*item) for item in inbox.take_timed(now))
            relayed = inbox is self._relayed
            readings += [replace(each, relayed=True) if relayed else each for each in commands]
        return sorted(readings, key=lambda reading: reading.time)

    def _is_mounted(self, frame: str, now: float) -> bool:
        """Keep an IMU that lies upside down from being read as upright, until TF has arrived."""
        if self._awaits_mounting:
            self._first_imu = self._first_imu or now
            self._awaits_mounting = (
                self.frames.mounting(frame) is None
                and abs(now - self._first_imu) < _MOUNTING_WAIT
                and bool(self.tf.inboxes)
            )
        return not self._awaits_mounting

    def _take_poses(self, inbox: MatchingInbox, now: float) -> list[Pose]:
        poses = []
        for message, arrival in inbox.take_timed(now):
            first, pose = self.frames.world is None, self.frames.pose(message, arrival)
            if pose is None:
                frame = message.header.frame_id[:80]
                inbox.drop(f"its frame has changed from {self.frames.world!r} to {frame!r}.")
            elif first and inbox.latched and now - pose.time > _FRESH:
                # Its localiser lives, or it would have gone, and has seen no cause for another.
                std = np.maximum(0.0 if pose.std is None else pose.std, LATCHED_STD)
                poses.append(replace(pose, time=now, std=std.tolist()))
            else:
                poses.append(pose)
        return poses
