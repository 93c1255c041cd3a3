"""The parts of the nodes that hold logic of their own, without a ROS graph."""

import math
import struct
import sys
import time
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import ros_rig  # noqa: F401  Skips this module where there is no ROS.

# isort: split
from geometry_msgs.msg import Point32, PolygonStamped, TwistStamped, Vector3
from hypothesis import given, settings
from hypothesis import strategies as st
from minimal_robot import ROBOT
from nav_msgs.msg import OccupancyGrid
from rclpy.serialization import serialize_message
from rosbags.typesys import Stores
from sensor_msgs import msg as sensor_msgs
from std_msgs.msg import Float64MultiArray, MultiArrayDimension

from ferro_learn_ros.core.messages import Calibration, Command, Estimate, Joints, PredictionError
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.logs.bags.types import typestore
from ferro_learn_ros.logs.tf_tree import TF_TYPE
from ferro_learn_ros.nodes.bringup.loopback import loopback_environment, private_namespace
from ferro_learn_ros.nodes.common import cdr, conversions, paths
from ferro_learn_ros.nodes.common.command_topic import CommandPublisher
from ferro_learn_ros.nodes.common.interfaces import Heartbeat
from ferro_learn_ros.nodes.common.message_types import type_name
from ferro_learn_ros.nodes.common.rate import Pacer
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.inputs.nav2_limits import Nav2Limits, occupied_cells
from ferro_learn_ros.nodes.outputs.publishers import Outputs
from ferro_learn_ros.nodes.safety import braking
from ferro_learn_ros.nodes.safety.braking import WheelSpeeds
from ferro_learn_ros.runtime import Imu, Loop, Twist

FRAMES = st.text("abc/_é", max_size=12)


def unpack_path(data):
    return cdr.path(cdr.Reader(data))


def unpack(kind, data):
    return cdr.READERS[kind](cdr.Reader(data))


def assert_same_fields(read, message):
    for name, value in vars(read).items():
        if isinstance(value, SimpleNamespace):
            assert_same_fields(value, getattr(message, name))
        else:
            assert np.array_equal(value, getattr(message, name)), name


@settings(max_examples=60, derandomize=True, deadline=None)
@given(FRAMES, st.lists(st.tuples(FRAMES, st.floats(-1e9, 1e9), st.floats(0.1, 3.1)), max_size=6))
def test_a_path_reads_as_ros_wrote_it(frame, poses):
    """Frame names of every length shift the alignment of all that follows them."""
    stamped = [
        (conversions.header(10.25 + index, name), (x, index, yaw))
        for index, (name, x, yaw) in enumerate(poses)
    ]
    data = serialize_message(conversions.path(conversions.header(1.0, frame), stamped))
    found_frame, rows = unpack_path(data)
    path = paths.trajectory(rows, now=0.0)
    assert found_frame == frame
    np.testing.assert_array_equal(path.x, [x for _, x, _ in poses])
    np.testing.assert_array_equal(path.y, range(len(poses)))
    if len(poses) > 1:
        np.testing.assert_allclose(path.time, 10.25 + np.arange(len(poses)))
        np.testing.assert_allclose(path.yaw, [yaw for *_, yaw in poses])


@pytest.mark.parametrize("stamp", [0.0, 1.7e9])
def test_a_path_with_one_stamp_and_default_orientations_is_untimed_and_faces_along(stamp):
    header = conversions.header(stamp, "odom")
    message = conversions.path(header, [(header, (0.0, y, 0.0)) for y in range(3)])
    path = paths.trajectory(unpack_path(serialize_message(message))[1], now=0.0)
    assert (path.time, path.yaw) == (None, None)


def test_a_path_with_a_heading_only_at_its_end_faces_along_itself_in_any_frame():
    """As NavFn plans it: here west, then north, in a frame that is turned by a quarter."""
    stamp, steps = conversions.header(0.0, "map"), np.arange(0, 1, 0.05)
    poses = [(-x, 0.0, 0.0) for x in steps] + [(-1.0, y, 0.0) for y in steps] + [(-1.0, 1.0, 0.5)]
    message = conversions.path(stamp, [(stamp, pose) for pose in poses])
    quarter = np.array([[0.0, -1, 0, 2], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    path = paths.trajectory(unpack_path(serialize_message(message))[1], 0.0, quarter)
    assert (path.x[-1], path.y[-1]) == pytest.approx((1.0, -1.0))
    ways = np.exp(1j * np.array(path.yaw)[[0, 10, 30, -1]])
    assert ways == pytest.approx([-1j, -1j, -1, np.exp(1j * (0.5 + math.pi / 2))])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(FRAMES, FRAMES, st.floats(-9, 9)), max_size=4), st.booleans(), st.data())
