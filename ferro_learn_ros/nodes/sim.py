"""The `sim` node: a MuJoCo robot that runs in real time behind a real robot's topics."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.messages import Estimate, Joints, Reading
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.bringup.process_group import GRACE
from ferro_learn_ros.nodes.common import conversions, priority
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.interfaces import Heartbeat, Parameters
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.rate import Throttle
from ferro_learn_ros.nodes.common.subscriptions import LATCHED, SENSOR, Inbox
from ferro_learn_ros.nodes.outputs.sensor_publisher import SensorPublisher
from ferro_learn_ros.nodes.safety.heartbeat import heartbeat_topic
from ferro_learn_ros.sim import BASES, COURSES, ROBOTS, Firmware, Robot, Scene, Sensors, Simulation

FREE = "none"
"""The course that leaves the driving to goals and velocity commands."""
PERIOD = 1 / Sensors().joint_rate
LEAD = 0.5
"""s from making the reference to starting the course: time to build, send and read it."""
LINGER = 0.3
"""s without a command after which it ends, once it has been asked to."""
TRUTH_PERIOD = 0.1
"""s between messages with the true parameters."""


class Sim:
    """Waits for `control`, sends it the course, and runs until it is ended."""

    def __init__(self) -> None:
        self.node = node = Node("sim")
        configuration = Configuration(node)
        self._settings = settings = configuration.settings
        self._robot = robot_of(settings)
        name = configuration.options.course
        if name not in (*COURSES, FREE):
            raise InputError(f"There is no course '{name}'. {suggest(name, (*COURSES, FREE))}")
        self._course = None if name == FREE else COURSES[name](self._robot)
        self._order = np.argsort(settings.command_order)
        self._simulation: Simulation | None = None
        self._start = 0.0

        self._drivers = SensorPublisher(node, settings, owns_tf=configuration.options.simulated)
        topic = settings.command.at_the_base
        self._commands = Inbox(node, command_type(settings), topic, 10)
        self._commanded = -math.inf
        self._reference = node.create_publisher(Path, "ferro_learn/trajectory", LATCHED)
        self._true_pose = node.create_publisher(Odometry, "truth/odom", 10)
        self._true_parameters = node.create_publisher(Parameters, "truth/parameters", 10)
        self._truth_due = Throttle(TRUTH_PERIOD)
        self._watchdog = Inbox(node, Heartbeat, heartbeat_topic("watchdog"), SENSOR)
        self._arms_itself = configuration.options.armed

    def step(self) -> None:
        if self._simulation:
            self._advance(self._simulation)
        elif self._drivers.awaited() and self._can_follow():
            self._simulation = self._begin()
            priority.raise_priority(priority.SIMULATOR)  # A busy computer slows no real robot.
        else:
            time.sleep(PERIOD)

    def finish(self) -> None:
        """Stay while the other nodes, which are ending too, brake the robot."""
        deadline = time.monotonic() + GRACE / 2
        while self._simulation and time.monotonic() < min(deadline, self._commanded + LINGER):
            self._advance(self._simulation)

    def _can_follow(self) -> bool:
        """Keep the course from setting off before `control` can."""
        unguarded = self._arms_itself and not self._watchdog.take()
        return bool(self._reference.get_subscription_count()) and not unguarded

    def _begin(self) -> Simulation:
        self._start = start = self._drivers.now() + LEAD
        scene = self._course.scene if self._course else Scene()
        simulation = Simulation(self._robot, scene, delay=self._settings.command_delay, start=start)
        if self._course:
            course, frame = self._course.trajectory(start), self._settings.world_frame
            rows = np.array([course.time, course.x, course.y, course.yaw]).T.tolist()
            poses = ((conversions.header(when, frame), pose) for when, *pose in rows)
            self._reference.publish(conversions.path(conversions.header(start, frame), poses))
        return simulation

    def _advance(self, simulation: Simulation) -> None:
        time.sleep(PERIOD - (self._drivers.now() - self._start) % PERIOD)
        now = self._drivers.now()
        until = self._start + PERIOD * math.floor((now - self._start) / PERIOD)
        readings: list[Reading] = []
        for message, arrival in self._commands.take_timed(now):
            readings += simulation.advance(min(arrival, until))
            command = np.array(ros_messages.command(message, arrival).values)
            if len(command) == len(self._order) and np.isfinite(command).all():
                simulation.command(command[self._order])
                self._commanded = time.monotonic()
        readings += simulation.advance(until)
        names = self._settings.robot.wheel_names
        named = [replace(r, names=names) if isinstance(r, Joints) else r for r in readings]
        self._drivers.publish(now, named)
        if until >= self._start:
            self._publish_truth(simulation)

    def _publish_truth(self, simulation: Simulation) -> None:
        truth, settings = simulation.truth(), self._settings
        stamp = conversions.header(simulation.time, settings.world_frame)
        pose, twist = (truth.x, truth.y, truth.yaw), (truth.vx, truth.vy, truth.yaw_rate)
        self._true_pose.publish(conversions.odometry(stamp, settings.frames.base, pose, twist))
        if self._truth_due(simulation.time):
            values = {
                "mass": Estimate(truth.mass, 0.0, "kg", True),
                "yaw_inertia": Estimate(truth.yaw_inertia, 0.0, "kg·m²", True),
                "friction": Estimate(float(truth.friction.mean()), 0.0, "", True),
                "wheel_radius": Estimate(float(truth.wheel_radius.mean()), 0.0, "m", True),
                "wheel_inertia": Estimate(self._robot.wheel_inertia, 0.0, "kg·m²", True),
                "joint_damping": Estimate(self._robot.joint_damping, 0.0, "N·m·s/rad", True),
                "joint_friction": Estimate(self._robot.joint_friction, 0.0, "N·m", True),
                "gyro_bias": Estimate(simulation.gyro_bias, 0.0, "rad/s", True),
            }
            message = Parameters(header=stamp, parameters=conversions.parameters(values, {}))
            self._true_parameters.publish(message)


def robot_of(settings: Settings) -> Robot:
    """Return the built-in robot that a robot file describes, or else one just as it is written."""
    nominal = settings.robot
    torque = settings.command.takes_torque
    for robot in (*ROBOTS.values(), *BASES.values()):
        if robot.settings().robot == nominal and torque == (robot.firmware is None):
            return robot
    axles = len(nominal.left_wheel_names)
    car_lacks_wheels = nominal.drive == "ackermann" and (axles == 1 or torque)
    lacks_motors = torque and not (nominal.mass and nominal.max_torque)
    layouts = sorted({each.drive for each in (*ROBOTS.values(), *BASES.values())})
    layout = next((each for each in layouts if each == nominal.drive), None)
    if layout is None:
        raise InputError(f"The simulator has these drives: {', '.join(layouts)}.")
    if lacks_motors or car_lacks_wheels or nominal.joint_velocity_unit != "rad/s":
        raise InputError(
            "The simulator needs robot.joint_velocity_unit: rad/s; for torque, robot.mass and "
            "robot.max_torque; and for a car, four wheels and command.interface: ackermann."
        )
    mass = nominal.mass_guess
    return Robot(
        drive="differential" if axles == 1 else layout,
        mass=mass,
        guessed_mass=mass,
        wheel_radius=nominal.wheel_radius,
        wheel_separation=nominal.wheel_separation,
        wheelbase=nominal.wheelbase or nominal.wheel_separation,
        mass_height=nominal.wheel_radius,
        max_torque=nominal.max_torque or mass * GRAVITY * nominal.wheel_radius / axles / 2,
        wheel_inertia=nominal.wheel_inertia_guess,
        joint_damping=0.0,
        joint_friction=0.0,
        axles=max(axles, 2),
        max_steering_angle=nominal.max_steering_angle,
        firmware=None if torque else Firmware(),
    )


def main() -> None:
    serve(Sim)


if __name__ == "__main__":
    main()
