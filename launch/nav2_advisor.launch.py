"""Runs beside Nav2 and commands nothing. It gives odometry, events and a speed limit."""

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.launch_description import describe
from ferro_learn_ros.nodes.bringup.node_table import ROBOT


def generate_launch_description():
    overlay = share_folder() / "config" / "nav2" / "advisor.yaml"
    return describe(ROBOT, overlay=overlay)
