"""Checks and compiles a version in a child process, at low priority.

In `control` that would miss ticks, and in `adapt` it would hold up the calibration. Here even a
bundle that crashes its reader, or exhausts the memory, costs the robot nothing.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Offer
from ferro_learn_ros.core.robot_file import dump_settings, load_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.hot_swap import prepare
from ferro_learn_ros.nodes.bringup.process_group import node_environment

NICENESS = 15
LONGEST = 900.0
"""s that it may take: a hundred times what a small computer needs."""
GRACE = 2.0
"""s that it has to end its compiler and tidy up."""
_ROBOT, _ANSWER = "robot.yaml", "answer.json"


class ChildPreparer:
    """One child at a time. If this process is killed, the child still ends when it is done."""

    def __init__(self) -> None:
        self._job: tuple[subprocess.Popen[bytes], Path, float] | None = None
        self._order: tuple[Settings, str] | None = None
        self._cleanup = ExitStack()

    def start(self, settings: Settings, version: str) -> None:
        self.close()
        self._order = settings, version  # `poll` starts it, since only that may fail.

    def poll(self) -> Offer | None:
        if self._order:
            order, self._order = self._order, None
            self._spawn(*order)
        assert self._job is not None
        process, folder, deadline = self._job
        if process.poll() is None and time.monotonic() < deadline:
            return None
        try:
            if process.returncode != 0:
                late = process.returncode is None
                how = "took too long" if late else f"ended with status {process.returncode}"
                raise OSError(f"the process that prepares it {how}")
            answer = json.loads((folder / _ANSWER).read_text())
        finally:
            self.close()
        if "offer" in answer:
            return Offer(**answer["offer"])
        raise (InputError if answer["at_fault"] else OSError)(answer["why"])

    def close(self) -> None:
        """End the child, if there is one."""
        self._job = self._order = None
        self._cleanup.close()

    def _spawn(self, settings: Settings, version: str) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="ferro_learn_")
        folder = Path(self._cleanup.enter_context(scratch))
        (folder / _ROBOT).write_text(dump_settings(settings), encoding="utf-8")
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(folder), version],
            env=node_environment(),
            stdin=subprocess.DEVNULL,
        )
        self._cleanup.callback(_end, process)
        with suppress(OSError):  # From outside, so that its imports are at low priority too.
            os.setpriority(os.PRIO_PROCESS, process.pid, NICENESS)
        self._job = process, folder, time.monotonic() + LONGEST


def _end(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE)
    process.kill()
    process.wait()


def main() -> None:
    folder, version = Path(sys.argv[1]), sys.argv[2]
    answer: dict[str, object]
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # So that it ends its compiler.
        answer = {"offer": asdict(prepare(load_settings(folder / _ROBOT), version))}
    except (InputError, OSError) as error:
        answer = {"at_fault": isinstance(error, InputError), "why": str(error)}
    except KeyboardInterrupt:
        raise SystemExit(1) from None
    (folder / _ANSWER).write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
