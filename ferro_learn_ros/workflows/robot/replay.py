"""Runs the online loop over a log. It is never armed, so it judges estimates, not control."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Command
from ferro_learn_ros.core.robot_file import FIELDS, changed, flatten, load_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.yaml_file import parse_yaml
from ferro_learn_ros.logs import Log, open_log
from ferro_learn_ros.logs.clock import JUMP_BACK, Stopwatch
from ferro_learn_ros.report.recording import MAX_FRAMES, Frame, Recording
from ferro_learn_ros.runtime import Decision, Loop
from ferro_learn_ros.workflows.checks.log_findings import Diagnosis

MAX_TRIALS = 64
"""Combinations in one comparison. Each is a whole replay."""
HEADING_ARM = 0.5
"""m. Weighs a heading error as the offset that it causes after this much more driving."""
IDLE_PERIOD = 0.05
"""s between ticks while no message arrives: short enough for the loop's timers to run true."""
MAX_SILENCE = 2.0
"""s without any message after which ticks are skipped: they could only repeat that it is silent."""
_PROGRESS_TICKS = 100
"""Ticks between two updates of a progress bar."""
_UNJUDGED = ("control.", "safety.", "frames.", "store.", "metrics.", "monitor.")
"""The sections that shape commands or the nodes, and no estimate."""


@dataclass(frozen=True)
class ReplayTrial:
    """One set of settings to replay with."""

    name: str
    changes: Mapping[str, Any]
    """The settings that differ from the robot file's, by dotted key."""
    settings: Settings


@dataclass(frozen=True)
class ReplayResult:
    """What one trial showed."""

    trial: ReplayTrial
    recording: Recording
    findings: list[Finding]
    rates: Mapping[str, float]
    """Hz, by sensor."""

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        findings = [asdict(item) for item in self.findings]
        return {**self.recording.summary(), "rates": self.rates, "findings": findings}

    @property
    def score(self) -> float:
        """m: the position and heading errors of its predictions, as one figure."""
        error = self.recording.summary().get("prediction_error")
        if not error or None in error.values():
            return math.inf
        return math.hypot(error["position"], error["heading"] * HEADING_ARM)


def _refuse_unjudged(key: str) -> None:
    if key.startswith(_UNJUDGED) and key != "control.model":
        raise InputError(
            f"--set {key}: a replay never drives the robot, so it cannot judge this setting. "
            "Compare the controller's settings in closed loop, with `ferro-learn tune --set`."
        )


def plan_trials(
    robot: Path, assignments: Sequence[str], refuse: Callable[[str], None] = _refuse_unjudged
) -> list[ReplayTrial]:
    """Expand `key=value` and `key=a,b` into every combination, and validate them all.

    `refuse` raises for a key whose values cannot be ranked.
    """
    choices: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment}: write key=value, such as adapt.window=5.")
        values = parse_yaml(f"[{text}]", f"--set {key}") or [""]
        if key in FIELDS and "tuple" in str(FIELDS[key].annotation) and "[" not in text:
            values = [values]  # one list, written without its brackets
        choices.setdefault(key, []).extend(values)
    if (count := math.prod(map(len, choices.values()))) > MAX_TRIALS:
        raise InputError(f"--set gives {count} combinations. Compare at most {MAX_TRIALS}.")
    for key, values in choices.items():
        if len(values) > 1 and key in FIELDS:
            refuse(key)
    trials = []
    for combination in itertools.product(*choices.values()):
        overrides = dict(zip(choices, combination, strict=True))
        varied = [f"{key}={value}" for key, value in overrides.items() if len(choices[key]) > 1]
        settings = load_settings(robot, overrides)
        changes = {key: value for key, value in flatten(settings).items() if key in overrides}
        trials.append(ReplayTrial(", ".join(varied) or "estimate", changes, settings))
    return trials


