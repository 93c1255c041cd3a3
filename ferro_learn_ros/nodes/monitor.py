"""The `monitor` node: watches for wear, has the model retrained, and records faults.

It only listens, and as best effort, so that neither its work nor its death can hold up a tick.
"""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.robot_file import changed
from ferro_learn_ros.deploy.monitor import Monitor
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Calibration, Samples
from ferro_learn_ros.nodes.common.parameters import Configuration
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.rate import Throttle, time_on
from ferro_learn_ros.nodes.common.subscriptions import Inbox
from ferro_learn_ros.nodes.monitoring.flight_recorder import DEEP, Recorder
from ferro_learn_ros.nodes.outputs.status import DIAGNOSTICS_PERIOD, diagnostic

PERIOD = 0.1
"""s between polls of the topics, at most."""
LAST_LOOKS = 3
"""Made as it ends, which may be because `control` has just died."""
NICENESS = 10


class MonitorNode:
    """Feeds the monitor and the flight recorder."""

    def __init__(self) -> None:
        self.node = node = Node("monitor")
        configuration, self._ending = Configuration(node), ExitStack()
        settings, options, home = configuration.settings, configuration.options, node_folder()
        if options.simulated:  # Keep it out of the real robot's history.
            home = Path(self._ending.enter_context(tempfile.TemporaryDirectory()))
            settings = changed(settings, {"store.folder": "", "monitor.disk_budget": 0.0})
        name, log = node.get_namespace().lstrip("/"), node.get_logger()
        self._recorder = Recorder(node, settings, home / "faults" / name)
        self._monitor = Monitor(settings, home / "monitor" / name, self._recorder.keep, log.warning)
        self._ending.callback(self._monitor.close)
        self._samples = Inbox(node, Samples, f"{options.private_prefix}/samples", DEEP)
        self._calibrations = Inbox(node, Calibration, f"{options.private_prefix}/calibration", DEEP)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._diagnostics_due = Throttle(DIAGNOSTICS_PERIOD)
        self._metrics = None
        if settings.metrics.port:
            from ferro_learn_ros.nodes.monitoring.metrics import Metrics  # Prometheus takes 5 MB.

            self._metrics = Metrics(node, settings)

    def step(self) -> None:
        self._recorder.collect()
        self._recorder.write_fault()
        for batch in self._samples.take():
            self._monitor.add(np.reshape(batch.values, (-1, batch.width)))
        for message in self._calibrations.take():
            self._monitor.note(conversions.read_calibration(message))
        self._monitor.poll()
        if self._metrics:
            self._metrics.collect(attention=self._monitor.condition().warning)
        if self._diagnostics_due(time.monotonic()):
            self._publish()
        self._samples.wait(PERIOD)  # As `adapt` does, which may share this thread.

    def finish(self) -> None:
        with self._ending:
            for _ in range(LAST_LOOKS):
                time.sleep(PERIOD)
                self._recorder.collect()
            self._recorder.write_fault(ending=True)

    def _publish(self) -> None:
        node, condition = self.node, self._monitor.condition()
        status = diagnostic(node, condition.message, condition.values, warns=condition.warning)
        header = conversions.header(time_on(node.get_clock()))
        self._diagnostics.publish(DiagnosticArray(header=header, status=[status]))


def main() -> None:
    os.nice(NICENESS)
    serve(MonitorNode)


if __name__ == "__main__":
    main()
