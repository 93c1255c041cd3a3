"""The nodes' topics, parameters and commands, as a user meets them."""

import json
import math
import os
import signal

import pytest
import yaml
from ros_rig import TIMEOUTS, Rig

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import Odometry, Path
from rcl_interfaces.srv import SetParameters
from rclpy.action import get_action_server_names_and_types_by_node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool
from surface import NAV2_TOPICS, TOPICS
from visualization_msgs.msg import Marker, MarkerArray

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.messages import Calibration, Estimate, Joints, Pose
from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.msg import Parameters, Regime
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.bringup.process_group import start_node
from ferro_learn_ros.nodes.common import conversions, interfaces
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.store.saved_calibration import SavedCalibration

pytestmark = pytest.mark.dds
sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")
SETTINGS = sim.DEMO_ROBOT.settings(TIMEOUTS | {"topics.pause": ["door", "joystick"]})
DRIVING = ("active", "degraded")  # The second, while a busy machine delays the readings.
RVIZ_TYPES = {
    "MarkerArray": MarkerArray,
    "Path": Path,
    "Odometry": Odometry,
    "SetGoal": PoseStamped,
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """The nodes on simulated time; `adapt` is left to a lifecycle manager."""
    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, SETTINGS, tmp_path_factory.mktemp("ros"))
        try:
            for name in ("watchdog", "control", "sim"):
                rig.start(name, "use_sim_time:=true", "course:=none", "control.rate:=100")
            rig.start("adapt", "use_sim_time:=true", "autostart:=false")
            for label in ("configure", "activate"):
                rig.transition(label, "adapt")  # If its reply is lost, the repeat is refused.
            assert rig.call(GetState, "adapt/get_state").current_state.label == "active"
            rig.more(rig.truth)
            # Only once `adapt` has met `control` does it learn from the driving.
            rig.more(rig.listen(interfaces.Calibration, "ferro_learn/_adapt/calibration"))
            rig.until(lambda: "control" in node.get_node_names(), "the graph")
            yield rig
        finally:
            rig.close()


@pytest.fixture
def bare_rig(tmp_path):
    with temporary_node("bare", private_namespace()) as node:
        rig = Rig(node, SETTINGS, tmp_path)
        try:
            yield rig
        finally:
            rig.close()


def send(rig, kind, topic, message):
    """Send it once, which only a reliable subscription is sure to get."""
    publisher = rig.node.create_publisher(kind, topic, 1)
    rig.until(publisher.get_subscription_count, f"a subscriber to {topic}")
    publisher.publish(message)


def send_until(rig, topic, message, condition):
    publisher = rig.node.create_publisher(type(message), topic, 1)

    def effective():
        publisher.publish(message)
        rig.more(rig.statuses, 2)
        return condition()

    rig.until(effective, f"an effect of the message on {topic}")


def distance(rig, x, y):
    position = rig.truth[-1].pose.pose.position
    return math.hypot(position.x - x, position.y - y)


