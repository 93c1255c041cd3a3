"""The `adapt` node: refits the model to recent driving, in a process where it delays no tick."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes import convert
from ferro_learn_ros.nodes.inbox import Inbox
from ferro_learn_ros.nodes.interfaces import Calibration, Samples
from ferro_learn_ros.nodes.lifecycle import Managed
from ferro_learn_ros.nodes.process import serve
from ferro_learn_ros.runtime import Adapter
from ferro_learn_ros.store.memory import Memory

BACKLOG = 100
"""Messages kept while a fit runs: ten seconds of driving."""
IDLE = 0.05
"""s to wait for samples before looking at services and signals."""


class Adapt(Managed):
    """Takes samples from `control`, and answers with calibrations."""

    def __init__(self) -> None:
        super().__init__("adapt")
        self._adapter: Adapter | None = None
        self._memory: Memory | None = None
        self._has_samples = False
        prefix = self.configuration.options.private_prefix
        self._samples = Inbox(self.node, Samples, f"{prefix}/samples", BACKLOG)
        self._publisher = self.node.create_publisher(Calibration, f"{prefix}/calibration", 1)
        self.configuration.on_change = self._reconfigure
        self.start()

    def configure(self) -> None:
        settings, options = self.configuration.settings, self.configuration.options
        self._adapter, self._has_samples = Adapter(settings), False
        if options.replay or options.simulated:  # Neither may teach the real robot.
            return
        log = self.node.get_logger()
        self._memory = Memory(node_folder(), settings, self.node.get_namespace(), log.warning)
        if self._memory.recalled:
            log.info(f"Starting from the calibration in {self._memory.path}.")

    def deactivate(self, reason: str) -> None:
        super().deactivate(reason)
        if self._memory:
            self._memory.save()

    def clean_up(self) -> None:
        self._adapter = None

    def step(self) -> None:
        self._samples.wait(IDLE)
        batches = [np.reshape(batch.values, (-1, batch.width)) for batch in self._samples.take()]
        if self._adapter and self.active and batches:
            found, self._has_samples = self._adapter.update(np.vstack(batches)), True
            found = self._memory.merge(found) if self._memory else found
            self._publisher.publish(convert.calibration(found))
        elif self.active and self._memory and self._memory.recalled and not self._has_samples:
            self._publisher.publish(convert.calibration(self._memory.recollection))

    def _reconfigure(self, settings: Settings) -> None:
        if self._adapter:
            self._adapter.reconfigure(settings)


def main() -> None:
    serve(Adapt)


if __name__ == "__main__":
    main()
