"""Samples a model's parameters from their posterior distribution."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.robot import RobotBundle


def posterior_sample(bundle: RobotBundle | MachineBundle, seed: int) -> RobotBundle | MachineBundle:
    """Return the model with parameters sampled from their uncertainty, and cut to their bounds."""
    fitted = bundle.manifest.parameters
    known = bundle.manifest.guesses if isinstance(bundle, RobotBundle) else fitted
    free = [each for each in bundle.system.parameters if each.name in known and each.name in fitted]
    if not free:
        return bundle
    covariance = np.diag([fitted[each.name].std ** 2 for each in free])
    if isinstance(bundle, MachineBundle) and bundle.manifest.covariance:
        covariance = np.array(bundle.manifest.covariance)
    offsets = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(free)), covariance, check_valid="ignore"
    )
    values = {
        each.name: min(max(fitted[each.name].value + float(offset), each.lower), each.upper)
        for each, offset in zip(free, offsets, strict=True)
    }
    if isinstance(bundle, RobotBundle):
        guesses = {**bundle.manifest.guesses, **values}
        return replace(bundle, manifest=bundle.manifest.model_copy(update={"guesses": guesses}))
    changed = {**fitted, **{name: replace(fitted[name], value=v) for name, v in values.items()}}
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"parameters": changed}))
