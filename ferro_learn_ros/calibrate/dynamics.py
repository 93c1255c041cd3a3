"""Calibrates mass, inertia, friction and resistances from the balance of momentum.

Over a segment, the change in momentum must equal the impulse of the model's forces along the
measured states. Nothing is simulated, so the stiff tyres cannot amplify noise. A tyre that grips
transmits whatever it must: its force is projected out, and it says nothing about friction.
"""

from __future__ import annotations

import math

import casadi as ca
import numpy as np

from ferro_learn_ros.calibrate.calibrator import Jump, Observation, RollingCalibrator
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.estimate.traction import SLIDING_SPEED, LoadSharing, TractionMeter
from ferro_learn_ros.templates.vehicle import TWIST, VELOCITY, WHEELS, Vehicle, solve

_RESISTANCES = ("rolling_resistance", "joint_damping", "joint_friction", "slope")
_NAMES = ("mass", "yaw_inertia", "wheel_inertia", "friction", "mass_height", *_RESISTANCES)
_JUMPS = (
    Jump({"mass": 0.7, "yaw_inertia": 0.5, "mass_height": 0.7}),  # a payload
    Jump({"friction": 1.0, "rolling_resistance": 0.5}),  # other ground
    Jump({"slope": 20.0}, rarity=6.0),  # a steady force that the IMU did not see coming
)

_LEAST_ACCELERATION = 0.15
"""m/s². Below this, feedback's answer to noise is as large as the signal, and fakes a mass."""
_LEAST_SPEED = 0.1
"""m/s of tread. Static friction may hold any force in a segment that never gets faster.

One that starts from rest counts: it can hold half of a brisk start, and without it the filter's
brief error in the middle of that start would weigh the robot."""
_WIDEST = {"mass": 0.12, "yaw_inertia": 0.25}
"""The most doubt in an identified value, as a share of it. Their first doubts follow the robot
file, and a third of that says little if the file is far too heavy, or has no mass."""
# How much more a tyre's force is doubted than the rest of the model, in units of the robot's mass.
# That of a sliding one grows with the friction, and when a small error in its slip turns its force.
_GRIPPING_DOUBT, _SPINNING_DOUBT, _SCRUBBING_DOUBT = 1e3, 1.2, 4.0


class DynamicCalibration:
    """Needs the wheels' torques, measured or commanded."""

    def __init__(self, vehicle: Vehicle) -> None:
        system = vehicle.system
        self._size = vehicle.size
        self._traction = TractionMeter(vehicle)
        self._sharing = LoadSharing(vehicle)
        parameters = [system.parameters[system.index(name)] for name in _NAMES]
        self.calibrator = RollingCalibrator(parameters, _residual(vehicle), _JUMPS, _WIDEST)
        self.least_friction = 0.0
        """What the tyres have delivered since they last slid."""

    def observation(self, segment: Segment, values: Array) -> Observation | None:
        """Return what a segment shows."""
        states, duration = segment.states, segment.duration
        treads = states[:, WHEELS] * segment.radius
        if np.isnan(segment.inputs).any() or np.abs(treads).mean(axis=1).max() < _LEAST_SPEED:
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
        sliding = speed.min(axis=0) > SLIDING_SPEED + 2 * segment.speed_std
        sliding &= (np.ptp([part.along for part in parts], axis=0) < 0.7) & segment.gyro
        sliding &= self._sharing.known(sliding.astype(float)) > 0.5
        noise = 0.002 + 0.3 * segment.speed_std + 0.001 * segment.vibration
        used = whole.proven
        if not self.calibrator.estimates()["mass"].identified:  # Torque proves nothing without it.
            forward = (states[-1, TWIST][0] - states[0, TWIST][0]) / duration / GRAVITY
            used = min(used, math.hypot(forward, whole.sideways))
        self._prove_friction(used, bool(sliding.any()), noise / duration)

        # Judged by the torques: choosing segments by their measured speed would favour its noise.
        surge = GRAVITY * abs(whole.forward - segment.slope - self.calibrator.values["slope"])
        turn = abs(states[-1, TWIST][2] - states[0, TWIST][2]) / duration
        enough = _LEAST_ACCELERATION + 2 * noise / duration
        scrubbing = speed.max() > SLIDING_SPEED / 2
        shown = {
            "mass": surge > enough or sliding.any(),
            "yaw_inertia": turn * self._size / 2 > enough and (sliding.all() or not scrubbing),
            "friction": sliding.any(),
            "mass_height": sliding.any(),
        }
        # With grip the wheels' inertia looks like those two, and must not seem to be told apart.
        shown["wheel_inertia"] = shown["mass"] or shown["yaw_inertia"]
        excites = frozenset(name for name in _NAMES if shown.get(name, True))
        slanting = _SPINNING_DOUBT + _SCRUBBING_DOUBT * np.abs(whole.across)
        doubt = np.where(sliding, slanting * self.calibrator.values["friction"], _GRIPPING_DOUBT)
        data = [
            values,
            np.array([duration, surge > enough, segment.slope]),
            np.array([not (shown[name] or sliding.any()) for name in ("mass", "yaw_inertia")]),
            doubt,
            states.ravel(),
            inputs.ravel(),
        ]
        return Observation(
            segment.time, np.concatenate(data), noise, 2 + int(sliding.sum()), excites
        )

    def _prove_friction(self, used: float, sliding: bool, noise: float) -> None:
        if sliding:
            self.least_friction = 0.0
            return
        # Less a margin for a mass and a wheel inertia that are not yet known.
        self.least_friction = max(self.least_friction, 0.9 * used - 2 * noise / GRAVITY)
        if self.least_friction > 1.1 * self.calibrator.values["friction"]:
            if self.calibrator.estimates()["friction"].identified:
                # Tyres give more on better ground, and just as well under a payload.
                self.calibrator.reopen("mass", self.calibrator.values["mass"])
            self.calibrator.reopen("friction", 1.3 * self.least_friction)


