"""Writes a robot and its scene as a MuJoCo model.

Each wheel and caster rolls on a plane of its own, a tile, which `World` keeps tangent to the floor
beneath it. That gives bumps and patches on an endless floor, with no edges to trip over.
"""

from __future__ import annotations

import math

from ferro_learn_ros.sim.robots import Caster, Robot
from ferro_learn_ros.sim.scene import Scene, Wall

TIMESTEP = 0.002
GRAVITY = 9.81

_WHEELS_MASS_SHARE = 0.12
_CASTER_MASS_SHARE = 0.02
_ROTOR_INERTIA_SHARE = 0.5
_ROLLERS_ROTOR_SHARE = 0.97  # the sphere that stands for a roller must be as light as one
_SERVO_TIME = 0.08  # s, the steering's lag
# Contacts that stiffen gradually act as tyres. MuJoCo's default ones hop whenever they slide.
_TYRE_DEPTH = 0.003  # m over which they stiffen
_CREEP_TIME = 0.02  # s, MuJoCo's default
_TYRE = f'solimp="0 .95 {_TYRE_DEPTH}"'
# Sprung, so that the wheels carry nearly all the weight.
_CASTER = 'solimp="0 .95 .012" friction=".01 .01"'
_WALL_HALF_LENGTH = 5.0  # m


def mjcf(robot: Robot, scene: Scene) -> str:
    """Return the XML. The body's origin is the robot's frame, at axle height."""
    radius = robot.wheel_radius
    wheel_mass = _WHEELS_MASS_SHARE * robot.mass / len(robot.wheels)
    rotor_share = _ROLLERS_ROTOR_SHARE if any(robot.rollers) else _ROTOR_INERTIA_SHARE
    spin_inertia = (1 - rotor_share) * robot.wheel_inertia
    half_length = robot.wheelbase / 2 + 1.2 * radius  # the bumper meets a wall before the wheels
    half_width = 0.4 * robot.wheel_separation
    hull = f"{half_length} {half_width} {radius / 2}"
    shape = 'type="cylinder" zaxis="0 1 0"' if robot.tyre_width else ""
    play = (
        f'<joint axis="0 1 0" range="{-robot.backlash / 2} {robot.backlash / 2}"'
        f' solreflimit="{2 * TIMESTEP} 1" solimplimit=".99 .99 .001"/>'
    ) * bool(robot.backlash)
    mass_x, mass_y = robot.mass_xy
    swivels = robot.caster is not None and robot.caster.trail > 0
    chassis_mass = (1 - _WHEELS_MASS_SHARE - swivels * _CASTER_MASS_SHARE) * robot.mass

    wheels = "".join(
        f"""<body pos="{x} {y} 0">
          {_swivel(robot, robot.rollers[i])}
          <joint name="{name}" axis="0 1 0" damping="{robot.joint_damping}"
                 frictionloss="{robot.joint_friction}"
                 armature="{robot.wheel_inertia - spin_inertia}"/>
          {play}
          <inertial pos="0 0 0" mass="{wheel_mass}"
                    diaginertia="{spin_inertia} {spin_inertia} {spin_inertia}"/>
          <geom name="foot{i}" size="{robot.radii[i]} {robot.tyre_width / 2}" contype="1" {shape}/>
        </body>"""
        for i, (name, (x, y)) in enumerate(robot.wheels.items())
    )
    casters = "".join(
        _caster(robot, f"foot{i}", x) for i, (x, _) in enumerate(robot.casters, len(robot.wheels))
    )
    soft = robot.tyre_softness
    tyre = f'solimp="0 .95 {soft * _TYRE_DEPTH}" solreffriction="{soft * _CREEP_TIME} 1"'
    caster = _CASTER
    if robot.caster:
        caster = f'{tyre} friction="{robot.caster.friction} {robot.caster.friction}"'
    contacts = [tyre] * len(robot.wheels) + [caster] * len(robot.casters)
    tiles = "".join(
        f'<body mocap="true"><geom name="tile{i}" type="plane" size="0 0 1"/></body>'
        for i in range(len(contacts))
    )
    pairs = "".join(
        f'<pair name="pair{i}" geom1="tile{i}" geom2="foot{i}" {contact}/>'
        for i, contact in enumerate(contacts)
    )
    return f"""<mujoco>
      <compiler angle="radian"/>
      <option timestep="{TIMESTEP}" cone="elliptic"
              gravity="{-GRAVITY * math.sin(scene.slope)} 0 {-GRAVITY * math.cos(scene.slope)}"/>
      <default><geom contype="0" conaffinity="0"/></default>
      <worldbody>
        <body name="chassis" pos="0 0 {radius}">
          <freejoint/>
          <geom type="box" size="{hull}" pos="{robot.centre} 0 0" contype="1" mass="0"/>
          <geom type="box" size="{hull}" mass="{chassis_mass}"
                pos="{robot.centre + mass_x} {mass_y} {robot.mass_height - radius}"/>
          <body name="payload" pos="{robot.centre} 0 {radius}">
            <geom type="box" size="{half_width} {half_width} {radius / 2}" mass="1"/>
          </body>
          {wheels}{casters}
        </body>
        {tiles}
        <body name="hand" mocap="true"/>
        {"".join(map(_wall, scene.walls))}
      </worldbody>
      <contact>{pairs}</contact>
      <equality>
        <weld body1="hand" body2="chassis" relpose="0 0 0 1 0 0 0" solimp=".99 .99 .001"
              active="false"/>
      </equality>
    </mujoco>"""


def _caster(robot: Robot, name: str, x: float) -> str:
    """Return a ball that slides, or one that rolls behind a pivot."""
    radius, trail = robot.wheel_radius / 2, (robot.caster or Caster()).trail
    ball = f'<geom name="{name}" size="{radius}" contype="1"'
    if not trail:
        return f'{ball} pos="{x} 0 {-radius}" mass="0"/>'
    mass = _CASTER_MASS_SHARE * robot.mass
    return f"""<body pos="{x - trail} 0 {-radius}">
      <joint axis="0 0 1" pos="{trail} 0 0" damping="{robot.mass * trail**2}"/>
      <joint axis="0 1 0"/>
      {ball} mass="{mass}"/>
    </body>"""


def _swivel(robot: Robot, roller: float) -> str:
    """Return the joint between the chassis and a wheel's own, if any: a roller's, or steering."""
    if roller:
        return f'<joint axis="1 {roller} 0" damping="{robot.joint_damping / 4}"/>'
    if robot.drive != "ackermann":
        return ""
    stiffness = 50 * robot.max_torque
    return (
        f'<joint axis="0 0 1" stiffness="{stiffness}" damping="{_SERVO_TIME * stiffness}"'
        f' armature="{_SERVO_TIME**2 * stiffness / 8}"/>'
    )


def _wall(wall: Wall) -> str:
    depth, length = wall.depth / 2, _WALL_HALF_LENGTH
    x, y = wall.x + depth * math.cos(wall.yaw), wall.y + depth * math.sin(wall.yaw)
    return (
        f'<geom type="box" size="{depth} {length} {wall.height}" pos="{x} {y} 0"'
        f' euler="0 0 {wall.yaw}" conaffinity="1" friction="{wall.friction}" priority="1" {_TYRE}/>'
    )
