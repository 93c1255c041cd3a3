"""Follows a timed motion to its end, and checks whether the robot got there."""

from __future__ import annotations

import copy

from ferro_learn_ros.control.reference.governor import Governor
from ferro_learn_ros.control.reference.targets import Reference, TimedPoses
from ferro_learn_ros.skills.interface import Run, SkillContext, SkillError


class Following(Run):
    """A motion whose times count from zero."""

    def __init__(self, motion: TimedPoses, context: SkillContext) -> None:
        self.way, self.governor = motion.poses, Governor(motion, context.base.vehicle.drive)
        self._earlier = 0.0
        """s of the motions that this one took over from."""

    def take_over(self, other: Following, phase: float) -> None:
        """Carry on another's clock. This motion begins where that one is at `phase`."""
        motion, self.governor = self.governor.motion, copy.copy(other.governor)
        self.governor.motion, self.governor.phase = motion, other.governor.phase - phase
        self._earlier = other._earlier + phase

    def advance(self, context: SkillContext) -> Reference | None:  # noqa: ARG002
        """Return the motion, and None once the robot rests at its end."""
        governor, arrival = self.governor, self.governor.arrival
        done = (self._earlier + governor.phase) / (self._earlier + float(governor.motion.times[-1]))
        self.progress = min(max(self.progress, done), 1.0)
        if arrival and arrival.missed:
            raise SkillError(f"It ended {arrival.missed}.")
        return None if arrival and arrival.arrived else governor
