"""Simulated robots and courses, in MuJoCo. They share no equation with the controller's model."""

from ferro_learn_ros.sim.courses import BENCHMARK_COURSES, COURSES, Course, wander
from ferro_learn_ros.sim.randomized import RandomRobot, random_robot
from ferro_learn_ros.sim.robots import BASES, DEMO_ROBOT, ROBOTS, Caster, Firmware, Robot, Wear
from ferro_learn_ros.sim.runner import Run, Simulation, drive
from ferro_learn_ros.sim.scene import Friction, Hold, Lift, Patch, Payload, Push, Scene, Wall
from ferro_learn_ros.sim.sensors import AMCL, Sensors
from ferro_learn_ros.sim.world import Truth

__all__ = [
    "AMCL",
    "BASES",
    "BENCHMARK_COURSES",
    "COURSES",
    "DEMO_ROBOT",
    "ROBOTS",
    "Caster",
    "Course",
    "Firmware",
    "Friction",
    "Hold",
    "Lift",
    "Patch",
    "Payload",
    "Push",
    "RandomRobot",
    "Robot",
    "Run",
    "Scene",
    "Sensors",
    "Simulation",
    "Truth",
    "Wall",
    "Wear",
    "drive",
    "random_robot",
    "wander",
]
