"""The reference governor: it moves a motion on only as fast as the robot can smoothly follow.

A controller responds to an error e and a speed error v with about ω²·e + √2·ω·v, for a bandwidth ω.
The governor keeps the target so near the robot that this stays within the acceleration that was
asked for. A robot that is held back therefore winds nothing up, and resumes as it would set off.
"""

from __future__ import annotations

import cmath
import math
from dataclasses import replace

import numpy as np

from ferro_learn_ros.control.reference.arrival import Arrival
from ferro_learn_ros.control.reference.pacing import CREEPING, pacing
from ferro_learn_ros.control.reference.targets import TIMES, HorizonStart, Target, TimedPoses
from ferro_learn_ros.control.safety.brake import guaranteed_deceleration
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.templates.drives import Drive

_SPARE_SPEED = 0.04
"""The share of its speed that a robot may add on an untimed motion."""
_ON_SCHEDULE = 4.0
"""Times the asked acceleration that feedback may take, to keep a schedule that is being kept."""
_LONGEST_TICK = 0.25
"""s. Over a longer gap the robot was not being driven."""
_SEARCH_RATE = 4.0
"""s of the motion that are searched for the robot in a second; less where it pauses."""
_CLOSING_SPEED, _CLOSING_TIME = 0.12, 0.3
"""The arrival takes over below these m/s, within these s of the end."""
_ASIDE, _ASIDE_SHARE = 0.04, 0.21
"""Of an error that only steering can correct, the controller sees these m and this share."""
_LEAST_ASIDE, _MERGING_TIME = 0.003, 0.5
"""It sees no more than these m, and what the target drives in these s."""
_TURNING = 0.02
"""rad/s from which an error ahead soon lies to the side, so that the same holds for it."""
_LOOSE_HEADING = 0.1
"""rad within which the controller chooses the heading, so that the clock does not wait for it."""
_HEADING_LEVER = 0.5
"""m/rad, to judge how far off the robot is."""
_BRAKING_SHARE, _REACTION_TIME, _GAP = 0.5, 0.2, 0.05
"""An obstacle is approached with this share of the guaranteed braking, s late, and to these m."""
_TOO_FAST = 0.2
"""m/s beyond that, at which the brake takes over."""
_LOOK_AHEAD = np.linspace(0, 1, 24) ** 1.5
"""Shares of the way to a stop at which the footprint is tested, closest near the robot."""


