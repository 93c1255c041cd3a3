"""Recognises a base's own wheel odometry where a localiser's pose is expected.

It is computed from the wheels, so it would confirm any radius that the base works with.
"""

from __future__ import annotations

import re
from itertools import islice

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Joints, Pose
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.log import Log

_NAMED_SO = re.compile(
    r"(?i)(?!.*(truth|mocap|vicon|lidar|laser|visual|slam|locali)).*(odom(data)?$|wheel)"
)
"""A simulator's true pose may follow ideal wheels just as closely, so the name must agree."""
_MOST_MESSAGES = 60_000
_SPAN = 2.0
"""s over which distances are compared."""
_LEAST_DISTANCE, _LEAST_SPANS = 0.05, 3
_MISFIT = 0.002
"""The usual share of a distance by which the two differ. A localiser's noise and slip are more."""


def drop_own_odometry(log: Log, settings: Settings) -> None:
    """Leave the pose out of the log, with a finding, if it only repeats the wheels."""
    topics = settings.topics
    same_topic = log.from_odometry and topics.pose and topics.pose == topics.odometry
    if same_topic or (_NAMED_SO.match(log.pose_source) and _repeats_wheels(log, settings)):
        message = (
            f"The pose in {log.pose_source} is the base's own odometry: it only repeats the "
            "wheels, so it was not used. Name a localiser's or a tracker's pose, or none."
        )
        log.drop(Pose, Finding("own_odometry", "warning", message))


def _repeats_wheels(log: Log, settings: Settings) -> bool:
    wheels = dict(zip(settings.robot.wheel_names, settings.robot.wheel_signs, strict=True))
    poses = []
    joints: dict[str, list[tuple[float, ...]]] = {name: [] for name in wheels}
    for _, message in islice(log, _MOST_MESSAGES):
        if isinstance(message, Pose):
            poses.append((message.time, message.x, message.y, message.yaw))
        elif isinstance(message, Joints):
            for place, name in enumerate(message.names):
                if name in wheels:
                    joints[name].append((message.time, *message.entries(place)[:2]))
    if len(poses) < 2 or min(map(len, joints.values())) < 2:
        return False
    times, x, y, yaw = np.nan_to_num(poses).T
    heading = np.unwrap(yaw)
    steps = np.diff(x + 1j * y) * np.exp(-0.5j * (heading[1:] + heading[:-1]))
    marks = np.flatnonzero(np.diff(times // _SPAN))
    by_pose = np.diff(np.append(0.0, np.cumsum(steps.real))[marks])
    # The base may have summed either its wheels' positions or their velocities.
    by_wheels = np.zeros((2, len(by_pose)))
    for name, sign in wheels.items():
        stamps, position, velocity = np.nan_to_num(joints[name]).T
        summed = np.cumsum(velocity * np.diff(stamps, prepend=stamps[0]))
        by_wheels += sign * np.diff(
            [np.interp(times[marks], stamps, q) for q in (position, summed)]
        )
    driven = np.abs(by_pose) > _LEAST_DISTANCE
    return driven.sum() >= _LEAST_SPANS and any(
        np.median(np.abs(ratios - np.median(ratios))) < _MISFIT * abs(np.median(ratios))
        for ratios in by_wheels[:, driven] / by_pose[driven]
    )
