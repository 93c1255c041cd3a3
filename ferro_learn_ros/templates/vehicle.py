"""A wheeled robot as a rigid body on torque-driven wheels, for any wheel layout.

The state is the pose (x, y, yaw) and then the velocity: the twist and each wheel's speed. With
mass matrix M and each tyre's slip s = G·velocity,

    M·d(velocity)/dt = applied - Σ Gᵀ·c·s,    c = μ·load / √(|s|² + ε²).

A soft tyre's ε grows with its speed. The loads share out the whole weight, and shift as the body
accelerates. So where casters carry a part, μ is the grip that is left: no driving tells them apart.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import casadi as ca

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import GRAVITY
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.model.symbolic import clip, dense_function, rotated
from ferro_learn_ros.model.system import Parameter, System, Variable
from ferro_learn_ros.templates.drives import drive_of

POSE, TWIST, WHEELS, VELOCITY = slice(0, 3), slice(3, 6), slice(6, None), slice(3, None)
SIDES, AXES = 2, 3
"""A residual's outputs: a left and a right torque; or for a velocity base vx, vy and yaw rate."""

CREEP = 0.025
"""ε, m/s: the slip over which a tyre's force builds, and the speed over which a resistance does."""

# Tyres are too stiff for an explicit step. Ours treats them as dampers, whose rates each pass
# takes from the last one's result. It cannot gain energy, whatever the step's length.
_PASSES = 2


