"""Kalman filters that differ in their process noise, weighed by how well each predicts.

This is the interacting multiple model filter (Blom and Bar-Shalom, 1988). So there is no process
noise to tune, and no threshold for a jump. All the filters share one linearisation, which makes the
bank little slower than one extended Kalman filter.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ferro_learn_ros.calibrate.machine.hypotheses import Hypotheses
from ferro_learn_ros.core.messages import Array

Innovations = tuple[Array, Array, Array]
"""For each filter: the errors, their covariance with the unknowns, and their own."""

_MEMORY = 300.0
"""Samples in which a disturbance fades, so that the parameters explain whatever they can."""


def _diagonals(matrices: Array) -> Array:
    """Return a view that can be written to."""
    return np.asarray(np.einsum("mii->mi", matrices))


def _times(matrices: Array, matrix: Array) -> Array:
    """Return `matrices @ matrix` by one large product, which is quicker than many small ones."""
    return (matrices.reshape(-1, len(matrix)) @ matrix).reshape(*matrices.shape[:2], -1)


class FilterBank:
    """The unknowns are the state, then the disturbances, then the parameters.

    Behind those it keeps the parameters' trends, which only it needs.
    """

    def __init__(
        self, states: int, disturbances: int, guess: Array, prior: Array, scale: Array
    ) -> None:
        """`prior` is each guess's standard deviation, and `scale` the unit of its changes."""
        self._states, self._moving = states, states + disturbances
        self._hypotheses = assumed = Hypotheses(scale)
        self._weights, self._shown = assumed.first, self._moving + len(guess)
        self._mean = np.concatenate([np.zeros(self._moving), guess, np.zeros(assumed.trends)])
        self.mean = self._mean[: self._shown]
        count, size = len(self._weights), len(self._mean)
        self._offsets = np.zeros((count, size))
        """Each filter's mean, less that of all."""
        self._moments = np.zeros((count, size, size))
        """Each filter's covariance plus its offset's square. In this form they mix by sums."""
        self._variances, self._spare = _diagonals(self._moments), np.empty_like(self._moments)
        self._variances[:, self._moving : self._shown] = prior**2
        self._ages = np.zeros(assumed.shape)
        """Samples since the onset of each filter's change."""
        self._transition = np.eye(size if assumed.trends else self._moving, size)
        """The rows of all unknowns that change with time."""
        kept = np.ones((count, size))
        kept[:, states : self._moving] = assumed.lasting[:, None] > 0
        kept[:, self._shown :] = assumed.onsets[:, len(guess) :] > 0
        self._absent = np.nonzero(kept == 0)
        """The filters and the unknowns that they take as zero: disturbances and trends."""

    @property
    def std(self) -> Array:
        """Of `mean`. An unlikely jump lies outside a 95% band, so it counts for little."""
        assumed = self._hypotheses
        chances = self._weights.reshape(assumed.shape).sum(axis=1).repeat(assumed.shape[1])
        weights = self._weights * np.where(assumed.jumping, chances, 1)
        variances = weights / weights.sum() @ self._variances[:, : self._shown]
        return np.asarray(np.sqrt(np.maximum(variances, 0)))

    @property
    def least_std(self) -> Array:
        """Of `mean`, if the equations are exact and nothing changes."""
        return np.asarray(np.sqrt(np.abs(self._variances[0] - self._offsets[0] ** 2)))

    @property
    def roughness(self) -> float:
        """The equations' likely error, as a share of the size of their terms."""
        return float(self._weights @ self._hypotheses.roughness)

    @property
    def jump(self) -> tuple[float, float]:
        """The probability that the parameters have jumped of late, and how many samples ago."""
        weights = self._weights * self._hypotheses.jumping
        chance = float(weights.sum())
        return chance, float(weights @ self._ages.ravel()) / (chance + 1e-300)

    def restart(self, state: Array, std: Array) -> None:
        """Begin a run at this state. The parameters carry over."""
        moving = self._moving
        self.mean[:moving] = self._offsets[:, :moving] = 0.0
        self._moments[:, :moving] = self._moments[:, :, :moving] = 0.0
        self.mean[: len(state)], self._variances[:, : len(state)] = state, std**2

    def predict(self, end: Array, jacobian: Array, terms: Array, samples: float) -> None:
        """Move on to the state `end`, whose Jacobian by all the unknowns is given.

        `terms` is the size of each disturbed equation's terms, and `samples` the time in periods.
        """
        n, moving, shown, assumed = self._states, self._moving, self._shown, self._hypotheses
        entering = self._mix()
        offsets, moments, variances = self._offsets, self._moments, self._variances
        filters, absent = self._absent
        offsets[filters, absent] = -self._mean[absent]
        squares = offsets[filters] * -self._mean[absent, None]
        moments[filters, absent] = moments[filters, :, absent] = squares
        variances[:, moving:] += entering[:, None] * assumed.onsets
        variances[:, moving:shown] += samples * assumed.drifts
        variances[:, n:moving] += assumed.lasting[:, None] * (samples * terms**2)

        rows, changing = self._transition, len(self._transition)
        rows[:n, :shown] = jacobian
        np.fill_diagonal(rows[n:moving, n:], math.exp(-samples / _MEMORY))
        np.fill_diagonal(rows[moving:shown, shown:], samples)
        self._mean[:n], self._mean[n:changing] = end, rows[n:] @ self._mean
        offsets[:, :changing] = offsets @ rows.T
        moved = _times(moments, rows.T)
        moments[:, :, :changing], moments[:, :changing] = moved, moved.swapaxes(1, 2)
        corner, noise_gain = _times(moments[:, :changing], rows.T), jacobian[:, n:moving] * terms
        corner[:, :n, :n] += assumed.white[:, None, None] * (noise_gain @ noise_gain.T / samples)
        moments[:, :changing, :changing] = (corner + corner.swapaxes(1, 2)) / 2

    def innovations(self, errors: Array, jacobian: Array, noise: Array) -> Innovations:
        """Return each filter's, given the measured less the predicted values at `mean`."""
        across = np.zeros((len(self._mean), len(errors)))
        across[: self._shown] = jacobian.T
        shifts = self._offsets @ across
        cross = _times(self._moments, across).swapaxes(1, 2)
        cross = cross - shifts[:, :, None] * self._offsets[:, None]
        return errors - shifts, cross, _times(cross, across) + np.diag(noise**2)

    def outlier_scores(self, innovations: Innovations) -> Array:
        """Return each error's χ², and its hypothesis's rarity, under the one that suits it best."""
        squares = innovations[0] ** 2 / _diagonals(innovations[2])
        return np.asarray(np.min(squares - 2 * np.log(self._weights)[:, None], axis=0))

    def update(self, innovations: Innovations, used: NDArray[np.bool_]) -> float:
        """Take some of the measurements. Return the logarithm of their likelihood."""
        errors, cross, innovation = innovations
        if not used.all():
            errors = errors[:, used]
            cross = cross[:, used]
            innovation = innovation[:, used][..., used]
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
        self._mean += move
        self._offsets = offsets - move
        return float(best + math.log(total))

    def constrain(self, lower: Array, upper: Array) -> None:
        """Bring the parameters into their bounds, and the other unknowns along with them."""
        values = self.mean[self._moving :]
        if len(out := np.flatnonzero((values < lower) | (values > upper))):
            excess, places = (values - np.clip(values, lower, upper))[out], self._moving + out
            cross = np.tensordot(self._weights, self._moments[:, places], 1)
            own = cross[:, places]
            self._mean -= np.linalg.solve(own + 1e-6 * np.diag(own.diagonal()), excess) @ cross
            np.clip(values, lower, upper, out=values)

    def _mix(self) -> Array:
        """Start each filter from those that may have led to it. Return the share that is new."""
        (kinds, levels), old = self._hypotheses.shape, self._weights.reshape(self._ages.shape)
        changing, rough = self._hypotheses.transitions(old)
        # The roughness mixes first and then the change, which is far cheaper than all pairs.
        within, between = rough.T * old[:, None], old @ rough
        weights = changing.T @ between
        across = changing.T / weights.T[:, :, None]
        for each, spare in ((self._moments, self._spare), (self._offsets, self._offsets.copy())):
            mixed, half = each.reshape(kinds, levels, -1), spare.reshape(kinds, levels, -1)
            np.matmul(within, mixed, out=half)
            np.matmul(across, half.swapaxes(0, 1), out=mixed.swapaxes(0, 1))
        staying = changing.diagonal()[:, None] / weights
        self._ages = staying * ((old * self._ages) @ rough) + 1
        self._weights = weights.ravel() / weights.sum()
        return np.asarray(1 - staying * between).ravel()
