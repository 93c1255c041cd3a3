"""The `adapt` and `monitor` nodes in one process, as a robot starts them. It saves 100 MB."""

from __future__ import annotations

from ferro_learn_ros.nodes.adapt import Adapt
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.monitor import MonitorNode

if __name__ == "__main__":
    serve(Adapt, MonitorNode)
