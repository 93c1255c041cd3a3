"""`init`, presets and `export`: from a log, a URDF or a name to better driving."""

import math

import numpy as np
import pytest
import yaml
from field_rig import (
    NAMES,
    RADIUS,
    SEPARATION,
    START,
    findings,
    mounted,
    readings,
    record,
    reversed_wheels,
    run,
    scaled,
    spoil,
    straight,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Command, Imu, Joints
from ferro_learn_ros.core.physics import angles, rotation
from ferro_learn_ros.core.presets import presets
from ferro_learn_ros.core.robot_file import load_settings, spell
from ferro_learn_ros.core.yaml_file import parse_yaml
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis


def link(name, inside=""):
    return f'<link name="{name}">{inside}</link>'


def joint(name, parent, child, xyz, rpy="0 0 0", axis="0 1 0", kind="continuous"):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/></joint>'
    )


TYRE = '<collision><geometry><cylinder radius="0.12" length="0.05"/></geometry></collision>'
URDF = "".join(
    [
        '<robot name="r">',
        link("base", '<inertial><mass value="20"/></inertial>'),
        *(link(name, TYRE) for name in ("a", "b", "c", "d", "trailing")),
        *map(link, ("imu_link", "fork", "arm", "bracket")),
        joint("rear_1", "base", "b", "-0.2 0.25 0"),
        joint("front_1", "base", "a", "0.2 0.25 0", "-1.5708 0 0", "0 0 1"),
        joint("mount", "base", "bracket", "0 -0.2 0", "0 0 3.14159", kind="fixed"),
        joint("front_2", "bracket", "c", "-0.2 0.05 0"),
        joint("rear_2", "bracket", "d", "0.2 0.05 0"),
        joint("pivot", "base", "fork", "-0.4 0.1 0", axis="0 0 1"),
        joint("idler", "fork", "trailing", "0 0 -0.1"),
        joint("shoulder", "base", "arm", "0 0.1 0.3", kind="revolute"),
        joint("imu", "base", "imu_link", "0.1 0 0.2", "3.14159 0 1.5708", kind="fixed"),
        "</robot>",
    ]
)


def init(tmp_path, *arguments):
    status, result, _ = run("init", *arguments, "--out", tmp_path / "robot.yaml", "--json")
    assert status == 0, result
    return load_settings(tmp_path / "robot.yaml"), result


@pytest.mark.parametrize("name", presets())
def test_a_preset_is_the_same_as_a_key_and_through_init(name, tmp_path):
    (tmp_path / "short.yaml").write_text(f"/**:\n  ros__parameters:\n    preset: {name}\n")
    assert init(tmp_path, "--preset", name)[0] == load_settings(tmp_path / "short.yaml")
    assert presets()[name].sources[0] in (tmp_path / "robot.yaml").read_text()


def test_the_files_own_lines_beat_its_preset(tmp_path):
    (tmp_path / "r.yaml").write_text("robot: {wheel_radius: 0.04}\npreset: TurtleBot3-Waffle")
    robot = load_settings(tmp_path / "r.yaml").robot
    assert (robot.wheel_radius, robot.wheel_separation) == (0.04, 0.287)
    (tmp_path / "r.yaml").write_text("preset: huskey")
    with pytest.raises(InputError, match="husky"):
        load_settings(tmp_path / "r.yaml")


def test_a_urdf_gives_wheels_by_their_place_and_not_their_names(tmp_path):
    (tmp_path / "r.urdf").write_text(URDF)
    found, _ = init(tmp_path, "--urdf", tmp_path / "r.urdf")
    robot = found.robot
    assert robot.wheel_names == ("front_1", "rear_1", "front_2", "rear_2")
    assert (robot.drive, robot.reversed_wheels) == ("skid_steer", ("front_2", "rear_2"))
    sizes = (robot.wheel_radius, robot.wheel_separation, robot.wheelbase, robot.mass)
    assert sizes == pytest.approx((0.12, 0.5, 0.4, 20), abs=1e-4)
    assert found.imu.rpy == pytest.approx((math.pi, 0, math.pi / 2), abs=1e-3)
    assert found.imu.xyz == (0.1, 0, 0.2)


