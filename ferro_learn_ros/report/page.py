"""What all reports share: one HTML file that needs no network and runs no script, and one look."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ferro_learn_ros.core.files import write_whole

INK, MUTED, RULE = "#1b2430", "#667085", "#e4e7ec"
RUN_COLOURS = ("#1665d8", "#e8710a", "#0f9d76", "#a347ba", "#c5283d", "#8a6d1d")
WIDTH = 11.0
"""Inches."""


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template that extends page.html. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_whole(path, environment.get_template(template).render(**values))


def image(figure: Figure | None) -> str | None:
    """Return a figure as an address that holds it."""
    if figure is None:
        return None
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def legend(axes: Axes, patches: Sequence[Patch] = (), *, below: bool = False) -> None:
    """Put the legend outside the axes, where it can hide no data."""
    if handles := list(patches) or axes.get_legend_handles_labels()[0]:
        axes.legend(
            handles=handles,
            loc="upper center" if below else "lower right",
            bbox_to_anchor=(0.5, -0.06) if below else (1, 1),
            ncol=2 if below else len(handles),
            frameon=False,
            fontsize=9 if below else 8,
            labelcolor=INK if below else MUTED,
            handlelength=1.5,
            columnspacing=1.1,
            borderaxespad=0,
        ).set_in_layout(below)


def style(axes: Axes, title: str) -> None:
    """Give axes their title and the reports' look."""
    axes.set_title(plain(title), loc="left", color=INK, fontsize=10, fontweight="bold")
    axes.grid(color=RULE, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", colors=MUTED, labelsize=8.5, length=0)
    for spine in axes.spines.values():
        spine.set_visible(False)


def plain(text: str) -> str:
    """Keep matplotlib from reading `$` as mathematics, and a leading `_` as "no legend"."""
    return (" " * text.startswith("_") + text).replace("$", r"\$")
