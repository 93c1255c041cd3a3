"""Fits config/ferro_learn.rviz, and the TF that rviz reads, to one robot."""

from __future__ import annotations

from typing import Any

import yaml

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.node_table import DISPLAY_TF

_CAMERA_DISTANCE = 10.0
"""In widths of the robot."""


def rviz_config(settings: Settings, *, real: bool) -> dict[str, Any]:
    """Return the file's content, with the robot's frames, goal topic and size."""
    text = (share_folder() / "config" / "ferro_learn.rviz").read_text(encoding="utf-8")
    config: dict[str, Any] = yaml.safe_load(text)
    manager = config["Visualization Manager"]
    manager["Global Options"]["Fixed Frame"] = settings.world_frame
    manager["Views"]["Current"] |= {
        "Target Frame": settings.frames.base,
        "Distance": _CAMERA_DISTANCE * settings.robot.wheel_separation,
    }
    (goal,) = (tool for tool in manager["Tools"] if tool["Class"].endswith("/SetGoal"))
    # A simulation's goal must not reach a real robot.
    goal["Topic"]["Value"] = settings.topics.goal if real else settings.topics.goal.lstrip("/")
    return config


def rviz_remappings(settings: Settings, namespace: str, *, real: bool) -> list[tuple[str, str]]:
    """Return where rviz finds TF and the URDF. It cannot try two places, as the nodes do."""
    if not real:
        return [("/tf", DISPLAY_TF), ("/tf_static", f"{DISPLAY_TF}_static")]
    wheels = settings.topics.joint_states or settings.topics.odometry
    if wheels.startswith("/") and not wheels.startswith(f"/{namespace.strip('/')}/"):
        return [("robot_description", "/robot_description")]  # The namespace is only ours.
    # Robots that share /tf prefix their frames. The others have their own, as Nav2 arranges it.
    return [] if "/" in settings.frames.base[1:] else [("/tf", "tf"), ("/tf_static", "tf_static")]
