"""The launch files, run by the real `launch` and `launch_ros`."""

import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import dump_settings, load_settings
from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.nodes.bringup.loopback import private_namespace

# `launch` itself proves nothing: from the top folder, our launch/ imports under that name.
pytest.importorskip("ros2launch", reason="launch comes with a ROS distribution, and not from PyPI")
rclpy = pytest.importorskip("rclpy")
messages = pytest.importorskip("ferro_learn_ros.msg")
Odometry = pytest.importorskip("nav_msgs.msg").Odometry
Float64MultiArray = pytest.importorskip("std_msgs.msg").Float64MultiArray
Inbox = pytest.importorskip("ferro_learn_ros.nodes.common.subscriptions").Inbox

ROBOT_FILE = share_folder() / "config" / "sim.yaml"
COMMON = {"namespace", "use_sim_time", "params_file", "autostart", "log_level", "rviz"}
TIMEOUT = 120.0  # s, enough to compile the solver on a slow machine


def command(name, **arguments):
    file = share_folder() / "launch" / f"{name}.launch.py"
    main = "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"
    return [sys.executable, "-c", main, "launch", file, *map(":=".join, arguments.items())]


def write_robot_file(changes):
    Path("robot.yaml").write_text(dump_settings(load_settings(ROBOT_FILE, changes)))
    return "robot.yaml"


@pytest.fixture(autouse=True)
def _outside_the_source(tmp_path, monkeypatch):
    """Also put a pip install, which has no setup.bash, on ament's path."""
    monkeypatch.chdir(tmp_path)
    prefixes = filter(None, [os.environ.get("AMENT_PREFIX_PATH"), sys.prefix])
    monkeypatch.setenv("AMENT_PREFIX_PATH", os.pathsep.join(prefixes))


@pytest.fixture
def node():
    context = rclpy.Context()
    rclpy.init(context=context)
    yield rclpy.create_node("onlooker", namespace=private_namespace(), context=context)
    rclpy.shutdown(context=context)


@contextmanager
def launched(name, node, **arguments):
    """Launch in the node's namespace, and afterwards check that Ctrl-C ends it all cleanly."""
    line = command(name, namespace=node.get_namespace(), **arguments)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=TIMEOUT)[0].decode()
            sys.stdout.write(output)
    assert process.returncode == 0
    assert output.count("process has finished cleanly") == output.count("process started") > 0


def await_message(node, kind, topic, wanted):
    executor = rclpy.executors.SingleThreadedExecutor(context=node.context)
    seen = []
    node.create_subscription(kind, topic, seen.append, 10)
    deadline = time.monotonic() + TIMEOUT
    while not (seen and wanted(seen[-1])):
        assert time.monotonic() < deadline, f"the last message on {topic}: {seen[-1:]}"
        rclpy.spin_once(node, executor=executor, timeout_sec=0.1)
    return seen[-1]


@pytest.mark.parametrize(
    ("name", "own"),
    [("robot", set()), ("sim", {"armed", "course"}), ("replay", {"bag"}), ("nav2_advisor", set())],
)
def test_arguments(name, own):
    module = runpy.run_path(str(share_folder() / "launch" / f"{name}.launch.py"))
    arguments = module["generate_launch_description"]().get_launch_arguments()
    assert {argument.name for argument in arguments} == COMMON | own


def test_a_missing_robot_file_starts_nothing():
    line = command("robot", params_file="absent.yaml")
    result = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert result.returncode != 0
    assert "no file 'absent.yaml'" in result.stdout + result.stderr
    assert "process started" not in result.stdout


def test_a_robot_is_only_observed(node):
    with launched("robot", node, params_file=str(ROBOT_FILE)):
        status = await_message(node, messages.Status, "ferro_learn/status", lambda s: s.ticks > 20)
    assert status.mode == "shadow"


def test_the_simulated_robot_drives(node):
    # A busy machine must not stop the robot: this test is not about timing.
    robot_file = write_robot_file({"safety.watchdog_timeout": 5.0, "safety.sensor_timeout": 2.0})
    with launched("sim", node, params_file=robot_file):
        await_message(node, Odometry, "truth/odom", lambda o: abs(o.pose.pose.position.x) > 0.5)
        status = await_message(node, messages.Status, "ferro_learn/status", lambda _: True)
    assert status.mode == "active"


def test_the_nodes_brake_and_end_when_launch_is_terminated(node):
    """`launch` passes no signal on then, and its pipes close."""
    psutil = pytest.importorskip("psutil")
    robot_file = write_robot_file({"safety.watchdog_timeout": 5.0, "safety.sensor_timeout": 2.0})
    commands = Inbox(node, Float64MultiArray, "effort_controller/commands", 10)
    poses = Inbox(node, Odometry, "truth/odom", 1)
    line = command("sim", namespace=node.get_namespace(), params_file=robot_file)
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        try:
            await_message(node, Odometry, "truth/odom", lambda o: o.twist.twist.linear.x > 0.8)
            nodes = psutil.Process(process.pid).children()
        finally:
            process.terminate()
    _, alive = psutil.wait_procs(nodes, TIMEOUT)
    assert (len(nodes), alive) == (4, [])
    assert not any(commands.take()[-1].data)
    assert abs(poses.take()[-1].twist.twist.linear.x) < 0.03


def test_behind_nav2s_controller_it_stands_before_the_collision_monitor(node):
    robot_file = write_robot_file({"command.interface": "twist", "command.topic": "cmd_vel"})
    with launched("nav2_behind_controller", node, params_file=robot_file):
        await_message(node, messages.Status, "ferro_learn/status", lambda s: s.ticks > 20)
        sent = node.get_publisher_names_and_types_by_node("control", node.get_namespace())
        subscribed = node.get_subscriber_names_and_types_by_node("control", node.get_namespace())
    sent, subscribed = (
        {name.rpartition("/")[2] for name, _ in each} for each in (sent, subscribed)
    )
    assert {name for name in sent if "cmd_vel" in name} == {"cmd_vel_corrected"}
    assert {"cmd_vel_smoothed", "cmd_vel"} < subscribed


def test_a_replay_follows_the_bag_and_cannot_command(node):
    settings, speed = load_settings(ROBOT_FILE), 0.5
    wheels = [speed / settings.robot.wheel_radius] * 4
    with BagWriter("2024", settings) as bag:  # A name that YAML would take for a number.
        for now in (100 + tick / 100 for tick in range(2000)):
            bag.write(Joints(time=now, names=settings.robot.wheel_names, velocity=wheels))
            bag.write(Imu(time=now, gyro=(0.0, 0.0, 0.0), accel=(0.0, 0.0, 9.81)))
    robot_file = write_robot_file({"topics.pose": ""})

    with launched("replay", node, params_file=robot_file, bag="2024"):
        odom = await_message(
            node, Odometry, "ferro_learn/odom", lambda o: o.pose.pose.position.x > 0.5
        )
        assert node.count_publishers(settings.command.topic) == 0
    assert odom.twist.twist.linear.x == pytest.approx(speed, rel=0.1)
