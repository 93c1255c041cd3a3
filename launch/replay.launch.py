"""Plays a bag into the nodes, to watch in rviz. They publish no commands."""

from launch.actions import DeclareLaunchArgument

from ferro_learn_ros.nodes.bringup.launch_description import describe
from ferro_learn_ros.nodes.bringup.node_table import REPLAY


def generate_launch_description():
    bag = DeclareLaunchArgument("bag", description="Any log that `ferro-learn replay` reads.")
    return describe(REPLAY, [bag], namespace="replay")
