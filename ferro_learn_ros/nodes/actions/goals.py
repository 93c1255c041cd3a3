"""An action server whose goals are worked on between ticks, and so never wait in a callback."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.node import Node
from rclpy.task import Future

RESULT_TIMEOUT = 10
"""s for which an ended goal is kept. Nav2 sends one a second, and rclpy would keep 900."""


@dataclass
class ActionGoal:
    """A goal that has been accepted."""

    handle: Any
    request: Any
    wake_executor: Callable[[], None]
    _result: Any = field(default_factory=Future)

    @property
    def cancelled(self) -> bool:
        """Whether its client has asked to cancel it."""
        return bool(self.handle.is_cancel_requested)

    def end(self, result: Any, *, success: bool) -> None:
        """Send its result."""
        if success:
            self.handle.succeed()
        elif self.cancelled:
            self.handle.canceled()
        else:
            self.handle.abort()
        self._result.set_result(result)
        self.wake_executor()

    async def result(self) -> Any:
        """Return the result, once it has ended."""
        return await self._result


class GoalQueue:
    """Accepts every goal, so that a refusal can give its reason in the result."""

    def __init__(
        self, node: Node, kind: Any, name: str, read: Callable[[Any], Any] = lambda goal: goal
    ) -> None:
        """`read` turns a goal message into `ActionGoal.request`, on the executor's thread."""
        self._read, self._ended = read, node.create_guard_condition(lambda: None)
        self._new: deque[ActionGoal] = deque()
        self._unfinished: dict[bytes, ActionGoal] = {}
        self._server = ActionServer(
            node,
            kind,
            name,
            self._execute,
            handle_accepted_callback=self._accept,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=RESULT_TIMEOUT,
        )

    def take(self) -> list[ActionGoal]:
        """Return the goals that have come since the last call. Each must be ended."""
        return [self._new.popleft() for _ in range(len(self._new))]

    def _accept(self, handle: Any) -> None:
        goal = ActionGoal(handle, self._read(handle.request), self._ended.trigger)
        self._unfinished[bytes(handle.goal_id.uuid)] = goal
        handle.execute()
        self._new.append(goal)

    async def _execute(self, handle: Any) -> Any:
        return await self._unfinished.pop(bytes(handle.goal_id.uuid)).result()
