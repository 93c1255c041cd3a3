"""Reads from a log what a twin is made of: the commands, the motion and the sensors' habits."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Command, Pose, Reading
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.estimate.wheel_reader import WheelReading
from ferro_learn_ros.logs import Log
from ferro_learn_ros.logs.clock import JUMP_BACK, Stopwatch
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.input_validation import ImuReading, InputValidator
from ferro_learn_ros.twin.motion import STEP, LoggedMotion
from ferro_learn_ros.twin.sensors import Channel, SensorSet
from ferro_learn_ros.workflows.robot.replay import decisions, observing

_EXCLUDED = (Regime.STUCK, Regime.CONTACT, Regime.AIRBORNE)
_LONGEST_GAP = 0.5
"""s without a wheel reading, beyond which the motion is not known."""
_LEAST_DRIVING, _LEAST_TURNING = 20.0, math.pi / 2
"""s, and rad to either side."""
WHAT_TO_DRIVE = (
    "Record 100 s on the robot's usual floor, with its commands: start from rest and stop several "
    "times, gently and firmly, and turn both ways, at the speeds at which it will work."
)


class ObservedReplay:
    """One replay of a log."""

    def __init__(self, log: Log, settings: Settings, progress: Callable[[float], None]) -> None:
        self._log, self._settings, self.start = log, settings, log.start
        self.readings: dict[type, list[list[float]]] = defaultdict(list)
        """By kind: rows of arrival and stamp, in seconds from the start, and then the values."""
        self._efforts: list[list[float]] = []
        ticks = []
        loop = Loop(observing(settings), adapt_inline=False)
        for elapsed, decision in decisions(cast("Log", self), loop):
            state = decision.state
            ticks.append(
                (elapsed, decision.regime in _EXCLUDED, state.vx, state.vy, state.yaw_rate)
            )
            progress(elapsed / (log.duration or 1.0))
        self.motion = self._motion(np.array(ticks))

    def __iter__(self) -> Iterator[tuple[float, Reading]]:
        """Pass the log on, and keep each reading in SI units and the robot's frame."""
        validator, watch, latest = InputValidator(self._settings), Stopwatch(self.start), self.start
        for arrival, message in self._log:
            if arrival < latest - JUMP_BACK:
                validator.restart()
            elapsed, latest = watch.advance(arrival), arrival
            validator.add(message)
            for each in validator.take(arrival):
                times, rows = [elapsed, elapsed + each.time - arrival], self.readings[type(each)]
                if isinstance(each, WheelReading):
                    rows.append([*times, *each.speeds])
                    self._efforts.append([*times, *each.torques])
                elif isinstance(each, ImuReading):
                    rows.append([*times, *each.gyro, *each.accel])
                elif isinstance(each, Pose):
                    last = rows[-1][-1] if rows else 0.0
                    rows.append(
                        [*times, each.x, each.y, last + math.remainder(each.yaw - last, math.tau)]
                    )
                elif isinstance(each, Command):
                    rows.append([*times, *each.values])
            yield arrival, message

    @property
    def has_effort(self) -> bool:
        """Whether the joints report their torques."""
        return bool(np.nan_to_num([row[2:] for row in self._efforts]).any())

    def sensors(self) -> SensorSet:
        """Return their timing and their noise while the robot drove."""
        moving = self.motion.moving(self._settings.robot.wheel_separation)

        def channel(kind: type) -> Channel | None:
            rows = np.array(self.readings[kind] or [[0.0, 0.0]])
            return Channel.of(
                rows[moving[(rows[:, 0] // STEP).astype(int).clip(0, len(moving) - 1)]]
            )

        wheels = channel(WheelReading)
        if wheels is None:
            raise ValueError("a log in which the robot drives has wheel readings")
        return SensorSet(wheels, channel(ImuReading), channel(Pose), self.has_effort)

    def _motion(self, ticks: Array) -> LoggedMotion:
        edges = np.arange(0.0, ticks[-1, 0] + 2 * STEP, STEP)
        times, settings = edges[:-1], self._settings
        upset, *twists = (np.interp(times, ticks[:, 0], each) for each in ticks[:, 1:].T)
        heard = np.array([-math.inf, *(row[0] for row in self.readings[WheelReading])])
        usable = (upset == 0) & (times - heard[np.searchsorted(heard, times) - 1] < _LONGEST_GAP)
        delayed = bool(self.readings[Command])
        reported = self._efforts if settings.command.takes_torque and self.has_effort else []
        sent = np.nan_to_num(
            self.readings[Command] or reported or [[math.inf] * (2 + len(settings.command_order))]
        )
        usable &= times >= sent[0, 1]
        # Each holds until the next, so its integral is linear between them.
        stamps = np.maximum.accumulate(np.append(sent[:, 1], edges[-1]))
        totals = np.cumsum(
            np.vstack([0 * sent[:1, 2:], np.diff(stamps)[:, None] * sent[:, 2:]]), axis=0
        )
        commands = np.diff([np.interp(edges, stamps, each) for each in totals.T]).T / STEP
        return LoggedMotion(np.column_stack(twists), commands, usable, delayed)


def shortcoming(observations: Sequence[ObservedReplay], settings: Settings) -> Finding | None:
    """Return why these logs cannot support tuning, if so."""
    takes_torque = settings.command.takes_torque
    if not any(
        each.readings[Command] or (takes_torque and each.has_effort) for each in observations
    ):
        lack = f"The log has no commands on {settings.command.topic}"
        lack += ", and no effort in its joint states" * takes_torque
        return Finding("no_commands", "error", f"{lack}, so no twin can be made. {WHAT_TO_DRIVE}")
    size = settings.robot.wheel_separation
    twists = np.vstack([each.motion.twists[each.motion.moving(size)] for each in observations])
    turning = STEP * min(np.maximum(side * twists[:, 2], 0).sum() for side in (-1, 1))
    if len(twists) * STEP < _LEAST_DRIVING or turning < _LEAST_TURNING:
        message = (
            f"Tuning needs {_LEAST_DRIVING:.0f} s of free driving, and turns that add up to "
            f"{math.degrees(_LEAST_TURNING):.0f}° to each side. The log has "
            f"{len(twists) * STEP:.0f} s, and {math.degrees(turning):.0f}° to the side with less. "
            f"{WHAT_TO_DRIVE}"
        )
        return Finding("too_little_data", "error", message)
    return None
