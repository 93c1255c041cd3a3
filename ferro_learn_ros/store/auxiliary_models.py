"""What a robot's bundle can hold beside its dynamics: each learner's slot, written and read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from ferro_learn_ros.calibrate.weighting import TRAITS
from ferro_learn_ros.control.pid import Gains
from ferro_learn_ros.control.policy import GoalPolicy, Pace
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.estimate.terrain import vibration_spectrum
from ferro_learn_ros.estimate.terrain.classifier import REMEMBERED, Autoencoder, Terrains
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store.bundle import Record


@dataclass(frozen=True)
class AuxiliaryModels:
    """The slots `terrain`, `autoencoder`, `calibrator`, `pid` and `goal_policy`."""

    terrains: Terrains | None = None
    autoencoder: Autoencoder | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    """By calibrator."""
    gains: Gains | None = None
    policy: GoalPolicy | None = None

    @property
    def reads_spectra(self) -> bool:
        """Whether any of them reads spectra, which then end each row of samples."""
        return bool(self.terrains or self.autoencoder)

    def parts(self) -> dict[str, Part]:
        """Return the slots that are filled."""
        filled: dict[str, tuple[Record, Network | None]] = {}
        if terrains := self.terrains:
            filled["terrain"] = _Terrains(found=terrains.found), terrains.network
        if coder := self.autoencoder:
            filled["autoencoder"] = (
                _Coder(noise=list(coder.noise), limit=coder.limit),
                coder.network,
            )
        if self.weights:
            weights = {name: list(each) for name, each in self.weights.items()}
            filled["calibrator"] = _Weights.model_validate({"weights": weights}), None
        if self.gains:
            filled["pid"] = _Gains(gains=self.gains), None
        if policy := self.policy:
            filled["goal_policy"] = _Policy(pace=policy.pace, fitted=policy.fitted), policy.network
        return {
            slot: Part(slot, record.model_dump(mode="json"), network_graph(network))
            for slot, (record, network) in filled.items()
        }

    @classmethod
    def of(cls, parts: Mapping[str, Part]) -> AuxiliaryModels:
        """Read the slots. One that cannot be used is a ValueError."""
        terrains = coder = gains = policy = None
        weights: dict[str, Array] = {}
        if part := parts.get("terrain"):
            found = _Terrains.model_validate(part.settings).found
            for name, estimates in found.items():
                if not set(estimates) <= set(REMEMBERED) or not name.isprintable():
                    raise ValueError(f"the terrain {name!r} is not as a fit leaves it")
            terrains = Terrains(read_network(part, (vibration_spectrum.WIDTH, len(found))), found)
        if part := parts.get("autoencoder"):
            read = _Coder.model_validate(part.settings)
            if len(read.noise) != vibration_spectrum.LEVELS.stop:
                raise ValueError(
                    f"the autoencoder must have {vibration_spectrum.LEVELS.stop} levels"
                )
            network = read_network(part, (len(read.noise), len(read.noise)))
            coder = Autoencoder(network, np.array(read.noise), read.limit)
        if part := parts.get("calibrator"):
            lists = _Weights.model_validate(part.settings).weights
            weights = {name: np.array(each) for name, each in lists.items()}
            if any(len(each) != len(TRAITS) + 1 for each in weights.values()):
                raise ValueError(f"a calibrator must have {len(TRAITS) + 1} weights")
        if part := parts.get("pid"):
            gains = _Gains.model_validate(part.settings).gains
            if min(asdict(gains).values()) <= 0:
                raise ValueError("the fallback's gains must be above zero")
        if part := parts.get("goal_policy"):
            notes = _Policy.model_validate(part.settings)
            policy = GoalPolicy(read_network(part), notes.pace, notes.fitted)
        return cls(terrains, coder, weights, gains, policy)


class _Terrains(Record):
    found: Mapping[str, Mapping[str, Estimate]]


class _Coder(Record):
    noise: list[PositiveFloat]
    limit: PositiveFloat


class _Weights(Record):
    weights: Mapping[Literal["kinematics", "dynamics"], list[float]]


class _Policy(Record):
    pace: Pace
    fitted: Mapping[str, float]


class _Gains(Record):
    gains: Gains


def network_graph(network: Network | None) -> dict[str, bytes]:
    """Return a part's graphs."""
    if network is None:
        return {}
    # Imported late, here and below: a robot without a network should not pay for onnx.
    from ferro_learn_ros.model.onnx_network import to_onnx

    return {"network": to_onnx(network)}


def read_network(part: Part, ends: tuple[int, int] | None = None) -> Network:
    """Return a part's tanh network, which must have these numbers of inputs and outputs."""
    from ferro_learn_ros.model.onnx_network import from_onnx

    if "network" not in part.graphs:
        raise ValueError(f"the part of {part.learner} has no network")
    network = from_onnx(part.graphs["network"])
    if ends and (len(network.layers[0][0]), len(network.bound)) != ends:
        raise ValueError(f"{part.learner} must have {ends[0]} inputs and {ends[1]} outputs")
    return network
