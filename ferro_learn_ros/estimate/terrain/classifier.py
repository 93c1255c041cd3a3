"""What the spectra say: which terrain this is, and whether the robot has met its like before."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.estimate.terrain.vibration_spectrum import LEVELS
from ferro_learn_ros.model.network import Network

REMEMBERED = ("friction", "wheel_separation", "command_turn_gain")
"""The parameters that belong to the ground. The last is a velocity base's separation."""
FAMILIAR = 0.5
"""The familiarity below which conditions count as unfamiliar."""

_EVIDENCE_TIME = 3.0
"""s of spectra that count as one opinion: they overlap, and a classifier's mistakes persist."""
_TERRAIN_TIME = 150.0
"""s for which a terrain is expected to last."""
_LONGEST_STEP = 0.2
"""s of driving that one spectrum can stand for."""
_RECOGNITION_TIME = 1.0
"""s. What was found this shortly before a change of terrain may belong to the next one."""
_LONGEST_VISIT = 600
"""Estimates that are kept of one stay on a terrain: its last minute of driving."""
_FADING_TIME = 1.0
"""s of strange spectra that take the familiarity from 1 to 0, and of usual ones back."""


@dataclass(frozen=True)
class Terrains:
    """What the learner `terrain` leaves."""

    network: Network
    """From a spectrum to each terrain's log likelihood."""
    found: Mapping[str, Mapping[str, Estimate]]
    """What its logs showed of each terrain, by name and in the network's order."""


@dataclass(frozen=True)
class Autoencoder:
    """What the learner `autoencoder` leaves."""

    network: Network
    """From a spectrum's levels, through a bottleneck, to the same."""
    noise: Array
    """By how much it misses each level in familiar conditions."""
    limit: float
    """The error that familiar conditions hardly ever reach."""

    def errors(self, levels: Array, rebuilt: Array) -> Array:
        """Return each row's reconstruction error, which is near 1 in familiar conditions."""
        errors: Array = np.sqrt(np.mean(((rebuilt - levels) / self.noise) ** 2, axis=-1))
        return errors


class _Reader:
    """Runs a network on each spectrum, through onnxruntime."""

    def __init__(self, network: Network) -> None:
        # Imported late: a robot without a network should not pay for onnx.
        from ferro_learn_ros.model.onnx_network import Session

        self._session, self._time = Session(network), -np.inf

    def _read(self, time: float, row: Array) -> tuple[float, Array]:
        dt, self._time = min(abs(time - self._time), _LONGEST_STEP), time
        return dt, self._session(row[None])[0][0]


class Recogniser(_Reader):
    """A hidden Markov filter: clear spectra change its mind at once, and vague ones add up."""

    def __init__(self, terrains: Terrains) -> None:
        super().__init__(terrains.network)
        self._names = list(terrains.found)
        self._probabilities = np.full(len(self._names), 1 / len(self._names))

    def add(self, time: float, spectrum: Array) -> str:
        """Take the next spectrum, and return the likeliest terrain."""
        dt, scores = self._read(time, spectrum)
        if np.isfinite(scores).all():
            probabilities = self._probabilities + dt / _TERRAIN_TIME * (
                1 / len(scores) - self._probabilities
            )
            probabilities *= np.exp((scores - scores.max()) * dt / _EVIDENCE_TIME)
            self._probabilities = probabilities / probabilities.sum()
        return self._names[int(self._probabilities.argmax())]


class Familiarity(_Reader):
    """Falls from 1 towards 0 while the autoencoder cannot rebuild the spectra."""

    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__(autoencoder.network)
        self._autoencoder = autoencoder
        self.value = 1.0

    def add(self, time: float, spectrum: Array) -> float:
        """Take the next spectrum, and return the familiarity."""
        dt, rebuilt = self._read(time, spectrum[LEVELS])
        usual = self._autoencoder.errors(spectrum[LEVELS], rebuilt) < self._autoencoder.limit
        self.value = min(max(self.value + (dt if usual else -dt) / _FADING_TIME, 0.0), 1.0)
        return self.value


class TerrainMemory:
    """What was found on each terrain. It stands in until the wheels show it anew."""

    def __init__(self, terrains: Terrains) -> None:
        self._found = {name: dict(each) for name, each in terrains.found.items()}
        self._visit: deque[tuple[float, dict[str, Estimate]]] = deque(maxlen=_LONGEST_VISIT)
        self._here: dict[str, Estimate] = {}
        self.terrain: str | None = None

    def enter(self, time: float, terrain: str) -> dict[str, float]:
        """Keep what the last terrain showed. Return the values that were identified on this one."""
        sure = [each for then, each in self._visit if abs(time - then) > _RECOGNITION_TIME]
        for name in sure[0] if sure else ():
            # The median, because wheels straddle two grounds at each end of a visit.
            shown = sorted((e[name] for e in sure if e[name].identified), key=lambda e: e.value)
            new = shown[len(shown) // 2] if shown else sure[-1][name]
            self._here[name] = _updated(self._here.get(name, new), new)
        self._visit.clear()
        self.terrain, self._here = terrain, self._found[terrain]
        return {name: each.value for name, each in self._here.items() if each.identified}

    def note(self, time: float, estimates: Mapping[str, Estimate]) -> None:
        """Take estimates that rest on the driving since `enter`."""
        self._visit.append((time, {n: estimates[n] for n in REMEMBERED if n in estimates}))

    def recalled(self, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Return what to use on this terrain, for the parameters of which there is a memory."""
        return {n: _updated(old, estimates[n]) for n, old in self._here.items() if n in estimates}


def _updated(old: Estimate, new: Estimate) -> Estimate:
    """Return the better of two. Tyres that deliver more than is remembered refute the memory."""
    if new.identified:
        return new
    if old.identified and (new.at_least or 0.0) <= old.value:
        return old
    return replace(new, at_least=max(old.at_least or 0.0, new.at_least or 0.0) or None)
