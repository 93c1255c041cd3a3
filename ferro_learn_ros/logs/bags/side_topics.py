"""The topics that reports show, but the loop does not read: the base's odometry, and our status."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.logs.bags.containers import Topic
from ferro_learn_ros.logs.bags.types import UNREADABLE, decode, decode_any

_ODOMETRY_PERIOD, _STATUS_PERIOD = 0.09, 1.0
"""s between the messages that are kept, at least. A status that tells of a change always is."""
_NOT_THE_BASES = re.compile(
    "ferro_learn|truth|mocap|vicon|gps|lidar|laser|scan|visual|camera|slam|locali"
)
_FUSED = re.compile("filtered|combined|ekf")


def topic_matches(setting: str, topic: str) -> bool:
    """A relative name matches in any namespace. An export's file name has `_` for each `/`."""
    topic = "/" + topic.lstrip("/")
    exported = topic[1:] == setting.lstrip("/").replace("/", "_")
    return bool(setting) and (topic == setting or topic.endswith("/" + setting) or exported)


def base_odometry(topics: Iterable[str], *, named: bool = True) -> str:
    """Return the `Odometry` topic that is most likely the base's own, by its name; or ""."""
    found = [t for t in topics if ("odom" in t or not named) and not _NOT_THE_BASES.search(t)]
    return min(found, key=lambda name: (bool(_FUSED.search(name)), len(name), name), default="")


class SideTopics:
    """Takes every record of a bag."""

    def __init__(self, settings: Settings) -> None:
        self._topics = settings.topics
        self._tracks: dict[str, list[tuple[float, ...]]] = defaultdict(list)
        self._kept: dict[str, float] = defaultdict(lambda: -math.inf)
        self.statuses: list[tuple[float, Any]] = []

    def add(self, topic: Topic, arrival: float, data: Any) -> None:
        """Take the next record."""
        if topic.type == "nav_msgs/msg/Odometry":
            if abs(arrival - self._kept[topic.name]) > _ODOMETRY_PERIOD:
                self._kept[topic.name] = arrival
                with suppress(*UNREADABLE):
                    pose = ros_messages.pose(decode(topic, data), arrival)
                    self._tracks[topic.name].append((pose.time, pose.x, pose.y, pose.yaw))
        elif topic.type == "ferro_learn_ros/msg/Status" and (status := decode_any(topic, data)):
            time = ros_messages.seconds(status.header.stamp) or arrival
            then, last = self.statuses[-1] if self.statuses else (-math.inf, status)
            changed = (status.mode, status.reason) != (last.mode, last.reason)
            if changed or abs(time - then) >= _STATUS_PERIOD:
                self.statuses.append((time, status))

    @property
    def odometry(self) -> Array:
        """Rows of stamp, x, y and yaw."""
        named = [name for name in self._tracks if topic_matches(self._topics.odometry, name)]
        others = (name for name in self._tracks if not topic_matches(self._topics.pose, name))
        return np.reshape(
            self._tracks.get(named[0] if named else base_odometry(others), []), (-1, 4)
        )
