"""The action that runs a skill. It only passes messages on: the loop runs the skill.

Its callbacks never wait, so it shares the thread of `control` and holds up no tick.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from geometry_msgs.msg import Pose
from rclpy.node import Node

from ferro_learn_ros.core import messages
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.actions.goal_marker import GoalMarker, Place
from ferro_learn_ros.nodes.actions.goals import ActionGoal, GoalServer
from ferro_learn_ros.nodes.common import paths
from ferro_learn_ros.nodes.common.interfaces import RunSkill
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.runtime.decision import SkillStatus
from ferro_learn_ros.skills import dmp

PERIOD = 0.1
"""s between messages of feedback, and between polls of the marker, each of which may cause a new
plan."""


class SkillServer(GoalServer):
    """It also serves the marker by which a skill's goal is dragged."""

    def __init__(self, node: Node, settings: Settings, world: WorldFrame) -> None:
        super().__init__(node, RunSkill, "ferro_learn/run_skill")
        self._node, self._settings, self._world = node, settings, world
        dmp.prepare()
        self._marker = GoalMarker(node, settings, world, self._beside_the_robot)
        self._dragged = False
        self._poll_due, self._feedback_due = Throttle(PERIOD), Throttle(PERIOD)

    def take(self, now: float) -> messages.Reference | None:
        reference = super().take(now)
        if self._poll_due(now) and (place := self._marker.dragged(now)):
            decision = self._world.decision
            status = decision.skill if decision and self._goal and not reference else None
            if status and status.goal is not None:
                self._dragged, reference = True, replace(status.request, goal=place)
            else:
                self._marker.put(place)
        return reference

    def report(self, decision: Decision, *, paused: bool) -> None:  # noqa: ARG002
        """Tell the client how its skill is going. A pause ends it."""
        goal, status = self._goal, decision.skill
        if goal is None or status is None:
            return
        if status.ended:
            self._running = False
            message = f"{status.state.capitalize()}{': ' * bool(status.reason)}{status.reason}"
            self._end(f"{message.rstrip('.')}.", success=status.state == "succeeded")
        elif status.state == "waiting":  # It must not set off by surprise, on some later arming.
            self._end(f"Refused: the robot cannot drive now ({decision.reason}).")
        else:
            self._show(goal, status, decision.time)

    def _begin(self, request: Any, now: float, **_: bool) -> messages.RunSkill | None:
        try:
            reference, self._running = self._request(request, now), True
        except InputError as error:
            self._end(f"Refused: {error}")
            return None
        return reference

    def _result(self, request: Any, message: str, _: str, /, *, success: bool) -> Any:
        self._node.get_logger().info(f"Skill {request.skill[:80]!r}. {message}")
        return RunSkill.Result(success=success, message=message)

    def _show(self, goal: ActionGoal, status: SkillStatus, now: float) -> None:
        if status.goal is not None:
            x, y, yaw = status.goal.tolist()
            if self._dragged or (x, y, yaw) != self._marker.place:
                self._dragged = False
                self._marker.put((x, y, yaw))  # Back again, if the loop refused to go there.
                return
        if self._feedback_due(now):
            progress, step, message = float(status.progress), status.step, status.reason
            goal.handle.publish_feedback(
                RunSkill.Feedback(progress=progress, step=step, message=message)
            )

    def _request(self, asked: Any, now: float) -> messages.RunSkill:
        frame, pose = asked.goal.header.frame_id, asked.goal.pose
        place: Place | None = None
        if frame or pose != Pose():
            if asked.to_marker:
                raise InputError("Give either a goal or to_marker.")
            if not frame:
                raise InputError("The goal names no frame.")
            if (matrix := self._world.transform_from(frame, now)) is None:
                raise InputError(f"The goal is unusable: {self._world.refusal(frame)}.")
            place = paths.place(pose, matrix)
        elif asked.to_marker and (place := self._marker.place) is None:
            raise InputError("The marker has not been placed. Drag it in rviz first.")
        duration, amount = asked.duration or None, asked.amount or None
        return messages.RunSkill(now, asked.skill, place, duration, amount, asked.reverse)

    def _beside_the_robot(self) -> Place:
        state = self._world.decision.state if self._world.decision else None
        offset = 2 * self._settings.robot.wheel_separation
        return (state.x + offset, state.y, state.yaw) if state else (offset, 0.0, 0.0)
