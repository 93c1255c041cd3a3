"""How uncertain a fitted parameter is, and whether it counts as identified."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate import tuning
from ferro_learn_ros.core.messages import Array, Estimate
from ferro_learn_ros.model.system import Parameter


def estimate_of(parameter: Parameter, value: float, std: float) -> Estimate:
    """Judge a fitted value. `std` is marginal, so it is large if another could stand in for it.

    It is identified when that is well below its prior's, and no bound holds it.
    """
    identified = std < tuning.IDENTIFIED_SHARE * parameter.std
    identified &= parameter.lower + _slack(parameter) < value < parameter.upper - _slack(parameter)
    total = math.hypot(std, parameter.accuracy * max(abs(value), parameter.std / 2))
    return Estimate(value, total, parameter.unit, bool(identified))


def is_usable(parameter: Parameter, estimate: Estimate) -> bool:
    """Say whether a model should take an estimate in place of the nominal value.

    It should if that is identified, or surely at a lower bound which the prior finds likely: a
    base without any delay has none, although the fit cannot tell that from a wrong model.
    """
    at_bound = estimate.value <= parameter.lower + _slack(parameter)
    likely = parameter.value - parameter.lower < parameter.std
    narrow = estimate.std < tuning.IDENTIFIED_SHARE * parameter.std
    return estimate.identified or (at_bound and likely and narrow)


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
        pulls = np.einsum("kab,ka->kb", axes, np.add.reduceat(gradients, starts) @ root)
        pulls /= np.sqrt(np.maximum(1 - leverages, 1e-9))
        found.append(np.sum((np.einsum("kab,kb->ka", axes, pulls) @ root.T) ** 2, axis=0))
    return np.asarray(from_prior + np.max(found, axis=0))


def _slack(parameter: Parameter) -> float:
    """Return the distance within which rounding may leave a value from its bound."""
    return 1e-6 * parameter.std
