"""Drives a simulated robot round a course."""

from launch.actions import DeclareLaunchArgument

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.launch_description import describe, switch
from ferro_learn_ros.nodes.bringup.node_table import SIM


def generate_launch_description():
    options = [
        switch("armed", "true", "Take control of the simulated robot at once."),
        DeclareLaunchArgument("course", default_value="demo", description="What it drives."),
    ]
    robot = share_folder() / "config" / "sim.yaml"
    return describe(SIM, options, namespace="sim", params_file=robot)
