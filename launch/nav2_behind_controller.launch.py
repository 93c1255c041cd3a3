"""Runs between Nav2's velocity smoother and its collision monitor."""

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.launch_description import describe
from ferro_learn_ros.nodes.bringup.node_table import ROBOT


def generate_launch_description():
    overlay = share_folder() / "config" / "nav2" / "behind_controller.yaml"
    return describe(
        ROBOT, overlay=overlay, remappings=[("ferro_learn/cmd_vel", "cmd_vel_smoothed")]
    )
