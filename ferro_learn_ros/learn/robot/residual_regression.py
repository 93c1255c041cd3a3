"""Regresses a robot's residual on what the physics miss, with the robot's symmetries."""

from __future__ import annotations

from collections.abc import Callable

import casadi as ca
import numpy as np
from scipy import sparse

from ferro_learn_ros.calibrate.residual_targets import ResidualMeter
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.training.levenberg_marquardt import Trained, minimise
from ferro_learn_ros.learn.training.regression import RowProblem
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import (
    Approximator,
    Scales,
)
from ferro_learn_ros.model.network import Network

_MIRRORED_WEIGHT = 0.3
"""A robot is nearly symmetric: its mirror image fills the gaps, and real data outweigh it."""
_MIRRORED_EVERY, _RESTING_EVERY = 2, 4
"""Synthetic rows say little that is new, so only some of the real ones get one."""
_POOLED = 4
"""Rows whose errors a network sums at the end. Noise in a speed enters two neighbours with opposite
signs and cancels, which leaves the small, lasting errors that spoil a prediction."""
_DRY_SPEED = 0.06
"""m/s over which a bearing's friction builds, as in the physics."""
_DRIVE_TURN = np.array([[0.5, 0.5], [-0.5, 0.5]])


def regress(
    approximator: Approximator,
    meter: ResidualMeter,
    features: Array,
    targets: Array,
    iterations: int,
    progress: Callable[[float], None] = lambda _share: None,
    *,
    spare: bool,
) -> Trained:
    """Fit a function to rows in the driving's order, their mirror images, and being zero at rest.

    A wrong mass looks like a torque in proportion to the commanded one, and so does a weak motor.
    With `spare`, one gain on all driving torque and one on all turning torque are fitted too, and
    thrown away, which leaves them to the calibrator. So is a linear model of how one side
    differs from the other, which the synthetic rows would otherwise deny.
    """
    function = approximator.function()
    (seen, weights), wanted = function.sx_in(), ca.SX.sym("wanted", len(meter.scale))
    trust, real, gains = ca.SX.sym("trust"), ca.SX.sym("real"), ca.SX.sym("gains", 2 * spare)
    output = function(seen, weights)
    error, bias, sided = output - wanted, ca.SX.sym("bias", 0), ca.SX.sym("sided")
    if meter.base.takes_torque:
        bias, asymmetry = _asymmetry(seen, approximator.scales)
        error = _DRIVE_TURN @ error - sided * asymmetry
        if spare:
            error += real * (ca.exp(gains) - 1) * (_DRIVE_TURN @ (seen[2:] + output))
    row, unknowns = ca.vertcat(seen, wanted, trust, real, sided), ca.vertcat(weights, gains, bias)
    errors = ca.Function("errors", [row, unknowns], [trust * error / meter.scale])

    # A mass shows in quick changes, which pooling hides; and the simpler functions lose by it.
    pools = isinstance(approximator, Network) and not spare
    width, every = (_POOLED, 1) if pools else (1, _MIRRORED_EVERY)
    mirrored = [(a @ b)[::every] for a, b in zip((features, targets), meter.mirror, strict=True)]
    resting = [each[::_RESTING_EVERY] for each in (features * meter.resting, 0 * targets)]
    groups = (
        ((features, targets), 1.0, 1.0, 0.0),
        (mirrored, (_MIRRORED_WEIGHT * every) ** 0.5, 1.0, 2.0),
        (resting, _RESTING_EVERY**0.5, 0.0, 1.0),
    )
    rows = [np.hstack([*pair, np.tile(marks, (len(pair[0]), 1))]) for pair, *marks in groups]
    loop = minimise_sparsely if approximator.sparse else minimise
    start = np.append(approximator.weights, np.zeros(gains.numel() + bias.numel()))
    sums = [_sums(len(each), span) for each, span in zip(rows, (width, width, 1), strict=True)]
    problem = RowProblem(errors, np.vstack(rows), sparse.block_diag(sums, "csr") if pools else None)
    return loop(problem, start, iterations, progress=progress)


def _sums(rows: int, width: int) -> sparse.spmatrix:
    """Return the matrix of all sums of `width` neighbours, scaled to leave white noise as it is."""
    return sparse.diags([width**-0.5] * width, range(width), (rows - width + 1, rows))


def _asymmetry(seen: ca.SX, scales: Scales) -> tuple[ca.SX, ca.SX]:
    """Return unknowns, and the driving and turning torque by which they make the sides differ.

    That part changes its sign in the mirror. It is not zero at rest, where one motor is weak too.
    """
    bias, (speed, yaw_rate, _, _) = ca.SX.sym("bias", 5), ca.vertsplit(seen / scales.spread)
    drive, turn = ca.vertsplit(_DRIVE_TURN @ (seen[2:] / scales.size))
    pulls = ca.vertcat(speed, drive, ca.tanh(seen[0] / _DRY_SPEED))
    sides = ca.vertcat(ca.dot(bias[:2], ca.vertcat(yaw_rate, turn)), ca.dot(bias[2:], pulls))
    return bias, sides * scales.size
