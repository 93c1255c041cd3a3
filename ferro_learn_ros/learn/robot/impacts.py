"""Measures each hit on a robot's bumper, and the restitution that they show together.

The online loop says where to look. The accelerometer's own readings then give the jump in velocity.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.physics import GRAVITY

_REACH = 0.05
"""s between a reading and a contact that the loop reports because of it."""
_BEFORE = 0.15
"""s over which the level before a hit is taken."""
_LEAST_PEAK = 3.0
"""m/s². A weaker contact is a nudge or a drag."""
_EDGE = 0.04
"""The share of its peak at which a pulse begins and ends."""
_LONGEST = 0.3
"""s. A longer pulse is a push."""
_SETTLING = 0.15
"""s after a hit, in which the tyres and the body only recover from it."""
_SLIDING = 0.8
"""The share of a hit for which the tyres already slide."""
_LEAST_JUMP = 0.15
"""m/s, of the jump and of the approach. A rough floor shakes the velocity by less."""
_LEAST_SIDEWAYS = 0.5
"""m/s of approach, for a hit mostly from the side. A bump can look like less."""
_SPEED_ERROR = 0.02
"""m/s by which the velocity after a hit may be off."""
_ACCURACY = 0.03
"""Of the restitution: the accelerometer's gain, and the tyres' share in the jump."""
_IDENTIFIED = 0.1
"""The largest standard deviation of a restitution that says something."""


@dataclass(frozen=True)
class Hit:
    """One impact, seen from the robot."""

    time: float
    """s at which it begins."""
    duration: float
    direction: float
    """Of the impulse, in rad from straight ahead: ±π for a wall in front."""
    impulse: float | None
    """N·s. None without a mass."""
    velocity_change: float
    approach: float
    """m/s against the impulse, just before."""
    restitution: float | None
    """None if the robot did not run into anything, for then something else was moving."""


@dataclass(frozen=True)
class ImpactPulse:
    """A hit, before the robot's mass is known."""

    time: float
    duration: float
    before: Array
    """The velocity, as are `jump` and `drift`: m/s in the robot's frame."""
    jump: Array
    drift: Array
    """What the earlier acceleration would have added meanwhile."""
    spin: float
    """rad/s by which all wheels together changed."""
    scrubbed: float
    """m/s to the left that the tyres took off the jump."""

    def hit(self, mass: float | None, wheel_inertia: float, radius: float) -> Hit:
        """Return it with its impulse, which slows the spinning wheels as well as the body."""
        change = float(np.linalg.norm(self.jump))
        push = (mass or 1.0) * (self.jump + np.array([0.0, self.scrubbed]))
        push[0] += wheel_inertia * self.spin / radius if mass else 0.0
        size = float(np.linalg.norm(push))
        approach = -float(self.before @ push) / size
        leaving = float((self.before + self.jump + self.drift) @ push) / size
        # A hit that does not even stop the robot, as on a low kerb, is no rebound.
        least = _LEAST_SIDEWAYS if abs(push[1]) > abs(push[0]) else _LEAST_JUMP
        rebounds = approach > least and -_LEAST_JUMP < leaving < approach + _LEAST_JUMP
        return Hit(
            self.time,
            self.duration,
            math.atan2(push[1], push[0]),
            size if mass else None,
            change,
            approach,
            min(max(leaving / approach, 0.0), 1.0) if rebounds else None,
        )


def pulses(readings: Array, ticks: Array) -> Iterator[ImpactPulse]:
    """Yield one log's pulses, strongest first.

    `readings` has rows of (time, s since the last reading, ax, ay). `ticks` has rows of (time,
    whether in contact, vx, vy, the sum of the wheels' speeds).
    """
    time, steps, accel = readings[:, 0], readings[:, 1], readings[:, 2:]
    touched = np.concatenate([[-np.inf], ticks[ticks[:, 1] > 0, 0], [np.inf]])
    waiting = touched[np.searchsorted(touched, time - _REACH)] < time + _REACH
    strength = np.linalg.norm(accel - np.median(accel, axis=0), axis=1)
    unused = np.ones(len(time), dtype=bool)
    for peak in np.flatnonzero(waiting)[np.argsort(-strength[waiting])]:
        if not unused[peak] or strength[peak] < _LEAST_PEAK:
            continue
        near = slice(*np.searchsorted(time, time[peak] + np.array([-1, 1]) * _LONGEST))
        level = np.median(accel[near.start : max(peak, near.start + 1)], axis=0)
        excess = accel[near] - level
        along = excess @ excess[peak - near.start]
        # A pulse that outlasts `near` ends at its edges, and is then too long.
        ends = np.flatnonzero(np.r_[True, along < _EDGE * along[peak - near.start], True]) - 1
        split = np.searchsorted(ends, peak - near.start)
        rows = slice(near.start + ends[split - 1] + 1, near.start + ends[split])
        begin, end = time[rows.start] - steps[rows.start], time[rows.stop - 1]
        fresh, used = unused[rows].all(), slice(rows.start, np.searchsorted(time, end + _SETTLING))
        unused[used] = False
        jump = steps[rows] @ (accel[rows] - level)
        if fresh and end - begin < _LONGEST and np.linalg.norm(jump) > _LEAST_JUMP:
            # Tyres that are knocked sideways still slide just after, which shows their force.
            after = accel[rows.stop : np.searchsorted(time, end + _REACH / 2), 1] - level[1]
            grip = min(np.max(-np.sign(jump[1]) * after, initial=0.0), GRAVITY)
            yield _pulse(ticks, float(begin), float(end), jump, math.copysign(grip, jump[1]))


def _pulse(ticks: Array, begin: float, end: float, jump: Array, grip: float) -> ImpactPulse:
    def at(when: float) -> Array:
        """Return the last tick that has seen nothing later."""
        return np.asarray(ticks[max(int(np.searchsorted(ticks[:, 0], when + 1e-6)) - 1, 0)])

    earlier, before = at(begin - _BEFORE), at(begin)
    trend = (before[2:4] - earlier[2:4]) / _BEFORE
    spin = float(at(end + _REACH / 5)[4] - before[4])
    lasted = end - begin
    return ImpactPulse(
        begin, lasted, before[2:4], jump, trend * lasted, spin, _SLIDING * grip * lasted
    )


def restitution(hits: Sequence[Hit]) -> Estimate | None:
    """Return the value that best fits all rebounds, in which a fast one counts for more."""
    pairs = [(each.approach, each.restitution) for each in hits if each.restitution is not None]
    if not pairs:
        return None
    speeds, each = np.array(pairs).T
    value = float(np.average(each, weights=speeds**2))
    scatter = float(np.sum((speeds * (each - value)) ** 2)) / max(len(each) - 1, 1)
    std = math.sqrt(max(scatter, _SPEED_ERROR**2) / float(speeds @ speeds) + _ACCURACY**2)
    return Estimate(value, std, "", std < _IDENTIFIED)


def hit_sections(hits: Sequence[Hit]) -> list[Section]:
    """Return the table of hits, if there are any."""

    def shown(value: float | None, digits: int) -> str:
        return "" if value is None else f"{value:.{digits}f}"

    rows = [
        (
            shown(each.time, 2),
            shown(math.degrees(each.direction), 0),
            shown(each.impulse, 1),
            shown(each.approach, 2),
            shown(each.restitution, 2),
        )
        for each in hits
    ]
    header = ("Time, s", "Direction, °", "Impulse, N·s", "Approach, m/s", "Restitution")
    text = "A wall in front pushes at ±180°. The other parameters are fitted without these moments."
    return [Section("Hits", text, table=[header, *rows])] if hits else []
