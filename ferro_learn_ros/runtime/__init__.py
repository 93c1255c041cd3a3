"""The online loop, and the messages that it takes."""

from ferro_learn_ros.core.messages import (
    Command,
    Goal,
    Imu,
    Joints,
    Pose,
    RunSkill,
    Trajectory,
    Twist,
)
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.decision import Decision
from ferro_learn_ros.runtime.loop import Loop
from ferro_learn_ros.runtime.swapper import Swapper
from ferro_learn_ros.runtime.versions import starting_version

__all__ = [
    "Adapter",
    "Command",
    "Decision",
    "Goal",
    "Imu",
    "Joints",
    "Loop",
    "Pose",
    "RunSkill",
    "Swapper",
    "Trajectory",
    "Twist",
    "starting_version",
]
