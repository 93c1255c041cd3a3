"""Runs any machine in a system file, which is only observed until `ferro_learn/arm` is called."""

from ferro_learn_ros.nodes.bringup.launch_description import describe_machine


def generate_launch_description():
    return describe_machine()
