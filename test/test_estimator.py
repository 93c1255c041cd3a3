"""The estimator on flawed sensors, against motion that is known in closed form."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from loop_rig import Rig

from bench.estimation import drives
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.estimate.cusum import Cusum
from ferro_learn_ros.estimate.kalman.state import TILT_X
from ferro_learn_ros.runtime import Command, Imu, Joints, Loop, Pose, Twist
from ferro_learn_ros.sim import ROBOTS, Scene, Sensors

RADIUS, TRACK, RATE, NAMES = 0.1, 0.5, 50, ("left", "right")
ROBOT = {
    "robot.drive": "differential",
    "robot.left_wheel_names": NAMES[:1],
    "robot.right_wheel_names": NAMES[1:],
    "robot.wheel_radius": RADIUS,
    "robot.wheel_separation": TRACK,
}


def weave(t):
    """Return the speed and the yaw rate, after two seconds at rest."""
    t = np.maximum(t - 2, 0.0)
    start = np.sin(np.minimum(t, 1.0) * math.pi / 2) ** 2
    return start * (0.5 + 0.4 * np.sin(1.3 * t)), start * 1.3 * np.sin(0.9 * t)


def circle(t):
    return 0.8 + 0 * t, 0.3 + 0 * t


def path(times, motion=weave):
    """Return the position, as x + iy, and the heading."""
    fine = np.arange(0, times[-1] + 0.01, 1e-3)
    speed, yaw_rate = motion(fine - 5e-4)
    yaw = 1e-3 * (np.cumsum(yaw_rate) - yaw_rate[0])
    place = 1e-3 * np.cumsum(speed * np.exp(1j * (yaw - 5e-4 * yaw_rate)))
    return np.interp(times, fine, place - place[0]), np.interp(times, fine, yaw)


@dataclass(frozen=True)
class Cart:
    """A robot that never slips, and its sensors. The robot file knows of none of their flaws."""

    seconds: float = 10.0
    motion: object = weave
    radii: tuple[float, float] = (RADIUS, RADIUS)
    separation: float = TRACK
    imu_place: complex = 0j
    imu_delay: float = 0.0
    gyro_scale: float = 1.0
    accel_scale: float = 1.0
    shaking: float = 0.05
    slope: object = np.zeros_like
    pose_place: complex = 0j
    pose_noise: float = 0.003

    @property
    def times(self):
        return np.arange(round(self.seconds * RATE)) / RATE

    def messages(self, *kinds):
        rng, t = np.random.default_rng(0), self.times
        (speed, turn), zero = self.motion(t), 0 * t
        surge, swerve = (np.gradient(each, t) for each in (speed, turn))
        spins = (speed[:, None] + np.outer(turn, (-0.5, 0.5)) * self.separation) / self.radii
        spins += rng.normal(0, 0.02, spins.shape) * (spins != 0)
        specific_force = surge + 1j * speed * turn + (1j * swerve - turn**2) * self.imu_place
        slope = self.slope(t)
        accel = np.c_[
            specific_force.real + 9.81 * np.sin(slope), specific_force.imag, 9.81 * np.cos(slope)
        ]
        accel[:, 2] += speed * np.gradient(slope, t)
        accel = self.accel_scale * rng.normal(accel + np.array([0.1, -0.05, 0.0]), self.shaking)
        gyro = rng.normal(
            self.gyro_scale * np.c_[zero, -np.gradient(slope, t), turn] + 0.004, 0.003
        )
        place, yaw = path(t, self.motion)
        place = place + self.pose_place * np.exp(1j * yaw)
        poses = rng.normal(
            np.c_[t, place.real, place.imag, yaw], self.pose_noise * np.array([0, 1, 1, 1])
        )
        found = [Joints(time, NAMES, velocity=row) for time, row in zip(t, spins, strict=True)]
        found += map(Imu, t + self.imu_delay, gyro, accel)
        found += [Pose(*row) for row in poses[::5]]
        return [message for message in found if isinstance(message, kinds)]

    def watch(self, messages, keys=None, imposed=None):
        """Return the decision of each tick. A message may come as (arrival, message)."""
        loop = Loop(settings_from(ROBOT | (keys or {}), "test"), adapt_inline=False)
        loop.impose(imposed or {})
        timed = [m if isinstance(m, tuple) else (m.time, m) for m in messages]
        waiting, seen = sorted(timed, key=lambda pair: -pair[0]), []
        for now in self.times:
            while waiting and waiting[-1][0] <= now + 1e-3:
                loop.observe(waiting.pop()[1])
            seen.append(loop.tick(now + 1e-3))
        return seen

    def drift(self, seen):
        """Return the odometry's worst error."""
        places = [complex(each.odometry.x, each.odometry.y) for each in seen]
        return np.abs(places - path(self.times, self.motion)[0]).max()


