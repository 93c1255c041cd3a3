"""What every command shares: options, the terminal and the printing of results."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.report import wording

if TYPE_CHECKING:
    from ferro_learn_ros.core.charts import Section
    from ferro_learn_ros.workflows.fleet.cluster import Cluster

Robot = Annotated[
    Path, typer.Option("--robot", metavar="ROBOT", help="The robot's parameter file.")
]
MaybeRobot = Annotated[
    Path | None, typer.Option("--robot", metavar="ROBOT", help="A wheeled robot's parameter file.")
]
MaybeSystem = Annotated[
    Path | None,
    typer.Option(
        "--system",
        metavar="SYSTEM",
        help="The system file of any other machine, in place of --robot.",
    ),
]
MaybeStore = Annotated[
    Path | None,
    typer.Option(
        "--store", metavar="DIR", help="The model store. The default is store.folder in ROBOT."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run jobs on this Dask cluster."),
]
Seed = Annotated[
    int, typer.Option("--seed", metavar="N", min=0, max=2**31 - 1, help="The random seed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]

# Markup is off because names from users' files pass through these.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)
"""For progress and errors."""
results = Console(markup=False, emoji=False, highlight=False)
"""For results; unused under `--json`."""

_EXTRA_MODULES = {
    "ros": ("rclpy",),
    "sim": ("mujoco",),
    "learn": ("jax",),
    "export": ("torch",),
    "fleet": ("distributed",),
}
_SEVERITY_STYLES = {"info": "cyan", "warning": "yellow", "error": "bold red"}


def require(*extras: str) -> None:
    """Refuse to go on without these extras, and say how to install them."""
    missing = [extra for extra in extras if not all(map(find_spec, _EXTRA_MODULES[extra]))]
    if missing:
        hint = " On a robot, source your ROS installation instead." if "ros" in missing else ""
        raise InputError(
            f"This command needs more packages. In the source folder, run: "
            f"pip install '.[{','.join(missing)}]'.{hint}"
        )


@contextmanager
def cluster_at(address: str | None, *, prefer_gpu: bool = False) -> Iterator[Cluster | None]:
    """Give the cluster that `--scheduler` names, if any."""
    if address is None:
        yield None
        return
    from ferro_learn_ros.workflows.fleet.cluster import Cluster

    require("fleet")
    with Cluster(address, prefer_gpu=prefer_gpu) as cluster:
        yield cluster


@contextmanager
def progress_bar(first_stage: str) -> Iterator[Callable[[str, float], None]]:
    """Give a function that shows a stage's name, and the share of it that is done."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    hidden = not console.is_terminal  # It would leave an empty line in a log.
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        task = bar.add_task(first_stage, total=1.0)
        yield lambda stage, share: bar.update(task, description=stage, completed=share)


def print_json(result: Mapping[str, Any]) -> None:
    """Print strict JSON, with null for NaN and infinity."""
    strict = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
    typer.echo(json.dumps(strict))


def print_summary(summary: Mapping[str, Any], findings: Iterable[Finding] = ()) -> None:
    """Print a recording's summary for people."""
    known, unknown = wording.estimates(summary)
    regimes = wording.regime_seconds(summary)
    table = Table.grid(padding=(0, 2))
    for name, text in known.items():
        table.add_row(name, text + " (95%)" * ("±" in text), style="bold")
    if unknown:
        table.add_row("Not identified", ", ".join(unknown))
    for title, score in wording.scores(summary).items():
        table.add_row(title, score + f", {wording.OWN_ESTIMATE}" * (title != wording.TRACKING))
    if rates := summary.get("rates"):
        table.add_row("Rates", ", ".join(f"{name} {rate:.3g} Hz" for name, rate in rates.items()))
    if regimes.keys() - {"free"}:  # That nothing pushed a machine is no news.
        table.add_row("Regimes", ", ".join(f"{name} {s:.1f} s" for name, s in regimes.items()))
    results.print(table)
    print_findings(findings)


def print_tables(sections: Iterable[Section]) -> None:
    """Print the tables of a report. Lines are never folded, so that they can be pasted."""
    for section in sections:
        if rows := section.table:
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            results.print(f"\n{section.title}", style="bold")
            for row in rows:
                results.print("  ".join(map(str.ljust, row, widths)).rstrip(), soft_wrap=True)


def print_findings(findings: Iterable[Finding]) -> None:
    """Print each finding as a paragraph."""
    for finding in findings:
        label = (f"\n{finding.severity} {finding.code}: ", _SEVERITY_STYLES[finding.severity])
        results.print(Text.assemble(label, finding.message))
