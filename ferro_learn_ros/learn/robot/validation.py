"""Holds driving out, and keeps a residual only if it predicts that driving better."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import Forecast, distance, model_vector, travel
from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import Segment
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.messages import PredictionError
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.dataset import RobotDataset, horizon_of, usable_pieces
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs, bounded
from ferro_learn_ros.learn.validation import held_out
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.solve.comparison import compare
from ferro_learn_ros.store.robot import read_residual
from ferro_learn_ros.templates.bases import Base

_LEAST_SECONDS = 24
"""Of driving with known commands. Fewer leave too few held out to tell a gain from luck."""
_LEAST_BLOCK, _MOST_BLOCKS = 2, 32
"""s that are held out at a time. Where the log allows, blocks are longer."""
_LEAST_GAIN = 0.1
"""The share of the error that a residual must remove, to be worth its time in the MPC."""
_RESOLUTION = 0.005
"""Of the distance driven. The estimated motion is no more exact, so less error is no gain."""
_LABELS = {"physics": "Physics alone", "untuned": "Untuned", "residual": "With the residual"}
RESIDUAL_KEYS = tuple(_LABELS)
"""A residual's slot and scores in a bundle."""


class Split:
    """Driving to learn from, and driving that is held out to validate the result."""

    def __init__(self, logs: ReplayedLogs, base: Base | None = None) -> None:
        # A torque base is calibrated anew, from the robot file: its fit saw the held-out driving.
        base = base or (logs.model() if logs.base.takes_torque else logs.base)
        self._logs, self._meter = logs, residual_meter(base)
        self.driving = [self._meter.acting(each, base.system.values()) for each in logs.driving]
        self._horizon, usable = horizon_of(self._meter), usable_pieces(self._meter, self.driving)
        block = max(_LEAST_BLOCK // self._horizon, len(usable) // _MOST_BLOCKS)
        self._held = list(compress(usable, held_out(len(usable), block)))
        self.refusal = self._refusal(len(usable) * self._horizon)
        """Why no residual can be trained, if so."""

    def dataset(self) -> RobotDataset:
        """Return the driving that is not held out."""
        unseen = {id(segment) for piece in self._held for segment in piece}
        seen = [
            replace(each, follows=False) if id(self.driving[i - 1]) in unseen else each
            for i, each in enumerate(self.driving)
            if id(each) not in unseen
        ]
        return RobotDataset(self._logs, self._meter, seen)

    def against_physics(self, data: RobotDataset, part: Part) -> Outcome:
        """Test a residual against the physics alone. The outcome holds it only if it wins."""
        logs, physics, alone = self._logs, data.widened_physics(), data.physics_alone.guesses
        ours = logs.model(read_residual(part), physics.guesses)
        won, scores, table = self.against(ours, "physics", logs.model(None, alone))
        if not won:
            message = (
                "On held-out driving the residual did not clearly beat the physics, so it is not "
                "kept. Either they suffice for this robot, or the log is too short or too uniform."
            )
            return logs.refusal("residual_no_better", message, scores, [table])
        return logs.outcome(self.parts(data, part), scores, [table], physics=physics)

    def parts(self, data: RobotDataset, part: Part) -> dict[str, Part]:
        """Return the residual's slot, with the values that fit best without it."""
        alone = bounded(self._meter.base, data.physics_alone.guesses)
        return {"residual": replace(part, settings={**part.settings, "physics_alone": alone})}

    def against(
        self, model: Base, name: str, baseline: Base
    ) -> tuple[bool, dict[str, dict[str, float]], Section]:
        """Return whether a model beats the baseline of this name, both scores, and their table."""
        ours, theirs = predict(model, self._held), predict(baseline, self._held)
        scores = {n: s for n, e in ((name, theirs), ("residual", ours)) if (s := _score(e))}
        rows = [
            [
                _LABELS[n],
                f"{100 * each['position']:.2f} cm",
                f"{math.degrees(each['heading']):.2f}°",
            ]
            for n, each in scores.items()
        ]
        table = Section(
            f"Held-out error {self._horizon} s ahead",
            "Root mean square, predicted from the commands alone.",
            table=[["Model", "Position", "Heading"], *rows],
        )
        floor = _RESOLUTION * np.mean([*map(travel, self._held)])
        paired = np.hypot([*map(distance, ours)], floor), np.hypot([*map(distance, theirs)], floor)
        return compare(paired, _LEAST_GAIN).better, scores, table

    def _refusal(self, usable: int) -> Outcome | None:
        torque = self._meter.base.takes_torque
        needed = "the wheels' torques" if torque else "the velocity commands"
        if self.driving and not any(np.nan_to_num(each.inputs).any() for each in self.driving):
            fix = "the joints' effort, or command.topic" if torque else "command.topic"
            return self._logs.refusal(
                "no_torque" if torque else "no_commands",
                f"A residual needs {needed}, and there are none, so it was not fitted. "
                f"Record {fix}.",
            )
        if usable < _LEAST_SECONDS:
            return self._logs.refusal(
                "too_little_data",
                f"A residual needs {_LEAST_SECONDS} s of driving with {needed}, grip and an IMU, "
                f"and there are {usable} s, so it was not fitted. Record a minute or more at many "
                "speeds.",
            )
        return None


def predict(base: Base, pieces: Sequence[list[Segment]]) -> list[PredictionError]:
    """Return a model's error on each piece of driving in which the robot moved."""
    forecast, values = Forecast(base), base.system.values
    errors = (
        forecast.score(piece, model_vector(base, values({"wheel_radius": piece[0].radius})))
        for piece in pieces
    )
    return [error for error in errors if error]


def _score(errors: Sequence[PredictionError]) -> dict[str, float] | None:
    """Return the RMS error of predictions."""
    position, heading = np.sqrt(np.mean([(e.position**2, e.heading**2) for e in errors], axis=0))
    if not math.isfinite(position + heading):
        return None
    return {"position": position, "heading": heading, "count": len(errors)}
