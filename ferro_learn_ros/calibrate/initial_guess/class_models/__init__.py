"""The pretrained class models: for each class of machine, a network that corrects a first fit.

A network sees one parameter at a time, and only ratios: how its value moves with the windows'
width, how sure it is, and where it lies in its bounds. So it serves any size, rate and number of
joints. From simulated machines it has learned which values are likely, and how noise biases them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ferro_learn_ros.calibrate.initial_guess.inverse_dynamics_fit import (
    InverseDynamics,
    InverseDynamicsFit,
)
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.model.network import Network, forward

FOLDER = Path(__file__).parent
_LINKS = (".*_mass", ".*_com_[xyz]", ".*_spread_[xyz]", ".*_shear_[xyz]{2}", ".*_armature")
_JOINTS = (".*_friction", ".*_damping")
KINDS: Mapping[str, Sequence[str]] = {
    "wheeled": ("mass", "yaw_inertia"),
    "manipulator": (*_LINKS, *_JOINTS),
    "quadruped": ("mass", "com_[xyz]", "spread_x", "spread_y", "spread_z", "shear_[xyz]{2}"),
    "excavator": (".*_mass", *_JOINTS, "cutting_resistance", "depth_resistance"),
    "auv": (
        *(
            f"{kind}_[{axes}]"
            for kind in ("added_mass", "linear_drag", "quadratic_drag")
            for axes in ("u", "vw", "pqr")
        ),
        "net_buoyancy",
        "buoyancy_z",
    ),
    "soft_robot": (r"stiffness_\d", r"damping_\d", "tip_mass"),
}
"""The parameters that each class knows, as patterns. Its network says nothing about any other."""
FARTHEST = 4.0
"""Standard deviations of the inverse dynamics fit. No network moves a value further."""
_VARIANTS = ((0.25, 1.0), (0.5, 1.0), (2.0, 1.0), (1.0, 0.05))
"""Other fits that a network sees: the share of the width, and the weight of the prior stds."""
_TRUST = 9.0
"""The weight of a network's reading against the fit's, for a value that stands alone."""


class ClassModelInput:
    """The features of a fit for a class's network. Vectors are in units of the prior stds."""

    def __init__(self, name: str, dynamics: InverseDynamics, found: InverseDynamicsFit) -> None:
        self._dynamics, self._found, self._normal = dynamics, found, found.normal(found.width)
        self.std = np.sqrt(self._normal.covariance().diagonal())
        self._kinds = np.array(
            [
                [bool(re.fullmatch(k, each.name)) for k in KINDS[name]]
                for each in dynamics.parameters
            ]
        )
        self.known = self._kinds.any(axis=1)

    def features(self) -> Array:
        """Return a row for each parameter."""
        dynamics, found, std = self._dynamics, self._found, self.std
        place, shifts, ratios = found.place, [], []
        for share, prior in _VARIANTS:
            normal = self._normal if share == 1 else found.normal(share * found.width)
            covariance = normal.covariance(prior)
            shifts.append(-covariance @ (normal.gradient + prior * place))
            ratios.append(np.sqrt(covariance.diagonal()) / std)
        # Parameters of one kind tend to be off together, as under a wrong torque constant.
        same_kind = self._kinds @ self._kinds.T * (1 - np.eye(len(std))) / (std**2 + 0.01)
        shifts += [same_kind @ place / (same_kind.sum(axis=1) + 1) - place, place]
        shifts += [place - dynamics.lower, dynamics.upper - place]
        ratios += [std, std * np.sqrt(self._normal.information.diagonal() + 1)]
        ratios += [np.full(len(std), each) for each in (found.width, len(found.rows))]
        ratios.append((place - dynamics.lower + std) / (dynamics.upper - dynamics.lower))
        columns = [*np.arcsinh(shifts / std), *np.log(ratios), np.arcsinh(10 * place)]
        return np.column_stack([*columns, self._kinds])

    def corrected(self, network: Network) -> Array:
        """Return the values, moved by the network's reading as far as the log allows.

        A combination that the log pins down stays. So does one that it does not show at all: a
        fit could never undo that move, and a machine unlike the trained ones would suffer by it.
        """
        reading = np.clip(forward(np, network.layers, self.features())[:, 0], -FARTHEST, FARTHEST)
        trust, information = _TRUST * self.known / self.std**2, self._normal.information
        move = np.linalg.solve(information + np.diag(1 + trust), trust * reading * self.std)
        shown = self._normal.covariance() @ information @ move
        return self._dynamics.values(self._found.place + shown)


@cache
def network_of(name: str) -> Network:
    """Return a class's network: from `ClassModelInput.features` to moves in standard deviations."""
    from ferro_learn_ros.model.onnx_network import from_onnx  # The control node does without it.

    return from_onnx((FOLDER / f"{name}.onnx").read_bytes())
