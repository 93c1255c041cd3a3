"""Fills the templates of generated source code."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2


def fill(template: str, **values: Any) -> bytes:
    """Return a file from the folder `sources`. Callers escape users' names for its language."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("sources")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(**values).encode()
