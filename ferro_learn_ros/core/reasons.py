"""The reasons for a stop that are no fault."""

DISARMED = "disarmed"
DEACTIVATED = "the node was deactivated"
SHUTTING_DOWN = "the node is shutting down"
WAITING = "armed, but "
"""Begins the reason of a robot that will drive as soon as it can."""
BLOCKED = "the robot is blocked, so it stopped pushing and dropped its reference"
OTHER_PUBLISHER = "another publisher commands the base"
ARRIVED = "arrived"
OBSTACLE = "waiting for an obstacle in the costmap to clear"
"""This and the last are reasons of a robot that is still active."""


def is_fault(reason: str) -> bool:
    """Say whether a robot that has stopped for this reason did so unasked."""
    return reason not in (DISARMED, DEACTIVATED, SHUTTING_DOWN) and not reason.startswith(WAITING)
