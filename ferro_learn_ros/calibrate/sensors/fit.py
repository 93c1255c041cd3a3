"""Solves for the sensor model: each side's radius, the separation, and the IMU's and pose's flaws.

A pose fixes every scale. Without one, the mean radius and the gyro's scale are taken as given.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.identification import estimate_of, variances
from ferro_learn_ros.calibrate.sensors.dead_reckoning import SCRUB, DeadReckoner, Values
from ferro_learn_ros.calibrate.sensors.residuals import Residuals
from ferro_learn_ros.calibrate.sensors.signals import Signals, Spans
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.system import Parameter
from ferro_learn_ros.solve.least_squares import Linearisation, Tolerance, dense_problem, minimise
from ferro_learn_ros.solve.losses import StudentT
from ferro_learn_ros.templates.sensor_model import sensor_parameters
from ferro_learn_ros.templates.vehicle import Vehicle

SIDES = {"left_wheel_radius": -0.5, "right_wheel_radius": 0.5}
"""Each side's share of `radius_difference`."""
_NUISANCES = (
    # Soft tyres and backlash let the body trail its wheels, which looks like late sensors.
    Parameter("body_lag", "s", 0.004, 0.005, 0.0, 0.012),
    # Most localisers stamp truly. The prior's heavy tail allows for those that do not.
    Parameter("pose_delay", "s", 0.0, 0.003, -0.5, 0.5),
    Parameter("imu_yaw", "rad", 0.0, 0.05),
    Parameter("forward_gain", "", 1.0, 0.1),
    Parameter("sideways_gain", "", 1.0, 0.1),
)
"""Fitted so that they pass for nothing else, and not reported."""
_OF_WHEELS = ("radius_difference", "wheel_separation", "body_lag")
_OF_GYRO = ("gyro_bias", "imu_delay")
_OF_ACCELEROMETER = ("imu_x", "imu_y", "imu_yaw", "forward_gain", "sideways_gain")
_OF_POSE = ("wheel_radius", "tyre_creep", "pose_x", "pose_y", "pose_yaw", "pose_delay")
_OF_SCRUB = ("pivot_x", *SCRUB)
_SCALES = ("wheel_radius", "wheel_separation", "gyro_scale")
"""These are sought far beyond their bounds, so that a wrong unit is attributed to the right
sensor."""
_ITERATIONS, _NUDGE = 40, 1e-4


@dataclass(frozen=True)
class SensorFit:
    """The sensor model, as some driving shows it."""

    values: Values
    """The most likely value of every unknown, identified or not."""
    unknowns: Mapping[str, Estimate]
    """Of those that the sensors could show."""
    estimates: Mapping[str, Estimate]
    """Under their public names."""
    findings: Sequence[Finding] = ()

    @property
    def identified(self) -> dict[str, float]:
        """The values that can be trusted, under their public names."""
        return {name: each.value for name, each in self.estimates.items() if each.identified}


