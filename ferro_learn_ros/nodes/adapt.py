"""The `adapt` node: refits the model and tries new versions, where that delays no tick."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

import numpy as np

from ferro_learn_ros.core import messages
from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.deploy.hot_swap import HotSwapper
from ferro_learn_ros.nodes.adaptation.preparer import ChildPreparer
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.interfaces import Calibration, Offer, Samples
from ferro_learn_ros.nodes.common.lifecycle import LifecycleWorker
from ferro_learn_ros.nodes.common.process import serve
from ferro_learn_ros.nodes.common.subscriptions import Inbox
from ferro_learn_ros.store.saved_calibration import SavedCalibration

BACKLOG = 100
"""Messages kept while a fit runs: ten seconds of driving."""
IDLE = 0.05
"""s to wait for samples before looking at services and signals."""


class Adapt(LifecycleWorker):
    """Takes samples from `control`, and answers with calibrations and promoted versions."""

    def __init__(self) -> None:
        super().__init__("adapt")
        self._swapper: HotSwapper | None = None
        self._preparer = ChildPreparer()
        self._memory: SavedCalibration | None = None
        self._has_samples = False
        prefix = self.configuration.options.private_prefix
        self._samples = Inbox(self.node, Samples, f"{prefix}/samples", BACKLOG)
        self._publisher = self.node.create_publisher(Calibration, f"{prefix}/calibration", 1)
        self._offers = self.node.create_publisher(Offer, f"{prefix}/offer", 1)
        self.configuration.on_change = self._reconfigure
        self.start()

    def configure(self) -> None:
        settings, options = self.configuration.settings, self.configuration.options
        log = self.node.get_logger()
        real = not (options.replay or options.simulated)  # Neither may change the robot's store.
        self._swapper = HotSwapper(
            settings, report=log.info, warn=log.warning, preparer=self._preparer, follow=real
        )
        self._has_samples = False
        if real:
            self._recall(self._swapper)

    def deactivate(self, reason: str) -> None:
        super().deactivate(reason)
        if self._memory:
            self._memory.save()

    def clean_up(self) -> None:
        self._swapper = None
        self._preparer.close()

    def finish(self) -> None:
        super().finish()
        self._preparer.close()

    def step(self) -> None:
        self._samples.wait(IDLE)
        batches, swapper = self._samples.take(), self._swapper
        if swapper is None or not self.active:
            return
        for version, group in groupby(batches, key=lambda batch: batch.version):
            rows = np.vstack([np.reshape(batch.values, (-1, batch.width)) for batch in group])
            self._update(swapper, rows, version)
        if self._memory and self._memory.recalled and not self._has_samples:
            kept = replace(self._memory.initial, version=swapper.version)
            self._publisher.publish(conversions.calibration(kept))

    def _update(self, swapper: HotSwapper, rows: messages.Array, version: str) -> None:
        before, self._has_samples = swapper.version, True
        answers = swapper.update(rows, version)
        if self._memory and swapper.version != before:
            self._memory.save()
            self._recall(swapper)
        for answer in answers:
            if isinstance(answer, messages.Offer):
                self._offers.publish(conversions.offer(answer))
            else:
                found = self._memory.merge(answer) if self._memory else answer
                self._publisher.publish(conversions.calibration(found))

    def _recall(self, swapper: HotSwapper) -> None:
        """Open the running version's memory. An older one's would overrule a newer fit."""
        log, name = self.node.get_logger(), self.node.get_namespace()
        self._memory = SavedCalibration(node_folder(), swapper.settings, name, log.warning)
        if self._memory.recalled:
            log.info(f"Starting from the calibration in {self._memory.path}.")

    def _reconfigure(self, settings: Settings) -> None:
        if self._swapper:
            self._swapper.reconfigure(settings)


if __name__ == "__main__":
    serve(Adapt)