class Vehicle:
    """The symbols of one robot's model, from which estimators and controllers build functions."""

    def __init__(
        self,
        robot: RobotSettings,
        residual: Residual | None = None,
        guesses: Mapping[str, float] | None = None,
        further: tuple[Parameter, ...] = (),
    ) -> None:
        """`guesses` replace the first guesses that follow from `robot`; the priors stay.

        `further` parameters are those of the base, which share the one vector.
        """
        self.drive, self.guesses = drive_of(robot), guesses or {}
        self.wheel_count = count = len(robot.wheel_names)
        self.size = robot.wheel_separation
        parameters = tuple(
            replace(each, value=self.guesses.get(each.name, each.value))
            for each in (*_parameters(robot), *self.drive.parameters(), *further)
        )

        self.state = ca.SX.sym("state", 6 + count)
        self.torque = ca.SX.sym("torque", count)
        self.values = ca.SX.sym("values", len(parameters))
        self.wrench = ca.SX.sym("wrench", self.drive.directions.size2())
        self.p = p = {each.name: self.values[i] for i, each in enumerate(parameters)}

        self.velocity, self.twist = self.state[VELOCITY], self.state[TWIST]
        self.treads = p["wheel_radius"] * self.state[WHEELS]
        self.soft_creep = p["friction"] * p["tyre_creep"] * ca.fabs(self.treads)
        """m/s by which each tyre's ε exceeds a stiff one's."""
        self.slips = self.drive.slips(self.twist, self.treads, p)
        self.patches = ca.blockcat([list(patch) for patch in self.drive.patches(p)])
        """Where each tyre's force acts: a row of x and y for each."""
        self.slip_maps = [ca.jacobian(slip, self.velocity) for slip in self.slips]
        self.ground = p["friction"] * sum(p[f"grip_{i}"] for i in range(count)) / count
        """The tyres' mean friction."""
        self.load = p["mass"] * GRAVITY / count
        self.inertia = ca.vertcat(
            p["mass"], p["mass"], p["yaw_inertia"], *[p["wheel_inertia"]] * count
        )
        self.applied = self._applied()
        self.force = self.applied - self._tyres(lambda _: self.velocity)[0] @ self.velocity
        self.system = self._system(robot, parameters)

        self.residual = residual
        self.weights = ca.SX.sym("weights", len(residual.weights) if residual else 0)
        self.side_torques = ca.sum1(ca.reshape(self.torque, -1, 2)).T
        self.delivered = self.torque + self.shared(self.learned(self.side_torques, SIDES))
        """The torques that act, by the residual, which says what each side adds."""
        self.model = ca.vertcat(self.values, self.wrench, self.weights)
        """All that can change while the robot drives, as one vector."""
        dt = ca.SX.sym("dt")
        after = self.system.step(self.state, self.delivered, self.values, self.wrench, dt)
        self.step = dense_function("step", [self.state, self.torque, self.model, dt], [after])
        """(state, torque, model, dt) -> the next state, by physics, residual and disturbance."""

    def features(self, command: ca.SX) -> ca.SX:
        """Return what a residual sees: the speed, the yaw rate and the command."""
        return ca.vertcat(self.twist[0], self.twist[2], command)

    def learned(self, command: ca.SX, outputs: int) -> ca.SX:
        """Return what the residual adds: to the torque of the `SIDES`, or to a twist's `AXES`.

        A residual is of one kind or the other, and adds zero where the other kind would.
        """
        if self.residual is None or self.residual.shape[1] != outputs:
            return ca.SX(outputs, 1)
        return self.residual.function()(self.features(command), self.weights)

    def shared(self, sides: ca.SX) -> ca.SX:
        """Return each wheel's part of a left and a right torque."""
        per_side = self.wheel_count // 2
        return ca.vec(ca.repmat(sides.T, per_side, 1)) / per_side

    def rolling_directions(self) -> ca.SX:
        """Return the velocities of rolling at each of the drive's directions, as columns."""
        twists = ca.horzsplit(self.drive.directions)
        radius = self.p["wheel_radius"]
        return ca.horzcat(*(ca.vertcat(t, self.drive.treads(t, self.p) / radius) for t in twists))

    def rolling_maps(self) -> tuple[Array, Array, Array]:
        """Return three matrices, with the first guesses, about those directions.

        They map a velocity to the speeds at which body and wheels would roll together; torques to
        how fast those change, whether or not the tyres slip; and those speeds to the wheels'.
        """
        rolling = self.rolling_directions()
        momentum, spins = rolling.T @ ca.diag(self.inertia), rolling[3:, :]
        inverse = ca.inv(momentum @ rolling)
        maps = ca.Function("maps", [self.values], [inverse @ momentum, inverse @ spins.T, spins])
        settled, response, wheels = (each.full() for each in maps(self.system.values()))
        return settled, response, wheels

    def rolling_momentum(self) -> ca.Function:
        """Return (velocity, parameters) -> its momentum along each of those."""
        momentum = self.rolling_directions().T @ (self.inertia * self.velocity)
        return dense_function("momentum", [self.velocity, self.values], [momentum])

    def _applied(self) -> ca.SX:
        """Return every generalised force but the tyres'."""
        p, (vx, vy, yaw_rate) = self.p, ca.vertsplit(self.twist)
        body = p["mass"] * ca.vertcat(yaw_rate * vy - GRAVITY * p["slope"], -yaw_rate * vx, 0)
        # A centre of mass ahead of the axle pulls forwards in a turn, and resists the turn.
        body += p["mass"] * p["mass_x"] * yaw_rate * ca.vertcat(yaw_rate, 0, -vx)
        # Casters drag against their own motion, which a turn makes partly sideways.
        swing = yaw_rate * self.size / 2
        drag = p["caster_drag"] * p["mass"] * GRAVITY / ca.sqrt(vx**2 + swing**2 + 0.06**2)
        body -= drag * ca.vertcat(vx, 0, swing * self.size)
        # They also resist swivelling, at any speed.
        swivelling = p["turn_friction"] * p["mass"] * GRAVITY * self.size
        body[2] -= swivelling * swing / ca.hypot(swing, CREEP)
        # A motor gives less torque the faster it turns, but brakes in full.
        driving = ca.fmax(ca.sign(self.torque) * self.state[WHEELS], 0)
        motors = self.torque * ca.fmax(1 - p["torque_droop"] * driving, 0)
        dry = p["joint_friction"] + p["rolling_resistance"] * self.load * p["wheel_radius"]
        turning = self.treads / ca.sqrt(self.treads**2 + 0.06**2)
        wheels = motors - p["joint_damping"] * self.state[WHEELS] - dry * turning
        return ca.vertcat(body + self.drive.directions @ self.wrench, wheels)

    def load_shares(self, acceleration: ca.SX) -> ca.SX:
        """Return each tyre's load over the mean, under a forward and sideways acceleration."""
        tipping = acceleration * self.p["mass_height"] / GRAVITY
        moments = tipping / (ca.sum1(self.patches**2).T + 1e-9)
        return clip(1 - self.wheel_count * self.patches @ moments, 0.05, 1.95)

    def _push(self) -> ca.SX:
        """Return the acceleration that the motors and the turn ask for, as far as grip allows."""
        p, limit = self.p, self.ground * GRAVITY
        moved = p["mass"] + self.wheel_count * p["wheel_inertia"] / p["wheel_radius"] ** 2
        ahead = ca.sum1(self.applied[3:]) / p["wheel_radius"] / moved
        return clip(ca.vertcat(ahead, self.twist[0] * self.twist[2]), -limit, limit)

    def _tyres(self, settle: Callable[[ca.SX], ca.SX]) -> tuple[ca.SX, ca.SX]:
        """Return the tyres' damping, and the velocity that `settle` gives for it."""
        velocity, acceleration = self.velocity, self._push()
        for _ in range(_PASSES):
            damping = self._tyre_damping(velocity, acceleration)
            velocity = settle(damping)
            acceleration = -(damping @ velocity)[:2] / self.p["mass"]
        return damping, velocity

    def _tyre_damping(self, velocity: ca.SX, acceleration: ca.SX) -> ca.SX:
        """Return Σ Gᵀ·c·G, with each c taken at this velocity and acceleration."""
        p, limit = self.p, self.p["friction"] * self.load * self.load_shares(acceleration)
        creep = CREEP + self.soft_creep
        return sum(
            limit[i] * p[f"grip_{i}"] / ca.sqrt(ca.sumsqr(g @ velocity) + creep[i] ** 2) * (g.T @ g)
            for i, g in enumerate(self.slip_maps)
        )

    def _system(self, robot: RobotSettings, parameters: tuple[Parameter, ...]) -> System:
        dt = ca.SX.sym("dt")
        momentum = self.inertia * self.velocity + dt * self.applied
        _, velocity = self._tyres(lambda each: solve(ca.diag(self.inertia) + dt * each, momentum))
        after = ca.vertcat(advance(self.state[POSE], (self.twist + velocity[:3]) / 2, dt), velocity)
        rate = ca.vertcat(to_world(self.twist, self.state[2]), self.force / self.inertia)

        mass = parameters[0].value
        traction = mass * robot.wheel_radius / self.wheel_count
        body = {"x": "m", "y": "m", "yaw": "rad", "vx": "m/s", "vy": "m/s", "yaw_rate": "rad/s"}
        arguments = [self.state, self.torque, self.values, self.wrench]
        return System(
            states=(
                *(Variable(name, unit) for name, unit in body.items()),
                *(Variable(name, "rad/s", 1 / robot.wheel_radius) for name in robot.wheel_names),
            ),
            inputs=tuple(Variable(name, "N·m", traction) for name in robot.wheel_names),
            parameters=parameters,
            disturbances=(
                Variable("force", "N", mass),
                Variable("moment", "N·m", mass * self.size / 2),
                Variable("side_force", "N", mass),
            )[: self.wrench.numel()],
            dynamics=dense_function("dynamics", arguments, [rate]),
            step=dense_function("step", [*arguments, dt], [after]),
        )


