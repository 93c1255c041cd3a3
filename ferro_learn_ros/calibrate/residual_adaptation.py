"""Adapts a residual's last layer online, and uses the residual only while it predicts better."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.residual import Residual
from ferro_learn_ros.solve.comparison import compare


class LastLayer:
    """Ridge regression on the window, towards the trained weights.

    Each fit starts from those afresh, so nothing accumulates and nothing outlives the window.
    """

    def __init__(self, residual: Residual, scale: Array) -> None:
        """`scale` is the output that makes 1 m/s²."""
        self._trained, self._scale = residual.last_layer, scale
        self._window: deque[tuple[float, Array, Array]] = deque()
        self.weights = self._trained

    def add(self, time: float, hidden: Array, missed: Array, window: float) -> None:
        """Take a segment's hidden features, and what the trained residual missed there."""
        miss = np.clip(missed / self._scale, -tuning.LARGEST_MISS, tuning.LARGEST_MISS)
        self._window.append((time, np.append(hidden.mean(axis=0), 1.0), miss))
        while not 0 <= time - self._window[0][0] <= window:
            self._window.popleft()
        rows = np.array([row for _, row, _ in self._window])
        misses = np.array([miss for _, _, miss in self._window])
        if not (np.isfinite(rows).all() and np.isfinite(misses).all()):
            self._window.clear()
            self.weights = self._trained
            return
        change = np.linalg.solve(
            rows.T @ rows + tuning.LAST_LAYER_RIDGE * np.eye(rows.shape[1]), rows.T @ misses
        )
        change /= np.maximum(np.abs(change).sum(axis=0) / tuning.LARGEST_CHANGE, 1.0)
        self.weights = self._trained + (change * self._scale).ravel()


class ModelSelector:
    """Decides, second by second, whether the residual predicts better than the physics alone."""

    def __init__(self) -> None:
        self.trusted = True
        """At first it is, because it won on held-out data."""
        self._with = self._without = 0.0

    def add(self, with_residual: float, without: float) -> None:
        """Take the two errors of one prediction."""
        if not np.isfinite(without):
            return
        if not np.isfinite(with_residual):
            self.trusted = False
            return
        self._with = tuning.SCORE_MEMORY * self._with + with_residual**2
        self._without = tuning.SCORE_MEMORY * self._without + without**2
        errors = math.sqrt(self._with), math.sqrt(self._without)
        if compare(errors[::-1] if self.trusted else errors, tuning.SWITCH_MARGIN).better:
            self.trusted = not self.trusted
