"""The last half minute of messages, which becomes a bag after a fault or if it can teach."""

from __future__ import annotations

import heapq
import math
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from ferro_learn_ros.core.files import atomic_path
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.ros_messages import RECORDED

BEFORE, AFTER = 30.0, 3.0
"""s that are kept before a fault, and after it, which shows the stop."""
PAUSE = 15.0
"""s between bags, at least. A fault that keeps coming back must not wear out the disk."""
_STATIC_TF = "tf_static"
MOST_BAGS = 20
MOST_BYTES = 2**24
"""Of one topic: an IMU at 1.5 kHz."""


class Flight:
    """Each `now` is on a clock that never jumps, and each `arrival` on the robot's."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._topics: dict[tuple[str, str], deque[tuple[float, float, bytes]]] = defaultdict(deque)
        self._sizes: dict[tuple[str, str], int] = defaultdict(int)
        self._faults: list[str] = []
        self._fault_time, self._written, self._kept = math.inf, -math.inf, -math.inf

    def add(self, now: float, topic: str, kind: str, arrival: float, data: bytes) -> None:
        """Take a serialised message, of a type such as `sensor_msgs/msg/Imu`."""
        key, oldest = (topic, kind), min(now, self._fault_time) - BEFORE
        if topic == _STATIC_TF:  # It is sent once, and holds for good.
            oldest = -math.inf
        messages = self._topics[key]
        messages.append((now, arrival, data))
        self._sizes[key] += len(data)
        while messages and (messages[0][0] < oldest or self._sizes[key] > MOST_BYTES):
            self._sizes[key] -= len(messages.popleft()[2])

    def fault(self, now: float, arrival: float, reason: str) -> None:
        """Note a fault."""
        self._faults.append(f"{arrival:.3f} {reason}\n")
        self._fault_time = min(self._fault_time, now)

    def due(self, now: float = math.inf) -> bool:
        """Say whether a bag should be written by `now`."""
        return bool(self._faults) and now >= max(self._fault_time + AFTER, self._written + PAUSE)

    def write(self, now: float) -> Path:
        """Write the fault's bag, which says what it was. It may raise OSError."""
        faults, oldest = self._faults, self._fault_time - BEFORE
        self._faults, self._fault_time, self._written = [], math.inf, now
        path = new_bag(self._folder, "fault")
        self._save(path, oldest, {"faults.txt": "".join(faults)})
        # Not the new one, whatever its name: a computer without a battery starts in the past.
        others = [each for each in bags_in(self._folder, "fault") if each != path]
        for old in others[: 1 - MOST_BAGS]:
            shutil.rmtree(old, ignore_errors=True)
        return path

    def keep(self, path: Path, now: float) -> None:
        """Write the last half minute, less what was last kept. It may raise OSError."""
        oldest, self._kept = max(now - BEFORE, self._kept), now
        self._save(path, oldest, {})

    def _save(self, path: Path, oldest: float, notes: Mapping[str, str]) -> None:
        from ferro_learn_ros.logs.bag_writer import RawBagWriter  # Slow, and rarely needed.

        streams = [[(*entry, *key) for entry in each] for key, each in self._topics.items()]
        entries = list(heapq.merge(*streams))
        start = min((entry[1] for entry in entries if entry[0] >= oldest), default=0.0)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as partial:
            with RawBagWriter(partial) as bag:
                for taken, arrival, data, topic, kind in entries:
                    if taken >= oldest or topic == _STATIC_TF:
                        name = f"{RECORDED}/{topic.lstrip('/')}"
                        bag.write_serialised(name, kind, data, max(arrival, start, 0.0))
            for name, text in {"robot.yaml": dump_settings(self._settings), **notes}.items():
                (partial / name).write_text(text, encoding="utf-8")


def new_bag(folder: Path, kind: str) -> Path:
    """Return a name that has the time in UTC."""
    return folder / f"{kind}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"[:-3]


def bags_in(folder: Path, kind: str) -> list[Path]:
    """Return those with such a name, oldest first. Any other is the user's, and so is a link."""
    ours = re.compile(kind + r"-[0-9]{8}T[0-9]{6}\.[0-9]{3}")
    named = (each for each in folder.glob(f"{kind}-*") if ours.fullmatch(each.name))
    return sorted(each for each in named if each.is_dir() and not each.is_symlink())
