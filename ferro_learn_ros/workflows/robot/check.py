"""Checks a log, or the live robot: what is heard of that becomes a log like any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.logs import Log, open_log
from ferro_learn_ros.logs.folders import largest_run
from ferro_learn_ros.workflows.robot.replay import ReplayResult, ReplayTrial, replay


@dataclass(frozen=True)
class Check:
    """All that was found."""

    result: ReplayResult | None
    """None when the robot's wheels were never heard."""
    findings: list[Finding]

    def count(self, severity: str) -> int:
        """Return how many findings are this severe."""
        return sum(finding.severity == severity for finding in self.findings)

    def summary(self) -> dict[str, Any]:
        """Return it as plain data for JSON."""
        nothing = {"duration": 0.0, "parameters": {}, "regimes": [], "rates": {}}
        summary = self.result.summary() if self.result else nothing
        summary.pop("prediction_error", None)  # that judges settings, which is replay's job
        return {**summary, "findings": [asdict(finding) for finding in self.findings]}


def check_log(path: Path, settings: Settings) -> Check:
    """Check a recorded log or, in a folder of several, the largest."""
    try:
        log, findings = open_log(path, settings), []
    except InputError:
        if not path.is_dir() or (run := largest_run(path)) == path:
            raise
        message = f"Of the runs in {path}, only the largest was checked: {run.name}."
        log, findings = open_log(run, settings), [Finding("one_of_several", "info", message)]
    return _check(log, settings, findings)


def check_live(
    settings: Settings,
    namespace: str,
    seconds: float,
    drive: tuple[float, float] | None,
    say: Callable[[str], None],
) -> Check:
    """Listen for `seconds`; or, given a space and a speed, for as long as a drive in them takes."""
    from ferro_learn_ros.nodes.clients.live_check import listening

    with listening(settings, namespace) as listener:
        findings = []
        if drive:
            from ferro_learn_ros.nodes.clients.calibration_drive import calibration_drive

            findings += calibration_drive(listener, settings, *drive, say)
        else:
            say(f"Listening for {seconds:g} s. Drive meanwhile, so that signs and units show.")
            listener.listen(seconds)
        return _check(listener.log(), settings, [*findings, *listener.findings()])


def _check(log: Log | None, settings: Settings, findings: Sequence[Finding]) -> Check:
    result = replay(log, ReplayTrial("check", {}, settings)) if log else None
    told = {finding.code for finding in findings}
    rest = [each for each in result.findings if each.code not in told] if result else []
    return Check(result, [*findings, *rest])
