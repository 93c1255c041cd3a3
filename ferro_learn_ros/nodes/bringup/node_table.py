"""Which nodes make up each system. The launch files and `ferro-learn run` both read this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class NodeSpec:
    """One process. `name` is its node's, unless it has two."""

    name: str
    parameters: Mapping[str, bool] = field(default_factory=dict)
    """Passed after the robot file."""
    essential: bool = False
    """Whether the whole system ends when this node does."""
    prefix: str = ""

    @property
    def executable(self) -> str:
        """It is also the name of its module in this package."""
        return self.prefix + self.name


ROBOT = (
    NodeSpec("watchdog"),
    NodeSpec("control", essential=True),
    NodeSpec("adapt_and_monitor"),
)
SIM = tuple(
    replace(node, parameters={"simulated": True})
    for node in (*ROBOT, NodeSpec("sim", essential=True))
)
REPLAY = (
    NodeSpec("control", {"replay": True}, essential=True),
    NodeSpec("adapt", {"replay": True}),
    NodeSpec("player", essential=True),
)
MACHINE = (
    NodeSpec("watchdog", prefix="machine_"),
    NodeSpec("control", essential=True, prefix="machine_"),
)
NAMES = frozenset({"adapt", "control", "monitor", "player", "sim", "watchdog"})
"""Of the nodes."""
DISPLAY_TF = "ferro_learn/_tf"
"""Where rviz finds the robot's frame in a simulation or a replay, which must keep off `/tf`."""

MESSAGES_MISSING = (
    "The messages of ferro_learn_ros are not built. In a ROS workspace, run `colcon build`, source "
    "install/setup.bash and start from outside the source folder. Without ROS, install C and C++ "
    "compilers and Python's headers, then run `pip install '.[ros]'` in the source folder again."
)
