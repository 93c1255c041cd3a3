"""Kalman filters that differ in their process noise, weighed by how well each predicts.

This is the interacting multiple model filter (Blom and Bar-Shalom, 1988). So there is no process
noise to tune, and no threshold for a jump. All the filters share one linearisation, which makes the
bank little dearer than one extended Kalman filter.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate.machine.hypotheses import Hypotheses
from ferro_learn_ros.core.messages import Array

Innovations = tuple[Array, Array, Array]
"""For each filter: the errors, their covariance with the unknowns, and their own."""

_MEMORY = 200.0
"""Samples in which a disturbance fades, so that the parameters explain whatever they can."""


def _diagonals(matrices: Array) -> Array:
    """Return a view that can be written to."""
    return np.asarray(np.einsum("mii->mi", matrices))


class FilterBank:
    """The unknowns are the state, then the disturbances, then the parameters."""

    def __init__(
        self, states: int, disturbances: int, guess: Array, prior: Array, scale: Array
    ) -> None:
        """`prior` is each guess's standard deviation, and `scale` the unit of its changes."""
        self._states, self._moving = states, states + disturbances
        self._hypotheses = Hypotheses(scale)
        self._weights = self._hypotheses.first
        self.mean = np.append(np.zeros(self._moving), guess)
        self._offsets = np.zeros((len(self._weights), len(self.mean)))
        """Each filter's mean, less that of all."""
        variances = np.append(np.zeros(self._moving), prior**2)
        self._moments = np.tile(np.diag(variances), (len(self._weights), 1, 1))
        """Each filter's covariance plus its offset's square. In this form they mix by sums."""
        self._spare = np.empty_like(self._moments)
        self._ages = np.zeros(len(self._weights))
        """Samples since the onset of each filter's change."""

    @property
    def std(self) -> Array:
        """Of `mean`. An unlikely jump lies outside a 95% band, so it counts for little."""
        assumed = self._hypotheses
        weights = self._weights * np.where(assumed.jumping, assumed.same_change @ self._weights, 1)
        variances = weights / weights.sum() @ _diagonals(self._moments)
        return np.asarray(np.sqrt(np.maximum(variances, 0)))

    @property
    def least_std(self) -> Array:
        """Of `mean`, if the equations are exact and nothing changes."""
        return np.asarray(np.sqrt(np.abs(self._moments[0].diagonal() - self._offsets[0] ** 2)))

    @property
    def roughness(self) -> float:
        """The equations' likely error, as a share of the size of their terms."""
        return float(self._weights @ self._hypotheses.roughness)

    @property
    def jump(self) -> tuple[float, float]:
        """The probability that the parameters have jumped of late, and how many samples ago."""
        weights = self._weights * self._hypotheses.jumping
        chance = float(weights.sum())
        return chance, float(weights @ self._ages) / (chance + 1e-300)

    def restart(self, state: Array, std: Array) -> None:
        """Begin a run at this state. The parameters carry over."""
        moving = self._moving
        self.mean[:moving] = self._offsets[:, :moving] = 0.0
        self._moments[:, :moving] = self._moments[:, :, :moving] = 0.0
        self.mean[: len(state)], _diagonals(self._moments)[:, : len(state)] = state, std**2

    def predict(self, end: Array, jacobian: Array, terms: Array, samples: float) -> None:
        """Move on to the state `end`, whose Jacobian by all the unknowns is given.

        `terms` is the size of each disturbed equation's terms, and `samples` the time in periods.
        """
        n, moving, assumed = self._states, self._moving, self._hypotheses
        entering = self._mix()
        offsets, moments = self._offsets, self._moments
        undisturbed = assumed.lasting == 0
        offsets[undisturbed, n:moving] = -self.mean[n:moving]
        squares = offsets[undisturbed, n:moving, None] * offsets[undisturbed, None]
        moments[undisturbed, n:moving] = squares
        moments[undisturbed, :, n:moving] = squares.swapaxes(1, 2)
        variances = _diagonals(moments)
        variances[:, moving:] += entering[:, None] * assumed.jumps + samples * assumed.drifts
        variances[:, n:moving] += assumed.lasting[:, None] * (samples * terms**2)

        fading = math.exp(-samples / _MEMORY)
        rows = np.vstack([jacobian, fading * np.eye(moving - n, len(self.mean), n)])
        self.mean[:n], self.mean[n:moving] = end, fading * self.mean[n:moving]
        offsets[:, :moving] = offsets @ rows.T
        moved = rows @ moments
        moments[:, :moving], moments[:, :, :moving] = moved, moved.swapaxes(1, 2)
        corner, kicks = moved @ rows.T, jacobian[:, n:moving] * terms
        corner[:, :n, :n] += assumed.white[:, None, None] * (kicks @ kicks.T / samples)
        moments[:, :moving, :moving] = (corner + corner.swapaxes(1, 2)) / 2

    def innovations(self, errors: Array, jacobian: Array, noise: Array) -> Innovations:
        """Return each filter's, given the measured less the predicted values at `mean`."""
        shifts = self._offsets @ jacobian.T
        cross = jacobian @ self._moments - shifts[:, :, None] * self._offsets[:, None]
        return errors - shifts, cross, cross @ jacobian.T + np.diag(noise**2)

    def surprises(self, innovations: Innovations) -> Array:
        """Return each error's χ², and its hypothesis's rarity, under the one that suits it best."""
        squares = innovations[0] ** 2 / _diagonals(innovations[2])
        return np.asarray(np.min(squares - 2 * np.log(self._weights)[:, None], axis=0))

    def update(self, innovations: Innovations, used: NDArray[np.bool_]) -> float:
        """Take some of the measurements. Return the logarithm of their likelihood."""
        errors, cross, innovation = innovations
        if not used.all():
            errors, cross, innovation = (
                errors[:, used],
                cross[:, used],
                innovation[:, used][..., used],
            )
        if errors.shape[1] == 1:  # The same, in a tenth of the time.
            whitening = innovation**-0.5
        else:
            whitening = np.linalg.inv(np.linalg.cholesky(innovation))
        cross, errors = whitening @ cross, whitening @ errors[:, :, None]
        offsets = self._offsets + (errors.swapaxes(1, 2) @ cross)[:, 0]
        likelihoods = np.sum(np.log(_diagonals(whitening)) - errors[:, :, 0] ** 2 / 2, axis=1)
        best = likelihoods.max()
        weights = self._weights * np.exp(likelihoods - best)
        self._weights = weights / (total := weights.sum()) + 1e-100
        move = self._weights @ offsets
        parts = np.concatenate([cross, self._offsets[:, None], (offsets - move)[:, None]], axis=1)
        signed = -parts.swapaxes(1, 2)
        signed[:, :, -1] *= -1
        self._moments += np.matmul(signed, parts, out=self._spare)
        self.mean, self._offsets = self.mean + move, offsets - move
        return float(best + math.log(total))

    def constrain(self, lower: Array, upper: Array) -> None:
        """Bring the parameters into their bounds, and the other unknowns along with them."""
        values = self.mean[self._moving :]
        if len(out := np.flatnonzero((values < lower) | (values > upper))):
            excess, places = (values - np.clip(values, lower, upper))[out], self._moving + out
            cross = np.tensordot(self._weights, self._moments[:, places], 1)
            own = cross[:, places]
            self.mean -= np.linalg.solve(own + 1e-6 * np.diag(own.diagonal()), excess) @ cross
            np.clip(values, lower, upper, out=values)

    def _mix(self) -> Array:
        """Start each filter from those that may have led to it. Return the share that is new."""
        assumed = self._hypotheses
        shares = assumed.flows(self._weights)
        weights = shares.sum(axis=0)
        self._weights, shares = weights / weights.sum(), (shares / weights).T
        staying = shares * assumed.same_change
        self._ages = staying @ self._ages + 1
        self._offsets, old, mixed = shares @ self._offsets, self._moments, self._spare
        np.matmul(shares, old.reshape(len(old), -1), out=mixed.reshape(len(old), -1))
        self._moments, self._spare = mixed, old
        return np.asarray(1 - staying.sum(axis=1))