def test_long_names_are_printed_whole(tmp_path):
    (tmp_path / "r.urdf").write_text(URDF.replace("front_1", "x" * 300))
    status, printed, _ = run("init", "--urdf", tmp_path / "r.urdf", "--out", tmp_path / "r.yaml")
    assert (status, "…" in printed) == (0, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (URDF[:200], "not valid XML"),
        (URDF.replace("0.12", "${radius}"), "xacro"),
        (URDF.replace("0.2 0.25 0", "0,2 0,25 0"), "bad number"),
        (URDF.replace("continuous", "fixed"), "0 left and 0 right"),
    ],
    ids=["cut", "xacro", "commas", "no wheels"],
)
def test_an_unusable_urdf_is_refused(tmp_path, text, cause):
    (tmp_path / "r.urdf").write_text(text)
    status, _, err = run("init", "--urdf", tmp_path / "r.urdf", "--out", tmp_path / "robot.yaml")
    assert (status, cause in err, (tmp_path / "robot.yaml").exists()) == (2, True, False)


def test_a_quirky_bag_alone_leads_to_a_controller_overlay(tmp_path):
    messages = mounted(180, 0, 0)(scaled(Joints, RADIUS, "velocity")(readings()))
    bag = record(tmp_path / "bag", reversed_wheels(1, -1)(messages), {"topics.imu": "/a/data"})
    found, _ = init(tmp_path, bag)
    assert found.robot.wheel_radius == pytest.approx(RADIUS, rel=0.01)
    assert (found.robot.reversed_wheels, found.topics.imu) == ((NAMES[1],), "/a/data")
    robot = ("--robot", tmp_path / "robot.yaml", "--json")
    assert not findings(run("check", bag, *robot)[1], "warning", "error")
    assert run("fit", bag, *robot, "--out", tmp_path / "model")[0] == 0
    export = ("export", tmp_path / "model", "--to", "ros2-control", "--out", tmp_path / "o.yaml")
    assert run(*export)[0] == 0
    overlay = yaml.safe_load((tmp_path / "o.yaml").read_text())
    p = overlay["diff_drive_controller"]["ros__parameters"]
    assert all(isinstance(value, float) for value in p.values())
    separation = p["wheel_separation"] * p["wheel_separation_multiplier"]
    assert separation == pytest.approx(SEPARATION, rel=0.015)
    radii = [p["wheel_radius"] * p[f"{side}_wheel_radius_multiplier"] for side in ("left", "right")]
    assert radii == pytest.approx([RADIUS, -RADIUS], rel=0.01)
    assert run(*export)[0] == 2


def test_a_guessed_radius_is_not_exported(tmp_path):
    bag = record(tmp_path / "bag", readings())
    robot = tmp_path / "robot.yaml"
    model = tmp_path / "m"
    assert init(tmp_path, bag)[0].robot.wheel_radius_guessed
    assert run("fit", bag, "--robot", robot, "--out", model)[0] == 0
    status, _, err = run("export", model, "--to", "ros2-control", "--out", tmp_path / "o.yaml")
    assert (status, "robot.wheel_radius" in err) == (2, True)


def test_a_separation_that_was_not_identified_is_not_exported(tmp_path):
    bag = record(tmp_path / "bag", readings(straight, seconds=4))
    assert "dimensions_guessed" in findings(init(tmp_path, bag)[1])
    run("fit", bag, "--robot", tmp_path / "robot.yaml", "--out", tmp_path / "model")
    out = tmp_path / "o.yaml"
    status, _, err = run("export", tmp_path / "model", "--to", "ros2-control", "--out", out)
    assert (status, "not identified" in err, out.exists()) == (2, True, False)


@pytest.mark.parametrize(
    "names",
    [
        ["fl_wheel_joint", "rl_wheel_joint", "fr_wheel_joint", "rr_wheel_joint"],
        ["lf_joint", "lr_joint", "rf_joint", "rr_joint"],
        ["r1/FrontLeftWheel", "r1/BackLeftWheel", "r1/FrontRightWheel", "r1/BackRightWheel"],
        ["left “1”", "left’s 2", "right ‘1’", "right’s 2"],
        ["left: #1", "left: #2", "right\n1", 'right"2'],
    ],
)
def test_wheels_are_recognised_by_their_names(tmp_path, names):
    others = ["wheel_drop_left_joint", "left_caster_wheel", "arm"]
    messages = [Joints(1.0 + t, [*names[::-1], *others], None, [0.0] * 7) for t in (0, 0.1, 0.2)]
    assert init(tmp_path, record(tmp_path / "bag", messages))[0].robot.wheel_names == tuple(names)


