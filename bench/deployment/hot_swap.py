"""Hot swap: late ticks over DDS, the verdicts in shadow, the watch, and the bump in the command.

python -m bench.deployment.hot_swap [--cases dds verdicts watch bump]
`dds` takes about a minute, and needs an idle Linux machine. The others count no wall time.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from copy import copy
from functools import cache
from itertools import islice, pairwise, tee
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.trials import print_table, tally
from ferro_learn_ros.core.messages import Array, Command, Offer, Reading
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.hot_swap import HotSwapper, prepare
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.runtime import Decision, Loop, Twist, handover
from ferro_learn_ros.sim import BASES, ROBOTS, Friction, Payload, Scene, Simulation
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import load_robot_model, save_model
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, residual_part, residual_shape
from ferro_learn_ros.store.versions import Store
from ferro_learn_ros.workflows.robot.fit import fit

MACHINES = {name: ROBOTS[name] for name in ("differential", "skid_steer")}
MACHINES["twist_skid_steer"] = BASES["twist_skid_steer"]
SEEDS = UNLOADED, LOADED = 2, 3
"""Of the driving that judges. The two sound versions are fitted on seeds 0 and 1."""


def weave(
    loop: Loop, name: str, seed: int, seconds: float, *events: Any, bag: BagWriter | None = None
) -> Iterator[Decision]:
    """Drive on at a changing speed and turn, and yield each decision."""
    simulation = Simulation(MACHINES[name], Scene(events=events), seed=seed)
    surge, sway = np.random.default_rng(seed).uniform((0.8, 1.8), (1.6, 2.6))
    loop.arm()
    for tick in range(1, round(100 * seconds) + 1):
        readings: list[Reading] = simulation.advance(now := tick / 100)
        for reading in readings:
            loop.observe(reading)
        loop.observe(Twist(now, 0.7 + 0.4 * math.sin(surge * now), 0.9 * math.sin(sway * now)))
        decision = loop.tick(now)
        if decision.command is not None:
            simulation.command(decision.command)
            readings.append(Command(now, decision.command))
        for reading in readings if bag else ():
            bag.write(reading, now)
        yield decision


@cache
def _recording(name: str, seed: int) -> Iterator[Array]:
    loop = Loop(MACHINES[name].settings(), adapt_inline=False)
    events = [Payload(0.0, MACHINES[name].mass / 2)] if seed == LOADED else []
    tenths = islice(weave(loop, name, seed, 70.0, *events), 9, None, 10)
    return tee(loop.drain_samples() for _ in tenths)[0]


def recording(name: str, seed: int) -> Iterator[Array]:
    """Return a drive's batches of samples. It is simulated once, and only as far as it is read."""
    return copy(_recording(name, seed))


@cache
def calibrated(name: str, seed: int) -> dict[str, float]:
    """Return the values that `fit` finds in 15 s of driving."""
    settings = MACHINES[name].settings()
    with tempfile.TemporaryDirectory() as folder:
        with BagWriter(path := Path(folder, "bag"), settings) as bag:
            deque(weave(Loop(settings, adapt_inline=False), name, seed, 15.0, bag=bag), 0)
        return dict(fit([open_log(path, settings)], settings).bundle.manifest.guesses)


def network(settings: Settings, size: float) -> Network:
    """Return a random one of 2 x 16, whose outputs are of about this size."""
    features, outputs = residual_shape(load_robot_model(settings).base)
    rng, widths = np.random.default_rng(0), (features, 16, 16, outputs)
    layers = [
        (rng.normal(size=(a, b)) / math.sqrt(a), rng.normal(size=(1, b)))
        for a, b in pairwise(widths)
    ]
    made = Network.of(tuple(layers))
    return made.with_last_layer(made.last_layer * size)


def promote(settings: Settings, guesses: dict[str, float], residual: Network | None = None) -> str:
    """Promote without the store's own gate, which would keep the worse ones from the robot."""
    manifest = RobotManifest(
        robot=settings.robot,
        interface=settings.command.interface,
        parameters={},
        guesses=guesses,
        origin=Origin.now((), 0.0, 0),
    )
    store, parts = Store(settings.store.folder), {}
    if residual:
        parts["residual"] = residual_part(residual)
    with tempfile.TemporaryDirectory() as folder:
        save_model(RobotBundle(manifest, parts), Path(folder, "model"))
        version = store.add(Path(folder, "model"))
    history = store.history(settings.store.name)
    history.promote(version, over=history.promoted(), reason="", scores={})
    return version


