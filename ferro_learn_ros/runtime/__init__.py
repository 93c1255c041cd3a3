"""The online loop, and the messages that it takes."""

from ferro_learn_ros.core.messages import (
    Command,
    Costmap,
    Goal,
    Imu,
    Joints,
    Pose,
    RunSkill,
    SpeedLimit,
    Trajectory,
    Twist,
)
from ferro_learn_ros.runtime.decision import Decision
from ferro_learn_ros.runtime.loop import Loop

__all__ = [
    "Command",
    "Costmap",
    "Decision",
    "Goal",
    "Imu",
    "Joints",
    "Loop",
    "Pose",
    "RunSkill",
    "SpeedLimit",
    "Trajectory",
    "Twist",
]
