"""The demo: a simulated robot on the real nodes, then the same course without adaptation."""

from __future__ import annotations

import math
import os
import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from ferro_learn_ros.core.files import write_atomically
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate, PredictionError
from ferro_learn_ros.core.names import Mode, Regime
from ferro_learn_ros.core.robot_file import dump_settings
from ferro_learn_ros.logs.bag_writer import BagWriter
from ferro_learn_ros.nodes.bringup.loopback import loopback_environment, private_namespace
from ferro_learn_ros.nodes.bringup.node_table import SIM
from ferro_learn_ros.nodes.bringup.process_group import NodeGroup, stop_requests
from ferro_learn_ros.nodes.clients.demo_observer import Observer
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.report.recording import Frame, Recording
from ferro_learn_ros.report.run_page import write_report
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import COURSES, DEMO_ROBOT, Friction, Payload, drive

POLL = 0.1
"""s between looks at the nodes."""
STARTUP_LIMIT = 60.0
"""s after which nodes that have not found each other never will."""
# A desktop pauses programs for longer than a robot's computer may, and nothing here can be hurt.
_PATIENT = {"safety.watchdog_timeout": 1.0, "safety.sensor_timeout": 1.0}
_T = TypeVar("_T")
_NEXT = "Record a bag of your own robot, and run:\nferro-learn init BAG --out robot.yaml"


class DemoError(RuntimeError):
    """The nodes did not run the course."""


@dataclass(frozen=True)
class Progress:
    """The live run at a glance."""

    elapsed: float
    mode: str
    frame: Frame


