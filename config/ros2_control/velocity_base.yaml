# The controllers of a base whose motors hold a speed. See docs/robot_setup.md.
# Change the joints' names and the two dimensions to those of your robot file.
/**/controller_manager:
  ros__parameters:
    update_rate: 100  # As control.rate, so that each joint state starts a tick.
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    diff_drive_controller:
      type: diff_drive_controller/DiffDriveController

/**/diff_drive_controller:
  ros__parameters:
    left_wheel_names: [left_wheel_joint]
    right_wheel_names: [right_wheel_joint]
    wheel_radius: 0.1
    wheel_separation: 0.4
    cmd_vel_timeout: 0.25  # The last defence, should the computer that commands it fail.
    # The limits on speed and acceleration are left off. They would also soften every stop.
