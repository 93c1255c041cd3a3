"""The path follower, as Nav2's behaviour tree and costmap use it. It needs `nav2_msgs`."""

import math

import numpy as np
import pytest
from ros_rig import TIMEOUTS, Rig

# isort: split
from action_msgs.msg import GoalStatus
from nav_msgs.msg import OccupancyGrid
from rclpy.action import ActionClient

from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.subscriptions import LATCHED
from ferro_learn_ros.nodes.common.temporary_node import temporary_node

pytestmark = pytest.mark.dds
sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")
FollowPath = pytest.importorskip("nav2_msgs.action", reason="comes with Nav2").FollowPath
SpeedLimit = pytest.importorskip("nav2_msgs.msg").SpeedLimit
CHANGES = {"topics.pose": "tf", "topics.costmap": "costmap", "control.cruise_speed": 0.8}


class Navigator:
    def __init__(self, rig):
        self.rig, self.feedback = rig, []
        self._client = ActionClient(rig.node, FollowPath, "ferro_learn/follow_path")
        self._costmaps = rig.node.create_publisher(OccupancyGrid, "costmap", LATCHED)
        rig.until(self._client.server_is_ready, "the action")

    @property
    def x(self):
        return self.rig.truth[-1].pose.pose.position.x

    def show(self, wall=None):
        """Publish a costmap that is free, but for a wall across the x axis."""
        costs = np.zeros((40, 800), dtype=np.int8)
        if wall:
            costs[:, round(wall / 0.05)] = 100
        grid = OccupancyGrid(header=conversions.header(0.0, "map"), data=costs.ravel().tolist())
        grid.info.resolution, grid.info.height, grid.info.width = 0.05, *costs.shape
        conversions.place(grid.info.origin, 0.0, -1.0, 0.0)
        self._costmaps.publish(grid)

    def send(self, end, frame="map", spacing=0.05):
        stamp = conversions.header(0.0, frame)
        poses = [(stamp, (x, 0.0, 0.0)) for x in [*np.arange(self.x, end, spacing), end]]
        goal = FollowPath.Goal(path=conversions.path(stamp, poses))
        future = self._client.send_goal_async(goal, lambda m: self.feedback.append(m.feedback))
        self.rig.until(future.done, "the goal to be accepted")
        return future.result()

    def outcome(self, handle):
        future = handle.get_result_async()
        self.rig.until(future.done, "the result")
        return future.result().status, getattr(future.result().result, "error_code", None)


def failed(code):
    return GoalStatus.STATUS_ABORTED, getattr(FollowPath.Result, code, None)


@pytest.fixture(scope="module")
def navigator(tmp_path_factory):
    settings = sim.BASES["twist_differential"].settings(TIMEOUTS | CHANGES)
    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, settings, tmp_path_factory.mktemp("ros"))
        try:
            for name in ("watchdog", "control", "sim"):
                rig.start(name, "course:=none", "simulated:=true")
            navigator = Navigator(rig)
            navigator.show()
            rig.more(rig.truth, 100)
            yield navigator
        finally:
            rig.close()


def test_it_refuses_until_armed_and_refuses_an_unknown_frame(navigator):
    assert navigator.outcome(navigator.send(1.0)) == failed("UNKNOWN")
    navigator.rig.until(lambda: navigator.rig.arm().success, "arming")
    assert navigator.outcome(navigator.send(1.0, frame="moon")) == failed("TF_ERROR")
    navigator.rig.more(navigator.rig.truth, 50)
    assert navigator.x == pytest.approx(0.0, abs=0.01)


def test_replanning_keeps_the_speed_and_the_last_goal_succeeds_at_rest(navigator):
    rig, end = navigator.rig, navigator.x + 4.0
    first = navigator.send(end)
    rig.until(lambda: rig.speed() > 0.7, "cruising")
    rig.truth[:-1], navigator.feedback[:] = [], []
    second = navigator.send(end, spacing=0.002)  # As many poses as a plan of 80 m.
    rig.more(rig.truth, 100)
    assert min(each.twist.twist.linear.x for each in rig.truth) > 0.6
    assert navigator.outcome(first)[0] == GoalStatus.STATUS_ABORTED
    assert navigator.outcome(second)[0] == GoalStatus.STATUS_SUCCEEDED
    assert (navigator.x, rig.speed()) == pytest.approx((end, 0.0), abs=0.06)
    left = [
        getattr(each, "tracking_feedback", each).distance_to_goal for each in navigator.feedback
    ]
    assert left[0] > 2 > 0.1 > left[-1]


def test_it_obeys_a_speed_limit_and_stops_when_cancelled(navigator):
    rig = navigator.rig
    ours = rig.listen(SpeedLimit, "ferro_learn/speed_limit")
    limits = rig.node.create_publisher(SpeedLimit, "speed_limit", 10)
    handle = navigator.send(navigator.x + 20.0)
    for limit, speed in [(SpeedLimit(percentage=True, speed_limit=50.0), 0.4), (SpeedLimit(), 0.8)]:
        rig.until(
            lambda limit=limit, speed=speed: (
                limits.publish(limit)
                or all(
                    math.isclose(t.twist.twist.linear.x, speed, abs_tol=0.06)
                    for t in rig.truth[-50:]
                )
            ),
            f"{speed} m/s",
        )
    handle.cancel_goal_async()
    assert navigator.outcome(handle)[0] == GoalStatus.STATUS_CANCELED
    rig.until(lambda: rig.speed() < 0.02, "rest")
    assert rig.statuses[-1].armed
    assert ours[-1].percentage
    assert 10 < ours[-1].speed_limit <= 100


def test_it_stops_for_an_obstacle_and_fails_so_that_nav2_replans(navigator):
    rig = navigator.rig
    handle = navigator.send(navigator.x + 8.0)
    rig.until(lambda: rig.speed() > 0.7, "cruising")
    navigator.show(wall=(wall := navigator.x + 1.5))
    assert navigator.outcome(handle) == failed("NO_VALID_CONTROL")
    rig.more(rig.truth, 50)
    assert wall - 1.0 < navigator.x < wall - rig.settings.robot.wheel_separation / 2
