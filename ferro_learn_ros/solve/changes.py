"""Finds when parameters changed, by the generalised likelihood ratio (Willsky and Jones, 1976).

The data are segments in order of time, each with its normal equations. A candidate is a shape: the
share of the change that holds in each segment. For each candidate the change is fitted, and its
gain is the fall in χ², which is twice the logarithm of the likelihood ratio.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.solve.losses import Loss


@dataclass(frozen=True)
class Changes:
    """The best change of each candidate."""

    sizes: Array
    """(candidates, parameters that may change)."""
    gains: Array
    """The fall in χ², less the prior's cost of the change."""
    information: Array
    """(candidates, parameters, parameters): the inverse covariance of `sizes`."""

    @property
    def best(self) -> int:
        """The likeliest candidate."""
        return int(np.argmax(self.gains))


def steps(count: int) -> Array:
    """Return the shapes of a step at each of `count` segments: row k is 1 from segment k on."""
    return np.triu(np.ones((count, count)))


def normal_equations(errors: Array, jacobians: Array) -> tuple[Array, Array]:
    """Return each segment's JᵀJ and Jᵀ·errors, from (segments, errors[, parameters])."""
    across = jacobians.swapaxes(-1, -2)
    return across @ jacobians, (across @ errors[..., None])[..., 0]


def fit_changes(information: Array, gradients: Array, prior: float = 1.0) -> Changes:
    """Fit candidates whose normal equations are known. `prior` is a change's inverse variance."""
    information = information + prior * np.eye(gradients.shape[-1])
    sizes = -np.linalg.solve(information, gradients[..., None])[..., 0].astype(float)
    return Changes(sizes, -np.sum(sizes * gradients, axis=-1), information)


def scan(
    information: Array,
    gradients: Array,
    shapes: Array,
    changing: ArrayLike | None = None,
    prior: float = 1.0,
) -> Changes:
    """Try each row of `shapes`, with every parameter's constant part fitted anew beside it.

    `information` and `gradients` are each segment's. `changing` selects the parameters that may
    change; the others are nuisances. What a constant or a nuisance explains gains nothing.
    """
    own = np.arange(gradients.shape[1])[slice(None) if changing is None else np.asarray(changing)]
    cross = np.tensordot(shapes, information[:, own], 1)
    whole = information.sum(axis=0) + prior * np.eye(gradients.shape[1])
    scale = np.sqrt(np.maximum(whole.diagonal(), 1e-300))
    inverse = np.linalg.pinv(whole / scale / scale[:, None], 1e-12, hermitian=True)
    explained = cross @ (inverse / scale / scale[:, None])
    alone = np.tensordot(shapes**2, information[:, own][:, :, own], 1)
    # The small excess keeps rounding from giving a gain to a shape that is explained in full.
    left = (1 + 1e-9) * alone - explained @ cross.swapaxes(1, 2)
    return fit_changes(left, shapes @ gradients[:, own] - explained @ gradients.sum(axis=0), prior)


def scan_steps(errors: Array, jacobians: Array, loss: Loss) -> Changes:
    """Try a step at each segment, away from values that older data have settled.

    The Jacobians are by changes in units of their typical size. Their leading axes, if any, hold
    several kinds of change. The gains are measured by a robust loss of each segment's squared
    errors, so that one outlier cannot pass for a step.
    """
    shapes, kinds = steps(len(errors)), jacobians.shape[:-3]
    information, gradients = normal_equations(errors, jacobians)
    summed = shapes @ information.reshape(*kinds, len(errors), -1)
    found = fit_changes(summed.reshape(information.shape), shapes @ gradients)
    moved = found.sizes @ jacobians.reshape(*kinds, errors.size, -1).swapaxes(-1, -2)
    after = errors + moved.reshape(*kinds, -1, *errors.shape)
    before, after = (loss.cost(np.einsum("...r,...r", each, each)) for each in (errors, after))
    gains = np.sum(shapes * (before - after), axis=-1) - np.sum(found.sizes**2, axis=-1)
    return Changes(found.sizes, gains, found.information)
