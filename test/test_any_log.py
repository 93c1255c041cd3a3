"""Logs as other robots and other tools write them give the readings of a clean one."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from field_rig import (
    NAMES,
    RADIUS,
    ROBOT,
    SEPARATION,
    START,
    findings,
    readings,
    record,
    run,
    scaled,
    slalom,
    spoil,
)

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Imu, Joints, Pose
from ferro_learn_ros.core.robot_file import changed, load_settings, settings_from
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.estimate.wheel_reader import WheelReader
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.logs.runs import read_runs
from ferro_learn_ros.logs.tables.in_memory import as_paths
from ferro_learn_ros.logs.wheel_source import WheelSource, wheel_velocities
from ferro_learn_ros.templates.machines import machine_of
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis
from ferro_learn_ros.workflows.robot.init import draft_robot

CLEAN = readings()
JOINTS, IMUS = ([m for m in CLEAN if isinstance(m, kind)] for kind in (Joints, Imu))
SETTINGS = settings_from(ROBOT, "test")


def poses(noise=0.003):
    times = np.arange(0, 10, 0.001)
    speed, turn = np.transpose([slalom(t) for t in times])
    yaw = np.cumsum(turn) / 1000
    place = np.cumsum(speed * np.exp(1j * yaw)) / 1000
    rows = np.column_stack([place.real, place.imag, yaw])[::50]
    rows += np.random.default_rng(0).normal(0, noise, rows.shape)
    return [Pose(START + t, *row) for t, row in zip(times[::50], rows.tolist(), strict=True)]


POSES = poses()


def merged(*streams):
    return sorted((m for stream in streams for m in stream), key=lambda m: m.time)


def diagnose(tmp_path, messages, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    stated = changed(SETTINGS, changes)
    found = Diagnosis(open_log(record(tmp_path / "bag", messages, changes), stated), stated)
    return found.settings, {f.code: f for f in found.findings({}) if f.severity != "info"}


def write_csv(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]) + "\n")


def nanoseconds(message):
    return round((message.time - START) * 1e9) + round(START) * 10**9


IMU_FIELDS = [f"{k}.{axis}" for k in ("angular_velocity", "linear_acceleration") for axis in "xyz"]


def rostopic(folder):
    joints = [f"field.{k}{i}" for k in ("name", "position", "velocity") for i in (0, 1)]
    rows = [[nanoseconds(m)] * 2 + [*NAMES, *m.position, *m.velocity] for m in JOINTS]
    write_csv(folder / "run-_joint_states.csv", ["%time", "field.header.stamp", *joints], rows)
    rows = [[nanoseconds(m), *m.gyro, *m.accel] for m in IMUS]
    write_csv(folder / "run-_imu.csv", ["%time", *(f"field.{k}" for k in IMU_FIELDS)], rows)


def bagpy(folder):
    header = ["Time", "header.stamp.secs", "header.stamp.nsecs", "name", "position", "velocity"]
    rows = [
        [m.time, *divmod(nanoseconds(m), 10**9), f'"{NAMES}"']
        + [f'"{tuple(each.tolist())}"' for each in (m.position, m.velocity)]
        for m in JOINTS
    ]
    write_csv(folder / "joint_states.csv", header, rows)
    rows = [[m.time, *m.gyro, *m.accel] for m in IMUS]
    write_csv(folder / "imu-data.csv", ["Time", *IMU_FIELDS], rows)


def plotjuggler(folder):
    joints = [f"/joint_states/{name}/{k}" for k in ("position", "velocity") for name in NAMES]
    header = ["__time", *joints, *(f"/imu/{k.replace('.', '/')}" for k in IMU_FIELDS)]
    rows = [
        [m.time, *m.position, *m.velocity, *[""] * 6]
        if isinstance(m, Joints)
        else [m.time, *[""] * 4, *m.gyro, *m.accel]
        for m in CLEAN
    ]
    write_csv(folder / "plot.csv", header, rows)


def milliseconds_and_units(folder):
    rows = [[round(1000 * (m.time - START)), *(m.velocity * 60 / math.tau)] for m in JOINTS]
    write_csv(folder / "wheels.csv", ["time", "left speed (rpm)", "right speed (rpm)"], rows)
    rows = [[round(1000 * (m.time - START)), math.degrees(m.gyro[2])] for m in IMUS]
    write_csv(folder / "gyro.csv", ["time", "gyro_z"], [["ms", "°/s"], *rows])


def a_file_for_each_wheel(folder):
    for side, name in enumerate(("velL", "velR")):
        rows = [[*divmod(nanoseconds(m), 10**9), m.velocity[side]] for m in JOINTS]
        write_csv(folder / f"{name}.csv", ["s", "ns", name], rows)
    rows = [[nanoseconds(m), *m.gyro] for m in IMUS]
    write_csv(folder / "imu.csv", ["timestamp", "wx", "wy", "wz"], rows)


@pytest.mark.parametrize(
    "export", [rostopic, bagpy, plotjuggler, milliseconds_and_units, a_file_for_each_wheel]
)
def test_init_reads_an_export_with_no_edit(tmp_path, export):
    export(tmp_path)
    (tmp_path / "images").mkdir()
    settings = draft_robot(tmp_path, None, None, RADIUS).settings
    assert settings.robot.wheel_separation == pytest.approx(SEPARATION, rel=0.01)
    read = [message for _, message in open_log(tmp_path, settings)]
    joints, imus = ([m for m in read if isinstance(m, kind)] for kind in (Joints, Imu))
    np.testing.assert_allclose([m.velocity for m in joints], [m.velocity for m in JOINTS], 0, 1e-4)
    np.testing.assert_allclose([m.gyro[2] for m in imus[-300:]], [m.gyro[2] for m in IMUS[-300:]])
    assert joints[-1].time - joints[0].time == pytest.approx(9.975, abs=1e-5)


def test_ticks_get_their_scale_from_a_pose_with_a_quaternion(tmp_path):
    rows = [[m.time, *np.round(m.position * 2048 / math.tau)] for m in JOINTS]
    write_csv(tmp_path / "encoders.csv", ["time", "left_ticks", "right_ticks"], rows)
    rows = [[m.time, m.x, m.y, 0, 0, math.sin(m.yaw / 2), math.cos(m.yaw / 2)] for m in POSES]
    write_csv(tmp_path / "mocap.csv", ["time", "x", "y", "qx", "qy", "qz", "qw"], rows)
    robot = draft_robot(tmp_path, None, None, RADIUS).settings.robot
    assert robot.joint_position_scale == pytest.approx(math.tau / 2048, rel=1e-5)
    assert robot.wheel_separation == pytest.approx(SEPARATION, rel=0.02)
    assert not robot.wheel_radius_guessed


def test_ticks_that_nothing_measures_are_asked_about(tmp_path):
    ticks = spoil(Joints, position=lambda q: np.round(q * 500), velocity=lambda _: None)(JOINTS)
    assert diagnose(tmp_path, ticks)[1]["joint_scale"].severity == "error"


@pytest.mark.parametrize("gear", [2, 5, 30])
@pytest.mark.parametrize("pose", [POSES, []], ids=["pose", "no pose"])
def test_a_gearbox_is_attributed_to_the_wheels(tmp_path, gear, pose):
    geared = scaled(Joints, gear, "position", "velocity")(CLEAN)
    fixed, found = diagnose(tmp_path, merged(geared, pose), topics__pose="pose" * bool(pose))
    assert found.keys() - {"dimensions_guessed"} == {"joint_scale"}
    assert fixed.robot.wheel_separation == SETTINGS.robot.wheel_separation
    assert fixed.robot.joint_velocity_scale == pytest.approx(1 / gear, rel=0.01 if pose else 0.12)
    assert fixed.robot.wheel_radius_guessed == (not pose)


@pytest.mark.parametrize("scale", [1 / 8, 1 / 2])
@pytest.mark.parametrize("pose", [POSES, []], ids=["pose", "no pose"])
def test_a_wrong_range_is_attributed_to_the_gyro(tmp_path, scale, pose):
    messages = merged(scaled(Imu, scale, "gyro")(CLEAN), pose)
    fixed, found = diagnose(tmp_path, messages, topics__pose="pose" * bool(pose))
    assert (list(found), fixed.robot) == (["gyro_scale"], SETTINGS.robot)


@pytest.mark.parametrize("delay", [0.12, -0.15])
def test_a_late_imu_is_timed(tmp_path, delay):
    fixed, found = diagnose(tmp_path, merged(JOINTS, spoil(Imu, time=lambda t: t + delay)(IMUS)))
    assert (list(found), fixed.imu.delay) == (["imu_late"], pytest.approx(delay, abs=0.015))


def test_a_gyros_bias_does_not_hide_gravity_in_a_log_that_never_rests(tmp_path):
    vesc = spoil(
        Imu, gyro=lambda g: np.degrees(g) + np.array([1, -0.5, 0]), accel=lambda a: a / 9.81
    )
    driving = vesc([m for m in CLEAN if m.time > START + 3])
    assert diagnose(tmp_path, driving, imu__gyro_unit="deg/s", imu__accel_unit="g")[1] == {}


def test_a_second_publisher_is_named_and_never_read(tmp_path):
    both = merged(CLEAN, [Joints(m.time + 0.005, NAMES, [0.0, 0.0]) for m in JOINTS[::4]])
    assert list(diagnose(tmp_path, both)[1]) == ["second_publisher"]
    reader = WheelReader(SETTINGS)
    read = [r for m in both if isinstance(m, Joints) for r in reader.read(m.time, m)]
    np.testing.assert_array_equal([r.speeds for r in read], [m.velocity for m in JOINTS])


def test_counters_that_are_reset_are_no_second_publisher(tmp_path):
    reset = spoil(Joints, 9, position=np.zeros_like, velocity=np.zeros_like)(CLEAN)
    assert "second_publisher" not in diagnose(tmp_path, reset)[1]


@pytest.mark.parametrize(
    ("topic", "noise", "used"), [("odom", 0, False), ("odom", 0.02, True), ("truth/odom", 0, True)]
)
def test_the_bases_own_odometry_is_not_taken_for_a_pose(tmp_path, topic, noise, used):
    stated = changed(SETTINGS, {"topics.pose": topic})
    bag = record(tmp_path / "bag", merged(CLEAN, poses(noise)), {"topics.pose": topic})
    log = open_log(bag, stated)
    assert any(isinstance(message, Pose) for _, message in log) == used
    assert [finding.code for finding in log.findings] == ["own_odometry"] * (not used)


@pytest.mark.parametrize("with_twist", [True, False])
def test_odometry_stands_in_for_the_wheels_and_gives_a_multiplier(tmp_path, with_twist):
    """The base takes its wheels for 10% nearer together than they are."""
    with BagWriter(tmp_path / "bag", SETTINGS) as bag:
        place, yaw = 0j, 0.0
        for imu in IMUS:
            speed, turn = slalom(imu.time - START) * [1, 1.1]
            yaw += turn / 40
            place += speed * np.exp(1j * (yaw - turn / 80)) / 40
            _, odometry = bag._to_ros(Pose(imu.time, place.real, place.imag, yaw))
            twist = odometry.twist.twist
            twist.linear = replace(twist.linear, x=speed * with_twist)
            twist.angular = replace(twist.angular, z=turn * with_twist)
            data = bytes(bag._store.serialize_cdr(odometry, odometry.__msgtype__))
            bag.write_serialised("odom", odometry.__msgtype__, data, imu.time)
            bag.write(Joints(imu.time, NAMES, [0.0, 0.0]))
            bag.write(imu)
    (tmp_path / "r.yaml").write_text(draft_robot(tmp_path / "bag", None, None, None).text())
    robot = load_settings(tmp_path / "r.yaml")
    _, result, _ = run("check", tmp_path / "bag", "--robot", tmp_path / "r.yaml", "--json")
    multiplier = result["parameters"]["wheel_separation"]["value"] / robot.robot.wheel_separation
    assert (robot.topics.odometry, multiplier) == ("/odom", pytest.approx(1.1, abs=0.02))
    assert "wheel_separation × 1." in findings(result)["odometry_as_wheels"]


def true_and_read_speeds(averaged, pose_errors):
    """Read 10 s of odometry at 20 Hz, whose twist is the mean of some cycles. Return the last 7."""
    source = WheelSource(changed(SETTINGS, {"topics.odometry": "odom"}))
    times = np.arange(0, 10, 0.05)
    speeds = np.array([slalom(t)[0] for t in times])
    places = np.cumsum(speeds) * 0.05 + pose_errors
    twists = np.convolve(speeds, np.ones(averaged) / averaged)
    read = []
    for time, place, twist in zip(times, places, twists, strict=False):
        message = SimpleNamespace(
            header=SimpleNamespace(stamp=SimpleNamespace(sec=1 + time, nanosec=0)),
            pose=SimpleNamespace(position=vector(place), orientation=vector(w=1.0)),
            twist=SimpleNamespace(twist=SimpleNamespace(linear=vector(twist), angular=vector())),
        )
        read.append(source.read(message, 0.0).velocity[0] * RADIUS)
    return speeds[60:], np.array(read[60:])


@pytest.mark.parametrize(("averaged", "pose_noise"), [(10, 0.0), (1, 0.002)])
def test_an_averaged_twist_gives_way_to_the_pose_and_a_noisy_pose_does_not(averaged, pose_noise):
    noise = np.random.default_rng(0).normal(0, pose_noise, 200)
    speeds, read = true_and_read_speeds(averaged, noise)
    np.testing.assert_allclose(read, speeds, atol=1e-6)


def test_encoders_read_out_of_step_do_not_make_the_speed_swing():
    speeds, read = true_and_read_speeds(10, np.resize([0.002, -0.002], 200))  # ±0.08 m/s
    np.testing.assert_allclose(read[1:], (speeds[1:] + speeds[:-1]) / 2, atol=1e-6)


def vector(x=0.0, w=0.0):
    return SimpleNamespace(x=x, y=0.0, z=0.0, w=w)


def test_odometry_gives_way_to_joints_that_turn():
    source = WheelSource(changed(SETTINGS, {"topics.odometry": "odom"}))
    header = SimpleNamespace(stamp=SimpleNamespace(sec=1, nanosec=0))
    joints = SimpleNamespace(header=header, name=NAMES, position=[0, 0], velocity=[], effort=[])
    assert source.read(joints, 1.0) is None
    joints.position = [0.1, 0.1]
    assert source.read(joints, 1.0).position == [0.1, 0.1]
    assert source.read(SimpleNamespace(twist=None), 1.0) is None


def test_a_mecanum_bases_twist_at_an_offset_frame_gives_the_textbook_wheels():
    sides = {"robot.left_wheel_names": ["fl", "rl"], "robot.right_wheel_names": ["fr", "rr"]}
    layout = {"robot.drive": "mecanum", "robot.wheelbase": 0.2, "robot.base_xy": [0.5, 0.0]}
    robot = changed(SETTINGS, sides | layout | {"robot.reversed_wheels": ["rr"]}).robot
    vx, vy, spin = 1.0, 0.2, 2.0 * (0.4 + 0.2) / 2
    treads = [vx - vy - spin, vx + vy - spin, vx + vy + spin, -(vx - vy + spin)]
    assert wheel_velocities(robot, vx, vy + 2.0 * 0.5, 2.0) == pytest.approx(
        np.divide(treads, RADIUS)
    )


CART = {"states": ["x"], "inputs": ["force"], "equations": {"x": "force"}}


def cart_run(path, **more):
    (only,), _ = read_runs(path, machine_of(system_file_from(CART | more)))
    return [only.time[-1], only.inputs[-1, 0], only.measured[-1, 0]]


@pytest.mark.parametrize(
    ("header", "more", "expected"),
    [
        ("time,force,x\ns,kN,m", {}, [2, 3000, 4]),
        ("time,force,x\nms,lbf,in", {}, [0.002, 13.34466, 0.1016]),
        ("time (min),force [Nm],x (°)", {}, [120, 3, math.radians(4)]),
        ("time,force,x\ns,lb,m", {"units": {"force": "N", "x": "mm"}}, [2, 13.34466, 4000]),
        ("time,force,x (mm)", {"columns": {"x": "x (mm)"}}, [2, 3, 4]),
        ("time,force,x\n[s],[%],[degC]", {}, [2, 3, 4]),
    ],
)
def test_stated_units_are_converted(tmp_path, header, more, expected):
    (tmp_path / "log.csv").write_text(f"{header}\n0,0,0\n2,3,4\n", encoding="utf-8")
    assert cart_run(tmp_path / "log.csv", **more) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"12:00:0{i // 9},{i},{i}\n" for i in range(45)), "fractions of a second"),
        ("s,g,m\n0,0,0\n1,1,1\n", "may be a mass"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, cause):
    (tmp_path / "log.csv").write_text("time,force,x\n" + text)
    with pytest.raises(InputError, match=cause):
        cart_run(tmp_path / "log.csv")


@pytest.mark.parametrize("as_index", [False, True])
@pytest.mark.parametrize(
    "time",
    [
        [0.0, 0.25],
        pd.to_timedelta([0, 250], "ms"),
        pd.to_datetime([0, 250], unit="ms"),
        pd.date_range("2024-03-01", periods=2, freq="250ms", tz="Europe/Oslo"),
    ],
    ids=["seconds", "timedelta", "datetime", "zoned"],
)
def test_a_dataframe_may_have_text_dates_and_its_time_as_index(time, as_index):
    frame = pd.DataFrame({"time": time, "note": ['a, "b"\nc', None], "force": [1, 2], "x": [3, 4]})
    frame = frame.set_index("time").rename_axis(None) if as_index else frame
    with as_paths([frame]) as (path,):
        assert cart_run(path) == pytest.approx([0.25, 2, 4])


@pytest.mark.parametrize(
    ("log", "preset", "expected"),
    [
        ("kobuki", None, {"robot.wheel_radius": 0.035, "robot.wheel_separation": 0.24}),
        ("optiodom", None, {"robot.wheel_radius": 0.0419, "robot.wheel_separation": 0.2019}),
        ("f1tenth/ds5", "f1tenth", {"imu.rpy": (0, 0, math.pi / 2)}),
        ("bags/husky_odometry.bag", None, {"imu.rpy": (math.pi / 2, 0, -math.pi / 2)}),
    ],
)
def test_real_logs_go_through_init_as_published(data, log, preset, expected):
    draft = draft_robot(data / log, preset, None, None)
    assert [finding for finding in draft.findings if finding.severity != "info"] == []
    for key, value in expected.items():
        assert draft.values[key] == pytest.approx(value, rel=0.02)
