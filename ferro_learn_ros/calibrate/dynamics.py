"""Calibrates mass, inertia, friction and resistances from the balance of momentum.

Over a segment, the change in momentum must equal the impulse of the model's forces along the
measured states. Nothing is simulated, so the stiff tyres cannot amplify noise. A tyre that grips
transmits whatever it must: its force is projected out, and it says nothing about friction.
"""

from __future__ import annotations

import math
from functools import lru_cache

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.estimate.traction import LoadSharing, TractionMeter
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY, WHEELS, Vehicle, solve

_RESISTANCES = (
    "rolling_resistance",
    "joint_damping",
    "joint_friction",
    "caster_drag",
    "turn_friction",
    "slope",
)
_NAMES = (
    "mass",
    "yaw_inertia",
    "wheel_inertia",
    "friction",
    "mass_height",
    "mass_x",
    "torque_droop",
    *_RESISTANCES,
)
_JUMPS = (
    Jump({"mass": 0.7, "yaw_inertia": 0.5, "mass_height": 0.7, "mass_x": 0.5}),  # a payload
    Jump({"friction": 1.0, "rolling_resistance": 0.5}),  # other ground
    Jump({"slope": 20.0}, rarity=12.0),  # a steady force that the IMU did not see coming
)
_UNKNOWN_FORCE = 1e3
"""How uncertain a gripping tyre's force is: in effect, infinitely."""


class DynamicCalibration:
    """Needs the wheels' torques, measured or commanded."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._size = vehicle.size
        self._traction = TractionMeter(vehicle)
        self._sharing = LoadSharing(vehicle)
        parameters = [system.parameters[system.index(name)] for name in _NAMES]
        parameters = [each for each in parameters if each.std]
        residual = _residual(vehicle, tuple(each.name for each in parameters))
        self.calibrator = RollingCalibrator(parameters, residual, _JUMPS, tuning.WIDEST)
        self.least_friction = 0.0
        """What the tyres have delivered since they last slid."""

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what a segment shows."""
        states, duration = segment.states, segment.duration
        treads = states[:, WHEELS] * segment.radius
        least = min(tuning.LEAST_SPEED, tuning.LEAST_WIDTHS * self._size)
        if np.isnan(segment.inputs).any() or np.abs(treads).mean(axis=1).max() < least:
            return None
        if not (segment.gyro or segment.gripping):
            return None
        inputs, interval = segment.inputs, duration / (POINTS - 1)
        whole = self._traction.between(states[0], states[-1], duration, inputs.mean(axis=0), values)
        parts = [
            self._traction.between(states[k], states[k + 1], interval, inputs[k], values)
            for k in range(POINTS - 1)
        ]
        speed = np.array([part.sliding for part in parts])
        sliding = speed.min(axis=0) > segment.sliding_speed
        sliding &= (np.ptp([part.along for part in parts], axis=0) < 0.7) & segment.gyro
        sliding &= self._sharing.known(sliding.astype(float)) > 0.5
        noise = float(np.dot(tuning.MOMENTUM_NOISE, (1.0, segment.speed_std, segment.vibration)))
        used = whole.proven
        if not self.calibrator.estimates()["mass"].identified:  # Torque proves nothing without it.
            forward = (states[-1, TWIST][0] - states[0, TWIST][0]) / duration / GRAVITY
            used = min(used, math.hypot(forward, whole.sideways))
        self._prove_friction(used, bool(sliding.any()), noise / duration)

        # Decided by the torques: choosing segments by their measured speed would favour its noise.
        surge = GRAVITY * abs(whole.forward - segment.slope - self.calibrator.values["slope"])
        turn = abs(states[-1, TWIST][2] - states[0, TWIST][2]) / duration
        enough = tuning.LEAST_ACCELERATION + 2 * noise / duration
        scrubbing = speed.max() > segment.sliding_speed / 2
        vx, _, yaw_rate = states[:, TWIST].mean(axis=0)
        shown = {
            "mass": surge > enough or sliding.any(),
            # A gyro is far more exact than a speed. Left out, this error would pass for the mass's.
            "yaw_inertia": turn > tuning.LEAST_YAW_ACCELERATION
            and (sliding.all() or not scrubbing),
            "friction": sliding.any(),
            "mass_height": sliding.any(),
            "mass_x": abs(yaw_rate) * (abs(vx) + abs(yaw_rate) * self._size / 2) > enough,
        }
        shown["torque_droop"] = shown["mass"]
        shown["wheel_inertia"] = shown["mass"] or shown["yaw_inertia"]
        excites = frozenset(name for name in _NAMES if shown.get(name, True))
        # A small error in a scrubbing tyre's slip turns its force.
        tyre_error = tuning.TYRE_ERROR[0] + tuning.TYRE_ERROR[1] * np.abs(whole.across)
        tyre_error *= 1 + (segment.bouncing / tuning.HOPPING) ** 2
        spread = np.where(sliding, tyre_error * self.calibrator.values["friction"], _UNKNOWN_FORCE)
        spinning = sliding.any() and not segment.gripping
        data = [
            values,
            np.array([duration, surge > enough, spinning, segment.slope]),
            np.array([shown[name] or sliding.any() for name in ("mass", "yaw_inertia")]),
            spread,
            states.ravel(),
            inputs.ravel(),
        ]
        freedom = 2 + int(sliding.sum())
        return Observation(
            segment.time, np.concatenate(data), noise, freedom, excites, urgent=spinning
        )

    def _prove_friction(self, used: float, sliding: bool, noise: float) -> None:
        if sliding:
            self.least_friction = 0.0
            return
        # Less a margin for a mass and a wheel inertia that are not yet known.
        self.least_friction = max(self.least_friction, 0.9 * used - 2 * noise / GRAVITY)
        if self.least_friction > self.calibrator.values["friction"]:
            if self.calibrator.estimates()["friction"].identified:
                # Tyres give more on better ground, and just as well under a payload.
                self.calibrator.reopen("mass", self.calibrator.values["mass"])
            self.calibrator.reopen("friction", tuning.FRICTION_HEADROOM * self.least_friction)