class Governor:
    """Runs a motion on a clock of its own, whose phase and pace follow the robot."""

    def __init__(self, motion: TimedPoses, drive: Drive, late: float | None = None) -> None:
        """The motion starts now, unless it has a schedule, on which the robot is `late` by these s.

        Its times are then the loop's, and it makes up for lost time.
        """
        self.motion, self._drive, self._scheduled = motion, drive, late is not None
        self._lever = drive.robot.wheel_separation / 2
        self._metres = np.array([1.0, 1.0, self._lever])
        self._pacing = Kernel(pacing(self._lever, scheduled=self._scheduled))
        self.phase = -(late or 0.0)
        """s on the motion's own clock."""
        self.arrival: Arrival | None = None
        """The last few centimetres, once they have begun."""
        self._pace, self._joining, self._obstructed = 1.0, math.inf, False
        self._resuming = True
        self._last: float | None = None

    @property
    def progress(self) -> float:
        """From 0 to 1, which it reaches when the motion ends."""
        return min(self.phase / float(self.motion.times[-1]), 1.0)

    def target(self, horizon: HorizonStart) -> Target:
        """Advance the clock, and return the motion from there."""
        if self._last is None:
            self._last, self.phase = horizon.time, self.phase + horizon.time * self._scheduled
        dt = min(horizon.time - self._last, _LONGEST_TICK)
        self._last, self.phase = horizon.time, self.phase + self._pace * dt
        control = horizon.settings.control
        top = self.motion.top_speed if self.motion.top_speed > CREEPING else control.cruise_speed
        self._resuming |= horizon.held
        feedback = control.acceleration * (
            _ON_SCHEDULE if self._scheduled and not self._resuming else 1
        )
        reach = feedback / horizon.bandwidth**2
        if self.arrival or self.phase >= self.motion.times[-1] - self._closing_time(horizon):
            self.arrival = self.arrival or Arrival(self.motion.poses[-1], self._drive)
            self.arrival.goal, self._pace = self.motion.poses[-1], 1.0
            return self._near(self.arrival.target(horizon), horizon, reach, top)

        asked = self.motion.at(self.phase + TIMES)
        # An untimed motion has no schedule to catch up with, so it waits for the robot.
        most_lag = reach if self._scheduled else min(reach, _SPARE_SPEED * top / horizon.bandwidth)
        lag, speed = self._along(asked, horizon)
        waits = lag > most_lag and not self._about_to_stop(asked, horizon.bandwidth)
        excess = lag - math.copysign(most_lag, lag)
        if (waits or lag < -most_lag) and self._follow_robot(asked, excess, dt):
            asked = self.motion.at(self.phase + TIMES)
            lag, speed = self._along(asked, horizon)
        allowed = self._obstacle_speed(speed, horizon)
        # Once it waits, only a way that has cleared sets it off again.
        least = _TOO_FAST if self._obstructed else CREEPING
        self._obstructed = allowed < least or speed > allowed + _TOO_FAST
        if self._obstructed:
            self._pace = 0.0
            return replace(Target.standing(horizon.pose), rests=True, obstructed=True)
        behind = min(max(lag, 0.0), most_lag)
        governed, slower = self._paced(asked, horizon, allowed, behind, speed, feedback)
        self._resuming &= slower or lag > most_lag / 2
        limited, now = min(top * horizon.share, horizon.speed_limit), governed.twists[0].tolist()
        return self._near(governed, horizon, reach, min(max(limited, math.hypot(*now[:2])), top))

    def _closing_time(self, horizon: HorizonStart) -> float:
        """Return the motion's last s, which cover too little to pull a robot through stiction."""
        return (
            0.0
            if self._scheduled
            else min(_CLOSING_SPEED / horizon.settings.control.acceleration, _CLOSING_TIME)
        )

    def _along(self, asked: Target, horizon: HorizonStart) -> tuple[float, float]:
        """Return the robot's lag along the motion, and its speed along it."""
        (ahead, turn, _), lever = _offset(asked, horizon), self._lever
        vx, vy, yaw_rate = asked.twists[0].tolist()
        own_x, own_y, own_turn = horizon.twist.tolist()
        gap = complex(vx, vy) - complex(own_x, own_y) * cmath.rect(1, -turn)
        speed = math.hypot(vx, vy, lever * yaw_rate)
        # The heading counts as far as the motion is a turn. In a bend it is only a means.
        size = speed + 1e-3
        turning = lever * yaw_rate * (lever * yaw_rate / size) ** 2 * lever
        behind = math.copysign(max(abs(turn) - _LOOSE_HEADING, 0.0), turn)
        lag = ahead.real * vx + ahead.imag * vy + turning * behind
        slower = gap.real * vx + gap.imag * vy + turning * (yaw_rate - own_turn) * (behind != 0)
        return lag / size, speed - slower / size

    def _about_to_stop(self, asked: Target, bandwidth: float) -> bool:
        """Say whether the motion's braking outweighs the controller's response to its speed.

        A robot at rest would then not be asked to move, and a clock that waited would never go on.
        """
        now, soon = asked.twists[:2] * self._metres
        return bool(now @ (now - soon) / TIMES[1] > bandwidth * (now @ now))

    def _follow_robot(self, asked: Target, excess: float, dt: float) -> bool:
        """Move the phase towards the robot by `excess` m. Say whether it moved."""
        speed, most = math.hypot(*(asked.twists[0] * self._metres).tolist()), _SEARCH_RATE * abs(dt)
        change = min(max(excess * speed / (speed**2 + CREEPING**2), -most), most)
        before, self.phase = (
            self.phase,
            max(self.phase - change, min(self.motion.times[0], self.phase)),
        )
        return self.phase != before

    def _paced(
        self,
        asked: Target,
        horizon: HorizonStart,
        allowed: float,
        lag: float,
        speed: float,
        feedback: float,
    ) -> tuple[Target, bool]:
        """Set the pace. Return the motion at that, and whether it is slower than is wanted."""
        control, safety = horizon.settings.control, horizon.settings.safety
        wanted, paces, phases, departure = self._pacing(
            asked.twists,
            (horizon.share, min(horizon.speed_limit, safety.max_speed), allowed),
            (horizon.time - self.phase, lag, speed, self._pace),
            (control.acceleration, feedback, horizon.bandwidth, control.rate),
        )
        self._pace, governed = paces.item(0), asked
        if departure.item() > 1e-4:
            governed = self.motion.at(self.phase + phases)
            governed.twists *= paces[:, None]
            governed.asked = Target(asked.poses, asked.twists * np.minimum(wanted, 1.0)[:, None])
        return governed, self._pace < wanted.item(0)

    def _obstacle_speed(self, speed: float, horizon: HorizonStart) -> float:
        """Return the speed from which the robot can still stop short of any obstacle."""
        if horizon.obstacles is None:
            return math.inf
        settings = horizon.settings
        braking = min(
            settings.control.acceleration, _BRAKING_SHARE * guaranteed_deceleration(settings)
        )
        duration = TIMES[-1] + _REACTION_TIME + max(speed, 0.0) / braking / 2
        poses = self.motion.at(self.phase + duration * _LOOK_AHEAD).poses
        # The robot starts from where it is, and merges with the motion.
        off = horizon.pose - poses[0]
        off[2] = wrap(off[2])
        poses += np.outer(1 - _LOOK_AHEAD / 2, off)
        if (contact := horizon.obstacles.first_contact(poses)) is None:
            return math.inf
        steps = np.diff(poses[:contact] * self._metres, axis=0)
        room = max(float(np.hypot.reduce(steps, axis=1).sum()) - _GAP, 0.0)
        late = braking * _REACTION_TIME
        return math.sqrt(late**2 + 2 * braking * room) - late

    def _near(self, target: Target, horizon: HorizonStart, reach: float, top: float) -> Target:
        """Return the target, moved so near the robot that it is not chased."""
        off, turn, ahead = _offset(target, horizon)
        seen, (vx, _, yaw_rate) = off, target.twists[0].tolist()
        if not self._drive.sideways:
            # With no speed to steer by, a controller would give up the heading for the place.
            steerable = _LEAST_ASIDE + _MERGING_TIME * abs(vx)
            aside = min(_ASIDE + _ASIDE_SHARE * abs(off.imag), steerable)
            reach = min(reach, steerable) if abs(yaw_rate) > _TURNING else reach
            seen = complex(min(max(off.real, -reach), reach), min(max(off.imag, -aside), aside))
        elif abs(off) > reach:
            seen = off * reach / abs(off)
        # The error with which the robot joined is no fault, for as long as it only shrinks.
        error = math.hypot(abs(off), _HEADING_LEVER * turn)
        self._joining = min(self._joining, error)
        target.top_speed, target.error = top, error - self._joining
        if seen == off:
            return target
        shift = (seen - off) * ahead
        poses = target.poses + np.array([shift.real, shift.imag, 0.0])
        return replace(target, poses=poses, asked=target.asked or target)


def _offset(target: Target, horizon: HorizonStart) -> tuple[complex, float, complex]:
    """Return the m and rad from the robot to the target in its frame, and the way that it faces."""
    (x, y, yaw), (own_x, own_y, own_yaw) = target.poses[0].tolist(), horizon.pose.tolist()
    ahead = cmath.rect(1, yaw)
    return complex(x - own_x, y - own_y) / ahead, wrap(yaw - own_yaw), ahead
