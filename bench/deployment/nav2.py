"""The three ways beside Nav2, and Nav2 alone, on the real nodes and Nav2's `controller_server`.

It needs a ROS 2 installation with Nav2, and runs in real time:
python -m bench.deployment.nav2 [--ways ...] [--routes 20] [--server PATH] [--lookahead 0.8]

A simulated base that takes velocity, with a payload, shuttles along S-bends of 6 m that cross a
patch of ice. As Nav2's behaviour tree would, the client sends what is left of a route each second.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from action_msgs.msg import GoalStatus
from ament_index_python import get_package_prefix
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav2_msgs.action import FollowPath
from nav_msgs.msg import Odometry
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import SetBool

from bench.trials import print_table, tally
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.nodes.bringup.loopback import loopback_environment, private_namespace
from ferro_learn_ros.nodes.bringup.process_group import start_node
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.subscriptions import Inbox
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.sim import BASES

LENGTH, TIMEOUT = 6.0, 40.0  # m, s
ICE = {"x": 4.5, "y": 0.0, "radius": 1.3}
SIMULATOR = """
from ferro_learn_ros.nodes import sim
from ferro_learn_ros.sim import Patch, Payload, Scene
sim.Scene = lambda: Scene(events=(Payload(0.0, 6.0),), patches=(Patch(**{ice}),))
sim.main()
"""
WAYS: dict[str, dict[str, Any]] = {
    "alone": {"command.listen_only": True},
    "advisor": {"command.listen_only": True},
    "behind": {},
    "follower": {"topics.costmap": "local_costmap/costmap"},
}


def nav2_parameters(way: str, args: argparse.Namespace) -> dict[str, Any]:
    """Regulated pure pursuit, at the speed that we are given too."""
    pursuit = {
        "plugin": "nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController",
        "desired_linear_vel": args.speed,
        "lookahead_dist": args.lookahead,
        "max_lookahead_dist": args.lookahead,
        "use_velocity_scaled_lookahead_dist": way in args.scaled,
        "lookahead_time": 1.0,
        "rotate_to_heading_angular_vel": 1.2,
        "regulated_linear_scaling_min_radius": args.min_radius,
        "min_approach_linear_velocity": 0.15,  # Beyond the base's dead band, as is the next.
        "max_angular_accel": 15.0,
    }
    server = {
        "odom_topic": "ferro_learn/odom" if way == "advisor" else "truth/odom",
        "speed_limit_topic": "unused" if way == "alone" else "ferro_learn/speed_limit",
        "controller_plugins": ["FollowPath"],
        "FollowPath": pursuit,
    }
    costmap = {"global_frame": "map", "rolling_window": True, "width": 4, "height": 4}
    costmap |= {"robot_radius": 0.25, "always_send_full_costmap": True, "publish_frequency": 5.0}
    costmap |= {
        "plugins": ["inflation"],
        "inflation": {"plugin": "nav2_costmap_2d::InflationLayer"},
    }
    return {
        "/**/controller_server": {"ros__parameters": server},
        "/**/local_costmap": {"ros__parameters": costmap},
    }


def route(number: int) -> np.ndarray:
    """Return points as x + iy, 5 cm apart or less. Odd routes lead back."""
    along = np.linspace(0, 1, 200)
    swing = np.random.default_rng(100 + number).uniform(0.5, 0.9) * (-1) ** (number // 2)
    points = LENGTH * along + 1j * swing * np.sin(2 * np.pi * along) * np.sin(np.pi * along)
    return points[:: -1 if number % 2 else 1]


class Navigator:
    """Plays the part of Nav2's lifecycle manager and behaviour tree."""

    def __init__(self, node: Any, action: str) -> None:
        self._node, self._executor = node, SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._client = ActionClient(node, FollowPath, action)
        self._truth, self.places = Inbox(node, Odometry, "truth/odom", 1000), list[complex]()

    def until(self, condition: Callable[[], object], seconds: float = TIMEOUT) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._executor.spin_once(timeout_sec=0.05)
            positions = (each.pose.pose.position for each in self._truth.take())
            self.places += [complex(each.x, each.y) for each in positions]
        return bool(condition())

    def call(self, kind: Any, name: str, **fields: Any) -> None:
        client = self._node.create_client(kind, name)
        self.until(client.service_is_ready)
        self.until(lambda: False, 0.5)
        future = client.call_async(kind.Request(**fields))
        if not (self.until(future.done) and future.result().success):
            raise RuntimeError(f"{name} failed: {future.result()}")

    def follow(self, points: np.ndarray) -> tuple[bool, float, np.ndarray]:
        """Return whether it succeeded, its seconds, and the places passed."""
        self.until(self._client.server_is_ready)
        started, first = time.monotonic(), len(self.places)
        while time.monotonic() - started < TIMEOUT:
            left = points[min(np.abs(points - self.places[-1]).argmin(), len(points) - 2) :]
            stamp, end = conversions.header(0.0, "map"), np.angle(points[-1] - points[-2])
            poses = [(stamp, (p.real, p.imag, end * (p == points[-1]))) for p in left]
            sent = self._client.send_goal_async(
                FollowPath.Goal(path=conversions.path(stamp, poses))
            )
            self.until(sent.done)
            result = sent.result().get_result_async()
            if self.until(result.done, 1.0):
                done = result.result().status == GoalStatus.STATUS_SUCCEEDED
                return done, time.monotonic() - started, np.array(self.places[first:])
        return False, TIMEOUT, np.array(self.places[first:])


