"""A goal that can be dragged in rviz: the server's side of the interactive markers' protocol.

A client asks the service for the markers, then follows `update`, whose numbers must rise by one.
What its user does comes on `feedback`. One marker needs no more, and so not that library.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import Quaternion, Vector3
from rclpy.node import Node
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import (
    InteractiveMarker,
    InteractiveMarkerControl,
    InteractiveMarkerFeedback,
    InteractiveMarkerPose,
    InteractiveMarkerUpdate,
    Marker,
)
from visualization_msgs.srv import GetInteractiveMarkers

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.common import conversions, paths
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, Inbox
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE

NAMESPACE, NAME = "ferro_learn/skill_goal", "goal"
_MOVES = (InteractiveMarkerFeedback.POSE_UPDATE, InteractiveMarkerFeedback.MOUSE_UP)
_UPRIGHT = Quaternion(y=math.sqrt(0.5), w=math.sqrt(0.5))
"""A control moves across its x axis and turns about it. This stands that axis up."""
_GREEN = ColorRGBA(r=0.0, g=0.8, b=0.55, a=1.0)

Place = tuple[float, float, float]


class GoalMarker:
    """An arrow to drag over the floor, and a ring to turn it by."""

    def __init__(
        self, node: Node, settings: Settings, world: WorldFrame, first_place: Callable[[], Place]
    ) -> None:
        """`first_place` says where to show it, until a user or a skill has put it somewhere."""
        self.place: Place | None = None
        self._first_place, self._number = first_place, 0
        self._world, self._marker = world, _marker(settings.robot.wheel_separation)
        self._updates = node.create_publisher(InteractiveMarkerUpdate, f"{NAMESPACE}/update", 100)
        topic = f"{NAMESPACE}/feedback"
        self._feedback = Inbox(node, InteractiveMarkerFeedback, topic, 2, largest=MAX_BYTES)
        service = f"{NAMESPACE}/get_interactive_markers"
        node.create_service(GetInteractiveMarkers, service, self._on_request)

    def dragged(self, now: float) -> Place | None:
        """Return where a user has dragged it since the last call. It stays until `put` there."""
        moves = [m for m in self._feedback.take() if m.marker_name == NAME]
        move = next((m for m in reversed(moves) if m.event_type in _MOVES), None)
        if move is None:
            return None
        if (matrix := self._world.transform_from(move.header.frame_id, now, ours=True)) is None:
            self._feedback.drop(f"{self._world.refusal(move.header.frame_id)}.")
            return None
        place = paths.place(move.pose, matrix)
        if not all(abs(value) < LARGEST_DISTANCE for value in place):
            self._feedback.drop("its pose is not valid.")
            return None
        return place

    def put(self, place: Place) -> None:
        """Move it, in every client."""
        self.place, self._number = place, self._number + 1
        pose = InteractiveMarkerPose(header=self._header(), name=NAME)
        conversions.place(pose.pose, *place)
        kind = InteractiveMarkerUpdate.UPDATE
        self._updates.publish(
            InteractiveMarkerUpdate(seq_num=self._number, type=kind, poses=[pose])
        )

    def _header(self) -> Any:
        return Header(frame_id=self._world.of_state)  # No stamp: it stays in that frame.

    def _on_request(self, _: Any, response: Any) -> Any:
        conversions.place(self._marker.pose, *(self.place or self._first_place()))
        self._marker.header = self._header()
        response.sequence_number, response.markers = self._number, [self._marker]
        return response


def _marker(width: float) -> Any:
    size = Vector3(x=0.7 * width, y=0.2 * width, z=0.2 * width)
    arrow = Marker(type=Marker.ARROW, scale=size, color=_GREEN)
    modes = InteractiveMarkerControl
    controls = [
        modes(name="move", interaction_mode=modes.MOVE_PLANE, markers=[arrow], always_visible=True),
        modes(name="turn", interaction_mode=modes.ROTATE_AXIS),  # The client draws its ring.
    ]
    for control in controls:
        control.orientation = _UPRIGHT
    return InteractiveMarker(
        name=NAME, description="skill goal", scale=1.6 * width, controls=controls
    )
