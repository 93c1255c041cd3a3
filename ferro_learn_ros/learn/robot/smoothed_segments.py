"""Makes segments for an offline fit, from the smoothed motion in place of the filtered one."""

from __future__ import annotations

from collections import deque

import numpy as np

from ferro_learn_ros.calibrate.samples import Segment, Segmenter, amended
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.estimate.motion_model import AX, SCALE, VX
from ferro_learn_ros.estimate.smoother import Smoother


class SmoothedSegments:
    """Holds a loop's samples back until its smoother has settled their motion."""

    def __init__(self, states: int, radius: float) -> None:
        """`radius` is the one that the robot file states."""
        self.smoother = Smoother()
        self._segments: list[Segment] = []
        self._segmenter, self._radius = Segmenter(states), radius
        self._rows: deque[tuple[int, Array]] = deque()
        self._settled = 0

    def add(self, rows: Array) -> None:
        """Take what `Loop.drain_samples` gives after each tick."""
        self._rows += ((self.smoother.count, row) for row in rows)
        for change in self.smoother.drain():
            self._settled += 1
            while self._rows and self._rows[0][0] <= self._settled:
                row = amended(self._rows.popleft()[1], change[VX:AX], self._radius * change[SCALE])
                if segment := self._segmenter.add(row):
                    self._segments.append(segment)

    def finish(self) -> list[Segment]:
        """Return all of the segments, at the log's end."""
        self.smoother.finish()
        self.add(np.zeros((0, 0)))
        return self._segments