def solve(matrix: ca.SX, vector: ca.SX) -> ca.SX:
    """Solve a positive definite system symbolically, keeping its sparsity."""
    return ca.ldl_solve(vector, *ca.ldl(ca.triu2symm(ca.triu(matrix))))


def advance(pose: ca.SX, twist: ca.SX, dt: ca.SX) -> ca.SX:
    """Return `pose` after moving at `twist` for `dt`, by the midpoint rule."""
    return pose + dt * to_world(twist, pose[2] + dt * twist[2] / 2)


def to_world(twist: ca.SX, yaw: ca.SX) -> ca.SX:
    """Return the pose's rate of change."""
    return ca.vertcat(rotated(twist[:2], yaw), twist[2])


def _parameters(robot: RobotSettings) -> list[Parameter]:
    """Return first guesses that scale with the robot, with wide priors."""
    count, radius, track = len(robot.wheel_names), robot.wheel_radius, robot.wheel_separation
    mass = robot.mass_guess
    yaw_inertia = mass * (track**2 + 1.5 * (robot.wheelbase or 0.8 * track) ** 2) / 10
    spin = robot.wheel_inertia_guess
    holding = mass * radius / count  # N·m on each wheel for 1 m/s²
    on_casters, droop = robot.drive == "differential", radius / (10 * track**0.5)

    def scale(name: str, unit: str, value: float, share: float, accuracy: float) -> Parameter:
        return Parameter(name, unit, value, share * value, value / 5, value * 10, accuracy)

    def loss(name: str, unit: str, typical: float) -> Parameter:
        return Parameter(name, unit, typical / 3, typical, 0.0, 20 * typical, accuracy=0.15)

    return [
        scale("mass", "kg", mass, 0.5 if robot.mass else 2.0, accuracy=0.02 + 0.01 * on_casters),
        scale("yaw_inertia", "kg·m²", yaw_inertia, 1.5, accuracy=0.1),
        Parameter("friction", "", 0.7, std=0.4, lower=0.03, upper=2.0, accuracy=0.04),
        Parameter("wheel_radius", "m", radius, 0.02 * radius, 0.8 * radius, 1.2 * radius, 0.003),
        loss("rolling_resistance", "", 0.015),
        loss("joint_damping", "N·m·s/rad", 0.15 * holding * radius),
        loss("joint_friction", "N·m", 0.15 * holding),
        replace(
            scale("wheel_inertia", "kg·m²", spin, 0.1 if robot.wheel_inertia else 1.0, 0.1),
            lower=spin / 10,
        ),
        Parameter("mass_height", "m", 0.25 * track, 0.15 * track, 0.0, 2 * track, accuracy=0.3),
        # Casters let the centre of mass lie ahead of the driven wheels, or behind them.
        Parameter("mass_x", "m", 0.0, 0.15 * track * on_casters, -2 * track, 2 * track, 0.3),
        # Their share of the weight, times their friction.
        Parameter("caster_drag", "", 0.0, 0.015 * on_casters, 0.0, 0.3, accuracy=0.15),
        # The moment that resists any turn, over the weight and the separation.
        Parameter("turn_friction", "", 0.0, 0.02 * on_casters, 0.0, 0.3, accuracy=0.15),
        # The inverse of the motors' no-load speed, so that zero is a flat curve.
        Parameter("torque_droop", "s/rad", 0.0, droop, 0.0, 16 * droop, accuracy=0.15),
        # The ratio of slip to speed for each g that the tyres transmit.
        Parameter("tyre_creep", "", 0.0, std=0.4, lower=0.0, upper=3.0, accuracy=0.2),
        Parameter("slope", "rad", 0.0, std=0.003, lower=-0.5, upper=0.5),
        # Each tyre's share of `friction`, for ground that differs from wheel to wheel.
        *(Parameter(f"grip_{i}", "", 1.0) for i in range(count)),
    ]
