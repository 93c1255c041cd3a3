"""Scores odometry on driving that the sensor model was not fitted to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.sensors.dead_reckoning import DeadReckoner
from ferro_learn_ros.calibrate.sensors.fit import SensorFit, SensorProblem
from ferro_learn_ros.calibrate.sensors.residuals import as_located
from ferro_learn_ros.calibrate.sensors.signals import Spans, Track, clear_of
from ferro_learn_ros.core.messages import Array


@dataclass(frozen=True)
class Legs:
    """Overlapping pieces of a reference track. Odometry starts each at the reference's pose."""

    first: Track
    last: Track
    distances: Array
    """m driven."""

    @classmethod
    def of(
        cls, reference: Track, reckoner: DeadReckoner, span: tuple[float, float], excluded: Spans
    ) -> Legs:
        """Cut them from one span. They are shorter if exclusions and gaps leave no long ones."""
        signals = reckoner.signals
        inside = reference[(reference.times >= span[0]) & (reference.times <= span[1])]
        unusable = [*excluded, *signals.breaks, *signals.wheels.gaps]
        longest = min(tuning.DRIFT_TIME, (span[1] - span[0]) / 2)
        for length in (longest, min(longest, tuning.WINDOW)):
            firsts, lasts = inside.windows(length)
            usable = clear_of(unusable, inside.times[firsts], inside.times[lasts])
            if usable.any():
                break
        first, last = inside[firsts[usable]], inside[lasts[usable]]
        return cls(first, last, reckoner.gained(reckoner.travel, first.times, last.times))

    def errors(self, odometry: Track) -> tuple[Array, Array]:
        """Return how far from the reference odometry ends each leg: in m, and in rad."""
        first, last = odometry.at(self.first.times), odometry.at(self.last.times)
        moved = (last.positions - first.positions) * np.exp(1j * (self.first.yaws - first.yaws))
        turned = last.yaws - first.yaws - self.last.yaws + self.first.yaws
        missed = self.first.positions + moved - self.last.positions
        return np.abs(missed), np.abs(np.angle(np.exp(1j * turned)))

    def drift(self, odometry: Track) -> float:
        """Return the position error in % of the distance."""
        return float(100 * self.errors(odometry)[0].sum() / self.distances.sum())


def wheel_tracks(problem: SensorProblem, fit: SensorFit) -> dict[str, Track]:
    """Return odometry from the wheels alone, on the file's values and on the identified ones.

    Both are those of the localiser's frame, so that its offset counts against neither.
    """
    reckoner = problem.reckoner
    found = {name: each.value for name, each in fit.unknowns.items() if each.identified}
    tracks = {
        name: reckoner.track(*reckoner.wheel_twist(values))
        for name, values in (("nominal", problem.nominal), ("calibrated", problem.nominal | found))
    }
    return {
        name: as_located(each, fit.values, problem.origin, each.times)
        for name, each in tracks.items()
    }


def equal_parts(reckoner: DeadReckoner, size: float, count: int) -> Iterator[tuple[float, float]]:
    """Cut the logs into spans in which the wheels roll equally far."""
    rolled = reckoner.travel + size / 2 * reckoner.turning
    cuts = np.searchsorted(rolled, np.arange(1, count) / count * rolled[-1])
    return itertools.pairwise(reckoner.times[[0, *cuts, -1]].tolist())


def cross_validated(problem: SensorProblem, whole: SensorFit, excluded: Spans) -> dict[str, float]:
    """Return the wheels' mean error in m, on each part of the logs when fitted to the others.

    Without a pose, the reference is the wheels' distance along the gyro's heading.
    """
    reckoner, size = problem.reckoner, problem.robot.wheel_separation
    errors: dict[str, list[float]] = {}
    if "wheel_separation" not in whole.identified:
        return {}
    for span in equal_parts(reckoner, size, tuning.FOLDS):
        fit = problem.solve([*excluded, span], whole)
        reference, unusable = reckoner.signals.poses, excluded
        if "wheel_radius" not in whole.unknowns:
            rolled, (gyro, _) = reckoner.wheel_twist(whole.values), reckoner.imu(whole.values)
            body = reckoner.track(rolled[0], reckoner.twist(whole.values, rolled, gyro)[1])
            reference = as_located(body, fit.values, problem.origin, body.times)
            unusable = [*excluded, *reckoner.signals.imu.gaps]
        legs = Legs.of(reference, reckoner, span, unusable)
        for name, track in wheel_tracks(problem, fit).items():
            position, heading = legs.errors(track)
            errors.setdefault(name, []).extend(np.hypot(position, size * heading).tolist())
    return {name: float(np.mean(each)) for name, each in errors.items() if each}
