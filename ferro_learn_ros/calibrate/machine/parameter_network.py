"""A pretrained network that reads a machine's parameters off one window of its log."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferro_learn_ros.calibrate.machine.signal_ranges import Envelope, wrapping
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.model.onnx_network import Session, from_onnx

BINS = 32
"""Into which a window is averaged."""
_RIDGE = 1e-3
_WIDE = 4.0
"""Positive bounds that differ by this factor are spanned in ratios."""


@dataclass(frozen=True)
class Pretrained:
    """A network, and the conditions that it was trained for."""

    onnx: bytes
    """From `Features` to each parameter's `Span.share`."""
    envelope: Envelope
    errors: Array
    """RMS, in those shares, on simulated windows that it was not trained on."""


class Span:
    """Maps each parameter's bounds to 0 and 1."""

    def __init__(self, machine: Machine) -> None:
        bounds = np.array([(each.lower, each.upper) for each in machine.system.parameters]).T
        self._ratios = (bounds[0] > 0) & (bounds[1] > _WIDE * bounds[0])
        self._lower, self._upper = self._warped(bounds)

    def share(self, values: Array) -> Array:
        return np.asarray((self._warped(values) - self._lower) / (self._upper - self._lower))

    def values(self, shares: Array) -> Array:
        warped = self._lower + shares * (self._upper - self._lower)
        return np.asarray(np.where(self._ratios, np.exp(warped * self._ratios), warped))

    def _warped(self, values: Array) -> Array:
        return np.where(self._ratios, np.log(np.where(self._ratios, values, 1.0)), values)


class Features:
    """A window's outline, and the linear model that best continues it.

    That model's coefficients depend on the parameters far more than on how the machine was driven,
    which a small network would take minutes to find out.
    """

    def __init__(self, machine: Machine, envelope: Envelope) -> None:
        self.made = np.flatnonzero(np.isfinite(envelope.noise))
        """The measurements that are read."""
        self.angles = np.isin(self.made, wrapping(machine))
        self._centre = np.append(envelope.measured.centre[self.made], envelope.inputs.centre)
        self._spread = np.append(envelope.measured.spread[self.made], envelope.inputs.spread)

    def __call__(self, bins: Array) -> Array:
        """`bins` is (windows, BINS, the measurements that are read and then the inputs)."""
        count, offsets = len(self.made), bins - self._centre
        turns = np.round(offsets[:, :1, :count] / (2 * np.pi)) * self.angles
        offsets[:, :, :count] -= 2 * np.pi * turns
        scaled = offsets / self._spread
        outline = scaled.reshape(len(bins), 4, BINS // 4, -1).mean(axis=2)
        changes = np.diff(scaled[:, :, :count], axis=1)
        causes = np.concatenate([scaled[:, 1:-1], changes[:, :-1]], axis=2)
        causes -= causes.mean(axis=1, keepdims=True)
        across = causes.transpose(0, 2, 1)
        gram = across @ causes + _RIDGE * BINS * np.eye(causes.shape[2])
        model = np.linalg.solve(gram, across @ changes[:, 1:])
        sizes = np.log(np.einsum("wii->wi", gram))
        parts = (np.arcsinh(outline), sizes, np.arcsinh(10 * model))
        return np.concatenate([part.reshape(len(bins), -1) for part in parts], axis=1)


class Reader:
    """Runs the network through onnxruntime."""

    def __init__(self, machine: Machine, pretrained: Pretrained) -> None:
        self._session, self._errors = Session(from_onnx(pretrained.onnx)), pretrained.errors
        self._features, self._span = Features(machine, pretrained.envelope), Span(machine)
        self.duration = pretrained.envelope.window * pretrained.envelope.period
        """s of log that it reads."""
        self._grid = self.duration * (np.arange(1 - 4 * BINS, 1) / (4 * BINS))

    def read(self, time: Array, inputs: Array, measured: Array) -> Array | None:
        """Return the parameters that the newest samples suggest, if every sensor has some."""
        columns, grid = [], time[-1] + self._grid
        for index, angle in zip(self._features.made, self._features.angles, strict=True):
            if not (known := np.isfinite(measured[:, index])).any():
                return None
            values = measured[known, index]
            columns.append(np.interp(grid, time[known], np.unwrap(values) if angle else values))
        columns += [np.interp(grid, time, each) for each in inputs.T]
        bins = np.reshape(columns, (-1, BINS, 4)).mean(axis=2).T
        (shares,), _ = self._session(self._features(bins[None]))
        return self._span.values(np.clip(shares, 0.01, 0.99)) if np.isfinite(shares).all() else None

    def distance(self, reading: Array, values: Array) -> float:
        """Return how far apart two sets of parameters are, in units of the network's error."""
        return float(
            np.max(np.abs(self._span.share(reading) - self._span.share(values)) / self._errors)
        )
