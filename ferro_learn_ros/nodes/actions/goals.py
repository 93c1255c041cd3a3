"""An action server whose goals are worked on between ticks, and so never wait in a callback."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.node import Node
from rclpy.task import Future

from ferro_learn_ros.core.messages import Reference
from ferro_learn_ros.nodes.inputs.references import HALT
from ferro_learn_ros.runtime import Decision

RESULT_TIMEOUT = 10
"""s for which an ended goal is kept. Nav2 sends one a second, and rclpy would keep 900."""


@dataclass
class ActionGoal:
    """A goal that has been accepted."""

    handle: Any
    request: Any
    result: Any = field(default_factory=Future)


class GoalServer(ABC):
    """Works on the newest goal. Call `take` before each tick, and `report` after it.

    It accepts every goal, so that a refusal can give its reason in the result.
    """

    def __init__(
        self, node: Node, kind: Any, name: str, read: Callable[[Any], Any] = lambda goal: goal
    ) -> None:
        """`read` turns a goal message into `ActionGoal.request`, on the executor's thread."""
        self._read, self._wake = read, node.create_guard_condition(lambda: None)
        self._new: deque[ActionGoal] = deque()
        self._unfinished: dict[bytes, ActionGoal] = {}
        self._goal: ActionGoal | None = None
        self._running = self._halt = False
        self._server = ActionServer(
            node,
            kind,
            name,
            self._execute,
            handle_accepted_callback=self._accept,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=RESULT_TIMEOUT,
        )

    def take(self, now: float) -> Reference | None:
        """Return a new reference, if any. A newer goal replaces the last without a stop."""
        reference = None
        for _ in range(len(self._new)):
            replaces = self._running
            self._end("Cancelled: a newer goal replaced it.", "NONE")
            self._goal = self._new.popleft()
            reference = self._begin(self._goal.request, now, replaces=replaces) or reference
        if self._goal and self._goal.handle.is_cancel_requested:
            self._end("Cancelled.", "NONE")
        halt, self._halt = self._halt, False
        return reference if self._goal else HALT if halt else None

    @abstractmethod
    def report(self, decision: Decision, *, paused: bool) -> None:
        """Tell the client how its goal is going."""

    def replaced(self) -> None:
        """End the goal, as the loop has been given another reference."""
        self._end("Cancelled: a newer reference replaced it.")
        self._halt = False

    def abort(self, message: str) -> None:
        """End every goal, as the loop no longer ticks."""
        self._end(message)
        for _ in range(len(self._new)):
            self._goal = self._new.popleft()
            self._end(message)

    @abstractmethod
    def _begin(self, request: Any, now: float, *, replaces: bool) -> Reference | None:
        """Set `_running` and return the reference for the loop, or else end the goal."""

    @abstractmethod
    def _result(self, request: Any, message: str, code: str, /, *, success: bool) -> Any:
        """Log how a goal ended, and return its result. `code` names one of Nav2's error codes."""

    def _end(self, message: str, code: str = "UNKNOWN", *, success: bool = False) -> None:
        """End the goal, if there is one, and take back from the loop what it was given."""
        goal, self._goal = self._goal, None
        if goal is None:
            return
        self._halt, self._running = self._halt or self._running, False
        if success:
            goal.handle.succeed()
        elif goal.handle.is_cancel_requested:
            goal.handle.canceled()
        else:
            goal.handle.abort()
        goal.result.set_result(self._result(goal.request, message, code, success=success))
        self._wake.trigger()

    def _accept(self, handle: Any) -> None:
        goal = ActionGoal(handle, self._read(handle.request))
        self._unfinished[bytes(handle.goal_id.uuid)] = goal
        handle.execute()
        self._new.append(goal)

    async def _execute(self, handle: Any) -> Any:
        return await self._unfinished.pop(bytes(handle.goal_id.uuid)).result
