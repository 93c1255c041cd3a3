"""Bags written by `rosbags`, whole and damaged, must give back the readings that went in."""

import math
import random
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter

ROS2, ROS1 = get_typestore(Stores.ROS2_HUMBLE), get_typestore(Stores.ROS1_NOETIC)
START = 1000.0


def robot(**changes):
    values = {
        "robot.drive": "differential",
        "robot.left_wheel_names": ["wheel_left_joint"],
        "robot.right_wheel_names": ["wheel_right_joint"],
        "robot.wheel_radius": 0.033,
        "robot.wheel_separation": 0.16,
    }
    return settings_from(values | {k.replace("__", "."): v for k, v in changes.items()}, "test")


WHEELS = list(robot().robot.wheel_names)


def readings(count=200):
    """Times are multiples of 1/64 s, which nanoseconds and floats both hold exactly."""
    for i in range(count):
        yield Joints(START + i / 32, WHEELS, [i / 10, -i / 10], [math.sin(i), 2.0])
        yield Imu(START + i / 32 + 1 / 64, [0.0, 0.0, math.cos(i)], [0.1, 0.0, 9.81])


def write(folder, messages, settings=None):
    """Write messages, or (arrival, message) pairs, with our own writer."""
    with BagWriter(folder, settings or robot()) as bag:
        for item in messages:
            bag.write(*(item[::-1] if isinstance(item, tuple) else [item]))
    return folder


def rewrite(source, target, kind, compression=None, extra=lambda writer: lambda time: None):
    """Copy a bag through `rosbags`, into another container."""
    if kind == "ros1":
        writer = rosbag1.Writer(target)
        writer.chunk_threshold = 10_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(target, version=8, storage_plugin=rosbag2.StoragePlugin[kind])
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    store = ROS1 if kind == "ros1" else ROS2
    with AnyReader([source]) as reader, writer:
        outputs = {
            c.id: writer.add_connection(c.topic, c.msgtype, typestore=store)
            for c in reader.connections
        }
        also = extra(writer)
        for connection, time, data in reader.messages():
            raw = ROS2.cdr_to_ros1(data, connection.msgtype) if kind == "ros1" else data
            writer.write(outputs[connection.id], time, raw)
            also(time)
    return target


def data_file(bag):
    return bag if bag.is_file() else next(f for f in bag.iterdir() if f.suffix != ".yaml")


def messages(log):
    return [message for _, message in log]


def codes(log):
    return [finding.code for finding in log.findings]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bags") / "clean", readings())


CONTAINERS = [
    *[("MCAP", mode) for mode in (None, "STORAGE", "FILE", "MESSAGE")],
    *[("SQLITE3", mode) for mode in (None, "FILE", "MESSAGE")],
    *[("ros1", mode) for mode in (None, "BZ2", "LZ4")],
]