def open_logs(path: Path, trials: Sequence[ReplayTrial]) -> list[Log]:
    """Return each trial's log, reading it again only for settings that choose other data."""
    logs: dict[object, Log] = {}

    def log_for(settings: Settings) -> Log:
        choice = (settings.robot, settings.imu, settings.topics, settings.columns, settings.command)
        if choice not in logs:
            logs[choice] = open_log(path, settings)
        return logs[choice]

    return [log_for(trial.settings) for trial in trials]


def replay(
    log: Log,
    trial: ReplayTrial,
    progress: Callable[[str, float], None] = lambda *_: None,
    span: tuple[float, float] = (0.0, math.inf),
    signals: Path | None = None,
) -> ReplayResult:
    """Replay the seconds in `span`, and write every estimate as a bag in the folder `signals`."""
    diagnosis = Diagnosis(log, trial.settings)  # All of the log, which shows its quirks best.
    settings, part = observing(diagnosis.settings), log.between(*span)
    recording = Recording(trial.name, start=0.0)
    recording.begins = begins = span[0]
    stage = f"Replaying with {trial.name}" if trial.changes else "Replaying"
    with ExitStack() as stack:
        writer = None
        if signals:
            from ferro_learn_ros.workflows.robot.signals import SignalWriter

            writer = stack.enter_context(SignalWriter(signals, settings))
        for tick, (elapsed, decision) in enumerate(decisions(part, Loop(settings))):
            if not tick % _PROGRESS_TICKS:
                progress(stage, elapsed / (part.duration or 1.0))
            diagnosis.watch(begins + elapsed, decision)
            recording.add(Frame.of(decision, begins + elapsed))
            if writer:
                writer.write(decision)
    last = recording.frames[-1]
    recording.add(replace(last, time=max(begins + part.duration, last.time)))
    if signals:  # Only a report shows them.
        add_commands(recording, part, settings, begins)
    rates = {name: timing.rate for name, timing in diagnosis.survey.timing.items()}
    return ReplayResult(trial, recording, diagnosis.findings(recording.parameters), rates)


def add_commands(recording: Recording, log: Log, settings: Settings, begins: float) -> None:
    """Add what the base was told and what the control node said, for a log that begins then."""
    times = ((begins + time - log.start, status) for time, status in log.statuses)
    recording.add_statuses([each for each in times if 0 <= each[0] - begins <= log.duration])
    if settings.command.takes_torque or not log.counts[Command]:
        return
    watch, rows, shortest = Stopwatch(log.start), recording.commands, log.duration / MAX_FRAMES
    for arrival, message in log:
        time = begins + watch.advance(arrival)
        since = time - rows[-1][0] if rows else math.inf
        if isinstance(message, Command) and since >= shortest:
            speed, turn = message.values[0], message.values[-1]
            if settings.robot.drive == "ackermann" and math.isfinite(turn):
                turn = speed * math.tan(turn) / (settings.robot.wheelbase or 1.0)
            if since > shortest + MAX_SILENCE:
                rows.append((time, math.nan, math.nan))
            rows.append((time, speed, turn))


def observing(settings: Settings) -> Settings:
    """Return settings with which a loop builds no solver. It still learns from logged commands."""
    return changed(settings, {"command.listen_only": True})


def decisions(log: Log, loop: Loop) -> Iterator[tuple[float, Decision]]:
    """Tick on the control node's beat, leaving out most ticks that have no news."""
    period, watch = 1 / loop.rate, Stopwatch(log.start)
    idle_period = period * max(math.floor(IDLE_PERIOD / period), 1)
    due = latest = log.start
    for arrival, message in log:
        if arrival < latest - JUMP_BACK:
            yield watch.advance(latest), loop.tick(due)
            due = arrival
        while due < arrival:
            yield watch.advance(due), loop.tick(due)
            silent = due > latest + MAX_SILENCE
            wait = period * math.ceil((arrival - due) / period)
            due += wait if silent else min(wait, idle_period)
        latest = arrival
        loop.observe(message)
    yield watch.advance(latest), loop.tick(due)
