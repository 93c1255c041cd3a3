"""The demo, cut short: what it leaves behind, and what it does not."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import ros_rig  # noqa: F401  Skips this module where there is no ROS.

from ferro_learn_ros.core.messages import Command, Imu, Joints, Pose, Trajectory
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs import open_log

pytest.importorskip("mujoco", reason="needs MuJoCo: pip install '.[sim]'")

from ferro_learn_ros.workflows import demo as workflow

SECONDS = 4.0


@pytest.fixture
def demo(tmp_path, monkeypatch):
    """Also checks that every node which the demo started has ended."""
    groups = []

    class Watched(workflow.NodeGroup):
        def __enter__(self):
            groups.append(self)
            return self

    monkeypatch.setattr(workflow, "NodeGroup", Watched)
    for name in ("ROS_HOME", "ROS_DOMAIN_ID"):  # The demo changes these; have them put back.
        monkeypatch.setenv(name, os.environ[name])
    demo = workflow.Demo(tmp_path)
    demo.prepare()
    yield demo
    (group,) = groups
    assert set(group.ended()) == {"control", "adapt", "watchdog", "sim"}


@pytest.mark.dds
def test_leaves_a_bag_that_reads_with_its_robot_file_and_a_report(demo):
    whole = demo.course.reference
    keep = np.asarray(whole.time) <= SECONDS
    start = Trajectory(*(axis[keep] for axis in (whole.time, whole.x, whole.y, whole.yaw)))
    demo.course = replace(demo.course, reference=start)
    progress = []
    live = demo.run_live(progress.append)
    demo.compare(live)

    assert demo.findings == []
    assert progress[-1].mode == "active"
    assert np.hypot(*live.frames[-1].true_pose[:2]) > 1.0
    assert live.summary()["tracking_rms"] < 0.25  # loose: the machine may be busy
    log = open_log(demo.bag, load_settings(demo.robot_file))
    assert {type(message) for _, message in log} == {Joints, Imu, Pose, Command}
    assert "without adaptation" in demo.report.read_text()


@pytest.mark.dds
def test_ctrl_c_ends_it(demo):
    with pytest.raises(KeyboardInterrupt):
        demo.run_live(lambda _: signal.raise_signal(signal.SIGINT))
