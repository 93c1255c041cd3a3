"""A hot swap between the real nodes, seen in the status, the store and the metrics."""

from urllib.request import ProxyHandler, build_opener

import pytest
from ros_rig import TIMEOUTS, Rig, free_port
from swap_rig import bundle, promote

# isort: split
from geometry_msgs.msg import PoseStamped

from ferro_learn_ros.msg import Parameters
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.sim import DEMO_ROBOT
from ferro_learn_ros.store.versions import Store

pytestmark = pytest.mark.dds


def test_a_rollback_reaches_a_driving_robot(tmp_path):
    """It takes the same way as a promotion, less the shadow, which lasts too long for a test."""
    port, store = free_port(), Store(tmp_path / "store")
    chosen = {"store.folder": str(store.folder), "metrics.port": port, "adapt.enabled": False}
    settings, history = DEMO_ROBOT.settings(TIMEOUTS | chosen), store.history("robot")
    old, new = (promote(settings, bundle(settings, {"mass": mass})) for mass in (29.0, 33.0))

    def scrape():
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as answer:
            return answer.read().decode()

    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, settings, tmp_path)
        parameters = rig.listen(Parameters, "ferro_learn/parameters")
        # A goal, as velocities would go stale whenever this process waits for the disk.
        goals, far = node.create_publisher(PoseStamped, "ferro_learn/goal_pose", 1), PoseStamped()
        far.pose.position.x = 30.0

        def mass():
            return next(p.applied for p in rig.more(parameters).parameters if p.name == "mass")

        try:
            for name in ("watchdog", "control", "adapt_and_monitor", "sim"):
                rig.start(name, "course:=none")
            rig.more(rig.statuses)
            rig.until(lambda: rig.arm().success, "arming")
            rig.until(goals.get_subscription_count, "a subscriber")
            goals.publish(far)
            assert (rig.mode("active").model, mass()) == (new, 33.0)
            rig.until(history.running, "the store to know what runs")
            history.roll_back(new, "by hand")
            rig.statuses.clear()
            rig.until(lambda: mass() == pytest.approx(29.0), "the old version's mass")
            assert {each.mode for each in rig.statuses} <= {"active", "degraded"}
            rig.until(lambda: history.running().version == old, "the store to record it")
            rig.until(lambda: f'model="{old}"' in scrape(), "the metrics to show it")
            assert "ferro_learn_rollbacks_total 1.0" in scrape()
            assert 'ferro_learn_regime_ticks_total{regime="grip"} 0.0' not in scrape()
        finally:
            rig.close()
