"""Draws a decision for rviz. All of it is in the state's frame."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from ferro_learn_ros.core.messages import Array, Estimate, Goal, Reference, Trajectory
from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.runtime import Decision

MAX_REFERENCE_POINTS = 200
"""Enough for a smooth curve; each one costs the loop time."""
SLIP_TIME = 0.5
"""s. A wheel's slip is drawn as far as it would carry in this time."""
SHOWN = ("mass", "friction", "wheel_radius", "wheel_separation", "command_gain", "command_delay")
"""The parameters that are written above the robot. `ferro_learn/parameters` has them all."""
LIFETIME = Duration(sec=1)
"""Without one, rviz would go on showing a robot whose nodes have ended."""

_GREY = ColorRGBA(r=0.6, g=0.6, b=0.65, a=0.8)
_DARK = ColorRGBA(r=0.35, g=0.35, b=0.4, a=1.0)
_WHITE = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
_BLUE = ColorRGBA(r=0.35, g=0.7, b=0.9, a=1.0)
_ORANGE = ColorRGBA(r=0.9, g=0.6, b=0.0, a=1.0)
_RED = ColorRGBA(r=0.85, g=0.2, b=0.1, a=1.0)


class Markers:
    """Points on the floor are complex numbers here, x + iy, so that turning is multiplying."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        robot = settings.robot
        self._width = robot.wheel_separation
        self._length = (robot.wheelbase or 0.0) + 2 * robot.wheel_radius
        per_side = len(robot.left_wheel_names)
        half = (robot.wheelbase or 0.0) / 2 if per_side > 1 else 0.0
        axles = np.linspace(half, -half, per_side)
        self._middle = half * (robot.drive == "ackermann") - complex(*robot.base_xy)
        """Of the wheels, in `frames.base`. A car's `base_xy` counts from its rear axle."""
        self._wheels = np.concatenate([axles + 0.5j * self._width, axles - 0.5j * self._width])
        self._reference: Reference | None = None
        self._way: Array | None = None
        """That of the skill that is running."""
        self._reference_points: list[Any] | None = None

    def show(self, reference: Reference) -> None:
        """Draw this reference from now on."""
        self._reference, self._reference_points = reference, None

    def draw(self, decision: Decision, frame: str) -> Any:
        """Return a `MarkerArray` in namespaces, each of which rviz can switch off."""
        markers = [*self._robot(decision), *self._references(decision)]
        stamp = conversions.header(decision.time, frame)
        for marker in markers:
            marker.header, marker.lifetime = stamp, LIFETIME
            marker.frame_locked = True  # In another fixed frame, TF may not have this stamp yet.
            if marker.type in (Marker.LINE_STRIP, Marker.LINE_LIST) and len(marker.points) < 2:
                marker.action = Marker.DELETE  # rviz shows an error for a line with no points.
        return MarkerArray(markers=markers)

    def _robot(self, decision: Decision) -> Iterator[Any]:
        state, wheels, robot = decision.state, decision.wheels, self._settings.robot
        ahead = cmath.exp(1j * state.yaw)
        centre = complex(state.x, state.y) + ahead * self._middle
        hubs, radius = centre + ahead * self._wheels, robot.wheel_radius

        size = Vector3(x=self._length, y=0.7 * self._width, z=radius)
        colour = _GREY if decision.regime in (Regime.GRIP, Regime.UNKNOWN) else _ORANGE
        body = Marker(ns="robot", type=Marker.CUBE, scale=size, color=colour)
        conversions.place(body.pose, centre.real, centre.imag, state.yaw)
        body.pose.position.z = radius
        yield body

        size = Vector3(x=2 * radius, y=2 * radius, z=0.6 * radius)
        half = cmath.rect(math.sqrt(0.5), state.yaw / 2)  # Rolled onto its side, then turned.
        lying = Quaternion(x=half.real, y=half.imag, z=half.imag, w=half.real)
        for number, hub in enumerate(hubs.tolist()):
            pose = Pose(position=Point(x=hub.real, y=hub.imag, z=radius), orientation=lying)
            colour = _RED if wheels.slipping[number] else _DARK
            yield Marker(
                ns="wheels", id=number, type=Marker.CYLINDER, pose=pose, scale=size, color=colour
            )

        # Full torque is drawn one robot width long, and a contact of one g two.
        shares = wheels.torque / (robot.max_torque or math.inf)
        yield self._bars("torque", hubs, ahead * self._width * shares, 2.2 * radius, _BLUE)
        yield self._bars("slip", hubs, ahead * SLIP_TIME * wheels.slip, 0.0, _RED)
        push = ahead * complex(*decision.contact) * 2 * self._width / GRAVITY
        yield self._bars("contact", [centre], [push], 2.2 * radius, _ORANGE)

        lines = [f"{decision.mode}, {decision.regime}"]
        known = decision.parameters
        lines += [_describe(name, known[name]) for name in SHOWN if name in known]
        size = Vector3(x=0.07 * self._width, z=0.18 * self._width)  # x is the width of a space
        text = Marker(ns="parameters", type=Marker.TEXT_VIEW_FACING, scale=size, color=_WHITE)
        text.text = "\n".join(lines)
        conversions.place(text.pose, state.x, state.y, 0.0)
        text.pose.position.z = 2 * self._width
        yield text

    def _references(self, decision: Decision) -> Iterator[Any]:
        way = decision.skill.way if decision.skill and not decision.skill.ended else None
        if way is not self._way:
            self._way, self._reference_points = way, None
        if self._reference_points is None:
            self._reference_points = _points(self._outline(), 0.0)
        yield self._line("reference", Marker.LINE_STRIP, self._reference_points, _GREY)
        rows = np.empty((0, 3)) if decision.target is None else decision.target
        ahead = _points(rows[:, 0] + 1j * rows[:, 1], 0.01)
        yield self._line("target", Marker.LINE_STRIP, ahead, _WHITE)

    def _outline(self) -> Iterable[complex]:
        reference = self._reference
        if self._way is not None:
            reference = Trajectory(None, self._way[:, 0], self._way[:, 1])
        if isinstance(reference, Trajectory):
            stride = len(reference.x) // MAX_REFERENCE_POINTS + 1
            return map(complex, reference.x[::stride], reference.y[::stride])
        if isinstance(reference, Goal):
            chevron = self._width * np.array([-0.5 + 0.3j, 0, -0.5 - 0.3j])
            return list(complex(reference.x, reference.y) + np.exp(1j * reference.yaw) * chevron)
        return ()

    def _bars(
        self, name: str, starts: Iterable[Any], spans: Iterable[Any], height: float, colour: Any
    ) -> Any:
        pairs = zip(starts, spans, strict=True)
        ends = [end for start, span in pairs if abs(span) > 0 for end in (start, start + span)]
        return self._line(name, Marker.LINE_LIST, _points(ends, height), colour)

    def _line(self, name: str, kind: int, points: list[Any], colour: Any) -> Any:
        width = self._width * (0.07 if kind == Marker.LINE_LIST else 0.03)
        return Marker(ns=name, type=kind, points=points, scale=Vector3(x=width), color=colour)


def _points(places: Iterable[complex], height: float) -> list[Any]:
    return [Point(x=float(p.real), y=float(p.imag), z=height) for p in places if cmath.isfinite(p)]


def _describe(name: str, estimate: Estimate) -> str:
    if estimate.identified:
        digits = min(max(1 - math.floor(math.log10(estimate.std + 1e-9)), 0), 4)
        # rviz's font has only ASCII, as these units do.
        return f"{name} {estimate.value:.{digits}f} +/- {estimate.std:.{digits}f} {estimate.unit}"
    if estimate.at_least:
        return f"{name} at least {estimate.at_least:.2g}"
    return f"{name} not identified"