@pytest.mark.parametrize(("kind", "compression"), CONTAINERS)
def test_every_container_reads_alike_with_or_without_metadata(clean, tmp_path, kind, compression):
    bag = rewrite(clean, tmp_path / "copy.bag", kind, compression).rename(tmp_path / "a b#?")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for path in (bag, data_file(bag)):
        log = open_log(path, robot())
        assert messages(log) == messages(log) == list(readings())
        assert (log.start, log.duration, log.findings) == (START, 399 / 64, [])
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("zeros", [0, 4096])
@pytest.mark.parametrize(
    ("kind", "compression"), [("MCAP", None), ("SQLITE3", None), ("ros1", None), ("ros1", "BZ2")]
)
def test_a_power_loss_leaves_the_beginning(clean, tmp_path, kind, compression, zeros):
    file = data_file(rewrite(clean, tmp_path / "cut.bag", kind, compression))
    data = file.read_bytes()
    file.write_bytes(data[: len(data) * 7 // 10] + bytes(zeros))
    log = open_log(file, robot())
    read = messages(log)[: -1 if zeros else None]  # zeros may complete the last message
    assert 150 < len(read) < 400
    assert read == list(readings())[: len(read)]
    assert "log_truncated" in codes(log)


def test_messages_still_in_sqlites_journal_are_read(clean, tmp_path):
    file = data_file(rewrite(clean, tmp_path / "live", "SQLITE3"))
    with closing(sqlite3.connect(file)) as recorder:
        late = recorder.execute("SELECT * FROM messages WHERE id > 100").fetchall()
        recorder.executescript("DELETE FROM messages WHERE id > 100; PRAGMA journal_mode = WAL")
        with recorder:
            recorder.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        crashed = shutil.copytree(file.parent, tmp_path / "crashed")
    before = {file: file.read_bytes() for file in crashed.iterdir()}
    assert messages(open_log(crashed, robot())) == list(readings())
    assert before == {file: file.read_bytes() for file in crashed.iterdir()}


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("MCAP", None), ("MCAP", "STORAGE"), ("MCAP", "FILE"), ("SQLITE3", None), ("ros1", None)],
)
def test_corruption_gives_a_log_or_a_refusal_and_nothing_else(tmp_path, kind, compression):
    source = write(tmp_path / "source", readings(10))
    file = data_file(rewrite(source, tmp_path / "bad.bag", kind, compression))
    data, rng, noticed = file.read_bytes(), random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(rng.choice((1, 10, 100))):
            damaged[rng.randrange(len(data))] = rng.randrange(256)
        file.write_bytes(damaged)
        try:
            log = open_log(file, robot())
        except InputError:
            noticed += 1
        else:
            assert len(messages(log)) <= 20
            noticed += bool(log.findings)
    assert noticed


def test_split_files_are_read_in_number_order(tmp_path):
    everything = list(readings(480))
    (tmp_path / "split").mkdir()
    for part in range(12):
        piece = write(tmp_path / str(part), everything[80 * part : 80 * part + 80])
        data_file(piece).rename(tmp_path / "split" / f"run_{part}.mcap")
    assert messages(open_log(tmp_path / "split", robot())) == everything
    (tmp_path / "split" / "other.mcap").touch()
    with pytest.raises(InputError, match="several recordings"):
        open_log(tmp_path / "split", robot())


def test_images_are_neither_decoded_nor_held(clean, tmp_path):
    def camera(writer):
        topic = writer.add_connection("/image", "sensor_msgs/msg/Image", typestore=ROS2)
        return lambda time: writer.write(topic, time, b"\xff" * 100_000)  # no valid Image

    bag = rewrite(clean, tmp_path / "images", "MCAP", extra=camera)
    open_log(clean, robot())  # the imports and the type store are not the bag's cost
    tracemalloc.start()
    log = open_log(bag, robot())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (messages(log), log.findings) == (list(readings()), [])
    assert peak < data_file(bag).stat().st_size / 4


def test_a_bag_written_topic_by_topic_is_interleaved(tmp_path):
    bag = write(tmp_path / "bag", sorted(readings(), key=lambda m: type(m).__name__))
    assert messages(open_log(bag, robot())) == list(readings())


def test_a_looped_bag_keeps_its_laps_apart(tmp_path):
    log = open_log(write(tmp_path / "bag", [*readings(), *readings()]), robot())
    assert messages(log) == [*readings(), *readings()]
    assert (codes(log), log.duration) == (["time_jump"], 2 * 399 / 64)


@pytest.mark.parametrize("stray", [1.0, 1e9])
def test_one_stray_time_is_not_a_jump(tmp_path, stray):
    sent = list(readings())
    log = open_log(write(tmp_path / "bag", [*sent[:99], (stray, sent[99]), *sent[100:]]), robot())
    assert (messages(log), codes(log)) == (sent[:99] + sent[100:], ["messages_dropped"])


@pytest.mark.parametrize("stamp", [lambda time: 0.0, lambda time: time + 37.0])
def test_an_imu_with_zero_or_offset_stamps_reads_the_same(tmp_path, stamp):
    sent = [
        (m.time + 5000, replace(m, time=stamp(m.time)) if isinstance(m, Imu) else m)
        for m in readings()
    ]
    log = open_log(write(tmp_path / "bag", sent), robot())
    assert (messages(log), codes(log)) == (list(readings()), ["clock_offset"])


