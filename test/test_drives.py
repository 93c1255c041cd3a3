"""Each wheel layout's template, against its MuJoCo counterpart."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import ferro_learn_ros
from ferro_learn_ros.control.reference import routes
from ferro_learn_ros.core.messages import Goal, Trajectory, Twist
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.templates.drives import drive_of
from ferro_learn_ros.templates.vehicle import Vehicle

sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")

RATE = 50.0
CAR = sim.BASES["ackermann"]


def follow(robot, reference, seconds, overrides=None):
    """Return the run of a robot that is sent `reference(now)` on every tick, if it is one."""
    loop = Loop(robot.settings({"control.rate": RATE} | (overrides or {})))
    loop.arm()

    def send(truth):
        if message := reference(truth.time):
            loop.observe(message)

    standing = sim.Course(Trajectory([0.0, seconds], [0, 0], [0, 0], [0, 0]))
    return sim.drive(loop, robot, standing, rate=RATE, before_tick=send)


def once(message):
    return lambda now: message if now < 1.5 / RATE else None


@pytest.mark.parametrize(
    ("name", "command"), [("twist_mecanum", [0.4, -0.5, 0.6]), ("ackermann", [-0.7, 0.5])]
)
def test_wheels_turn_as_the_template_says(name, command):
    robot = sim.BASES[name]
    simulation, vehicle = sim.Simulation(robot), Vehicle(robot.settings().robot)
    simulation.command(command)
    simulation.advance(3.0)
    truth = simulation.truth()
    treads = vehicle.drive.treads(vehicle.twist, vehicle.p)
    expected = ca.Function("treads", [vehicle.twist, vehicle.values], [treads])(
        [truth.vx, truth.vy, truth.yaw_rate], vehicle.system.values()
    )
    assert abs(truth.yaw_rate) > 0.3
    assert truth.wheel_speed * truth.wheel_radius == pytest.approx(expected.full()[:, 0], abs=0.03)


@pytest.mark.parametrize(("name", "tolerance"), [("ackermann", 0.03), ("six_wheels", 0.015)])
def test_follows_an_eight(name, tolerance):
    robot = sim.BASES[name]
    loop = Loop(robot.settings({"control.rate": RATE}))
    loop.arm()
    assert (
        sim.drive(loop, robot, sim.COURSES["eight"](robot), rate=RATE, duration=8).rms < tolerance
    )


@pytest.mark.parametrize("name", ["mecanum", "twist_mecanum"])
def test_a_mecanum_drive_holds_a_sideways_reference(name):
    run = follow(sim.BASES[name], lambda now: Twist(now, 0.0, 0.0, lateral=0.5), 4)
    assert run.true("vy")[-50:].mean() == pytest.approx(0.5, abs=0.02)
    assert abs(run.true("x")).max() < 0.05
    assert abs(run.true("yaw")).max() < 0.05
    assert run.decisions[-1].regime == "grip"


@pytest.mark.parametrize("name", ["mecanum", "twist_mecanum"])
def test_a_mecanum_drive_reaches_a_goal_without_turning(name):
    run = follow(sim.BASES[name], once(Goal(0.0, -0.5, 1.0, 0.0)), 5)
    assert math.hypot(run.truth[-1].x + 0.5, run.truth[-1].y - 1.0) < 0.02
    assert abs(run.true("yaw")).max() < 0.05


@pytest.mark.parametrize("goal", [(3.0, 1.5, 1.0), (0.0, 0.6, 0.0)])
def test_a_car_parks(goal):
    rear = {"robot.left_wheel_names": ["lr_joint"], "robot.right_wheel_names": ["rr_joint"]}
    last = follow(CAR, once(Goal(0.0, *goal)), 14, rear).truth[-1]
    assert math.hypot(last.x - goal[0], last.y - goal[1]) < 0.05
    assert last.yaw == pytest.approx(goal[2], abs=0.08)
    assert abs(last.vx) < 0.03


def test_a_car_can_be_watched_without_an_interface():
    loop = Loop(CAR.settings({"command.interface": "none"}))
    simulation = sim.Simulation(CAR)
    simulation.command([0.8, 0.4])
    for tick in range(1, 150):
        for message in simulation.advance(tick / RATE):
            loop.observe(message)
        decision = loop.tick(tick / RATE)
    assert decision.regime == "grip"
    assert decision.state.vx == pytest.approx(simulation.truth().vx, abs=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_a_car_can_drive_every_route(seed, monkeypatch):
    rng, settings = np.random.default_rng(seed), CAR.settings()
    drive, size = drive_of(settings.robot), rng.choice([0.2, 1, 5])
    start, end = rng.uniform(-1, 1, (2, 3)) * (size, size, math.pi)
    if seed % 2:
        route = routes.to_goal(start, np.zeros(3), end, drive, settings)
    else:
        points = np.vstack([start[:2], rng.uniform(-size, size, (2, 2)), end[:2]])
        yaws = np.array([0, 0, 0, end[2]])
        monkeypatch.setattr(routes, "_CORRIDOR", math.inf)
        route = routes.along_path(start, np.zeros(3), points, yaws, drive, settings)
    target = route.motion.at(np.arange(0, 150, 0.05))
    assert target.poses[0] == pytest.approx(start)
    assert target.poses[-1, :2] == pytest.approx(end[:2], abs=0.04)
    assert abs(math.remainder(target.poses[-1, 2] - end[2], math.tau)) < 0.05
    vx, vy, yaw_rate = np.abs(target.twists).T
    assert vy.max() < 0.03
    assert (yaw_rate - vx / drive.turning_radius).max() < 0.05


def test_a_new_drive_is_one_new_file(tmp_path):
    package = tmp_path / "ferro_learn_ros"
    shutil.copytree(
        Path(ferro_learn_ros.__file__).parent,
        package,
        ignore=shutil.ignore_patterns("*.so", "*.onnx"),
    )
    (package / "templates/drives/tracks.py").write_text(
        "from ferro_learn_ros.templates.drives import Drive\n"
        "class DRIVE(Drive):\n"
        "    def expected_separation(self): return 1.5 * self.robot.wheel_separation\n"
    )
    script = (
        "from ferro_learn_ros.core.robot_file import settings_from\n"
        "from ferro_learn_ros.runtime import Loop\n"
        "robot = dict(drive='tracks', left_wheel_names=['l'], right_wheel_names=['r'],\n"
        "             wheel_radius=0.1, wheel_separation=0.5)\n"
        "settings = settings_from({f'robot.{key}': robot[key] for key in robot}, 'test')\n"
        "print(Loop(settings, adapt_inline=False).tick(0.0).applied['wheel_separation'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(printed) == pytest.approx(0.75)
