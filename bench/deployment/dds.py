"""The nodes over DDS on loopback: start-up, rate, latency, memory and the watchdog's reaction.

Run on an idle Linux machine:
python -m bench.deployment.dds [--cases ...] [--seconds 20] [--trials 10]
The soak is --cases steady --seconds 1800. The cases of load need real-time priority to be allowed.
For the cost beside another version, name its checkout, with its messages built, in --peer.
All settings are the defaults. Times between messages come from the middleware's own stamps.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import yaml
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray
from std_srvs.srv import SetBool

from bench.trials import print_table, tally
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.bringup.loopback import loopback_environment, private_namespace
from ferro_learn_ros.nodes.bringup.node_table import ROBOT
from ferro_learn_ros.nodes.bringup.process_group import start_node
from ferro_learn_ros.nodes.common.interfaces import Parameters, Status
from ferro_learn_ros.nodes.common.message_types import installed_type
from ferro_learn_ros.nodes.common.priority import SIMULATOR, drop_priority, raise_priority
from ferro_learn_ros.nodes.common.subscriptions import Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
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
FLOOD = """
from dataclasses import replace
from ferro_learn_ros.nodes import sim
publish = sim.SensorPublisher.publish
def flood(feed, now, readings):
    ages = [k / 1000 for k in range(9, -1, -1)]
    publish(feed, now, [replace(each, time=each.time - age) for age in ages for each in readings])
sim.SensorPublisher.publish = flood
sim.main()
"""
SLOPE = """
from ferro_learn_ros.nodes import sim
from ferro_learn_ros.sim import Hold, Scene, Sensors, Simulation
sim.Scene = lambda: Scene(slope={slope}, events=(Hold(0.0, 4.0),))  # Until it is active.
sim.Simulation = lambda *given, **named: Simulation(*given, Sensors(joint_rate={rate}), **named)
sim.main()
"""
UNPRIVILEGED = """
from ferro_learn_ros.nodes import {name}
{name}.priority.raise_priority = lambda _: {name}.priority.NORMAL
{name}.main()
"""
TIMEOUT = 90.0  # s
SETTLING = 0.1  # The share of a steady run after which memory and parameters should stand still.


class Tape(Inbox):
    """Keeps what `read` makes of a topic's messages, after their times of sending and receipt."""

    def __init__(self, node: Any, kind: Any, topic: str, read: Callable[[Any], Any]) -> None:
        super().__init__(node, kind, topic, 1000)
        self.entries: list[tuple[float, float, Any]] = []
        self._convert = read

    def poll(self) -> None:
        for message, info in self._take():
            sent, received = info["source_timestamp"], info["received_timestamp"]
            self.entries.append((sent * 1e-9, received * 1e-9, self._convert(message)))

    def since(self, start: float) -> list[tuple[float, float, Any]]:
        return [entry for entry in self.entries if entry[0] >= start]

    @property
    def last(self) -> Any:
        return self.entries[-1][2]


