"""The `monitor` node by itself, on synthetic driving."""

import shutil
import signal

import numpy as np
import pytest
from ros_rig import Rig

# isort: split
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from sensor_msgs.msg import JointState
from test_monitor import STORED, Driven

from ferro_learn_ros.core.files import node_folder
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.flight import bags_in
from ferro_learn_ros.msg import Calibration, Samples
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.common.temporary_node import temporary_node

pytestmark = pytest.mark.dds


def test_it_recalls_a_drift_and_keeps_driving_as_a_log(tmp_path):
    robot = Driven(tmp_path)
    with temporary_node("test", private_namespace()) as node:
        folder = node_folder() / "monitor" / node.get_namespace().lstrip("/")
        folder.mkdir(parents=True)
        shutil.copy(STORED, folder)
        rig = Rig(node, robot.settings, tmp_path)
        received = rig.listen(DiagnosticArray, "/diagnostics")
        joints = node.create_publisher(JointState, "joint_states", 10)
        samples = node.create_publisher(Samples, "ferro_learn/_adapt/samples", 10)
        found = node.create_publisher(Calibration, "ferro_learn/_adapt/calibration", 10)

        def drive():
            rows = np.array([robot.row() for _ in range(7)])
            state = JointState(header=conversions.header(robot.now), name=["left", "right"])
            state.velocity = [1.0, 1.0]
            joints.publish(state)
            samples.publish(Samples(width=rows.shape[1], values=rows.ravel().tolist()))
            found.publish(conversions.calibration(robot.calibration()))
            return bags_in(folder, "drive")

        def ours():
            every = (status for message in received for status in message.status)
            return [each for each in every if each.hardware_id == node.get_namespace()]

        try:
            rig.start("monitor")
            status = rig.until(ours, "diagnostics")[0]
            rig.until(joints.get_subscription_count, "the recorder")
            bag = rig.until(drive, "a log")[0]
            assert rig.end("monitor", signal.SIGINT) == 0
        finally:
            rig.close()
    assert status.level == DiagnosticStatus.WARN
    assert status.message.startswith("drift: the left tyres shrank")
    assert open_log(bag, robot.settings).duration > 0
    assert bag.name in (folder / STORED.name).read_text()
