"""The TF in a bag, which may hold several robots' in their namespaces."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from ferro_learn_ros.core.messages import Pose
from ferro_learn_ros.core.physics import angles
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.bags.containers import Topic
from ferro_learn_ros.logs.bags.types import decode
from ferro_learn_ros.logs.frames import Frames
from ferro_learn_ros.logs.tf_tree import TF_TYPE, TfTree, Transform, frame_name, transforms_in

_TF_TYPES = (TF_TYPE, "tf/msg/tfMessage")
"""The second is ROS 1's older name for the same."""
_BASES = ("base_link", "base_footprint")
_WORLDS = re.compile("map|world")


def is_tf(topic: Topic) -> bool:
    """Say whether a topic is some namespace's `tf` or `tf_static`."""
    return topic.type in _TF_TYPES and topic.name.rpartition("/")[2] in ("tf", "tf_static")


def _read(topic: Topic, data: Any) -> tuple[str, list[Transform], bool]:
    """Return a TF record's namespace, its transforms, and whether they are static."""
    namespace, _, name = f"/{topic.name.lstrip('/')}".rpartition("/")
    message = decode(topic._replace(type=TF_TYPE), data)
    return namespace, list(transforms_in(message)), name == "tf_static"


def _namespace_of(topic: str, namespaces: Iterable[str]) -> str:
    """Return the nearest namespace above a topic, or else the root."""
    above = (each for each in namespaces if f"/{topic.lstrip('/')}".startswith(f"{each}/"))
    return max(above, key=len, default="")


class BagFrames:
    """`Frames` for each namespace that has TF."""

    def __init__(self, settings: Settings) -> None:
        self._dynamic = settings.topics.pose_from_tf
        self._frames: dict[str, Frames] = defaultdict(partial(Frames, settings))
        self._pose_topics: dict[str, str] = {}

    def of(self, topic: str) -> Frames:
        """Return those of the robot that publishes a topic."""
        return self._frames[_namespace_of(topic, self._frames)]

    def add(self, topic: Topic, arrival: float, data: Any) -> Pose | None:
        """Take a record of TF, and return the pose that it gives. It may raise `UNREADABLE`."""
        if not (self._dynamic or topic.name.endswith("static")):
            return None
        namespace, transforms, static = _read(topic, data)
        pose = self._frames[namespace].add(transforms, arrival, static=static)
        if pose is None or static:
            return None
        self._pose_topics[namespace] = topic.name
        return pose

    def pose_topic(self, wheels: str) -> str:
        """Return the topic that gave poses for the robot with this topic of wheels, if any did."""
        return self._pose_topics.get(_namespace_of(wheels, self._frames), "")


class TfSurvey:
    """Finds the settings that a bag's TF shows, for one who has no robot file yet."""

    def __init__(self) -> None:
        self._trees: dict[str, TfTree] = defaultdict(TfTree)
        self._localised: set[tuple[str, str]] = set()
        """The namespaces and the frames whose transforms a localiser may have sent."""

    def add(self, topic: Topic, data: Any) -> None:
        """Take a record of TF. It may raise `UNREADABLE`."""
        namespace, transforms, static = _read(topic, data)
        for transform in transforms:
            self._trees[namespace].add(transform, 0.0, static=static)
            # ROS 1 sends a fixed identity on `tf` too, as a placeholder for a localiser.
            if not static and (topic.encoding != "ros1" or any(transform.pose[:6])):
                self._localised.add((namespace, frame_name(transform.child)))

    def settings(self, wheels: str, imu_frame: str) -> dict[str, Any]:
        """Return them by dotted key, for the robot with this topic of wheels."""
        namespace = _namespace_of(wheels, self._trees)
        tree = self._trees[namespace]
        bases = [f for name in _BASES for f in sorted(tree.frames) if f.endswith(name)]
        # Where robots share one TF, their frames carry their namespaces.
        ours = [f for f in bases if f"{f.rpartition('/')[0]}/" in wheels] or bases
        if not ours:
            return {}
        found: dict[str, Any] = {"frames.base": ours[0]}
        if imu_frame and (mounting := tree.lookup(ours[0], imu_frame)) is not None:
            found["imu.rpy"] = list(angles(mounting[:3, :3]))
            found["imu.xyz"] = [round(value, 4) + 0.0 for value in mounting[:3, 3].tolist()]
        links = [link.transform for link in tree.ancestry(ours[0], 0.0)]
        if odom := next((each.parent for each in links if "odom" in each.parent), ""):
            found["frames.odom"] = odom
            links = links[[each.parent for each in links].index(odom) + 1 :]
        for link in reversed(links):
            if (namespace, link.child) in self._localised and (odom or _WORLDS.search(link.parent)):
                found |= {"topics.pose": "tf", "frames.world": link.parent}
        return found
