"""Recorded drives with their truth, simulated and real, and their replay through a loop.

No part of the product drives, so the simulated ones are recorded once and kept on disk.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader

from bench.baselines.classic import Classic, tuned_gains
from bench.cache import CACHE, fingerprint
from bench.proving.recordings import record
from bench.trials import truly_slipping
from ferro_learn_ros.core.messages import Array, Imu, Joints, Pose, Reading
from ferro_learn_ros.core.physics import rotation
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.runtime.input_validation import ImuReader
from ferro_learn_ros.sim import ROBOTS, Course, Robot, Run, Truth, drive

SIDES = ("left", "right")
EARTH_RADIUS = 6.371e6  # m


@dataclass(frozen=True)
class Drive:
    """What a robot's sensors said, and what is known of the truth."""

    name: str
    settings: Settings
    messages: list[tuple[float, Reading]]
    """Each after its time of arrival."""
    truth: dict[str, Array] = field(default_factory=dict)
    """Columns, of which the first is `time`."""
    parameters: dict[str, float] = field(default_factory=dict)

    def of(self, kind: type) -> list[Reading]:
        return [message for _, message in self.messages if isinstance(message, kind)]

    def without(self, *kinds: type) -> Drive:
        return replace(self, messages=[m for m in self.messages if not isinstance(m[1], kinds)])

    def first(self, seconds: float) -> Drive:
        end = self.messages[0][0] + seconds
        return replace(self, messages=[pair for pair in self.messages if pair[0] < end])

    def replay(self, rate: float = 100.0) -> list[Decision]:
        """Tick a loop that only watches, whenever messages have arrived, at `rate` at most."""
        loop, decisions, last = Loop(self.settings, adapt_inline=False), [], -np.inf
        arrivals = [arrival for arrival, _ in self.messages[1:]] + [np.inf]
        for (now, message), following in zip(self.messages, arrivals, strict=True):
            loop.observe(message)
            if following > now and now > last + 0.99 / rate:
                decisions.append(loop.tick(last := now))
        return decisions

    def treads(self) -> tuple[Array, Array]:
        """Return the wheels' stamps, and their m/s on the nominal radius."""
        robot, joints = self.settings.robot, self.of(Joints)
        speeds = [[m.velocity[m.names.index(name)] for name in robot.wheel_names] for m in joints]
        return np.array([m.time for m in joints]), robot.tread_per_velocity * np.array(speeds)

    def plain_odometry(self, times: Array) -> Array:
        """Integrate the wheels' speed along the gyro's heading. Return rows of x, y and yaw.

        The gyro is zeroed while the robot first stands. Without one, the wheels give the heading.
        """
        robot, (stamps, treads) = self.settings.robot, self.treads()
        left, right = np.hsplit(treads, 2)
        if robot.drive == "ackermann":
            left, right = left[:, -1:], right[:, -1:]
        velocity = (left + right).mean(axis=1) / 2 + 0j
        if robot.drive == "mecanum":
            velocity += 0.25j * treads @ (-1, 1, 1, -1)
        gyro_stamps, rates = stamps, (right - left).mean(axis=1) / robot.wheel_separation
        if imu := self.of(Imu):
            reader, gyro_stamps = ImuReader(self.settings.imu), np.array([m.time for m in imu])
            rates = np.array([reader.read(message)[0][2] for message in imu])
            standing = gyro_stamps < stamps[np.argmax(np.abs(treads).max(axis=1) > 0.01)] - 0.1
            rates -= rates[standing].mean() if standing.sum() > 10 else 0.0
        yaw = _integral(gyro_stamps, rates)
        path = _integral(stamps, velocity * np.exp(1j * np.interp(stamps, gyro_stamps, yaw)))
        path = np.interp(times, stamps, path)
        return np.column_stack([path.real, path.imag, np.interp(times, gyro_stamps, yaw)])


