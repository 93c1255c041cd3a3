"""What `control` and `adapt` share: a lifecycle node that is configured from the robot file."""

from __future__ import annotations

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.reasons import DEACTIVATED, SHUTTING_DOWN
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.rclpy_internals import refuse_invalid_transitions


class LifecycleWorker(ABC):
    """A worker behind a lifecycle node. With `autostart`, `start` takes it to active."""

    def __init__(self, name: str) -> None:
        self.node = _Node(name, self)
        self.configuration = Configuration(self.node, live_in=name)
        self.active = False

    @abstractmethod
    def configure(self) -> None:
        """Build what is slow to build."""

    @abstractmethod
    def clean_up(self) -> None:
        """Forget what `configure` built."""

    def deactivate(self, reason: str) -> None:  # noqa: ARG002
        """Stop working."""
        self.active = False

    def activate(self) -> None:
        """Begin to work."""
        self.active = True

    def start(self) -> None:
        if self.configuration.options.autostart:
            for trigger in (self.node.trigger_configure, self.node.trigger_activate):
                if trigger() != TransitionCallbackReturn.SUCCESS:
                    raise SystemExit(2 if isinstance(self.node.failure, InputError) else 1)

    def finish(self) -> None:
        if self.active:
            self.deactivate(SHUTTING_DOWN)


class _Node(LifecycleNode):  # type: ignore[misc]
    def __init__(self, name: str, worker: LifecycleWorker) -> None:
        super().__init__(name)
        self._worker = worker
        self.failure: Exception | None = None
        refuse_invalid_transitions(self)

    def on_configure(self, _: Any) -> Any:
        return self._attempt(self._worker.configure)

    def on_activate(self, _: Any) -> Any:
        return self._attempt(self._worker.activate)

    def on_deactivate(self, _: Any) -> Any:
        return self._stop(lambda: self._worker.deactivate(DEACTIVATED))

    def on_cleanup(self, _: Any) -> Any:
        return self._attempt(self._worker.clean_up)

    def on_shutdown(self, _: Any) -> Any:
        return self._stop(self._worker.finish)

    def _stop(self, transition: Callable[[], None]) -> Any:
        """End the process if a stop fails. The lifecycle would go back to active, with no ticks."""
        if self._attempt(transition) != TransitionCallbackReturn.SUCCESS:
            raise SystemExit(1)
        return TransitionCallbackReturn.SUCCESS

    def _attempt(self, transition: Callable[[], None]) -> Any:
        try:
            transition()
        except Exception as error:  # noqa: BLE001  rclpy would swallow it without a word.
            self.failure = error
            plain = isinstance(error, InputError)
            self.get_logger().error(str(error) if plain else traceback.format_exc())
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS
