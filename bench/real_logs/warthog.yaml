robot:
  drive: skid_steer
  left_wheel_names: [front_left, rear_left]
  right_wheel_names: [front_right, rear_right]
  wheel_radius: 0.3
  wheel_separation: 1.1652
  wheelbase: 0.915
command: {interface: twist}
columns:
  wheel_velocity: [wheel_left, wheel_right]
  wheel_command: [cmd_left, cmd_right]
  gyro: [gyro_z]
  accel: [accel_x, accel_y, accel_z]
  pose: [lidar_x, lidar_y, lidar_yaw]