@pytest.mark.parametrize("interface", ["twist", "twist_stamped", "ackermann"])
def test_the_log_tells_what_the_base_takes(tmp_path, interface):
    car = {"robot.drive": "ackermann", "robot.wheelbase": 0.3} if interface == "ackermann" else {}
    messages = [*readings(seconds=1), Command(START + 1, [0.1, 0.0, 0.0])]
    command = {"command.interface": interface, "command.topic": "/base/cmd_vel"}
    found, _ = init(tmp_path, record(tmp_path / "bag", messages, car | command))
    assert (found.command.interface, found.command.topic) == (interface, "/base/cmd_vel")


@pytest.mark.parametrize("name", ["twist_mecanum", "ackermann"])
def test_other_drives_show_their_quirks_and_no_others(tmp_path, name):
    sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")
    robot = sim.BASES[name]
    stated = robot.settings({"topics.pose": ""})
    (loop := Loop(stated)).arm()
    course, sensors = sim.COURSES["eight"](robot), sim.Sensors(pose_rate=0)
    driven = sim.drive(loop, robot, course, sensors, seed=0, rate=loop.rate, duration=8)
    assert driven.decisions[-1].mode == "active"
    clean = spoil(Joints, effort=lambda _: None)(
        [m for _, m in driven.messages if isinstance(m, Joints | Imu)]
    )
    signs = np.repeat([1, -1], len(robot.wheels) // 2)
    both = mounted(180, 0, 0)(scaled(Joints, signs, "position", "velocity")(clean))
    for messages, codes in ((clean, []), (both, ["imu_upside_down", "wheel_reversed"])):
        log = open_log(record(tmp_path / f"bag{len(codes)}", messages), stated)
        found = Diagnosis(log, stated)
        assert [quirk.code for quirk in found.quirks] == codes
    assert found.settings.robot.reversed_wheels == stated.robot.right_wheel_names


def test_a_tables_columns_are_recognised_by_their_names(tmp_path):
    messages = readings()
    rows = [
        [j.time, *j.velocity, *i.gyro, *i.accel]
        for j, i in zip(messages[::2], messages[1::2], strict=True)
    ]
    header = "t,Left Speed,Right Speed,gyro_x,gyro_y,gyro_z,acc_x,acc_y,acc_z"
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    found, _ = init(tmp_path, tmp_path / "log.csv", "--wheel-radius", RADIUS)
    assert found.robot.wheel_separation == pytest.approx(SEPARATION, rel=0.02)


def test_a_guessed_radius_is_warned_of_until_it_is_measured(tmp_path):
    messages = readings(seconds=2)
    rows = [
        [j.time, *j.velocity, i.gyro[2], *i.accel]
        for j, i in zip(messages[::2], messages[1::2], strict=True)
    ]
    header, log = "time,wheel_left,wheel_right,gyro_z,ax,ay,az", tmp_path / "log.csv"
    np.savetxt(log, rows, delimiter=",", header=header, comments="")
    assert init(tmp_path, log)[0].columns.gyro == ("gyro_z",)
    robot = tmp_path / "robot.yaml"
    assert "dimensions_guessed" in findings(run("check", log, "--robot", robot, "--json")[1])
    robot.write_text(robot.read_text().replace("wheel_radius_guessed: true", ""))
    assert "dimensions_guessed" not in findings(run("check", log, "--robot", robot, "--json")[1])


def test_evaluate_reports_a_fault_in_the_log(tmp_path):
    good = record(tmp_path / "good", readings(seconds=4))
    init(tmp_path, good, "--wheel-radius", RADIUS)
    assert run("fit", good, "--robot", tmp_path / "robot.yaml", "--out", tmp_path / "model")[0] == 0
    bad = record(tmp_path / "bad", scaled(Imu, 180 / math.pi, "gyro")(readings(seconds=4)))
    _, result, _ = run("evaluate", tmp_path / "model", bad, "--json")
    assert list(findings(result, "warning", "error")) == ["gyro_unit"]


def test_nothing_is_overwritten_or_written_for_an_unsuitable_log(tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    (tmp_path / "noise.mcap").write_bytes(np.random.default_rng(0).bytes(5000))
    messages = readings(seconds=1)
    bag = record(tmp_path / "bag", messages)
    imu_only = record(tmp_path / "imu", [m for m in messages if isinstance(m, Imu)])
    nameless = record(tmp_path / "nameless", spoil(Joints, names=lambda _: ["a", "b"])(messages))
    for *arguments, out, cause in (
        (bag, "mine.yaml", "never overwritten"),
        (bag, "bag/robot.yaml", "inside a log"),
        ("new.yaml", "Give a log"),
        (tmp_path / "absent", "new.yaml", "no such file"),
        (tmp_path / "noise.mcap", "new.yaml", "no whole message"),
        (imu_only, "new.yaml", "JointState"),
        (nameless, "new.yaml", "from a, b"),
        (bag, "--preset", "husky", "new.yaml", "has no joint"),
    ):
        status, _, err = run("init", *arguments, "--out", tmp_path / out)
        assert (status, len(err.strip().splitlines())) == (2, 1)
        assert cause in err
    assert (tmp_path / "mine.yaml").read_text() == "mine"
    assert not (tmp_path / "new.yaml").exists()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(max_codepoint=0x17F) | st.sampled_from("“”‘’−\u200b"))))