def with_store(name: str, folder: Path, **more: Any) -> Settings:
    return MACHINES[name].settings({"store.folder": tempfile.mkdtemp(dir=folder), **more})


def worn(name: str, guesses: dict[str, float]) -> dict[str, float]:
    """Return values that belong to a robot with dragging bearings, or with a weak drive."""
    robot = MACHINES[name]
    if robot.firmware:
        return guesses | {"command_gain": 0.85 * guesses["command_gain"]}
    return guesses | {"joint_friction": guesses["joint_friction"] + 0.02 * robot.max_torque}


def residual_size(name: str) -> float:
    return 0.1 if MACHINES[name].firmware else 0.1 * MACHINES[name].max_torque


def verdicts(folder: Path) -> None:
    """Promote each kind of version over a sound one, and see what the shadow makes of it."""
    taken: dict[str, dict[int, list[bool]]] = {}
    for name, robot in MACHINES.items():
        sound, other = calibrated(name, 0), calibrated(name, 1)
        slow = "command_lag" if robot.firmware else "mass"
        scrambled = network(robot.settings(), residual_size(name))
        kinds = {
            "Sound, over a worn one": (worn(name, sound), other, None),
            "The other sound one": (sound, other, None),
            "Worn": (sound, worn(name, other), None),
            "With twice the mass or lag": (sound, other | {slow: 2 * other[slow]}, None),
            "With a random residual": (sound, other, scrambled),
        }
        for kind, (first, guesses, residual) in kinds.items():
            for seed in SEEDS:
                settings, said = with_store(name, folder), []
                history = Store(settings.store.folder).history("robot")
                history.note_running(running := promote(settings, first))
                swapper = HotSwapper(settings, report=said.append, warn=said.append)
                promote(settings, guesses, residual)
                offered = False
                for rows in recording(name, seed):
                    offered = isinstance(swapper.update(rows, running)[-1], Offer)
                    if offered or history.promoted() == running:
                        break
                print(name, kind, seed, said[-1], file=sys.stderr)
                taken.setdefault(kind, {}).setdefault(seed, []).append(offered)
    print_table(
        "The robots that took each kind of version after running it in shadow:",
        ["The promoted version", "Empty", "With half its mass added"],
        ([kind, *map(tally, loads.values())] for kind, loads in taken.items()),
    )


def watch(folder: Path) -> None:
    """Start on a new version. A sound one must outlast payloads and ice; a worn one must not."""
    rows = []
    for name, robot in MACHINES.items():
        other = calibrated(name, 1)
        events = Payload(10.0, robot.mass / 2), Friction(45.0, 0.25)
        rows.append(row := [name])
        for guesses in (other, worn(name, other)):
            settings = with_store(name, folder)
            Store(settings.store.folder).history("robot").note_running(
                promote(settings, calibrated(name, 0))
            )
            new = promote(settings, guesses)
            loop, swapper = Loop(settings, adapt_inline=False, version=new), HotSwapper(settings)
            outcome = "Kept"
            for tick, decision in enumerate(weave(loop, name, LOADED, 80.0, *events), 1):
                if tick % 10 == 0:
                    swapper.serve(loop)
                if loop.version != new:
                    outcome = f"Rolled back at {decision.time:.0f} s"
                    break
            row.append(outcome)
    title = "80 s on a new version, with a payload from 10 s and ice from 45 s:"
    print_table(title, ["Robot", "A sound version", "A worn one"], rows)


