"""How uncertain a fitted parameter is, and whether it counts as identified."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.system import Parameter, System

LATENESS = ("command_lag", "command_delay")
"""Their sum is known far better than either."""


def estimate_of(parameter: Parameter, value: float, std: float) -> Estimate:
    """Assess a fitted value. `std` is marginal, so it is large if another could stand in for it.

    It is identified when that is well below its prior's, and no bound holds it.
    """
    total = math.hypot(std, parameter.accuracy * max(abs(value), parameter.std / 2))
    slack = _slack(parameter, total)
    identified = std < tuning.IDENTIFIED_SHARE * parameter.std
    identified &= parameter.lower + slack < value < parameter.upper - slack
    return Estimate(value, total, parameter.unit, bool(identified))


def with_split_error(system: System, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Return a base's lag and delay. Wheel loops are a further lag, which passes for either."""
    found, error = {}, tuning.SPLIT_ACCURACY * sum(estimates[name].value for name in LATENESS)
    for name in LATENESS:
        own, prior = estimates[name], system.parameters[system.index(name)]
        std = math.hypot(own.std, error)
        narrow = std < tuning.IDENTIFIED_SHARE * max(prior.std, own.value)
        inside = own.value > prior.lower + _slack(prior, std)
        found[name] = replace(own, std=std, identified=own.identified and narrow and inside)
    return found


def is_usable(parameter: Parameter, estimate: Estimate) -> bool:
    """Say whether a model should take an estimate in place of the nominal value.

    It should if that is identified, or surely at a lower bound which the prior finds likely: a
    base without any delay has none, although the fit cannot tell that from a wrong model.
    """
    at_bound = estimate.value <= parameter.lower + _slack(parameter, estimate.std)
    likely = parameter.value - parameter.lower < parameter.std
    narrow = estimate.std < tuning.IDENTIFIED_SHARE * parameter.std
    return estimate.identified or (at_bound and likely and narrow)


def usable(system: System, estimates: Mapping[str, Estimate]) -> set[str]:
    """Return the estimates that a model should take.

    A lag and a delay are taken together, even if neither is identified, once the data's noise no
    longer decides their split. One taken alone would spoil their sum.
    """
    priors = {name: system.parameters[system.index(name)] for name in estimates}
    found = {name for name, each in estimates.items() if is_usable(priors[name], each)}
    if not all(name in estimates for name in LATENESS):
        return found
    split = tuning.SPLIT_ACCURACY * sum(estimates[name].value for name in LATENESS)
    noises = []
    for name in LATENESS:
        each, prior = estimates[name], priors[name]
        variance = each.std**2 - split**2 - (prior.accuracy * each.value) ** 2
        noises.append(variance / (tuning.IDENTIFIED_SHARE * prior.std) ** 2)
    return found.union(LATENESS) if min(noises) < 1 and max(noises) < 4 else found - {*LATENESS}


def variances(
    information: Array, gradients: Array, prior: Array, free: NDArray[np.bool_], least: float = 1.0
) -> Array:
    """Return each unknown's variance, from how the estimate varies between parts of the data.

    `information` and `gradients` are the normal equations at the solution, for consecutive parts of
    the data, and `prior` is the prior's information. Counting samples takes their errors for
    independent. A model that does not fit makes errors that last, and these pull the estimate
    differently in each block. This is the cluster-robust covariance with the leverage correction
    of Bell and McCaffrey (2002), for short blocks and for long ones. The largest variance counts,
    and is at least the share `least` of what independent errors would give.
    Unknowns that are not `free` are held at a bound, in every block alike.
    """
    total = prior + information.sum(axis=0)
    covariance = np.linalg.inv(total)
    from_prior = np.einsum("ab,bc,ca->a", covariance, prior, covariance)
    found = [least * (covariance.diagonal() - from_prior)]
    root = np.eye(len(free))[:, free] @ np.linalg.cholesky(np.linalg.inv(total[free][:, free]))
    for count in tuning.BLOCKS:
        starts = np.unique(np.arange(count) * len(information) // count)
        leverages, axes = np.linalg.eigh(root.T @ np.add.reduceat(information, starts) @ root)
        scores = np.einsum("kab,ka->kb", axes, np.add.reduceat(gradients, starts) @ root)
        scores /= np.sqrt(np.maximum(1 - leverages, 1e-9))
        found.append(np.sum((np.einsum("kab,kb->ka", axes, scores) @ root.T) ** 2, axis=0))
    return np.asarray(from_prior + np.max(found, axis=0))


def _slack(parameter: Parameter, std: float) -> float:
    """Return the distance from a bound within which a value counts as at it."""
    return 1e-6 * parameter.std + std / 4
