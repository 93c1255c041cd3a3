"""Sparse identification: the few terms that explain the logs, as equations a person can read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.dataset import Learned, Lesson
from ferro_learn_ros.learn.learners._residual import MOST_WEIGHTS, Residual
from ferro_learn_ros.learn.result import Job, Outcome
from ferro_learn_ros.learn.validation import study
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.approximators import Polynomial, Term, monomials
from ferro_learn_ros.model.expression import NAME
from ferro_learn_ros.model.learned._residual import Wiring
from ferro_learn_ros.model.machine import Machine

_DEGREE, _MOST_CANDIDATES = 3, 800
"""The usual degree, which is lowered until all equations together have at most this many terms."""


class Options(Wiring):
    """The `learning` section."""

    degree: int | None = Field(None, ge=0, le=9)
    terms: tuple[str, ...] = ()
    """Expressions to try beside the monomials."""


def train(machine: Machine, runs: Sequence[Run], job: Job) -> Outcome:
    options = machine.file.section("learning", Options)
    if options.mirror or options.body_frame:
        raise InputError("learning: sindy takes no mirror or body_frame. List features or terms.")
    wiring = options.completed(machine)
    terms = _monomials(wiring, options.degree)
    own = [(len(wiring.features) + i,) for i in range(len(options.terms))]
    terms = sorted([*terms, *own], key=len)
    wiring = wiring.model_copy(update={"features": (*wiring.features, *options.terms)})

    def learn(lesson: Lesson) -> Learned:
        residual = Residual(lesson, wiring)
        library = Polynomial.start(residual.scales, terms)
        rates = residual.rates(library)
        start = lesson.match_rates(rates, residual.learned, library.weights, 30, sparse=True)
        trained = lesson.match_trajectories(rates, start, 50, sparse=True)
        found = library.with_weights(trained.weights).pruned()
        equations = _equations(machine, wiring, found)
        rows = [(f"  {state}: {text}",) for state, text in equations.items()]
        if machine.file.template:
            section = Section("Terms that add to the template's rates", table=rows)
        else:
            use = "These can be pasted into the system file."
            section = Section("Equations", use, table=[("equations:",), *rows])
        return Learned(residual.part("sindy", found), {"equations": equations}, [section])

    return study("sindy", machine, runs, job, learn)


def _monomials(wiring: Wiring, degree: int | None) -> list[Term]:
    features = wiring.features

    def candidates(degree: int) -> int:
        return math.comb(len(features) + degree, degree) * len(wiring.learned)

    if degree is None:
        degree = next((d for d in range(_DEGREE, 1, -1) if candidates(d) <= _MOST_CANDIDATES), 1)
    if candidates(degree) > MOST_WEIGHTS:
        raise InputError("learning.degree: gives too many terms. Lower it, or list fewer features.")
    # cos² is 1 − sin², which the other terms hold already.
    cosines = [i for i, f in enumerate(features) if f[:4] == "cos(" and f"sin{f[3:]}" in features]
    return [t for t in monomials(len(features), degree) if all(t.count(i) < 2 for i in cosines)]


def _equations(machine: Machine, wiring: Wiring, found: Polynomial) -> dict[str, str]:
    """Return every equation with the terms that were found; for a template, those alone."""

    def factor(feature: int, power: int) -> str:
        text = " ".join(wiring.features[feature].split())
        bare = NAME.fullmatch(text.replace("(", "", 1).removesuffix(")"))  # x, or sin(x)
        return f" * {text if bare else f'({text})'}" + (f"**{power}" if power > 1 else "")

    known = {} if machine.file.template else machine.file.equations
    equations = {name: " ".join(text.split()) for name, text in known.items()}
    for state, coefficients in zip(wiring.learned, found.coefficients.T, strict=True):
        text = equations.get(state, "")
        for term, value in zip(found.terms, coefficients, strict=True):
            if value:
                sign = (" - " if value < 0 else " + ") if text else "-" * int(value < 0)
                factors = "".join(factor(*each) for each in Counter(term).items())
                text += f"{sign}{abs(value):.6g}{factors}"
        equations[state] = text or "0"
    return {name: equations[name] for name in machine.file.states if name in equations}