def regimes(seen):
    return {str(each.regime) for each in seen[10:]}


def assert_found(decision, tolerances):
    for name, (truth, tolerance) in tolerances.items():
        found = decision.parameters[name]
        assert found.identified, name
        assert abs(found.value - truth) < min(tolerance, 3 * found.std), name


@pytest.mark.parametrize("kinds", [(Joints, Imu), (Joints,)])
def test_poses_that_arrive_first_do_not_shut_out_the_other_sensors(kinds):
    cart = Cart(3, circle)
    poses = [
        Pose(t, p.real, p.imag, yaw)
        for t, p, yaw in zip(cart.times, *path(cart.times, circle), strict=True)
    ]
    seen = cart.watch([(each.time + 0.09, each) for each in cart.messages(*kinds)] + poses)
    assert seen[-1].faults == {}
    assert (seen[-1].state.vx, seen[-1].state.yaw_rate) == pytest.approx((0.8, 0.3), abs=0.02)


def test_every_flaw_is_learned_at_once_from_a_pose():
    cart = Cart(24, weave, (0.1005, 0.1025), 0.53, 0.2 - 0.1j, 0.08, 0.98, pose_place=-0.15 + 0.1j)
    seen = cart.watch(cart.messages(Joints, Imu, Pose))
    tolerances = {
        "left_wheel_radius": (0.1005, 2e-4),
        "right_wheel_radius": (0.1025, 2e-4),
        "wheel_separation": (0.53, 0.0025),
        "imu_x": (0.2, 0.02),
        "imu_y": (-0.1, 0.02),
        "imu_delay": (0.08, 0.01),
        "gyro_scale": (0.98, 0.002),
        "gyro_bias": (0.004, 0.001),
        "pose_x": (-0.15, 0.01),
        "pose_y": (0.1, 0.01),
    }
    assert_found(seen[-1], tolerances)
    state, (place, _) = seen[-1].state, path(cart.times)
    assert complex(state.x, state.y) == pytest.approx(place[-1], abs=0.01)  # not the lidar's place


