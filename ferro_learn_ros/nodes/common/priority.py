"""Puts the processes that command the robot ahead of the computer's other work, where they may."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

SIMULATOR, CONTROL, WATCHDOG = 35, 40, 45
"""Real-time priorities. The base's driver must come first, and ros2_control takes 50."""
_NICENESS = -10
NORMAL = "normal"


def raise_priority(priority: int) -> str:
    """Take real-time scheduling, or else a lower niceness, and return what this process has.

    Call it once the node is built, so that it reaches the middleware's threads.
    """
    if _policy() == os.SCHED_OTHER:  # Else the user has chosen, as with chrt.
        try:
            _schedule(os.SCHED_RR, priority)
        except OSError:
            for thread in _threads():
                with suppress(OSError):
                    niceness = os.getpriority(os.PRIO_PROCESS, thread)
                    os.setpriority(os.PRIO_PROCESS, thread, min(niceness, _NICENESS))
    if _policy() in (os.SCHED_RR, os.SCHED_FIFO):
        return f"real-time {os.sched_getparam(0).sched_priority}"
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    return f"nice {niceness}" if niceness < 0 else NORMAL


def drop_priority() -> None:
    """Give up what `raise_priority` took, before slow work such as building the solver."""
    if os.sched_getscheduler(0) == os.SCHED_RR | os.SCHED_RESET_ON_FORK:
        _schedule(os.SCHED_OTHER, 0)


def _policy() -> int:
    return os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK


def _schedule(policy: int, priority: int) -> None:
    for thread in _threads():
        with suppress(ProcessLookupError):  # A compiler that we start must not inherit it.
            os.sched_setscheduler(thread, policy | os.SCHED_RESET_ON_FORK, os.sched_param(priority))


def _threads() -> list[int]:
    return [int(path.name) for path in Path("/proc/self/task").iterdir()]
