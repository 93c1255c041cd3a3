"""`ferro-learn run`."""

from __future__ import annotations

import sys
import time
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import Json, MaybeRobot, MaybeSystem, console, print_json, require
from ferro_learn_ros.core.errors import InputError

_POLL = 0.05  # s


def run(
    robot: MaybeRobot = None,
    system: MaybeSystem = None,
    armed: Annotated[
        bool,
        typer.Option(
            "--armed",
            help="Arm at the start: it MOVES as soon as it gets a path, goal or velocity.",
        ),
    ] = False,
    namespace: Annotated[
        str, typer.Option(metavar="NS", help="The namespace of the nodes and their topics.")
    ] = "/",
    as_json: Json = False,
) -> None:
    """Start the ROS 2 nodes. They only observe until they are armed."""
    from ferro_learn_ros.core.robot_file import load_settings
    from ferro_learn_ros.nodes.bringup.node_table import MACHINE, ROBOT
    from ferro_learn_ros.nodes.bringup.process_group import NodeGroup, stop_requests

    if bool(robot) == bool(system):
        raise InputError("Give either --robot, for a wheeled robot, or --system, for any machine.")
    settings = load_settings(robot) if robot else None
    options = {"armed": armed} | ({"system": str(system.resolve())} if system else {})
    if settings and armed and (silence := settings.command.silence):
        raise InputError(f"{robot}: --armed needs a command.interface to send on, but {silence}.")
    require("ros")
    ended: dict[str, int] = {}
    with (
        stop_requests() as requests,
        NodeGroup(
            ROBOT if robot else MACHINE, settings, options, namespace, output=sys.stderr
        ) as nodes,
    ):
        while not requests and not nodes.essential & ended.keys():
            for name, status in nodes.ended().items() - ended.items():
                ended[name] = status
                console.print(f"The node {name} has ended, with status {status}.")
            time.sleep(_POLL)
        console.print("Ending the nodes. The watchdog stays until the robot rests.")
    if as_json:
        print_json({"exit_status": nodes.ended()})
    if failures := [status for status in ended.values() if status]:
        raise typer.Exit(2 if 2 in failures else 1)
