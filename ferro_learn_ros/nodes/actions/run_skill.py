"""The action that runs a skill. It only carries words: the loop does the running.

Its callbacks never wait, so it shares the thread of `control` and holds up no tick.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from geometry_msgs.msg import Pose
from rclpy.action import ActionServer, CancelResponse
from rclpy.node import Node
from rclpy.task import Future

from ferro_learn_ros.core import messages
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs.ros_messages import yaw_of
from ferro_learn_ros.nodes.actions.goal_marker import GoalMarker, Place
from ferro_learn_ros.nodes.common.interfaces import RunSkill
from ferro_learn_ros.nodes.common.rate import Every
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.runtime.decision import SkillStatus
from ferro_learn_ros.skills import dmp

PERIOD = 0.1
"""s between messages of feedback, and between looks at the marker, which may each mean a plan."""


@dataclass
class _Goal:
    handle: Any
    result: Any = field(default_factory=Future)
    request: messages.RunSkill | None = None
    """Once the loop has been given it."""


class SkillServer:
    """Call `take` before each tick, and `report` after it."""

    def __init__(self, node: Node, settings: Settings, ticking: Callable[[], bool]) -> None:
        self._node, self._settings, self._ticking = node, settings, ticking
        dmp.prepare()
        self._marker = GoalMarker(node, settings, self._beside_the_robot)
        self._goal: _Goal | None = None
        self._results: dict[bytes, Any] = {}
        self._decision: Decision | None = None
        self._withdraw = self._dragged = False
        self._look_due, self._feedback_due = Every(PERIOD), Every(PERIOD)
        self._server = ActionServer(
            node,
            RunSkill,
            "ferro_learn/run_skill",
            self._execute,
            handle_accepted_callback=self._accept,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def take(self, now: float, pose_frame: str | None) -> list[messages.Reference]:
        """Return what the loop is to be told."""
        goal, told = self._goal, list[messages.Reference]()
        if goal and goal.handle.is_cancel_requested:
            self.end("Cancelled.")
        elif goal and goal.request is None:
            try:
                goal.request = self._request(goal.handle.request, now, pose_frame)
                told.append(goal.request)
            except InputError as error:
                self.end(f"Refused: {error}")
        if self._withdraw:  # The wish to stand replaces it, and then goes stale.
            self._withdraw = False
            told.insert(0, messages.Twist(now, 0.0, 0.0))
        if self._look_due(now) and (place := self._marker.dragged()):
            status = self._decision.skill if self._decision and self._goal and not told else None
            if status and status.goal is not None:
                self._dragged = True
                told.append(replace(status.request, goal=place))
            else:
                self._marker.put(place)
        return told

    def report(self, decision: Decision) -> None:
        """Tell the client how its skill is going."""
        self._decision, goal, status = decision, self._goal, decision.skill
        if goal is None or goal.request is None or status is None:
            return
        if status.ended:
            goal.request = None
            said = f"{status.state.capitalize()}{': ' * bool(status.reason)}{status.reason}"
            self.end(f"{said.rstrip('.')}.", success=status.state == "succeeded")
        elif status.state == "waiting":  # It must not set off by surprise, on some later arming.
            self.end(f"Refused: the robot cannot drive now ({decision.reason}).")
        else:
            self._show(goal, status, decision.time)

    def end(self, message: str, *, success: bool = False) -> None:
        """End the goal, if there is one, and take back from the loop what it was given."""
        goal, self._goal = self._goal, None
        if goal is None:
            return
        self._withdraw |= goal.request is not None
        if success:
            goal.handle.succeed()
        elif goal.handle.is_cancel_requested:
            goal.handle.canceled()
        else:
            goal.handle.abort()
        goal.result.set_result(RunSkill.Result(success=success, message=message))
        self._node.get_logger().info(f"Skill {goal.handle.request.skill[:80]!r}. {message}")

    def _show(self, goal: _Goal, status: SkillStatus, now: float) -> None:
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

    def _request(self, asked: Any, now: float, pose_frame: str | None) -> messages.RunSkill:
        frame, pose, world = (
            asked.goal.header.frame_id,
            asked.goal.pose,
            self._settings.frames.world,
        )
        place: Place | None = None
        if frame or pose != Pose():
            if asked.to_marker:
                raise InputError("Give either a goal or to_marker.")
            if frame not in (world, pose_frame) or not frame:
                raise InputError(f"The goal is in frame {frame[:80]!r}. Send it in {world!r}.")
            place = pose.position.x, pose.position.y, yaw_of(pose.orientation)
        elif asked.to_marker and (place := self._marker.place) is None:
            raise InputError("The marker has not been placed. Drag it in rviz first.")
        duration, amount = asked.duration or None, asked.amount or None
        return messages.RunSkill(now, asked.skill, place, duration, amount, asked.reverse)

    def _beside_the_robot(self) -> Place:
        state = self._decision.state if self._decision else None
        offset = 2 * self._settings.robot.wheel_separation
        return (state.x + offset, state.y, state.yaw) if state else (offset, 0.0, 0.0)

    def _accept(self, handle: Any) -> None:
        self.end("Cancelled: a newer skill replaced it.")
        self._goal = _Goal(handle)
        self._results[bytes(handle.goal_id.uuid)] = self._goal.result
        handle.execute()
        if not self._ticking():
            self.end("Refused: the control node is not active.")

    async def _execute(self, handle: Any) -> Any:
        return await self._results.pop(bytes(handle.goal_id.uuid))
