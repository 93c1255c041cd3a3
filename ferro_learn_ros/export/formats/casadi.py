"""A step as a file for `casadi.Function.load`."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.export.step import Step


def export(request: Request) -> Export:
    return request.of_step(render)


def render(step: Step) -> bytes:
    """Return the file."""
    with tempfile.TemporaryDirectory() as folder:
        step.function.save(str(path := Path(folder, "step.casadi")))
        return path.read_bytes()
