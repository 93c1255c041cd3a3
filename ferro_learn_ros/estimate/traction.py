"""Estimates each tyre's force from its wheel's balance of torques, and tracks the friction."""

from __future__ import annotations

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY, blend
from ferro_learn_ros.estimate.tuning import tuning
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.symbolic import dense_function
from ferro_learn_ros.templates.vehicle import VELOCITY, Vehicle

_LEAST_FRICTION, _MOST_FRICTION = 0.03, 2.0
_LEAST_ALIGNMENT, _LEAST_PULL = 0.65, 0.06
"""Even on ice, sliding tyres pull harder than this. A mecanum drive's alignment is 0.71 at best."""


@dataclass(slots=True)
class Traction:
    """Forces are shares of a tyre's even part of the weight. Arrays have one entry a wheel."""

    force: Array
    """Along the rolling direction."""
    spin_up: Array
    """What accelerating the wheel itself took, which is only as sure as its inertia."""
    along: Array
    """The share of a sliding tyre's friction that acts along the rolling direction."""
    across: Array
    sliding: Array
    """m/s of the contact patch over the ground, scrub included."""
    forward: float
    """The mean of `force`."""
    forward_spin_up: float
    sideways: float
    """The body's acceleration, in g."""
    proven: float
    """The least friction that could have given these forces."""


class TractionMeter:
    """Measures `Traction` between two states."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._kernel = Kernel(_traction(vehicle))

    def between(
        self, before: Array, after: Array, dt: float, torque: Array, values: Array
    ) -> Traction:
        """Return the mean traction while `torque` took the robot from one state to the next."""
        wheels, body = self._kernel(before, after, dt, torque, values)
        return Traction(wheels[0], wheels[1], wheels[2], wheels[3], wheels[4], *body.tolist())


def _traction(vehicle: Vehicle) -> ca.Function:
    p, count = vehicle.p, vehicle.wheel_count
    rate = ca.SX.sym("rate", vehicle.velocity.numel())
    full = vehicle.load * p["wheel_radius"]
    spin_up = p["wheel_inertia"] * rate[3:] / full
    force = vehicle.applied[3:] / full - spin_up
    sliding = ca.vertcat(*(ca.sqrt(ca.sumsqr(slip) + 1e-12) for slip in vehicle.slips))
    limit = ca.hypot(sliding, vehicle.soft_creep)
    along, across = (-ca.vertcat(*(slip[i] for slip in vehicle.slips)) / limit for i in (0, 1))
    sideways = (rate[1] + vehicle.twist[0] * vehicle.twist[2]) / GRAVITY

    # Tyres that must scrub prove more: the work of a turn cannot exceed what they could absorb.
    turn = vehicle.rolling_directions()[:, 1]
    scrub = sum(ca.norm_2(g @ turn) for g in vehicle.slip_maps) / count
    work = ca.fabs(ca.dot(force, turn[3:])) * p["wheel_radius"] / count
    work -= 2 * ca.fabs(rate[2]) * p["yaw_inertia"] / (p["mass"] * GRAVITY)
    scrubbing = work * scrub / (scrub**2 + (0.1 * p["wheel_separation"]) ** 2)
    proven = ca.fmax(ca.hypot(ca.norm_1(force) / count, sideways), scrubbing)

    before, after = (ca.SX.sym(name, vehicle.state.numel()) for name in ("before", "after"))
    dt = ca.SX.sym("dt")
    results = ca.substitute(
        [
            ca.horzcat(force, spin_up, along, across, sliding),
            ca.vertcat(ca.sum1(force) / count, ca.sum1(spin_up) / count, sideways, proven),
        ],
        [vehicle.state, rate],
        [(before + after) / 2, (after - before)[VELOCITY] / dt],
    )
    return dense_function("traction", [before, after, dt, vehicle.torque, vehicle.values], results)


@dataclass(frozen=True)
class Slide:
    """What the body's acceleration tells of the tyres, when no torque is known."""

    used: float
    """That acceleration, in g."""
    slip: float
    """m/s at which the slowest contact patch slides, beyond scrub."""
    pull: float
    """The acceleration against the slip, in g."""
    alignment: float
    """1 if all tyres slide the same way, down to 0 if their forces cancel."""

    @property
    def friction(self) -> float:
        """The friction, if all tyres slide."""
        return self.pull / self.alignment

    def shows_friction(self, sliding_speed: float) -> bool:
        """Say whether they do, and together."""
        sliding = self.slip > sliding_speed
        return sliding and self.alignment > _LEAST_ALIGNMENT and self.pull > _LEAST_PULL