def _integral(times: Array, rates: Array) -> Array:
    return np.append(0, np.cumsum(np.diff(times) * (rates[1:] + rates[:-1]) / 2))


def _columns(robot: Robot, truth: list[Truth]) -> dict[str, Array]:
    run = Run(None, 0.0, truth=truth)
    columns = {n: run.true(n) for n in ("time", "x", "y", "vx", "vy", "yaw_rate", "contact")}
    return columns | {
        "yaw": np.unwrap(run.true("yaw")),
        "slipping": truly_slipping(robot, run),
        "lifted": ~run.true("load").any(axis=1),
    }


def random_drive(seed: int, seconds: float = 80.0, **options: bool) -> Drive:
    """Return a randomised robot's drive along a random route."""
    found = record(seed, seconds, **options)
    robot = found.sample.robot
    settings = robot.settings({"command.listen_only": True})
    truth = _columns(robot, found.truth)
    return Drive(f"{seed} {robot.drive}", settings, found.messages, truth, found.true_parameters)


def course_drive(robot_name: str, case: str, course: Course, seed: int) -> Drive:
    """Return a drive along a course, under the classic controller."""
    robot = ROBOTS[robot_name]
    stored = CACHE / "courses" / fingerprint(f"{robot} {course} {seed}")
    if not stored.exists():
        run = drive(
            Classic(robot.settings(), tuned_gains(robot_name, True)), robot, course, seed=seed
        )
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_bytes(pickle.dumps((run.messages[1:], _columns(robot, run.truth))))
    settings = robot.settings({"command.listen_only": True})
    return Drive(f"{robot_name} {case}", settings, *pickle.loads(stored.read_bytes()))


def _real(
    name: str,
    robot: dict[str, object],
    wheels: Array,
    imu: Array = (),
    poses: Array = (),
    **keys: object,
) -> Drive:
    """Take rows that begin with the time: each side's speed; gyro and accel; x, y and yaw."""
    per_side = 2 if robot["drive"] == "skid_steer" else 1
    names = [f"{side}_{i}" for side in SIDES for i in range(per_side)]
    robot |= {"left_wheel_names": names[:per_side], "right_wheel_names": names[per_side:]}
    settings = settings_from({f"robot.{k}": v for k, v in robot.items()} | keys, name)
    messages = [Joints(row[0], names, velocity=row[1:].repeat(per_side)) for row in wheels]
    messages += [Imu(row[0], row[1:4], row[4:]) for row in imu]
    messages += [Pose(*row) for row in poses]
    timed = sorted(((message.time, message) for message in messages), key=lambda pair: pair[0])
    return Drive(
        name,
        settings,
        timed,
        dict(zip(("time", "x", "y", "yaw"), np.transpose(poses), strict=False)),
    )


def _table(path: Path) -> dict[str, Array]:
    header, *rows = path.read_text().splitlines()
    return dict(zip(header.split(","), np.genfromtxt(rows, delimiter=",").T, strict=True))


def _rows(table: dict[str, Array], *names: str) -> Array:
    return np.column_stack([table[name] for name in names])


def f1tenth(data: Path, run: str) -> Drive:
    """A racing car, whose particle filter is the truth."""
    odometry, imu, pose = (
        _table(data / "f1tenth" / run / f"{name}Data.csv") for name in ("odom", "imu", "pfPose")
    )
    for table in (odometry, imu, pose):
        table["time"] = table["s"] - 1.6515e9 + 1e-9 * table["ns"]
    pose["yaw"] = np.unwrap(2 * np.arctan2(pose["q.z"], pose["q.w"]))
    track = 0.2413
    odometry |= {
        s: odometry["vx"] + k * odometry["wz"] * track
        for s, k in zip(SIDES, (-0.5, 0.5), strict=True)
    }
    robot = {"drive": "ackermann", "wheel_radius": 0.0508, "joint_velocity_unit": "m/s"}
    return _real(
        f"f1tenth/{run}",
        robot | {"wheel_separation": track, "wheelbase": 0.3302},
        _rows(odometry, "time", *SIDES),
        _rows(imu, "time", "wx", "wy", "wz", "ax", "ay", "az"),
        _rows(pose, "time", "x", "y", "yaw"),
        **{"imu.gyro_unit": "deg/s", "imu.accel_unit": "g", "imu.rpy": [0, 0, np.pi / 2]},
    )


