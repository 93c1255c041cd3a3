"""TF, as AMCL, slam_toolbox and robot_state_publisher send it."""

import math
from types import SimpleNamespace as Fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minimal_robot import ROBOT
from rosbags.typesys import Stores

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Imu, Pose
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.logs.bags.types import typestore
from ferro_learn_ros.logs.frames import Frames, planar
from ferro_learn_ros.logs.tf_tree import TfTree, Transform
from ferro_learn_ros.workflows.robot.init import draft_robot


def flat(time, parent, child, x=0.0, y=0.0, yaw=0.0):
    return Transform(time, parent, child, (x, y, 0, 0, 0, math.sin(yaw / 2), math.cos(yaw / 2)))


def frames_of(**changes):
    changes = {key.replace("_", ".", 1): value for key, value in changes.items()}
    return Frames(settings_from(ROBOT | changes, "test"))


PLACES = st.tuples(st.floats(-9, 9), st.floats(-9, 9), st.floats(-3, 3))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), PLACES), min_size=1, max_size=7), st.data())
def test_a_lookup_in_any_tree_agrees_with_complex_arithmetic(links, data):
    tree, in_root = TfTree(), [(0j, 1 + 0j)]
    for child, (choice, (x, y, yaw)) in enumerate(links, 1):
        origin, turn = in_root[parent := choice % child]
        in_root.append((origin + turn * complex(x, y), turn * np.exp(1j * yaw)))
        tree.add(flat(0.0, f"/f{parent}", f"f{child}", x, y, yaw), 0.0, static=True)
    target, source = (data.draw(st.integers(0, len(links))) for _ in range(2))
    x, y, yaw = planar(tree.lookup(f"f{target}", f"f{source}"))
    (origin, turn), (place, heading) = in_root[target], in_root[source]
    assert complex(x, y) == pytest.approx((place - origin) / turn, abs=1e-9)
    assert np.exp(1j * yaw) == pytest.approx(heading / turn, abs=1e-9)


def test_loops_islands_and_nonsense_join_nothing():
    tree = TfTree()
    for transform in (
        flat(1.0, "a", "b"),
        flat(1.0, "b", "a"),
        flat(1.0, "c", "d"),
        flat(1.0, "d", "e", x=math.nan),
        Transform(1.0, "d", "f", (0.0,) * 7),
    ):
        tree.add(transform, 1.0, static=False)
    assert [tree.lookup("d", frame, 1.0) for frame in "abef"] == [None] * 4
    assert tree.lookup("c", "d", 1.5) is not None
    assert tree.lookup("c", "d", 2.5) is None


def drive_under_amcl(frames, correction_stamp, seconds=4.0):
    """Odometry at 50 Hz along x, and at 10 Hz a correction that turns it a quarter."""
    poses = []
    for step in range(round(50 * seconds)):
        now = 100 + step / 50
        if step % 5 == 0 and (stamp := correction_stamp(now)):
            poses.append(
                frames.add([flat(stamp, "map", "odom", 5, 0, math.pi / 2)], now, static=False)
            )
        poses.append(frames.add([flat(now, "odom", "base_link", now - 100)], now, static=False))
    return [pose for pose in poses if pose]


def test_the_pose_is_the_newest_correction_on_the_odometry_at_its_stamp():
    poses = drive_under_amcl(frames := frames_of(topics_pose="tf"), lambda now: now + 1.0)
    assert (frames.world, len(poses)) == ("map", 40)
    for pose in poses:
        assert (pose.x, pose.y, pose.yaw) == pytest.approx((5.0, pose.time - 100, math.pi / 2))


@pytest.mark.parametrize(
    "stamp",
    [lambda now: now + 1.0 if now < 101 else None, lambda now: min(now, 101.0)],
    ids=["dead", "without scans"],
)
def test_odometry_alone_is_no_pose(stamp):
    assert 101.5 < drive_under_amcl(frames_of(topics_pose="tf"), stamp)[-1].time < 102.1


def pose_message(frame, child, x, variance=0.0):
    pose = Fields(position=Fields(x=x, y=0.0, z=0.0), orientation=Fields(x=0, y=0, z=0, w=1.0))
    return Fields(
        header=Fields(stamp=Fields(sec=1, nanosec=0), frame_id=frame),
        child_frame_id=child,
        pose=Fields(pose=pose, covariance=np.eye(6).ravel() * variance),
    )


