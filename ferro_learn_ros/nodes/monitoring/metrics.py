"""Prometheus metrics. They are read from what `control` publishes, so a scrape delays no tick."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from rclpy.node import Node

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.names import Mode, Regime
from ferro_learn_ros.core.reasons import is_fault
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.nodes.common import conversions, interfaces
from ferro_learn_ros.nodes.common.subscriptions import MAX_BYTES, NEWEST, Inbox
from ferro_learn_ros.nodes.monitoring.flight_recorder import DEEP
from ferro_learn_ros.runtime.model_version import history_of

PREFIX = "ferro_learn_"
STALE = 5.0
"""s without a status after which its gauges go: a dead `control` must not look active."""
TICK_BUCKETS = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
"""s, around the tick's budget of 1 ms and its usual period of 10."""


class Metrics:
    """Listens to `control`, and serves on `metrics.address` until the process ends."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._collector = StatusCollector(settings)
        self._statuses, self._regimes, self._parameters = (
            Inbox(node, kind, f"ferro_learn/{topic}", qos, largest=MAX_BYTES)
            for kind, topic, qos in (
                (interfaces.Status, "status", DEEP),
                (interfaces.Regime, "regime", DEEP),
                (interfaces.Parameters, "parameters", NEWEST),
            )
        )
        try:
            self._collector.serve()
        except InputError as error:  # The node that hosts us has more important work.
            node.get_logger().error(str(error))

    def collect(self, *, attention: bool) -> None:
        """Take what was published since the last call, and whether the monitor warns."""
        self._collector.attention = attention
        for status in self._statuses.take():
            self._collector.add_status(status)
        for regime in self._regimes.take():
            self._collector.add_regime(regime)
        for parameters in self._parameters.take():
            self._collector.add_parameters(parameters)


class StatusCollector:
    """What a scrape reads. The server's threads see only messages that nothing changes any more."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.registry = settings, CollectorRegistry()
        self.attention = False
        self._status: Any = None
        self._parameters: list[Any] = []
        self._received_at = time.monotonic()
        self._history = None
        with suppress(InputError):  # `control` and `adapt` say what is wrong with a store.
            self._history = history_of(settings)

        name, text = f"{PREFIX}tick_cpu_seconds", "CPU time of a tick."
        self._ticks = Histogram(name, text, buckets=TICK_BUCKETS, registry=self.registry)
        name, text = f"{PREFIX}faults", "Stops caused by a fault."
        self._faults = Counter(name, text, registry=self.registry)
        name, text = f"{PREFIX}regime_ticks", "Ticks in each regime."
        regimes = Counter(name, text, ["regime"], registry=self.registry)
        self._regimes = {str(each): regimes.labels(str(each)) for each in Regime}
        self.registry.register(self)

    def serve(self) -> None:
        """Answer scrapes from a thread of its own."""
        address, port = self._settings.metrics.address, self._settings.metrics.port
        try:
            start_http_server(port, address, self.registry)
        except OSError as error:
            raise InputError(
                f"No metrics are served on {address}, port {port}: {error.strerror}. "
                "Choose another metrics.port, or an address of this computer."
            ) from None

    def add_status(self, status: Any) -> None:
        for seconds in status.tick_times:
            self._ticks.observe(seconds)
        if _fault(status) and not _fault(self._status):
            self._faults.inc()
        self._status, self._received_at = status, time.monotonic()

    def add_regime(self, message: Any) -> None:
        if counter := self._regimes.get(message.regime):
            counter.inc()

    def add_parameters(self, message: Any) -> None:
        self._parameters = message.parameters

    def collect(self) -> Iterator[Metric]:
        """Yield all that is worked out at each scrape."""
        status, age = self._status, time.monotonic() - self._received_at
        yield _gauge("status_age_seconds", "Time since control's last status.", age)
        text = "1 while the monitor warns of drift, or of a model that awaits promotion."
        yield _gauge("monitor_warning", text, self.attention)
        if self._history:
            with suppress(InputError):
                count = sum(event.kind == "rolled_back" for event in self._history.events())
                yield _counter("rollbacks", "Versions that were refused or rolled back.", count)
        if status is None:
            return
        yield _counter("ticks", "Ticks since control was activated.", status.ticks)
        yield _counter("late_ticks", "Ticks that began half a period late.", status.late_ticks)
        yield _counter("dropped_messages", "Inputs dropped as invalid.", status.dropped)
        if age < STALE:
            yield from self._of_status(status)
            yield from _of_parameters(self._parameters)

    def _of_status(self, status: Any) -> Iterator[Metric]:
        names = {(self._settings.store.name, status.model): 1.0}
        yield _family("info", "The robot, and the version that it runs.", names, "robot", "model")
        modes = {(str(mode),): status.mode == mode for mode in Mode}
        yield _family("mode", "1 for the current mode.", modes, "mode")
        if reason := _fault(status):
            yield _family("fault", "1 while a fault keeps it stopped.", {(reason,): 1.0}, "reason")
        yield _gauge("compiled", "0 when the solver runs interpreted.", status.compiled)
        if not math.isnan(status.position_error):
            text = "The error of the last one-second prediction."
            yield _gauge("prediction_error_meters", text, status.position_error)
            yield _gauge("prediction_error_radians", text, status.heading_error)


def _of_parameters(messages: list[Any]) -> Iterator[Metric]:
    estimates, terrain, familiarity = conversions.read_surroundings(messages)
    for field, text in (
        ("value", "A physical parameter, as estimated."),
        ("std", "Its standard deviation."),
        ("identified", "1 if the data determined it."),
    ):
        values = {(name, each.unit): getattr(each, field) for name, each in estimates.items()}
        yield _family(f"parameter_{field}", text, values, "parameter", "unit")
    if terrain:
        yield _family("terrain", "1 for the recognised terrain.", {(terrain,): 1.0}, "terrain")
    if familiarity is not None:
        yield _gauge("familiarity", "1 in conditions like the training's, down to 0.", familiarity)


def _fault(status: Any) -> str:
    stopped = status is not None and status.mode == Mode.STOPPED and is_fault(status.reason)
    return str(status.reason) if stopped else ""


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, text, value=float(value))


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(PREFIX + name, text, value=float(value))


def _family(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    """Names from users go into label values alone, which the library escapes."""
    family = GaugeMetricFamily(PREFIX + name, text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family
