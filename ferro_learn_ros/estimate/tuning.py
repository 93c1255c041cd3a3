"""Every tuned value of the estimator. `python -m bench.estimation.odometry` scores a change."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Noise that can be measured is not here: each sensor's is measured as it runs."""

    # Screening
    least_timeout: float = 0.14
    """s after which a sensor is silent, or 2.5 of its periods if that is longer."""
    longest_period: float = 0.35
    """s. A slower sensor is of no use, and is not waited for."""
    frozen_time: float = 0.08
    """s for which a reading must look stopped. A driver that misses a cycle repeats itself too."""
    noise_peak: float = 8.0
    """Standard deviations that noise never reaches, with the long tails of a rough floor."""
    gyro_jump: tuple[float, float] = (0.8, 20.0)
    """rad/s, and rad/s² beside it, by which the yaw rate may change between readings."""
    tread_jump: tuple[float, float] = (0.3, 10.0)
    """The same for a tread, in m/s and m/s², besides what its motor's torque explains."""
    accel_jump: float = 25.0
    """m/s², besides what it takes to stop the robot dead."""
    copy_tolerance: tuple[float, float] = (3e-4, 0.005)
    """The share, and the s of timing, within which a pose is a copy of the wheels."""

    # The filter
    smoothing: float = 0.025
    """s over which accelerations are smoothed."""
    timing: float = 0.012
    """s within which two readings count as simultaneous."""
    error_time: float = 0.3
    """s for which an error of the tyre model lasts."""
    inertial_noise: tuple[float, float] = (0.004, 1.0)
    """m/s per √s that the velocity drifts: with the best accelerometer, and with none."""
    useless_noise: float = 0.16
    """With more, the accelerometer is left out until it has half as much. Between slow wheels'
    readings it runs free for longer, and a third of this is too much."""
    inertial_error: float = 0.01
    """More of that for each m/s²."""
    shaking: tuple[float, float, float] = (0.6, 25.0, 0.12)
    """m/s² of level noise for each m/s² of bouncing, and for each rad/s by which the body
    rocks beyond this many. An IMU sways with the body, by a height that is not known."""
    slow_wheels: float = 0.07
    """s between their readings, beyond which bouncing counts as that noise."""
    hop_error: float = 0.12
    """m/s by which quicker wheels misjudge the speed, for each m/s² of bouncing."""
    least_tilt: float = 0.25
    """m/s² of gravity along the robot. Less may be the accelerometer's bias."""
    rolling_start: tuple[float, float] = (0.12, 2.5)
    """A robot that rolls uncommanded within these s of the start may stand on these m/s² of
    slope."""
    tilt_error: float = 0.01
    """m/s² per √s by which the tilt changes unseen, for each rad/s of turning and √(m/s)."""
    pose_walk: tuple[float, float] = (1e-3, 5e-4)
    """m and rad per √s by which a localiser and dead reckoning drift apart, at the least."""
    bias_time: float = 2.0
    """s over which a gyro's bias and scale take up a drift of the heading beyond that."""
    rolling_error: tuple[float, float, float] = (0.001, 0.002, 0.002)
    """m/s by which rolling wheels misjudge the speed: always, for each m/s, and for each m/s²."""
    creep_error: float = 0.4
    """The share of the predicted creep that is wrong."""
    scrub_error: float = 0.05
    """The share of a skid steer's scrub that moves the body."""
    balance_error: tuple[float, float] = (0.02, 0.15)
    """The share of the friction, and of the force, by which the balance of their forces errs."""
    turn_error: float = 4.0
    """How far one turn departs from the mean separation, in units of the drive's accuracy."""
    slip_error: float = 3.0
    """A wheel's slip, times this, counts as its noise."""
    least_motion: float = 0.03
    """m/s or rad/s. Slower motion is mostly noise, and calibrates nothing."""
    least_acceleration: float = 0.15
    """The same, in m/s² or rad/s²."""
    place_std: tuple[float, float] = (0.015, 0.2)
    """Of a sensor's place, as a share of the separation: at first, and once its prior is widened.
    Most are where the robot file says, and a wide prior would let a first skid pass for one that is
    not."""
    opening: tuple[float, float] = (6.0, 1.4)
    """rad of turning after which it is widened; and m/s² below which a misfit widens it sooner."""
    offset_time: float = 5.0
    """s for which a localiser's offset or delay must stand out before it is corrected for."""
    pose_gate: float = 16.0
    """Squared standard deviations beyond which a pose is a glitch or, if it lasts, a jump."""

    standstill: tuple[float, float, float] = (0.2, 0.01, 0.002)
    """m/s within which the body stands when it is carried, stuck, and against an obstacle."""

    # Change tests
    false_alarms: float = 3.0
    """Standard deviations that a residual must exceed, which noise does once in 370 readings."""
    slip_speed: float = 0.04
    """m/s of slip beyond the noise that are too much to be an error of the model."""
    least_slip: tuple[float, float] = (0.03, 0.015)
    """m/s that are reported as slip, and more for each m/s of speed."""
    scrub_share: float = 0.4
    """And for each m/s of a skid steer's scrub, which shifts with the ground and the load."""
    hop_time: float = 0.03
    """s. Times the vibration, the slip of a wheel that hops."""
    hang_time: float = 0.7
    """s. The same for a wheel that hangs in the air, on a stiff robot with more than three."""
    least_pull: float = 0.35
    """m/s² that tyres give when they truly slide, even on wet ice."""
    divergence_time: float = 0.25
    """s of slip without that pull, after which the filter is wrong and the wheels are right."""
    drift_time: tuple[float, float] = (0.7, 3.0)
    """s of evidence that isolate a drifting sensor; and an encoder, when no torque is known."""
    gyro_gap: tuple[float, float] = (0.08, 0.1)
    """rad/s, and the share of the turn, by which the gyro and the wheels may differ."""
    comparison_time: float = 0.3
    """s over which the pose's and the gyro's rates are compared with the wheels'."""
    scale_gap: float = 0.04
    """The share by which the pose may disagree for long before a calibration starts anew."""
    credit: float = 20.0
    """s of agreement that later disagreement must outweigh, at most."""

    # Regimes
    idle: tuple[float, float] = (0.006, 0.2)
    """m/s and s. Wheels this slow for this long stand still, and the body has stopped rocking."""
    still_speed: float = 0.05
    """m/s below which the body goes nowhere."""
    stuck_time: float = 0.3
    """s. Every start on ice looks like being stuck for a moment."""
    contact_time: float = 1.0
    """s after a contact for which the body rocks, and the wheels are trusted less."""
    stall_force: tuple[float, float] = (0.25, 0.04)
    """Shares of the weight that mean being stuck if nothing moves; and after hitting something."""
    breakaway: tuple[float, float] = (0.25, 0.6)
    """m/s² that mean getting free; and from an obstacle, against which a body rocks."""
    failed_turn: tuple[float, float, float] = (0.075, 0.35, 0.15)
    """A turn on the spot fails if the wheels call for this many m/s, the body makes less than this
    share of it, and advances by fewer m/s than this."""
    push: float = 0.6
    """m/s² that torque does not explain. Bearings and gentle slopes stay below it."""
    hard_push: float = 2.0
    """m/s² sideways; and ahead, for however long. Twice that ahead when no torque is known."""
    impact: float = 10.0
    """m/s² from one reading to the next. No tyre changes its force by the robot's whole weight."""
    free_force: float = 0.025
    """Share of the weight. Even wet ice gives a spinning wheel more."""
    spin_up_error: float = 0.3
    """The share by which a wheel's inertia may be wrong."""
    lift_speed: float = 0.15
    """m/s along the robot's own vertical, which is zero on any ground."""
    catching_speed: float = 0.7
    """m/s. A faster robot that rises has hit a bump; nobody picked it up."""
    sway: float = 0.15
    """rad/s of roll and pitch, kept up for longer than a bump lasts."""
    steadiness: tuple[float, float, float] = (0.025, 0.1, 0.08)
    """rad/s of lasting sway that the ground explains: at rest, for each m/s of tread, and for each
    m/s² of noise. A real Husky stays below on all but rutted soil, and hands hardly ever do."""
    longest_hop: float = 1.5
    """s off the ground, beyond which the robot is being carried."""
    longest_hold: float = 5.0
    """s for which someone can hold a robot quite still."""

    # Grip
    sliding_speed: float = 0.04
    """m/s. A contact patch that is this much faster than creep explains is at its limit."""
    grip_times: tuple[float, float, float] = (0.04, 0.3, 2.0)
    """s in which the friction follows sliding tyres; and in which it returns while they grip, to an
    identified value and to a guess."""
    tyre_times: tuple[float, float] = (0.07, 0.14)
    """s in which one tyre's difference from the rest is learned, and forgotten."""

    # Odometry
    gyro_error: float = 0.005
    """The share by which a gyro misjudges a turn, the body's lean included."""
    unseen_slip: float = 0.05
    """The share by which wheels misjudge the motion when no IMU tells their slip."""


tuning = Tuning()
