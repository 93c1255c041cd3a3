"""What one run leaves for its report, in memory that does not grow with its length."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ferro_learn_ros.core.messages import Estimate, Numbers, PredictionError
from ferro_learn_ros.core.names import Mode, Regime
from ferro_learn_ros.core.reasons import BLOCKED, OBSTACLE, WAITING

if TYPE_CHECKING:
    from ferro_learn_ros.runtime.decision import Decision

MAX_FRAMES = 6000
"""Kept for the plots. Scores use every frame."""
_LATE_SHARE = 0.1
"""Of the ticks between two statuses, from which lateness is shown."""
_MOST_CAUSES = 5000
_BLOCKED = (Regime.STUCK, Regime.CONTACT, Regime.AIRBORNE)


@dataclass(slots=True)
class Frame:
    """One tick. Poses are (x, y, yaw)."""

    time: float
    pose: Numbers
    regime: str
    parameters: Mapping[str, Estimate]
    target: Numbers | None = None
    tick_seconds: float | None = None
    prediction_error: PredictionError | None = None
    true_pose: Numbers | None = None
    true_parameters: Mapping[str, float] | None = None
    velocity: tuple[float, float] | None = None
    """The estimated forward speed and yaw rate."""
    causes: tuple[str, ...] = ()
    """Why the robot is slowed or stopped."""

    @classmethod
    def of(cls, decision: Decision, time: float, *, scored: bool = True) -> Frame:
        """Take what a report shows from a decision, with its prediction's error if `scored`."""
        return cls(
            time,
            (decision.state.x, decision.state.y, decision.state.yaw),
            str(decision.regime),
            decision.parameters,
            None if decision.target is None else decision.target[0].tolist(),
            prediction_error=decision.prediction_error if scored else None,
            velocity=(decision.state.vx, decision.state.yaw_rate),
            causes=(
                *_held_back(decision.mode, decision.reason),
                *["limited by the safety filter"] * decision.limited,
                *(
                    f"{sensor} is {fault}"
                    for sensor, fault in decision.faults.items()
                    if fault != "silent"
                ),  # That may only be a late recorder.
            ),
        )

    @property
    def tracking_error(self) -> float:
        """Metres from the reference, by the true pose if known. NaN without a reference."""
        if self.target is None:
            return math.nan
        pose = self.pose if self.true_pose is None else self.true_pose
        return math.hypot(pose[0] - self.target[0], pose[1] - self.target[1])


@dataclass
class Spell:
    """An interval of time in one regime."""

    start: float
    end: float
    regime: str


