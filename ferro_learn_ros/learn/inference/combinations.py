"""Finds the identifiable combinations of parameters that are not identifiable alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferro_learn_ros.core.messages import Array

_NEGLIGIBLE = 0.02
"""Of a combination's largest part."""


def combinations(names: Sequence[str], values: Array, scale: Array, hidden: Array) -> list[str]:
    """Return as text a basis of the directions that are orthogonal to the columns of `hidden`.

    `hidden` is in units of `scale`. Each result is a product of powers if one fits, else a sum.
    """
    axes, sizes, _ = np.linalg.svd(hidden)
    shown = axes[:, int(np.sum(sizes > 1e-6 * sizes[0])) :].T
    return [_format(names, values, row / scale, row) for row in _echelon(shown)]


def _echelon(rows: Array) -> Array:
    """Reduce rows until each has a leading parameter that no other has."""
    rows, done = rows.copy(), 0
    for column in range(rows.shape[1]):
        if done == len(rows):
            break
        rows[done:] = np.linalg.qr(rows[done:].T)[0].T
        best = done + int(np.argmax(np.abs(rows[done:, column])))
        if abs(rows[best, column]) < 1e-4:
            continue
        rows[[done, best]] = rows[[best, done]]
        rows[done] /= rows[done, column]
        others = np.arange(len(rows)) != done
        rows[others] -= np.outer(rows[others, column], rows[done])
        done += 1
    return rows


def _format(names: Sequence[str], values: Array, slopes: Array, parts: Array) -> str:
    relative = np.abs(slopes * values)
    members = np.flatnonzero(
        (np.abs(parts) > _NEGLIGIBLE * np.abs(parts).max())
        | (relative > _NEGLIGIBLE * relative.max())
    )
    weights, powers = slopes[members] / slopes[members[0]], (slopes * values)[members]
    if powers.all() and not np.allclose(np.abs(weights), 1, atol=1e-3):
        powers = powers / np.abs(powers).min()
        whole = np.round(powers)
        if np.abs(whole).max() <= 4 and np.allclose(powers, whole, atol=0.02):
            return _product([names[i] for i in members.tolist()], whole)
    terms = [
        f"{'-' if weight < 0 else '+'} {abs(weight):.3g}*{names[i]}".replace(" 1*", " ")
        for i, weight in zip(members.tolist(), weights, strict=True)
    ]
    return " ".join(terms).removeprefix("+ ")


def _product(names: Sequence[str], powers: Array) -> str:
    powers = powers * np.sign(powers[0])
    factors = [
        ("*" if power > 0 else "/") + name + (f"**{abs(power):g}" if abs(power) > 1 else "")
        for name, power in zip(names, powers, strict=True)
    ]
    return "".join(sorted(factors, key=lambda factor: factor[0])).removeprefix("*")