class SensorProblem:
    """One robot's signals, ready to be fitted whole or in part."""

    def __init__(self, signals: Signals, settings: Settings) -> None:
        self.robot = robot = settings.robot
        self._vehicle = vehicle = Vehicle(robot)
        self.reckoner, self.origin = DeadReckoner(signals, vehicle), complex(*robot.base_xy)
        system = vehicle.system
        names = ("wheel_radius", "wheel_separation", "tyre_creep")
        own = [system.parameters[system.index(name)] for name in names]
        # As a share of the mean, and within a side's own bounds.
        difference = Parameter("radius_difference", "", 0.0, own[0].std / own[0].value, -0.2, 0.2)
        # A skid steer turns about a point that follows its load, on or between its axles.
        reach = (robot.wheelbase or 0.0) / 2 * vehicle.drive.scrubs
        pivot = Parameter("pivot_x", "m", 0.0, reach / 3, -reach, reach)
        # Each tyre slides at about `reach` for each rad/s, and resists only across its slide.
        usual = 2 * reach / system.parameters[system.index("friction")].value
        scrub = [Parameter(name, "m", usual, usual, usual / 10, usual * 10) for name in SCRUB]
        others = [each for name, each in sensor_parameters(settings).items() if name not in SIDES]
        self._parameters = {
            each.name: replace(each, accuracy=tuning.WHOLE_LOG_ACCURACY * each.accuracy)
            for each in (*own, difference, pivot, *scrub, *others, *_NUISANCES)
        }
        self._prior = {name: each.value for name, each in self._parameters.items()}
        self.nominal = self._prior | {"wheel_separation": robot.wheel_separation}
        """What the robot file says."""

    def given(self, estimates: Mapping[str, Estimate], excluded: Spans) -> SensorFit:
        """Return a stored model's values, with the nuisances that these signals show."""
        fit = self.solve(excluded)
        unknowns = {name: each for name, each in estimates.items() if name in self._parameters}
        left, right = (estimates.get(name) for name in SIDES)
        if left and right and left.identified:
            difference = 2 * (right.value - left.value) / (right.value + left.value)
            unknowns["radius_difference"] = Estimate(difference, 0.0, "", identified=True)
        return SensorFit(
            fit.values, unknowns, {n: estimates[n] for n in fit.estimates if n in estimates}
        )

    def solve(self, excluded: Spans = (), start: SensorFit | None = None) -> SensorFit:
        """Fit all of the driving but for the `excluded` spans."""
        residuals = Residuals(self.reckoner, self.origin, self._vehicle.size, excluded)
        gyro, pose = residuals.has_gyro, residuals.has_pose
        names = _OF_WHEELS * (gyro or pose) + _OF_GYRO * gyro + _OF_POSE * pose
        names += _OF_ACCELEROMETER * residuals.has_accelerometer + ("gyro_scale",) * (gyro and pose)
        if not names:
            return SensorFit(self._prior, {}, self._reported({}))
        names += _OF_SCRUB * self._vehicle.drive.scrubs
        free = [self._parameters[name] for name in names]
        sought, values = [self._sought(each) for each in free], start.values if start else None
        if values is None:
            # Under its own prior, a scale that is far off would pass for noise.
            loose = [
                replace(each, std=each.value) if each.name in _SCALES else each for each in sought
            ]
            values, _ = _LeastSquares(residuals, loose, self._prior).solve(self._prior)
        values, stds = _LeastSquares(residuals, sought, self._prior).solve(values)
        unknowns = {
            each.name: estimate_of(each, values[each.name], math.hypot(std, self._floor(each.name)))
            for each, std in zip(free, stds.tolist(), strict=True)
        }
        if finding := self._wrong_scale(unknowns):
            for name in ("wheel_separation", "radius_difference"):
                unknowns[name] = replace(unknowns[name], identified=False)
        return SensorFit(values, unknowns, self._reported(unknowns), [finding] if finding else [])

    def _wrong_scale(self, unknowns: Mapping[str, Estimate]) -> Finding | None:
        """Say if a wrong unit explains the data as well as the geometry that was found."""
        if radius := unknowns.get("wheel_radius"):
            known = self._parameters["wheel_radius"]
            if (
                known.lower < radius.value < known.upper
                or abs(radius.value - known.value) < 3 * radius.std
            ):
                return None
            message = (
                f"The pose shows wheels of {radius.value:.3g} m, and robot.wheel_radius is "
                f"{known.value:g}. Correct that or robot.joint_position_scale and "
                "robot.joint_velocity_scale, and fit again. Until then no geometry is identified."
            )
            return Finding("dimensions_implausible", "warning", message)
        separation = unknowns["wheel_separation"]
        ratio = separation.value / self._prior["wheel_separation"]
        # The accelerometer confirms the wheels' scale as they speed up, and the gyro's in bends.
        gains = [unknowns.get(name) for name in ("forward_gain", "sideways_gain")]
        confirmed = all(e and abs(e.value - 1) + 3 * e.std < tuning.SCALE_TOLERANCE for e in gains)
        if confirmed or 1 / tuning.FAR_SEPARATION < ratio < tuning.FAR_SEPARATION:
            return None
        message = (
            f"The wheels and the gyro show a separation of {separation.value:.3g} m, {ratio:.2g} "
            "times what the robot file suggests. A gearbox, or a gyro with a wrong range, would "
            "look the same, so it is not identified. Check robot.wheel_separation, the joints' "
            "scales and the gyro; or record a pose, which tells them apart."
        )
        return Finding("dimensions_implausible", "warning", message)

    def _sought(self, parameter: Parameter) -> Parameter:
        """Return a parameter with the prior and the bounds that the search uses."""
        if parameter.name in _SCALES:
            return replace(parameter, lower=parameter.value / 100, upper=parameter.value * 100)
        if parameter.name == "pose_x" and self._vehicle.drive.scrubs:
            # No data tell it from the pivot, and most poses are those of `frames.base`.
            return replace(parameter, std=self._parameters["pivot_x"].std / 4)
        return parameter

    def _floor(self, name: str) -> float:
        """Return an error that is the same throughout a log, so that no block can show it."""
        if name == "imu_delay":  # A reading may be an instant's, or the mean since the last one.
            return float(np.median(np.diff(self.reckoner.signals.imu.times))) / 4
        if name == "pose_x" and self._vehicle.drive.scrubs:  # Only its prior tells it from that.
            return self._parameters["pivot_x"].std
        return tuning.LEAST_ERROR.get(name, 0.0) * self._parameters[name].std

    def _reported(self, unknowns: Mapping[str, Estimate]) -> dict[str, Estimate]:
        found = {
            name: unknowns.get(name, Estimate(each.value, each.std, each.unit, identified=False))
            for name, each in self._parameters.items()
        }
        radius, difference = found["wheel_radius"], found.pop("radius_difference")
        given = "wheel_radius" not in unknowns
        mean_std = radius.value * self._parameters["wheel_radius"].accuracy if given else radius.std
        std = math.hypot(mean_std, radius.value * difference.std / 2)
        for name, share in SIDES.items():
            value = radius.value * (1 + share * difference.value)
            known = difference.identified and (given or radius.identified)
            found[name] = Estimate(value, std if known else max(std, radius.std), "m", known)
        # The bias is the filter's to report, as it drifts and differs from log to log.
        for name in (*_OF_SCRUB, "gyro_bias", *(each.name for each in _NUISANCES)):
            del found[name]
        return found


