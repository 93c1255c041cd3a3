"""The reasons for a stop that are no fault."""

DISARMED = "disarmed"
DEACTIVATED = "the node was deactivated"
SHUTTING_DOWN = "the node is shutting down"
WAITING = "armed, but "
"""Begins the reason of a robot that will drive as soon as it can."""


def is_fault(reason: str) -> bool:
    """Say whether a robot that has stopped for this reason did so unasked."""
    return reason not in (DISARMED, DEACTIVATED, SHUTTING_DOWN) and not reason.startswith(WAITING)
