"""Stands in for a machine on ROS topics, beside `ferro-learn run --system NAME.yaml --armed`.

`python over_ros.py joint|arm|auv` waits until it is driven, sends waves to follow, and scores them.
"""

import sys
import time

import numpy as np
import rclpy
import yaml
from rclpy.duration import Duration
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint


class RosPlant:
    """Holds the last command, as an effort controller does. Until the first, brakes hold it."""

    def __init__(self, node, plant, period):
        self.node, self.plant, self.commands = node, plant, []
        self._period, self._due = period, time.monotonic()
        control = yaml.safe_load(plant.system.read_text())["control"]
        self.topic = control.get("commands", "ferro_learn/command")
        node.create_subscription(Float64MultiArray, self.topic, self.commands.append, 1)
        self._states = node.create_publisher(JointState, "joint_states", 1)
        self._trajectory = node.create_publisher(JointTrajectory, "ferro_learn/trajectory", 1)
        self._executor = rclpy.executors.SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)

    def step(self, *, silent=False):
        seen = self.plant.sense()
        names = [name for name in seen if not name.endswith("_velocity")]
        message = JointState(name=names, position=[seen[name] for name in names])
        message.velocity = [value for name, value in seen.items() if name not in names]
        message.header.stamp = self.node.get_clock().now().to_msg()
        if not silent:
            self._states.publish(message)
        self._due = max(self._due + self._period, time.monotonic())
        while (left := self._due - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)
        if self.commands:
            self.plant.step(dict(zip(self.plant.inputs, self.commands[-1].data, strict=True)))

    def send(self, times, reference):
        points = [
            JointTrajectoryPoint(positions=row, time_from_start=Duration(seconds=when).to_msg())
            for when, row in zip(times, np.transpose([*reference.values()]).tolist(), strict=True)
        ]
        message = JointTrajectory(joint_names=list(reference), points=points)
        message.header.stamp = self.node.get_clock().now().to_msg()
        self._trajectory.publish(message)


if __name__ == "__main__":
    from plants import PERIOD, PLANTS

    rclpy.init(args=sys.argv)
    machine = RosPlant(rclpy.create_node("machine"), PLANTS[sys.argv[1]](100), PERIOD)
    while machine.plant.time < 0.5:
        machine.step()
    times, errors = np.arange(0, 9, 4 * PERIOD), []
    began = time.monotonic()
    machine.send(times, machine.plant.reference(times))
    while machine.plant.time < 8:
        machine.step()
        desired = machine.plant.reference([time.monotonic() - began])
        errors.append(machine.plant.position - np.ravel([*desired.values()]))
    print(f"RMS error after the first second: {np.sqrt(np.mean(np.square(errors[100:]))):.4f}")
    rclpy.shutdown()
