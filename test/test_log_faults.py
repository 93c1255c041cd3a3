"""The faults that people meet in real logs: each is named, and changes no estimate."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import yaml
from field_rig import (
    MASS,
    NAMES,
    RADIUS,
    RATE,
    ROBOT,
    SEPARATION,
    START,
    findings,
    mounted,
    readings,
    record,
    reversed_wheels,
    run,
    scaled,
    slalom,
    spoil,
    straight,
)

from ferro_learn_ros.core.messages import Command, Imu, Joints, Twist
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.runtime.checks.config_check import ConfigCheck
from ferro_learn_ros.runtime.input_validation import InputValidator
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis

CLEAN = readings()
IN_DEGREES = scaled(Imu, 180 / math.pi, "gyro")
IN_G = scaled(Imu, 1 / 9.81, "accel")
IN_METRES = scaled(Joints, RADIUS, "velocity")
WEIGHTLESS = spoil(Imu, accel=lambda accel: accel - [0, 0, 9.81])
NO_POSITION = spoil(Joints, position=lambda _: None)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    def check(messages, changes=None, command="check"):
        folder = tmp_path_factory.mktemp("case")
        (folder / "robot.yaml").write_text(yaml.safe_dump(ROBOT | (changes or {})))
        bag = record(folder / "bag", messages)
        status, result, _ = run(command, bag, "--robot", folder / "robot.yaml", "--json")
        assert status == 2 or status == bool(findings(result, "error"))
        return result

    return check


def value(result, name):
    estimate = result["parameters"][name]
    return estimate["value"] if estimate["identified"] else None


@pytest.fixture(scope="module")
def same(check):
    clean = check(CLEAN)
    assert not findings(clean, "warning", "error")
    assert clean["rates"] == pytest.approx({"wheels": RATE, "imu": RATE})
    assert value(clean, "wheel_separation") == pytest.approx(SEPARATION, rel=0.01)
    assert value(clean, "mass") == pytest.approx(MASS, rel=0.05)

    def same(result, rel=0.002, names=("wheel_separation", "mass")):
        for name in names:
            assert value(result, name) == pytest.approx(value(clean, name), rel=rel)

    return same


def spoiled(spoilers, messages=CLEAN):
    for spoiler in spoilers:
        messages = spoiler(messages)
    return messages


@pytest.mark.parametrize(
    ("spoilers", "codes"),
    [
        ([IN_METRES], {"joint_velocity_unit"}),
        ([IN_METRES, NO_POSITION], {"joint_velocity_unit"}),
        ([reversed_wheels(1, -1)], {"wheel_reversed"}),
        ([reversed_wheels(-1, 1)], {"wheel_reversed"}),
        ([reversed_wheels(-1, -1)], {"wheel_reversed"}),
        ([scaled(Joints, 60 / math.tau, "velocity")], {"joint_scale"}),
        ([spoil(Joints, position=lambda q: np.round(q * 4096 / math.tau))], {"joint_scale"}),
        ([IN_DEGREES], {"gyro_unit"}),
        ([IN_G], {"accel_unit"}),
        ([mounted(180, 0, 0)], {"imu_upside_down"}),
        ([mounted(0, 180, 0)], {"imu_upside_down", "imu_rotated"}),
        ([mounted(0, 0, 90)], {"imu_rotated"}),
        ([mounted(90, 0, -90)], {"imu_rotated"}),
        ([mounted(0, 20, 0)], {"imu_rotated"}),
        ([WEIGHTLESS], {"gravity_removed"}),
        (
            [WEIGHTLESS, mounted(180, 0, 0), IN_G],
            {"gravity_removed", "imu_upside_down", "accel_unit"},
        ),
        (
            [mounted(180, 0, 90), IN_DEGREES, IN_G, IN_METRES, reversed_wheels(-1, 1)],
            {"imu_upside_down", "imu_rotated", "gyro_unit", "accel_unit"}
            | {"joint_velocity_unit", "wheel_reversed"},
        ),
    ],
)
def test_a_quirk_is_corrected_and_its_line_fixes_the_file(check, same, spoilers, codes, tmp_path):
    messages = spoiled(spoilers)
    result = check(messages)
    warnings = findings(result, "warning", "error")
    assert set(warnings) == codes
    same(result)
    lines = {}
    for message in warnings.values():
        lines |= yaml.safe_load(re.search("set (.*)", message)[1])
    fixed = settings_from(ROBOT | lines, "test")
    assert not Diagnosis(open_log(record(tmp_path / "bag", messages), fixed), fixed).quirks


def test_fit_corrects_as_replay_does(check):
    clean = check(CLEAN, command="fit")
    result = check(spoiled([mounted(180, 0, 0), reversed_wheels(1, -1)]), command="fit")
    assert set(findings(result, "warning")) == {"imu_upside_down", "wheel_reversed"}
    for name in ("wheel_separation", "mass"):
        assert value(result, name) == pytest.approx(value(clean, name), rel=0.002)


def test_straight_driving_tells_a_reversed_side_by_the_accelerometer(check):
    result = check(reversed_wheels(-1, 1)(readings(straight)))
    assert findings(result)["wheel_reversed"].endswith("[left_wheel]")
    assert value(result, "wheel_separation") is None
    assert "wheel_separation, turn" in findings(result)["not_excited"]


@pytest.mark.parametrize("twist", [(0, 1), (1, 1), (1, 0.3), (-0.5, 0)])
@pytest.mark.parametrize("spoilers", [[], [WEIGHTLESS]])
def test_steady_driving_raises_no_false_alarm(twist, spoilers, tmp_path):
    settings = settings_from(ROBOT, "test")
    messages = spoiled(spoilers, readings(lambda _: np.array(twist, dtype=float), seconds=4))
    quirks = Diagnosis(open_log(record(tmp_path / "bag", messages), settings), settings).quirks
    assert [quirk.code for quirk in quirks] == ["gravity_removed"] * len(spoilers)


@pytest.mark.parametrize(
    ("spoiler", "code"),
    [
        (spoil(Joints, names=lambda names: names[::-1]), "wheels_swapped"),
        (scaled(Joints, [1, -1], "effort"), "effort_reversed"),
        (scaled(Joints, 0.3, "velocity"), "joint_velocity_unit"),
        (scaled(Imu, 100, "accel"), "accel_unit"),
    ],
)
def test_what_no_setting_can_fix_is_an_error(check, spoiler, code):
    assert code in findings(check(spoiler(CLEAN)), "error")


def test_joints_match_by_name_among_others_and_over_messages(check, same):
    def split(m):
        for i in (1, 0):
            arrays = ([7.0, values[i]] for values in (m.position, m.velocity, m.effort))
            yield Joints(m.time, ["arm", NAMES[i]], *arrays)

    same(check([part for m in CLEAN for part in (split(m) if isinstance(m, Joints) else [m])]))


def test_an_absent_wheel_is_refused_with_the_joints_seen(check):
    result = check(spoil(Joints, names=lambda _: ["left_wheel", "other"])(CLEAN))
    assert "left_wheel, other" in findings(result, "error")["joint_missing"]


@pytest.mark.parametrize("effort", [None, [math.nan] * 2, [0.0] * 2])
def test_without_effort_the_mass_is_unknown(check, same, effort):
    result = check(spoil(Joints, effort=lambda _: effort)(CLEAN))
    same(result, names=["wheel_separation"])
    assert value(result, "mass") is None
    assert "effort_missing" in findings(result)


def test_amperes_are_the_same_given_the_constant_and_noticed_without(check, same):
    messages = scaled(Joints, 1 / 0.25, "effort")(CLEAN)
    same(check(messages, {"robot.torque_constant": 0.25}))
    suggested = re.search(r"suggest ([\d.]+)\.", findings(check(messages))["effort_unit"])[1]
    assert float(suggested) == pytest.approx(0.25, rel=0.3)


def test_a_recorded_command_in_amperes_stands_in_for_effort(check, same):
    messages = reversed_wheels(1, -1)(CLEAN)
    joints = [m for m in messages if isinstance(m, Joints)]
    commands = [Command(m.time - 2 / RATE, m.effort / 0.25) for m in joints[2:]]
    messages = sorted([*spoil(Joints, effort=lambda _: None)(messages), *commands], key=_time)
    same(check(messages, {"robot.torque_constant": 0.25}), rel=0.01)


def _time(message):
    return message.time


@pytest.mark.parametrize("velocity", [None, [0.0] * 2, [math.nan] * 2])
def test_positions_stand_in_for_velocity_even_if_they_wrap(check, same, velocity):
    wrapped = spoil(
        Joints, velocity=lambda _: velocity, position=lambda q: np.angle(np.exp(1j * q))
    )
    result = check(wrapped(CLEAN))
    same(result, rel=0.02)
    assert "velocity_missing" in findings(result)


def test_a_parked_robot_learns_its_gyros_bias_and_holds_its_heading():
    loop, yaws = Loop(settings_from(ROBOT, "test")), []
    biased = spoil(Imu, gyro=lambda gyro: np.add(gyro, [0, 0, 0.02]))
    for message in biased(readings(lambda _: np.zeros(2))):
        loop.observe(message)
        yaws.append((decision := loop.tick(message.time)).state.yaw)
    assert decision.parameters["gyro_bias"].value == pytest.approx(0.02, abs=0.002)
    assert np.ptp(yaws[len(yaws) // 2 :]) < 0.005  # 0.1 rad if the bias were not learned


def test_a_skid_steer_gives_its_effective_separation_with_one_wheel_reversed(check):
    names = ["fl", "rl", "fr", "rr"]

    def spread(values):
        return np.repeat(values, 2) * [-1, 1, 1, 1]

    four = spoil(Joints, names=lambda _: names, position=spread, velocity=spread, effort=spread)
    robot = {"robot.drive": "skid_steer", "robot.wheel_separation": 0.3, "robot.wheelbase": 0.25}
    sides = {"robot.left_wheel_names": names[:2], "robot.right_wheel_names": names[2:]}
    result = check(spoil(Joints, effort=lambda _: None)(four(CLEAN)), robot | sides)
    assert findings(result)["wheel_reversed"].endswith("[fl]")
    assert value(result, "wheel_separation") == pytest.approx(SEPARATION, rel=0.03)


def test_a_separation_far_from_the_nominal_one_is_still_found(check, same):
    result = check(CLEAN, {"robot.wheel_separation": 1.2})
    assert "dimensions_implausible" in findings(result, "warning")
    same(result, rel=0.01, names=["wheel_separation"])


@pytest.mark.parametrize("covariance", [0.0, -1.0])
def test_a_zero_quaternion_and_any_covariance_change_nothing(check, same, covariance, monkeypatch):
    to_ros = BagWriter._to_ros

    def careless(writer, message):
        topic, ros = to_ros(writer, message)
        if isinstance(message, Imu):
            ros.orientation.w = 0.0
            for name in ("orientation", "angular_velocity", "linear_acceleration"):
                getattr(ros, f"{name}_covariance")[0] = covariance
        return topic, ros

    monkeypatch.setattr(BagWriter, "_to_ros", careless)
    same(check(CLEAN), rel=1e-9)


@pytest.mark.parametrize(("kind", "name"), [(Imu, "The IMU"), (Joints, "right_wheel")])
def test_a_frozen_sensor_is_named_and_bridged(check, same, kind, name):
    last = [m for m in CLEAN if isinstance(m, kind) and m.time < START + 5][-1]
    if kind is Imu:
        freeze = spoil(Imu, 5, 7, gyro=lambda _: last.gyro, accel=lambda _: last.accel)
    else:
        held = {"position": lambda q: [q[0], last.position[1]]}
        freeze = spoil(Joints, 5, 7, velocity=lambda w: [w[0], last.velocity[1]], **held)
    result = check(freeze(CLEAN))
    assert name in findings(result, "warning")["sensor_frozen"]
    same(result, rel=0.02, names=["wheel_separation"])


def test_spikes_change_nothing(check, same):
    spikes = [spoil(Imu, t, t + 0.02, gyro=lambda gyro: gyro + 30) for t in (3.99, 5.99)]
    spikes += [
        spoil(Joints, t, t + 0.02, velocity=lambda w: np.add(w, [200, 0])) for t in (4.99, 6.99)
    ]
    same(check(spoiled(spikes)), rel=0.02)


def test_a_gap_is_reported_and_bridged(check, same):
    result = check([m for m in CLEAN if not (isinstance(m, Imu) and 5 < m.time - START < 6)])
    assert "The IMU fell silent once, for 1.00 s" in findings(result)["sensor_gap"]
    same(result, rel=0.02)


def test_one_silent_encoder_is_named(check):
    alone = dict.fromkeys(("names", "position", "velocity", "effort"), lambda values: values[:1])
    assert "right_wheel" in findings(check(spoil(Joints, 5, 6, **alone)(CLEAN)))["sensor_gap"]


def test_a_sensor_that_dies_leaves_a_gap(check):
    result = check([m for m in CLEAN if not (isinstance(m, Imu) and m.time - START > 7)])
    assert "The IMU" in findings(result)["sensor_gap"]


def test_one_sensors_clock_offset_is_taken_out(check, same):
    late = [(m.time, replace(m, time=m.time + 3 * isinstance(m, Imu) - 0.001)) for m in CLEAN]
    result = check(late)
    assert "3.00 s ahead" in findings(result)["clock_offset"]
    same(result, rel=0.01)


@pytest.mark.parametrize(("wheel_rate", "imu_rate"), [(6, 400), (200, 19)])
def test_each_sensor_may_have_its_own_rate(check, same, wheel_rate, imu_rate):
    result = check(readings(wheel_rate=wheel_rate, imu_rate=imu_rate))
    assert result["rates"] == pytest.approx({"wheels": wheel_rate, "imu": imu_rate}, rel=0.01)
    assert not findings(result, "warning", "error")
    same(result, rel=0.02, names=["wheel_separation"])


def test_late_and_repeated_messages_do_no_harm(check, same):
    timed = [(m.time + 0.03 * isinstance(m, Imu) + 1e-4 * k, m) for m in CLEAN for k in (1, 2)]
    result = check(sorted(timed, key=lambda item: item[0]))
    assert not findings(result, "warning", "error")
    same(result, rel=0.03)


def test_nothing_is_learned_from_wheels_that_spin_in_the_air(check, same):
    def aloft(t):
        return slalom(t) if t < 9 else np.array([0.8, 1.4 * math.sin(1.1 * (t - 2))])

    def held(m):
        t = m.time - START - 9
        up = 9.81 + 4 * math.sin(math.tau * t) * (t < 1)
        return Imu(m.time, [0, 0, 0.4 * math.sin(2 * t)], [0.0, 0.0, up])

    carried = [
        held(m) if isinstance(m, Imu) and m.time > START + 9 else m
        for m in spoil(Joints, start=9, effort=lambda _: [0.01, 0.01])(readings(aloft, 16))
    ]
    result = check(carried)
    assert "airborne" in {spell["regime"] for spell in result["regimes"]}
    same(result, rel=0.02, names=["wheel_separation"])


@pytest.mark.parametrize(("speeds", "seconds"), [([0.0, 0.0], 14), ([4.0, 5.0], 4)])
def test_being_carried_about_is_taken_for_no_quirk(speeds, seconds, tmp_path):
    carried = [
        message
        for t in START + np.arange(10, 10 + seconds, 1 / RATE)
        for message in (Joints(t, NAMES, None, speeds), Imu(t, [0, 0.1, 3.0], [7.5, 0.0, 6.3]))
    ]
    settings = settings_from(ROBOT, "test")
    log = open_log(record(tmp_path / "bag", NO_POSITION(CLEAN) + carried), settings)
    assert not Diagnosis(log, settings).quirks


def contradictions(messages, changes=None, driving=False):
    settings = settings_from(ROBOT | (changes or {}), "test")
    evidence = ConfigCheck(settings.robot, validator := InputValidator(settings))
    found = []
    for message in messages:
        validator.add(message)
        found.append(evidence.contradiction(validator.take(message.time), driving=driving))
    return found


@pytest.mark.parametrize(
    ("spoiler", "word", "line"),
    [
        (mounted(180, 0, 0), "imu.rpy", {"imu.rpy": [math.pi, 0, 0]}),
        (IN_G, "imu.accel_unit", {"imu.accel_unit": "g"}),
        (IN_METRES, "is m/s", {"robot.joint_velocity_unit": "m/s"}),
        (IN_DEGREES, "disagree", {"imu.gyro_unit": "deg/s"}),
        (reversed_wheels(1, -1), "disagree", {"robot.reversed_wheels": NAMES[1:]}),
    ],
)
def test_the_config_check_contradicts_only_a_wrong_file(spoiler, word, line):
    assert word in contradictions(spoiler(CLEAN))[-1]
    assert not any(contradictions(spoiler(CLEAN), line))


def test_once_the_file_is_confirmed_a_later_fault_does_not_contradict_it():
    flipped = spoil(Imu, start=5, gyro=np.negative, accel=np.negative)
    assert not any(contradictions(flipped(CLEAN), driving=True))


def test_a_quirky_robot_is_driven_like_a_clean_one_and_never_with_a_contradicted_file():
    sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")
    robot = sim.ROBOTS["differential"]
    signs, constant = np.array([1, -1]), 0.25
    quirks = [reversed_wheels(*signs), scaled(Joints, 1 / constant, "effort"), mounted(180, 0, 0)]
    stated = {
        "robot.reversed_wheels": robot.settings().robot.right_wheel_names,
        "robot.torque_constant": constant,
        "imu.rpy": [math.pi, 0, 0],
    }

    def drive(changes, spoilers, scale):
        loop = Loop(robot.settings({"topics.pose": ""} | changes))
        world = sim.Simulation(robot, sim.Scene(), sim.Sensors(pose_rate=0), seed=0, delay=0.01)
        loop.arm()
        speeds = []
        for now in np.arange(1, 400) / 100:
            for message in spoiled(spoilers, world.advance(now)):
                loop.observe(message)
            if now < 2:
                loop.observe(Twist(now, 0.6, 0.3))
            if (decision := loop.tick(now)).command is not None:
                world.command(decision.command * scale)
            speeds.append(np.abs(world.truth().wheel_speed).max() * robot.wheel_radius)
        return np.array(speeds), decision

    clean, _ = drive({}, [], 1)
    quirky, _ = drive(stated, quirks, signs * constant)
    assert clean[190] > 0.6 > 0.01 > clean[-1]
    assert quirky == pytest.approx(clean, abs=0.01)

    speeds, decision = drive(stated | {"imu.rpy": [0, 0, 0]}, quirks, signs * constant)
    assert (decision.mode, speeds.max()) == ("shadow", pytest.approx(0, abs=0.02))
    speeds, decision = drive(stated | {"robot.reversed_wheels": []}, quirks, signs * constant)
    assert (decision.mode, "disagree" in decision.reason) == ("stopped", True)
    assert speeds[-1] < 0.02


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_no_readings_however_odd_break_the_diagnosis(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def odd(values):
        factors = rng.choice([0, 1, 1, -1, 1e-9, 60, 1e300, math.nan], len(values))
        return lambda values: np.multiply(values, factors)

    first, second = CLEAN[:2]
    joints = {name: odd(getattr(first, name)) for name in ("position", "velocity", "effort")}
    imu = spoil(Imu, rng.choice([0, 3]), gyro=odd(second.gyro), accel=odd(second.accel))
    messages = spoil(Joints, rng.choice([0, 5]), **joints)(imu(CLEAN[: rng.choice([2, 30, 500])]))
    settings = settings_from(ROBOT, "test")
    diagnosis = Diagnosis(open_log(record(tmp_path / "bag", messages), settings), settings)
    assert all("nan" not in finding.message.split() for finding in diagnosis.findings({}))
    assert np.isfinite(diagnosis.settings.imu.rpy).all()
