"""Sparse identification: the few terms that explain the logs, as equations a person can read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Dataset, Iterations
from ferro_learn_ros.learn.learners._residual import ResidualLearner
from ferro_learn_ros.learn.system.trainer import MOST_WEIGHTS
from ferro_learn_ros.model.approximators import Polynomial, Term, monomials
from ferro_learn_ros.model.expression import NAME
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine

_DEGREE, _MOST_CANDIDATES = 3, 800
"""The usual degree, which is lowered until all equations together have at most this many terms."""


class SindyOptions(Wiring):
    """The `learning` section."""

    degree: int | None = Field(None, ge=0, le=9)
    terms: tuple[str, ...] = ()
    """Expressions to try beside the monomials."""


class Sindy(ResidualLearner):
    """Starts from every candidate term. Training keeps the significant ones."""

    iterations = Iterations(rates=30, rollouts=50)
    options = SindyOptions

    def wiring(self, machine: Machine, options: SindyOptions) -> Wiring:
        if options.mirror or options.body_frame:
            raise InputError(
                "learning: sindy takes no mirror or body_frame. List features or terms."
            )
        return options.completed(machine).with_features(options.terms)

    def start(self, data: Dataset, options: SindyOptions) -> Polynomial:
        count = len(data.names) - len(options.terms)
        terms = _monomials(data.names[:count], len(data.outputs), options.degree)
        terms += [(i,) for i in range(count, len(data.names))]
        used, moving = set(np.flatnonzero(data.features.any(axis=0))), set(data.zero_at_rest)
        terms = [t for t in terms if set(t) <= used and (moving & set(t) or not moving)]
        return Polynomial.start(data.scales, sorted(terms, key=len))

    def describe(self, data: Dataset, found: Polynomial) -> tuple[dict[str, Any], list[Section]]:
        equations = _equations(data, found)
        rows = [(f"  {state}: {text}",) for state, text in equations.items()]
        if data.equations is None:
            section = Section("Terms that add to the physics", "In SI units.", table=rows)
        else:
            use = "These can be pasted into the system file."
            section = Section("Equations", use, table=[("equations:",), *rows])
        return {"equations": equations}, [section]


def _monomials(features: Sequence[str], outputs: int, degree: int | None) -> list[Term]:
    def candidates(degree: int) -> int:
        return math.comb(len(features) + degree, degree) * outputs

    if degree is None:
        degree = next((d for d in range(_DEGREE, 1, -1) if candidates(d) <= _MOST_CANDIDATES), 1)
    if candidates(degree) > MOST_WEIGHTS:
        raise InputError("learning.degree: gives too many terms. Lower it, or list fewer features.")
    # cos² is 1 − sin², which the other terms hold already.
    cosines = [i for i, f in enumerate(features) if f[:4] == "cos(" and f"sin{f[3:]}" in features]
    return [t for t in monomials(len(features), degree) if all(t.count(i) < 2 for i in cosines)]


def _equations(data: Dataset, found: Polynomial) -> dict[str, str]:
    """Return the user's equations, if there are any, with the terms that were found."""

    def factor(feature: int, power: int) -> str:
        text = " ".join(data.names[feature].split())
        bare = NAME.fullmatch(text.replace("(", "", 1).removesuffix(")"))  # x, or sin(x)
        return f" * {text if bare else f'({text})'}" + (f"**{power}" if power > 1 else "")

    equations = {name: " ".join(text.split()) for name, text in (data.equations or {}).items()}
    for state, coefficients in zip(data.outputs, found.coefficients.T, strict=True):
        text = equations.get(state, "")
        for term, value in zip(found.terms, coefficients, strict=True):
            if value:
                sign = (" - " if value < 0 else " + ") if text else "-" * int(value < 0)
                factors = "".join(factor(*each) for each in Counter(term).items())
                text += f"{sign}{abs(value):.6g}{factors}"
        equations[state] = text
    return {name: text or "0" for name, text in equations.items()}


LEARNER = Sindy
