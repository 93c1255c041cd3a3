"""Trains the goal policy in the fitted model, and keeps it if it reaches held-out goals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.control.policy import CONDITIONS, GoalPolicy, Pace, PolicyRunner
from ferro_learn_ros.control.reference.goals import ALIGNED, REACHED
from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.domain_randomization import draw_models, draw_starts, sensor_noise
from ferro_learn_ros.learn.robot.policy_training import train_policy
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.templates.vehicle import POSE, Vehicle

_GOALS, _SHOWN = 100, 3
_LEAST_SHARE = 0.9
"""Of the held-out goals, that it must reach. Their physics span all that it trained for."""
_SPARE_TIME = 4.0
"""s for a goal, on top of those that the way and a whole turn take at its pace."""
_HOLDING = 1.0
"""s at the end, throughout which it must be at the goal."""
_SHORTEST_TICK = 0.02
"""s. Shorter ones only make the test longer."""


@dataclass(frozen=True)
class Attempt:
    """One drive to a goal at the origin."""

    dt: float
    poses: Array

    @property
    def times(self) -> Array:
        """The seconds at each tick."""
        return np.linspace(0, self.dt * (len(self.poses) - 1), len(self.poses), dtype=np.float64)

    @property
    def distances(self) -> Array:
        """How many m it is away, at each tick."""
        distances: Array = np.hypot(*self.poses[:, :2].T)
        return distances

    @property
    def headings(self) -> Array:
        """How many rad it is turned, at each tick."""
        headings: Array = np.abs(np.angle(np.exp(1j * self.poses[:, 2])))
        return headings

    @property
    def reached(self) -> bool:
        """Whether it arrived, and stayed."""
        there = (self.distances < REACHED) & (self.headings < ALIGNED)
        return bool(there[-round(_HOLDING / self.dt) :].all())


class GoalPolicyLearner(Learner):
    """The logs only calibrate the model. The policy learns from that alone."""

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        settings, vehicle = logs.settings, logs.base.vehicle
        if not logs.base.takes_torque or vehicle.drive.turning_radius:
            return logs.refusal(
                "no_torque",
                "A goal policy steers by the wheels' torques, and this base takes velocity. "
                "On a small computer, set control.controller to pid.",
            )
        if not settings.robot.max_torque:
            return logs.refusal("no_torque", "Set robot.max_torque, which the policy must respect.")
        if not (settings.robot.mass or logs.physics.estimates["mass"].identified):
            return logs.refusal(
                "too_little_data",
                "The logs do not identify mass, so there is no plant to train the policy in. Set "
                "robot.mass, or record the joints' effort while speeding up and braking firmly.",
            )
        values, rng = vehicle.system.values(), np.random.default_rng(logs.seed)
        fitted = {name: float(values[vehicle.system.index(name)]) for name in CONDITIONS}
        network, costs = train_policy(vehicle, settings, fitted, rng, logs.progress)
        policy = GoalPolicy(network, Pace.of(settings), fitted)

        attempts = examine(vehicle, policy, settings, rng)
        score = {
            "reached": float(np.mean([each.reached for each in attempts])),
            "distance": float(np.median([each.distances[-1] for each in attempts])),
            "heading": float(np.median([each.headings[-1] for each in attempts])),
            "count": len(attempts),
        }
        scores, sections = {"goal_policy": score}, [_section(score, attempts, costs)]
        if score["reached"] >= _LEAST_SHARE:
            return logs.outcome(AuxiliaryModels(policy=policy).parts(), scores, sections)
        message = (
            f"The policy reached {score['reached']:.0%} of the held-out goals, and needs "
            f"{_LEAST_SHARE:.0%}, so it is not kept. Check that robot.max_torque can turn the "
            "robot on the spot; or try a lower control.cruise_speed, or another --seed."
        )
        return logs.refusal("policy_no_better", message, scores, sections)


def examine(
    vehicle: Vehicle, policy: GoalPolicy, settings: Settings, rng: np.random.Generator
) -> list[Attempt]:
    """Drive the model to new goals as the loop would: through onnxruntime, late and with noise."""
    runner, step, pace = PolicyRunner(vehicle, policy, settings), Kernel(vehicle.step), policy.pace
    dt, noise, attempts = max(1 / settings.control.rate, _SHORTEST_TICK), sensor_noise(vehicle), []
    starts, goal = draw_starts(pace, _GOALS, rng), np.zeros(3)
    for start, assumed, true in zip(starts, *draw_models(vehicle, _GOALS, rng), strict=True):
        seconds = math.hypot(*start[:2]) / pace.speed + math.tau / pace.yaw_rate
        ticks = round((seconds + 2 * pace.speed / pace.acceleration + _SPARE_TIME) / dt)
        states, acting = [np.append(start, 0 * noise[POSE.stop :])], np.zeros(vehicle.wheel_count)
        runner.reset()
        for error in rng.normal(size=(ticks, len(noise))) * noise:
            torques = runner.command(dt, states[-1] + error, goal, assumed)
            states += step(states[-1], acting, true, dt)
            acting = 0 * acting if torques is None else torques
        attempts.append(Attempt(dt, np.array(states)[:, POSE]))
    return attempts


def _section(score: dict[str, float], attempts: list[Attempt], costs: Array) -> Section:
    ordered = sorted(attempts, key=lambda each: each.distances[0])
    shown = ordered[len(ordered) // _SHOWN // 2 :: len(ordered) // _SHOWN][:_SHOWN]
    approaches = [Series(f"{a.distances[0]:.2f} m", a.times, a.distances) for a in shown]
    means = np.array([each.mean() for each in np.array_split(costs, min(len(costs), 50))])
    falling = Series("Mean cost", np.linspace(0, len(costs), len(means)), means)
    return Section(
        "The goal policy",
        "In the fitted model, on held-out goals, each with another load, ground and slope.",
        [
            Chart("Distance left, m", "Time, s", approaches, log_y=True),
            Chart("Cost in training", "Round", [falling]),
        ],
        [
            [
                "Held-out goals",
                f"Within {100 * REACHED:g} cm and {math.degrees(ALIGNED):.0f}°",
                "Median miss",
            ],
            [
                f"{score['count']:g}",
                f"{score['reached']:.0%}",
                f"{100 * score['distance']:.1f} cm, {math.degrees(score['heading']):.1f}°",
            ],
        ],
    )


LEARNER = GoalPolicyLearner
