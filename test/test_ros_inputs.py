"""The inputs of `control`, from small publishers that send what other ROS programs do."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from ros_rig import PATIENCE

# isort: split
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped, Twist
from minimal_robot import ROBOT
from nav_msgs.msg import Path
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Bool
from test_tf import flat

from ferro_learn_ros.core import messages
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs.frames import Frames
from ferro_learn_ros.logs.tf_tree import TF_TYPE, Transform
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.clients.graph_recording import record_robot
from ferro_learn_ros.nodes.common import conversions, subscriptions
from ferro_learn_ros.nodes.common.command_topic import subscriber_problem
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.subscriptions import LATCHED, Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.inputs import references
from ferro_learn_ros.nodes.inputs.sensors import SensorInputs
from ferro_learn_ros.nodes.inputs.world_frame import WorldFrame
from ferro_learn_ros.workflows.robot.init import draft_robot

pytestmark = pytest.mark.dds


class Graph:
    """Our inputs, and another participant that publishes to them."""

    def __init__(self, ours, theirs, changes):
        self.ours, self.theirs = ours, theirs
        self.settings = settings_from(ROBOT | changes, "test")
        self.sensors = SensorInputs(ours, self.settings)
        self.world = WorldFrame(self.settings, self.sensors.frames)
        self.references = references.References(ours, self.settings, self.world)

    def readings(self, kind):
        self.sensors.collect_joints(now := time.time())
        return [reading for reading in self.sensors.take(now) if isinstance(reading, kind)]

    def send_until(self, topic, message, condition, qos=1):
        publisher = self.theirs.create_publisher(type(message), topic, qos)
        return until(lambda: publisher.publish(message) or condition())

    def reference(self):
        return self.references.take(time.time())


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def graph():
    namespace = private_namespace()
    with temporary_node("control", namespace) as ours, temporary_node("other", namespace) as theirs:
        yield lambda **changes: Graph(
            ours, theirs, {key.replace("_", ".", 1): value for key, value in changes.items()}
        )


def stamped(frame, x, y=0.0, yaw=0.0):
    message = PoseStamped(header=conversions.header(0.0, frame))
    conversions.place(message.pose, x, y, yaw)
    return message


def test_a_plain_twist_is_taken_and_a_base_of_another_type_is_named(graph):
    graph, twist = graph(command_interface="twist_stamped"), Twist()
    twist.linear.x = 0.4
    assert graph.send_until("ferro_learn/cmd_vel", twist, graph.reference).linear == 0.4
    assert "Start the base's controller" in subscriber_problem(graph.ours, graph.settings)
    Inbox(graph.theirs, Twist, "cmd_vel", 1)
    until(lambda: "command.interface: twist" in subscriber_problem(graph.ours, graph.settings))


def test_a_pose_that_amcl_latched_long_ago_counts_now_and_names_the_frame(graph):
    graph = graph(topics_pose="amcl_pose")
    message = PoseWithCovarianceStamped(header=conversions.header(time.time() - 60, "map"))
    message.pose.pose.position.x, message.pose.covariance[::7] = 2.0, 0.09
    graph.theirs.create_publisher(PoseWithCovarianceStamped, "amcl_pose", LATCHED).publish(message)
    assert graph.world.of_state == "odom"
    (pose,) = until(lambda: graph.readings(messages.Pose))
    assert (pose.x, pose.std) == (2.0, pytest.approx([0.3] * 3))
    assert pose.time > time.time() - 30
    assert graph.world.name == "map"


def test_a_goal_waits_for_the_pose_and_is_then_transformed_or_refused(graph, monkeypatch):
    graph = graph(topics_pose="pose")
    goals = graph.theirs.create_publisher(PoseStamped, "ferro_learn/goal_pose", 1)
    until(goals.get_subscription_count)
    goals.publish(stamped("dock", 1.0))
    assert graph.reference() is None
    graph.sensors.frames.tree.add(flat(0.0, "map", "dock", 5.0, 0.0, math.pi / 2), 0.0, static=True)
    graph.send_until("pose", stamped("map", 0.0), lambda: graph.readings(messages.Pose))
    goal = until(graph.reference)
    assert (goal.x, goal.y, goal.yaw) == pytest.approx((5.0, 1.0, math.pi / 2))

    monkeypatch.setattr(references, "TF_WAIT", 0.0)
    goals.publish(stamped("odom", 1.0))  # It is `frames.world`, but not the pose's frame.
    until(lambda: graph.reference() or graph.references.dropped)
    assert graph.references.dropped == 1


def test_without_a_localiser_only_the_first_path_may_choose_the_frame(graph, monkeypatch):
    graph = graph()
    monkeypatch.setattr(references, "TF_WAIT", 0.0)

    def path(frame):
        return Path(header=conversions.header(0.0, frame), poses=[stamped("", 0), stamped("", 1)])

    graph.send_until("ferro_learn/trajectory", path("map"), graph.reference)
    assert graph.world.of_state == "map"

    def dropped():
        graph.reference()
        return graph.references.dropped

    graph.send_until("ferro_learn/trajectory", path("odom"), dropped)
    assert graph.world.of_state == "map"


def test_the_bases_odometry_stands_in_for_joint_states(graph):
    graph = graph(topics_odometry="odom")
    odometry = conversions.odometry(conversions.header(0.0), "base_link", (0, 0, 0), (0.5, 0, 0))
    joints = graph.send_until("odom", odometry, lambda: graph.readings(messages.Joints))[0]
    assert joints.velocity == pytest.approx([0.5 / graph.settings.robot.wheel_radius] * 2)


@pytest.mark.skipif(not installed_type(TF_TYPE), reason="tf2_msgs comes with a ROS distribution")
def test_a_namespaced_robot_reads_its_own_tf_for_the_pose_and_the_imu(graph):
    graph, kind = graph(topics_pose="tf"), installed_type(TF_TYPE)

    def tf(parent, child, x, yaw=0.0):
        pose = messages.Pose(0.0, x, 0.0, yaw)
        return kind(
            transforms=[conversions.transform(conversions.header(0.0, parent), child, pose)]
        )

    def poses():
        return [pose.x for pose in graph.readings(messages.Pose)]

    graph.send_until("/tf", tf("map", "base_link", 9.0), lambda: 9.0 in poses())
    graph.send_until("tf_static", tf("base_link", "imu", 0.1, math.pi), lambda: True, LATCHED)
    graph.send_until("tf", tf("map", "base_link", 1.0), lambda: 1.0 in poses())
    imu = Imu(header=conversions.header(0.0, "imu"))
    imu.linear_acceleration.x = 2.0
    reading = graph.send_until("imu", imu, lambda: graph.readings(messages.Imu))[0]
    assert reading.accel == pytest.approx([-2.0, 0.0, 0.0])
    assert graph.sensors.tf.topic == graph.ours.resolve_topic_name("tf")


def test_init_listens_to_a_live_robot(graph, tmp_path):
    graph = graph()
    joints = JointState(name=["wheel_left", "wheel_right"], position=[0.0] * 2, velocity=[0.0] * 2)
    publisher = graph.theirs.create_publisher(JointState, "base/joints", 1)
    with ThreadPoolExecutor() as pool:
        recording = pool.submit(record_robot, tmp_path / "bag", graph.ours.get_namespace(), 2.0)
        until(lambda: publisher.publish(joints) or recording.done())
    recording.result()
    drafted = draft_robot(tmp_path / "bag", None, None, 0.1).settings
    assert drafted.topics.joint_states == publisher.topic_name
    assert drafted.robot.wheel_names == tuple(joints.name)


def test_without_times_of_arrival_those_of_sending_serve_if_they_can_be_true(graph, monkeypatch):
    """Cyclone DDS gives none. The second publisher's clock is an hour behind."""
    inbox, second = Inbox(graph().ours, Bool, "lock", 5, raw=True), 10**9
    monkeypatch.setattr(subscriptions.time, "time_ns", lambda: 5000 * second)
    inbox.take_timed(0.0)
    monkeypatch.setattr(subscriptions.time, "time_ns", lambda: 5001 * second)
    sent = [5000.25 * second, 1400 * second]
    items = iter([(b"", {"received_timestamp": 0, "source_timestamp": each}) for each in sent])
    monkeypatch.setattr(inbox, "_next", lambda: next(items, None))
    assert [arrival for _, arrival in inbox.take_timed(11.0)] == pytest.approx([10.25, 10.0])


def test_without_a_localiser_a_goal_in_odom_is_where_the_bases_own_odometry_has_it():
    robot = settings_from(ROBOT, "test")
    world = WorldFrame(robot, frames := Frames(robot))
    world.decision = SimpleNamespace(state=SimpleNamespace(x=1.0, y=0.0, yaw=0.0))
    goal = [10.0, 7.0, 0.0, 1.0]
    assert world.transform_from("odom", 0.0) @ goal == pytest.approx(goal)
    facing_y = (10.0, 5.0, 0.0, 0.0, 0.0, 1.0, 1.0)  # It had driven before the nodes started.
    frames.add([Transform(0.0, "odom", "base_link", facing_y)], 0.0, static=False)
    assert world.transform_from("odom", 0.0) @ goal == pytest.approx([3.0, 0.0, 0.0, 1.0])
    assert world.transform_from("odom", 0.0, ours=True) @ goal == pytest.approx(goal)
