"""Runs on a robot, which is only observed until `ferro_learn/arm` is called."""

from ferro_learn_ros.nodes.bringup.launch_description import describe
from ferro_learn_ros.nodes.bringup.node_table import ROBOT


def generate_launch_description():
    return describe(ROBOT)
