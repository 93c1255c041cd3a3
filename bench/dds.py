"""The nodes over DDS on loopback: start-up, rate, latency, memory and the watchdog's reaction.

Run on an idle Linux machine: python bench/dds.py [--seconds 20] [--trials 10]
All settings are the defaults. Times between messages come from the middleware's own stamps.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.nodes.group import start_node
from ferro_learn_ros.nodes.guest import guest_node
from ferro_learn_ros.nodes.inbox import Inbox
from ferro_learn_ros.nodes.interfaces import Status
from ferro_learn_ros.nodes.loopback import loopback_environment, private_namespace
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import DEMO_ROBOT

SETTINGS = DEMO_ROBOT.settings()
ECHO = """
import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
rclpy.init()
node = rclpy.create_node("echo")
out = node.create_publisher(Float64MultiArray, "echo", 1)
def reply(message): out.publish(Float64MultiArray(data=message.velocity))
node.create_subscription(JointState, "joint_states", reply, qos_profile_sensor_data)
rclpy.spin(node)
"""


class Tape(Inbox):
    """Keeps a topic's messages with their times of sending and of receipt."""

    def __init__(self, node: Any, kind: Any, topic: str) -> None:
        super().__init__(node, kind, topic, 1000)
        self.entries: list[tuple[float, float, Any]] = []

    def poll(self) -> None:
        for message, info in self._take():
            sent, received = info["source_timestamp"], info["received_timestamp"]
            self.entries.append((sent * 1e-9, received * 1e-9, message))

    def since(self, start: float) -> list[tuple[float, float, Any]]:
        return [entry for entry in self.entries if entry[0] >= start]


