"""Calibrates the physics on whole logs, with the calibrators that run online."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.calibrate.base_response import ResponseCalibration
from ferro_learn_ros.calibrate.dynamics import DynamicCalibration
from ferro_learn_ros.calibrate.identification import usable
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.calibrate.sensors.fit import SensorFit
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.templates.bases import Base
from ferro_learn_ros.templates.vehicle import Vehicle

_PASSES = 6
"""Which tyres slide depends on the values, so the segments are read again with each result."""
_SETTLED, _UNDETERMINED = 0.5, 2.0
"""Standard deviations by which an identified value still moves in a fit that has converged; and any
other, as values that act alike may go on trading places."""
_DISAGREEMENT = 3.0
"""Standard deviations between two fits, beyond which chance does not explain them."""
_GEOMETRY = ("wheel_separation", "tyre_creep")
_LOSSES = ("rolling_resistance", "joint_damping", "joint_friction", "caster_drag", "turn_friction")
"""These act alike, so driving shows their sum long before it identifies any of them."""


@dataclass(frozen=True)
class Physics:
    """A robot's parameters, as some segments show them."""

    estimates: Mapping[str, Estimate]
    guesses: Mapping[str, float]
    """The values to build the model with: the identified ones, and the losses."""
    converged: bool
    unsteady: tuple[str, ...] = ()
    """The parameters on which the two halves of the data disagree."""

    def __or__(self, other: Physics) -> Physics:
        """Return the parameters of both. Where both have one, it is the other's."""
        estimates = {**self.estimates, **other.estimates}
        guesses = {**self.guesses, **other.guesses}
        return replace(other, estimates=estimates, guesses=guesses)

    def findings(self) -> Iterator[Finding]:
        """Say what is wrong with them, if anything."""
        if not self.converged:
            message = (
                "The physics did not settle on one set of values, so there is no model. Check the "
                "robot file against the robot, and look at the log with `ferro-learn replay`."
            )
            yield Finding("diverged", "error", message)
        elif not any(each.identified for each in self.estimates.values()):
            message = (
                "The model only repeats the robot file, for the logs identify none of its values. "
                "Drive, turn and brake."
            )
            yield Finding("too_little_data", "warning", message)
        if self.unsteady:
            message = (
                f"The two halves of the driving disagree on {', '.join(self.unsteady)}, so the "
                "value is a compromise and its interval is widened. If the load or the ground "
                "changed, fit a log in which they do not; if not, the model lacks an effect."
            )
            yield Finding("parameters_unsteady", "warning", message)

    def widened(self, stds: Mapping[str, float]) -> Physics:
        """Return a copy with further standard deviations, which the fit could not see."""
        estimates = {
            name: replace(each, std=math.hypot(each.std, stds.get(name, 0.0)))
            for name, each in self.estimates.items()
        }
        return replace(self, estimates=estimates)


def calibrate(vehicle: Vehicle, segments: Sequence[Segment]) -> Physics:
    """Fit one set of dynamics to all of the segments. The geometry stays the vehicle's."""
    system = vehicle.system
    known: dict[str, float] = {}
    for _ in range(_PASSES):
        dynamics = DynamicCalibration(vehicle)
        shown = (
            dynamics.observation(each, system.values(known | {"wheel_radius": each.radius}))
            for each in segments
        )
        observations = [each for each in shown if each]
        dynamics.calibrator.fit_all(observations)
        estimates = dynamics.calibrator.estimates()
        converged = all(
            abs(each.value - known.get(name, np.inf))
            < (_SETTLED if each.identified else _UNDETERMINED) * each.std
            for name, each in estimates.items()
        )
        known = {name: each.value for name, each in estimates.items()}
        if converged or not np.isfinite(list(known.values())).all():
            break

    del estimates["slope"]  # it belongs to a place and a heading, not to the robot
    if dynamics.least_friction and not estimates["friction"].identified:
        estimates["friction"] = replace(estimates["friction"], at_least=dynamics.least_friction)
    geometry = {name: value for name, value in vehicle.guesses.items() if name in _GEOMETRY}
    guesses = _usable(vehicle, estimates, _LOSSES if observations else ())
    return Physics(estimates, geometry | guesses, converged)


def _usable(
    vehicle: Vehicle, estimates: Mapping[str, Estimate], always: Collection[str]
) -> dict[str, float]:
    taken = usable(vehicle.system, estimates).union(always)
    return {name: each.value for name, each in estimates.items() if name in taken}


def pooled_separation(fits: Sequence[SensorFit]) -> Physics:
    """Return the mean separation of some logs. It is no surer than they agree."""
    found = [each.estimates["wheel_separation"] for each in fits]
    if not (found := [each for each in found if each.identified]):
        return Physics({}, {}, converged=True)
    values, weights = np.array([(each.value, each.std**-2) for each in found]).T
    mean = float(np.average(values, weights=weights))
    variance = max(np.average((values - mean) ** 2, weights=weights), 1 / weights.max())
    estimate = replace(found[0], value=mean, std=math.sqrt(variance))
    return Physics({"wheel_separation": estimate}, {"wheel_separation": mean}, converged=True)


def caster_share(robot: RobotSettings, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Return the share of the weight on the casters, if the file says how far away they are."""
    if not (robot.wheelbase and (offset := estimates.get("mass_x"))):
        return {}
    share, std = abs(offset.value) / robot.wheelbase, offset.std / robot.wheelbase
    return {"caster_share": Estimate(share, std, "", offset.identified)}


def with_response(base: Base, segments: Sequence[Segment], physics: Physics) -> Physics:
    """Add how a base that takes velocity responds to its commands."""
    if base.takes_torque:
        return physics
    response = ResponseCalibration(base, offline=True)
    response.fit_all(segments)
    estimates = response.estimates(physics.estimates["friction"])
    # They stand in for each other, so they predict well only together, identified or not.
    shown = any(estimates[name].identified for name in ("command_gain", "command_turn_gain"))
    alike = [each.name for each in base.response if shown]
    guesses = _usable(base.vehicle, estimates, alike)
    return physics | replace(physics, estimates=estimates, guesses=guesses)


def cross_check(vehicle: Vehicle, segments: Sequence[Segment], physics: Physics) -> Physics:
    """Fit each half of the data alone, and widen the intervals of values on which they disagree.

    Either the robot changed on the way, or the model lacks something that the driving brought out.
    """
    middle = len(segments) // 2
    first, second = (
        calibrate(vehicle, half).estimates for half in (segments[:middle], segments[middle:])
    )
    stds = {}
    for name, one in first.items():
        other = second[name]
        gap, chance = abs(one.value - other.value), math.hypot(one.std, other.std)
        if one.identified and other.identified and gap > _DISAGREEMENT * chance:
            stds[name] = gap / 2
    return replace(physics.widened(stds), unsteady=tuple(stds))
