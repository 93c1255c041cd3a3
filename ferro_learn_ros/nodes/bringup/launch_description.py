"""Turns a table of nodes into a launch description. Only the launch files import this."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.logging import launch_config
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.nodes.bringup.node_table import MACHINE, NAMES, NodeSpec
from ferro_learn_ros.nodes.bringup.process_group import GRACE, PARENT_VARIABLE
from ferro_learn_ros.nodes.bringup.rviz_config import rviz_config, rviz_remappings


def describe(
    nodes: Sequence[NodeSpec],
    options: Sequence[DeclareLaunchArgument] = (),
    *,
    namespace: str = "",
    params_file: Path | None = None,
    overlay: Path | None = None,
    remappings: Sequence[tuple[str, str]] = (),
) -> LaunchDescription:
    """Describe `nodes`. Each of `options` becomes the nodes' parameter of the same name.

    `namespace` and `params_file` are the defaults of those launch arguments. An `overlay` is a
    parameter file that is read after the robot file.
    """
    options = [
        switch("use_sim_time", "false", "Take the time from /clock."),
        switch("autostart", "true", "Configure and activate the lifecycle nodes. Arms nothing."),
        *options,
    ]
    parameters = {option.name: _parameter(option) for option in options}
    files = [LaunchConfiguration("params_file"), *([overlay] if overlay else [])]
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params_file",
                default_value=str(params_file) if params_file else None,
                description="The robot file, with its `/**: ros__parameters:` wrapper.",
            ),
            *_node_arguments(namespace),
            switch("rviz", "false", "Start rviz2 as well."),
            *options,
            OpaqueFunction(function=_require_params_file),
            OpaqueFunction(  # First: if it is missing, no node has started.
                function=_rviz,
                args=[nodes, parameters["use_sim_time"]],
                condition=IfCondition(LaunchConfiguration("rviz")),
            ),
            *(
                _node(node, [*files, {**parameters, **node.parameters}], remappings)
                for node in nodes
            ),
        ]
    )


def describe_machine() -> LaunchDescription:
    """Describe the nodes of any machine in a system file."""
    options = [
        DeclareLaunchArgument("system", description="The system file, or a fitted model's folder."),
        switch("use_sim_time", "false", "Take the time from /clock."),
    ]
    parameters = {option.name: _parameter(option) for option in options}
    return LaunchDescription(
        [
            *options,
            *_node_arguments(""),
            *(_node(node, [parameters], ()) for node in MACHINE),
        ]
    )


def switch(name: str, default: str, description: str) -> DeclareLaunchArgument:
    """Declare a launch argument that is true or false. Nav2's launch files use capitals."""
    choices = ["true", "false", "True", "False"]
    return DeclareLaunchArgument(
        name, default_value=default, description=description, choices=choices
    )


def _node_arguments(namespace: str) -> list[DeclareLaunchArgument]:
    return [
        DeclareLaunchArgument(
            "namespace",
            default_value=namespace,
            description="The namespace of the nodes and their topics.",
        ),
        DeclareLaunchArgument(
            "log_level", default_value="info", description="The nodes' log level."
        ),
    ]


def _parameter(option: DeclareLaunchArgument) -> ParameterValue:
    """Fix the type, or launch would read a bag named `2024` as a number."""
    kind = bool if option.choices else str
    return ParameterValue(LaunchConfiguration(option.name), value_type=kind)


def _require_params_file(context: LaunchContext) -> None:
    """Refuse a missing file, of which launch_ros would only warn."""
    path = LaunchConfiguration("params_file").perform(context)
    if not Path(path).is_file():
        raise InputError(f"params_file: there is no file '{path}'. Give the robot file's path.")


def _node(node: NodeSpec, parameters: list[Any], remappings: Sequence[tuple[str, str]]) -> Node:
    # The watchdog is never killed: it stays until the robot rests.
    sigterm_timeout = "inf" if node.name == "watchdog" else str(GRACE)
    return Node(
        package="ferro_learn_ros",
        executable=node.executable,
        name=node.name if node.name in NAMES else None,  # It would rename both nodes.
        namespace=LaunchConfiguration("namespace"),
        parameters=parameters,
        remappings=list(remappings),
        ros_arguments=["--log-level", LaunchConfiguration("log_level")],
        output="screen",
        additional_env={PARENT_VARIABLE: str(os.getpid())},
        sigterm_timeout=sigterm_timeout,
        on_exit=Shutdown(reason=f"{node.name} has ended") if node.essential else None,
    )


def _rviz(context: LaunchContext, nodes: Sequence[NodeSpec], use_sim_time: Any) -> list[Node]:
    settings = load_settings(LaunchConfiguration("params_file").perform(context))
    namespace = LaunchConfiguration("namespace").perform(context)
    real = not any(node.parameters for node in nodes)
    file = Path(launch_config.log_dir, "ferro_learn.rviz")
    file.write_text(yaml.safe_dump(rviz_config(settings, real=real)), encoding="utf-8")
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["--display-config", str(file)],
        parameters=[{"use_sim_time": use_sim_time}],
        remappings=rviz_remappings(settings, namespace, real=real),
    )
    return [rviz]
