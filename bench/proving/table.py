"""The rows of the proving ground's table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

EQUAL_BELOW = 5.0
"""mm. Tracking errors under this count as equal."""
HEADER = ("Case", "Measure", "Ours", "Other checkout", "Baseline", "Ours / baseline", "Note")


@dataclass(frozen=True)
class Row:
    """One measure, of which less is better unless there is no baseline."""

    case: str
    measure: str
    ours: Sequence[float]
    """By checkout: this one, and perhaps another."""
    baseline: float = math.nan
    floor: float = 0.0
    """Values below it count as it, in a ratio."""
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return (np.maximum(self.ours, self.floor) / np.maximum(self.baseline, self.floor)).tolist()

    def __str__(self) -> str:
        numbers = *(*self.ours, math.nan)[:2], self.baseline, self.ratios[0]
        cells = ("" if math.isnan(each) else f"{float(f'{each:.3g}'):g}" for each in numbers)
        return line(self.case, self.measure, *cells, self.note)


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def summary(case: str, rows: Sequence[Row]) -> list[Row]:
    """Return the geometric mean of the rows' ratios to their baseline, and the worst."""
    if not rows:
        return []
    ratios = np.array([row.ratios for row in rows])
    worst = rows[int(ratios[:, 0].argmax())].case
    return [
        Row(case, f"Mean ratio of {len(rows)} rows", np.exp(np.log(ratios).mean(axis=0)).tolist()),
        Row(case, "Worst ratio", ratios.max(axis=0).tolist(), note=worst),
    ]
