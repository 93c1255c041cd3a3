"""The physics: steps a robot through a scene, and gives the ground truth."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import mujoco
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.sim.mjcf import TIMESTEP, mjcf
from ferro_learn_ros.sim.robots import Robot
from ferro_learn_ros.sim.scene import Friction, Hold, Lift, Payload, Push, Scene

_SETTLE_STEPS = 250  # the robot sinks into its tyres before time starts
_LIFT_TIME = 0.4  # s to pick the robot up, or to put it down
_PATCH_EDGE = 0.1  # m over which a patch's bumps take over, so that it has no step
_NO_PAYLOAD = 1e-6  # kg; MuJoCo wants every body to have some mass
_BREAKAWAY_SPEED = 0.02  # m/s of tread over which stiction fades
_WEAR_PERIOD = 1.0  # s between steps of wear
_BUMP_WAVELENGTHS = np.geomspace(0.12, 1.0, 16)  # m, from paving stones to an uneven slab


@dataclass(frozen=True)
class Truth:
    """What really happens, for scoring only. Arrays have one entry a wheel."""

    time: float
    x: float
    y: float
    yaw: float
    vx: float
    vy: float
    yaw_rate: float
    mass: float
    yaw_inertia: float
    """About the centre of mass."""
    mass_xy: tuple[float, float]
    """Where that lies in the robot's frame."""
    friction: Array
    """Of the floor under each wheel."""
    wheel_radius: Array
    """The rolling radius. A loaded tyre's is about a millimetre less than unloaded."""
    wheel_speed: Array
    """rad/s."""
    slip: Array
    """m/s of tread over the ground, along the wheel. Positive when it spins."""
    side_slip: Array
    """m/s across the wheel."""
    load: Array
    """N pressing on the floor; 0 when the wheel does not touch it."""
    traction: Array
    """N along the floor, which cannot exceed friction times load."""
    contact: bool
    """Whether a wall, a push or a hand acts on the robot."""


