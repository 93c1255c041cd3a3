"""`ferro-learn models`."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferro_learn_ros.cli.common import (
    Json,
    MaybeRobot,
    MaybeStore,
    print_findings,
    print_json,
    print_tables,
    progress_bar,
    results,
)
from ferro_learn_ros.cli.evaluate import Horizon
from ferro_learn_ros.core.errors import InputError, listing

if TYPE_CHECKING:
    from ferro_learn_ros.store.versions import Store

models = typer.Typer(
    help="List, compare, promote and roll back model versions.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="The robot's name in the store. The default is store.name in ROBOT.",
    ),
]
_Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model folder, or a version in the store.")
]


class _Place:
    """The store and the robot that the options and the robot file name."""

    def __init__(self, robot: Path | None, folder: Path | None, name: str | None = None) -> None:
        from ferro_learn_ros.core.robot_file import load_settings

        self.settings = settings = load_settings(robot) if robot else None
        self.folder = folder or (settings.store.folder if settings else "")
        self.name = settings.store.name if settings and name is None else name

    def store(self, *, new: bool = False) -> Store:
        from ferro_learn_ros.store.versions import Store

        if not self.folder:
            raise InputError("Give --store DIR, or --robot with a file that sets store.folder.")
        if not ((store := Store(self.folder)).exists or new):
            raise InputError(f"{store.folder}: holds no store yet. The first promotion makes it.")
        return store

    def robot(self) -> str:
        if self.name is None:
            raise InputError("Say which robot is meant, with --robot ROBOT or --name NAME.")
        return self.name

    def model(self, named: str) -> Path:
        from ferro_learn_ros.store.bundle import VERSION

        if not re.fullmatch(VERSION, named) or Path(named).exists():
            return Path(named)
        (store := self.store()).load(named)
        return store.path(named)


@models.command("list")
def list_(
    robot: MaybeRobot = None, store: MaybeStore = None, name: _Name = None, as_json: Json = False
) -> None:
    """List the versions, and which robots run them."""
    from ferro_learn_ros.workflows.models.catalogue import survey

    place = _Place(robot, store, name)
    summary, sections, findings = survey(place.store(), place.name)
    if as_json:
        print_json({**summary, "findings": list(map(asdict, findings))})
    else:
        print_tables(sections)
        print_findings(findings)
    if findings:
        raise typer.Exit(1)


@models.command()
def show(
    model: _Model, robot: MaybeRobot = None, store: MaybeStore = None, as_json: Json = False
) -> None:
    """Show a model's origin, parameters, scores and history."""
    from ferro_learn_ros.store.folder import load_model, version_of
    from ferro_learn_ros.workflows.models import catalogue

    place = _Place(robot, store)
    path = place.model(model)
    facts = catalogue.facts_of(load_model(path), version_of(path))
    events = catalogue.events_of(place.store(new=True), facts["version"]) if place.folder else []
    if as_json:
        print_json({**facts, "model": path, "events": catalogue.dumped(events)})
    else:
        print_tables([*catalogue.side_by_side([facts]), catalogue.history_section(events)])
        results.print(f"\nFolder: {path}", soft_wrap=True)


@models.command()
def compare(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A model folder, or a version in the store.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="The model to compare it with.")],
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="LOG", help="Logs on which to score both models.")
    ] = None,
    robot: MaybeRobot = None,
    store: MaybeStore = None,
    horizon: Horizon = None,
    as_json: Json = False,
) -> None:
    """Show two models side by side."""
    from ferro_learn_ros.core.charts import Section
    from ferro_learn_ros.store.folder import load_model, version_of
    from ferro_learn_ros.workflows.models import catalogue, promotion
    from ferro_learn_ros.workflows.system.evaluate import flattered

    place = _Place(robot, store)
    paths = [place.model(each) for each in (first, second)]
    both = list(map(load_model, paths))
    facts = [catalogue.facts_of(*each) for each in zip(both, map(version_of, paths), strict=True)]
    sections, findings = catalogue.side_by_side(facts), []
    if logs:
        for bundle, path in zip(both, paths, strict=True):
            promotion.check_own(bundle, str(path), place.settings)
        promotion.check_alike(both[1], both[0], second)
        with progress_bar("Reading the logs") as progress:
            trial = promotion.Trial(logs, place.settings, horizon, progress)
            paired, contents = promotion.compare_models(both[0], both[1], trial)
        for each, bundle, error in zip(facts, both, paired.errors, strict=True):
            each["error"] = error
            findings += flattered(bundle, contents, each["version"])
        rows = [[each["version"] for each in facts], list(map(paired.spelt, paired.errors))]
        sections.append(Section(f"RMS error of {len(paired.first)} predictions", table=rows))
    if as_json:
        print_json({"models": facts, "findings": list(map(asdict, findings))})
    else:
        print_tables(sections)
        print_findings(findings)


@models.command()
def promote(
    model: _Model,
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG", help="Logs that the model was not fitted to.")
    ],
    robot: MaybeRobot = None,
    store: MaybeStore = None,
    name: _Name = None,
    horizon: Horizon = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Test the model, but write nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Deploy a model, if it beats the current one on held-out logs."""
    from ferro_learn_ros.workflows.models import promotion

    place = _Place(robot, store, name)
    versions, who, path = place.store(new=True), place.robot(), place.model(model)
    with progress_bar("Reading the logs") as progress:
        trial = promotion.Trial(logs, place.settings, horizon, progress)
        verdict = promotion.judge(path, versions, who, trial)
    if promoted := verdict.won and not dry_run:
        promotion.promote(path, verdict, versions, who)
    if as_json:
        print_json({"promoted": promoted, **verdict.summary()})
    else:
        result = "is now" if promoted else "would become" if verdict.won else "does not become"
        results.print(f"{verdict.version} {result} the version for {listing([who])}.")
        print_findings([verdict.finding])
    if not verdict.won:
        raise typer.Exit(1)


@models.command()
def rollback(
    robot: MaybeRobot = None,
    store: MaybeStore = None,
    name: _Name = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="A reason to record in the history.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Return a robot to its previous model."""
    place = _Place(robot, store, name)
    versions = place.store()
    history = versions.history(place.robot())
    if (version := history.promoted()) is None:
        raise InputError(
            f"{listing([history.robot])}: has no promoted version, so there is nothing to roll "
            f"back. The store's robots are: {listing(versions.robots())}."
        )
    history.roll_back(version, reason)
    now = history.promoted()
    if as_json:
        print_json({"rolled_back": version, "version": now})
    else:
        goes = f"goes back to {now}" if now else "has no promoted version now"
        results.print(f"{version} is withdrawn. {listing([history.robot])} {goes}.")
