"""The one change test, which every residual goes through."""

from __future__ import annotations


class Cusum:
    """Page's cumulative sum, in seconds of evidence.

    It takes a residual as a ratio to its threshold, which is the least effect that matters plus
    the noise at the false-alarm rate. The sum rises above 1 and falls below. Twice the threshold
    raises the alarm after `rise` s, and a residual of zero clears it after `fall` s.
    """

    def __init__(self, rise: float, fall: float, credit: float = 0.0) -> None:
        """With `credit`, up to that many s of earlier agreement must be outweighed first."""
        self._rise, self._fall = max(rise, 1e-6), max(fall, 1e-6)
        self._floor = -credit / self._rise
        self.level = 0.0
        """1 at the alarm."""
        self.alarm = False

    def add(self, ratio: float, dt: float) -> bool:
        """Take a residual that stands for `dt`, and return the alarm."""
        if ratio > 1:
            self.level = min(self.level + (ratio - 1) * dt / self._rise, 1.0)
            self.alarm = self.alarm or bool(self.level == 1)
        elif self.level > self._floor:
            self.level = max(self.level - (1 - ratio) * dt / self._fall, self._floor)
            self.alarm = self.alarm and bool(self.level > 0)
        return self.alarm

    def vote(self, evidence: bool, dt: float) -> bool:
        """Take a binary residual."""
        return self.add(2.0 * evidence, dt)

    def reset(self) -> None:
        """Forget the evidence."""
        self.level, self.alarm = 0.0, False
