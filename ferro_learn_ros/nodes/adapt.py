"""The `adapt` node: refits the model to recent driving, in a process where it delays no tick."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes import convert
from ferro_learn_ros.nodes.inbox import Inbox
from ferro_learn_ros.nodes.interfaces import Calibration, Samples
from ferro_learn_ros.nodes.lifecycle import Managed
from ferro_learn_ros.nodes.process import serve
from ferro_learn_ros.runtime import Adapter

BACKLOG = 100
"""Messages kept while a fit runs: ten seconds of driving."""
IDLE = 0.05
"""s to wait for samples before looking at services and signals."""


class Adapt(Managed):
    """Takes samples from `control`, and answers with calibrations."""

    def __init__(self) -> None:
        super().__init__("adapt")
        self._adapter: Adapter | None = None
        prefix = self.configuration.options.private_prefix
        self._samples = Inbox(self.node, Samples, f"{prefix}/samples", BACKLOG)
        self._publisher = self.node.create_publisher(Calibration, f"{prefix}/calibration", 1)
        self.configuration.on_change = self._reconfigure
        self.start()

    def configure(self) -> None:
        self._adapter = Adapter(self.configuration.settings)

    def clean_up(self) -> None:
        self._adapter = None

    def step(self) -> None:
        self._samples.wait(IDLE)
        batches = [np.reshape(batch.values, (-1, batch.width)) for batch in self._samples.take()]
        if self._adapter and self.active and batches:
            found = self._adapter.update(np.vstack(batches))
            if found is not None:
                self._publisher.publish(convert.calibration(found))

    def _reconfigure(self, settings: Settings) -> None:
        if self._adapter:
            self._adapter.reconfigure(settings)


def main() -> None:
    serve(Adapt)


if __name__ == "__main__":
    main()
