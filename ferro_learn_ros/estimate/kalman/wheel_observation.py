"""What the wheels should read, and the noise of that observation.

There is a row for each tread, and one for the body's sideways speed, which the wheels hold at zero.
Errors of the tyre model are common to the wheels, so they are stated for a twist and spread over
the rows. A wheel that slips counts for less, the more it slips.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca

from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.estimate.kalman import state as s
from ferro_learn_ros.estimate.kalman.state import Sensing, Signals
from ferro_learn_ros.estimate.kalman.symbolic import (
    clipped,
    dx,
    excitation,
    gained,
    geometry,
    jacobian,
    left_of,
    shrunk,
    symbols,
    tread_map,
    turn_error,
    value,
    x,
)
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.model.symbolic import clip, dense_function
from ferro_learn_ros.templates.drives import drive_of
from ferro_learn_ros.templates.vehicle import CREEP

_UNKNOWN = 1e3
"""The variance of a speed that was not measured."""


class WheelInputs(NamedTuple):
    """The inputs of one comparison with the wheels, besides their speeds."""

    dt: float
    ahead: float
    """s by which the reading is newer than the filter."""
    lag: float
    """s by which it is older than its stamp."""
    turn: float
    turn_rate: float
    surge: float
    """The yaw rate, its slope and the acceleration by the wheels' earlier readings."""
    inertial_noise: float
    disturbed: bool
    """Whether something other than the tyres moves the robot."""
    contact: bool
    """Whether that is a contact, through which the wheels spin on."""
    standstill_std: float
    """m/s within which the body is known to stand, whatever the wheels do; else zero."""


class WheelSummary(NamedTuple):
    """What a reading of all the wheels says about the body."""

    vx: float
    vy: float
    yaw_rate: float
    """As estimated at the reading's stamp."""
    error_x: float
    error_y: float
    error_yaw: float
    """The twist that the wheels imply, less the expected one."""
    std_x: float
    std_y: float
    std_yaw: float
    """Of those errors, while the tyres grip."""
    misfit: float
    """m/s by which the worst wheel departs from the model, beyond noise."""
    offset: float
    """The same for the body, by the wheels that agree best."""
    pulled: float
    """1 if the ground pushes the robot towards the wheels' speed, as sliding tyres do."""
    following: float
    """1 if it gains on that speed too. On a slope, gravity may outweigh the push."""
    speed_std: float
    """Of the body's speed against the treads."""
    scrub: float
    """m/s at which the tyres must slide to turn as they do."""
    lead_x: float
    lead_y: float
    """The wheels' velocity, less the filter's."""
    rolled_x: float
    rolled_y: float
    reliance_x: float
    reliance_y: float
    """The new values for `Signals`."""
    ax: float = 0.0
    ay: float = 0.0
    """At the stamp, and not smoothed. The filter adds them from its history."""


def creep_speed(creep: Any, speed: Any) -> Any:
    """Return the m/s by which rolling tyres give way to each m/s² of force."""
    return creep * (0.5 + speed)


@lru_cache(16)
def wheel_observation(robot: RobotSettings) -> ca.Function:
    """Return (state, covariance, signals now and then, Sensing, Rolling, read) -> four results.

    They are the residual, its Jacobian, its covariance, and a report. That is a `WheelSummary`, and
    then for each wheel its tread's speed, its slip, and its slip beyond noise and creep, and last
    the same for the sideways slip. `read` has the treads, NaN if not read, and then their pushes.
    """
    model = _WheelModel(robot)
    return dense_function("wheels", model.arguments, model.results())


