"""The sensor model's fit, on rigid-body kinematics whose flaws are known, and on a real robot."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import yaml

from bench.real_logs import direct_fit
from ferro_learn_ros.calibrate.identification import estimate_of, is_usable, variances
from ferro_learn_ros.calibrate.sensors.drift import cross_validated
from ferro_learn_ros.calibrate.sensors.fit import SensorProblem
from ferro_learn_ros.calibrate.sensors.signals import clear_of, wheel_angles
from ferro_learn_ros.calibrate.sensors.statistics import statistics
from ferro_learn_ros.core.messages import Imu, Joints, Pose
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.export.formats import ros2_control
from ferro_learn_ros.export.request import Request
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.sim import ROBOTS
from ferro_learn_ros.templates.vehicle import Vehicle
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.robot.raw_signals import RawReadings, signals_of

RADIUS, SEPARATION = 0.1, 0.5
SETTINGS = settings_from(
    {
        "robot.drive": "differential",
        "robot.left_wheel_names": ["l"],
        "robot.right_wheel_names": ["r"],
        "robot.wheel_radius": RADIUS,
        "robot.wheel_separation": SEPARATION,
        "topics.pose": "pose",
        "control.rate": 25.0,
    },
    "test",
)


@dataclass(frozen=True)
class Truth:
    left_wheel_radius: float = RADIUS
    right_wheel_radius: float = RADIUS
    wheel_separation: float = SEPARATION
    gyro_scale: float = 1.0
    imu_delay: float = 0.0
    imu_x: float = 0.0
    imu_y: float = 0.0
    pose_x: float = 0.0
    pose_y: float = 0.0


FLAWED = Truth(0.0985, 0.1005, 0.53, 1.025, 0.06, 0.25, -0.1, -0.2, 0.15)


def wander(t):
    """Return the speed and the yaw rate: at rest for three seconds, and then in every way."""
    on = np.clip(t - 3, 0, 1) ** 2 * (3 - 2 * np.clip(t - 3, 0, 1))
    return on * (0.4 + 0.5 * np.sin(1.1 * t)), on * (np.sin(0.5 * t) + 0.7 * np.sin(1.9 * t))


def drive(truth, seconds=40, motion=wander, seed=0):
    """Return a differential drive's readings at 50 Hz. `truth` may hold functions of the time."""
    rng, t = np.random.default_rng(seed), np.arange(0, seconds, 0.02)
    v, w = motion(t)

    def integral(rate):
        return (np.cumsum(rate, axis=0) - rate / 2) * 0.02

    separation = truth.wheel_separation
    turning = w * (separation(t) if callable(separation) else separation) / 2
    speeds = np.c_[
        (v - turning) / truth.left_wheel_radius, (v + turning) / truth.right_wheel_radius
    ]
    yaw, lever = integral(w), complex(truth.imu_x, truth.imu_y)
    place = integral(v * np.exp(1j * yaw)) + complex(truth.pose_x, truth.pose_y) * np.exp(1j * yaw)
    force = np.gradient(v, t) + 1j * v * w + lever * (1j * np.gradient(w, t) - w**2)
    accel = np.c_[force.real + 0.2, force.imag, 9.81 + 0 * t] + rng.normal(0, 0.05, (len(t), 3))
    gyro = truth.gyro_scale * w + 0.01 + rng.normal(0, 0.003, len(t))
    poses = np.c_[place.real, place.imag, yaw] + rng.normal(0, 0.003, (len(t), 3))
    angles = integral(speeds)
    return sorted(
        [
            *(Joints(t[k], ["l", "r"], angles[k], speeds[k]) for k in range(len(t))),
            *(Imu(t[k] + truth.imu_delay, [0, 0, gyro[k]], accel[k]) for k in range(len(t))),
            *(Pose(t[k], *poses[k]) for k in range(0, len(t), 5)),
        ],
        key=lambda message: message.time,
    )


class Messages:
    """Stands in for a log."""

    start, odometry = 0.0, np.zeros((0, 4))

    def __init__(self, messages):
        self._messages = messages

    def __iter__(self):
        return ((each.time, each) for each in self._messages)


def problem(messages, without=(), settings=SETTINGS):
    log = Messages([each for each in messages if not isinstance(each, without)])
    return SensorProblem(signals_of([RawReadings.of(log, settings, 0.0, np.inf)]), settings)


def assert_found(found, truth, tolerances):
    for name, tolerance in tolerances.items():
        each, true = found.estimates[name], getattr(truth, name)
        assert each.identified, name
        assert each.value == pytest.approx(true, abs=min(tolerance, 3 * each.std)), name


WHEELS = {"left_wheel_radius": 2e-4, "right_wheel_radius": 2e-4, "wheel_separation": 2.5e-3}
IMU = {"imu_delay": 0.015, "imu_x": 0.03, "imu_y": 0.03}
POSE = {"pose_x": 0.01, "pose_y": 0.01}


@pytest.fixture(scope="module")
def flawed():
    return drive(FLAWED)


