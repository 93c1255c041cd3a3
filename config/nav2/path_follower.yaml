# Path follower: Nav2 plans, and we drive its paths. See docs/nav2.md.
#
#   bt_navigator -> ferro_learn/follow_path -> us -> cmd_vel_smoothed -> collision_monitor -> cmd_vel
#
# Nav2's recoveries come through its velocity smoother to the same topic, and we give way to them.

# nav2_path_follower.launch.py lays this over the robot file.
/**:
  ros__parameters:
    command:
      topic: cmd_vel_smoothed
      base_topic: cmd_vel
    topics:
      pose: tf
      costmap: local_costmap/costmap

# Merge these into Nav2's own parameter file.
bt_navigator:
  ros__parameters:
    default_server_timeout: 1000      # ms. rclpy cannot accept a long path within the usual 20.
    wait_for_service_timeout: 60000   # ms for our nodes to start, or the tree fails to load.
# controller_server still runs, for this costmap.
local_costmap:
  local_costmap:
    ros__parameters:
      always_send_full_costmap: true
      update_frequency: 10.0
      publish_frequency: 10.0
