"""Names the frame that the loop steers in, and brings paths and goals into it."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import rotation
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.frames import Frames
from ferro_learn_ros.logs.tf_tree import frame_name
from ferro_learn_ros.runtime import Decision


class WorldFrame:
    """That of the localiser's poses. Without a localiser, dead reckoning in `frames.world`."""

    def __init__(self, settings: Settings, frames: Frames) -> None:
        self._settings, self._frames = settings, frames
        self._dead_reckoning = frame_name(settings.frames.world)
        self._unused = not settings.topics.pose
        self.decision: Decision | None = None
        """The newest."""

    @property
    def name(self) -> str | None:
        """The frame of references; None while the localiser has yet to name its own."""
        return self._frames.world if self._settings.topics.pose else self._dead_reckoning

    @property
    def of_state(self) -> str:
        """The frame that the newest decision is in. Before the first pose it is odometry."""
        located = not self._settings.topics.pose or (self.decision and self.decision.located)
        return (located and self.name) or self._settings.frames.odom

    def begin_in(self, frame: str = "") -> None:
        """Note a reference. Without a localiser, the robot stands at the start of a first path."""
        if self._unused and frame_name(frame) not in ("", self._settings.frames.base):
            self._dead_reckoning = frame_name(frame)
        self._unused = False

    def transform_from(self, frame: str, now: float, *, ours: bool = False) -> Array | None:
        """Return the 4 x 4 matrix that takes points from a frame into this one, if it is known.

        Dead reckoning starts where the loop did, so TF may mean another frame by the same name.
        TF's is taken, unless the name is `ours`: that of a path, or of what we drew ourselves.
        """
        tree, decision, name = self._frames.tree, self.decision, self.name
        if name is None:
            return None
        same, localized = frame_name(frame) == name, bool(self._settings.topics.pose)
        if not frame_name(frame) or (same and (ours or localized)):
            return np.eye(4)
        if localized and (matrix := tree.lookup(name, frame, now)) is not None:
            return matrix
        in_base = tree.lookup(self._settings.frames.base, frame, now)
        if in_base is None or decision is None or self.of_state != name:
            return np.eye(4) if same else None
        base, state = np.eye(4), decision.state
        base[:3, :3], base[:2, 3] = rotation(0.0, 0.0, state.yaw), (state.x, state.y)
        return base @ in_base

    def refusal(self, frame: str) -> str:
        """Return why `transform_from` gave nothing."""
        if self.name is None:
            return "no pose has come on topics.pose, so it cannot be transformed"
        return f"TF does not join its frame {frame[:80]!r} to the robot's, {self.name!r}"