def cross_track(places: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each place's distance from the line through the points."""
    steps, offsets = np.diff(points), places[:, None] - points[:-1]
    return np.abs(offsets - np.clip((offsets / steps).real, 0, 1) * steps).min(axis=1)


def run(way: str, args: argparse.Namespace, folder: Path) -> list[Any]:
    changes = {"topics.pose": "tf", "control.cruise_speed": args.speed, **WAYS[way]}
    changes |= {"safety.max_speed": 1.1 * args.speed, "control.acceleration": args.acceleration}
    changes |= {"control.xy_goal_tolerance": 0.25, "control.yaw_goal_tolerance": 0.25}  # Nav2's
    (folder / "robot.yaml").write_text(dump_settings(BASES[args.robot].settings(changes)))
    (folder / "nav2.yaml").write_text(yaml.safe_dump(nav2_parameters(way, args)))
    namespace = private_namespace()
    ours = ["--params-file", str(folder / "robot.yaml"), "-r", f"__ns:={namespace}"]
    ours += ["-p", "course:=none", "-p", "simulated:=true"]
    theirs = ["--params-file", str(folder / "nav2.yaml"), "-r", f"__ns:={namespace}"]
    theirs += ["-r", f"/tf:={namespace}/tf", "-r", f"/tf_static:={namespace}/tf_static"]
    theirs += ["-r", "cmd_vel:=ferro_learn/cmd_vel"] * (way == "behind")
    simulator = SIMULATOR.format(ice=ICE | {"friction": args.ice})
    with ExitStack() as stack:
        log = stack.enter_context((Path(args.logs or folder) / f"{way}.log").open("w"))
        processes = [start_node(name, ours, log) for name in ("control", "watchdog", "adapt")]
        others = [sys.executable, "-c", simulator], [args.server]
        processes += [
            subprocess.Popen([*program, "--ros-args", *arguments], stdout=log, stderr=log)
            for program, arguments in zip(others, (ours, theirs), strict=True)
        ]
        for process in reversed(processes):
            stack.callback(process.wait)
            stack.callback(process.terminate)
        action = "ferro_learn/follow_path" if way == "follower" else "follow_path"
        navigator = Navigator(stack.enter_context(temporary_node("navigator", namespace)), action)
        navigator.until(lambda: len(navigator.places) > 100, 120)
        for step in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE):
            navigator.call(
                ChangeState, "controller_server/change_state", transition=Transition(id=step)
            )
        if "command.listen_only" not in changes:
            navigator.call(SetBool, "ferro_learn/arm", data=True)
        navigator.until(lambda: False, 1.0)
        runs = [navigator.follow(route(number)) for number in range(args.routes)]
    errors = np.concatenate([cross_track(run[2], route(n)) for n, run in enumerate(runs)])
    places = np.concatenate([places for *_, places in runs])
    on_ice = np.abs(places - complex(ICE["x"], ICE["y"])) < ICE["radius"]
    # By distance, or standing still on the path would count in a robot's favour.
    travel = np.abs(np.diff(places, prepend=places[0]))
    rms = [np.sqrt(np.average(errors**2, weights=travel * part)) for part in (1, on_ice)]
    seconds = np.mean([seconds for _, seconds, _ in runs])
    centimetres = [f"{100 * value:.1f}" for value in (*rms, errors.max())]
    return [way, tally(done for done, *_ in runs), *centimetres, f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--routes", type=int, default=20)
    parser.add_argument("--robot", choices=BASES, default="twist_differential")
    parser.add_argument("--server", help="Nav2's controller_server; by default the installed one")
    parser.add_argument("--speed", type=float, default=1.2, help="m/s")
    parser.add_argument("--acceleration", type=float, default=1.0, help="m/s², as path follower")
    parser.add_argument("--ice", type=float, default=0.15, help="the patch's friction")
    parser.add_argument("--lookahead", type=float, default=0.8, help="m, of pure pursuit")
    parser.add_argument(
        "--scaled", nargs="*", default=["advisor"], help="ways whose lookahead grows with the speed"
    )
    parser.add_argument("--min-radius", type=float, default=1.3, help="m, below which that slows")
    parser.add_argument("--logs", help="a folder in which to keep the nodes' output")
    args = parser.parse_args()
    if not args.server:
        args.server = (
            f"{get_package_prefix('nav2_controller')}/lib/nav2_controller/controller_server"
        )
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(loopback_environment(), ROS_HOME=folder)
        rows = [run(way, args, Path(folder)) for way in args.ways]
    header = ["Way", "Routes done", "RMS error, cm", "On ice", "Worst", "Seconds a route"]
    print_table("Distance from the path:", header, rows)


if __name__ == "__main__":
    main()
