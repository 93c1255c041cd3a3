"""Where rclpy's lifecycle and Fast DDS differ from what a safe stop needs."""

import os
import time

import pytest
import ros_rig  # Skips this module where there is no ROS.

# isort: split
import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.executors import SingleThreadedExecutor

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common.lifecycle import LifecycleWorker
from ferro_learn_ros.nodes.safety.heartbeat import HeartbeatLink


class Brakeless(LifecycleWorker):
    def configure(self):
        pass

    def clean_up(self):
        pass

    def deactivate(self, reason):
        raise OSError("the brake failed")


@pytest.fixture
def worker():
    robot_file = os.fspath(share_folder() / "config" / "sim.yaml")
    rclpy.init(
        args=["--ros-args", "--params-file", robot_file, "-r", f"__ns:={private_namespace()}"],
        signal_handler_options=rclpy.SignalHandlerOptions.NO,
    )
    worker = Brakeless("control")
    worker.start()
    yield worker
    worker.node.destroy_node()
    rclpy.shutdown()


def until(condition):
    deadline = time.monotonic() + ros_rig.PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def request(node, number):
    """Ask by number, as Nav2's lifecycle manager does."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    client = node.create_client(ChangeState, "control/change_state")
    until(client.service_is_ready)
    future = client.call_async(ChangeState.Request(transition=Transition(id=number)))
    executor.spin_until_future_complete(future, ros_rig.PATIENCE)
    return future.result()


def test_configuring_an_active_node_is_refused_and_ends_nothing(worker):
    assert not request(worker.node, Transition.TRANSITION_CONFIGURE).success
    assert worker.active


@pytest.mark.parametrize(
    "number", [Transition.TRANSITION_DEACTIVATE, Transition.TRANSITION_ACTIVE_SHUTDOWN]
)
def test_a_stop_that_fails_ends_the_process_so_that_the_watchdog_brakes(worker, number):
    with pytest.raises(SystemExit, match="1"):
        request(worker.node, number)


def test_a_watchdog_stays_ready_after_a_node_of_the_same_name_has_come_and_gone(worker):
    control = HeartbeatLink(worker.node, "control", "watchdog", 60.0)
    ours, namesake = (HeartbeatLink(worker.node, "watchdog", "control", 60.0) for _ in range(2))

    def is_alive(watchdog):
        watchdog.beat(commanding=False)
        return control.listen() > 0

    ours.ready = True
    until(lambda: is_alive(namesake))
    assert not control.peer_ready
    until(lambda: is_alive(ours) and control.peer_ready)
