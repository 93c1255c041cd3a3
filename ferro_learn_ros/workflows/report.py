"""One HTML file that tells a run. It needs no network and runs no script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import cycle
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.workflows import figures, wording
from ferro_learn_ros.workflows.output import write_whole
from ferro_learn_ros.workflows.recording import Recording


def write_report(
    path: Path,
    title: str,
    runs: Sequence[Recording],
    findings: Iterable[Finding] = (),
    subtitle: str = "",
) -> None:
    """Write the report on `runs[0]`, with any other runs beside it."""
    run, summaries = runs[0], [run.summary() for run in runs]
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(template).render(
        title=title,
        subtitle=subtitle,
        summary=summaries[0],
        runs=[
            {"name": run.name, "colour": colour, "scores": wording.scores(summary), **summary}
            for run, summary, colour in zip(runs, summaries, cycle(figures.RUN_COLOURS))
        ],
        truth=(run.frames and run.frames[-1].true_parameters) or {},
        findings=list(findings),
        regime_seconds=wording.regime_seconds(summaries[0]),
        regime_colours=figures.REGIME_COLOURS,
        estimates=wording.estimates(summaries[0]),
        overview=_image(figures.overview(runs)),
        parameters=_image(figures.parameters(run)),
        tick_times=_image(figures.tick_times(run)),
    )
    write_whole(path, page)


def _image(figure: Figure | None) -> str | None:
    if figure is None:
        return None
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
