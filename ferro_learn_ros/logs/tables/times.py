"""What a time column counts, where the table does not say."""

from __future__ import annotations

import math
from itertools import islice

import numpy as np

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.tables.table import Table

_FRACTIONS = {"ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_DATES = (1e9, 4e9)
"""s since 1970: the years 2001 to 2096."""
_SENSOR_PERIODS = (1.5e-3, 1.5)
"""s, a thousandfold apart, so that one unit fits. Steps of 1 may be seconds or count the rows."""
_SAMPLED = 200


def seconds_per_unit(table: Table, time: str, *, sensor: bool) -> float:
    """Return what the column, as `Table.rows` gives it in "s", must still be multiplied by.

    A date shows its unit by its size. So do the steps of a robot's `sensor`, which is never slow.
    """
    rows = islice(table.rows([time], {time: "s"}), _SAMPLED)
    times = np.array([stamp for (stamp,) in rows if math.isfinite(stamp)])
    steps = np.diff(times)
    if table.unit(time) or not steps.any():
        return 1.0
    size, step = np.median(times), abs(np.median(steps[steps != 0]))
    dated = [unit for unit, each in _FRACTIONS.items() if _DATES[0] < size * each < _DATES[1]]
    low, high = _SENSOR_PERIODS
    paced = [unit for unit, each in _FRACTIONS.items() if sensor and low < step * each <= high]
    if not (units := paced or dated):
        return 1.0
    # Simulated time in ns passes for a date in seconds, and a stamp in ms for nothing else.
    unit = dated[0] if dated and step * _FRACTIONS[dated[0]] > 1e-5 else units[0]
    message = f"{table.path.name}: '{time}' moves in steps of {step:g}, so it was read as {unit}."
    table.findings.add(Finding("unit_converted", "info", message))
    return _FRACTIONS[unit]


def check_resolution(subject: str, times: Array, values: Array) -> None:
    """Refuse stamps so coarse that different samples keep sharing one."""
    changes = int(np.count_nonzero(np.diff(values)))
    shared = (np.diff(times) == 0) & (np.diff(values) != 0)
    distinct = np.unique(times)
    if shared.sum() > 0.3 * max(changes, 10):
        step = f" moves in steps of {np.median(np.diff(distinct)):g} s, and" * (len(distinct) > 1)
        raise InputError(
            f"{subject}: its time{step} is the same in about {len(times) / len(distinct):.0f} rows "
            "at once, so their true times are unknown. Log it with fractions of a second."
        )
