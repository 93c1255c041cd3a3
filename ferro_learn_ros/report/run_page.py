"""The report that tells a robot's run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.report import run_plots, wording
from ferro_learn_ros.report.page import RUN_COLOURS, image, write_page
from ferro_learn_ros.report.recording import Recording
from ferro_learn_ros.report.sections import draw


def write_report(
    path: Path,
    title: str,
    runs: Sequence[Recording],
    findings: Iterable[Finding] = (),
    subtitle: str = "",
    sections: Iterable[Section] = (),
) -> None:
    """Write the report on `runs[0]`, with any other runs beside it."""
    run, summaries = runs[0], [run.summary() for run in runs]
    write_page(
        path,
        "report.html",
        title=title,
        subtitle=subtitle,
        summary=summaries[0],
        runs=[
            {"name": run.name, "colour": colour, "scores": wording.scores(summary), **summary}
            for run, summary, colour in zip(runs, summaries, cycle(RUN_COLOURS))
        ],
        truth=(run.frames and run.frames[-1].true_parameters) or {},
        findings=list(findings),
        regime_seconds=wording.regime_seconds(summaries[0]),
        regime_colours=run_plots.REGIME_COLOURS,
        estimates=wording.estimates(summaries[0]),
        overview=image(run_plots.overview(runs)),
        parameters=image(run_plots.parameters(run)),
        tick_times=image(run_plots.tick_times(run)),
        sections=[(each, image(draw(each.charts))) for each in sections],
    )
