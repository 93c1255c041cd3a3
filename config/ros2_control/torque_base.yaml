# The controllers of a base whose motors take a torque. See docs/robot_setup.md.
# Change the joints' names to those of your robot file, in the order of its command.joints.
/**/controller_manager:
  ros__parameters:
    update_rate: 100  # As control.rate, so that each joint state starts a tick.
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    effort_controller:
      type: forward_command_controller/ForwardCommandController

# It has no time-out, and keeps its last torque for ever. Give the motor driver one.
/**/effort_controller:
  ros__parameters:
    joints: [left_wheel_joint, right_wheel_joint]
    interface_name: effort
