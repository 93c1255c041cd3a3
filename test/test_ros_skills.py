"""The skill action, its marker and live teaching, on real nodes, as their users see them."""

import math
import signal

import pytest
from ros_rig import TIMEOUTS, Rig

# isort: split
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from test_taught_skills import driven, taught
from visualization_msgs.msg import InteractiveMarkerFeedback, InteractiveMarkerUpdate
from visualization_msgs.srv import GetInteractiveMarkers

from ferro_learn_ros.action import RunSkill
from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.skills.taught import Taught

pytestmark = pytest.mark.dds
sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")
MARKER = "ferro_learn/skill_goal"
COMMAND_LINE = "from ferro_learn_ros.cli.main import main; main()"


@pytest.fixture
def rig(tmp_path):
    (tmp_path / "dock.json").write_text(taught(driven((1.6, 0.45, 0.3))).dump())
    fence = [-2.0, -2.0, 2.0, -2.0, 2.0, 2.0, -2.0, 2.0]
    overrides = {**TIMEOUTS, "control.skills": str(tmp_path), "safety.fence": fence}
    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, sim.DEMO_ROBOT.settings(overrides), tmp_path)
        client = ActionClient(node, RunSkill, "ferro_learn/run_skill")
        try:
            for name in ("watchdog", "control", "sim"):
                rig.start(name, "use_sim_time:=true", "course:=none")
            teach = ["teach", "again", "--robot", str(rig.robot_file)]
            rig.spawn("teach", "-c", COMMAND_LINE, *teach, "--namespace", node.get_namespace())
            yield rig, client
        finally:
            client.destroy()
            rig.close()


def test_a_skill_is_refused_dragged_taught_live_and_cancelled(rig):
    (rig, client), feedback = rig, []
    updates = rig.listen(InteractiveMarkerUpdate, f"{MARKER}/update", 100)
    mouse = rig.node.create_publisher(InteractiveMarkerFeedback, f"{MARKER}/feedback", 100)
    assert f"Namespace: {MARKER}\n" in (share_folder() / "config/ferro_learn.rviz").read_text()

    def answer(future):
        rig.until(future.done, "the action server")
        return future.result()

    def send(goal):
        feedback.clear()
        return answer(client.send_goal_async(goal, lambda told: feedback.append(told.feedback)))

    def outcome(handle):
        ended = answer(handle.get_result_async())
        return ended.status, ended.result.message

    def drag(*place):
        move = InteractiveMarkerFeedback(header=marker.header, marker_name=marker.name)
        move.event_type = move.POSE_UPDATE
        conversions.place(move.pose, *place)
        count = len(updates)
        mouse.publish(move)
        rig.until(lambda: len(updates) > count, "the marker to answer")
        return marker_x()

    def marker_x():
        return updates[-1].poses[0].pose.position.x

    rig.until(lambda: client.server_is_ready() and mouse.get_subscription_count(), "control")
    rig.more(rig.truth)
    rig.more(rig.statuses, 3)
    first = rig.call(GetInteractiveMarkers, f"{MARKER}/get_interactive_markers")
    (marker,) = first.markers
    assert marker.header.frame_id == rig.settings.frames.world

    status, message = outcome(send(RunSkill.Goal(skill="dock")))
    assert (status, "not armed" in message) == (GoalStatus.STATUS_ABORTED, True)
    rig.until(lambda: rig.arm().success, "arming")
    rig.until(lambda: "reference" in (why := rig.more(rig.statuses).reason) or "stale" in why, "it")
    unframed = RunSkill.Goal(skill="dock")
    unframed.goal.pose.position.x = 1.0
    assert "frame" in outcome(send(unframed))[1]

    rig.until(lambda: "Listening" in rig.log_file.read_text(), "teach")
    assert drag(0.45, 0.1, 0.4) == 0.45
    handle = send(RunSkill.Goal(skill="dock", to_marker=True))
    assert outcome(handle) == (GoalStatus.STATUS_SUCCEEDED, "Succeeded.")
    place = rig.more(rig.truth).pose.pose.position
    assert math.hypot(place.x - 0.45, place.y - 0.1) < 0.05
    assert feedback[-1].progress > 0.5

    assert rig.end("teach", signal.SIGINT) == 0, rig.log_file.read_text()
    again = Taught.read(rig.robot_file.with_name("again.json")).primitive
    assert [*again.start, *again.goal] == pytest.approx([0, 0, 0, 0.45, 0.1, 0.4], abs=0.05)

    # So slow that it is still under way, however long a busy machine takes over the drags.
    handle = send(RunSkill.Goal(skill="again", reverse=True, duration=600.0))
    rig.until(lambda: feedback and abs(marker_x()) < 0.1, "the marker to jump to the goal")
    assert drag(7.0, 0.0, 0.0) == pytest.approx(again.start[0])
    rig.until(lambda: "fence" in feedback[-1].message, "the reason")
    assert drag(-0.3, 0.0, 0.0) == pytest.approx(-0.3)
    numbers = [first.sequence_number, *(update.seq_num for update in updates)]
    assert numbers == list(range(len(numbers)))
    answer(handle.cancel_goal_async())
    assert outcome(handle)[0] == GoalStatus.STATUS_CANCELED
    rig.mode("stopped")
