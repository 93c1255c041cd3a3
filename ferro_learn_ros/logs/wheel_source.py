"""The wheels' readings, from joint states or else from the base's own odometry.

The nodes and the log readers share it, so that the loop only ever sees `Joints`. Odometry becomes
what the robot file's nominal wheels would have reported. What is then estimated, over its nominal
value, is a multiplier on whatever value the base itself uses.
"""

from __future__ import annotations

import cmath
import math
from typing import Any

from ferro_learn_ros.core.messages import Joints, Pose
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import RobotSettings, Settings
from ferro_learn_ros.logs import ros_messages

_MOST_LAG = 0.04
"""s by which a twist may follow its pose, and still be used."""
_LEAST_CHANGE = 0.05
"""m²/s³: squared acceleration summed over time, before which no lag is believed."""
_LEAP = 2.0
"""m/s between a tread's two speeds, beyond which the pose was reset or corrected."""


class WheelSource:
    """Takes the messages of `topics.joint_states`, and of `topics.odometry` if that is set."""

    def __init__(self, settings: Settings) -> None:
        self._odometry = OdometryWheels(settings.robot)
        self._wheels = settings.robot.wheel_names
        self.from_odometry = bool(settings.topics.odometry)
        """True until the joint states show that they measure the wheels."""

    def read(self, message: Any, arrival: float) -> Joints | None:
        """Convert a `JointState` or an `Odometry`. None if it is of the kind that is not used."""
        if hasattr(message, "twist"):
            return self._odometry.joints(message, arrival) if self.from_odometry else None
        joints = ros_messages.joints(message, arrival)
        self.from_odometry = self.from_odometry and not measures(joints, self._wheels)
        return None if self.from_odometry else joints


def measures(joints: Joints, wheels: tuple[str, ...]) -> bool:
    """Say whether a wheel has turned. A `joint_state_publisher` names them too, with zeros."""
    return any(
        name in wheels and value
        for values in (joints.position, joints.velocity)
        if values is not None
        for name, value in zip(joints.names, values, strict=False)
    )


class OdometryWheels:
    """Velocities come from the twist, and positions from the pose, as some bases fill only one.

    `diff_drive_controller` averages its twist over its last ten cycles. Once that shows as a lag,
    the velocities come from the pose too.
    """

    def __init__(self, robot: RobotSettings) -> None:
        self._robot = robot
        self._last: Pose | None = None
        self._angles = [0.0] * len(robot.wheel_names)
        self._lag = _TwistLag()

    def joints(self, message: Any, arrival: float) -> Joints:
        """Convert the next `nav_msgs/Odometry`."""
        robot, twist = self._robot, message.twist.twist
        pose = ros_messages.pose(message, arrival)
        speeds = _treads(robot, twist.linear.x, twist.linear.y, twist.angular.z)
        if located := math.isfinite(pose.x + pose.y + pose.yaw):
            last, self._last = self._last or pose, pose
            turn, dt = wrap(pose.yaw - last.yaw), pose.time - last.time
            step = complex(pose.x - last.x, pose.y - last.y) * cmath.rect(1, -last.yaw - turn / 2)
            travels = _treads(robot, step.real, step.imag, turn)
            for wheel, travel in enumerate(travels):
                self._angles[wheel] += travel / robot.wheel_radius / robot.joint_position_scale
            if dt > 0:
                speeds = self._lag.timely(speeds, [travel / dt for travel in travels], dt)
        positions = list(self._angles) if located and any(self._angles) else None
        velocities = [speed / robot.tread_per_velocity for speed in speeds]
        return Joints(pose.time, robot.wheel_names, positions, velocities)


class _TwistLag:
    """A lagging speed falls short by its lag times the acceleration. This regresses for the lag."""

    def __init__(self) -> None:
        self._last: list[float] = []
        self._changes = self._products = self._shortfalls = 0.0
        self._lags = False
        self._jitter = _Jitter()

    def timely(self, by_twist: list[float], by_pose: list[float], dt: float) -> list[float]:
        """Return the treads' speeds from whichever of the two is on time."""
        last, self._last = self._last or by_twist, by_twist
        rows = list(zip(last, by_twist, by_pose, strict=True))
        if not all(abs(now - rate) + abs(now - before) < _LEAP for before, now, rate in rows):
            return by_twist
        for before, now, rate in rows:
            change, shortfall = (now - before) / dt, rate - (now + before) / 2
            self._changes += change * change * dt
            self._products += change * shortfall * dt
            self._shortfalls += shortfall * shortfall * dt
        explains = self._products**2 > 0.3 * self._changes * self._shortfalls
        late = self._products > _MOST_LAG * self._changes > _MOST_LAG * _LEAST_CHANGE
        self._lags = self._lags or (late and explains)
        return self._jitter.calmed(by_pose) if self._lags else by_twist


class _Jitter:
    """Encoders that are read out of step with the stamps make a pose's rate swing about the truth.

    A real Husky's alternates between 0.7 and 1.05 m/s. The mean of two rates cancels that, and is
    half a period later, so it is used only while it predicts the next rate better than one does.
    """

    def __init__(self) -> None:
        self._last: list[float] = []
        self._means: list[float] = []
        self._advantage = 0.0

    def calmed(self, rates: list[float]) -> list[float]:
        """Return the treads' speeds, from their next rates."""
        rows = list(zip(rates, self._last or rates, self._means or rates, strict=True))
        self._advantage += sum((now - last) ** 2 - (now - mean) ** 2 for now, last, mean in rows)
        self._last, self._means = rates, [(now + last) / 2 for now, last, _ in rows]
        return self._means if self._advantage > 0 else rates


def wheel_velocities(robot: RobotSettings, vx: float, vy: float, yaw_rate: float) -> list[float]:
    """Return the joints' velocities, in their own unit and signs, for a twist of `frames.base`."""
    return [tread / robot.tread_per_velocity for tread in _treads(robot, vx, vy, yaw_rate)]


def _treads(robot: RobotSettings, forward: float, left: float, turn: float) -> list[float]:
    """Return each tread's motion, with its joint's sign. It suits speeds and small steps alike."""
    forward, left = forward + turn * robot.base_xy[1], left - turn * robot.base_xy[0]
    side, half = len(robot.left_wheel_names), robot.wheel_separation / 2
    treads = [forward - turn * half] * side + [forward + turn * half] * side
    lengthwise = turn * (robot.wheelbase or 0.0)
    if robot.drive == "mecanum":
        front, rear = left + lengthwise / 2, left - lengthwise / 2
        treads = [t + more for t, more in zip(treads, (-front, rear, front, -rear), strict=True)]
    elif robot.drive == "ackermann" and side == 2:
        for wheel in (0, 2):  # The front wheels follow a wider circle.
            treads[wheel] = math.copysign(math.hypot(treads[wheel], lengthwise), treads[wheel])
    return [sign * tread for sign, tread in zip(robot.wheel_signs, treads, strict=True)]
