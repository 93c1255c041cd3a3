"""The randomised robots: tracking beside the classic controller, and how true the intervals are."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.cache import cached
from bench.product import Product, write_robot_file
from bench.proving.classic import classic, gains_by_rule
from bench.proving.recordings import record
from bench.proving.table import EQUAL_BELOW, Row, summary
from ferro_learn_ros.sim import drive, random_robot

SECONDS = 24.0
Z_95, FAR_OFF = 1.96, 4.0


def driven(product: Product, seed: int) -> dict[str, Any]:
    """Let the product drive a random route, on which an off-centre payload arrives."""
    sample = random_robot(seed)

    def measure() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            rate = product.start(write_robot_file(sample.robot.settings(), Path(folder, "r.yaml")))
        course = sample.course(SECONDS, seed, payload=True)
        run = drive(product, sample.robot, course, sample.sensors, seed=seed, rate=rate)
        stop = next((each.reason for each in run.decisions if each.mode == "stopped"), "")
        scores = _scores(product.parameters(), sample.true_parameters(run.truth, rate))
        return {"error": run.rms, "stop": stop, "scores": scores}

    return cached(f"driven {sample} {SECONDS} {product.version}", measure)


def fitted(product: Product, seed: int) -> dict[str, float]:
    """Run `fit` on 80 s of driving by joystick."""

    def measure() -> dict[str, float]:
        recorded = record(seed)
        bag, robot_file = recorded.files()
        _, result = product.command("fit", bag, "--robot", robot_file)
        return _scores(result.get("parameters", {}), recorded.true_parameters)

    return cached(f"fitted {random_robot(seed)} {product.version}", measure)


def classic_error(seed: int) -> float:
    sample = random_robot(seed)
    gains = gains_by_rule(sample.robot, 0.7 * sample.robot.scale**0.5)
    controller = classic(sample.robot, sample.sensors, gains)
    course = sample.course(SECONDS, seed, payload=True)
    run = partial(drive, controller, sample.robot, course, sample.sensors, seed=seed)
    return cached(f"classic {sample} {SECONDS} {gains}", lambda: run().rms)


def tracking_rows(products: Sequence[Product], seeds: Sequence[int]) -> Iterator[Row]:
    rows = []
    for seed in seeds:
        robot, runs = random_robot(seed).robot, [driven(product, seed) for product in products]
        kind = f"{robot.drive}, {'velocity' if robot.firmware else 'torque'}, {robot.mass:.0f} kg"
        errors, baseline = [1e3 * run["error"] for run in runs], 1e3 * classic_error(seed)
        case = f"random/{seed} ({kind})"
        rows.append(Row(case, "Tracking, mm", errors, baseline, EQUAL_BELOW, runs[0]["stop"]))
        yield rows[-1]
    yield from summary("random", rows)
    scores = [[driven(product, seed)["scores"] for seed in seeds] for product in products]
    yield from _coverage("random/online", scores)


def fit_rows(products: Sequence[Product], seeds: Sequence[int]) -> Iterator[Row]:
    return _coverage("random/fit", [[fitted(each, seed) for seed in seeds] for each in products])


def _scores(parameters: dict[str, Any], truth: dict[str, float]) -> dict[str, float]:
    """Return by how many standard deviations each identified value is off."""
    return {
        name: (found["value"] - truth[name]) / found["std"]
        for name, found in parameters.items()
        if found["identified"] and name in truth
    }


def _coverage(case: str, scores: list[list[dict[str, float]]]) -> Iterator[Row]:
    """`scores` are by checkout, and then by robot."""

    def off(*names: str) -> list[Any]:
        return [np.abs([run[n] for run in runs for n in names if n in run]) for runs in scores]

    def percent(flags: Any) -> float:
        return 100 * float(flags.mean()) if len(flags) else np.nan

    names = sorted({name for run in scores[0] for name in run})
    everything = {name for runs in scores for run in runs for name in run}
    for label, chosen in (*((name, [name]) for name in names), ("all", everything)):
        held, count = [percent(each <= Z_95) for each in off(*chosen)], len(off(*chosen)[0])
        yield Row(f"{case}/{label}", "95% intervals that hold, %", held, note=f"{count} identified")
    far = [percent(each > FAR_OFF) for each in off(*everything)]
    yield Row(f"{case}/all", f"Over {FAR_OFF:g} standard deviations off, %", far)
