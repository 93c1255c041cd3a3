"""Compares two versions of the model, by predicting the same unseen driving with both."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from ferro_learn_ros.calibrate.prediction_error import Forecast, distance, model_vector
from ferro_learn_ros.calibrate.residual_targets import residual_meter
from ferro_learn_ros.calibrate.samples import Segment, Segmenter
from ferro_learn_ros.core.messages import Array, Calibration, PredictionError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.adapter import Adapter
from ferro_learn_ros.runtime.terrain_features import with_spectra
from ferro_learn_ros.solve.comparison import Comparison, compare
from ferro_learn_ros.store.folder import load_robot_model
from ferro_learn_ros.store.versions import with_version

LEAST_SHADOW, MOST_SHADOW, PROBATION = 20, 60, 600
"""Seconds of driving: before a version is taken, before a close comparison is decided, and for
which it is watched once it runs. Later than that, it is the robot that has changed."""

_WINDOW = 30
"""The latest seconds by which a running version is scored."""
_AS_GOOD, _CLEARLY = 0.05, 0.25
"""Shares of the error. The gap between them keeps a close comparison from going back and forth."""
_SURE, _VERY_SURE = 2.0, 3.0
"""Standard errors. The second is for the watch, which looks hundreds of times."""
_NOISE, _DIVERGED = 0.002, 1e3
"""m: what the estimated motion itself is off by, and what a prediction that is NaN counts as."""
_LOAD_AND_GROUND = ("mass", "yaw_inertia", "mass_height", "friction", "slope")
"""These change from one minute to the next, through no fault of a version."""
_HELD_BY_THE_BASE = "command_gain"
"""So does all of a velocity base's response but this: its wheel loops hold a speed under load."""
_AS_FITTED, _AS_LOADED = range(2)


class ShadowModel:
    """A version with an adapter of its own, so that it is calibrated by the time it drives."""

    def __init__(self, settings: Settings, version: str) -> None:
        self.version, self.settings = version, with_version(settings, version)
        model = load_robot_model(self.settings)
        self.base, self.reads_spectra = model.base, model.auxiliary.reads_spectra
        self._adapter = Adapter(self.settings, model)
        response = {each.name for each in self.base.response} - {_HELD_BY_THE_BASE}
        self._passing = {*_LOAD_AND_GROUND, *response}
        self.found = Calibration(0.0, {}, version=version)

    def __str__(self) -> str:
        return name_of(self.version)

    def reconfigure(self, settings: Settings) -> None:
        """Take new values of the live settings."""
        self.settings = self.settings.model_copy(update={"adapt": settings.adapt})
        self._adapter.reconfigure(self.settings)

    def update(self, rows: Array, *, has_spectra: bool) -> None:
        """Adapt. `has_spectra` says whether the rows end in spectra."""
        found = self._adapter.update(with_spectra(rows, had=has_spectra, wanted=self.reads_spectra))
        self.found = replace(found, version=self.version)

    @property
    def conditions(self) -> dict[str, float]:
        """What it has identified of the load and the ground, if the controller would use that."""
        known = self.found.parameters if self.settings.adapt.enabled else {}
        return {n: e.value for n, e in known.items() if n in self._passing and e.identified}


class ShadowComparison:
    """Scores each twice: as it was fitted, and with the load and the ground as they are now.

    The first is what `evaluate` scores. A payload can dominate it, or favour the wrong version, and
    the second allows for that. It is blind to a wrong mass, which the first is not.
    """

    def __init__(self, old: ShadowModel, new: ShadowModel) -> None:
        self.old, self.new = old, new
        self.seconds = 0
        """Of driving that both have predicted."""
        self._segmenter = Segmenter(len(old.base.system.states))
        self._predictors = _Predictor(old, new), _Predictor(new, old)
        self._errors: deque[Array] = deque(maxlen=MOST_SHADOW)
        """For each second: the old one's two errors, and the new one's."""

    def add(self, rows: Array) -> None:
        """Take samples without spectra."""
        for piece in filter(None, map(self._segmenter.add, rows)):
            errors = [each.add(piece) for each in self._predictors]
            if all(errors):
                metres = np.nan_to_num(errors, nan=_DIVERGED, posinf=_DIVERGED)
                self._errors.append(np.hypot(metres, _NOISE))
                self.seconds += 1

    def passed(self) -> bool | None:
        """Say whether the new version, in shadow, is no worse. None while it is too early."""
        if self.seconds < LEAST_SHADOW:
            return None
        fitted, loaded = (self._compared(view, _AS_GOOD) for view in (_AS_FITTED, _AS_LOADED))
        if not (fitted.surely_worse(0) or loaded.surely_worse(0)) or loaded.surely_better(_SURE):
            return True
        worse = fitted.surely_worse(_SURE) or loaded.surely_worse(_SURE)
        return False if worse or self.seconds >= MOST_SHADOW else None

    def failed(self) -> bool:
        """Say whether the new version, now that it drives, is clearly worse as loaded."""
        if self.seconds < LEAST_SHADOW:
            return False
        return self._compared(_AS_LOADED, _CLEARLY, _WINDOW).surely_worse(_VERY_SURE)

    def summary(self, *, watching: bool = False) -> str:
        """Return the scores in words."""
        errors = np.array(self._errors)[-_WINDOW if watching else 0 :]
        old, new = 1e3 * np.exp(np.log(errors).mean(axis=0))
        return (
            f"over {len(errors)} s of driving it was {new[_AS_FITTED]:.1f} mm off as fitted and "
            f"{new[_AS_LOADED]:.1f} as loaded, against {old[_AS_FITTED]:.1f} and "
            f"{old[_AS_LOADED]:.1f} for {self.old}"
        )

    def _compared(self, view: int, margin: float, seconds: int = MOST_SHADOW) -> Comparison:
        old, new = np.array(self._errors)[-seconds:, :, view].T
        return compare((new, old), margin)


class _Predictor:
    """Predicts from the commands, as `evaluate` does."""

    def __init__(self, model: ShadowModel, other: ShadowModel) -> None:
        self._model, self._other, self._base = model, other, model.base
        self._meter = residual_meter(self._base)
        self._forecasts = Forecast(self._base), Forecast(self._base)

    def add(self, piece: Segment) -> list[float]:
        """Return the two errors of the second that this piece ends; or none."""
        base, fitted = self._base, {"wheel_radius": piece.radius}
        loaded = fitted | self._other.conditions | self._model.conditions
        acting = self._meter.acting(piece, base.system.values(fitted))
        errors: list[PredictionError | None] = [
            forecast.add(acting, model_vector(base, base.system.values(values)))
            for forecast, values in zip(self._forecasts, (fitted, loaded), strict=True)
        ]
        return [distance(error) for error in errors if error]


def name_of(version: str) -> str:
    """Return how a message names a version."""
    return f"version {version}" if version else "the robot file's model"
