"""How a wheeled robot's sensors depart from its motion. The filter and `fit` share this model.

The body's frame lies in the middle of the driven wheels, and time is the wheels' clock:

    tread speed       = its side's radius · wheel speed
    gyro(t + delay)   = gyro_scale · yaw rate(t) + gyro_bias
    accel(t + delay)  = acceleration(t) of the point base_xy + (imu_x, imu_y), + bias
    pose              = that of the point base_xy + (pose_x, pose_y), turned by pose_yaw

The separation is among the vehicle's own parameters.
"""

from __future__ import annotations

from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.system import Parameter


def sensor_parameters(settings: Settings) -> dict[str, Parameter]:
    """Return the priors, by name. Places are in `frames.base`, as the robot file has them."""
    robot, imu = settings.robot, settings.imu
    radius, reach = robot.wheel_radius, robot.wheel_separation + (robot.wheelbase or 0.0)

    def side(name: str) -> Parameter:
        return Parameter(name, "m", radius, 0.02 * radius, 0.8 * radius, 1.2 * radius)

    def place(name: str, value: float) -> Parameter:
        return Parameter(name, "m", value, 0.5 * reach, value - 5 * reach, value + 5 * reach)

    parameters = (
        side("left_wheel_radius"),
        side("right_wheel_radius"),
        Parameter("gyro_scale", "", 1.0, 0.02, 0.05, 20.0),
        Parameter("gyro_bias", "rad/s", 0.0, 0.015, -0.5, 0.5),
        Parameter("imu_delay", "s", imu.delay, 0.05, imu.delay - 0.5, imu.delay + 0.5),
        place("imu_x", imu.xyz[0]),
        place("imu_y", imu.xyz[1]),
        place("pose_x", 0.0),
        place("pose_y", 0.0),
        Parameter("pose_yaw", "rad", 0.0, 0.05, -1.0, 1.0),
    )
    return {each.name: each for each in parameters}