class World:
    """One robot in MuJoCo. Torques are in the order of `robot.wheels`."""

    def __init__(self, robot: Robot, scene: Scene, rng: np.random.Generator) -> None:
        self.robot, self._scene = robot, scene
        self._model = model = mujoco.MjModel.from_xml_string(mjcf(robot, scene))
        self._data = data = mujoco.MjData(model)
        self.position: Array = data.qpos[:3]
        self.velocity: Array = data.qvel[:3]
        """In the floor's frame."""
        self.angular_velocity: Array = data.qvel[3:6]
        """In the robot's frame."""
        # Each wheel has a roller's or a steering joint, if any; its motor's; and its play, if any.
        first, second = (int(model.joint(name).dofadr[0]) for name in list(robot.wheels)[:2])
        stride = second - first
        end = 6 + stride * len(robot.wheels)
        angles = data.qpos[1:]  # aligned with the velocities, past the body's quaternion
        self.wheel_angles: Array = angles[first:end:stride]
        self.wheel_speeds: Array = data.qvel[first:end:stride]
        self._play_speeds: Array = data.qvel[first + 1 : end : stride]
        self._motors: Array = data.qfrc_applied[first:end:stride]
        self._swivel_angles: Array = angles[6:end:stride]
        self._swivel_speeds: Array = data.qvel[6:end:stride]
        self._steering: Array = model.qpos_spring[1:][6:end:stride]
        self._rolls = any(robot.rollers)
        self.gravity: Array = model.opt.gravity
        self.torques: Array = np.zeros(len(robot.wheels))
        """The commanded torques."""
        self.steps = 0

        self._wheels = np.array(list(robot.wheels.values()))
        feet = range(len(robot.wheels) + len(robot.casters))
        self._feet = [model.geom(f"foot{i}").id for i in feet]
        self._tiles = {model.geom(f"tile{i}").id: i for i in feet}
        self._pairs = [model.pair(f"pair{i}").id for i in range(len(robot.wheels))]
        self._chassis = model.body("chassis").id
        self._inertia_per_kg = model.body("payload").inertia.copy()
        self._pending_events = deque(sorted(scene.events, key=lambda event: event.time))
        self._active_events: list[Push | Hold | Lift] = []
        self._ground = scene.friction
        self._dry_friction: Array = model.dof_frictionloss[first:end:stride]
        self._bearings, self._radii = np.zeros((2, len(robot.wheels)))
        self._strengths = np.ones(len(robot.wheels))
        self._worn_at = -math.inf
        self._friction = np.zeros(len(robot.wheels))
        self._hand_height = 0.0
        self._touched = False

        count = len(_BUMP_WAVELENGTHS)
        directions, self._bump_phases = rng.uniform(0, 2 * np.pi, (2, count))
        wavenumbers = 2 * np.pi / _BUMP_WAVELENGTHS
        self._bump_waves = wavenumbers * np.array([np.cos(directions), np.sin(directions)])
        self._bumpy = bool(scene.roughness or any(each.roughness for each in scene.patches))

        self._set_payload(Payload(0.0, 0.0))
        mujoco.mj_forward(model, data)
        self._wear()
        self._update_floor()
        mujoco.mj_step(model, data, _SETTLE_STEPS)
        data.qpos[:2] = data.qvel[:] = 0.0

    @property
    def time(self) -> float:
        """Seconds since the start."""
        return round(self.steps * TIMESTEP, 9)

    @property
    def rotation(self) -> Array:
        """From the robot's frame to the floor's."""
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, self._data.qpos[3:7])
        return matrix.reshape(3, 3)

    @property
    def pose(self) -> tuple[float, float, float]:
        """x, y and yaw."""
        x, y, _, qw, qx, qy, qz = self._data.qpos[:7].tolist()
        return x, y, math.atan2(2 * (qw * qz + qx * qy), 1 - 2 * (qy * qy + qz * qz))

    def step(self, count: int) -> None:
        """Take a few physics steps, through which torques, events and the floor are held."""
        self._play_events()
        if self.robot.wear and self.time >= self._worn_at + _WEAR_PERIOD:
            self._wear()
        delivered = self.torques * self._strengths
        if math.isfinite(self.robot.no_load_speed):
            fade = np.maximum(0.0, 1 - np.abs(self.wheel_speeds) / self.robot.no_load_speed)
            delivered = np.where(delivered * self.wheel_speeds > 0, fade * delivered, delivered)
        self._motors[:] = delivered
        if self.robot.stiction:
            sticking = np.exp(-((self.wheel_speeds * self._radii / _BREAKAWAY_SPEED) ** 2))
            self._dry_friction[:] = self._bearings + self.robot.stiction * sticking
        if self._rolls:  # One roller stands for all, so it must stay at the bottom of its wheel.
            self._swivel_angles[:] = -self._swivel_speeds * count * TIMESTEP / 2
        mujoco.mj_step(self._model, self._data, count)
        self.steps += count

    def steer(self, angles: Array) -> None:
        """Tell a car's wheels where to point."""
        if self.robot.drive == "ackermann":
            self._steering[:] = angles

    def truth(self) -> Truth:
        """Return the true state."""
        data, count = self._data, len(self._wheels)
        load, traction, force = np.zeros(count), np.zeros(count), np.zeros(6)
        sinking, contact = np.zeros(count), self._touched
        contacts = data.contact
        sunk = contacts.dist.tolist()
        for index, (geom, _) in enumerate(contacts.geom.tolist()):
            foot = self._tiles.get(geom)
            if foot is None:
                contact = True
            elif foot < count:
                mujoco.mj_contactForce(self._model, data, index, force)
                load[foot] += force[0]
                traction[foot] += math.hypot(force[1], force[2])
                sinking[foot] += force[0] * sunk[index]
        # MuJoCo's contact points, of which a cylinder has two, are midway in the overlap.
        radius = self._radii + sinking / np.maximum(load, 1e-12) / 2
        speeds = self.wheel_speeds + (self._play_speeds if self.robot.backlash else 0.0)
        vx, vy, _ = (self.velocity @ self.rotation).tolist()
        roll_rate, pitch_rate, yaw_rate = self.angular_velocity.tolist()
        x, y = self._wheels.T
        return Truth(
            self.time,
            *self.pose,
            vx=vx,
            vy=vy,
            yaw_rate=yaw_rate,
            mass=self.robot.mass + self._payload,
            yaw_inertia=self._yaw_inertia,
            mass_xy=self._mass_xy,
            friction=self._friction.copy(),
            wheel_radius=radius,
            wheel_speed=speeds,
            slip=radius * (speeds + pitch_rate) - (vx - yaw_rate * y),
            side_slip=vy + radius * roll_rate + yaw_rate * x,
            load=load,
            traction=traction,
            contact=contact,
        )

    def _play_events(self) -> None:
        now, ground = self.time, self._ground
        while self._pending_events and self._pending_events[0].time <= now:
            event = self._pending_events.popleft()
            if isinstance(event, Payload):
                self._set_payload(event)
            elif isinstance(event, Friction):
                self._ground = event.value
            else:
                self._active_events.append(event)
        self._active_events = [
            each for each in self._active_events if now < each.time + each.duration
        ]
        force, hand = np.zeros(3), None
        for each in self._active_events:
            if isinstance(each, Push):
                force += self.rotation[:, :2] @ each.force
            else:
                hand = each
        self._touched = hand is not None or bool(force.any())
        if self.robot.drag:
            force -= self.robot.drag * np.linalg.norm(self.velocity) * self.velocity
        self._data.xfrc_applied[self._chassis, :3] = force
        self._grasp(hand)
        if self._bumpy or self._scene.patches or ground != self._ground:
            self._update_floor()

    def _wear(self) -> None:
        robot, self._worn_at = self.robot, self.time
        self._radii[:], self._strengths[:] = robot.radii, 1.0
        self._bearings[:] = robot.joint_friction
        for each in robot.wear:
            share = float(np.interp(self.time - each.time, (0.0, each.duration), (0.0, 1.0)))
            self._radii[each.wheel] *= 1 - share * each.radius
            self._strengths[each.wheel] *= 1 - share * each.torque
            self._bearings[each.wheel] += share * each.friction
        self._model.geom_size[self._feet[: len(self._radii)], 0] = self._radii
        self._dry_friction[:] = self._bearings

    def _set_payload(self, payload: Payload) -> None:
        model, scratch = self._model, mujoco.MjData(self._model)
        body = model.body("payload")
        body.mass = self._payload = max(payload.mass, _NO_PAYLOAD)
        body.inertia = self._payload * self._inertia_per_kg
        body.pos[:2] = self.robot.centre + payload.xy[0], payload.xy[1]
        mujoco.mj_setConst(model, scratch)
        self._yaw_inertia = float(scratch.crb[self._chassis, 2])
        self._mass_xy: tuple[float, float] = tuple(scratch.subtree_com[self._chassis, :2].tolist())

    def _grasp(self, event: Hold | Lift | None) -> None:
        data = self._data
        if event is not None and not data.eq_active[0]:
            data.mocap_pos[-1], data.mocap_quat[-1] = self.position, data.qpos[3:7]
            self._hand_height = float(self.position[2])
        data.eq_active[0] = event is not None
        if isinstance(event, Lift):
            since = self.time - event.time
            raised = min(1.0, min(since, event.duration - since) / _LIFT_TIME)
            height = event.height * math.sin(raised * math.pi / 2) ** 2
            data.mocap_pos[-1, 2] = self._hand_height + height

    def _update_floor(self) -> None:
        """Give each tile the friction, height and tilt of the floor under its wheel."""
        data, count = self._data, len(self._wheels)
        feet = data.geom_xpos[self._feet, :2]
        self._friction[:] = self._ground
        roughness: Array | float = self._scene.roughness
        for patch in self._scene.patches:
            depths = patch.radius - np.linalg.norm(feet - (patch.x, patch.y), axis=1)
            self._friction[depths[:count] > 0] = patch.friction
            if patch.roughness is not None:
                roughness += np.clip(depths / _PATCH_EDGE, 0, 1) * (patch.roughness - roughness)
        self._model.pair_friction[self._pairs, :2] = self._friction[:, None]
        if self._bumpy:
            height = np.reshape(roughness, (-1, 1)) * math.sqrt(2 / len(_BUMP_WAVELENGTHS))
            phases = feet @ self._bump_waves + self._bump_phases
            gradient = height * np.cos(phases) @ self._bump_waves.T
            data.mocap_pos[:-1, :2] = feet
            data.mocap_pos[:-1, 2] = height[:, 0] * np.sin(phases).sum(axis=1)
            data.mocap_quat[:-1, 1:3] = gradient[:, ::-1] * (0.5, -0.5)  # small angles