class SlideMeter:
    """Measures a `Slide` between two states."""

    def __init__(self, vehicle: Vehicle) -> None:
        before, after = (ca.SX.sym(name, vehicle.state.numel()) for name in ("before", "after"))
        dt, (vx, vy, yaw_rate) = ca.SX.sym("dt"), ca.vertsplit(vehicle.twist)
        force = ((after - before)[3:5] / dt + yaw_rate * ca.vertcat(-vy, vx)) / GRAVITY
        speeds = [ca.sqrt(ca.sumsqr(slip) + 1e-12) for slip in vehicle.slips]
        push = -sum(s / v for s, v in zip(vehicle.slips, speeds, strict=True)) / len(speeds)
        alignment = ca.sqrt(ca.sumsqr(push) + 1e-12)
        slip = ca.mmin(ca.vertcat(*(-ca.dot(each, push) / alignment for each in vehicle.slips)))
        results = ca.vertcat(ca.norm_2(force), slip, ca.dot(force, push) / alignment, alignment)
        results = ca.substitute(results, vehicle.state, (before + after) / 2)
        arguments = [before, after, dt, vehicle.values]
        self._kernel = Kernel(dense_function("slide", arguments, [results]))

    def between(self, before: Array, after: Array, dt: float, values: Array) -> Slide:
        """Return the mean from one state to the next."""
        return Slide(*self._kernel(before, after, dt, values)[0].tolist())


class LoadSharing:
    """Says whether statics fix the load on a set of tyres.

    On more than three wheels a stiff robot rocks, and a tyre may slide only because it hangs in
    the air. That says nothing about the ground.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        patches = ca.Function("patches", [vehicle.values], [vehicle.patches])
        places = patches(vehicle.system.values()).full()
        balance = np.column_stack([np.ones(len(places)), places])
        self._rocking = np.eye(len(places)) - balance @ np.linalg.pinv(balance)

    def known(self, chosen: Array) -> float:
        """Return 1 if the chosen tyres' total load is known, down to 0 if it could be anything."""
        return max(0.0, 1 - 2 * float(chosen.dot(self._rocking).dot(chosen) + 1e-9) ** 0.5)


class GripTracker:
    """Follows the tyres' friction from tick to tick, so that the MPC answers ice at once.

    A sliding tyre shows its friction; one that grips only proves that it has what it uses. The
    ground is judged by the tyres together, and each one's own difference is soon forgotten.
    """

    def __init__(self, vehicle: Vehicle, friction: float) -> None:
        self._sharing = LoadSharing(vehicle)
        self.ground = friction
        self._own = [0.0] * vehicle.wheel_count
        self._proven = 0.0

    @property
    def friction(self) -> Array:
        """Each tyre's."""
        return np.array([max(self.ground + own, _LEAST_FRICTION) for own in self._own])

    def reset(self, friction: float) -> None:
        """Forget what the tyres have shown."""
        self.ground = friction
        self._own = [0.0] * len(self._own)

    def update_by_slide(
        self, slide: Slide, dt: float, sliding_speed: float, applied: float
    ) -> None:
        """Take a measurement made without torques."""
        tracking, settling, _ = tuning.grip_times
        if slide.shows_friction(sliding_speed):
            self.ground += blend(dt, 2 * tracking) * (slide.friction - self.ground)
        else:
            self.ground += blend(dt, settling) * (applied - self.ground)
        self.ground = min(self.ground, _MOST_FRICTION)

    def update(
        self,
        traction: Traction,
        dt: float,
        sliding_speed: float,
        applied: float,
        *,
        identified: bool,
    ) -> None:
        """Take one measurement."""
        count, full = len(self._own), 0.75 * sliding_speed
        tracking = blend(dt, tuning.grip_times[0])
        sliding = [min(max(speed / full - 0.7, 0.0), 1.0) for speed in traction.sliding.tolist()]
        tyres = list(zip(sliding, traction.along.tolist(), traction.force.tolist(), strict=True))
        informative = sum(sliding) / count
        if informative:
            informative *= self._sharing.known(np.array(sliding))

        # Least squares on the sliding tyres' forces and, if all slide, on the sideways force.
        across = sum(traction.across.tolist()) / count
        weight = across * min(sliding)
        shown, strength = weight * traction.sideways, weight * across
        for slides, along, force in tyres:
            shown += slides * along * force / count
            strength += slides * along**2 / count
        error = (shown - self.ground * strength) / (strength + 0.05)
        self.ground += tracking * informative * error
        settling = tuning.grip_times[1 if identified else 2]
        self.ground += blend(dt, settling) * (1 - informative) * (applied - self.ground)
        self._proven += tracking * (traction.proven - self._proven)
        least = max(self._proven * (1 - informative), _LEAST_FRICTION)
        self.ground = min(max(self.ground, least), _MOST_FRICTION)

        learned, kept = blend(dt, tuning.tyre_times[0]), 1 - blend(dt, tuning.tyre_times[1])
        self._own = [
            kept * own + learned * slides * along * (force - (self.ground + own) * along)
            for own, (slides, along, force) in zip(self._own, tyres, strict=True)
        ]
