"""Nav2's `FollowPath` action, for a behaviour tree to call in place of `controller_server`'s."""

from __future__ import annotations

import math
import sys
import threading
from typing import Any

import numpy as np
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from ferro_learn_ros.control.reference.arrival import tolerance
from ferro_learn_ros.core.messages import Array, Reference
from ferro_learn_ros.core.names import Mode
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.reasons import BLOCKED, OBSTACLE
from ferro_learn_ros.nodes.actions.goals import GoalServer
from ferro_learn_ros.nodes.common import paths
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.runtime import Decision
from ferro_learn_ros.runtime.decision import State
from ferro_learn_ros.runtime.input_validation import LARGEST_DISTANCE

FOLLOW_PATH_TYPE = "nav2_msgs/action/FollowPath"
MOST_POSES = 12_000
FEEDBACK_PERIOD = 0.1
_SWITCH_INTERVAL = 0.0002
"""s for which its own thread may keep the interpreter from the tick. Python's default is 5 ms."""
_STANDING = 0.03
"""m/s, and twice as many rad/s."""
_LAST_METRES = 0.3
"""Within these, a new path to the same goal would only start the approach again."""


class FollowPathServer(GoalServer):
    """It receives paths in its own thread, as rclpy takes 0.1 s to unpack a long one."""

    def __init__(self, node: Node, kind: Any, world: WorldFrame, live: Configuration) -> None:
        self._live, self._end_pose = live, np.full(3, math.nan)
        self._log, self._kind, self._world = node.get_logger(), kind, world
        self._node = Node(
            "follow_path",
            cli_args=["--ros-args", "-r", "__node:=follow_path", "-p", "use_sim_time:=false"],
            namespace=node.get_namespace(),
            start_parameter_services=False,
        )
        super().__init__(self._node, kind, "ferro_learn/follow_path", _read)
        self._points, self._left = np.zeros(0, dtype=complex), math.inf
        self._feedback_due = Throttle(FEEDBACK_PERIOD)
        self._closing = False
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Send the last results, and end the thread."""
        self._closing = True
        self._wake.trigger()
        self._thread.join()
        self._node.destroy_node()

    def report(self, decision: Decision, *, paused: bool) -> None:
        """Tell the client how it is going. While `paused`, the goal waits with the robot."""
        if self._goal is None:
            return
        state, due = decision.state, self._feedback_due(decision.time)
        if due:
            self._advance(state)
        speed = math.hypot(state.vx, state.vy)
        standing = max(speed, abs(state.yaw_rate) / 2) < _STANDING
        near = self._left < _LAST_METRES + tolerance(self._live.settings)[0]
        driving = decision.mode in (Mode.ACTIVE, Mode.DEGRADED)
        if decision.arrived or (
            driving and standing and near and self._within_tolerance(state.x, state.y, state.yaw)
        ):
            self._end("", "NONE", success=True)
        elif BLOCKED in decision.reason:
            self._end(f"It makes no progress: {BLOCKED}.", "FAILED_TO_MAKE_PROGRESS")
        elif OBSTACLE in decision.reason and standing:
            self._end("An obstacle in the costmap bars the path.", "NO_VALID_CONTROL")
        elif not (driving or (paused and decision.armed)):
            self._end(f"The robot cannot drive: {decision.reason}.")
        elif due:
            feedback = self._kind.Feedback()
            fields = getattr(feedback, "tracking_feedback", feedback)  # Nested after Kilted.
            fields.speed, fields.distance_to_goal = speed, self._left
            self._goal.handle.publish_feedback(feedback)

    def _begin(self, request: tuple[str, Array], now: float, *, replaces: bool) -> Reference | None:
        frame, rows = request
        if not (0 < len(rows) <= MOST_POSES and np.abs(rows).max() < LARGEST_DISTANCE):
            self._end(f"A path needs 1 to {MOST_POSES:,} poses, all finite.", "INVALID_PATH")
            return None
        self._world.begin_in(frame)
        if (matrix := self._world.transform_from(frame, now, ours=True)) is None:
            self._end(f"The path is unusable: {self._world.refusal(frame)}.", "TF_ERROR")
            return None
        path = paths.trajectory(rows, now, matrix, ends_oriented=True)
        assert path.yaw is not None
        same_end = replaces and self._within_tolerance(path.x[-1], path.y[-1], path.yaw[-1])
        self._running = True
        if same_end and self._left < _LAST_METRES:
            return None
        self._points = np.asarray(path.x) + 1j * np.asarray(path.y)
        self._end_pose, self._left = np.array([path.x[-1], path.y[-1], path.yaw[-1]]), math.inf
        return path

    def _within_tolerance(self, x: float, y: float, yaw: float) -> bool:
        (distance, turn), end = tolerance(self._live.settings), self._end_pose
        return math.hypot(x - end[0], y - end[1]) < distance and abs(wrap(yaw - end[2])) < turn

    def _advance(self, state: State) -> None:
        """Pass the points that lie behind, in order, so that a loop in the path is not skipped."""
        distances = np.abs(self._points - complex(state.x, state.y))
        # Until the path has led well away, as a grid planner's steps do not always lead nearer.
        beyond = np.flatnonzero(distances > np.minimum.accumulate(distances) + _LAST_METRES)
        nearest = int(distances[: beyond[0] if len(beyond) else None].argmin())
        self._points = self._points[nearest:]
        self._left = float(distances[nearest] + np.abs(np.diff(self._points)).sum())

    def _result(self, _request: Any, message: str, code: str, /, **_: bool) -> Any:
        result = self._kind.Result()
        if hasattr(result, "error_code"):  # Humble's result is empty.
            result.error_code = getattr(result, code)
        if hasattr(result, "error_msg"):
            result.error_msg = message
        if code != "NONE":
            self._log.warning(f"FollowPath failed. {message}")
        return result

    def _spin(self) -> None:
        executor = SingleThreadedExecutor()
        executor.add_node(self._node)
        while not self._closing:
            executor.spin_once(timeout_sec=1.0)  # A request or an ended goal wakes it.
        for _ in range(3):
            executor.spin_once(timeout_sec=0.0)


def _read(goal: Any) -> tuple[str, Array]:
    rows = paths.untimed_rows(each.pose for each in goal.path.poses)
    goal.path.poses = []  # The server keeps its goals, and the garbage collector would walk them.
    return goal.path.header.frame_id, rows
