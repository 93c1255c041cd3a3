"""Contact impulses by projected Gauss-Seidel, differentiated implicitly at the solution.

Impulses λ leave the relative velocities w = J W λ + b, normals first. The solver finds those with

    λₙ ≥ least,  wₙ ≥ 0,  (λₙ − least) wₙ = 0,  |λₜ| ≤ μ λₙ,  and λₜ·wₜ as low as that allows.

They are the fixed point of λ ← P(λ − ρ w), where P projects on the half line and on Coulomb's disc.
So a change in the data moves them by −(∂R/∂λ)⁺ dR, for the residual R = λ − P(λ − ρ w), and no
derivative ever passes through the sweeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import casadi as ca

from ferro_learn_ros.model.symbolic import clip

TOLERANCE = 1e-9
"""The sweeps end when one changes no impulse by more than this share of the largest."""
_ROUND_OFF = 1e-13
"""m/s, or m. A correction below this counts as none."""
_TINY = 1e-30
"""Keeps 0/0 out of a contact that nothing can move, or that carries no load."""
_RIDGE = 1e-11
"""Turns the inverse of ∂R/∂λ, whose entries are near 1, into a pseudo-inverse. Redundant contacts,
such as the four corners of a face, make it singular."""
_BLOCK = 2
"""Sweeps between two tests for convergence."""

PIECE = {"cse": True, "max_num_dir": 1, "jac_penalty": -1}
"""Options under which one small derivative serves every direction, so C compiles quickly."""


def branch(name: str, taken: ca.Function, otherwise: ca.Function) -> ca.Function:
    """Return (condition, arguments...) -> results, which evaluates only one of two functions."""
    return ca.Function.conditional(name, [otherwise], taken)


def impulse_solver(
    name: str,
    jacobian: ca.Sparsity,
    response: ca.Sparsity,
    tangents: Sequence[int],
    sweeps: int,
    *,
    differentiable: bool,
) -> ca.Function:
    """Return (J, W, b, μ, least) -> (λ, the share by which the last sweep still changed it).

    `tangents` counts each contact's rows of sliding.
    """
    problem = _Problem(jacobian, response, tangents)
    data = [ca.MX.sym("data", each.sparsity()) for each in problem.data]
    begin, iterate = problem.iteration(name, sweeps)
    end = iterate(*begin(*data))
    impulses, change = end[: problem.rows], end[-1]
    if differentiable:
        factor, correct = problem.implicit(name)
        fixed = {
            "is_diff_in": [False] * len(data),
            "is_diff_out": [False] * 3,
            "never_inline": True,
        }
        found = ca.Function(
            f"{name}_found", data, [impulses, factor(impulses, *data), change], fixed
        )
        impulses, factors, change = found(*data)
        impulses = correct(impulses, factors, *data)
    return ca.Function(name, data, [impulses, change], {"always_inline": True})


class _Problem:
    """The problem's symbols, and the steps of its solution as expressions in them."""

    def __init__(self, jacobian: ca.Sparsity, response: ca.Sparsity, tangents: Sequence[int]):
        count, self.rows = len(tangents), jacobian.size1()
        self._jacobian, self._response = ca.SX.sym("J", jacobian), ca.SX.sym("W", response)
        self._offset = ca.SX.sym("b", self.rows)
        self._friction, self._least = ca.SX.sym("mu", count), ca.SX.sym("least", count)
        self.data = [self._jacobian, self._response, self._offset, self._friction, self._least]
        ends = list(accumulate(tangents, initial=count))
        self._slides = [list(range(ends[i], ends[i + 1])) for i in range(count)]
        self._impulses, self._gains = ca.SX.sym("impulses", self.rows), ca.SX.sym("rho", self.rows)

    def iteration(self, name: str, sweeps: int) -> tuple[ca.Function, ca.Function]:
        """Return data -> (iterate, constants), and (iterate, constants) -> the last iterate."""
        first = ca.vertcat(ca.fmax(self._least, 0), ca.SX.zeros(self.rows - len(self._slides)))
        packed = ca.vertcat(*(each.nz[:] for each in self.data))
        begun = [
            ca.vertcat(first, self._response @ first, 1),
            ca.vertcat(packed, self._best_gains()),
        ]
        begin = ca.Function(f"{name}_begin", self.data, [ca.densify(each) for each in begun])

        moved = ca.SX.sym("moved", self._response.size1())
        symbols = [
            ca.vertcat(self._impulses, moved, ca.SX.sym("c")),
            ca.vertcat(packed, self._gains),
        ]
        before = impulses = self._impulses
        for _ in range(_BLOCK):
            before, (impulses, moved) = impulses, self._sweep(impulses, moved)
        largest = ca.norm_inf(ca.vertcat(impulses, self._least)) + _TINY
        change = ca.mmax(ca.fabs(impulses - before) - _ROUND_OFF * self._gains) / largest
        block = ca.Function(f"{name}_sweeps", symbols, [ca.vertcat(impulses, moved, change)])
        done = ca.Function(f"{name}_done", symbols, symbols[:1])

        # CasADi has no `while`. Each level runs the one below, and again unless that converged.
        state, constants = (ca.MX.sym("each", each.sparsity()) for each in symbols)
        for level in range((sweeps // _BLOCK - 1).bit_length()):
            half, again = block(state, constants), branch(f"{name}_if{level}", block, done)
            whole = again(half[-1] > TOLERANCE, half, constants)
            block = ca.Function(f"{name}_{level}", [state, constants], [whole])
        return begin, block

    def implicit(self, name: str) -> tuple[ca.Function, ca.Function]:
        """Return (λ, data) -> factors, and (λ, factors, data) -> λ again, now with a derivative."""
        impulses, gains = self._impulses, self._gains
        speeds = self._jacobian @ (self._response @ impulses) + self._offset
        trial, residual = impulses - gains * speeds, ca.SX(impulses)
        for i, rows in enumerate(self._slides):
            normal = ca.fmax(trial[i], self._least[i])
            residual[i] -= normal
            if rows:
                residual[rows] -= _into_disc(trial[rows], self._friction[i] * normal)
        slope = ca.jacobian(residual, impulses)
        gram = ca.triu2symm(ca.triu(slope.T @ slope)) + _RIDGE * ca.SX.eye(self.rows)
        diagonal, triangle, order = ca.ldl(gram, False)
        parts = [gains, residual, slope, diagonal, triangle]
        packed = ca.vertcat(*(each.nz[:] for each in parts))
        factors = ca.substitute(packed, gains, self._best_gains())
        factor = ca.Function(f"{name}_factor", [impulses, *self.data], [factors], {"cse": True})

        # The residual less its own frozen value is zero, but its derivative is dR.
        frozen = [gains, *(ca.SX.sym("frozen", each.sparsity()) for each in parts[1:])]
        _, value, slope, diagonal, triangle = frozen
        shift = ca.ldl_solve(slope.T @ (residual - value), diagonal, triangle, order)
        arguments = [impulses, ca.vertcat(*(each.nz[:] for each in frozen)), *self.data]
        options = {**PIECE, "is_diff_in": [False, False, *[True] * len(self.data)]}
        return factor, ca.Function(f"{name}_implicit", arguments, [impulses - shift], options)

    def _sweep(self, impulses: ca.SX, moved: ca.SX) -> tuple[ca.SX, ca.SX]:
        """Update each contact in turn. `moved` is W λ, which keeps a sweep's cost linear."""
        impulses = ca.SX(impulses)
        for i, slide in enumerate(self._slides):
            for rows in filter(None, ([i], slide)):
                speeds = self._jacobian[rows, :] @ moved + self._offset[rows]
                trial = impulses[rows] - self._gains[rows] * speeds
                if rows is slide:
                    new = _into_disc(trial, self._friction[i] * impulses[i])
                else:
                    new = ca.fmax(trial, self._least[i])
                moved = moved + self._response[:, rows] @ (new - impulses[rows])
                impulses[rows] = new
        return impulses, moved

    def _best_gains(self) -> ca.SX:
        """Return ρ. A contact's tangents share one, or friction would not oppose the sliding."""
        gains = ca.SX.zeros(self.rows)
        for i, slide in enumerate(self._slides):
            for rows in filter(None, ([i], slide)):
                own = ca.densify(self._jacobian[rows, :] @ self._response[:, rows])
                # Over 3/4 of the largest eigenvalue, so that the iteration contracts.
                stiffest = ca.mmax(ca.diag(own)) + (len(rows) > 1) * ca.fabs(own[0, -1]) / 2
                gains[rows] = ca.if_else(stiffest > _TINY, 1 / ca.fmax(stiffest, _TINY), 0)
        return gains


def _into_disc(impulse: ca.SX, radius: ca.SX) -> ca.SX:
    if impulse.is_scalar():
        return clip(impulse, -radius, radius)
    return impulse * (radius / ca.fmax(radius, ca.sqrt(ca.sumsqr(impulse) + _TINY**2)))