def test_a_slow_simulation_is_read_on_its_own_clock(tmp_path):
    log = open_log(write(tmp_path / "bag", [(1e9 + 2 * m.time, m) for m in readings()]), robot())
    assert messages(log) == list(readings())
    assert all(0 <= arrival - message.time < 0.1 for arrival, message in log)
    assert log.duration == pytest.approx(399 / 64, abs=0.1)


def test_lone_sensors_are_taken_but_a_pose_only_when_named(tmp_path):
    recorded = robot(topics__joint_states="/a/j", topics__imu="/a/i", topics__pose="/a/odom")
    extra = [Pose(START + 7, 1.0, 2.0, -3.0), Command(START + 8, [0.5, -0.5])]
    bag = write(tmp_path / "bag", [*readings(), *extra], recorded)
    log = open_log(bag, robot())
    assert messages(log) == [*readings(), extra[1]]
    assert "topics.imu: /a/i" in log.findings[-1].message
    pose = messages(open_log(bag, robot(topics__pose="odom")))[-2]
    np.testing.assert_allclose([pose.x, pose.y, pose.yaw], [1, 2, -3])
    with pytest.raises(InputError, match=r"no pose on /amcl.*/a/odom"):
        open_log(bag, robot(topics__pose="/amcl"))


def test_two_imus_need_a_choice(tmp_path):
    (tmp_path / "bag").mkdir()
    for part, topic in enumerate(["/camera/gyro", "/base/gyro"]):
        piece = write(tmp_path / str(part), readings(5), robot(topics__imu=topic))
        data_file(piece).rename(tmp_path / "bag" / f"run_{part}.mcap")
    with pytest.raises(InputError, match=r"topics\.imu.*/base/gyro, /camera/gyro"):
        open_log(tmp_path / "bag", robot())
    assert open_log(tmp_path / "bag", robot(topics__imu="/base/gyro")).counts[Imu] == 5


def test_wheels_may_be_split_over_messages_among_other_joints(tmp_path):
    sent = [Joints(START + i / 64, [[*WHEELS, "arm"][i % 3]], [1.0]) for i in range(30)]
    log = open_log(write(tmp_path / "bag", sent), robot())
    assert messages(log) == [m for m in sent if m.names != ["arm"]]


def test_refusals_say_what_was_seen(clean, tmp_path):
    with pytest.raises(InputError, match=r"no joint lf\..*wheel_left_joint, wheel_right") as error:
        open_log(clean, robot(robot__left_wheel_names=["lf"]))
    assert error.value.code == "joint_missing"
    imu_only = write(tmp_path / "imu", [m for m in readings(5) if isinstance(m, Imu)])
    with pytest.raises(InputError, match=r"JointState.*topics are /imu"):
        open_log(imu_only, robot())
    with pytest.raises(InputError, match="no such file"):
        open_log(tmp_path / "absent", robot())
    (tmp_path / "empty.mcap").touch()
    with pytest.raises(InputError, match="no whole message"):
        open_log(tmp_path / "empty.mcap", robot())
    with pytest.raises(InputError, match="exists already"):
        BagWriter(clean, robot())


@pytest.mark.parametrize(
    "name",
    ["turtlebot3_real", "turtlebot3_parked.mcap", "turtlebot3_gazebo", "turtlebot3_ros1.bag"],
)
def test_real_bags_give_what_rosbags_reads_through_their_index(data, name):
    path = data / "bags" / name
    with AnyReader([path], default_typestore=ROS2) as reader:
        topics = [c for c in reader.connections if c.msgtype == "sensor_msgs/msg/JointState"]
        decoded = [reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages(topics)]
    log = open_log(path, robot())
    positions = [m.position for m in messages(log) if isinstance(m, Joints)]
    assert positions == [m.position.tolist() for m in decoded]
    assert log.findings == []