class Bench:
    """Drives the simulated robot in a circle, on nodes that it starts and ends."""

    def __init__(self, node: Any, folder: Path) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        stated = SETTINGS.model_dump(mode="json", exclude_defaults=True)  # A peer reads it too.
        (folder / "robot.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": stated}}))
        self._arguments = ["--params-file", str(folder / "robot.yaml"), "-p", "course:=none"]
        self._arguments += ["-r", f"__ns:={node.get_namespace()}"]
        self.yaw_rate = 0.3
        self.log = folder / "nodes.log"
        self._twist = node.create_publisher(TwistStamped, "ferro_learn/cmd_vel", 1)
        self._button = node.create_publisher(Bool, "ferro_learn/emergency_stop", 1)
        self._arm = node.create_client(SetBool, "ferro_learn/arm")
        radius = SETTINGS.robot.wheel_radius
        self.speeds = Tape(
            node,
            JointState,
            SETTINGS.topics.joint_states,
            lambda m: radius * sum(m.velocity) / len(m.velocity),
        )
        self.commands = Tape(node, Float64MultiArray, SETTINGS.command.topic, lambda m: m.data)
        self.truth = Tape(node, Odometry, "truth/odom", lambda m: m)
        self.echoes = Tape(node, Float64MultiArray, "echo", lambda _: None)
        self.statuses = Tape(node, Status, "ferro_learn/status", lambda m: m)
        self.applied = Tape(
            node,
            Parameters,
            "ferro_learn/parameters",
            lambda m: {each.name: each.applied for each in m.parameters},
        )

    def start(self, *names: str, script: str = "", options: Sequence[str] = ()) -> None:
        arguments = [*self._arguments, *options]
        with self.log.open("a") as log:
            for name in names:
                command = [sys.executable, "-c", script, "--ros-args", *arguments]
                self.processes[name] = (
                    subprocess.Popen(command, stderr=log)
                    if script
                    else start_node(name, arguments, log)
                )

    def end(self, *names: str) -> None:
        for name in names:
            process = self.processes.pop(name)
            process.terminate()
            process.send_signal(signal.SIGCONT)
            process.wait()

    def until(self, condition: Callable[[], object]) -> None:
        deadline, request = time.monotonic() + TIMEOUT, TwistStamped()
        request.twist.linear.x, request.twist.angular.z = 1.0, self.yaw_rate
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self._trouble())
            time.sleep(0.05)
            self._twist.publish(request)
            for tape in vars(self).values():
                if isinstance(tape, Tape):
                    tape.poll()

    def _trouble(self) -> str:
        lines = self.log.read_text().splitlines()
        return "\n".join([line for line in lines if not line.endswith("Armed.")][-20:])

    def wait(self, seconds: float) -> None:
        end = time.time() + seconds
        while time.time() < end:
            step = min(end, time.time() + 1)
            self.until(lambda step=step: time.time() >= step)

    def start_control(self) -> dict[str, float]:
        """Return the seconds from starting `control` to its first tick, and until we hear it.

        Fast DDS may take up to 3 s to find a new process.
        """
        started = time.time()
        self.start("control")
        self.until(lambda: self.statuses.since(started))
        sent, received, status = self.statuses.since(started)[0]
        moments = {"first_tick": sent - (status.ticks - 1) / status.rate, "heard": received}
        return {name: round(moment - started, 2) for name, moment in moments.items()}

    def arm(self) -> object:
        return self._arm.call_async(SetBool.Request(data=True))

    def drive(self, least_torque: float = 0.0) -> None:
        """Arm, and return once the robot is under way and under torque."""
        started = time.time()

        def under_way() -> bool:
            statuses = self.statuses.since(started)
            if statuses and statuses[-1][2].mode in ("active", "degraded"):
                heard = self.speeds.entries and self.commands.entries
                return (
                    bool(heard)
                    and self.speeds.last > 0.7
                    and sum(self.commands.last) > least_torque
                )
            self.arm()
            return False

        self.until(under_way)

    def latency(self, replies: Tape, start: float) -> dict[str, float]:
        """From sending the newest joint state that a reply can have used, to receiving it."""
        sent = np.array([entry[0] for entry in self.speeds.entries])
        replied, received = np.array([entry[:2] for entry in replies.since(start)]).T
        return spread(1e3 * (received - sent[np.searchsorted(sent, replied) - 1]))

    def memory(self, field: str) -> dict[str, float]:
        """Return each process's MB."""
        sizes = {}
        for name, process in self.processes.items():
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            kib = next(int(line.split()[1]) for line in lines if line.startswith(field))
            sizes[name] = round(kib * 1024 / 1e6, 1)
        return sizes

    def memory_together(self, names: Sequence[str]) -> float:
        """Return the MB that they take from the computer, which holds each library only once."""
        own, files = 0, Counter()
        for name in names:
            text = Path(f"/proc/{self.processes[name].pid}/smaps").read_text()
            pattern = r"^\S+ \S+ (\S+ \S+ \d+) .*?^Rss: +(\d+).*?^Anonymous: +(\d+)"
            for place, resident, anonymous in re.findall(pattern, text, re.MULTILINE | re.DOTALL):
                own += int(anonymous)
                files[place] = max(files[place], int(resident) - int(anonymous))
        return round((own + files.total()) * 1024 / 1e6, 1)

    def cpu(self, name: str) -> float:
        """Return the seconds that all the threads of a process have run."""
        threads = Path(f"/proc/{self.processes[name].pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) * 1e-9

    def timing(self, start: float) -> dict[str, Any]:
        statuses = [status for *_, status in self.statuses.since(start)]
        gaps = np.diff([received for _, received, _ in self.commands.since(start)])
        said = {"statuses": Counter(f"{status.mode}: {status.reason}" for status in statuses)}
        if not len(gaps):  # It had stopped already.
            return said
        return said | {
            "rate_hz": round(1 / gaps.mean(), 2),
            "late_percent": round(100 * np.mean(gaps > 1.5 / SETTINGS.control.rate), 3),
            "tick_cpu_ms": spread([1e3 * t for status in statuses for t in status.tick_times]),
            "latency_ms": self.latency(self.commands, start),
        }

    def first_braking(self, since: float) -> float:
        """Wait for the end of a stop, and return when its first braking command was received."""
        self.until(lambda: self.commands.since(since))
        self.until(lambda: time.time() - self.commands.entries[-1][1] > 0.3)
        braking = [received for _, received, data in self.commands.since(since) if sum(data) < 0]
        if not braking or any(self.commands.last) or abs(self.speeds.last) > 0.05:
            speeds = [round(speed, 2) for *_, speed in self.speeds.since(since)[::5]]
            torques = [round(sum(data), 1) for *_, data in self.commands.since(since)[::5]]
            print(f"No braking to rest, or no zero: {speeds=}, {torques=}\n{self._trouble()}")
            return math.inf
        return braking[0]

    def stressed(self, start: float, seconds: float) -> dict[str, Any]:
        """Drive on, and then press the emergency stop. A backlog would put the braking off."""
        self.wait(seconds)
        result = self.timing(start)
        if self.statuses.last.mode != "stopped":
            pressed = time.time()
            self._button.publish(Bool(data=True))
            result["emergency_stop_ms"] = round(1e3 * (self.first_braking(pressed) - pressed), 1)
        self.until(lambda: abs(self.speeds.last) < 0.05 and not any(self.commands.last))
        return result


def spread(values: Any) -> dict[str, float]:
    """Return the median, the 99th percentile and the maximum."""
    shares = {"median": 50, "p99": 99, "max": 100}
    return {name: round(float(np.percentile(values, share)), 3) for name, share in shares.items()}


def steady(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    bench.start("watchdog", "adapt_and_monitor", "sim")
    bench.wait(4.0)
    ready = bench.start_control()
    bench.drive()
    start = time.time()
    bench.wait(SETTLING * args.seconds)
    memory, before = bench.memory("VmRSS"), bench.applied.last
    bench.wait((1 - SETTLING) * args.seconds)
    after = bench.applied.last
    return bench.timing(start) | {
        "ready_s": ready,
        "control_peak_memory_mb": bench.memory("VmHWM")["control"],
        "memory_mb": {
            name: f"{memory[name]} -> {mb}" for name, mb in bench.memory("VmRSS").items()
        },
        "applied": {n: f"{before[n]:.4g} -> {v:.4g}" for n, v in after.items() if np.isfinite(v)},
    }


def cost(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """Measure the four nodes of a robot, and then those of `--peer` on the same simulator.

    They publish TF if `tf2_msgs` is installed.
    """
    with_tf = bool(installed_type(TF_TYPE))
    versions = {"this": ([node.name for node in ROBOT], {})}
    if args.peer:
        versions["peer"] = ["watchdog", "control", "adapt", "monitor"], {"PYTHONPATH": args.peer}
    result: dict[str, Any] = {"with_tf": with_tf}
    bench.start("sim")
    for version, (names, variables) in versions.items():
        with patch.dict(os.environ, variables):
            bench.start(*names, options=["-p", f"frames.publish_tf:={with_tf}"])
        bench.drive()
        bench.wait(2.0)
        start, before = time.time(), {name: bench.cpu(name) for name in names}
        bench.wait(args.seconds)
        busy = {name: (bench.cpu(name) - before[name]) / (time.time() - start) for name in names}
        figures = {
            "percent_of_a_core": {name: 100 * share for name, share in busy.items()},
            "resident_mb": bench.memory("VmRSS"),
        }
        for figure, values in figures.items():
            own = {"all": sum(map(values.get, names))} | {name: values[name] for name in names}
            result[f"{version}:_{figure}"] = {name: round(each, 1) for name, each in own.items()}
        result[f"{version}:_mb_with_each_library_once"] = bench.memory_together(names)
        result |= {f"{version}:_{name}": each for name, each in bench.timing(start).items()}
        bench.end(*dict.fromkeys(["control", *names]))
    return result


def echo(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """Time a node that does nothing but reply. The simulator waits for a `control`."""
    bench.start("sim")
    bench.start_control()
    bench.until(lambda: bench.speeds.entries)
    bench.end("control")
    bench.start("echo", script=ECHO)
    bench.until(lambda: len(bench.echoes.entries) > 50)
    start = time.time()
    bench.wait(args.seconds / 2)
    return {"latency_ms": bench.latency(bench.echoes, start)}


def faults(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """Freeze and kill `control` in turn, and time the watchdog's first braking command."""
    bench.start("watchdog", "sim")
    reactions: dict[str, list[float]] = {}
    for trial in range(args.trials):
        if "control" not in bench.processes:
            bench.start_control()
        bench.drive()
        control, how = bench.processes["control"], (signal.SIGSTOP, signal.SIGKILL)[trial % 2]
        signalled = time.time()
        control.send_signal(how)
        os.waitid(os.P_PID, control.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        silenced = time.time()  # Whatever is sent from now on is the watchdog's.
        reactions.setdefault(how.name, []).append(1e3 * (bench.first_braking(silenced) - signalled))
        control.send_signal(signal.SIGCONT)
        if how == signal.SIGKILL:
            bench.end("control")
    return {
        f"{name}_ms": {**spread(times), "within_100": tally(ms <= 100 for ms in times)}
        for name, times in reactions.items()
    }


def slope(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """On a descent of 10°, freeze `control`, thaw and arm it, end it, and end the watchdog."""
    bench.yaw_rate, result = 0.0, {}
    bench.start("watchdog")
    bench.start_control()
    bench.until(lambda: bench.arm() and bench.statuses.last.armed)
    bench.start("sim", script=SLOPE.format(slope=-math.radians(10), rate=args.joint_rate))

    def held() -> dict[str, float]:
        start = time.time()
        bench.wait(8.0)
        poses = [pose for *_, pose in bench.truth.since(start)]
        treads = [speed for *_, speed in bench.speeds.since(start + 4.0)]
        xs = [pose.pose.pose.position.x for pose in poses]
        return {
            "fastest_m/s": round(max(abs(pose.twist.twist.linear.x) for pose in poses), 2),
            "stopped_in_m": round(xs[-1] - xs[0], 2),
            # The simulator's tyres creep downhill even when they are locked.
            "last_4_s_on_the_wheels_mm": round(4e3 * np.mean(treads), 1),
        }

    bench.drive(least_torque=-math.inf)
    bench.wait(3.0)
    bench.processes["control"].send_signal(signal.SIGSTOP)
    result["control_frozen"] = held()
    bench.processes["control"].send_signal(signal.SIGCONT)
    result["control_thawed"] = held()
    bench.drive(least_torque=-math.inf)
    bench.wait(3.0)
    bench.processes["control"].terminate()
    result["control_ended"] = held()
    bench.end("watchdog")
    bench.wait(0.2)
    said = "that hold ends now" in bench.log.read_text()
    return result | {"last_command": list(bench.commands.last), "log_says_the_hold_ends": said}


def load(bench: Bench, args: argparse.Namespace, *, privileged: bool = True) -> dict[str, Any]:
    """Drive among `--busy` processes that never sleep. The robot itself is not slowed by them."""
    for name in ("watchdog", "control"):
        bench.start(name, script="" if privileged else UNPRIVILEGED.format(name=name))
    bench.start("adapt_and_monitor", "sim")
    bench.drive()
    raise_priority(SIMULATOR)  # The navigator's velocities must not go stale.
    bench.wait(2.0)
    start = time.time()
    bench.start(*(f"busy{number}" for number in range(args.busy)), script="while True: pass")
    bench.wait(args.seconds)
    twists = [pose.twist.twist for *_, pose in bench.truth.since(start)]
    return {
        "armed_throughout": all(status.armed for *_, status in bench.statuses.since(start)),
        "speed_error_m/s": spread([abs(twist.linear.x - 1.0) for twist in twists]),
        "yaw_rate_error_rad/s": spread([abs(twist.angular.z - bench.yaw_rate) for twist in twists]),
    } | bench.stressed(start, 0.0)


def load_unprivileged(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """The same, where the nodes may not raise their priority."""
    return load(bench, args, privileged=False)


def flood(bench: Bench, args: argparse.Namespace) -> dict[str, Any]:
    """Send ten readings, each with a stamp of its own, for every one."""
    bench.start("watchdog", "adapt_and_monitor")
    bench.start("sim", script=FLOOD)
    bench.start_control()
    bench.drive()
    return bench.stressed(time.time(), args.seconds)


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {each}" for key, each in value.items())
    return str(value)


def main() -> None:
    cases = {
        case.__name__: case
        for case in (steady, cost, echo, faults, slope, load, load_unprivileged, flood)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seconds", type=float, default=20.0, help="of driving")
    parser.add_argument("--peer", help="another version's checkout, for the case `cost`")
    parser.add_argument("--trials", type=int, default=10, help="of the watchdog")
    parser.add_argument("--busy", type=int, default=6, help="processes, under load")
    parser.add_argument("--joint-rate", type=float, default=100.0, help="Hz, on the slope")
    args = parser.parse_args()
    Loop(SETTINGS)  # Warms the solver's cache.
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(loopback_environment(), ROS_HOME=folder)
        for name in args.cases:
            with temporary_node("bench", private_namespace()) as node:
                bench = Bench(node, Path(folder))
                try:
                    result = cases[name](bench, args) | {
                        "load_average": round(os.getloadavg()[0], 1)
                    }
                finally:
                    drop_priority()
                    bench.end(*reversed(bench.processes))
            rows = [[key.replace("_", " "), _cell(value)] for key, value in result.items()]
            print_table(f"The case `{name}`:", ["Figure", "Value"], rows)


if __name__ == "__main__":
    main()
