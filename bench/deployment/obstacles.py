"""Whether a robot at cruise speed stops short of an obstacle that appears on its path.

python -m bench.deployment.obstacles [--runs 50] [--first-seed 100]

Each run draws a cruise speed, a bend, a payload, a friction and a box of 20 cm somewhere across the
robot's width. In half of them the floor is dry until the box appears, so that nothing has warned of
the ice. The box reaches the costmap 0.1 s later. It lies as near as the manual promises in half of
the runs, and up to 1.5 m further in the rest. Contact is judged on the simulator's truth.
"""

from __future__ import annotations

import argparse
import math
from dataclasses import dataclass

import numpy as np

from bench.trials import FIRST_SCORING_SEED, print_table, tally
from ferro_learn_ros.control.safety.brake import guaranteed_deceleration
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.runtime import Costmap, Loop, Trajectory
from ferro_learn_ros.sim import BASES, ROBOTS, Friction, Payload, Robot, Scene, Simulation, Truth

FLEET = ROBOTS | BASES
REACTION = 0.6
"""s from an obstacle's appearance until the brakes act, that the promised distance allows for."""
LATENCY, RESOLUTION = 0.1, 0.05  # Of the costmap: s and m.
CELL_CORNERS = RESOLUTION / 2 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
BOX = RESOLUTION * (np.arange(4)[:, None] + 1j * (np.arange(4) - 1.5)).ravel()


@dataclass(frozen=True)
class Outcome:
    """One run."""

    robot: str
    friction: float
    speed: float
    """m/s when the box appeared."""
    cruising: bool
    gap: float
    """The least m between the robot and the box. Negative on contact."""
    waits: bool
    """Whether the robot ended at rest and armed, and named the obstacle as the reason."""


def arc(along: Array, curvature: float) -> Array:
    """Return the points, as x + iy, of a path that leaves the origin along x."""
    return (np.exp(1j * curvature * along) - 1) / (1j * curvature)


def body(robot: Robot) -> complex:
    """Return the front left corner of the rectangle around the wheels, from its middle."""
    axles = robot.wheelbase * (robot.drive != "differential")
    return complex(axles / 2 + robot.wheel_radius, robot.wheel_separation / 2)


def clearance(robot: Robot, truth: Truth, cells: Array) -> float:
    """Return the m from that rectangle to the nearest corner of a cell."""
    corners = (cells[:, None] + CELL_CORNERS).ravel() - complex(truth.x, truth.y)
    seen, half = corners * np.exp(-1j * truth.yaw) - robot.centre, body(robot)
    return float(np.maximum(abs(seen.real) - half.real, abs(seen.imag) - half.imag).min())


def run(seed: int) -> Outcome:
    rng, name = np.random.default_rng(seed), list(FLEET)[seed % len(FLEET)]
    robot, cruise = FLEET[name], rng.uniform(0.4, 1.2)
    settings = robot.settings({"control.cruise_speed": cruise})
    least, braking = settings.safety.min_friction, guaranteed_deceleration(settings)
    friction = least if rng.random() < 0.5 else rng.uniform(least, 0.8)
    appears = 2.0 + cruise / min(braking / 2, settings.control.acceleration)
    load = Payload(0.0, rng.uniform(0.0, 0.5) * robot.mass)
    scene = Scene(events=(load, Friction(appears * rng.integers(2), friction)))
    curvature = rng.uniform(-0.25, 0.25)
    along = np.arange(0.0, 15.0, 0.05)
    path = arc(along, curvature)

    loop = Loop(settings)
    simulation = Simulation(robot, scene, seed=seed, delay=1 / loop.rate)
    loop.arm()
    loop.observe(Trajectory(None, path.real, path.imag))
    cells, speed, gap, rested = np.empty(0), 0.0, math.inf, 0.0
    while rested < 1.0 and simulation.time < appears + 15.0:
        for reading in simulation.advance(simulation.time + 1 / loop.rate):
            loop.observe(reading)
        now, truth = simulation.time, simulation.truth()
        if now >= appears and not len(cells):
            speed = math.hypot(truth.vx, truth.vy)
            room = speed * REACTION + speed**2 / (2 * braking) + max(rng.uniform(-1.5, 1.5), 0.0)
            driven = along[np.abs(path - complex(truth.x, truth.y)).argmin()]
            place = driven + robot.centre + body(robot).real + room + RESOLUTION / 2
            aside = 1j * rng.uniform(-1, 1) * body(robot).imag
            cells = arc(place, curvature) + (BOX + aside) * np.exp(1j * curvature * place)
        if now >= appears + LATENCY:
            loop.observe(Costmap(now, cells.real, cells.imag, RESOLUTION))
            gap = min(gap, clearance(robot, truth, cells))
            rested = rested + 1 / loop.rate if math.hypot(truth.vx, truth.vy) < 0.01 else 0.0
        decision = loop.tick(now)
        if decision.command is not None:
            simulation.command(decision.command)
    waits = rested >= 1.0 and decision.armed and "obstacle" in decision.reason
    return Outcome(name, friction, speed, speed > 0.9 * cruise, gap, waits)


def row(title: str, outcomes: list[Outcome]) -> list[str]:
    gaps = 100 * np.array([each.gap for each in outcomes])
    return [
        title,
        tally(each.gap > 0 for each in outcomes),
        tally(each.cruising for each in outcomes),
        tally(each.waits for each in outcomes),
        f"{gaps.min():.0f} / {np.median(gaps):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=FIRST_SCORING_SEED)
    args = parser.parse_args()
    outcomes = [run(args.first_seed + number) for number in range(args.runs)]
    rows = [row(name, some) for name in FLEET if (some := [o for o in outcomes if o.robot == name])]
    header = ["Robot", "No contact", "Was cruising", "Waits, armed", "Gap, least / median, cm"]
    print_table("An obstacle on the path:", header, [*rows, row("All", outcomes)])


if __name__ == "__main__":
    main()