def test_every_flaw_at_once_is_told_apart(flawed):
    assert_found(problem(flawed).solve(), FLAWED, WHEELS | IMU | POSE | {"gyro_scale": 0.004})


def fitted_creep(creep, motion):
    """Drive the vehicle model of a skid steer by a wheel loop, and fit its wheels and pose."""
    settings, rng = ROBOTS["skid_steer"].settings(), np.random.default_rng(0)
    vehicle, names = Vehicle(settings.robot), settings.robot.wheel_names
    values = vehicle.system.values({"tyre_creep": creep, "friction": 0.8})
    state, angles, messages, dt = np.zeros(10), np.zeros(4), [], 0.005
    for tick in range(1, 6000):
        speed, turn = motion(now := tick * dt)
        wanted = (1.5 * speed + 0.4 * turn * vehicle.drive.sides) / settings.robot.wheel_radius
        before = state
        state = vehicle.system.step(state, 3 * (wanted - state[6:]), values, 0, dt).full().ravel()
        angles = angles + dt * (before + state)[6:] / 2
        if tick % 4 == 0:
            messages.append(Joints(now, names, angles, state[6:]))
            messages.append(Imu(now, [0, 0, state[5] + rng.normal(0, 0.003)], [0, 0, 9.81]))
        if tick % 20 == 0:
            messages.append(Pose(now, *(state[:3] + rng.normal(0, 0.001, 3))))
    return problem(messages, settings=settings).solve().estimates["tyre_creep"]


def test_the_scrub_of_a_skid_steer_is_not_taken_for_soft_tyres():
    def weave(t):
        return min(t, 1) * np.array([0.5 + 0.25 * np.sin(1.2 * t), 0.9 * np.sin(2.2 * t)])

    assert fitted_creep(0.0, weave).value < 0.03
    soft = fitted_creep(0.7, wander)
    assert soft.identified
    assert soft.value == pytest.approx(0.7, abs=0.2)


def test_a_pose_alone_gives_the_geometry(flawed):
    found = problem(flawed, without=Imu).solve()
    assert_found(found, FLAWED, WHEELS | POSE)
    assert not found.identified.keys() & {*IMU, "gyro_scale"}


def test_a_gyro_alone_gives_the_geometry_but_no_scale():
    truth = replace(FLAWED, left_wheel_radius=0.099, right_wheel_radius=0.101, gyro_scale=1.0)
    found = problem(drive(truth), without=Pose).solve()
    assert_found(found, truth, WHEELS | IMU)
    assert not found.identified.keys() & {"wheel_radius", "gyro_scale", *POSE}


@pytest.mark.parametrize("scale", [1 / 8, 2.0])
def test_a_gyro_with_a_wrong_range_is_detected_or_leaves_the_separation_open(scale):
    truth = Truth(gyro_scale=scale)
    messages = drive(truth, 20)
    assert_found(problem(messages).solve(), truth, WHEELS | {"gyro_scale": 0.004 * scale})
    blind = problem(messages, without=Pose).solve()
    assert "wheel_separation" not in blind.identified
    assert [each.code for each in blind.findings] == ["dimensions_implausible"]


def test_a_radius_beyond_its_bounds_identifies_no_geometry():
    found = problem(drive(Truth(0.05, 0.05), 20)).solve()
    assert not found.identified.keys() & {"wheel_radius", *WHEELS}
    assert "0.05 m" in found.findings[0].message


def test_one_circle_cannot_tell_unequal_wheels_from_the_separation():
    def circle(t):
        return 0.6 * np.clip(t - 3, 0, 1), 0.2 * np.clip(t - 3, 0, 1)

    truth = Truth(0.099, 0.101)
    found = problem(drive(truth, motion=circle), without=Pose).solve()
    separation = found.estimates["wheel_separation"]
    assert "left_wheel_radius" not in found.identified
    assert abs(separation.value - SEPARATION) < 2 * separation.std


def test_a_model_that_does_not_fit_widens_the_interval():
    steady = problem(drive(Truth())).solve().estimates["wheel_separation"]
    changing = Truth(wheel_separation=lambda t: 0.45 + 0.1 * t / 40)
    separation = problem(drive(changing)).solve().estimates["wheel_separation"]
    assert separation.std > 5 * steady.std


def test_held_poses_a_jump_and_being_carried_are_not_learned_from(flawed):
    def spoilt(message, last=[None]):  # noqa: B006
        if isinstance(message, Imu) and 33 < message.time < 36:
            return replace(message, gyro=[0, 0, 0.05])
        if not isinstance(message, Pose):
            return message
        if not 10 < message.time < 25 or message.time % 0.8 < 0.3:
            last[0] = replace(message, x=message.x + 2.0 * (message.time > 30))
        return replace(last[0], time=message.time)

    assert_found(problem(list(map(spoilt, flawed))).solve(), FLAWED, WHEELS)


def test_a_parked_robot_identifies_nothing():
    assert not problem(drive(FLAWED, 2.9)).solve().identified


