"""The product of any checkout, through its public names alone. Another runs in its own process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from bench.cache import REPOSITORY, source_of
from bench.worker import Worker
from ferro_learn_ros.core.settings import Settings


def write_robot_file(settings: Settings, path: Path) -> Path:
    """Leave the defaults out, as an older checkout may not know their keys."""
    path.write_text(yaml.safe_dump(settings.model_dump(mode="json", exclude_defaults=True)))
    return path


class Product:
    """Runs its commands, and one armed `Loop` at a time, for which it stands in `drive`."""

    def __init__(self, tree: Path = REPOSITORY) -> None:
        self.version = source_of(tree / "ferro_learn_ros")
        self._messages: list[Any] = []
        self._own = Worker() if tree.resolve() == REPOSITORY.resolve() else None
        if self._own:
            return
        self._worker = subprocess.Popen(
            [sys.executable, REPOSITORY / "bench" / "worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(tree.resolve()), "OMP_NUM_THREADS": "1"},
        )
        weakref.finalize(self, self._worker.communicate)

    def command(self, *arguments: object) -> tuple[int, dict[str, Any]]:
        """Run `ferro-learn`, and return its exit status and its JSON."""
        return self._call("command", *arguments)

    def start(self, robot_file: Path, armed: bool = True) -> float:
        """Begin a new loop, and return its rate."""
        self._messages = []
        return self._call("start", robot_file, armed)

    def observe(self, message: Any) -> None:
        self._messages.append(message)

    def tick(self, now: float) -> SimpleNamespace:
        """Return the decision's `command`, `mode`, `regime` and `reason`."""
        messages, self._messages = self._messages, []
        return self._call("tick", now, messages)

    def parameters(self) -> dict[str, dict[str, Any]]:
        """Return the last decision's, as a command's JSON has them."""
        return self._call("parameters")

    def cpu_seconds(self) -> float:
        return self._call("cpu_seconds")

    def _call(self, *request: object) -> Any:
        if self._own:
            answer = self._own.answer(*request)
        else:
            pickle.dump(request, self._worker.stdin)
            self._worker.stdin.flush()
            answer = pickle.load(self._worker.stdout)
        if isinstance(answer, RuntimeError):
            raise answer
        return answer
