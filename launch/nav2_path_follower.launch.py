"""Drives the paths that Nav2's behaviour tree sends to `ferro_learn/follow_path`."""

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.launch_description import describe
from ferro_learn_ros.nodes.bringup.node_table import ROBOT


def generate_launch_description():
    overlay = share_folder() / "config" / "nav2" / "path_follower.yaml"
    return describe(ROBOT, overlay=overlay)
