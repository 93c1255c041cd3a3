"""Real logs, as published, through init, check and fit; and what long or large logs cost.

python -m bench.real_logs.bags [bags] [quirks] [long] [large]
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from bench.cache import DATA
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import load_settings, settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter

LOGS = {
    "bags/turtlebot3_real": (0.179,),
    "bags/turtlebot3_parked.mcap": (None,),
    "bags/turtlebot3_gazebo": (0.160,),
    "bags/turtlebot3_ros1.bag": (0.288,),
    "bags/abitobot_gazebo": (None,),
    "bags/husky_odometry.bag": (None,),
    "optiodom/free_2354_1.csv": (0.2019, "--wheel-radius", 0.042),
    "kobuki": (0.24,),
    "f1tenth/ds3": (None, "--preset", "f1tenth"),
    "f1tenth/ds5": (None, "--preset", "f1tenth"),
    "borealtc/asphalt/04": (0.88, "--preset", "husky"),
    "warthog_drive.csv": (None, "--wheel-radius", 0.3),
}
"""Each log's effective separation in m, where it can be measured, and the options for `init`."""
BURGER = settings_from({"preset": "turtlebot3_burger"}, "bench")


def command(*arguments):
    """Run the command line. Return its status, its JSON, its CPU seconds and its peak MB."""
    code = "from ferro_learn_ros.cli.main import main; main()"
    process = subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    with process.stdout:
        result = json.load(process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, result, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def separation(result, measured=None):
    found = result["parameters"]["wheel_separation"]
    if not found["identified"]:
        return "not identified"
    off = f" ({found['value'] / measured - 1:+.1%})" if measured else ""
    return f"{found['value']:.4f} ± {1.96 * found['std']:.4f}{off}"


def warnings(result):
    return ", ".join(each["code"] for each in result["findings"] if each["severity"] != "info")


def bags(folder):
    print("| Log | Exit: init, check, fit | Separation, m | CPU s | Warnings from check |")
    print("|---|---|---|---|---|")
    for name, (measured, *options) in LOGS.items():
        bag, robot = DATA / name, folder / f"{name.replace('/', '_')}.yaml"
        runs = [command("init", bag, *options, "--out", robot)]
        runs += [command(each, bag, "--robot", robot) for each in ("check", "fit")]
        statuses, results, seconds, _ = zip(*runs, strict=True)
        cells = (", ".join(map(str, statuses)), separation(results[2], measured))
        print(f"| {name} | {' | '.join(cells)} | {sum(seconds):.1f} | {warnings(results[1])} |")


def quirks(folder):
    """Spoil the real TurtleBot's readings in each way, and see what `check` makes of them."""
    turned = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    cases = {
        "as recorded": (Imu, {}),
        "right side reversed": (Joints, dict.fromkeys(("position", "velocity"), np.diag([1, -1]))),
        "gyro in deg/s": (Imu, {"gyro": np.eye(3) * 180 / math.pi}),
        "acceleration in g": (Imu, {"accel": np.eye(3) / 9.81}),
        "IMU upside down": (Imu, dict.fromkeys(("gyro", "accel"), np.diag([1, -1, -1]))),
        "IMU turned by 90°": (Imu, dict.fromkeys(("gyro", "accel"), turned)),
    }
    (robot := folder / "burger.yaml").write_text("preset: turtlebot3_burger")
    log = open_log(DATA / "bags" / "turtlebot3_real", load_settings(robot))
    print("| turtlebot3_real | Separation, m | Warnings |\n|---|---|---|")
    for index, (name, (kind, maps)) in enumerate(cases.items()):
        with BagWriter(folder / f"quirk{index}", BURGER) as bag:
            for arrival, message in log:
                fields = maps if isinstance(message, kind) else {}
                changes = {key: matrix @ getattr(message, key) for key, matrix in fields.items()}
                bag.write(replace(message, **changes), arrival)
        _, result, *_ = command("check", folder / f"quirk{index}", "--robot", robot)
        print(f"| {name} | {separation(result)} | {warnings(result)} |")


def slalom(path, seconds, rate=50):
    with BagWriter(path, BURGER) as bag:
        for t in np.arange(0, seconds, 1 / rate):
            turn = math.sin(t)
            speeds = [0.2 - 0.09 * turn, 0.2 + 0.09 * turn]
            bag.write(Joints(1e9 + t, BURGER.robot.wheel_names, None, speeds))
            bag.write(Imu(1e9 + t, [0.0, 0.0, turn], [0.0, 0.2 * turn, 9.81]))
    return path


def long(folder):
    (robot := folder / "burger.yaml").write_text("preset: turtlebot3_burger")
    real, drafted = DATA / "bags" / "turtlebot3_real", folder / "real.yaml"
    command("init", real, "--out", drafted)
    logs = {"The real TurtleBot3": (real, drafted)}
    for seconds in (120, 1200):
        logs[f"{seconds} s at 50 Hz"] = slalom(folder / f"slalom{seconds}", seconds), robot
    print("| Log | Command | CPU s, with its start | Times real time | Peak MB |")
    print("|---|---|---|---|---|")
    for label, (bag, file) in logs.items():
        for name in ("replay", "fit"):
            _, result, cpu, memory = command(name, bag, "--robot", file)
            print(
                f"| {label} | {name} | {cpu:.1f} | {result['duration'] / cpu:.0f} | {memory:.0f} |"
            )


def large(folder):
    """A minute's driving among a gigabyte of images."""
    store, path = get_typestore(Stores.ROS2_JAZZY), folder / "images"
    pixels = np.random.default_rng(0).bytes(640 * 480 * 3)  # never decoded, so any bytes will do
    with (
        Reader(slalom(folder / "minute", 60)) as source,
        Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as target,
    ):
        camera = target.add_connection("/camera", "sensor_msgs/msg/Image", typestore=store)
        topics = {
            each.topic: target.add_connection(each.topic, each.msgtype, typestore=store)
            for each in source.connections
        }
        for index, (connection, stamp, data) in enumerate(source.messages()):
            target.write(topics[connection.topic], stamp, data)
            if index % 5 == 0:
                target.write(camera, stamp, pixels)
    size, robot = sum(file.stat().st_size for file in path.iterdir()) / 1e9, folder / "large.yaml"
    print(f"| {size:.2f} GB bag | Exit | CPU s | Peak MB |\n|---|---|---|---|")
    for name, *options in (
        ("init", "--preset", "turtlebot3_burger", "--out", robot),
        ("check", "--robot", robot),
    ):
        status, _, cpu, memory = command(name, path, *options)
        print(f"| {name} | {status} | {cpu:.1f} | {memory:.0f} |")


def main():
    parts = {each.__name__: each for each in (bags, quirks, long, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of: {', '.join(parts)}.")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
