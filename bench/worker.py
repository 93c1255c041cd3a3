"""The far side of `bench.product`: whichever `ferro_learn_ros` is on the path answers its calls."""

from __future__ import annotations

import io
import json
import os
import pickle
import sys
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ferro_learn_ros.runtime import Loop


class Worker:
    """Its methods are the calls."""

    def answer(self, name: str, *arguments: object) -> Any:
        try:
            return getattr(self, name)(*arguments)
        except Exception:  # noqa: BLE001 - the caller raises it
            return RuntimeError(traceback.format_exc())

    def command(self, *arguments: object) -> tuple[int, dict[str, Any]]:
        (program,) = entry_points(group="console_scripts", name="ferro-learn")
        sys.argv = ["ferro-learn", *map(str, arguments), "--json"]
        printed, status = io.StringIO(), 0
        try:
            with redirect_stdout(printed), redirect_stderr(io.StringIO()):
                program.load()()
        except SystemExit as end:
            status = int(end.code or 0)
        return status, json.loads(printed.getvalue())

    def start(self, robot_file: Path, armed: bool) -> float:
        self._loop = Loop.from_file(robot_file)
        if armed:
            self._loop.arm()
        return self._loop.rate

    def tick(self, now: float, messages: list[Any]) -> SimpleNamespace:
        for message in messages:
            self._loop.observe(message)
        self._last = last = self._loop.tick(now)
        words = {name: str(getattr(last, name)) for name in ("mode", "regime", "reason")}
        return SimpleNamespace(command=last.command, **words)

    def parameters(self) -> dict[str, dict[str, Any]]:
        fields = ("value", "std", "identified")
        return {k: {f: getattr(v, f) for f in fields} for k, v in self._last.parameters.items()}

    def cpu_seconds(self) -> float:
        return time.process_time()


if __name__ == "__main__":
    worker, answers = Worker(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        pickle.dump(worker.answer(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()