def _residual(vehicle: Vehicle) -> ca.Function:
    """Return (estimated values, data) -> the velocity that the model leaves unexplained."""
    system, count = vehicle.system, vehicle.wheel_count
    duration, surging, slope = (ca.SX.sym(name) for name in ("duration", "surging", "slope"))
    hidden, doubt = ca.SX.sym("hidden", 2), ca.SX.sym("doubt", count)
    states = ca.SX.sym("states", len(system.states), POINTS)
    inputs = ca.SX.sym("inputs", count, POINTS - 1)

    middles = (states[:, 1:] + states[:, :-1]) / 2
    rates = system.dynamics.map(POINTS - 1)(middles, inputs, vehicle.values, 0)
    unexplained = states[:, -1] - states[:, 0] - duration * ca.sum2(rates) / (POINTS - 1)
    # Dividing by the inertia again puts the noise on the measured side, where it causes no bias.
    mass = system.disturbances[0].scale
    tyres = sum(mass * doubt[i] * (g.T @ g) for i, g in enumerate(vehicle.slip_maps))
    tyres = ca.substitute(tyres, vehicle.state, states[:, 0])  # steered ones turn with the state
    velocity = solve(ca.diag(vehicle.inertia) + tyres, vehicle.inertia * unexplained[VELOCITY])
    share = vehicle.p["wheel_radius"] / math.sqrt(count)
    errors = velocity * ca.vertcat(1, 1, vehicle.size / 2, *[share] * count) / math.sqrt(2)

    estimated, known = (
        ca.SX.sym("estimated", len(_NAMES)),
        ca.SX.sym("known", len(system.parameters)),
    )
    values = ca.SX(known)
    values[[system.index(name) for name in _NAMES]] = estimated
    values[system.index("slope")] += slope
    # At a steady speed the mass shows only as weight on the sliding tyres, not as inertia.
    weighed, friction = system.index("mass"), system.index("friction")
    inertial = ca.if_else(surging, values[weighed], known[weighed])
    values[friction] *= values[weighed] / inertial
    values[weighed] = inertial
    # Where a segment hides the mass or the yaw inertia, the wheels' inertia must not stand in for
    # it. It would take up that one's error, segment after segment, and drag the other along.
    spin, body = system.index("wheel_inertia"), [weighed, system.index("yaw_inertia")]
    rolling = ca.substitute(vehicle.rolling_directions()[3:, :2], vehicle.values, known)
    values[body] -= hidden * (values[spin] - known[spin]) * ca.sum1(rolling**2).T
    # Acceleration shifts the load between the tyres, and with it what they give when sliding.
    vx, vy, yaw_rate = ca.vertsplit(ca.sum2(states[TWIST, :]) / POINTS)
    change = (states[TWIST, -1] - states[TWIST, 0])[:2] / duration
    tipping = (
        (change + yaw_rate * ca.vertcat(-vy, vx)) * values[system.index("mass_height")] / GRAVITY
    )
    places = ca.substitute(vehicle.patches, vehicle.values, known)
    shares = 1 - count * places @ (tipping / (ca.sum1(places**2).T + 1e-9))
    values[[system.index(f"grip_{i}") for i in range(count)]] = shares
    data = ca.veccat(known, duration, surging, slope, hidden, doubt, states, inputs)
    return ca.Function(
        "residual", [estimated, data], [ca.substitute(errors, vehicle.values, values)]
    )
