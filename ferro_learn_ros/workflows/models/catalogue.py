"""What a store holds, and what a bundle says of itself: as plain data, and as tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ferro_learn_ros.core.charts import Section
from ferro_learn_ros.core.errors import InputError, listing
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.robot_file import flatten, spell
from ferro_learn_ros.report import wording
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.store.promotion_and_rollback import Event
from ferro_learn_ros.store.robot import RobotBundle
from ferro_learn_ros.store.versions import Store

Facts = Mapping[str, Any]

_NO_VERSION = "its robot file"


def deployment(store: Store, robot: str) -> dict[str, Any]:
    """Return what a robot should run, what it last said that it runs, and since when."""
    history = store.history(robot)
    running = history.running()
    return {
        "promoted": history.promoted(),
        "running": running.version if running else None,
        "since": running.time if running else None,
    }


def deployment_cells(facts: Facts) -> list[str]:
    """Spell that for the columns Promoted and Running."""
    since = facts["since"]
    running = f"{facts['running'] or _NO_VERSION}, since {moment(since)}" if since else "unknown"
    return [facts["promoted"] or "none", running]


def facts_of(model: RobotBundle | MachineBundle, version: str) -> dict[str, Any]:
    """Return a bundle's origin, settings, scores and parameters."""
    manifest = model.manifest
    if isinstance(model, RobotBundle):
        robot = model.manifest.robot.model_dump(mode="json", exclude_defaults=True)
        kind, settings = "robot", {**flatten(robot, "robot."), **model.manifest.settings}
    else:
        system = model.manifest.system.model_dump(mode="json", exclude_defaults=True)
        kind, settings = "system", flatten(system)
    return {
        "version": version,
        "kind": kind,
        **manifest.origin.model_dump(mode="json", exclude={"fingerprints"}),
        "parts": {slot: part.learner for slot, part in model.parts.items()},
        "parameters": {name: asdict(each) for name, each in manifest.parameters.items()},
        "scores": manifest.scores,
        "settings": settings,
    }


def survey(store: Store, robot: str | None) -> tuple[dict[str, Any], list[Section], list[Finding]]:
    """List the robots and the versions; or one robot, its versions and its history."""
    robots, facts, findings = {}, [], []
    events: list[Event] = []

    def read(name: str, *, is_robot: bool) -> None:
        try:
            if is_robot:
                robots[name] = deployment(store, name)
                events.extend(store.history(name).events() if robot else ())
            else:
                facts.append(facts_of(store.load(name), name))
        except InputError as error:
            findings.append(Finding("damaged", "error", str(error)))

    for name in [robot] if robot else store.robots():
        read(name, is_robot=True)
    for version in {e.version for e in events if e.version} if robot else store.versions():
        read(version, is_robot=False)
    facts.sort(key=lambda each: (each["created"], each["version"]))

    deployed = [[text(name), *deployment_cells(each)] for name, each in robots.items()]
    versions = [
        [f["version"], moment(f["created"]), f["parent"] or "", _holds(f), listing(f["logs"], 3)]
        for f in facts
    ]
    sections = [
        _table("Robots", ["Robot", "Promoted", "Running"], deployed),
        _table("Versions", ["Version", "Fitted", "Parent", "Holds", "Logs"], versions),
        history_section(events),
    ]
    return {"robots": robots, "versions": facts, "events": dumped(events)}, sections, findings


def events_of(store: Store, version: str) -> list[Event]:
    """Return every robot's events with a version, and those that ended its runs."""
    found = []
    for robot in store.robots():
        was_running = False
        for event in store.history(robot).events():
            if event.version == version or (was_running and event.kind == "running"):
                found.append(event)
            was_running = event.version == version if event.kind == "running" else was_running
    return found


def dumped(events: Sequence[Event]) -> list[dict[str, Any]]:
    """Return events as plain data."""
    return [event.model_dump() for event in events]


def history_section(events: Sequence[Event]) -> Section:
    """Tabulate events."""
    rows = [
        [
            moment(e.time),
            text(e.robot),
            e.kind.replace("_", " "),
            e.version or _NO_VERSION,
            text(e.reason),
        ]
        for e in events
    ]
    return _table("History", ["Time", "Robot", "Event", "Version", "Why"], rows)


def side_by_side(models: Sequence[Facts]) -> list[Section]:
    """Tabulate bundles, a column each. Of several, only the settings that differ are shown."""

    def table(title: str, columns: Sequence[Mapping[str, str]], *, every: bool = True) -> Section:
        keys = dict.fromkeys(key for column in columns for key in column)
        rows = [[text(key), *(text(column.get(key, "")) for column in columns)] for key in keys]
        rows = [row for row in rows if every or len(set(row[1:])) > 1]
        return _table(title, ["", *(each["version"] for each in models)], rows)

    origins = [
        {
            "Fitted": moment(each["created"]),
            "Logs": f"{listing(each['logs'], 5)} ({each['duration']:.4g} s)",
            "Parent": each["parent"] or "none",
            "Holds": _holds(each),
            "Seed": str(each["seed"]),
        }
        for each in models
    ]
    scores = [{k: f"{v:.3g}" for k, v in flatten(each["scores"]).items()} for each in models]
    settings = [{k: spell(v) for k, v in each["settings"].items()} for each in models]
    return [
        table("Origin", origins),
        table("Parameters, with 95% intervals", [wording.estimates(each)[0] for each in models]),
        table("Scores within the fit, on data that it held out", scores),
        table("Settings", settings, every=len(models) == 1),
    ]


def text(name: str) -> str:
    """Return a user's text, with whatever cannot be printed spelt out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)


def moment(time: str) -> str:
    """Shorten a time in ISO 8601."""
    return text(time.replace("T", " ").replace("+00:00", " UTC"))


def _holds(facts: Facts) -> str:
    return ", ".join([f"a {facts['kind']}'s physics", *facts["parts"].values()])


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Section:
    return Section(title, table=[header, *rows] if rows else ())