@lru_cache(4)
def _residual(vehicle: Vehicle, names: tuple[str, ...]) -> ca.Function:
    """Return (estimated values, data) -> the velocity that the model leaves unexplained."""
    system, count = vehicle.system, vehicle.wheel_count
    duration, surging, spinning, slope = ca.vertsplit(flags := ca.SX.sym("flags", 4))
    shown, spread = ca.SX.sym("shown", 2), ca.SX.sym("spread", count)
    states = ca.SX.sym("states", len(system.states), POINTS)
    inputs = ca.SX.sym("inputs", count, POINTS - 1)

    middles = (states[:, 1:] + states[:, :-1]) / 2
    rates = system.dynamics.map(POINTS - 1)(middles, inputs, vehicle.values, 0)
    unexplained = states[:, -1] - states[:, 0] - duration * ca.sum2(rates) / (POINTS - 1)
    # Dividing by the inertia again puts the noise on the measured side, where it causes no bias.
    mass = system.disturbances[0].scale
    tyres = sum(mass * spread[i] * (g.T @ g) for i, g in enumerate(vehicle.slip_maps))
    tyres = ca.substitute(tyres, vehicle.state, states[:, 0])  # steered ones turn with the state
    velocity = solve(ca.diag(vehicle.inertia) + tyres, vehicle.inertia * unexplained[VELOCITY])
    share = vehicle.p["wheel_radius"] / math.sqrt(count)
    errors = velocity * ca.vertcat(1, 1, vehicle.size / 2, *[share] * count) / math.sqrt(2)

    estimated = ca.SX.sym("estimated", len(names))
    known = ca.SX.sym("known", len(system.parameters))
    values = ca.SX(known)
    values[[system.index(name) for name in names]] = estimated
    values[system.index("slope")] += slope
    # At a steady speed the mass shows only as weight on the sliding tyres, not as inertia.
    mass_index, friction = system.index("mass"), system.index("friction")
    inertial = ca.if_else(surging, values[mass_index], known[mass_index])
    values[friction] *= values[mass_index] / inertial
    values[mass_index] = inertial
    # Wheels that roll only add to the mass and the yaw inertia. Left free, their inertia would also
    # weigh the encoders against the filter, and a long log would identify it by their noise.
    spin, body = system.index("wheel_inertia"), [mass_index, system.index("yaw_inertia")]
    rolling = ca.substitute(vehicle.rolling_directions()[3:, :2], vehicle.values, known)
    merged = (1 - spinning) * (values[spin] - known[spin])
    values[friction] *= values[mass_index]
    values[body] += shown * merged * ca.sum1(rolling**2).T
    values[friction] /= values[mass_index]
    values[spin] -= merged
    # The load shifts by the measured acceleration, which is surer than the model's.
    vx, vy, yaw_rate = ca.vertsplit(ca.sum2(states[TWIST, :]) / POINTS)
    change = (states[TWIST, -1] - states[TWIST, 0])[:2] / duration
    shares = vehicle.load_shares(change + yaw_rate * ca.vertcat(-vy, vx))
    values[[system.index(f"grip_{i}") for i in range(count)]] = ca.substitute(
        shares, vehicle.values, values
    )
    values[system.index("mass_height")] = 0
    data = ca.veccat(known, flags, shown, spread, states, inputs)
    return ca.Function(
        "residual", [estimated, data], [ca.substitute(errors, vehicle.values, values)]
    )
