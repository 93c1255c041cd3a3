"""Fits the physics and a residual in turn, and scores them on driving that neither has seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import Forecast, distance, model_vector, seconds
from ferro_learn_ros.calibrate.residual_targets import Meter, meter_of
from ferro_learn_ros.calibrate.samples import POINTS, Segment
from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array, PredictionError
from ferro_learn_ros.learn.robot.dataset import Lesson, Material, bounded
from ferro_learn_ros.learn.robot.matching import match
from ferro_learn_ros.learn.robot.physics_fit import Physics, calibrate, cross_check
from ferro_learn_ros.learn.robot.residual_models import Examples, equations, first_shape, regress
from ferro_learn_ros.learn.training import DivergedError
from ferro_learn_ros.model.approximators import Approximator, Polynomial, TanhNetwork
from ferro_learn_ros.model.batch import Batch
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.onnx_reader import read_file, read_graph
from ferro_learn_ros.store.robot import clipped_part, read_residual, residual_part
from ferro_learn_ros.templates.bases import Base, base_of

_ROUNDS = 3
"""Of training, with a calibration between. More only let the two trade what they share."""
_TORQUE_HORIZON, _TWIST_HORIZON = 1, 2
"""s that are predicted. Under torques errors keep growing; a base shows its gain only late."""
_LEAST_SECONDS = 24
"""Of driving with known commands. Fewer leave too few held out to tell a gain from luck."""
_LEAST_BLOCK, _MOST_BLOCKS, _HELD_EVERY = 2, 32, 4
"""Every fourth block of seconds is held out, so both parts see all of the log's driving. Where the
log allows, blocks are long, for neighbouring seconds are alike."""
_MOST_STRETCHES, _RUN = 2000, 20
"""Longer logs are thinned: 400 weights need no more, and the fit stays quick. What is left comes
in runs, as the regression averages over neighbours."""
_SHARE_OF_SHIFT, _SHARE_OF_VALUE = 0.25, 0.1
"""A residual can stand in for part of a parameter. The lesser of these is added to its doubt."""
_LEAST_GAIN = 0.1
"""The share of the error that a residual must remove, to be worth its time in the MPC."""
_HEADROOM, _LEAST_BOUND = 1.25, 0.01
"""A graph is cut off at this multiple of its largest output on the logs, plus these m/s²."""
_MOST_OPERATIONS = 10_000
"""In a user's graph: about two layers of 64. The MPC's time and its compilation grow with them."""


def read_own(path: Path, base: Base) -> bytes:
    """Return a user's ONNX file, if it can be a residual on this base."""
    (graph, function), meter = read_file(path), meter_of(base)
    ends = function.size1_in(0), function.size1_out(0)
    if ends != (len(meter.names), len(meter.outputs)):
        raise InputError(
            f"{path}: maps {ends[0]} inputs to {ends[1]} outputs. On this robot a residual maps "
            f"({', '.join(meter.names)}) to ({', '.join(meter.outputs)})."
        )
    if function.n_instructions() > _MOST_OPERATIONS:
        raise InputError(
            f"{path}: has {function.n_instructions()} operations, and the MPC has time for "
            f"{_MOST_OPERATIONS}. Use a smaller network."
        )
    return graph


