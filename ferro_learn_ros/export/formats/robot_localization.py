"""Writes a parameter file for robot_localization's `ekf_node`, on the base's odometry and gyro."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.calibrate.tuning import SCALE_TOLERANCE
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import FIELDS
from ferro_learn_ros.export.parameter_file import Entry, manifest_of, render, rounded, values_of
from ferro_learn_ros.export.request import Export, Request
from ferro_learn_ros.store.robot import RobotManifest

OPTIONS = ()
_STATES = (
    "x",
    "y",
    "z",
    "roll",
    "pitch",
    "yaw",
    "vx",
    "vy",
    "vz",
    "vroll",
    "vpitch",
    "vyaw",
    "ax",
    "ay",
    "az",
)
_UNUSED_NOISE = 1e-3
"""For the states that `two_d_mode` holds at zero."""
_LEAST_VARIANCE = 1e-6
_HEADER = """\
Fitted by ferro-learn, for ekf_node. Apply `ferro-learn export --to ros2-control` first, as the
figures are for calibrated wheels. Switch off the base's own broadcast of odom, or publish_tf.
ekf_node takes each sensor's covariance from its messages, so set these in the drivers:"""


def export(request: Request) -> Export:
    manifest = manifest_of(request)
    measured = manifest.measured
    if not measured:
        raise InputError(
            f"{request.source}: holds no measured noise. Fit a log in which the robot drives."
        )

    def setting(key: str) -> str:
        return str(manifest.settings.get(key, FIELDS[key].default))

    speed, turn = _wheel_variances(manifest)
    diagonal = f"[{speed:.2e}, {speed:.2e}, 1.0, 1.0, 1.0, {turn:.2e}]"
    header = [_HEADER, f"- the base's twist_covariance_diagonal: {diagonal}"]
    gyro, variance = _gyro(manifest)
    if gyro.value:
        header.append(f"- the diagonal of the IMU's angular_velocity_covariance: {variance:.2e}")
    wheels = ("vx", "vy") if variance < turn else ("vx", "vy", "vyaw")
    sideways = (
        "" if manifest.robot.drive == "mecanum" else " A vy of zero says that it does not slide."
    )
    tree = {
        "frequency": Entry(
            float(min(max(round(measured["wheel_rate"]), 10), 50)),
            "Hz: the wheels' rate, within 10 to 50.",
        ),
        "two_d_mode": Entry(value=True),
        "publish_tf": Entry(value=True),
        "odom_frame": Entry(setting("frames.odom")),
        "base_link_frame": Entry(setting("frames.base")),
        "world_frame": Entry(setting("frames.odom")),
        "odom0": Entry(setting("topics.odometry") or "odom", "The base's own odometry."),
        "odom0_config": Entry(
            [each in wheels for each in _STATES], f"{', '.join(wheels)}.{sideways}"
        ),
        "imu0": Entry(setting("topics.imu"), "Its frame must be in TF.") if gyro.value else gyro,
        "imu0_config": gyro,
        "process_noise_covariance": _process_noise(manifest, speed, turn),
    }
    text = render(header, {"ekf_filter_node": tree})
    return Export(text, text, {"values": values_of(tree)})


def _wheel_variances(manifest: RobotManifest) -> tuple[float, float]:
    """Return those of the speed and of the yaw rate that one reading of the wheels gives."""
    measured, separation = manifest.measured, manifest.parameters["wheel_separation"].value
    noise = measured["speed_noise"]
    turn = math.hypot(2 * noise / separation, measured.get("wheel_yaw_rate_error", 0.0))
    return max(noise**2, _LEAST_VARIANCE), max(turn**2, _LEAST_VARIANCE)


def _gyro(manifest: RobotManifest) -> tuple[Entry, float]:
    """Return the IMU's configuration, and the variance to give its yaw rate."""
    measured, fitted = manifest.measured, manifest.parameters
    if "gyro_noise" not in measured:
        return Entry(None, "the logs have no IMU."), math.inf
    bias, scale = fitted["gyro_bias"].value, fitted["gyro_scale"]
    wrong = abs(scale.value - 1) * scale.identified
    if manifest.settings.get("imu.gyro_unit", "rad/s") != "rad/s" or wrong > SCALE_TOLERANCE:
        return Entry(None, "the gyro does not read in rad/s. Correct its driver."), math.inf
    # The filter has no state for these, so they count as noise that lasts for a second.
    lasting = bias**2 + (wrong * measured["yaw_most_speed"] / 2) ** 2
    variance = max(measured["gyro_noise"] ** 2 + lasting * measured["imu_rate"], _LEAST_VARIANCE)
    flaws = f"a bias of {bias:.2g} rad/s" + scale.identified * f" and a scale of {scale.value:.4f}"
    comment = f"vyaw. It had {flaws}, which only its driver can remove."
    return Entry([each == "vyaw" for each in _STATES], comment), variance


def _process_noise(manifest: RobotManifest, speed: float, turn: float) -> Entry:
    """Return variances per second. A pose drifts as its speed's errors add up."""
    measured = manifest.measured
    period, change = (
        1 / measured["wheel_rate"],
        {a: measured[f"{a}_change"] ** 2 for a in ("x", "y", "yaw")},
    )
    noise = {"x": speed * period, "y": speed * period, "yaw": turn * period, "vyaw": change["yaw"]}
    noise |= {f"{kind}{axis}": change[axis] for kind in "va" for axis in "xy"}
    diagonal = [rounded(max(noise.get(each, _UNUSED_NOISE), _LEAST_VARIANCE)) for each in _STATES]
    comment = (
        "The velocities' entries are the variance of their change in 1 s of the logs' driving."
    )
    return Entry(np.diag(diagonal).ravel().tolist(), comment)
