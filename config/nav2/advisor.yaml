# Advisor: Nav2 drives, and we tell it how fast it may. See docs/nav2.md.

# nav2_advisor.launch.py lays this over the robot file.
/**:
  ros__parameters:
    command:
      listen_only: true

# Merge this into Nav2's own parameter file.
controller_server:
  ros__parameters:
    speed_limit_topic: ferro_learn/speed_limit
    odom_topic: ferro_learn/odom
    FollowPath:
      # For regulated pure pursuit. A fixed lookahead cuts a bend as much at any speed.
      use_velocity_scaled_lookahead_dist: true
      lookahead_time: 1.0
      min_lookahead_dist: 0.3
      max_lookahead_dist: 0.8