class Recording:
    """Collects a run. Times count from `start`, by default the first frame's."""

    def __init__(self, name: str, start: float | None = None) -> None:
        self.name = name
        self.start = math.nan if start is None else start
        self.frames: list[Frame] = []
        """Evenly thinned to at most `MAX_FRAMES`, and ending with the latest."""
        self.regimes: list[Spell] = []
        self.causes: dict[str, list[list[float]]] = {}
        """The starts and ends of each reason for which the robot was slowed or stopped."""
        self.commands: list[tuple[float, float, float]] = []
        """Times, and the speed and the yaw rate that the base was told."""
        self.begins = 0.0
        """s, where only a later part of a log was replayed."""
        self.fitted: Mapping[str, Estimate] | None = None
        """The parameters of a fit to the whole run, which replace the last online estimates."""
        self.marks: list[tuple[float, str]] = []
        self.tick_ms: Counter[float] = Counter()
        """How many ticks took each time, to three digits."""
        self._count, self._stride = 0, 1
        self._last_prediction: PredictionError | None = None
        self._squares: dict[str, tuple[float, int]] = {}

    def add(self, frame: Frame) -> None:
        """Add the next tick."""
        if math.isnan(self.start):
            self.start = frame.time
        self._keep(frame)
        elapsed = frame.time - self.start
        before = self.regimes[-1].end if self.regimes else elapsed
        blocked = frame.regime in _BLOCKED
        self._add_causes(before, elapsed, [*frame.causes, *[frame.regime] * blocked])
        if self.regimes:
            self.regimes[-1].end = elapsed
        if not self.regimes or self.regimes[-1].regime != frame.regime:
            self.regimes.append(Spell(elapsed, elapsed, str(frame.regime)))
        if frame.tick_seconds is not None:
            self.tick_ms[float(f"{frame.tick_seconds * 1e3:.3g}")] += 1
        self._score("tracking", frame.tracking_error)
        if frame.prediction_error and frame.prediction_error != self._last_prediction:
            self._last_prediction = frame.prediction_error  # later decisions repeat it
            self._score("position", frame.prediction_error.position)
            self._score("heading", frame.prediction_error.heading)

    def add_statuses(self, statuses: Sequence[tuple[float, Any]]) -> None:
        """Take what the control node said of itself: `Status` messages, on the frames' clock."""
        for (then, last), (now, status) in pairwise(statuses):
            ticks, late = status.ticks - last.ticks, status.late_ticks - last.late_ticks
            causes = [
                *_held_back(last.mode, last.reason),
                *["late ticks"] * (late > _LATE_SHARE * ticks > 0),
            ]
            self._add_causes(then - self.start, now - self.start, causes)

    def mark(self, time: float, label: str) -> None:
        """Note an event, on the frames' clock."""
        self.marks.append((time, label))

    @property
    def duration(self) -> float:
        """Seconds."""
        return self.regimes[-1].end - self.begins if self.regimes else 0.0

    @property
    def parameters(self) -> Mapping[str, Estimate]:
        """The fitted estimates, or else the last online ones."""
        return self.fitted or (self.frames[-1].parameters if self.frames else {})

    def summary(self) -> dict[str, Any]:
        """Return the results as plain data for JSON, with None in place of NaN and infinity."""
        summary: dict[str, Any] = {
            "duration": self.duration,
            "parameters": {name: _described(value) for name, value in self.parameters.items()},
            "regimes": [asdict(spell) for spell in self.regimes],
        }
        rms = {name: math.sqrt(total / count) for name, (total, count) in self._squares.items()}
        if "tracking" in rms:
            summary["tracking_rms"] = rms.pop("tracking")
        if rms:
            summary["prediction_error"] = {name: rms.get(name) for name in ("position", "heading")}
        if self.tick_ms:
            times = sorted(self.tick_ms)
            ranks = np.cumsum([self.tick_ms[time] for time in times])
            shares = {"median": 0.5, "p99": 0.99, "max": 1.0}
            summary["tick_ms"] = {
                name: times[int(np.searchsorted(ranks, share * ranks[-1]))]
                for name, share in shares.items()
            }
        return summary

    def _add_causes(self, start: float, end: float, causes: Iterable[str]) -> None:
        for cause in causes:
            # A reason's figures change from tick to tick, and it is still the same reason.
            same = (
                each for each in self.causes if _without_figures(each) == _without_figures(cause)
            )
            spans = self.causes.setdefault(next(same, str(cause)), [])
            if spans and (spans[-1][1] >= start or len(spans) >= _MOST_CAUSES):
                spans[-1][1] = end
            else:
                spans.append([start, end])

    def _keep(self, frame: Frame) -> None:
        if self.frames and (self._count - 1) % self._stride:
            self.frames.pop()  # it was kept only for being the latest
        if len(self.frames) >= MAX_FRAMES:
            self.frames = self.frames[::2]
            self._stride *= 2
        self.frames.append(frame)
        self._count += 1

    def _score(self, name: str, error: float) -> None:
        if math.isfinite(error * error):
            total, count = self._squares.get(name, (0.0, 0))
            self._squares[name] = (total + error * error, count + 1)


def _held_back(mode: str, reason: str) -> list[str]:
    if mode in (Mode.STOPPED, Mode.DEGRADED) or reason.startswith((WAITING, OBSTACLE, BLOCKED)):
        return [f"{mode}: {reason}"]
    return []


@lru_cache(maxsize=256)
def _without_figures(text: str) -> str:
    return re.sub(r"\d+\.\d+|\b\d+\b", "", text)


def _described(estimate: Estimate) -> dict[str, Any]:
    def finite(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    described = {
        "value": finite(estimate.value),
        "std": finite(estimate.std),
        "unit": estimate.unit,
        "identified": bool(estimate.identified),
    }
    if estimate.at_least is not None:
        described["at_least"] = finite(estimate.at_least)
    return described
