"""The demo, interrupted. test_guides.py runs it to its end."""

import os
import signal

import pytest
import ros_rig  # noqa: F401  Skips this module where there is no ROS.

pytest.importorskip("mujoco", reason="needs MuJoCo: pip install '.[sim]'")

from ferro_learn_ros.workflows.robot import demo as workflow


@pytest.mark.dds
def test_ctrl_c_ends_it_and_all_of_its_nodes(tmp_path, monkeypatch):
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
    with pytest.raises(KeyboardInterrupt):
        demo.run_live(lambda _: signal.raise_signal(signal.SIGINT))
    (group,) = groups
    assert set(group.ended()) == {"control", "adapt_and_monitor", "watchdog", "sim"}