def train(material: Material, learner: str | bytes) -> Lesson:
    """Train the learner of this name, or take a user's graph. It is kept only if it wins."""
    model = partial(base_of, material.settings.robot, material.settings.command.interface)
    # A torque base is calibrated anew, from the robot file: this fit saw the held-out driving.
    base = model() if material.base.takes_torque else material.base
    split = Split(meter := meter_of(base), material.driving)
    if split.obstacle:
        return split.obstacle
    fit = JointFit(material, meter, split.seen, split.horizon)
    part, sections = fit.take(learner) if isinstance(learner, bytes) else fit.learn(learner)
    physics, alone = fit.judged(), fit.alone

    ours = model(read_residual(part), physics.guesses)
    won, scores, table = split.contest(ours, "physics", model(None, alone.guesses))
    if not won:
        message = (
            "On held-out driving the residual did not clearly beat the physics, so it is not "
            "kept. Either they suffice for this robot, or the log is too short or too uniform."
        )
        return Lesson(
            {}, [Finding("residual_no_better", "error", message)], scores, [*sections, table]
        )
    if isinstance(learner, str):
        # The held-out part may have the only slow turn, or the only command of its kind.
        part, sections = fit.finish(learner, split.driving)
    part = replace(part, settings={**part.settings, "physics_alone": bounded(base, alone.guesses)})
    return Lesson({"residual": part}, (), scores, [*sections, table], physics)


