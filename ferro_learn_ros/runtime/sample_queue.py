"""The rows that wait for adaptation."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np

from ferro_learn_ros.calibrate.samples import Sample
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.runtime.input_validation import CheckedReading
from ferro_learn_ros.runtime.terrain_features import TerrainFeatures, with_spectra

_MOST_ROWS = 2000
"""Twenty seconds at 100 Hz. If nobody drains them, the oldest go."""


class SampleQueue:
    """All its rows end in a spectrum if the running version reads those, and else none does."""

    def __init__(self, radius: float, *, spectra: bool) -> None:
        self._radius, self._features = radius, TerrainFeatures(radius) if spectra else None
        self._rows: deque[Array] = deque(maxlen=_MOST_ROWS)

    @property
    def has_spectra(self) -> bool:
        """Whether they do."""
        return self._features is not None

    def want_spectra(self, wanted: bool) -> None:
        """Begin or cease to add spectra, also to the rows that wait."""
        if wanted != self.has_spectra:
            self._rows.extend(with_spectra(self.drain(), had=self.has_spectra, wanted=wanted))
            self._features = TerrainFeatures(self._radius) if wanted else None

    def add(self, readings: Iterable[CheckedReading], sample: Sample | None) -> None:
        """Take a tick's readings, and the sample that they gave."""
        if self._features:
            self._features.add(readings)
        if sample is not None:
            row = sample.row()
            self._rows.append(np.append(row, self._features.take()) if self._features else row)

    def drain(self) -> Array:
        """Return the rows, and forget them."""
        rows = np.array(self._rows) if self._rows else np.zeros((0, 0))
        self._rows.clear()
        return rows
