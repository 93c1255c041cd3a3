"""Real nodes around a MuJoCo robot, and a user's view of them over DDS."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: pip install '.[ros]'")
pytest.importorskip("ferro_learn_ros.msg", reason="the package's messages are not built")

from geometry_msgs.msg import TwistStamped
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import SetBool

from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.msg import Status
from ferro_learn_ros.nodes.bringup.process_group import node_environment
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.subscriptions import Inbox

PATIENCE = 90.0  # s; only a failing test waits this long
NICENESS = -10
SPEED = 1.0  # m/s
COASTING = 0.5  # m/s² by which its joints' friction alone slows the demo robot, at most
# Generous, so that a busy machine is not taken for a fault. The benchmarks measure the defaults.
TIMEOUTS = {"safety.watchdog_timeout": 0.6, "safety.sensor_timeout": 1.0}


class Rig:
    def __init__(self, node, settings, folder):
        self.node, self.settings = node, settings
        self.robot_file, self.log_file = folder / "robot.yaml", folder / "nodes.log"
        self.robot_file.write_text(dump_settings(settings))
        self.processes = {}
        self.seen = defaultdict(list)
        self.speed_request = None
        self._inboxes, self._clients = {}, {}
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._twist = node.create_publisher(TwistStamped, "ferro_learn/cmd_vel", 1)
        self.commands = self.listen(command_type(settings), settings.command.topic)
        self.statuses = self.listen(Status, "ferro_learn/status")
        self.truth = self.listen(Odometry, "truth/odom")

    def start(self, name, *parameters, script=None):
        arguments = ["--params-file", str(self.robot_file)]
        arguments += ["-r", f"__ns:={self.node.get_namespace()}"]
        for parameter in parameters:
            arguments += ["-p", parameter]
        program = ["-c", script] if script else ["-m", f"ferro_learn_ros.nodes.{name}"]
        self.spawn(name, *program, "--ros-args", *arguments)

    def spawn(self, name, *arguments):
        """Start Python ahead of the machine's other work.

        The robot moves in real time, so a controller that is starved does lose hold of it. Linux
        shares the processors between sessions first, and then by priority.
        """
        with self.log_file.open("a") as log:
            self.processes[name] = process = subprocess.Popen(
                [sys.executable, *arguments],
                env=node_environment(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, process.pid, NICENESS)
        return process

    def alive(self, name):
        return name in self.processes and self.processes[name].poll() is None

    def end(self, name, how=signal.SIGTERM):
        self.processes[name].send_signal(how)
        self.until(lambda: not self.alive(name), f"{name} to end")
        return self.processes[name].returncode

    def close(self):
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self.processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
            process.wait()
        self._executor.shutdown()

    def listen(self, kind, topic, qos=1000):
        if topic not in self._inboxes:
            self._inboxes[topic] = Inbox(self.node, kind, topic, qos)
        return self.seen[topic]

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while True:
            for topic, inbox in self._inboxes.items():
                self.seen[topic] += inbox.take()
            if result := condition():
                return result
            log = self.log_file.read_text()[-3000:] if self.log_file.exists() else ""
            assert time.monotonic() < deadline, f"Gave up waiting for {what}.\n{log}"
            if self.speed_request is not None:
                message = TwistStamped()  # Its stamp is zero, so its arrival stands in.
                message.twist.linear.x = self.speed_request
                self._twist.publish(message)
            self._executor.spin_once(timeout_sec=0.02)

    def more(self, messages, count=1):
        """Wait for `count` new messages, and return the last."""
        self.until(lambda: True, "the inboxes")
        target = len(messages) + count
        self.until(lambda: len(messages) >= target, f"{count} more messages")
        return messages[-1]

    def call(self, kind, name, **fields):
        """Call a service, again if the reply is lost because discovery was still under way."""
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
        client, futures = self._clients[name], []

        def answered():
            if client.service_is_ready() and (not futures or time.monotonic() > futures[-1][0]):
                futures.append((time.monotonic() + 5, client.call_async(kind.Request(**fields))))
            return next((future for _, future in futures if future.done()), None)

        return self.until(answered, name).result()

    def arm(self, value=True):
        return self.call(SetBool, "ferro_learn/arm", data=value)

    def transition(self, label, node="control"):
        transition = ChangeState.Request().transition
        transition.label = label
        return self.call(ChangeState, f"{node}/change_state", transition=transition).success

    def mode(self, mode):
        self.until(lambda: self.more(self.statuses).mode == mode, f"mode {mode}")
        return self.statuses[-1]

    def speed(self):
        if len(self.truth) < 6:
            return 0.0
        times, travel = travelled(self.truth[-6:])
        return travel[-1] / max(times[-1] - times[0], 0.01)

    def cruise(self):
        """Return once the robot has held its speed for half a second, and forget the way there."""

        def steady():
            times, travel = travelled(self.truth[-200:])
            if not len(times) or times[-1] - times[0] < 0.5:
                return False
            speeds = np.diff(np.interp(times[-1] - np.linspace(0.5, 0, 6), times, travel)) / 0.1
            driven = self.statuses and self.statuses[-1].mode == "active"  # and not coasting
            return driven and np.abs(speeds - SPEED).max() < 0.1 * SPEED

        self.speed_request = SPEED
        self.truth.clear()
        self.until(steady, "the robot to cruise")
        self.commands.clear()
        del self.truth[:-6]

    def drive(self):
        """Arm, and return once the robot is under way."""
        self.more(self.statuses)
        self.until(lambda: self.arm().success, "arming")
        self.cruise()

    def assert_resting(self):
        """The robot comes to rest, the commands end, and the last is zero."""

        def done():
            count = len(self.commands)
            self.more(self.truth, 30)
            resting = self.speed() < 0.03
            return resting and len(self.commands) == count

        self.until(done, "the robot to rest and the commands to end")
        self.speed_request = None
        assert list(self.commands[-1].data) == [0.0] * len(self.settings.command_joints)

    def assert_braked(self):
        """That, and torque stopped it."""
        self.assert_resting()
        # By the simulator's clock, so that a busy machine changes nothing.
        times, travel = travelled(self.truth)
        tenths = np.interp(np.arange(times[0], times[-1], 0.1), times, travel)
        assert -np.diff(tenths, 2).min() / 0.1**2 > 2 * COASTING, (np.diff(tenths) / 0.1).round(2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def travelled(truth):
    """The times of true poses, and the distance driven up to each."""
    times = [each.header.stamp.sec + 1e-9 * each.header.stamp.nanosec for each in truth]
    places = [complex(each.pose.pose.position.x, each.pose.pose.position.y) for each in truth]
    return np.array(times), np.cumsum(np.abs(np.diff(places, prepend=places[:1])))