def in_bursts(messages):
    """Stamp the IMU's readings on their arrival, four at a time."""
    imu = [m for m in messages if isinstance(m, Imu)]
    late = [replace(m, time=(i // 4 * 4 + 3) / RATE + i % 4 * 1e-5) for i, m in enumerate(imu)]
    return [m for m in messages if not isinstance(m, Imu)] + late


def resent(messages):
    """Send each reading of the IMU ten times, with fresh stamps."""
    return [
        replace(m, time=m.time + k / RATE / 10)
        for m in messages
        for k in range(10 if isinstance(m, Imu) else 1)
    ]


@pytest.mark.parametrize(
    ("cart", "spoil"),
    [
        (Cart(imu_place=0.3 + 0.1j), list),
        (Cart(imu_delay=0.12), list),
        (Cart(accel_scale=0.0), list),
        (Cart(accel_scale=0.9), list),
        (Cart(shaking=0.8), list),
        (Cart(shaking=4.0), list),
        (Cart(radii=(0.099, 0.101)), list),
        (Cart(), in_bursts),
        (Cart(6), resent),
    ],
)
def test_a_flawed_imu_is_no_slip_and_does_not_harm_the_odometry(cart, spoil):
    seen = cart.watch(spoil(cart.messages(Joints, Imu)))
    assert regimes(seen) == {"grip"}
    assert not any(each.faults for each in seen)
    assert cart.drift(seen) < 0.05 + cart.imu_delay / 4  # It lags until the delay is known.
    assert_found(seen[-1], {"wheel_separation": (TRACK, 0.005)})
    for name in ("wheel_radius", "gyro_scale"):  # which only a pose can tell
        assert not seen[-1].parameters[name].identified


def test_odometry_is_smooth_and_its_covariance_holds_with_a_late_and_mis_scaled_gyro():
    cart = Cart(12, imu_delay=0.06, gyro_scale=1.015)
    seen = cart.watch(cart.messages(Joints)[::5] + cart.messages(Imu))
    errors = [each.odometry.yaw for each in seen] - path(cart.times)[1]
    assert np.abs(np.diff(errors[7 * RATE :])).max() < 0.01  # The delay's worth is 0.08 rad.
    stds = np.sqrt([each.odometry.covariance[2, 2] for each in seen])
    assert np.mean(np.abs(errors) < 2 * stds) > 0.7


def test_a_pose_alone_gives_the_radii_and_the_separation():
    cart = Cart(14, radii=(0.098, 0.099), separation=0.56)
    last = cart.watch(cart.messages(Joints, Pose))[-1]
    tolerances = {"left_wheel_radius": (0.098, 2e-4), "wheel_separation": (0.56, 0.003)}
    assert_found(last, tolerances)
    assert last.applied["wheel_separation"] == pytest.approx(0.56, abs=0.003)
    assert not last.parameters["imu_delay"].identified


def test_a_wrong_gyro_range_is_attributed_to_the_gyro_and_not_the_wheels():
    cart = Cart(24, gyro_scale=0.5)
    last = cart.watch(cart.messages(Joints, Imu, Pose))[-1]
    assert_found(last, {"gyro_scale": (0.5, 0.005), "wheel_separation": (TRACK, 0.005)})


def test_a_drifting_gyro_bias_changes_no_scale_and_no_radius():
    def drifting(m):
        drift = 0.005 * min(max(m.time - 4, 0), 10)
        return replace(m, gyro=m.gyro + np.array([0, 0, drift])) if isinstance(m, Imu) else m

    cart = Cart(22)
    last = cart.watch(map(drifting, cart.messages(Joints, Imu, Pose)))[-1]
    truth = {"gyro_bias": (0.054, 0.003), "gyro_scale": (1, 0.002)}
    assert_found(last, truth | {"left_wheel_radius": (RADIUS, 2e-4)})


def test_a_real_kobukis_gyro_is_as_late_as_its_readings_show(data):
    drive = drives.kobuki(data).first(42)
    stamps, treads = drive.treads()
    gyro = np.transpose([(m.time, m.gyro[2]) for m in drive.of(Imu)])
    turn, delays = np.diff(treads)[:, 0] / 0.24, np.arange(0, 0.15, 0.002)
    late = min(delays, key=lambda delay: np.std(np.interp(stamps + delay, *gyro) - turn))
    assert_found(drive.replay(rate=25)[-1], {"imu_delay": (late, 0.015)})


def test_one_steady_curve_cannot_tell_the_separation_from_unequal_wheels():
    cart = Cart(10, circle, radii=(0.099, 0.101))
    found = cart.watch(cart.messages(Joints, Imu))[-1].parameters["wheel_separation"]
    assert not found.identified
    assert abs(found.value - TRACK) < 2 * found.std


def test_it_starts_from_the_robot_file_and_from_fitted_values():
    cart = Cart(5, radii=(0.099, 0.102), imu_place=0.4j, imu_delay=0.2)
    keys = {"imu.xyz": [-0.1, 0.4, 0], "imu.delay": 0.2, "robot.base_xy": [0.1, 0]}
    radii = {"left_wheel_radius": 0.099, "right_wheel_radius": 0.102}
    seen = cart.watch(cart.messages(Joints, Imu), keys, radii)
    assert regimes(seen[10:]) == {"grip"}
    assert seen[-1].parameters["imu_x"].value == pytest.approx(-0.1, abs=0.03)
    assert seen[0].parameters["right_wheel_radius"].value == pytest.approx(0.102)
    (*_, place), (*_, yaw) = path(cart.times)
    odometry = complex(seen[-1].odometry.x, seen[-1].odometry.y)
    assert odometry == pytest.approx(place + 0.1 * (np.exp(1j * yaw) - 1), abs=0.02)


@pytest.mark.parametrize(("shift", "turn"), [(0.2, 0.0), (3.0, math.pi)])
def test_a_localiser_that_jumps_moves_only_the_pose(shift, turn):
    cart = Cart(9)
    clean, swing = cart.messages(Joints, Imu, Pose), np.exp(1j * turn)

    def moved(m):
        place = complex(m.x, m.y) * swing + shift
        return Pose(m.time, place.real, place.imag, m.yaw + turn)

    jumped = cart.watch([moved(m) if isinstance(m, Pose) and m.time > 6 else m for m in clean])
    for one, other in zip(cart.watch(clean), jumped, strict=True):
        assert other.state.vx == pytest.approx(one.state.vx, abs=0.003)
        assert other.odometry.x == pytest.approx(one.odometry.x, abs=0.005)
    there = path(cart.times)[0][-1] * swing + shift
    assert complex(jumped[-1].state.x, jumped[-1].state.y) == pytest.approx(there, abs=0.01)


@pytest.mark.parametrize("every", [2, 5])
def test_a_slow_late_and_jumping_localiser_gives_a_smooth_pose_and_no_wrong_parameter(every):
    cart = Cart(22, pose_noise=0.03)
    poses = [replace(m, x=m.x + 0.2 * (12 < m.time < 17)) for m in cart.messages(Pose)[::every]]
    seen = cart.watch(cart.messages(Joints, Imu) + [(m.time + 0.1, m) for m in poses])
    errors = [complex(each.state.x, each.state.y) for each in seen] - path(cart.times)[0]
    assert np.abs(errors[5 * RATE : 12 * RATE]).mean() < 0.03  # The poses are 3.8 cm off.
    assert np.sort(np.abs(np.diff(errors[5 * RATE :])))[-5] < 0.04
    for name, truth in (("wheel_radius", RADIUS), ("gyro_scale", 1.0), ("pose_x", 0.0)):
        found = seen[-1].parameters[name]
        assert abs(found.value - truth) < 3 * found.std


def test_a_pose_that_is_held_with_fresh_stamps_counts_once():
    cart = Cart(14)
    poses = cart.messages(Pose)
    held = [replace(poses[i - max(i % 8 - 2, 0)], time=m.time) for i, m in enumerate(poses)]
    assert_found(cart.watch(cart.messages(Joints) + held)[-1], {"wheel_radius": (RADIUS, 2e-4)})


@pytest.mark.parametrize(("topic", "faults"), [("odom", {"pose": "odometry"}), ("tf", {})])
def test_the_bases_own_odometry_calibrates_nothing(topic, faults):
    cart = Cart(12, radii=(0.095, 0.095))
    messages, place, yaw = cart.messages(Joints, Imu), 0j, 0.0
    for i, m in enumerate(cart.messages(Joints)):
        left, right = RADIUS * m.velocity / RATE
        place += (left + right) / 2 * np.exp(1j * (yaw := yaw + (right - left) / TRACK))
        messages += [Pose(m.time, place.real, place.imag, yaw)] * (i % 2)
    last = cart.watch(messages, {"topics.pose": topic})[-1]
    assert last.faults == faults
    assert not last.parameters["wheel_radius"].identified
    assert last.parameters["gyro_bias"].value == pytest.approx(0.004, abs=0.001)


def test_a_perfect_localiser_is_not_taken_for_the_wheels():
    cart = Cart(12, radii=(0.099, 0.099), pose_noise=0.0)
    last = cart.watch(cart.messages(Joints, Imu, Pose))[-1]
    assert not last.faults
    assert_found(last, {"wheel_radius": (0.099, 2e-4)})


@pytest.mark.parametrize(("start", "shaking"), [(-9.0, 0.05), (4.0, 0.05), (4.0, 3.0)])
def test_a_slope_is_measured_and_is_no_slip(start, shaking):
    def slope(t):
        return math.radians(15) * np.sin(np.clip(t - start, 0, 1) * math.pi / 2) ** 2

    cart = Cart(9, lambda t: (weave(t)[0], 0 * t), slope=slope, shaking=shaking)
    seen = cart.watch(messages := cart.messages(Joints, Imu))
    assert regimes(seen) == {"grip"}
    assert cart.drift(seen) < 0.05  # of 3.5 m; tyres are expected to creep under the load
    loop = Loop(settings_from(ROBOT, "test"), adapt_inline=False)
    for message in sorted(messages, key=lambda m: m.time):
        loop.observe(message)
        if isinstance(message, Imu):
            loop.tick(message.time)
    slopes = loop.drain_samples()[-2 * RATE :, 6]
    assert np.degrees(slopes.mean()) == pytest.approx(15, abs=1 + shaking / 2)


@pytest.mark.parametrize(
    ("speed", "error", "poses"), [(0.5, 0.4, 0), (0.0, 0.4, 0), (-0.5, 1.5, 0), (0.5, 1.5, 20)]
)
def test_on_a_slope_a_wrong_tilt_does_not_run_away_with_the_speed(speed, error, poses):
    rig = Rig(scene=Scene(slope=math.radians(10)), sensors=Sensors(pose_rate=poses))
    rig.loop.arm()
    rig.run(1.2, lambda now: Twist(now, speed, 0.0))
    rig.loop._perception.estimator.filter.mean[TILT_X] += error
    last = rig.run(1.8, lambda now: Twist(now, speed, 0.0))
    errors = np.abs([each.state.vx for each in rig.decisions] - rig.true("vx"))
    assert errors.max() < 0.4 * error
    assert (last.mode, last.regime, errors[-1]) == ("active", "grip", pytest.approx(0, abs=0.02))


@pytest.mark.parametrize("creep", [0.0, 0.7])
def test_creep_under_torque_is_not_slip_and_leaves_the_wheels_their_size(creep):
    """A skid drags on the robot and resists every turn, which no accelerometer measures."""
    cart, mass = Cart(14), 10.0

    def pulled(message):
        speed, turn = weave(message.time)
        surge = (weave(message.time + 0.01)[0] - speed) / 0.01
        load = surge / 9.81 + np.tanh(20 * speed) * (
            0.06 + np.array([-0.1, 0.1]) * np.tanh(9 * turn)
        )
        velocity = message.velocity * (1 + creep * load)
        return replace(message, velocity=velocity, effort=load * mass * 9.81 * RADIUS / 2)

    messages = [*map(pulled, cart.messages(Joints)), *cart.messages(Imu, Pose)]
    seen = cart.watch(messages, {"robot.mass": mass})
    found = {name: each.value for name, each in seen[-1].parameters.items()}
    assert found["tyre_creep"] == pytest.approx(creep, abs=0.1)
    assert found["wheel_radius"] == pytest.approx(RADIUS, rel=0.01)
    assert found["wheel_separation"] == pytest.approx(TRACK, rel=0.02)
    assert {each.regime for each in seen[5:]} == {"grip"}


def test_the_sensitivity_sets_the_least_slip_that_is_reported():
    cart = Cart(8, lambda t: (weave(t)[0], 0 * t))

    def spin(m):  # While it speeds up, the treads run ahead by up to 0.1 m/s.
        lead = math.sin(min(max(m.time - 6.4, 0) / 0.8, 1) * math.pi)
        return replace(m, velocity=m.velocity + lead) if isinstance(m, Joints) else m

    messages = list(map(spin, cart.messages(Joints, Imu)))
    slipping = [
        sum(
            each.regime == "slip"
            for each in cart.watch(messages, {"adapt.slip_sensitivity": value})
        )
        for value in (0.3, 1.0, 3.0)
    ]
    assert 0 == slipping[0] < slipping[1] < slipping[2]


def test_a_light_wheel_that_breaks_loose_slips_and_is_no_fault():
    rig = Rig(replace(ROBOTS["differential"], wheel_inertia=0.001), Scene(friction=0.4))
    rig.run(0.5)
    for tick in range(60):
        rig.simulation.command(torques := [4.0 * (-1) ** (tick // 2), 0.5])
        rig.run(0.01, lambda now, torques=torques: Command(now, torques))
    assert not any(each.faults for each in rig.decisions)
    assert any(each.wheels.slipping[0] for each in rig.decisions)


def test_a_filter_whose_numbers_break_says_so_and_starts_anew():
    cart, loop = Cart(7), Loop(settings_from(ROBOT, "test"), adapt_inline=False)
    seen = []
    for wheels, imu in zip(cart.messages(Joints), cart.messages(Imu), strict=True):
        if wheels.time == 4:
            loop._perception.estimator.filter.covariance[:] = math.nan
        loop.observe(imu)
        loop.observe(wheels)
        seen.append(loop.tick(imu.time))
    assert seen[4 * RATE + 5].faults == {"filter": "diverged"}
    assert all(math.isfinite(each.state.vx + each.odometry.x) for each in seen)
    assert (seen[-1].faults, seen[-1].state.vx) == (
        {},
        pytest.approx(weave(seen[-1].time)[0], abs=0.01),
    )
    assert cart.drift(seen) < 0.15  # Two readings are lost, in a turn.


def test_the_change_test_keeps_its_times_and_its_credit():
    def time_to(test, ratio, alarm):
        return next(k for k in range(1, 9999) if test.add(ratio, 0.01) == alarm) / 100

    test = Cusum(rise=0.5, fall=0.2, credit=1.0)
    assert time_to(test, 2.0, True) == pytest.approx(0.5, abs=0.011)
    assert time_to(test, 0.0, False) == pytest.approx(0.2, abs=0.011)
    test.add(0.0, 60.0)
    assert time_to(test, 3.0, True) == pytest.approx((1.0 + 0.5) / 2, abs=0.011)


@pytest.mark.parametrize("run", ["sandy_loam/06", "sandy_loam/08"])
def test_a_real_husky_on_rutted_soil_is_never_far_beyond_its_treads(data, run):
    drive = drives.borealtc(data, run).first(20)
    speeds = [math.hypot(each.state.vx, each.state.vy) for each in drive.replay(rate=7)]
    assert max(speeds) < 1.5 * np.abs(drive.treads()[1]).max()


def test_a_real_racing_car_is_never_airborne_and_its_lidar_is_found(data):
    seen = drives.f1tenth(data, "ds5").first(32).replay(rate=25)
    assert "airborne" not in regimes(seen)
    assert 0.1 < seen[-1].parameters["pose_x"].value < 0.33  # It sits between the axles.


def test_odometry_carries_on_across_a_silence_of_all_sensors():
    cart = Cart(6, circle)
    seen = cart.watch([m for m in cart.messages(Joints, Imu) if not 3 < m.time < 4.5])
    (*_, place), _ = path(cart.times, circle)
    silent = seen[4 * RATE]
    assert (silent.state.vx, silent.state.yaw_rate) == (0, 0)
    assert silent.odometry.twist_std[0] >= 0.79
    assert complex(seen[-1].odometry.x, seen[-1].odometry.y) == pytest.approx(place, abs=0.1)


def test_the_accelerometer_carries_the_speed_when_the_wheels_fall_silent():
    cart = Cart(8, shaking=0.3)
    seen = cart.watch([m for m in cart.messages(Joints, Imu) if isinstance(m, Imu) or m.time < 6.5])
    assert [each.state.vx for each in seen] == pytest.approx(weave(cart.times)[0], abs=0.15)
