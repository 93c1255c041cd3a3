"""Starts the nodes of a table as child processes, and ends them with the robot at rest."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.bringup.node_table import MESSAGES_MISSING, NodeSpec

PARENT_VARIABLE = "FERRO_LEARN_PARENT"
"""Names the process that started a node, so that the node can end if that one is killed."""
GRACE = 10.0
"""s that a node has to end before it is killed. If `control` is, the watchdog brakes on."""


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect the signals that ask a process to end, instead of letting them interrupt it."""
    requests: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: requests.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    }
    try:
        yield requests
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def require_messages() -> None:
    """Refuse early what every node would refuse in turn."""
    spec = find_spec("ferro_learn_ros.msg")
    if spec is None or spec.origin is None:
        raise InputError(MESSAGES_MISSING)


class NodeGroup:
    """The running nodes, as a context manager. `processes` holds each by its name."""

    def __init__(
        self,
        nodes: Sequence[NodeSpec],
        settings: Settings | None,
        options: Mapping[str, Any] | None = None,
        namespace: str = "/",
        output: IO[Any] | None = None,
    ) -> None:
        require_messages()
        namespace = "/" + namespace.strip("/")
        if not re.fullmatch(r"/|(/[A-Za-z_]\w*)+", namespace, re.ASCII):
            raise InputError(
                f"The namespace {namespace!r} is not valid. Use letters, digits and underscores, "
                "and begin with a letter."
            )
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.essential = {node.name for node in nodes if node.essential}
        self._folder = tempfile.TemporaryDirectory(prefix="ferro_learn_")
        robot_file = Path(self._folder.name, "robot.yaml")
        if settings:
            robot_file.write_text(dump_settings(settings), encoding="utf-8")
        files = ["--params-file", str(robot_file)] if settings else []
        try:
            for node in nodes:
                arguments = [*files, "-r", f"__ns:={namespace}"]
                for key, value in {**(options or {}), **node.parameters}.items():
                    arguments += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
                self.processes[node.name] = start_node(node.executable, arguments, output)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> NodeGroup:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ended(self) -> dict[str, int]:
        """Return the exit status of each node that has ended."""
        statuses = {name: process.poll() for name, process in self.processes.items()}
        return {name: status for name, status in statuses.items() if status is not None}

    def close(self) -> None:
        """End `control`, then the watchdog, and only then what they may need in order to brake."""
        first = [name for name in ("control", "watchdog") if name in self.processes]
        for name in dict.fromkeys([*first, *self.processes]):
            process = self.processes[name]
            process.terminate()
            if name == "watchdog":
                process.send_signal(signal.SIGCONT)
                process.wait()  # It is never killed: it stays until the robot rests.
            try:
                process.wait(GRACE)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._folder.cleanup()


def start_node(name: str, arguments: list[str], output: IO[Any] | None) -> subprocess.Popen[bytes]:
    """Start one node with these ROS arguments."""
    return subprocess.Popen(
        [sys.executable, "-m", f"ferro_learn_ros.nodes.{name}", "--ros-args", *arguments],
        env=node_environment(),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )


def node_environment() -> dict[str, str]:
    """Return the variables for a node that is to end when this process does."""
    # `-m` searches the working folder, where a source tree may hide the built messages.
    return {"PYTHONSAFEPATH": "1", **os.environ, PARENT_VARIABLE: str(os.getpid())}
