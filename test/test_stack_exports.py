"""Parameter files for Nav2, robot_localization and ros2_control."""

import numpy as np
import pytest
import yaml

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.settings import RobotSettings
from ferro_learn_ros.export.formats import nav2, robot_localization, ros2_control
from ferro_learn_ros.export.request import Request
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest

MEASURED = {"wheel_rate": 50.0, "imu_rate": 100.0, "speed_noise": 0.004, "gyro_noise": 0.002}
for axis, speed in (("x", 0.8), ("y", 0.3), ("yaw", 1.5)):
    MEASURED |= {f"{axis}_most_speed": speed, f"{axis}_least_speed": -speed / 2}
    MEASURED |= {f"{axis}_acceleration": 2 * speed, f"{axis}_braking": 3 * speed}
    MEASURED[f"{axis}_change"] = 0.3
FITTED = {
    "wheel_separation": 0.44,
    "wheel_radius": 0.102,
    "left_wheel_radius": 0.101,
    "right_wheel_radius": 0.103,
    "gyro_bias": 1e-5,
    "gyro_scale": 1.0,
    "command_gain": 0.8,
    "command_delay": 0.12,
    "command_ramp": 2.0,
    "command_brake_ramp": 0.8,
}


def exported(form, fitted=FITTED, robot=None, **manifest):
    sizes = {"drive": "differential", "wheel_radius": 0.1, "wheel_separation": 0.4}
    names = {"left_wheel_names": ["l"], "right_wheel_names": ["r"]}
    fields = {
        "robot": RobotSettings(**sizes | names | (robot or {})),
        "interface": "twist",
        "parameters": {n: Estimate(v, 0.002 * v, "", identified=True) for n, v in fitted.items()},
        "guesses": {},
        "measured": MEASURED,
        "wheel_odometry_errors": {"nominal": 0.2, "calibrated": 0.02},
        "origin": Origin.now([], 60.0, 0),
    }
    text = form.export(Request(RobotBundle(RobotManifest(**fields | manifest), {}), "m")).content
    return {name: each["ros__parameters"] for name, each in yaml.safe_load(text).items()}, text


def test_nav2_gets_what_was_found_and_a_reason_for_the_rest():
    nodes, text = exported(nav2, settings={"safety.max_speed": 0.7})
    plugin, smoother = nodes["controller_server"]["FollowPath"], nodes["velocity_smoother"]
    expected = {"vx_max": 0.7, "vx_min": -0.4, "ax_max": 0.5, "ax_min": -1.25, "wz_max": 1.5}
    expected |= {"model_delay_vx": 0.12, "desired_linear_vel": 0.7, "max_linear_decel": -1.25}
    assert {name: plugin[name] for name in expected} == expected
    assert all(isinstance(each, float) for each in plugin.values())
    assert not plugin.keys() & {"az_max", "vy_max"}
    assert "# az_max is left out: no limit held the base back" in text
    assert "ax_max: 0.5  # ± 0.002 m/s² (95%)" in text
    assert smoother["max_accel"] == [0.5 / 0.8, 0.0, 3.0]
    assert smoother["max_decel"] == [-1.25 / 0.8, 0.0, -4.5]
    assert smoother["min_velocity"] == [-0.4, 0.0, -1.5]


def test_nav2_gets_no_empty_section_and_no_empty_file():
    assert list(exported(nav2, measured={})[0]) == ["controller_server"]
    with pytest.raises(InputError, match="nothing to export"):
        exported(nav2, {}, measured={})


def test_robot_localization_fuses_the_gyro_only_if_it_is_healthy():
    odd = 'a"b\n: #'
    (ekf,) = exported(robot_localization, settings={"topics.imu": odd})[0].values()
    assert (ekf["imu0"], np.flatnonzero(ekf["imu0_config"]).tolist()) == (odd, [11])
    assert np.flatnonzero(ekf["odom0_config"]).tolist() == [6, 7]
    assert all(isinstance(each, float) for each in ekf["process_noise_covariance"])
    assert np.linalg.eigvalsh(np.reshape(ekf["process_noise_covariance"], (15, 15))).min() > 0
    (ekf,) = exported(robot_localization, FITTED | {"gyro_scale": 0.5})[0].values()
    assert "imu0" not in ekf
    assert np.flatnonzero(ekf["odom0_config"]).tolist() == [6, 7, 11]


def test_each_drive_gets_its_own_controller():
    four = {"left_wheel_names": ["a", "b"], "right_wheel_names": ["c", "d"], "wheelbase": 0.3}
    nodes, _ = exported(ros2_control, robot=four | {"drive": "mecanum"})
    kinematics = {"wheels_radius": 0.102, "sum_of_robot_center_projection_on_X_Y_axis": 0.37}
    assert nodes == {"mecanum_drive_controller": {"kinematics": kinematics}}
    nodes, _ = exported(ros2_control, robot=four | {"drive": "ackermann"}, interface="ackermann")
    car = nodes["ackermann_steering_controller"]
    assert (car["traction_track_width"], car["traction_wheels_radius"]) == (0.44, 0.102)


def test_a_stock_turtlebot3_gets_its_own_node():
    robot = {f"{side}_wheel_names": [f"wheel_{side}_joint"] for side in ("left", "right")}
    robot |= {"wheel_radius": 0.033, "wheel_separation": 0.16}
    nodes, _ = exported(ros2_control, {"wheel_separation": 0.179}, robot)
    assert nodes["turtlebot3_node"] == {"wheels": {"separation": 0.179, "radius": 0.033}}


def test_a_fit_to_odometry_gives_only_multipliers():
    (values,) = exported(ros2_control, from_odometry=True)[0].values()
    assert list(values.values()) == [1.1, 1.01, 1.03]


def test_a_geometry_that_loses_on_held_out_driving_is_never_written():
    errors = {"nominal": 0.02, "calibrated": 0.021}
    with pytest.raises(InputError, match="would not improve"):
        exported(ros2_control, wheel_odometry_errors=errors)
    nodes, text = exported(ros2_control, {"wheel_separation": 0.401}, wheel_odometry_errors=errors)
    assert nodes["diff_drive_controller"]["wheel_separation_multiplier"] == 1
    assert "confirm" in text
