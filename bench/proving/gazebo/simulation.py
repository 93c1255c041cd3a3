"""Gazebo behind the same sensors, delays and `drive` as our MuJoCo robots."""

from __future__ import annotations

import math
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from bench.proving.gazebo import install
from bench.proving.gazebo.models import GazeboRobot, world_sdf
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.sim import Course, Run, Scene, Sensors, Simulation, drive
from ferro_learn_ros.sim.firmware import WheelLoops
from ferro_learn_ros.sim.mjcf import GRAVITY, TIMESTEP

SETTLE_STEPS = 150


class GazeboTruth(NamedTuple):
    """Of the middle of the driven wheels."""

    time: float
    x: float
    y: float
    yaw: float
    speed: float
    wheel_speed: Array


class GazeboWorld:
    """Stands in for `sim.world.World`. Its server runs until `close`."""

    def __init__(self, robot: GazeboRobot, scene: Scene) -> None:
        self.robot, count = robot, len(robot.joints)
        self.gravity = -GRAVITY * np.array([math.sin(scene.slope), 0, math.cos(scene.slope)])
        self.torques, self._steering = np.zeros(count), np.zeros(len(robot.steering))
        self.setpoints: Array | None = np.zeros(count)
        """rad/s for Gazebo's joint servos, which its drive plug-ins use too; None for torque."""
        self._axle, self._answer = np.array([robot.axle[0], 0, robot.axle[1]]), 8 * (13 + 2 * count)
        with tempfile.NamedTemporaryFile("w", suffix=".sdf") as file:
            print(world_sdf(robot, scene), file=file, flush=True)
            names = robot.link, " ".join(robot.joints), " ".join(robot.steering)
            self._server = install.start(Path(__file__).with_name("server.py"), file.name, *names)
            self._read()
        self.steps = -SETTLE_STEPS
        self.step(SETTLE_STEPS)
        self.setpoints = None

    @property
    def time(self) -> float:
        return round(self.steps * TIMESTEP, 9)

    def step(self, count: int) -> None:
        by_speed = self.setpoints is not None
        wheels = self.setpoints if by_speed else self.torques
        self._server.stdin.write(np.array([count, by_speed, *wheels, *self._steering]).tobytes())
        self._server.stdin.flush()
        self._read()
        self.steps += count

    def steer(self, angles: Array) -> None:
        self._steering = angles[::2][: len(self._steering)]

    def truth(self) -> GazeboTruth:
        return GazeboTruth(self.time, *self.pose, math.hypot(*self.velocity), self.wheel_speeds)

    def close(self) -> None:
        self._server.communicate()

    def _read(self) -> None:
        if not (answer := self._server.stdout.read(self._answer)):
            raise RuntimeError("Gazebo ended early; its own message is above.")
        state, self.rotation = np.frombuffer(answer), np.empty((3, 3))
        mujoco.mju_quat2Mat(self.rotation.reshape(9), state[9:13])
        arm, swept = self.rotation @ self._axle, np.empty(3)
        mujoco.mju_cross(swept, state[6:9], arm)
        self.velocity, self.angular_velocity = state[3:6] + swept, state[6:9] @ self.rotation
        yaw = math.atan2(self.rotation[1, 0], self.rotation[0, 0])
        self.pose = (*(state[:2] + arm[:2]).tolist(), yaw)
        self.wheel_angles, self.wheel_speeds = state[13:].reshape(2, -1)


class GazeboSimulation(Simulation):
    """A `Simulation` of a `GazeboRobot`."""

    def close(self) -> None:
        self._world.close()

    def _build_world(self, robot: GazeboRobot, scene: Scene, _rng: object) -> GazeboWorld:
        return GazeboWorld(robot, scene)

    def _run_wheel_loops(self, loops: WheelLoops, dt: float) -> None:
        self._world.setpoints = loops.setpoints(dt)


def drive_in_gazebo(
    controller: Any, robot: GazeboRobot, course: Course, sensors: Sensors, **options: Any
) -> Run[Any]:
    """Do as `sim.drive` does."""
    with ExitStack() as stack:

        def simulator(*arguments: Any, **keywords: Any) -> Simulation:
            return stack.enter_context(closing(GazeboSimulation(*arguments, **keywords)))

        return drive(controller, robot, course, sensors, simulator=simulator, **options)