def test_any_name_reads_back_as_it_was_written(names):
    assert yaml.safe_load(spell(names)) == parse_yaml(spell(names), "test") == names


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.tuples(*[st.floats(-3.2, 3.2) | st.sampled_from([math.pi / 2, -math.pi / 2])] * 3))
def test_angles_are_a_urdfs(rpy):
    expected = Rotation.from_euler("xyz", rpy).as_matrix()
    assert rotation(*rpy) == pytest.approx(expected)
    assert rotation(*angles(expected)) == pytest.approx(expected, abs=1e-3)


def test_a_real_parked_robot_is_described_by_its_bag_and_identifies_nothing(data, tmp_path):
    bag = data / "bags" / "turtlebot3_parked.mcap"
    robot = init(tmp_path, bag)[0].robot
    assert (robot.wheel_radius, robot.wheel_separation) == (0.033, 0.16)
    status, result, _ = run("fit", bag, "--robot", tmp_path / "robot.yaml", "--json")
    assert (status, result["parameters"]["wheel_separation"]["identified"]) == (0, False)
    assert set(findings(result, "warning")) == {"too_little_data"}


def test_a_real_bag_without_a_urdf_gives_its_dimensions_by_its_odometry(data, tmp_path):
    found, _ = init(tmp_path, data / "bags" / "turtlebot3_ros1.bag")
    sizes = (found.robot.wheel_radius, found.robot.wheel_separation)
    assert sizes == pytest.approx((0.033, 0.288), rel=0.02)
    assert (found.imu.gravity_removed, found.command.interface) == (True, "twist")


def test_a_real_four_wheeler_has_its_right_side_reversed(data, tmp_path):
    robot = init(tmp_path, data / "bags" / "abitobot_gazebo")[0].robot
    assert robot.right_wheel_names == ("wheel_right_front_joint", "wheel_right_back_joint")
    assert robot.reversed_wheels == robot.right_wheel_names


@pytest.mark.parametrize("run_name", ["snow/04", "snow/05", "snow/16"])
def test_a_real_husky_stuck_in_snow_is_given_no_false_quirk(data, tmp_path, run_name):
    (tmp_path / "r.yaml").write_text(
        "preset: husky\nrobot: {joint_velocity_unit: m/s}\n"
        "columns: {gyro: [wx, wy, wz], accel: [ax, ay, az], wheel_velocity: [velL, velR]}"
    )
    stated = load_settings(tmp_path / "r.yaml")
    assert Diagnosis(open_log(data / "borealtc" / run_name, stated), stated).settings == stated