class Bench:
    """Drives the simulated robot in a circle, on nodes that it starts and ends."""

    def __init__(self, node: Any, folder: Path) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        (folder / "robot.yaml").write_text(dump_settings(SETTINGS))
        self._remap = ["-r", f"__ns:={node.get_namespace()}"]
        self._arguments = ["--params-file", str(folder / "robot.yaml"), *self._remap]
        self._log = folder / "nodes.log"
        self._twist = node.create_publisher(TwistStamped, "ferro_learn/cmd_vel", 1)
        self.joints = Tape(node, JointState, SETTINGS.topics.joint_states)
        self.commands = Tape(node, Float64MultiArray, SETTINGS.command.topic)
        self.echoes = Tape(node, Float64MultiArray, "echo")
        self.statuses = Tape(node, Status, "ferro_learn/status")

    def start(self, name: str) -> None:
        with self._log.open("a") as log:
            arguments = [*self._arguments, "-p", "armed:=true", "-p", "course:=none"]
            self.processes[name] = start_node(name, arguments, log)

    def end(self, name: str) -> None:
        process = self.processes.pop(name)
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait()

    def until(self, condition: Callable[[], object]) -> None:
        deadline, wish = time.monotonic() + 300, TwistStamped()
        wish.twist.linear.x, wish.twist.angular.z = 1.0, 0.3
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self._log.read_text()[-2000:])
            time.sleep(0.05)
            self._twist.publish(wish)
            for tape in (self.joints, self.commands, self.echoes, self.statuses):
                tape.poll()

    def wait(self, seconds: float) -> None:
        end = time.time() + seconds
        while time.time() < end:
            step = min(end, time.time() + 1)
            self.until(lambda step=step: time.time() >= step)

    def start_control(self) -> float:
        """Get the robot under way. Return the seconds from starting `control` to its status."""
        started = time.time()
        self.start("control")
        self.until(lambda: self.statuses.since(started))
        ready = self.statuses.since(started)[0][1] - started

        def under_way() -> bool:
            status, joints = self.statuses.entries[-1][2], self.joints.entries
            if status.mode == "stopped":
                raise RuntimeError(f"control stopped ({status.reason}); is the machine idle?")
            speed = np.mean(joints[-1][2].velocity) * SETTINGS.robot.wheel_radius if joints else 0
            return status.mode == "active" and speed > 0.7

        self.until(under_way)
        return ready

    def latency(self, replies: Tape, start: float) -> dict[str, float]:
        """From sending the newest joint state that a reply can have used, to receiving it."""
        sent = np.array([entry[0] for entry in self.joints.entries])
        replied, received = np.array([entry[:2] for entry in replies.since(start)]).T
        return spread(1e3 * (received - sent[np.searchsorted(sent, replied) - 1]))

    def steady(self, seconds: float) -> dict[str, Any]:
        start = time.time()
        self.wait(seconds)
        statuses = [status for *_, status in self.statuses.since(start)]
        if any(status.mode == "stopped" for status in statuses):
            raise RuntimeError(f"control stopped ({statuses[-1].reason}); is the machine idle?")
        gaps = np.diff([received for _, received, _ in self.commands.since(start)])
        lines = Path(f"/proc/{self.processes['control'].pid}/status").read_text().splitlines()
        peak_kib = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
        return {
            "rate_hz": round(1 / gaps.mean(), 2),
            "late_percent": round(100 * np.mean(gaps > 1.5 / SETTINGS.control.rate), 3),
            "tick_cpu_ms": spread([1e3 * t for status in statuses for t in status.tick_times]),
            "latency_ms": self.latency(self.commands, start),
            "control_peak_memory_mb": round(peak_kib * 1024 / 1e6),
        }

    def echo(self, seconds: float) -> dict[str, float]:
        command = [sys.executable, "-c", ECHO, "--ros-args", *self._remap]
        self.processes["echo"] = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.until(lambda: len(self.echoes.entries) > 50)
        start = time.time()
        self.wait(seconds)
        self.end("echo")
        return self.latency(self.echoes, start)

    def fault(self, how: signal.Signals) -> float:
        """Return the ms from signalling `control` to receiving the first braking command."""
        control = self.processes["control"]
        signalled = time.time()
        control.send_signal(how)
        os.waitid(os.P_PID, control.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        silenced = time.time()  # Whatever is sent from now on is the watchdog's.
        self.until(lambda: self.commands.since(silenced))
        self.until(lambda: time.time() - self.commands.entries[-1][1] > 0.3)
        commands = self.commands.since(silenced)
        braking = [received for _, received, command in commands if sum(command.data) < 0]
        if not braking or any(commands[-1][2].data):
            raise RuntimeError(f"no braking, or no zero after it:\n{self._log.read_text()[-2000:]}")
        control.kill()
        self.end("control")
        return 1e3 * (braking[0] - signalled)


def spread(values: Any) -> dict[str, float]:
    """Return the median, the 99th percentile and the maximum."""
    shares = {"median": 50, "p99": 99, "max": 100}
    return {name: round(float(np.percentile(values, share)), 3) for name, share in shares.items()}


def measure(bench: Bench, seconds: float, trials: int) -> dict[str, Any]:
    """Each trial of the watchdog kills `control`, or else freezes it, in turn."""
    for name in ("watchdog", "adapt", "sim"):
        bench.start(name)
    bench.wait(4.0)
    ready = [bench.start_control()]
    result = bench.steady(seconds)
    bench.end("control")
    result["echo_latency_ms"] = bench.echo(seconds / 2)
    reactions: dict[str, list[float]] = {}
    for trial in range(trials):
        ready.append(bench.start_control())
        how = (signal.SIGKILL, signal.SIGSTOP)[trial % 2]
        reactions.setdefault(how.name, []).append(bench.fault(how))
    result["ready_s"] = spread(ready)
    for name, times in reactions.items():
        within = f"{sum(ms <= 100 for ms in times)} of {len(times)}"
        result[f"watchdog_{name}_ms"] = {**spread(times), "within_100": within}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20.0, help="of steady driving")
    parser.add_argument("--trials", type=int, default=10, help="of the watchdog")
    arguments = parser.parse_args()
    Loop(SETTINGS)  # Warms the solver's cache.
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(loopback_environment(), ROS_HOME=folder)
        with guest_node("bench", private_namespace()) as node:
            bench = Bench(node, Path(folder))
            try:
                print(json.dumps(measure(bench, arguments.seconds, arguments.trials), indent=2))
            finally:
                for name in reversed(list(bench.processes)):
                    bench.end(name)


if __name__ == "__main__":
    main()
