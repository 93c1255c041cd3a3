"""The package's own messages, or an error that says how to build them."""

from __future__ import annotations

import sys

from ferro_learn_ros.nodes.bringup.node_table import MESSAGES_MISSING

try:
    from ferro_learn_ros.action import RunSkill
    from ferro_learn_ros.msg import (
        Calibration,
        Heartbeat,
        Offer,
        Parameter,
        Parameters,
        Regime,
        Samples,
        Status,
    )
except ImportError as error:
    sys.stderr.write(f"{MESSAGES_MISSING} ({error})\n")
    raise SystemExit(2) from None

__all__ = [
    "Calibration",
    "Heartbeat",
    "Offer",
    "Parameter",
    "Parameters",
    "Regime",
    "RunSkill",
    "Samples",
    "Status",
]