class _WheelModel:
    def __init__(self, robot: RobotSettings) -> None:
        self._drive = drive = drive_of(robot)
        self._covariance = ca.SX.sym("covariance", s.SIZE, s.SIZE)
        treads, pushes = ca.horzsplit(read := ca.SX.sym("read", len(robot.wheel_names), 2))
        (newest, now), (dated, self._then) = symbols(Signals), symbols(Signals)
        (sensing, self._has), (rolling, self._u) = symbols(Sensing), symbols(WheelInputs)
        self.arguments = [x, self._covariance, newest, dated, sensing, rolling, ca.vec(read)]
        then, has = self._then, self._has

        self._spread = spread = tread_map(drive, x[s.SEPARATION])
        self._split = ca.diag(1 / ca.sum1(spread**2)) @ spread.T
        """Gives the twist that best explains a value for each row."""
        self._arm, self._sizes = -spread[0, 2], geometry(drive, x[s.SEPARATION])
        # A car that only knows its motor's speed reports it for both sides.
        self._turn_compared = has.gyro * (treads[0] != treads[-1] if drive.turning_radius else 1)

        # The twist at the time of the reading.
        self._acceleration = ca.vertcat(then.ax, then.ay)
        self._force = self._acceleration + x[s.TILT]
        surge = self._acceleration - then.smooth_yaw_rate * left_of(x[s.VELOCITY])
        self._change = ca.vertcat(surge, then.yaw_acceleration)
        # The accelerometer's noise is in the residual too, so the wheels say how the speed changes.
        # Their own noise is 20 times as large in that slope, and would pass for a delay.
        plausible = ca.fabs(self._u.surge - surge[0]) < 1 + has.accel_std
        surge_excitation = plausible * excitation(
            self._u.surge, tuning.least_acceleration + 50 * has.tread_std
        )
        least = tuning.least_acceleration + 60 * has.gyro_std
        turn_excitation = excitation(then.yaw_acceleration, least)
        # A delay shows in changes that the earlier sensor has begun, and the later has not.
        either = (self._u.turn_rate + then.yaw_acceleration) / 2
        either = excitation(either, least + 20 * has.tread_std / self._arm)
        if drive.scrubs or drive.turning_radius:  # Their wheels tell a turn's timing poorly.
            either = turn_excitation
        changing = ca.vertcat(has.accelerometer * surge_excitation, 0, either)
        gyro_error = (dx[s.GYRO_BIAS] + dx[s.GYRO_SCALE] * then.turning) / x[s.GYRO_SCALE]
        age = has.accelerometer * (now.elapsed - then.elapsed)
        velocity = (x + dx)[s.VELOCITY] - gained(then, now) + age * (dx[s.TILT] + dx[s.BIAS])
        self._velocity, twist = value(velocity), ca.vertcat(velocity, then.yaw_rate - gyro_error)
        twist += self._u.ahead * self._change + has.gyro * dx[s.IMU_DELAY] * changing
        self._twist = value(twist)
        self._speed_row = jacobian(twist[0] - self._twist[0] * dx[s.RADIUS])

        # Under a force the tyres give way, so the wheels turn as if for a slightly different twist.
        creeps, speed = [s.CREEP_X, s.CREEP_Y, s.CREEP_X], ca.fabs(self._twist[0])
        self._creep = creep_speed(x[creeps], speed) * ca.vertcat(self._force, then.yaw_acceleration)
        curve_excitation = excitation(then.turning * self._twist[0], tuning.least_acceleration)
        twist += self._creep + creep_speed(dx[creeps], speed) * ca.vertcat(
            surge_excitation, curve_excitation, turn_excitation
        )
        steady = self._steady_twist()
        expected = (
            self._reading(twist, x) + self._reading(steady, x + dx) - self._reading(steady, x)
        )
        # What a skid steer's tyres give way to a turn is part of its separation.
        pushes = (
            ca.repmat(ca.sum1(pushes) / pushes.numel(), pushes.numel()) if drive.scrubs else pushes
        )
        yielding = ca.fabs(self._reading(self._twist, x)[:-1]) * pushes
        expected[:-1] += (x + dx)[s.SOFTNESS] * yielding
        self._yielded = x[s.SOFTNESS] * ca.norm_1(yielding) / pushes.numel()
        self._expected, self._rows = value(expected), jacobian(expected)
        self._read = ca.vertcat(ca.fabs(treads) < ca.inf, 1)
        measured = ca.if_else(self._read, ca.vertcat(treads, 0), self._expected)
        self._residual, self._treads = measured - self._expected, self._radii(x) * measured[:-1]

    def results(self) -> list[ca.SX]:
        has, u, spread, split = self._has, self._u, self._spread, self._split
        (vx, vy, _), scrub = ca.vertsplit(self._twist), self._scrub()
        wrong = self._model_error(scrub)
        white = ca.vertcat(0, 0, ca.if_else(self._turn_compared, has.gyro_std**2, _UNKNOWN))
        noisy = white + has.tread_std**2 * ca.sum2(split**2)
        known = self._variances(split @ self._rows)
        excess = self._beyond(self._residual, 2 * ca.sqrt(known + wrong**2 + noisy), 2)
        residual, rows = self._residual, self._rows
        if self._drive.scrubs:
            residual, rows, more = self._balanced(scrub)
            wrong += more
        std = ca.sqrt(self._variances(split @ rows) + wrong**2 + noisy)

        misfit = self._beyond(residual, 2 * std, 2)
        trust = self._read / (misfit**2 + (tuning.slip_speed / 5) ** 2)
        lead = (split @ (trust * residual))[:2] / (ca.fabs(split) @ trust + 1e-9)[:2]
        least = (tuning.least_pull + has.accel_std / 2) * ca.norm_2(lead)
        pulled, following = (ca.dot(a, lead) > least for a in (self._force, self._acceleration))
        # If nothing could have made a wheel slip, the accelerometer is the likelier to be wrong.
        possible = pulled + u.disturbed + (ca.hypot(vx, vy) < tuning.still_speed) > 0
        slip = ca.if_else(
            possible, self._beyond(residual, std, 1), shrunk(misfit, tuning.slip_speed)
        )
        # Without one, nothing tells which side misjudges a turn, and the mean is the best guess.
        slip = ca.if_else(has.accelerometer, slip, self._beyond(residual, _UNKNOWN, 2))
        slip = tuning.slip_error * ca.fabs(slip) + u.contact * (
            ca.fabs(residual) + 2 * tuning.slip_speed
        )
        lasting = ca.fmax(tuning.error_time / u.dt, 1)
        noise = spread @ ca.diag(lasting * wrong**2 + white) @ spread.T
        noise += ca.diag(has.tread_std**2 + lasting * slip**2 + (1 - self._read) * _UNKNOWN)
        standing = lasting * u.standstill_std**2 * ca.SX.eye(spread.size1())
        standing += _UNKNOWN * spread[:, 2] @ spread[:, 2].T

        # A shaking accelerometer still sees slip, but until it does the wheels are better.
        inertial = tuning.error_time * (has.imu_period * has.accel_std**2 + u.inertial_noise**2)
        place_variance = ca.trace(self._covariance[s.IMU_PLACE, s.IMU_PLACE])
        inertial += place_variance * self._then.smooth_yaw_rate**2
        wheel_variance = wrong[:2] ** 2 + (2 * shrunk(lead, tuning.false_alarms * std[:2])) ** 2
        wheel_variance += has.tread_std**2 + (tuning.slip_speed / 4 + u.dt / 8) ** 2
        reliance = has.accelerometer * inertial**2 / (inertial**2 + wheel_variance**2)
        reliance *= (1 - u.disturbed) * (u.standstill_std == 0)

        stamped = self._twist + u.lag * self._change
        slips = self._treads - self._drive.treads(self._twist, self._sizes)
        summary = ca.vertcat(
            stamped,
            split @ residual,
            std,
            ca.norm_inf(misfit),
            ca.norm_2(shrunk(lead, 2 * std[:2])),
            pulled,
            following,
            ca.sqrt(ca.fmin(known[0], self._variances(self._speed_row))),
            scrub,
            lead,
            self._velocity + lead,
            reliance,
        )
        return [
            ca.if_else(u.standstill_std, -self._expected, residual),
            ca.if_else(u.standstill_std, self._rows, rows).T,
            ca.if_else(u.standstill_std, standing, noise),
            ca.vertcat(summary, self._drive.treads(stamped, self._sizes) + slips, slips, excess),
        ]

    def _radii(self, state: ca.SX) -> ca.SX:
        return state[s.RADIUS] * (1 - self._drive.sides * state[s.ASYMMETRY])

    def _reading(self, twist: ca.SX, state: ca.SX) -> ca.SX:
        treads = self._drive.treads(twist, geometry(self._drive, state[s.SEPARATION]))
        return ca.vertcat(treads / self._radii(state), 0 if self._drive.sideways else twist[1])

    def _steady_twist(self) -> ca.SX:
        """Return the twist's excitation, which the radii and the separation multiply."""
        tread_std, turning, turn = self._has.tread_std, self._then.turning, self._u.turn
        # Ruts turn the body too, so only a turn that the wheels call for shows the separation.
        called = ca.fabs(turn) > 3 * tuning.least_motion + 2 * tread_std / self._arm
        ratio = clip(turn / turning, 0.6, 1.6)
        velocity = excitation(self._twist[:2], tuning.least_motion + tread_std)
        return ca.vertcat(velocity, ca.if_else(called * turn * turning > 0, ratio * turning, 0))

    def _variances(self, rows: ca.SX) -> ca.SX:
        return ca.fmax(ca.sum2((rows @ self._covariance) * rows), 0)

    def _beyond(self, residual: ca.SX, allowed: Any, stds: float) -> ca.SX:
        """Return what is left of each row, past an `allowed` twist and the encoders' noise."""
        own = residual - self._spread @ clipped(self._split @ residual, allowed)
        return self._read * shrunk(clipped(own, ca.fabs(residual)), stds * self._has.tread_std)

    def _model_error(self, scrub: ca.SX) -> ca.SX:
        """Return the twist by which wheels that grip may be wrong."""
        (always, by_speed, by_force), then, vx = tuning.rolling_error, self._then, self._twist[0]
        by_force += self._has.imu_period / 6
        speed = always + by_speed * ca.fabs(vx) + by_force * ca.norm_2(self._acceleration)
        speed += tuning.scrub_error * scrub + tuning.hop_error * self._has.hopping
        speed += tuning.creep_error * self._yielded
        turn = turn_error(self._drive, then.smooth_yaw_rate, vx, self._arm)
        turn += by_force * (ca.fabs(then.yaw_acceleration) + ca.fabs(then.ax) / self._arm)
        turn += tuning.creep_error * self._yielded / self._arm
        return ca.vertcat(speed, speed, turn) + tuning.creep_error * ca.fabs(self._creep)

    def _turning_slips(self) -> list[ca.SX]:
        """Return each contact patch's velocity in a steady turn of 1 rad/s."""
        drive, unit = self._drive, ca.SX([0, 0, 1])
        sizes = geometry(drive, drive.expected_separation())
        return drive.slips(unit, drive.treads(unit, sizes), sizes)

    def _scrub(self) -> ca.SX:
        fastest = ca.mmax(ca.vertcat(*map(ca.norm_2, self._turning_slips())))
        return self._drive.scrubs * fastest * ca.fabs(self._twist[2])

    def _balanced(self, scrub: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Return the residual of tyres that scrub, its Jacobian, and how wrong it may be.

        A sliding tyre pushes against its slip, no harder for slipping more. Those forces must add
        up to what the accelerometer measures, which finds the drift in a turn.
        """
        slips = self._drive.slips(self._twist, self._treads, self._sizes)
        rates = [1 / ca.sqrt(ca.sumsqr(slip) + (CREEP / 2) ** 2) / len(slips) for slip in slips]
        # A small push only turns such a force, so each axis has a part of the stiffness.
        steady = self._turning_slips()
        parts = sum((ca.sumsqr(each) - each**2) / ca.norm_2(each) ** 3 for each in steady)
        parts /= sum(1 / ca.norm_2(each) for each in steady)
        yielding, weight = 1 / (sum(rates) * parts), scrub**2 / (scrub**2 + CREEP**2)
        demand = x[s.SLIPPERINESS] * self._force / GRAVITY
        demand /= ca.fmax(ca.norm_2(demand), 1)
        missing = -yielding * (demand + sum(r * slip for r, slip in zip(rates, slips, strict=True)))
        balanced = self._spread @ ca.vertcat(missing, (self._split @ self._residual)[2])

        # Where grip is lost the force falls, but not the drift, which the curve calls for.
        curve = ca.vertcat(
            self._force[0], (self._force[1] + self._then.smooth_yaw_rate * self._twist[0]) / 2
        )
        curve = excitation(curve, tuning.least_acceleration + self._has.accel_std)
        drift = self._spread[:, :2] @ (weight * yielding * curve / GRAVITY * dx[s.SLIPPERINESS])
        unshared, by_demand = tuning.balance_error
        wrong = weight * yielding * (unshared + by_demand * ca.norm_2(demand))
        residual = self._residual + weight * (balanced - self._residual)
        return residual, self._rows + jacobian(drift), ca.vertcat(wrong, 0)
