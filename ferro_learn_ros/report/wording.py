"""Results in words, alike in the terminal and in the report."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

Z_95 = 1.96
"""Standard deviations on each side of a 95% interval."""
TRACKING = "Tracking error, RMS"
OWN_ESTIMATE = "against the estimated motion"
"""What a prediction is scored against."""
_UNKNOWN = "not identified"
_GEOMETRY = ("wheel_separation", "wheel_radius")
_OF_TORQUE = ("mass", "yaw_inertia", "friction")
_OF_VELOCITY = ("command_gain", "command_turn_gain", "command_lag", "command_delay")
"""Only these three groups are missed when they are not identified."""
_FLAWS = (
    "pose_x",
    "pose_y",
    "pose_yaw",
    "mass_x",
    "slope",
    "tyre_creep",
    "torque_droop",
    "caster_drag",
    "turn_friction",
)
"""No news while they may be zero."""


def estimates(summary: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Spell what is known of each parameter, and list those of which nothing is."""
    texts = {name: estimate_text(estimate) for name, estimate in summary["parameters"].items()}
    if "wheel_separation" in texts:
        names = sorted(filter(partial(_matters, summary["parameters"]), texts), key=_group)
        texts = {name: texts[name] for name in names}
    known = {name: text for name, text in texts.items() if text != _UNKNOWN}
    return known, [name for name in texts if name not in known]


def _group(name: str) -> int:
    """Order a wheeled robot's parameters: its geometry, its dynamics, and then its sensors."""
    if name.endswith(_GEOMETRY):
        return 0
    return 2 if name.startswith(("gyro_", "imu_", "pose_")) else 1


def _matters(parameters: Mapping[str, Any], name: str) -> bool:
    """Say whether a wheeled robot's owner needs to hear of a parameter. JSON has them all."""
    each = parameters[name]
    if each["identified"]:
        return name not in _FLAWS or abs(each["value"] or 0.0) > Z_95 * (each["std"] or 0.0)
    needed = _OF_VELOCITY if "command_gain" in parameters else _OF_TORQUE
    return name in (*_GEOMETRY, *needed) or bool(each.get("at_least"))


def estimate_text(estimate: Mapping[str, Any]) -> str:
    """Spell one of a summary's parameters, with no more digits than the interval supports."""
    value, std = estimate["value"], estimate["std"]
    unit = f" {estimate['unit']}".rstrip()
    if not estimate["identified"] or value is None:
        bound = estimate.get("at_least")
        return f"{_UNKNOWN}, but at least {bound:.2g}{unit}" if bound else _UNKNOWN
    if not std:
        return f"{value:.4g}{unit}"
    digits = min(max(1 - math.floor(math.log10(Z_95 * std)), 0), 9)
    value = round(value, digits) + 0.0  # never -0.00
    return f"{value:.{digits}f} ± {Z_95 * std:.{digits}f}{unit}"


def regime_seconds(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return the time spent in each regime, longest first, but none that would read 0.0 s."""
    totals: dict[str, float] = defaultdict(float)
    for spell in summary.get("regimes", ()):
        totals[spell["regime"]] += spell["end"] - spell["start"]
    lasting = (item for item in totals.items() if round(item[1], 1))
    return dict(sorted(lasting, key=lambda item: -item[1]))


def scores(summary: Mapping[str, Any]) -> dict[str, str]:
    """Spell those of a summary's scores that it has, by their titles."""
    prediction = summary.get("prediction_error", {})
    rows = (
        (TRACKING, summary.get("tracking_rms"), 100, "cm"),
        ("Position error 1 s ahead", prediction.get("position"), 100, "cm"),
        ("Heading error 1 s ahead", prediction.get("heading"), 180 / math.pi, "°"),
    )
    return {
        title: f"{value * scale:.2f} {unit}".replace(" °", "°")
        for title, value, scale, unit in rows
        if value is not None
    }


def comparison(summaries: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Return a table of some runs' scores, and of their time in each regime but grip."""
    cells = {
        name: scores(summary)
        | {
            regime.capitalize(): f"{seconds:.1f} s"
            for regime, seconds in regime_seconds(summary).items()
            if regime not in ("grip", "unknown")
        }
        for name, summary in summaries.items()
    }
    titles = list(dict.fromkeys(title for own in cells.values() for title in own))
    scored = {title for summary in summaries.values() for title in scores(summary)}
    missing = {title: "not scored" if title in scored else "none" for title in titles}
    rows = ([name, *(missing | own).values()] for name, own in cells.items())
    return [["Run", *titles], *rows]