def set_parameter(rig, node, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return rig.call(SetParameters, f"{node}/set_parameters", parameters=parameters).results[0]


def test_follows_an_unstamped_path_at_a_speed_set_live_and_learns_the_mass(rig):
    assert set_parameter(rig, "control", "control.cruise_speed", 1).successful  # int for a float
    assert set_parameter(rig, "control", "control.acceleration", 2.0).successful
    published = rig.listen(Parameters, "ferro_learn/parameters")
    rig.until(lambda: rig.arm().success, "arming")
    stamp = conversions.header(5.0, "odom")  # Nav2 gives every pose the same one.
    poses = ((stamp, (0.05 * step, 0.0, 0.0)) for step in range(41))
    send(rig, Path, "ferro_learn/trajectory", conversions.path(stamp, poses))
    rig.until(lambda: distance(rig, 2.0, 0.0) < 0.1, "the path's end")
    assert max(each.twist.twist.linear.x for each in rig.truth) > 0.8  # Over the default speed.

    def mass():
        return conversions.read_parameters(rig.more(published).parameters)["mass"]

    rig.until(lambda: mass().identified, "adapt to identify the mass")
    assert mass().value == pytest.approx(sim.DEMO_ROBOT.mass, rel=0.15)


def test_the_calibration_outlives_the_nodes(bare_rig):
    rig, weighed = bare_rig, Estimate(33.0, 0.5, "kg", True)
    memory = SavedCalibration(node_folder(), SETTINGS, rig.node.get_namespace(), pytest.fail)
    memory.merge(Calibration(0.0, {"mass": weighed}))
    published = rig.listen(Parameters, "ferro_learn/parameters")
    for name in ("watchdog", "control", "adapt", "sim"):
        rig.start(name, "course:=none")

    def mass():
        return next(each for each in rig.more(published).parameters if each.name == "mass")

    rig.until(lambda: mass().applied == weighed.value, "the kept mass")
    rig.drive()
    for step in range(40):
        rig.speed_request = (0.3, 1.3)[step % 2]
        rig.more(rig.truth, 80)
        kept = json.loads(memory.path.read_text())["parameters"]
        # The first value to be written rests on one step of speed, so wait until the next is due.
        if step > 9 and "mass" in kept and kept["mass"]["value"] != weighed.value:
            break
    assert kept["mass"]["value"] != weighed.value
    assert abs(kept["mass"]["value"] - sim.DEMO_ROBOT.mass) < 3 * kept["mass"]["std"]

    rig.end("adapt", signal.SIGKILL)
    rig.more(rig.truth, 50)
    assert rig.more(rig.statuses).mode in DRIVING
    assert mass().identified


def test_drives_to_a_goal_but_drops_one_in_another_frame(rig):
    rig.until(lambda: rig.arm().success, "arming")
    dropped = rig.more(rig.statuses).dropped
    goal = PoseStamped(header=conversions.header(0.0, "camera"))
    conversions.place(goal.pose, 2.8, 0.0, 0.0)
    send(rig, PoseStamped, "ferro_learn/goal_pose", goal)
    rig.until(lambda: rig.statuses[-1].dropped > dropped, "the goal to be dropped")
    assert "TF does not join its frame 'camera'" in rig.log_file.read_text()
    goal.header.frame_id = "odom"
    send(rig, PoseStamped, "ferro_learn/goal_pose", goal)
    rig.until(lambda: distance(rig, 2.8, 0.0) < 0.1, "the goal")
    rig.until(lambda: rig.statuses[-1].arrived, "its word that it has arrived")


def test_a_lock_holds_it_armed_and_an_empty_path_halts_it_without_a_warning(rig):
    reports = rig.listen(DiagnosticArray, "/diagnostics")
    rig.until(lambda: rig.arm().success, "arming")
    goal = PoseStamped(header=conversions.header(0.0, "base_link"))
    goal.pose.position.x = 30.0
    send(rig, PoseStamped, "ferro_learn/goal_pose", goal)
    rig.until(lambda: rig.speed() > 0.3, "the robot to set off")
    send(rig, Bool, "joystick", Bool(data=True))
    rig.until(lambda: rig.speed() < 0.02, "the robot to be held")
    assert rig.statuses[-1].armed
    assert "joystick" in rig.statuses[-1].reason
    send(rig, Bool, "joystick", Bool(data=False))
    rig.until(lambda: rig.speed() > 0.3, "the robot to go on")
    send(rig, Path, "ferro_learn/trajectory", Path())
    rig.until(lambda: rig.speed() < 0.02, "the robot to halt")
    assert rig.mode("stopped").armed
    rig.until(lambda: "stopped" in rig.more(reports).status[0].message, "diagnostics")
    report = reports[-1].status[0]
    assert report.level == report.OK or "late" in report.message


def test_invalid_messages_are_counted_and_never_become_a_torque(rig):
    rig.until(lambda: rig.arm().success, "arming")
    send(rig, PoseStamped, "ferro_learn/goal_pose", PoseStamped(pose=rig.truth[-1].pose.pose))
    rig.mode("active")
    dropped = rig.more(rig.statuses).dropped
    names, stamp = SETTINGS.robot.wheel_names, conversions.header(0.0)
    send(rig, Path, "ferro_learn/trajectory", conversions.path(stamp, [(stamp, (math.nan, 0, 0))]))
    rig.until(lambda: rig.statuses[-1].dropped > dropped, "the path to be dropped")
    nan = JointState(name=names, velocity=[math.nan] * 4)
    send_until(rig, "joint_states", nan, lambda: rig.statuses[-1].dropped > dropped + 1)
    before = rig.more(rig.statuses, 2).dropped
    huge = JointState(name=names, velocity=[1.0] * 5000)
    send_until(rig, "joint_states", huge, lambda: "over 32,768 bytes" in rig.log_file.read_text())
    assert rig.more(rig.statuses, 2).dropped > before
    assert rig.statuses[-1].mode in DRIVING
    assert all(math.isfinite(torque) for command in rig.commands for torque in command.data)


@pytest.mark.parametrize(
    ("node", "name", "value", "accepted"),
    [
        ("control", "safety.max_speed", "15e-1", True),
        ("control", "safety.max_speed", -1.0, False),
        ("control", "safety.max_speed", math.nan, False),
        ("control", "robot.mass", 40.0, False),
        ("control", "adapt.window", 4.0, False),  # It would do nothing there.
        ("adapt", "adapt.window", 4.0, True),
    ],
)
def test_only_valid_live_settings_can_be_set(rig, node, name, value, accepted):
    result = set_parameter(rig, node, name, value)
    assert result.successful == accepted
    assert accepted or name in result.reason


def test_the_rviz_file_matches_what_the_nodes_publish(rig):
    config = yaml.safe_load((share_folder() / "config" / "ferro_learn.rviz").read_text())
    manager = config["Visualization Manager"]
    fixed_frame = manager["Global Options"]["Fixed Frame"]
    checked = set()
    for display in manager["Displays"] + manager["Tools"]:
        if not (topic := display.get("Topic")):
            continue
        name = display["Class"].rpartition("/")[2]
        kind, node = RVIZ_TYPES[name], rig.node
        ask = node.get_publishers_info_by_topic
        if name == "SetGoal":
            ask = node.get_subscriptions_info_by_topic
        ends = ask(node.resolve_topic_name(topic["Value"]))
        (end,) = [end for end in ends if end.node_name == "control"]
        assert end.topic_type == f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
        qos = end.qos_profile
        assert qos.reliability == ReliabilityPolicy[topic["Reliability Policy"].upper()]
        assert qos.durability == DurabilityPolicy[topic["Durability Policy"].upper()]
        checked.add(name)
        if name == "SetGoal":
            continue
        message = rig.more(rig.listen(kind, topic["Value"]))
        parts = getattr(message, "markers", [message, *getattr(message, "poses", [])])
        assert {part.header.frame_id for part in parts} == {fixed_frame}
        if kind is MarkerArray:
            assert {marker.ns for marker in parts} == set(display["Namespaces"])
            assert all(marker.scale.x > 0 and marker.color.a > 0 for marker in parts)
            assert all(marker.lifetime.sec for marker in parts)
            (text,) = [marker.text for marker in parts if marker.type == Marker.TEXT_VIEW_FACING]
            assert "mass" in text
    assert checked == set(RVIZ_TYPES)


def test_the_nodes_have_the_public_topics_and_no_others(rig):
    node, prefix = rig.node, f"{rig.node.get_namespace()}/"
    graph = [
        *node.get_publisher_names_and_types_by_node("control", prefix[:-1]),
        *node.get_subscriber_names_and_types_by_node("control", prefix[:-1]),
        *node.get_service_names_and_types_by_node("control", prefix[:-1]),
        *get_action_server_names_and_types_by_node(node, "control", prefix[:-1]),
    ]
    found = {name.removeprefix(prefix): kind for name, (kind,) in graph if "/_" not in name}
    assert {name: found.get(name) for name in TOPICS} == {n: k for n, (_, k) in TOPICS.items()}
    assert {name for name in found if name.startswith("ferro_learn/")} <= {*TOPICS, *NAV2_TOPICS}


def test_odometry_and_regime_agree_with_the_simulator(rig):
    odometry = rig.more(rig.listen(Odometry, "ferro_learn/odom"))
    position = odometry.pose.pose.position
    assert distance(rig, position.x, position.y) < 0.3
    assert odometry.header.stamp.sec < 3600  # simulated time
    assert 0 < odometry.pose.covariance[0] < 0.1 < odometry.pose.covariance[14]
    regime = rig.more(rig.listen(Regime, "ferro_learn/regime"))
    assert tuple(regime.wheel_names) == SETTINGS.robot.wheel_names


def test_without_a_compiler_it_runs_slower_and_says_so(bare_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "no_compiler"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    reports = bare_rig.listen(DiagnosticArray, "/diagnostics")
    text = bare_rig.robot_file.read_text()  # An empty list, which rclpy reads as no value at all.
    bare_rig.robot_file.write_text(text.replace("    columns:\n", "    columns:\n      gyro: []\n"))
    bare_rig.start("control")
    status = bare_rig.more(bare_rig.statuses)
    assert (status.compiled, status.rate) == (False, 50.0)

    def ours():
        every = (report for array in reports for report in array.status)
        return [report for report in every if report.hardware_id == bare_rig.node.get_namespace()]

    assert "interpreted" in bare_rig.until(ours, "diagnostics")[0].message
    assert "interpreted" in bare_rig.log_file.read_text()


def test_a_replay_cannot_command_whatever_the_robot_file_says(bare_rig, tmp_path):
    rig, names = bare_rig, SETTINGS.robot.wheel_names
    speed = 5.0 * SETTINGS.robot.wheel_radius
    with BagWriter(tmp_path / "bag", SETTINGS) as bag:
        for step in range(1000):
            bag.write(Joints(100 + step / 50, names, velocity=[5.0] * 4))
            bag.write(Pose(100 + step / 50, speed * step / 50, 0.0, 0.0))
    odometry = rig.listen(Odometry, "ferro_learn/odom")
    rig.speed_request = 1.0
    rig.start("control", "replay:=true", "armed:=true")
    rig.start("player", f"bag:={tmp_path / 'bag'}")
    rig.until(lambda: abs(rig.more(odometry).twist.twist.linear.x - speed) < 0.05, "its speed")
    assert rig.more(rig.statuses).mode == "shadow"
    for topic in (SETTINGS.command.topic, SETTINGS.topics.joint_states):
        assert rig.node.count_publishers(rig.node.resolve_topic_name(topic)) == 0


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("max_speed", "max_sped", "safety.max_speed"),
        ("/**", "controller", "addressed to /controller"),
        ("joint_states: joint_states", "joint_states: joint states", "topics.joint_states"),
        ("ros__parameters", "ros_parameters", "parameter file"),
    ],
)
def test_a_bad_parameter_file_is_refused(tmp_path, old, new, said):
    text = (share_folder() / "config" / "sim.yaml").read_text()
    (tmp_path / "robot.yaml").write_text(text.replace(old, new))
    with (tmp_path / "log").open("w") as log:
        node = start_node("watchdog", ["--params-file", str(tmp_path / "robot.yaml")], log)
    try:
        assert node.wait(90) == 2
    finally:
        node.kill()
    output = (tmp_path / "log").read_text()
    assert said in output
    assert "Traceback" not in output


@pytest.mark.parametrize("name", ["control", "watchdog", "adapt_and_monitor"])
def test_ctrl_c_ends_a_node_quietly_while_it_is_still_importing(tmp_path, monkeypatch, name):
    (tmp_path / "numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with (tmp_path / "log").open("w") as log:
        assert start_node(name, [], log).wait(90) == 0
    assert (tmp_path / "log").read_text() == ""


def test_run_arms_and_on_ctrl_c_brakes_and_leaves_no_process(tmp_path):
    with temporary_node("user", namespace := private_namespace()) as node:
        rig = Rig(node, SETTINGS, tmp_path)
        main = "from ferro_learn_ros.cli.main import main; main()"
        options = ["--robot", str(rig.robot_file), "--armed", "--namespace", namespace[1:]]
        run = rig.spawn("run", "-c", main, "run", *options)
        try:
            rig.start("sim", "course:=none")
            rig.cruise()
            os.killpg(run.pid, signal.SIGINT)
            rig.assert_braked()
            assert run.wait(90) == 0
            with pytest.raises(ProcessLookupError):
                os.killpg(run.pid, 0)
        finally:
            rig.close()
