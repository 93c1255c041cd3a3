"""The pace of the governor's clock over the horizon: 1 is the motion as it was asked for."""

from __future__ import annotations

import math
from functools import cache

import casadi as ca

from ferro_learn_ros.control.reference.targets import STEPS, TIMES
from ferro_learn_ros.model.symbolic import clip

CREEPING = 0.02
"""m/s below which a motion pauses."""
_CATCH_UP = 0.07
"""The share of its speed that a robot may add, to regain a schedule."""
_SLOWEST_PACE, _SCHEDULE_TIME = 0.5, 0.5
"""The pace of a robot that is early, and the s in which it closes a small gap to its schedule."""


@cache
def pacing(lever: float, *, scheduled: bool) -> ca.Function:
    """Return (twists, limits, robot, control) -> (wanted paces, paces, phases, departure).

    - limits: the share of the asked speed, the m/s forwards, and the m/s that obstacles allow.
    - robot: its s behind the schedule, its m behind the motion, its m/s along it, and its pace.
    - control: the asked m/s², those that feedback may take, the bandwidth, and the ticks' rate.

    The paces lead from the robot's speed to the wanted ones. The phases are the s of the motion
    that they cover, and the departure is their largest from 1. A turn counts by `lever` m.
    """
    twists = ca.SX.sym("twists", 3, len(TIMES))
    limits, robot, control = ca.SX.sym("limits", 3), ca.SX.sym("robot", 4), ca.SX.sym("control", 4)
    share, speed_limit, allowed = ca.vertsplit(limits)
    late, lag, speed, pace = ca.vertsplit(robot)
    asked, most, bandwidth, rate = ca.vertsplit(control)
    forward = ca.hypot(twists[0, :], twists[1, :]).T
    speeds = ca.hypot(forward, lever * twists[2, :].T) + 1e-9

    if scheduled:
        catch_up = ca.if_else(ca.mmax(speeds) < CREEPING, 1, _CATCH_UP)
        share *= 1 + clip(late / _SCHEDULE_TIME, _SLOWEST_PACE - 1, catch_up)
    wanted = ca.fmin(share, ca.fmin(speed_limit / (forward + 1e-9), allowed / speeds))

    own = ca.mmax((speeds[1:] - speeds[0]) / TIMES[1:]) * wanted[0] ** 2
    # Feedback may come on top of a schedule's own acceleration, and else is part of it.
    budget = most + ca.fmax(own, 0) if scheduled else ca.fmax(asked, own)
    stiffness, damping, speed = bandwidth**2, math.sqrt(2) * bandwidth, ca.fmax(speed, 0)
    start = ca.fmin(pace * speeds[0], speed + (most - stiffness * lag) / damping)
    feedback = stiffness * lag + damping * ca.fmax(start - speed, 0)
    # The next tick starts from the first pace, so that one is a tick into the change.
    times = ca.DM(TIMES) + 1 / rate
    rising = (start + ca.fmax(budget - feedback, 0) * times) / speeds
    falling = ca.fmin((start - asked * times) / speeds, pace)
    paces = clip(wanted, falling, rising)

    phases = ca.cumsum(ca.vertcat(0, (paces[:-1] + paces[1:]) / 2 * STEPS))
    results = [wanted, paces, phases, ca.norm_inf(paces - 1)]
    return ca.Function("pacing", [twists, limits, robot, control], results)