class Split:
    """Driving to learn from, and driving that is held out to judge the result."""

    def __init__(self, meter: Meter, stretches: Sequence[Segment]) -> None:
        base = meter.base
        self.driving = driving = [meter.acting(each, base.system.values()) for each in stretches]
        self.horizon = horizon = _TORQUE_HORIZON if base.takes_torque else _TWIST_HORIZON
        usable = usable_pieces(meter, driving, horizon)
        self.obstacle = _obstacle(base, driving, len(usable) * horizon)
        block = max(_LEAST_BLOCK // horizon, len(usable) // _MOST_BLOCKS)
        self._held = [second for i, second in enumerate(usable) if i // block % _HELD_EVERY == 1]
        unseen = {id(stretch) for second in self._held for stretch in second}
        self.seen = [
            replace(each, follows=False) if id(driving[i - 1]) in unseen else each
            for i, each in enumerate(driving)
            if id(each) not in unseen
        ]

    def contest(
        self, model: Base, name: str, rival: Base
    ) -> tuple[bool, dict[str, dict[str, float]], Section]:
        """Return whether a model beats the rival of this name, both scores, and their table."""
        ours, theirs = predict(model, self._held), predict(rival, self._held)
        scores = {n: s for n, e in ((name, theirs), ("residual", ours)) if (s := _score(e))}
        return _wins(ours, theirs), scores, _score_section(scores, self.horizon)


def usable_pieces(meter: Meter, stretches: Sequence[Segment], length: float) -> list[list[Segment]]:
    """Return unbroken pieces, with known commands, that mostly have something to teach."""
    return [
        piece
        for piece in seconds(stretches, length)
        if not any(np.isnan(each.inputs).any() for each in piece)
        and sum(map(meter.teaches, piece)) > len(piece) / 2
    ]


def predict(base: Base, tests: Sequence[list[Segment]]) -> list[PredictionError]:
    """Return a model's error on each piece of driving in which the robot moved."""
    forecast = Forecast(base)
    errors = (
        forecast.score(test, model_vector(base, base.system.values(_radius(test[0]))))
        for test in tests
    )
    return [error for error in errors if error]


class JointFit:
    """The physics and a residual, on the driving that is not held out."""

    _added: Array
    """What the residual adds in each interval of each stretch that is studied."""

    def __init__(self, material: Material, meter: Meter, seen: list[Segment], horizon: int) -> None:
        self._material, self._meter, self._seen = material, meter, seen
        base, self._horizon = meter.base, horizon
        self._vehicle, self._torque = base.vehicle, base.takes_torque
        self._study(seen)
        self._acted = self._few
        # A velocity base keeps the response that all of the driving gave: nothing in it looks
        # like a mass, and having seen the held-out part can only favour the physics.
        alone = calibrate(base.vehicle, self._few) if self._torque else material.physics
        self.alone = self._physics = alone

    def learn(self, learner: str, start: Approximator | None = None) -> tuple[Part, list[Section]]:
        """Train a new residual of the learner's kind, or go on from `start`."""
        meter, rounds = self._meter, _ROUNDS if self._torque else 0
        features = self._features[self._lessons].mean(axis=1)
        shape = start or first_shape(learner, meter, features, self._material.seed)
        matches = self._matches(learner)
        stages = rounds + matches

        def progress(stage: int) -> Callable[[float], None]:
            return lambda share: self._material.progress((stage + share) / stages)

        for stage in range(rounds):
            # The last residual must explain all that the last calibration left.
            shape = self._regressed(shape, progress(stage), spare=stage < rounds - 1)
            if stage < rounds - 1:
                self._calibrate_with(shape)
        self._shape = self._matched(shape, self._seen, progress(rounds)) if matches else shape
        return self._packed(learner, self._shape)

    def finish(self, learner: str, driving: Sequence[Segment]) -> tuple[Part, list[Section]]:
        """Go on training with all of the driving, the held-out part too. The physics stay."""
        shape, progress = self._shape, self._material.progress
        if self._matches(learner):
            return self._packed(learner, self._matched(shape, driving, progress))
        self._study(driving)
        self._added = self._outputs(shape).reshape(self._added.shape)
        return self._packed(learner, self._regressed(shape, progress, spare=False))

    def _study(self, driving: Sequence[Segment]) -> None:
        meter, every = self._meter, math.ceil(len(driving) / _MOST_STRETCHES)
        self._few = few = [each for i, each in enumerate(driving) if i // _RUN % every == 0]
        self._lessons = [i for i, each in enumerate(few) if meter.teaches(each)]
        self._features = np.nan_to_num([meter.features(each) for each in few])
        self._added = np.zeros((len(few), POINTS - 1, len(meter.scale)))

    def _matches(self, learner: str) -> bool:
        # Over one stretch, noise in a twist would pass for a quicker base.
        return learner == "neural_ode" or not self._torque

    def _regressed(
        self, shape: Approximator, progress: Callable[[float], None], *, spare: bool
    ) -> Approximator:
        wanted = np.array([self._wanted(i) for i in self._lessons])
        examples = Examples(self._features[self._lessons].mean(axis=1), wanted)
        return regress(shape, self._meter, examples, progress, spare=spare)

    def _matched(
        self, shape: Approximator, driving: Sequence[Segment], progress: Callable[[float], None]
    ) -> Approximator:
        pieces = usable_pieces(self._meter, driving, self._horizon)
        if not self._torque:  # Overlapping pieces give each change of command another start.
            pieces += _straddling(pieces)
        values = self._vehicle.system.values(self._physics.guesses)
        return match(shape, self._meter, pieces, values, progress)

    def _packed(self, learner: str, shape: Approximator) -> tuple[Part, list[Section]]:
        if isinstance(shape, TanhNetwork):
            return residual_part(shape.folded(), learner), []
        sections = [equations(shape, self._meter)] if isinstance(shape, Polynomial) else []
        return clipped_part(learner, shape.graph(), self._bound(shape)), sections

    def resume(self, shape: Approximator) -> Physics:
        """Calibrate with a residual that is already trained, and return those physics."""
        if self._torque:
            self._calibrate_with(shape)
        return self._physics

    def take(self, graph: bytes) -> tuple[Part, list[Section]]:
        """Take a user's graph as it is."""
        batch = Batch(read_graph(graph))

        def outputs(rows: Array) -> Array:
            return batch(rows)[0]

        bound = self._bound(outputs)
        if self._torque:
            self._calibrate_with(outputs)
        return clipped_part("onnx", graph, bound), []

    def judged(self) -> Physics:
        """Return the physics that go with the residual, with doubts that allow for it."""
        physics = self._physics
        if not self._torque:
            return physics
        doubts = {
            name: min(
                _SHARE_OF_SHIFT * abs(each.value - self.alone.estimates[name].value),
                _SHARE_OF_VALUE * each.value,
            )
            for name, each in physics.estimates.items()
        }
        return cross_check(self._vehicle, self._acted, physics).widened(doubts)

    def _values(self, stretch: Segment) -> Array:
        return self._vehicle.system.values({**self._physics.guesses, **_radius(stretch)})

    def _wanted(self, index: int) -> Array:
        stretch, added = self._few[index], self._added[index]
        wanted: Array = added.mean(axis=0) + self._meter.missed(
            stretch, added, self._values(stretch)
        )
        return wanted

    def _outputs(self, residual: Callable[[Array], Array]) -> Array:
        outputs = residual(self._features.reshape(-1, self._features.shape[-1]))
        if not np.isfinite(outputs).all():
            raise DivergedError
        return outputs

    def _calibrate_with(self, residual: Callable[[Array], Array]) -> None:
        self._added = self._outputs(residual).reshape(self._added.shape)
        self._acted = [
            self._meter.corrected(stretch, added, self._values(stretch))
            for stretch, added in zip(self._few, self._added, strict=True)
        ]
        self._physics = calibrate(self._vehicle, self._acted)

    def _bound(self, residual: Callable[[Array], Array]) -> Array:
        largest: Array = np.abs(self._outputs(residual)).max(axis=0)
        return _HEADROOM * largest + _LEAST_BOUND * self._meter.scale


def _straddling(pieces: Sequence[list[Segment]]) -> list[list[Segment]]:
    """Return the second half of each piece with the first half of the next, where they join."""
    return [
        [*one[len(one) // 2 :], *other[: len(one) // 2]]
        for one, other in pairwise(pieces)
        if other[0].follows
        and math.isclose(one[-1].time, other[0].time - other[0].duration, rel_tol=0, abs_tol=1e-3)
    ]


def _radius(stretch: Segment) -> dict[str, float]:
    return {"wheel_radius": stretch.radius}


def _obstacle(base: Base, stretches: Sequence[Segment], usable: int) -> Lesson | None:
    """Return why no residual can be trained, if so."""
    needed = "the wheels' torques" if base.takes_torque else "the velocity commands"
    if stretches and not any(np.nan_to_num(each.inputs).any() for each in stretches):
        fix = "the joints' effort, or command.topic" if base.takes_torque else "command.topic"
        return Lesson.refused(
            "no_torque" if base.takes_torque else "no_commands",
            f"A residual needs {needed}, and there are none, so it was not fitted. Record {fix}.",
        )
    if usable < _LEAST_SECONDS:
        return Lesson.refused(
            "too_little_data",
            f"A residual needs {_LEAST_SECONDS} s of driving with {needed}, grip and an IMU, and "
            f"there are {usable} s, so it was not fitted. Record a minute or more at many speeds.",
        )
    return None


def _wins(errors: Sequence[PredictionError], rival: Sequence[PredictionError]) -> bool:
    """Say whether it is clearly better overall, and better in most seconds."""
    ours, theirs = (np.array(list(map(distance, each))) for each in (errors, rival))
    clearly = np.linalg.norm(ours) < (1 - _LEAST_GAIN) * np.linalg.norm(theirs)
    return bool(clearly and np.mean(ours < theirs) > 0.5)


def _score(errors: Sequence[PredictionError]) -> dict[str, float] | None:
    """Return the RMS error of predictions."""
    position, heading = np.sqrt(np.mean([(e.position**2, e.heading**2) for e in errors], axis=0))
    if not math.isfinite(position + heading):
        return None
    return {"position": position, "heading": heading, "count": len(errors)}


def _score_section(scores: dict[str, dict[str, float]], horizon: int) -> Section:
    labels = {"physics": "Physics alone", "untuned": "Untuned", "residual": "With the residual"}
    rows = [
        [labels[name], f"{100 * each['position']:.2f} cm", f"{math.degrees(each['heading']):.2f}°"]
        for name, each in scores.items()
    ]
    return Section(
        f"Held-out error {horizon} s ahead",
        "Root mean square, predicted from the commands alone.",
        table=[["Model", "Position", "Heading"], *rows],
    )