class Demo:
    """Call `prepare`, `run_live` and `compare`, in that order. Results go in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.bag, self.robot_file = folder / "bag", folder / "robot.yaml"
        self.report, self.log = folder / "report.html", folder / "nodes.log"
        self.course = COURSES["demo"](DEMO_ROBOT)
        self._headings = np.unwrap(np.asarray(self.course.reference.yaw))
        self.events = [(event.time, _label(event)) for event in self.course.scene.events]
        self.findings: list[Finding] = []
        self._settings = DEMO_ROBOT.settings(_PATIENT)

    def prepare(self) -> None:
        """Compile the solver into the cache, so that the nodes start at once."""
        write_atomically(self.robot_file, dump_settings(self._settings))
        Loop(self._settings)

    def run_live(self, show: Callable[[Progress], None]) -> Recording:
        """Drive the course over DDS on loopback, and write the bag."""
        namespace = private_namespace()
        with ExitStack() as stack:
            requests = stack.enter_context(stop_requests())
            ros_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ferro_learn_"))
            os.environ.update(loopback_environment(), ROS_HOME=ros_home)
            node = stack.enter_context(temporary_node("observer", namespace))
            observer = Observer(node, self._settings)
            bag = stack.enter_context(BagWriter(self.bag, self._settings))
            log = stack.enter_context(self.log.open("w"))
            options = {"armed": True, "course": "demo"}
            nodes = stack.enter_context(NodeGroup(SIM, self._settings, options, namespace, log))
            deadline = time.time() + STARTUP_LIMIT
            while time.time() < deadline:
                time.sleep(POLL)
                if requests:
                    raise KeyboardInterrupt
                if ended := nodes.ended():
                    raise DemoError(f"The node {next(iter(ended))} ended early. See {self.log}.")
                for arrival, reading in observer.poll():
                    bag.write(reading, arrival)
                if observer.start is not None:
                    deadline = observer.start + self.course.duration
                    self._show(observer, observer.start, show)
        if observer.start is None or not (observer.true_poses and observer.poses):
            raise DemoError(f"The nodes did not find each other on loopback. See {self.log}.")
        self._judge(observer, observer.start)
        return self._record(observer, observer.start)

    def compare(self, live: Recording) -> Recording:
        """Drive the course again in this process, without adaptation, and write the report."""
        loop = Loop(DEMO_ROBOT.settings({"adapt.enabled": False}), adapt_inline=False)
        loop.arm()
        run = drive(loop, DEMO_ROBOT, self.course, rate=loop.rate)
        fixed = Recording("without adaptation", start=0.0)
        for decision, truth in zip(run.decisions, run.truth, strict=True):
            frame, pose = Frame.of(decision, decision.time), (truth.x, truth.y, truth.yaw)
            fixed.add(replace(frame, true_pose=pose, target=self._target(truth.time)))
        subtitle = (
            "A simulated robot, driven over ROS 2 in real time. The run without adaptation keeps "
            "the disturbance estimate, and ran in one process, free of any timing jitter."
        )
        write_report(self.report, "Demo", [live, fixed], self.findings, subtitle, steps=[_NEXT])
        return fixed

    def _show(self, observer: Observer, start: float, show: Callable[[Progress], None]) -> None:
        if observer.true_poses and observer.poses and observer.statuses:
            truth = observer.true_poses[-1]
            frame = self._frame(observer, truth.time, start, (truth.x, truth.y, truth.yaw))
            show(Progress(truth.time - start, observer.statuses[-1][1].mode, frame))

    def _record(self, observer: Observer, start: float) -> Recording:
        recording = Recording("with adaptation", start)
        for when, label in self.events:
            recording.mark(start + when, label)
        truth = np.array([(p.time, p.x, p.y, p.yaw) for p in observer.true_poses]).T
        truth[3] = np.unwrap(truth[3])
        # A status lists the ticks up to its own; each pose is one tick.
        tick_seconds: dict[int, float] = {}
        times = [pose.time for pose in observer.poses]
        for when, status in observer.statuses:
            first = bisect_right(times, when) - len(status.tick_times)
            tick_seconds.update(enumerate(status.tick_times, first))
        for index, pose in enumerate(observer.poses):
            if start <= pose.time <= truth[0, -1]:
                true_pose = [float(np.interp(pose.time, truth[0], axis)) for axis in truth[1:]]
                frame = self._frame(observer, pose.time, start, true_pose)
                seen = (pose.x, pose.y, pose.yaw)
                recording.add(replace(frame, pose=seen, tick_seconds=tick_seconds.get(index)))
        during = [each for each in observer.statuses if start <= each[0] <= truth[0, -1]]
        # In shadow mode the nodes are still starting, which is no reason to report.
        recording.add_statuses([each for each in during if each[1].mode != Mode.SHADOW])
        return recording

    def _frame(self, observer: Observer, now: float, start: float, pose: Sequence[float]) -> Frame:
        true: Mapping[str, Estimate] = _latest(observer.true_parameters, now, {})
        status, error = _latest(observer.statuses, now, None), None
        if status and math.isfinite(status.position_error):
            # A status repeats the last error; under one time, the repeats count once.
            error = PredictionError(start, status.position_error, status.heading_error)
        return Frame(
            time=now,
            pose=pose,
            regime=_latest(observer.regimes, now, str(Regime.UNKNOWN)),
            parameters=_latest(observer.parameters, now, {}),
            target=self._target(now - start),
            prediction_error=error,
            true_pose=pose,
            true_parameters={name: estimate.value for name, estimate in true.items()},
        )

    def _target(self, elapsed: float) -> list[float]:
        path = self.course.reference
        axes = path.x, path.y, self._headings
        return [float(np.interp(elapsed, np.asarray(path.time), axis)) for axis in axes]

    def _judge(self, observer: Observer, start: float) -> None:
        statuses = [status for when, status in observer.statuses if when >= start]
        stop = next((status for status in statuses if status.mode == Mode.STOPPED), None)
        if stop or all(status.mode == Mode.SHADOW for status in statuses):
            why = stop.reason if stop else "it never took control"
            self.findings.append(Finding("stopped", "error", f"The robot stopped early: {why}."))
        if statuses and not statuses[-1].compiled:
            message = "There is no C compiler, so the solver ran interpreted, at a lower rate."
            self.findings.append(Finding("interpreted", "warning", message))


def _latest(series: Sequence[tuple[float, _T]], now: float, default: _T) -> _T:
    index = bisect_right(series, now, key=lambda entry: entry[0])
    return series[index - 1][1] if index else default


def _label(event: object) -> str:
    if isinstance(event, Payload):
        return f"payload of {event.mass:g} kg"
    return f"ice, friction {event.value:g}" if isinstance(event, Friction) else type(event).__name__
