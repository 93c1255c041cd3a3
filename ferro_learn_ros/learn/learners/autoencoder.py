"""Learns the vibration of the logs' driving, so that the loop can tell when it is elsewhere."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.charts import Chart, Section, Series
from ferro_learn_ros.estimate.terrain.classifier import Autoencoder
from ferro_learn_ros.estimate.terrain.vibration_spectrum import LEVELS
from ferro_learn_ros.learn.learner import Learner
from ferro_learn_ros.learn.result import Outcome
from ferro_learn_ros.learn.robot.replayed_logs import ReplayedLogs
from ferro_learn_ros.learn.training.adam import adam
from ferro_learn_ros.learn.validation import held_out
from ferro_learn_ros.model.approximators import Scales
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels

_HIDDEN, _DECAY = (16, 4, 16), 3e-4
"""Four numbers hold the motion and how much it shakes, and not what sets other ground apart."""
_LEAST_SPECTRA = 120
"""At least 12 s of driving. Fewer leave too few held out to set a limit by."""
_BLOCK = 15
"""Spectra that are held out at a time: several windows."""
_USUAL, _MARGIN = 0.95, 1.15
"""The limit is this far above this quantile of the held-out errors. Brief misses do no harm."""
_LEAST_NOISE = 0.05
"""Share of a level's spread. No level is trusted to be rebuilt more exactly."""
_LEAST_SPREAD = 0.05
"""m/s, rad/s or a logarithm. Less is no difference, even if the logs held a level constant."""


class AutoencoderLearner(Learner):
    """Train on most spectra, and set the limit of what is familiar on the rest."""

    reads_spectra = True

    def fit_robot(self, logs: ReplayedLogs) -> Outcome:
        levels = np.vstack([each.rows[:, LEVELS] for each in logs.spectra])
        if len(levels) < _LEAST_SPECTRA:
            return logs.refusal(
                "too_little_data",
                "There is too little driving with an IMU, so no autoencoder was trained. Record a "
                "minute or more, at every speed and on every floor that is to be familiar.",
            )
        held = held_out(len(levels), _BLOCK)
        centre, spread = levels.mean(axis=0), np.maximum(levels.std(axis=0), _LEAST_SPREAD)
        start = Network.start(Scales(centre, spread, spread), _HIDDEN, logs.seed)
        seen, rng = levels[~held], np.random.default_rng(logs.seed)
        trained = adam(start, seen, seen - centre, rng, decay=_DECAY)
        trained = replace(
            trained, arrays=(*trained.arrays[:-1], trained.arrays[-1] + centre / spread)
        )
        rebuilt = trained(levels)
        noise = np.sqrt(
            np.mean((rebuilt - levels)[held] ** 2, axis=0) + (_LEAST_NOISE * spread) ** 2
        )
        coder = Autoencoder(trained.folded(), noise, limit=np.inf)
        errors = coder.errors(levels, rebuilt)
        coder = replace(coder, limit=_MARGIN * float(np.quantile(errors[held], _USUAL)))

        order = np.arange(len(levels), dtype=float)
        series = [
            Series("Held out", order[held], errors[held], "dots"),
            Series("Limit", order[[0, -1]], np.full(2, coder.limit), "dashes"),
        ]
        section = Section(
            "What is familiar",
            "Half a second above the limit counts as unfamiliar, and fades the residual out.",
            [Chart("Reconstruction error", "Spectrum, in the order of the logs", series)],
        )
        score = {"error": float(np.median(errors[held])), "limit": coder.limit, "count": held.sum()}
        return logs.outcome(
            AuxiliaryModels(autoencoder=coder).parts(), {"autoencoder": score}, [section]
        )


LEARNER = AutoencoderLearner