def bump(folder: Path) -> None:
    """Hand over from a worn model to one with a large residual. Compare with none, and no fade."""
    rows = []
    for name in MACHINES:
        settings = with_store(name, folder, **{"adapt.enabled": False})
        old = promote(settings, worn(name, calibrated(name, 0)))
        new = promote(settings, calibrated(name, 0), network(settings, residual_size(name)))
        offer, steps, longest = prepare(settings, new), [], []
        for fade in (None, handover.FADE, 1e-3):
            loop, commands, costs = Loop(settings, adapt_inline=False, version=old), [], [0.0]
            with patch.object(handover, "FADE", fade), timing(loop, costs):
                for tick, decision in enumerate(weave(loop, name, UNLOADED, 7.0)):
                    commands.append(decision.command)
                    if tick == 400 and fade:
                        loop.observe(offer)
            assert loop.version == (new if fade else old)
            steps.append(f"{np.abs(np.diff(commands[400:], axis=0)).max():.2f}")
            longest.append(f"{1e3 * max(costs[400:]):.1f}")
        rows.append([name, *steps, *longest[:2]])
    print_table(
        "The largest values in the 3 s after a swap to a version with a large random residual. "
        "Commands are in N·m, or in m/s and rad/s with velocity control.",
        ["Robot", "Command step: no swap", "Swap", "Unfaded", "Tick, ms: no swap", "Swap"],
        rows,
    )


def timing(loop: Loop, costs: list[float]) -> Any:
    tick = loop.tick

    def timed(now: float) -> Decision:
        started = time.thread_time()
        decision = tick(now)
        costs.append(time.thread_time() - started)
        return decision

    return patch.object(loop, "tick", timed)


def dds(folder: Path) -> None:
    """Drive the real nodes, and promote a version whose 2 x 16 residual was never compiled."""
    from bench.deployment.dds import Bench
    from ferro_learn_ros.nodes.bringup.loopback import loopback_environment, private_namespace
    from ferro_learn_ros.nodes.common.temporary_node import temporary_node

    os.environ.update(loopback_environment(), ROS_HOME=str(folder), XDG_CACHE_HOME=str(folder))
    patient = {"safety.watchdog_timeout": 0.6}  # A late tick is to be counted, and end nothing.
    robot, settings = MACHINES["skid_steer"], with_store("skid_steer", folder, **patient)
    history = Store(settings.store.folder).history(settings.store.name)
    true = {"mass": robot.mass, "joint_friction": robot.joint_friction, "friction": 0.8}
    promote(settings, true | {"joint_friction": 1.0})
    Loop(settings)  # Compiles the solver that it starts with.

    def ticks(start: float, end: float) -> list[object]:
        statuses = [status for sent, _, status in bench.statuses.since(start) if sent < end]
        sent = [sent for sent, *_ in bench.commands.since(start) if sent < end]
        return [
            f"{statuses[-1].ticks - statuses[0].ticks:,}",
            statuses[-1].late_ticks - statuses[0].late_ticks,
            f"{1e3 * np.diff(sent).max():.1f}",
            f"{1e3 * max(each for status in statuses for each in status.tick_times):.1f}",
            ", ".join(sorted({status.mode for status in statuses})),
        ]

    with temporary_node("bench", private_namespace()) as node:
        bench = Bench(node, folder)
        (folder / "robot.yaml").write_text(dump_settings(settings))
        try:
            bench.start("watchdog", "adapt_and_monitor", "sim")
            bench.start_control()
            bench.drive()
            bench.wait(1.0)
            start = time.time()
            bench.wait(12.0)
            new, promoted = promote(settings, true, network(settings, 0.01)), time.time()
            while bench.statuses.last.model != new == history.promoted():
                if time.time() > promoted + 300:
                    break
                if bench.statuses.last.mode == "stopped":  # A busy machine froze control.
                    bench.drive()
                bench.wait(0.1)
            swapped = time.time()
            bench.wait(handover.FADE + 0.2)
            handed = swapped - handover.FADE - 0.4
            outcome = "ran" if bench.statuses.last.model == new else "was not taken"
            print_table(
                f"The real nodes at 100 Hz, at a load average of {os.getloadavg()[0]:.1f}. "
                f"The new version {outcome} {swapped - promoted:.0f} s after its promotion.",
                ["While", "Ticks", "Late", "Longest gap, ms", "Longest tick, CPU ms", "Mode"],
                [
                    ["No swap", *ticks(start, promoted)],
                    ["It is compiled, and in shadow", *ticks(promoted, handed)],
                    ["It is handed over", *ticks(handed, time.time())],
                ],
            )
        finally:
            bench.end(*reversed(bench.processes))


def main() -> None:
    cases = {case.__name__: case for case in (verdicts, watch, bump, dds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    for name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
