"""Keeps the most varied and recent logs that fit in the disk budget, and deletes the rest."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from ferro_learn_ros.deploy.driving_segments import DrivingSegment
from ferro_learn_ros.logs.flight import bags_in, new_bag

_KIND = "drive"
_HALF_LIFE = 24 * 3600.0
"""s of driving after which a log is worth half as much."""
_MARGIN = 1.2
"""A new log must be worth this many times the one that it replaces, which spares a flash disk."""
_LEAST_VARIETY = 6
"""With less, the robot only cruised, and a model that wins there may be wrong everywhere else."""


class LogRetention:
    """A folder of bags. `kept` says what is in each, by name, and is the caller's to store."""

    def __init__(self, folder: Path, budget: float, kept: dict[str, DrivingSegment]) -> None:
        """`budget` is in bytes."""
        self._folder, self._budget, self._kept = folder, budget, kept
        self._sizes = {bag.name: _size(bag) for bag in bags_in(folder, _KIND)}
        self._last = max(self._sizes.values(), default=1)
        """What the next log is expected to take."""
        self._forget_missing()

    @property
    def size(self) -> int:
        """Bytes."""
        return sum(self._sizes.values())

    def holds(self, count: int) -> bool:
        """Say whether the budget has room for this many logs."""
        return count * self._last <= self._budget

    def offer(
        self, segment: DrivingSegment, record: Callable[[Path], None], wanted_since: float
    ) -> None:
        """Have `record` write the segment, if it is worth its place. It may raise OSError.

        Segments that end after `wanted_since` are for a retraining, and outrank all others.
        """

        def rank(each: DrivingSegment | None, margin: float = 1.0) -> tuple[bool, float]:
            if each is None:
                return False, 0.0
            worth = each.variety * 0.5 ** ((segment.driven - each.driven) / _HALF_LIFE)
            return each.driven > wanted_since, worth / margin

        self._forget_missing()
        ranks = {name: rank(self._kept.get(name)) for name in self._sizes}
        fits, wanted = self.size + self._last <= self._budget, segment.driven > wanted_since
        better = rank(segment, _MARGIN) > min(ranks.values(), default=rank(None))
        usable = segment.variety >= _LEAST_VARIETY and self.holds(1)
        if usable and (fits or wanted or better):
            record(bag := new_bag(self._folder, _KIND))
            self._last = self._sizes[bag.name] = _size(bag)
            self._kept[bag.name] = segment
            ranks[bag.name] = rank(segment)
        # Among the wanted the oldest go first, or a full folder might never hold enough alike.
        ages = {n: (True, self._kept[n].driven) if r[0] else r for n, r in ranks.items()}
        for name in sorted(ages, key=ages.__getitem__):
            if self.size > self._budget:
                shutil.rmtree(self._folder / name)
                self._forget_missing()

    def alike(self, count: int, since: float) -> list[Path]:
        """Return the most varied `count` logs of one load and ground, oldest first; or none."""
        self._forget_missing()
        fresh = {name: each for name, each in self._kept.items() if each.driven > since}
        varied = sorted(fresh, key=lambda name: -fresh[name].variety)
        for centre in sorted(fresh.values(), key=lambda each: -each.driven):
            group = [name for name in varied if not fresh[name].differs(centre)][:count]
            if len(group) == count:
                return [self._folder / n for n in sorted(group, key=lambda n: fresh[n].driven)]
        return []

    def _forget_missing(self) -> None:
        self._sizes = {n: size for n, size in self._sizes.items() if (self._folder / n).is_dir()}
        for name in self._kept.keys() - self._sizes.keys():
            del self._kept[name]


def _size(bag: Path) -> int:
    return sum(each.lstat().st_size for each in bag.glob("*"))
