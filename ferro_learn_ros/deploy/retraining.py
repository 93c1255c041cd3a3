"""Retrains by the command line, as a person would, in processes that only get idle time."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferro_learn_ros.core.names import FINE_TUNE
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.core.settings import Settings

WAITING = "waiting-model"
"""The folder of a winner that needs a person. Its hyphen keeps it apart from any namespace's."""

_PREFIX = ".retraining-"
_PROGRAM = "from ferro_learn_ros.cli.main import main; main()"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_NICEST = 19


@dataclass(frozen=True)
class RetrainingOutcome:
    """How a retraining ended."""

    won: bool
    message: str


class Retraining:
    """One `fit`, and then one `models promote`. Nothing here waits for them."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        learner: str,
        logs: Sequence[Path],
        held_out: Sequence[Path],
    ) -> None:
        """A winner that may not be promoted is left in `folder / WAITING`."""
        self.learner, self._held_out, self._promote = learner, held_out, settings.monitor.promote
        self._waiting = folder / WAITING
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
        self._robot, self._model = self._scratch / "robot.yaml", self._scratch / "model"
        self._fitted = False
        try:
            self._robot.write_text(dump_settings(settings), encoding="utf-8")
            self._process = self._start("fit", *logs, "--learner", learner, "--out", self._model)
        except OSError:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise

    def poll(self) -> RetrainingOutcome | None:
        """Return the outcome once there is one. It may raise OSError."""
        if (status := self._process.poll()) is None:
            return None
        result = self._result()
        message = " ".join(
            each["message"]
            for each in result.get("findings", ())
            if self._fitted or each["severity"] == "error"
        )
        message = message or f"`ferro-learn` ended with status {status}. {self._last_error_line()}"
        if not self._fitted:
            # If a new residual is not kept, new physics may still win. If a tuned one is not,
            # the model is the old one.
            if not result.get("model") or (status and self.learner == FINE_TUNE):
                return RetrainingOutcome(False, message)
            self._fitted, asking = True, [] if self._promote else ["--dry-run"]
            self._process = self._start("models", "promote", self._model, *self._held_out, *asking)
            return None
        if not result.get("won"):
            return RetrainingOutcome(False, message)
        if self._promote:
            return RetrainingOutcome(True, f"Promoted {result['version']}. {message}")
        return RetrainingOutcome(True, f"{message} To use it, run: {self._leave()}")

    def close(self) -> None:
        """End whatever still runs, and remove its files."""
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _start(self, *arguments: str | Path) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _PROGRAM, *arguments, "--robot", self._robot, "--json"]
        with (self._scratch / "out").open("wb") as out, (self._scratch / "err").open("wb") as err:
            process = subprocess.Popen(
                command,
                env=os.environ | _ONE_THREAD | {"PYTHONSAFEPATH": "1"},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        give_way(process.pid)
        return process

    def _result(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self._scratch / "out").read_bytes()))
        except ValueError:
            return {}

    def _last_error_line(self) -> str:
        text = (self._scratch / "err").read_text(encoding="utf-8", errors="replace")
        return text.strip().rpartition("\n")[2][-200:]

    def _leave(self) -> str:
        """Keep the winner with its held-out logs, and return the command that promotes it."""
        for log in self._held_out:
            shutil.copytree(log, self._scratch / log.name)
        for name in ("out", "err"):
            (self._scratch / name).unlink()
        shutil.rmtree(folder := self._waiting, ignore_errors=True)
        self._scratch.rename(folder)
        logs = [folder / log.name for log in self._held_out]
        words = ["models", "promote", folder / "model", *logs, "--robot", folder / "robot.yaml"]
        return shlex.join(["ferro-learn", *map(str, words)])


def give_way(pid: int) -> None:
    """Let a process run only when nothing else would, and be the first killed for memory."""
    with suppress(OSError, AttributeError):  # All but the first are Linux's alone.
        os.setpriority(os.PRIO_PROCESS, pid, _NICEST)
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000", encoding="ascii")
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))


def sweep(folder: Path) -> None:
    """Remove what a monitor that was killed left half made."""
    for pattern in (f"{_PREFIX}*", ".partial-*"):
        for each in folder.glob(pattern):
            shutil.rmtree(each, ignore_errors=True)