def test_transforms_read_as_another_library_wrote_them(sent, little_endian, data):
    store = typestore(Stores.ROS2_JAZZY)

    def new(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    def stamped(parent, child, x):
        header = new("std_msgs/Header", new("builtin_interfaces/Time", 7, 250_000_000), parent)
        parts = new("geometry_msgs/Vector3", x, 1, 2), new("geometry_msgs/Quaternion", 3, 4, 5, 6)
        transform = new("geometry_msgs/Transform", *parts)
        return new("geometry_msgs/TransformStamped", header, child, transform)

    message = new("tf2_msgs/TFMessage", [stamped(*each) for each in sent])
    whole = bytes(store.serialize_cdr(message, message.__msgtype__, little_endian=little_endian))
    assert unpack(TF_TYPE, whole) == [(7.25, a, b, (x, 1, 2, 3, 4, 5, 6)) for a, b, x in sent]
    with pytest.raises(struct.error):
        unpack(TF_TYPE, whole[: data.draw(st.integers(0, len(whole) - 1))])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    FRAMES, st.lists(FRAMES, max_size=3), st.tuples(*[st.lists(st.floats(-9, 9), max_size=3)] * 3)
)
def test_readings_and_commands_read_as_ros_wrote_them(frame, names, arrays):
    header, (position, velocity, effort) = conversions.header(7.25, frame), arrays
    first, second = Vector3(x=1.0, y=2.0, z=3.0), Vector3(x=4.0, y=5.0, z=6.0)
    joints = sensor_msgs.JointState(
        header=header, name=names, position=position, velocity=velocity, effort=effort
    )
    imu = sensor_msgs.Imu(header=header, angular_velocity=first, linear_acceleration=second)
    torques, twist = Float64MultiArray(data=effort), TwistStamped(header=header)
    torques.layout.dim = [MultiArrayDimension(label=name, size=1) for name in names]
    twist.twist.linear, twist.twist.angular = first, second
    odometry = conversions.odometry(header, frame * 2, (7.0, 8.0, 0.5))
    odometry.pose.covariance[:], odometry.twist.twist = range(36), twist.twist
    heartbeat = Heartbeat(sender=2**63 + 1, commanding=bool(names), ready=not names, timeout=0.5)
    heartbeat.command = effort
    for message in (joints, imu, torques, twist, twist.twist, odometry, heartbeat):
        kind, data = type_name(type(message)), serialize_message(message)
        assert_same_fields(unpack(kind, data), message)
        for malformed in (data[: len(data) // 2], b"\0\7" + data[2:]):
            with pytest.raises(struct.error):
                unpack(kind, malformed)


def test_an_ackermann_command_reads_as_another_library_wrote_it():
    store = typestore(Stores.ROS2_JAZZY)
    time = store.types["builtin_interfaces/msg/Time"](7, 0)
    drive = store.types["ackermann_msgs/msg/AckermannDrive"](0.25, 9.0, 1.5, 9.0, 9.0)
    kind = ros_messages.COMMAND_TYPES["ackermann"]
    message = store.types[kind](store.types["std_msgs/msg/Header"](time, "base"), drive)
    data = bytes(store.serialize_cdr(message, kind))
    assert ros_messages.command(unpack(kind, data), 0.0).values == [1.5, 0.25]


def test_only_a_costmaps_lethal_cells_near_the_robot_are_passed_on_in_its_frame():
    costs = np.full((40, 400), 99, dtype=np.int8)
    costs[0, 0], costs[3, 20], costs[3, 399] = -1, 100, 100
    grid = OccupancyGrid(data=costs.ravel().tolist())
    grid.info.resolution, grid.info.height, grid.info.width = 0.1, *costs.shape
    conversions.place(grid.info.origin, 1.0, 0.0, math.pi / 2)
    shift = np.eye(4)
    shift[0, 3] = 10.0
    cells = np.ravel(occupied_cells(grid, shift, 10.0, 0.0))
    assert cells == pytest.approx([11 - 0.35, 2.05])


@pytest.mark.dds
def test_nav2s_footprint_is_read_beside_its_costmap_and_shows_that_it_is_alive():
    state = SimpleNamespace(x=5.0, y=1.1, yaw=math.pi / 2, vx=1.0, vy=0.0, yaw_rate=0.0)
    world = Mock(decision=Mock(time=10.1, state=state), transform_from=lambda *_: np.eye(4))
    grid = OccupancyGrid(data=[100])
    grid.info.resolution, grid.info.height, grid.info.width = 0.1, 1, 1
    footprint = PolygonStamped(header=conversions.header(10.0, "odom"))  # The robot was at y = 1.
    footprint.polygon.points = [Point32(x=4.7, y=1.5), Point32(x=5.3, y=0.8)]
    robot = settings_from(ROBOT | {"topics.costmap": "local/map"}, "test")
    with temporary_node("test", private_namespace()) as node:
        limits = Nav2Limits(node, robot, world)
        grids = node.create_publisher(OccupancyGrid, "local/map", 1)
        footprints = node.create_publisher(PolygonStamped, "local/published_footprint", 1)
        now, read, deadline = 10.0, [], time.monotonic() + 30
        while len(read) < 5 and time.monotonic() < deadline:
            grids.publish(grid)
            footprints.publish(footprint)
            time.sleep(0.01)
            now += 0.1
            read += [each.footprint for each in limits.take(now) if each.footprint]
        assert np.ravel(read[-1]) == pytest.approx([0.5, 0.3, -0.2, -0.3], abs=1e-6)
        assert not limits.missing
        for later in (now + 0.1, now + 5.0):
            limits.take(later)
        assert "stopped updating" in limits.missing


@pytest.mark.parametrize("error", [None, PredictionError(2.0, 0.1, 0.2)])
def test_a_calibration_survives_its_message(error):
    estimates = {"mass": Estimate(30, 1, "kg", True), "friction": Estimate(1, 2, "", False, 0.3)}
    sent = Calibration(3.0, estimates, None, error, version="")
    assert conversions.read_calibration(conversions.calibration(sent)) == sent


def ticks_with(sensor_rate, seconds=10.0):
    """Return the tick times at 100 Hz, and how old the wheel data were at each."""
    arrivals = np.arange(0.004, seconds + 1, 1 / sensor_rate)
    arrivals = iter(np.sort(arrivals + np.random.default_rng(0).uniform(0, 0.001, len(arrivals))))
    pacer, now, last_arrival, coming, ticks = Pacer(100.0), 0.0, 0.0, next(arrivals), []
    while now < seconds:
        now = min(now + max(pacer.remaining(now), 0.0), coming)
        if now == coming:
            pacer.note_arrival(now)
            last_arrival, coming = now, next(arrivals)
        if pacer.remaining(now) <= 1e-12:
            pacer.tick(now)
            ticks.append((now, now - last_arrival))
    return np.array(ticks[200:]).T


@pytest.mark.parametrize("sensor_rate", [6, 20, 50, 80, 100, 125, 200, 1000])
def test_the_tick_rate_holds_at_any_sensor_rate(sensor_rate):
    times, _ = ticks_with(sensor_rate)
    assert np.diff(times).mean() == pytest.approx(0.01, rel=0.01)
    assert all(0.005 < b - a < 0.015 for a, b in pairwise(times))


@pytest.mark.parametrize("sensor_rate", [97, 100, 103])
def test_ticks_follow_wheel_data_that_come_at_the_control_rate(sensor_rate):
    assert ticks_with(sensor_rate)[1].max() == 0.0


def test_a_stall_is_one_late_tick_and_a_clock_jump_is_none():
    pacer = Pacer(100.0)
    for now in (5.0, 5.01, 5.5, 5.51):
        pacer.tick(now)
    assert pacer.remaining(5.511) == pytest.approx(0.009)
    assert pacer.remaining(1.0) <= 0
    pacer.tick(1.0)
    assert pacer.late_ticks == 1


def wheels_of(changes=None):
    return WheelSpeeds(settings_from(ROBOT | (changes or {}), "test"), 0.0)


def read(wheels, now, velocity):
    wheels.update(Joints(now, ["left", "right"], velocity=velocity), now)
    return wheels.speeds(now)


def test_the_brake_reads_wheels_by_name_in_the_bases_unit_and_sign():
    wheels = wheels_of({"robot.joint_velocity_unit": "m/s", "robot.reversed_wheels": ["left"]})
    assert np.isnan(wheels.speeds(0.0)).all()
    wheels.update(Joints(0.0, ["arm", "right"], velocity=[9.0, 0.2]), 0.0)
    wheels.update(Joints(0.0, ["left"], velocity=[-0.1]), 0.0)
    assert read(wheels, 0.01, [math.inf, 1e300]) == pytest.approx([1.0, 2.0])
    assert np.isnan(wheels.speeds(1.0)).all()


def test_the_brake_lets_go_of_an_encoder_that_is_frozen_but_not_of_one_that_was_steady():
    wheels = wheels_of()
    for now in np.arange(-0.5, 0.1, 0.01):  # What waited in the inbox is from before the stop.
        speeds = read(wheels, now, [5.0, 5.0])
    assert list(speeds) == [5.0, 5.0]
    for now in np.arange(0.1, 0.3, 0.01):
        speeds = read(wheels, now, [5.0, 5.0 - now])
    assert list(np.isnan(speeds)) == [True, False]


@pytest.fixture
def sent(monkeypatch):
    """What is published, with plain records for the two message packages that PyPI lacks."""

    def stamped():
        return SimpleNamespace(header=None, drive=SimpleNamespace())

    monkeypatch.setitem(sys.modules, "ackermann_msgs.msg", Mock(AckermannDriveStamped=stamped))
    monkeypatch.setitem(sys.modules, "tf2_msgs.msg", Mock(TFMessage=SimpleNamespace))
    messages, node = defaultdict(list), Mock()
    node.get_namespace.return_value = "/"
    node.get_clock().now().nanoseconds = 5 * 10**9
    node.create_publisher = lambda _, topic, __: Mock(publish=messages[topic].append)
    return node, messages


class Cart:
    """10 kg on frictionless wheels. It is also the clock, the base and the wheels' topic."""

    def __init__(self, monkeypatch, has_data, slope=0.0, speed=1.0, last=(0.0, 0.0)):
        self.now, self.speed, self.place, self.last = 0.0, speed, 0.0, last
        self.recent, self.speeds, self._has_data = [], [], has_data
        self._pull = 9.81 * math.sin(math.radians(slope))
        torque = {"command.interface": "effort", "robot.mass": 10.0, "robot.max_torque": 5.0}
        monkeypatch.setattr(braking, "time", self)
        self.braking = braking.Braking(settings_from(ROBOT | torque, "test"), self, self, last)

    def monotonic(self):
        return self.now

    def send(self, command):
        self.last = command

    def take(self, now):
        joints = Joints(now, ["left", "right"], velocity=[self.speed / 0.1] * 2)
        return [(joints, now)] if self._has_data(round(now * 100)) else []

    def sleep(self, seconds):
        self.speed += seconds * (sum(self.last) / 0.1 / 10.0 + self._pull)
        self.place, self.now = self.place + seconds * self.speed, self.now + seconds
        self.speeds.append(self.speed)

    def brake(self, until):
        while not until():
            self.braking.step()
            self.sleep(0.01)


@pytest.mark.parametrize(
    ("has_data", "speed"),
    [
        pytest.param(lambda tick: tick > 250, 0.0, id="late"),
        pytest.param(lambda tick: not 15 < tick < 250, 0.0, id="gap"),
        pytest.param(lambda tick: tick % 10 == 0, 0.0, id="10 Hz"),
        pytest.param(lambda tick: tick % 20 == 0, 0.0, id="5 Hz"),
        pytest.param(lambda _: False, 1.0, id="never"),
    ],
)
def test_the_brake_acts_whenever_it_has_wheel_data_and_adds_no_speed(monkeypatch, has_data, speed):
    cart = Cart(monkeypatch, has_data, last=(3.0, 3.0))
    cart.brake(until=lambda: cart.braking.settled)
    assert cart.speed == pytest.approx(speed, abs=0.02)
    assert -0.1 < min(cart.speeds) <= max(cart.speeds) <= 1.0
    assert cart.now < 5
    assert not cart.braking.holding
    assert not any(cart.last)


@pytest.mark.parametrize("every", [1, 10, 14], ids=lambda ticks: f"{100 // ticks} Hz")
@pytest.mark.parametrize("slope", [12.0, -12.0], ids=["down", "up"])
def test_the_brake_holds_on_a_slope_until_it_is_released(monkeypatch, slope, every):
    cruising = -10.0 * 9.81 * math.sin(math.radians(slope)) * 0.1 / 2
    cart = Cart(monkeypatch, lambda tick: tick % every == 0, slope, last=(cruising, cruising))
    cart.brake(until=lambda: cart.now > 8)
    rest = cart.place
    cart.brake(until=lambda: cart.now > 14)
    assert cart.braking.holding
    assert cart.place == pytest.approx(rest, abs=0.02)
    assert max(np.abs(cart.speeds)) < 1.05
    cart.braking.release()
    assert not any(cart.last)


@pytest.fixture
def car(sent):
    changes = {"robot.drive": "ackermann", "robot.wheelbase": 0.4, "command.interface": "ackermann"}
    settings = settings_from(ROBOT | changes, "test")
    return settings, CommandPublisher(sent[0], settings)


def test_a_cars_stop_keeps_its_steering_and_asks_for_no_speed(sent, car):
    stop = braking.Braking(*car, Mock(recent=[], take=lambda _: []), last=[0.6, 0.3])
    stop.step()
    (message,) = sent[1]["drive"]
    assert (message.drive.speed, message.drive.steering_angle) == (0.0, 0.3)


def test_each_of_our_commands_matches_one_echo_though_some_are_lost_or_rounded(car):
    _, publisher = car
    for speed in (0.1, 0.0, 0.2, 0.3):
        publisher.send([speed, 0.0])
    received = [0.0, 0.0, 0.7, float(np.float32(0.3)), 0.1]
    echoes = [publisher.is_echo(Command(0.0, [speed, 0.0])) for speed in received]
    assert echoes == [True, False, False, True, False]


def test_the_transform_is_the_odometry(sent):
    node, messages = sent
    settings = settings_from(ROBOT | {"frames.publish_tf": True}, "test")
    loop = Loop(settings, adapt_inline=False)
    for now in np.arange(1, 50) / 100:
        loop.observe(Joints(now, ["left", "right"], velocity=[4.0 + now, 6.0 + now]))
        decision = loop.tick(now)
    Outputs(node, settings, lambda: "/tf").publish(decision, "odom")
    (sent_transform,) = messages["/tf"][0].transforms
    moved, odometry = sent_transform.transform, decision.odometry
    assert (sent_transform.header.frame_id, sent_transform.child_frame_id) == ("odom", "base_link")
    assert odometry.x > 0.1
    assert (moved.translation.x, moved.translation.y) == (odometry.x, odometry.y)
    assert 2 * math.atan2(moved.rotation.z, moved.rotation.w) == pytest.approx(odometry.yaw)


def test_loopback_leaves_the_users_domain_and_peers(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "70")
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.1")
    for environment in (loopback_environment() for _ in range(300)):
        assert environment["ROS_DOMAIN_ID"] != "70"
        assert environment["ROS_STATIC_PEERS"] == ""


def test_a_middleware_that_ignores_the_profile_is_confined_by_ros(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    assert loopback_environment()["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_wheels_that_were_braked_while_control_was_frozen_are_not_taken_for_frozen():
    torque = {"command.interface": "effort", "robot.mass": 10.0, "robot.max_torque": 5.0}
    loop = Loop(settings_from(ROBOT | torque, "test"), adapt_inline=False)
    loop.arm()
    for tick in [*range(1, 60), *range(220, 320)]:
        now, speed = tick / 100, min(tick / 50, 1.0) * (tick < 60)
        loop.observe(
            Imu(now, [0, 0, 1e-4 * (-1) ** tick], [2.0 * (tick <= 50), 0.01 * (-1) ** tick, 9.81])
        )
        loop.observe(Joints(now, ["left", "right"], velocity=[10 * speed] * 2))
        loop.observe(Twist(now, 1.0, 0.0))
        decision = loop.tick(now)
    assert (dict(decision.faults), decision.state.vx) == ({}, pytest.approx(0.0, abs=0.02))
