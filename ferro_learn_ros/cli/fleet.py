"""`ferro-learn fleet`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    MaybeRobot,
    MaybeStore,
    MaybeSystem,
    Scheduler,
    cluster_at,
    print_findings,
    print_json,
    print_tables,
    progress_bar,
    require,
    results,
)
from ferro_learn_ros.core.errors import InputError

if TYPE_CHECKING:
    from ferro_learn_ros.core.settings import Settings
    from ferro_learn_ros.core.system_file import SystemFile

_PAGE = "fleet.html"


def fleet(
    logs: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="A folder with one subfolder of logs for each robot."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="Write fleet.html here, and keep the fits for the next run."
        ),
    ],
    robot: MaybeRobot = None,
    system: MaybeSystem = None,
    store: MaybeStore = None,
    promote: Annotated[
        bool,
        typer.Option(
            "--promote", help="Retrain each robot's model, and promote it if it is better."
        ),
    ] = False,
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The learner to retrain with. The default is the promoted version's.",
        ),
    ] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Fit many robots' logs, and report drift and outliers."""
    from ferro_learn_ros.core.charts import Section
    from ferro_learn_ros.core.settings import Settings
    from ferro_learn_ros.report.sections import write_sections
    from ferro_learn_ros.store.versions import Store
    from ferro_learn_ros.workflows.fleet import page
    from ferro_learn_ros.workflows.fleet.run import Fleet

    file = _file(robot, system)
    folder = store or (file.store.folder if isinstance(file, Settings) else "")
    models = Store(folder) if folder else None
    if promote and not models:
        raise InputError("--promote needs --store DIR, or a robot file that sets store.folder.")
    if learner and not promote:
        raise InputError("--learner says what to retrain with. Add --promote, or leave it out.")
    if models and logs.is_dir() and models.folder.resolve().is_relative_to(logs.resolve()):
        raise InputError(f"{models.folder}: is among the logs. Keep the store elsewhere.")
    members = Fleet(logs, file, str(robot or system))
    on_gpu = _check_learner(learner, next(iter(members.robots.values())).member.file)
    with cluster_at(scheduler) as cluster, progress_bar("Fitting") as progress:
        _prepare(out, logs)
        members.fit(out, cluster, progress)
        if promote and models:
            if cluster:
                cluster.prefer_gpu = on_gpu
            members.retrain(out, models, learner, cluster, progress)
    if models:
        members.look_up(models)
    headline = page.headline(members)
    write_sections(
        out / _PAGE,
        "Fleet",
        headline,
        page.sections(members),
        members.findings,
        steps=page.steps(members),
    )
    if as_json:
        print_json({**members.summary(), "report": out / _PAGE})
    else:
        results.print(headline)
        print_tables([Section("Robots that need a look", table=page.flag_table(members))])
        print_findings(members.findings)
        results.print(f"\nReport: {out / _PAGE}", soft_wrap=True)
    if members.findings:
        raise typer.Exit(1)


def _file(robot: Path | None, system: Path | None) -> Settings | SystemFile | None:
    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.core.system_file import read_system_file

    if robot and system:
        raise InputError("Give either --robot, for wheeled robots, or --system, for equations.")
    return load_settings(robot) if robot else read_system_file(system) if system else None


def _check_learner(name: str | None, file: Settings | SystemFile) -> bool:
    """Refuse it before any work is done. Return whether it trains with JAX."""
    from ferro_learn_ros.core.settings import Settings
    from ferro_learn_ros.learn.learner import find_learner

    if name is None:
        return False
    learner = find_learner(name, "robot" if isinstance(file, Settings) else "system")
    if not learner.takes_one_log:
        raise InputError(f"--learner: {name} is not learned from one log. Use `fit` for it.")
    if isinstance(file, Settings):
        learner.check(file)
    if learner.needs_jax:
        require("learn")
    return learner.needs_jax


def _prepare(out: Path, logs: Path) -> None:
    from ferro_learn_ros.workflows.fleet.run import FITS
    from ferro_learn_ros.workflows.output import check_outside

    check_outside(out, logs)
    if (out / _PAGE).exists() and not (out / FITS).is_dir():
        raise InputError(f"{out / _PAGE}: is not from an earlier run, so it stays. Change --out.")
    try:
        (out / FITS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot hold results: {error.strerror}. Change --out.") from None