def optiodom(data: Path, run: str) -> Drive:
    """A differential drive without an IMU, under motion capture."""
    table = _table(data / "optiodom" / f"{run}.csv")
    table["yaw"] = np.unwrap(table["yaw"])
    robot = {"drive": "differential", "wheel_radius": 0.042, "wheel_separation": 0.2}
    wheels, poses = _rows(table, "time", "velL", "velR"), _rows(table, "time", "x", "y", "yaw")
    return _real(f"optiodom/{run}", robot, wheels, poses=poses)


def _husky(name: str, wheels: Array, imu: Array) -> Drive:
    robot = {"drive": "skid_steer", "wheel_radius": 0.165, "joint_velocity_unit": "m/s"}
    return _real(name, robot | {"wheel_separation": 0.57, "wheelbase": 0.512}, wheels, imu)


def borealtc(data: Path, run: str) -> Drive:
    """A Husky on rough ground, whose wheels report at 6.5 Hz. It has no truth."""
    wheels, imu = (
        np.loadtxt(data / "borealtc" / run / name, delimiter=",", skiprows=1)
        for name in ("wheels.csv", "imu.csv")
    )
    return _husky(run, wheels[:, [0, 3, 4]], imu)


def _bag(path: Path, topic: str) -> Iterator[tuple[float, object]]:
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages(
            [c for c in reader.connections if c.topic == topic]
        ):
            message = reader.deserialize(data, connection.msgtype)
            yield message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec, message


def husky_outdoors(data: Path) -> Drive:
    """A Husky in a car park, whose GPS is the truth. That has no heading."""
    name, mounting = "husky_odometry.bag", rotation(-np.pi / 2, 0, np.pi / 2)
    wheels = [
        (time, *(m.twist.twist.linear.x + k * m.twist.twist.angular.z for k in (-0.44, 0.44)))
        for time, m in _bag(data / "bags" / name, "/husky_velocity_controller/odom")
    ]
    imu = [
        (
            time,
            *(
                x
                for v in (m.angular_velocity, m.linear_acceleration)
                for x in mounting @ (v.x, v.y, v.z)
            ),
        )
        for time, m in _bag(data / "bags" / name, "/imu/data")
    ]
    time, north, east = np.transpose(
        [(t, m.latitude, m.longitude) for t, m in _bag(data / "bags" / name, "/fix")]
    )
    scale = np.radians(EARTH_RADIUS)
    x, y = scale * np.cos(np.radians(north[0])) * (east - east[0]), scale * (north - north[0])
    found = _husky(name, np.array(wheels), np.array(imu))
    return replace(found, truth={"time": time, "x": x, "y": y})


def kobuki(data: Path) -> Drive:
    """A differential drive with a gyro and no accelerometer. It has no truth."""
    joints, imu = (
        _table(data / "kobuki" / f"bagfile-_{name}.csv")
        for name in ("joint_states", "mobile_base_sensors_imu_data")
    )
    for table in (joints, imu):
        table["time"] = 1e-9 * table["field.header.stamp"]
    axes = [f"field.{k}.{a}" for k in ("angular_velocity", "linear_acceleration") for a in "xyz"]
    robot = {"drive": "differential", "wheel_radius": 0.035, "wheel_separation": 0.23}
    wheels = _rows(joints, "time", "field.velocity0", "field.velocity1")
    return _real("kobuki", robot, wheels, _rows(imu, "time", *axes))
