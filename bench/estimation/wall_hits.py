"""Wall hits of the simulated robots: what `fit --robot` lists, and what the live estimate does."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

import mujoco
import numpy as np

from bench.trials import print_table
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import ROBOTS, Robot, Scene, Sensors, Simulation, Wall
from ferro_learn_ros.sim.mjcf import TIMESTEP
from ferro_learn_ros.workflows.robot.fit import fit
from ferro_learn_ros.workflows.robot.replay import decisions, observing

SPEEDS = (1.0, -0.7, 1.4, -1.1)  # m/s of each dash
PRESSING = 0.3  # s for which it keeps driving after a hit


def wall_force(simulation: Simulation) -> np.ndarray:
    """Return the walls' level force on the robot, in its frame."""
    world, total, force = simulation._world, np.zeros(3), np.zeros(6)
    for index, contact in enumerate(world._data.contact):
        if contact.geom[0] not in world._tiles:
            mujoco.mj_contactForce(world._model, world._data, index, force)
            on_second = force[:3] @ contact.frame.reshape(3, 3)
            total += on_second if world._model.geom_bodyid[contact.geom[1]] else -on_second
    return (total @ world.rotation)[:2]


def shuttle(robot: Robot, yaw: float, bag: Path, seed: int, *, walls: bool) -> np.ndarray:
    """Dash between two walls, or where they would be. Return (time, vx, vy, force) rows."""
    reach = 1.5 * robot.scale
    scene = Scene(walls=(Wall(reach, yaw=yaw), Wall(-reach, yaw=math.pi + yaw)) if walls else ())
    simulation, rows = Simulation(robot, scene, Sensors(pose_rate=0), seed=seed), []
    with BagWriter(bag, robot.settings()) as writer:
        for speed in (0.0, *SPEEDS):
            end = simulation.time + (8.0 if speed else 1.0)
            while simulation.time < end:
                for message in simulation.advance(simulation.time + TIMESTEP):
                    writer.write(message, simulation.time)
                world, force = simulation._world, wall_force(simulation)
                vx, vy, _ = world.velocity @ world.rotation
                rows.append((simulation.time, vx, vy, *force))
                arrived = force[0] * speed < 0 if walls else world.position[0] * speed > reach
                end = min(end, simulation.time + PRESSING) if arrived else end
                if world.steps % 5 == 0:
                    torque = robot.max_torque * np.clip(speed - vx, -0.2, 0.2)
                    simulation.command([torque] * len(robot.wheels))
    return np.array(rows)


def true_hits(rows: np.ndarray) -> list[tuple[float, float, float, float]]:
    """Return each first impact's time, direction, impulse and restitution."""
    size, hits, after = np.hypot(rows[:, 3], rows[:, 4]), [], 0.0
    for first in np.flatnonzero(size > 0):
        if rows[first, 0] > after:
            last = first + np.argmax(size[first:] < 0.04 * np.maximum.accumulate(size[first:]))
            impulse = TIMESTEP * rows[first:last, 3:].sum(axis=0)
            bounce = -(rows[last, 1:3] @ impulse) / (rows[first - 1, 1:3] @ impulse)
            angle = math.atan2(impulse[1], impulse[0])
            hits.append((rows[first, 0], angle, np.linalg.norm(impulse), max(bounce, 0.0)))
            after = rows[first, 0] + 1.2
    return hits


def case(name: str, yaw: float, folder: Path) -> list[str]:
    robot, fits = ROBOTS[name], {}
    settings = changed(robot.settings(), {"topics.pose": ""})
    for walls in (False, True):
        bag = folder / f"{name}_{yaw}_{walls}"
        rows = shuttle(robot, yaw, bag, 100, walls=walls)
        log = open_log(bag, settings)
        fits[walls] = fit([log], settings)
    truth, found = true_hits(rows), fits[True].hits
    errors = []
    for time, angle, impulse, _ in truth:
        hit = min(found, key=lambda each: abs(log.start + each.time - time))
        turn = math.degrees(math.remainder(hit.direction - angle, math.tau))
        errors.append(
            (1e3 * (log.start + hit.time - time), turn, 100 * (hit.impulse / impulse - 1))
        )
    live = np.array([
        (d.time, d.state.vx, d.state.vy)
        for _, d in decisions(log, Loop(observing(settings)))
    ])  # fmt: skip
    off = [live[:, i] - np.interp(live[:, 0], rows[:, 0], rows[:, i]) for i in (1, 2)]
    # The hit itself lasts about three readings, and the estimate is one behind.
    since = live[:, :1] - [each[0] for each in truth]
    after = ~((since > -0.01) & (since < 0.04)).any(axis=1)
    fitted = {walls: each.recording.parameters for walls, each in fits.items()}
    return [
        f"{name}, wall at {math.degrees(yaw):.0f}°",
        f"{len(found)} of {len(truth)}, {len(fits[False].hits)}",
        *(f"{each:.0f}" for each in np.abs(errors).max(axis=0)),
        f"{fitted[True]['restitution'].value:.2f}, {np.mean([each[3] for each in truth]):.2f}",
        ", ".join(
            f"{100 * (fitted[w]['mass'].value / robot.mass - 1):+.1f}" for w in (True, False)
        ),
        f"{np.hypot(*off)[after].max():.2f}",
    ]


def main() -> None:
    cases = (("skid_steer", 0.0), ("small_skid_steer", 0.2), ("differential", 0.3))
    with tempfile.TemporaryDirectory() as folder:
        rows = [case(name, yaw, Path(folder)) for name, yaw in cases]
    header = ["Robot", "Hits listed; without walls", "Time, ms", "Direction, °", "Impulse, %"]
    header += ["Restitution; true", "Mass error, %; without walls", "Live velocity, m/s"]
    print_table("The worst errors over four hits, without a pose:", header, rows)


if __name__ == "__main__":
    main()
