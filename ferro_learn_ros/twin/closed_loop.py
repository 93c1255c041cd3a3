"""Lets the real `Loop` drive the twin: as fitted, with a payload, with more delay, and on ice."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.robot_file import FIELDS, changed
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.templates.bases import RAMPS
from ferro_learn_ros.twin.dynamics import Dynamics, WheelLoop
from ferro_learn_ros.twin.motion import STEP, Route
from ferro_learn_ros.twin.sensors import SensorSet, TwinSensors

PHASES = ("As fitted", "With a payload", "With more delay", "On ice")
"""They share a drive equally."""
PAYLOAD = 0.4
"""Of the robot's mass."""
MORE_DELAY = 0.25, 0.01
"""The share by which the command's delay grows, and the seconds on top of that."""
_ICE, _GRIP_TO_SPARE = 0.2, 1.5
"""The friction of ice, unless the route needs more: a skid that no gain can save ranks nothing."""
_LONGEST_STEP = 0.01
_CONVERSIONS = (
    *("robot.joint_velocity_unit", "robot.joint_position_scale", "robot.joint_velocity_scale"),
    *("robot.reversed_wheels", "robot.torque_constant", "robot.base_xy", "command.joints"),
    *("imu.rpy", "imu.gyro_unit", "imu.accel_unit", "command.listen_only"),
    *("safety.fence", "safety.keep_out", "topics.costmap", "store.folder"),
)
"""Settings that go back to their defaults: the twin uses SI units and the axle's frame, and has no
obstacles."""


@dataclass(frozen=True)
class Twin:
    """A fitted robot, with its sensors. It is plain data, which can be sent to a worker."""

    bundle: RobotBundle
    settings: Settings
    sensors: SensorSet


@dataclass(frozen=True)
class Candidate:
    """A robot file to drive with, and the model in place of its `control.model`."""

    settings: Settings
    bundle: RobotBundle | None


@dataclass(frozen=True)
class Drive:
    """What happened, tick by tick."""

    times: Array
    errors: Array
    """m from the reference."""
    commands: Array
    """Each part over its scale, so that 1 is 1 m/s or 1 m/s²."""
    stop: str
    """Why the loop stopped the robot, if it did."""

    @property
    def tracking(self) -> Array:
        """The RMS error in each phase."""
        return self._by_phase(self.errors**2)

    @property
    def roughness(self) -> Array:
        """The RMS rate of change of the commands in each phase."""
        rates = np.diff(self.commands, axis=0) / np.diff(self.times)[:, None]
        return self._by_phase(np.mean(rates**2, axis=1))

    def _by_phase(self, squares: Array) -> Array:
        if self.stop:
            return np.full(len(PHASES), math.inf)
        return np.sqrt([each.mean() for each in np.array_split(squares, len(PHASES))])


def drive(twin: Twin, candidate: Candidate, route: Route, seed: int) -> Drive:
    """Drive a route. A seed gives every candidate the same robot and the same noise."""
    rng, dynamics = np.random.default_rng(seed), Dynamics(twin.bundle, twin.settings)
    phases = _phases(dynamics, route, rng)
    vectors = [dynamics.vector(each) for each in phases]
    x, y = twin.settings.robot.base_xy
    placed = phases[0] | {"imu_x": phases[0]["imu_x"] + x, "imu_y": phases[0]["imu_y"] + y}
    sensors = TwinSensors(twin.sensors, twin.settings, placed, rng)
    loop, path, wheels = _loop(candidate), route.trajectory, WheelLoop(dynamics.base)
    loop.arm()
    loop.observe(path)

    inputs, takes_torque = dynamics.base.system.inputs, dynamics.base.takes_torque
    parts = math.ceil(1 / loop.rate / _LONGEST_STEP - 1e-9)
    dt, state = 1 / loop.rate / parts, dynamics.rolling(np.zeros(3))
    steps = int((len(route.twists) - 1) * STEP / dt)
    sent, rows, stop = np.zeros((steps + parts + 1, len(inputs))), [], ""
    for step in range(steps):
        phase, now = step * len(PHASES) // steps, (step + 1) * dt
        whole, share = divmod(phases[phase]["command_delay"] / dt, 1.0)
        newer, older = (sent[max(step - int(whole) - back, 0)] for back in (0, 1))
        acting = wheels(newer + share * (older - newer), phases[phase], dt)
        # The log's disturbances belong to the log's floor.
        pushed = route.disturbances[int(step * dt / STEP)] * (phase < len(PHASES) - 1)
        state = dynamics.step(state, acting, vectors[phase], pushed, dt)
        sensors.sample(now, dt, state, acting if takes_torque else None)
        if (step + 1) % parts:
            continue
        for message in sensors.arrived(now):
            loop.observe(message)
        decision = loop.tick(now)
        if decision.command is not None:
            sent[step + 1 : step + 1 + parts] = decision.command
        # Without a pose the odometry drifts, whatever the controller does.
        place = state[:2] if twin.sensors.pose else (decision.state.x, decision.state.y)
        rows.append((now, *place, *sent[step + 1]))
        if stop := decision.reason * (decision.mode == "stopped"):
            break
    table = np.array(rows)
    wanted = [np.interp(table[:, 0], np.asarray(path.time), axis) for axis in (path.x, path.y)]
    errors = np.hypot(*(table[:, 1:3].T - wanted))
    return Drive(table[:, 0], errors, table[:, 3:] / [each.scale for each in inputs], stop)


def _phases(dynamics: Dynamics, route: Route, rng: np.random.Generator) -> list[dict[str, float]]:
    """Return the robot's parameters in each phase, each from a draw of its own."""
    plain, loaded, late, icy = (dynamics.draw(rng) for _ in PHASES)
    late["command_delay"] += MORE_DELAY[0] * late["command_delay"] + MORE_DELAY[1]
    friction = max(_ICE, _GRIP_TO_SPARE * route.peak_acceleration / GRAVITY)
    if dynamics.base.takes_torque:
        _scale(loaded, {"mass": 1 + PAYLOAD, "yaw_inertia": 1 + PAYLOAD / 2})
        icy["friction"] = min(icy["friction"], friction)
    else:  # Wheel loops hide both, but for a longer lag and a limit on acceleration.
        slower = (
            {"loop_lag": 1 + PAYLOAD} if "loop_lag" in loaded else {"command_lag": 1 + PAYLOAD / 2}
        )
        _scale(loaded, slower)
        icy |= {name: max(icy[name], 1 / (friction * GRAVITY)) for name in RAMPS[0]}
    return [plain, loaded, late, icy]


def _scale(values: dict[str, float], factors: Mapping[str, float]) -> None:
    for name, factor in factors.items():
        values[name] *= factor


def _loop(candidate: Candidate) -> Loop:
    settings = candidate.settings
    place = np.add(settings.imu.xyz, (*settings.robot.base_xy, 0.0)).tolist()
    plain = {key: FIELDS[key].default for key in _CONVERSIONS} | {"imu.xyz": place}
    with tempfile.TemporaryDirectory() as folder:  # A worker cannot read the caller's disk.
        model = Path(folder, "model")
        if candidate.bundle:
            save_model(candidate.bundle, model)
        return Loop(changed(settings, plain | {"control.model": str(model) * model.exists()}))