def test_any_scrap_of_a_log_gives_finite_estimates(flawed):
    rng = np.random.default_rng(0)
    for length in (0.0, 0.03, 0.5, 2.03, 2.1, 2.15, 2.3, 2.6, 3.0, 4.1, 6.0):
        for without in ((), Imu, Pose, Joints):
            start, kept = rng.uniform(0, 6), rng.choice([1.0, 0.3])
            scrap = [e for e in flawed if 0 <= e.time - start <= length and rng.random() < kept]
            signals = problem(scrap, without)
            found = signals.solve()
            numbers = [each.value + each.std for each in found.estimates.values()]
            numbers += cross_validated(signals, found, []).values()
            numbers += statistics(signals.reckoner, found.values, []).values()
            assert np.isfinite(numbers).all()


def test_held_out_driving_says_whether_the_geometry_helps(flawed):
    for without in (Imu, Pose):
        signals = problem(flawed, without)
        errors = cross_validated(signals, signals.solve(), [])
        assert errors["calibrated"] < errors["nominal"] / 5


def test_speeds_accelerations_and_noise_are_measured(flawed):
    signals = problem(flawed)
    measured = statistics(signals.reckoner, signals.solve().values, [])
    expected = {"x_most_speed": 0.9, "x_braking": 0.55, "gyro_noise": 0.003, "imu_rate": 50}
    assert {name: measured[name] for name in expected} == pytest.approx(expected, rel=0.15)


def test_fit_proves_the_gain_and_exports_each_side(tmp_path):
    with BagWriter(tmp_path / "bag", SETTINGS) as bag:
        for message in drive(FLAWED, 24):
            bag.write(message, message.time)
    result = fit([open_log(tmp_path / "bag", SETTINGS)], SETTINGS)
    drift = json.loads(json.dumps(result.summary()))["odometry_drift"]
    assert max(drift["calibrated"], drift["fused"]) < 1 < 3 < drift["nominal"]
    overlay = yaml.safe_load(ros2_control.export(Request(result.bundle, "model")).content)
    values = overlay["diff_drive_controller"]["ros__parameters"]
    multipliers = [values[f"{name}_multiplier"] for name in WHEELS]
    assert multipliers == pytest.approx([0.985, 1.005, 1.06], abs=0.004)


def test_a_real_robot_is_calibrated_as_well_as_by_a_direct_fit(data):
    ours, direct, nominal = direct_fit.optiodom(data / "optiodom")
    assert ours < 1.1 * direct < nominal / 2


def test_a_pose_that_restarts_every_two_seconds_shows_no_wrong_radius():
    messages, origin = [], None
    for each in drive(Truth(), 24):
        if not isinstance(each, Pose):
            messages.append(each)
            continue
        origin = each if round(10 * each.time) % 20 == 0 else origin
        place = complex(each.x - origin.x, each.y - origin.y) * np.exp(-1j * origin.yaw)
        messages.append(Pose(each.time, place.real, place.imag, each.yaw - origin.yaw))
    found = problem(messages).solve()
    assert not found.findings
    assert not found.estimates["wheel_radius"].identified
    assert_found(found, Truth(), {"wheel_separation": 2.5e-3})


def test_positions_are_used_across_wraps_and_resets():
    times = np.arange(200) / 20
    true = 30 * np.sin(times / 2)[:, None]
    speeds = np.diff(true, axis=0, prepend=0) * 20  # half a period late
    sent = np.where(times[:, None] > 3.1, true - true[62], true) % (2 * np.pi)
    assert wheel_angles(times, speeds, sent).values == pytest.approx(true, abs=0.02)


def test_a_window_is_clear_exactly_when_no_span_overlaps_it():
    rng = np.random.default_rng(0)
    spans = np.cumsum(rng.uniform(0, (100, 6), (12, 2)), axis=1)
    starts = rng.uniform(0, 100, 300)
    expected = [not any(a < t + 2 and t < b for a, b in spans) for t in starts]
    assert clear_of(spans, starts, starts + 2).tolist() == expected


def test_intervals_cover_a_mean_whose_errors_last():
    """Counting samples covers the truth in about a third of these runs."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        errors = np.repeat(rng.normal(size=16), 20).reshape(16, 20)
        pulls = (errors - errors.mean()).sum(axis=1, keepdims=True)
        (variance,) = variances(np.full((16, 1, 1), 20.0), pulls, np.eye(1) / 100, np.array([True]))
        covered.append(abs(errors.mean()) < 1.96 * variance**0.5)
    assert 0.9 < np.mean(covered) < 0.99


def test_a_value_at_a_bound_is_not_identified_but_used_where_the_bound_is_likely():
    delay = Parameter("delay", "s", 0.1, 0.3, 0.0, 2.0)
    found = [estimate_of(delay, value, 0.01) for value in (0.0, 0.5, 2.0)]
    assert [each.identified for each in found] == [False, True, False]
    assert [is_usable(delay, each) for each in found] == [True, True, False]
