# Behind the controller: we make the base hold the velocity that Nav2 asks for. See docs/nav2.md.
#
#   velocity_smoother -> cmd_vel_smoothed -> us -> cmd_vel_corrected -> collision_monitor -> cmd_vel

# nav2_behind_controller.launch.py lays this over the robot file.
/**:
  ros__parameters:
    command:
      topic: cmd_vel_corrected
      base_topic: cmd_vel

# Merge these into Nav2's own parameter file.
collision_monitor:
  ros__parameters:
    cmd_vel_in_topic: cmd_vel_corrected
controller_server:
  ros__parameters:
    speed_limit_topic: ferro_learn/speed_limit
    odom_topic: ferro_learn/odom
