"""A shift of hauling, with nothing worn: any drift that the monitor finds is false.

The robot makes trips in styles of their own, and waits for a new load after each. Now and then the
floor changes. To be affordable, all runs at 20 Hz, and the loop listens while a plain wheel loop
drives. `--stream FILE` keeps what the monitor reads, or reads it again if the file exists.
"""

from __future__ import annotations

import argparse
import math
import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from bench.trials import FIRST_SCORING_SEED, print_table
from ferro_learn_ros.calibrate.samples import Segment, Segmenter
from ferro_learn_ros.core.messages import Array, Calibration
from ferro_learn_ros.deploy.driving_segments import DrivingSegment, DrivingSummariser
from ferro_learn_ros.deploy.wear_history import Drift, WearHistory
from ferro_learn_ros.runtime import Joints, Loop, Twist
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.sim import ROBOTS, Friction, Payload, Robot, Scene, Sensors, Simulation, runner

RATE, ADAPT_EVERY = 20, 10  # Hz; ticks
TRIP = (20.0, 100.0)  # s
LOAD, EMPTY = 0.6, 0.3  # the heaviest, as a share of the robot; the share of trips without one
FLOORS, FLOOR_TRIPS = (0.4, 1.0), 12  # friction; trips on one floor, on average
WHEEL_GAIN = 0.2  # N·m·s/rad
ROBOT = ROBOTS["differential"]


@dataclass(frozen=True)
class Trip:
    """A spell of weaving, at a speed and a pace of its own."""

    start: float
    end: float
    style: Array

    def request(self, now: float) -> Twist:
        speed, sway, pace, turn, weave = self.style
        t, ease = now - self.start, min(max(min(now - self.start, self.end - now), 0.0), 1.0)
        linear = speed * (1 + sway * math.sin(pace * t))
        angular = turn * (0.7 * math.sin(weave * t) + 0.4 * math.sin(0.37 * weave * t))
        return Twist(now, ease * linear, ease * angular)


def plan(robot: Robot, seconds: float, duty: float, seed: int) -> tuple[list[Trip], Scene]:
    """Return trips that fill a share `duty` of the time, and the loads and floors between."""
    rng, trips, events, now = np.random.default_rng(seed), [], [], 1.0
    while now < seconds:
        length = rng.uniform(*TRIP)
        style = rng.uniform((0.5, 0.4, 0.8, 0.8, 1.2), (0.9, 0.8, 1.6, 1.6, 2.4))
        trips.append(Trip(now, now + length, style))
        wait = length * (1 / duty - 1)
        load = rng.uniform(0, LOAD) * robot.mass * (rng.random() > EMPTY)
        events.append(Payload(now + length + wait / 2, load))
        if rng.random() < 1 / FLOOR_TRIPS:
            events.append(Friction(now + length + wait / 2, rng.uniform(*FLOORS)))
        now += length + wait
    return trips, Scene(events=tuple(events))


def request_at(trips: list[Trip], now: float) -> Twist:
    """Return the request of the trip that is under way, and drop one that is over."""
    if now > trips[0].end and len(trips) > 1:
        trips.pop(0)
    return trips[0].request(now)


def wheel_loop(robot: Robot, request: Twist, speeds: Array) -> Array:
    treads = request.linear + np.array([-0.5, 0.5]) * robot.wheel_separation * request.angular
    return WHEEL_GAIN * (treads / robot.wheel_radius - speeds)


def haul(robot: Robot, seconds: float, duty: float, seed: int) -> Iterator[Segment | Calibration]:
    """Yield the segments and the calibrations."""
    runner._LONGEST_STRIDE = 25  # a whole tick, as nothing happens within one
    trips, scene = plan(robot, seconds, duty, seed)
    settings = robot.settings({"control.rate": RATE, "command.listen_only": True})
    loop, adapter, segmenter = Loop(settings, adapt_inline=False), Adapter(settings), Segmenter(8)
    sensors = Sensors(joint_rate=RATE, imu_rate=RATE, pose_rate=RATE / 2)
    simulation = Simulation(robot, scene, sensors, seed=seed, delay=0.002)
    speeds = np.zeros(2)
    for tick in range(1, round(seconds * RATE) + 1):
        for reading in simulation.advance(now := tick / RATE):
            loop.observe(reading)
            if isinstance(reading, Joints):
                speeds = np.asarray(reading.velocity)
        loop.tick(now)
        simulation.command(wheel_loop(robot, request_at(trips, now), speeds))
        if tick % ADAPT_EVERY == 0:
            rows = loop.drain_samples()
            loop.observe(calibration := adapter.update(rows))
            yield from filter(None, map(segmenter.add, rows))
            yield calibration


def stream(args: argparse.Namespace) -> Iterator[Segment | Calibration]:
    if args.stream and args.stream.exists():
        with args.stream.open("rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)
        return
    with (args.stream or Path(os.devnull)).open("wb") as file:
        for message in haul(ROBOT, 3600 * args.hours, args.duty, args.seed):
            pickle.dump(message, file)
            yield message


def drifts_in(segments: list[DrivingSegment]) -> list[Drift]:
    life = WearHistory()
    return [drift for segment in segments for drift in life.add(segment)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=8.0)
    parser.add_argument("--duty", type=float, default=0.25, help="the share of it that is driven")
    parser.add_argument("--seed", type=int, default=FIRST_SCORING_SEED)
    parser.add_argument("--stream", type=Path)
    args = parser.parse_args()
    summariser, segments = DrivingSummariser(ROBOT.settings()), []
    for message in stream(args):
        if isinstance(message, Segment):
            summariser.add(message)
        elif segment := summariser.note(message):
            segments.append(segment)
    events = plan(ROBOT, 3600 * args.hours, args.duty, args.seed)[1].events
    loads = [each.mass for each in events if isinstance(each, Payload)]
    rows = [
        ["Hours simulated; driven", f"{message.time / 3600:.2f}; {summariser.driven / 3600:.2f}"],
        ["Changes of the load", sum(a != b for a, b in pairwise([0.0, *loads]))],
        ["Changes of the floor", len(events) - len(loads)],
        ["Segments", len(segments)],
        ["Drifts", "; ".join(map(str, drifts_in(segments))) or "None"],
    ]
    print_table("A shift without wear:", [name for name, _ in rows], [[cell for _, cell in rows]])


if __name__ == "__main__":
    main()