def test_a_pose_names_the_frame_and_is_moved_to_the_base():
    frames = frames_of(topics_pose="camera/odom")
    frames.add([flat(0.0, "base_link", "camera", x=0.3)], 0.0, static=True)
    pose = frames.pose(pose_message("room", "camera", 2.0, variance=0.04), 1.0)
    assert (frames.world, pose.x, pose.std) == ("room", pytest.approx(1.7), [0.2] * 3)
    assert frames.pose(pose_message("room", "", 2.0), 1.0).std is None
    assert frames.pose(pose_message("elsewhere", "", 2.0), 1.0) is None


@pytest.mark.parametrize(("rpy", "up"), [([0, 0, 0], 9.81), ([math.pi, 0, 0], -9.81)])
def test_an_upside_down_imu_is_turned_once_by_tf_or_by_the_file(rpy, up):
    frames = frames_of(imu_rpy=rpy)
    frames.add([Transform(0.0, "base_link", "imu", (0.1, 0, 0, 1, 0, 0, 0))], 0.0, static=True)
    reading = frames.aligned(Imu(1.0, [0.0, 0.0, -1.0], [1.0, 0.0, -9.81]), "imu")
    assert reading.accel == pytest.approx([1.0, 0.0, up])


def write_nav2_bag(folder, namespace):
    """A robot that drives 4 m along y of the map, with an IMU upside down, beside another's TF."""
    store, robot = typestore(Stores.ROS2_JAZZY), settings_from(ROBOT, "test")

    def new(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    def header(time, frame):
        stamp = new("builtin_interfaces/Time", *divmod(round(time * 1e9), 10**9))
        return new("std_msgs/Header", stamp, frame)

    def write(topic, message, now):
        data = bytes(store.serialize_cdr(message, message.__msgtype__))
        bag.write_serialised(topic, message.__msgtype__, data, now)

    def send(topic, transform, now):
        time, parent, child, pose = transform
        parts = new("geometry_msgs/Vector3", *pose[:3]), new("geometry_msgs/Quaternion", *pose[3:])
        moved = new("geometry_msgs/Transform", *parts)
        stamped = new("geometry_msgs/TransformStamped", header(time, parent), child, moved)
        write(topic, new("tf2_msgs/TFMessage", [stamped]), now)

    with BagWriter(folder, robot) as bag:
        for step in range(400):
            now, x = 100 + step / 50, step / 100
            wheels = np.full(2, x / 0.1), np.full(2, 5.0), np.zeros(0)
            joints = new("sensor_msgs/JointState", header(now, ""), ["left", "right"], *wheels)
            write(f"{namespace}/joint_states", joints, now)
            turn, zeros = new("geometry_msgs/Quaternion", 0, 0, 0, 1), np.zeros(9)
            gyro, accel = (new("geometry_msgs/Vector3", 0, 0, z) for z in (0.0, -9.81))
            imu = new("sensor_msgs/Imu", header(now, "imu"), turn, zeros, gyro, zeros, accel, zeros)
            write(f"{namespace}/imu", imu, now)
            send(f"{namespace}/tf", flat(now, "odom", "base_link", x), now)
            send("/other/tf", flat(now, "map", "base_link", -50.0), now)
            if step % 5 == 0:
                correction = flat(now + 1, "map", "odom", 5 + 1e-3 * (step // 50), 0, math.pi / 2)
                send(f"{namespace}/tf", correction, now)
            if step == 20:
                mounting = Transform(0.0, "base_link", "imu", (0.1, 0, 0.2, 1, 0, 0, 0))
                send(f"{namespace}/tf_static", mounting, now)
    return folder


@pytest.mark.parametrize("namespace", ["", "/robot1"])
def test_init_finds_the_pose_and_the_imu_in_a_bags_tf_and_a_replay_reads_them(tmp_path, namespace):
    bag = write_nav2_bag(tmp_path / "bag", namespace)
    drafted = draft_robot(bag, None, None, 0.1).settings
    assert (drafted.topics.pose, drafted.frames.world) == ("tf", "map")
    assert (drafted.imu.rpy, drafted.imu.xyz) == ((3.1416, 0, 0), (0.1, 0, 0.2))

    log = open_log(bag, settings_from(ROBOT | {"topics.pose": "tf"}, "test"))
    poses, imus = ([m for _, m in log if isinstance(m, kind)] for kind in (Pose, Imu))
    assert len(poses) == 80
    for pose in poses:
        assert (pose.x, pose.y) == pytest.approx((5.0, (pose.time - 100) / 2), abs=0.01)
    assert [imu.accel[2] for imu in imus] == pytest.approx([9.81] * 400)

    with pytest.raises(InputError, match=r"from 'world' to 'base_link'.*map, odom"):
        open_log(bag, settings_from(ROBOT | {"topics.pose": "tf", "frames.world": "world"}, "test"))