class _LeastSquares:
    """Works in units of each unknown's prior. Priors and errors both have heavy tails."""

    def __init__(self, residuals: Residuals, free: list[Parameter], fixed: Values) -> None:
        self._residuals, self._fixed = residuals, fixed
        self._names = [each.name for each in free]
        self._mean, self._std, lower, upper = np.array(
            [(each.value, each.std, each.lower, each.upper) for each in free]
        ).T
        self._bounds = (np.array([lower, upper]) - self._mean) / self._std
        self._share = np.concatenate([each.share for each in residuals.windows])
        self._loss = StudentT(tuning.TAIL)

    def solve(self, start: Values) -> tuple[dict[str, float], Array]:
        """Return the values, and the standard deviations of the free ones."""
        point = (np.array([start[name] for name in self._names]) - self._mean) / self._std
        point = minimise(self._linearise, point, _ITERATIONS, Tolerance(absolute=0.01)).point
        _, errors, jacobian = self._whitened(point)
        weighted = jacobian * (self._share * self._loss.weight(errors**2))[:, None]
        parts = self._parts()
        information = np.array([weighted[rows].T @ jacobian[rows] for rows in parts])
        gradients = np.array([errors[rows] @ weighted[rows] for rows in parts])
        prior = np.diag(np.minimum(self._loss.weight(point**2), 1.0))
        free = ~np.isclose(point, self._bounds).any(axis=0)
        # A pose's noise ends one window and starts another, and so largely cancels.
        stds = np.sqrt(variances(information, gradients, prior, free, least=0.25))
        return self._values(point), self._std * stds

    def _parts(self) -> list[NDArray[np.intp]]:
        """Return the rows of consecutive parts that each hold as much of the driving."""
        windows = self._residuals.windows
        order = np.argsort(np.concatenate([each.starts + each.ends for each in windows]))
        moving = np.concatenate([each.activity for each in windows])[order] > tuning.RESTING_TURN
        progress, count = np.cumsum(moving + 1e-3), max(tuning.BLOCKS)
        return np.split(
            order, np.searchsorted(progress, progress[-1] * np.arange(1, count) / count)
        )

    def _values(self, point: Array) -> dict[str, float]:
        found = (self._mean + self._std * point).tolist()
        return {**self._fixed, **dict(zip(self._names, found, strict=True))}

    def _errors(self, point: Array) -> Array:
        return np.concatenate(list(self._residuals(self._values(point))))

    def _whitened(self, point: Array) -> tuple[Array, Array, Array]:
        """Return the noise that the errors show, and in its units the errors and their Jacobian."""
        kinds = list(self._residuals(self._values(point)))
        pairs = zip(self._residuals.windows, kinds, strict=True)
        noise, errors = np.concatenate([w.noise(e) for w, e in pairs]), np.concatenate(kinds)
        nudged = np.array([self._errors(each) for each in point + _NUDGE * np.eye(len(point))])
        return noise, errors / noise, ((nudged - errors) / (_NUDGE * noise)).T

    def _cost(self, point: Array, errors: Array) -> float:
        return float(self._share @ self._loss.cost(errors**2) + self._loss.cost(point**2).sum())

    def _linearise(self, point: Array) -> Linearisation[Array]:
        noise, errors, jacobian = self._whitened(point)
        weighted = jacobian.T * (self._share * self._loss.weight(errors**2))
        prior = self._loss.weight(point**2)
        hessian, gradient = weighted @ jacobian + np.diag(prior), weighted @ errors + prior * point

        def cost_at(tried: Array) -> float:
            return self._cost(tried, self._errors(tried) / noise)

        cost, (lower, upper) = self._cost(point, errors), self._bounds
        return dense_problem(point, cost, hessian, gradient, (lower, upper), cost_at)
