"""Writes a report that is given as plain data. Every page is made here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from ferro_learn_ros.core.charts import Chart, Map, Section, Timeline
from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.report import wording
from ferro_learn_ros.report.figures import figure

_ADVICE = ("not_excited", "command_missing", "not_held_out")
"""Findings that are only information, but say what to do."""


def write_sections(
    path: Path,
    title: str,
    subtitle: str,
    sections: Iterable[Section],
    findings: Iterable[Finding] = (),
    parameters: Mapping[str, Estimate] | None = None,
    *,
    steps: Sequence[str] = (),
    cards: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write what to do next, the cards, the parameters and then each section.

    What to do is the findings, worst first, and then the `steps`. A step's second line is a command
    to copy. A card is a title, a figure and any lines below that.
    """
    order = ("error", "warning", "info")
    found = sorted(findings, key=lambda finding: order.index(finding.severity))
    to_do = [each for each in found if each.severity != "info" or each.code in _ADVICE]
    parts = [parameter_section(parameters), *sections] if parameters else list(sections)
    page = _template().render(
        title=title,
        subtitle=subtitle,
        to_do=to_do,
        notes=[each for each in found if each not in to_do],
        steps=steps,
        cards=cards or {},
        sections=parts,
        figures=[figure(chart) for section in parts for chart in section.charts],
        shapes=_shapes,
        plotly=get_plotlyjs,
    )
    write_atomically(path, page)


def parameter_section(
    parameters: Mapping[str, Estimate], truth: Mapping[str, float] | None = None
) -> Section:
    """Return the table of what was identified, with a line on what was not."""
    summary = {"parameters": {name: asdict(each) for name, each in parameters.items()}}
    known, unknown = wording.estimates(summary)
    rows = [["Name", "Estimate"], *map(list, known.items())]
    if truth:
        cells = ["Truth", *(f"{truth[name]:.4g}" if name in truth else "" for name in known)]
        rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    text = "± and bands are 95% intervals."
    if unknown:
        text += f" Not identified, and so not shown: {', '.join(unknown)}."
    return Section("Parameters", text, table=rows if known else ())


def _shapes(charts: Sequence[Chart | Map | Timeline]) -> list[str]:
    """Return each chart's CSS class, so that together they fill two columns. A path is tall."""
    shapes = ["tall" * (isinstance(each, Chart) and each.equal_axes) for each in charts]
    if shapes == ["tall", ""]:
        return ["tall", "tall"]
    if len(shapes) == 1 or (len(shapes) + shapes.count("tall")) % 2:
        shapes[-1] += " wide"
    return shapes


@cache
def _template() -> jinja2.Template:
    """Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")
