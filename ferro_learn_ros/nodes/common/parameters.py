"""Turns ROS parameters into `Settings`, and declares every setting as a ROS parameter."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.exceptions import InvalidTopicNameException
from rclpy.expand_topic_name import expand_topic_name
from rclpy.node import Node
from rclpy.validate_full_topic_name import validate_full_topic_name

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import FIELDS, flatten, settings_from
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.bringup.node_table import NAMES
from ferro_learn_ros.nodes.common.rclpy_internals import parameter_overrides

ADAPT_KEYS = ("adapt.window", "adapt.memory")
"""The live settings that act in `adapt`. All the others act in `control`."""
REPLAY_SETTINGS = {
    "command.listen_only": True,
    "command.topic": "replay/commands",
    "command.base_topic": "",
    "topics.joint_states": "replay/joint_states",
    "topics.odometry": "",
    "topics.costmap": "",
    "topics.imu": "replay/imu",
}
"""A replay commands nothing, and keeps its readings off the topics that a real robot trusts."""
_SIMULATED_SENSORS = {
    key: FIELDS[key].default
    for key in FIELDS
    if key.startswith(("imu.", "robot.joint_position", "robot.joint_velocity", "topics.odometry"))
}
"""The simulator's drivers follow the REPs, whatever those of the real robot do."""
_NO_TF = {"frames.publish_tf": False}  # /tf is shared with any real robot on the network
_NEEDED_TOPICS = ("command.topic", "topics.joint_states", "topics.goal")
_TOPIC_KEYS = (
    *_NEEDED_TOPICS,
    "command.base_topic",
    *(f"topics.{name}" for name in ("odometry", "imu", "pose", "pause", "costmap")),
)
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


@dataclass(frozen=True)
class Options:
    """Parameters that say how to run, and are no part of a robot file. All nodes accept all."""

    autostart: bool = True
    armed: bool = False
    replay: bool = False
    simulated: bool = False
    bag: str = ""
    course: str = "demo"

    @property
    def private_prefix(self) -> str:
        """Where `control` and `adapt` talk. What a replay learns must not reach a real robot."""
        return "replay/_adapt" if self.replay else "ferro_learn/_adapt"


class Configuration:
    """A node's settings and options."""

    def __init__(self, node: Node, live_in: str = "") -> None:
        """Validate and declare. The settings that are live in the node `live_in` can be set."""
        self.on_change: Callable[[Settings], None] = lambda _: None
        self._source = f"Parameters of {node.get_fully_qualified_name()}"
        _check_parameter_files(node)
        overrides = parameter_overrides(node).items()
        given = {name: value for name, value in overrides if not name.startswith(_ROS_OWN)}
        self.options = self._take_options(given)
        if not given:
            raise InputError(f"{self._source}: none. Add --ros-args --params-file robot.yaml.")
        self.settings = settings_from(given, self._source)
        if self.options.replay:
            self.settings = for_replay(self.settings)
        if self.options.simulated:
            self.settings = _in_namespace(self.settings)
        self._check_topics(node)
        self._declare(node, live_in)
        node.add_on_set_parameters_callback(self._set)

    def _take_options(self, given: dict[str, Any]) -> Options:
        values = {field.name: given.pop(field.name, field.default) for field in fields(Options)}
        for field in fields(Options):
            if type(values[field.name]) is not type(field.default):
                raise InputError(f"{self._source}: {field.name} must be a {field.type}.")
        return Options(**values)

    def _check_topics(self, node: Node) -> None:
        values = flatten(self.settings)
        for key in _TOPIC_KEYS:
            if not (value := values[key]) and key not in _NEEDED_TOPICS:
                continue
            try:
                for topic in [value] if isinstance(value, str) else value:
                    full_name = expand_topic_name(topic, node.get_name(), node.get_namespace())
                    validate_full_topic_name(full_name)
            except (InvalidTopicNameException, ValueError) as error:
                raise InputError(f"{self._source}: {key}: {error}") from None

    def _declare(self, node: Node, live_in: str) -> None:
        for key, value in flatten(self.settings).items():
            field: Any = FIELDS[key]
            home = "adapt" if key in ADAPT_KEYS else "control"
            live = field.json_schema_extra["live"]
            descriptor = ParameterDescriptor(
                description=field.description,
                additional_constraints=f"Live on the {home} node." if live else "",
                read_only=not (live and home == live_in),
                dynamic_typing=True,  # Or ROS would refuse `100` for a float; pydantic checks.
            )
            shown = (list(value) or None) if isinstance(value, tuple) else value
            node.declare_parameter(key, shown, descriptor, ignore_override=True)
        for key, value in vars(self.options).items():
            descriptor = ParameterDescriptor(read_only=True)
            node.declare_parameter(key, value, descriptor, ignore_override=True)

    def _set(self, parameters: list[Any]) -> SetParametersResult:
        changes = {p.name: p.value for p in parameters if not p.name.startswith(_ROS_OWN)}
        try:
            settings = settings_from(flatten(self.settings) | changes, self._source)
            self.on_change(settings)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)


def for_replay(settings: Settings) -> Settings:
    """Return the settings with which nodes listen to the player."""
    pose = {"topics.pose": "replay/pose", "frames.world": settings.world_frame}
    changes = REPLAY_SETTINGS | _NO_TF | (pose if settings.topics.pose else {})
    return settings_from(flatten(settings) | changes, "Replay")


def _in_namespace(settings: Settings) -> Settings:
    """Make all topics relative, so that a real robot's file can be simulated beside that robot."""
    values: dict[str, Any] = flatten(settings) | _NO_TF | _SIMULATED_SENSORS
    for key in _TOPIC_KEYS:
        value = values[key]
        values[key] = (
            value.lstrip("/") if isinstance(value, str) else [v.lstrip("/") for v in value]
        )
    return settings_from(values, "Sim")


def _check_parameter_files(node: Node) -> None:
    """Refuse a file of our settings that reaches none of our nodes; ROS skips it in silence."""
    prefix = node.get_namespace().rstrip("/")
    ours = [f"{prefix}/{name}" for name in (*NAMES, node.get_name())]
    for flag, path in pairwise(sys.argv):
        if flag != "--params-file":
            continue
        addressees = set()
        for key in flatten(yaml.safe_load(Path(path).read_bytes()) or {}):
            addressee, _, setting = key.partition(".ros__parameters.")
            if setting in FIELDS or setting == "preset":
                addressees.add("/" + addressee.replace(".", "/").lstrip("/"))
        if addressees and not any(_matches(to, name) for to in addressees for name in ours):
            raise InputError(
                f"{path}: its settings are addressed to {', '.join(sorted(addressees))}, which "
                f"does not match {node.get_fully_qualified_name()}. Put them under '/**:'."
            )


def _matches(pattern: str, name: str) -> bool:
    """Match a node's full name as ROS does: `*` is one part of it, and `**` any number."""
    wildcards = {"*": "/[^/]+", "**": "(/.+)?"}
    parts = (wildcards.get(part, "/" + re.escape(part)) for part in pattern.split("/") if part)
    return re.fullmatch("".join(parts), name) is not None
