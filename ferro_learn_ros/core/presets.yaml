# Each number is the maker's, from the files under `sources`: GitHub repository@commit, then paths.
# What those files do not give is left out.

turtlebot3_burger:
  sources:
    - ROBOTIS-GIT/turtlebot3@da785b7
    - turtlebot3_bringup/param/burger.yaml
    - turtlebot3_node/src/sensors/joint_state.cpp
    - turtlebot3_teleop/turtlebot3_teleop/script/teleop_keyboard.py
  robot:
    drive: differential
    left_wheel_names: [wheel_left_joint]
    right_wheel_names: [wheel_right_joint]
    wheel_radius: 0.033
    wheel_separation: 0.160
    joint_velocity_unit: m/s
  command: {interface: twist_stamped}
  safety: {max_speed: 0.22, max_yaw_rate: 2.84}

turtlebot3_waffle:
  sources:
    - ROBOTIS-GIT/turtlebot3@da785b7
    - turtlebot3_bringup/param/waffle.yaml
    - turtlebot3_node/src/sensors/joint_state.cpp
    - turtlebot3_teleop/turtlebot3_teleop/script/teleop_keyboard.py
  robot:
    drive: differential
    left_wheel_names: [wheel_left_joint]
    right_wheel_names: [wheel_right_joint]
    wheel_radius: 0.033
    wheel_separation: 0.287
    joint_velocity_unit: m/s
  command: {interface: twist_stamped}
  safety: {max_speed: 0.26, max_yaw_rate: 1.82}

turtlebot4:  # on its iRobot Create 3 base
  sources:
    - iRobotEducation/create3_sim@7df657e
    - irobot_create_common/irobot_create_control/config/control.yaml
    - irobot_create_common/irobot_create_nodes/src/motion_control_node.cpp
    - iRobotEducation/create3_docs@53f188f
    - docs/api/ros2.md
    - docs/api/safety.md
  robot:
    drive: differential
    left_wheel_names: [left_wheel_joint]
    right_wheel_names: [right_wheel_joint]
    wheel_radius: 0.03575
    wheel_separation: 0.233
  command: {interface: twist_stamped}
  topics: {odometry: odom}  # The real base publishes no joint states.
  safety: {max_speed: 0.306, max_yaw_rate: 1.9}

husky:  # A200
  sources:
    - clearpathrobotics/clearpath_common@2f04d13
    - clearpath_control/config/a200/control.yaml
    - clearpath_platform_description/urdf/a200/a200.urdf.xacro
    - clearpathrobotics/clearpath_common@6fa195e
    - clearpath_control/launch/control.launch.py
    - clearpath_control/config/twist_mux.yaml
  robot:
    drive: skid_steer
    left_wheel_names: [front_left_wheel_joint, rear_left_wheel_joint]
    right_wheel_names: [front_right_wheel_joint, rear_right_wheel_joint]
    wheel_radius: 0.1651
    wheel_separation: 0.555
    wheelbase: 0.512
  command: {interface: twist_stamped, topic: platform/cmd_vel}
  topics: {joint_states: platform/joint_states}
  safety: {max_speed: 1.0, max_yaw_rate: 1.0}

jackal:
  sources:
    - clearpathrobotics/clearpath_common@2f04d13
    - clearpath_control/config/j100/control.yaml
    - clearpath_platform_description/urdf/j100/j100.urdf.xacro
    - clearpathrobotics/clearpath_common@6fa195e
    - clearpath_control/launch/control.launch.py
    - clearpath_control/config/twist_mux.yaml
  robot:
    drive: skid_steer
    left_wheel_names: [front_left_wheel_joint, rear_left_wheel_joint]
    right_wheel_names: [front_right_wheel_joint, rear_right_wheel_joint]
    wheel_radius: 0.098
    wheel_separation: 0.37559
    wheelbase: 0.262
  command: {interface: twist_stamped, topic: platform/cmd_vel}
  topics: {joint_states: platform/joint_states}
  safety: {max_speed: 2.0, max_yaw_rate: 4.0}

rosbot_xl:  # on mecanum wheels
  sources:
    - husarion/rosbot_xl_ros@2356b5f
    - rosbot_xl_controller/config/mecanum_drive_controller.yaml
    - rosbot_xl_controller/launch/controller.launch.py
    - rosbot_xl_description/urdf/body.urdf.xacro
    - rosbot_xl_bringup/config/ekf.yaml
  robot:
    drive: mecanum
    left_wheel_names: [fl_wheel_joint, rl_wheel_joint]
    right_wheel_names: [fr_wheel_joint, rr_wheel_joint]
    wheel_radius: 0.05
    wheel_separation: 0.270
    wheelbase: 0.170
  imu: {rpy: [3.14159, 0.0, 0.0]}
  command: {interface: twist}
  topics: {imu: imu_broadcaster/imu}
  safety: {max_speed: 0.8, max_yaw_rate: 3.14}

f1tenth:  # its stack publishes no joint states, so the wheels' names are ours
  sources:
    - f1tenth/f1tenth_gym_ros@883394d
    - launch/ego_racecar.xacro
    - f1tenth/f1tenth_system@ae64e05
    - README.md
    - f1tenth/vesc@153998d
    - vesc_ackermann/src/vesc_to_odom.cpp
    - vesc_driver/src/vesc_packet.cpp
  robot:
    drive: ackermann
    left_wheel_names: [rear_left_wheel]
    right_wheel_names: [rear_right_wheel]
    wheel_radius: 0.0508
    wheel_separation: 0.2413  # the body's width and one wheel's
    wheelbase: 0.3302
  imu: {gyro_unit: deg/s, accel_unit: g}
  command: {interface: ackermann, topic: drive}
  topics: {odometry: odom, imu: sensors/imu/raw}

odrive_differential:  # the BotWheel Explorer
  sources:
    - odriverobotics/ros_odrive@8ed510b
    - odrive_botwheel_explorer/config/diffbot_controllers.yaml
  robot:
    drive: differential
    left_wheel_names: [left_wheel_joint]
    right_wheel_names: [right_wheel_joint]
    wheel_radius: 0.0855
    wheel_separation: 0.419
    reversed_wheels: [left_wheel_joint]
  safety: {max_speed: 1.0, max_yaw_rate: 1.0}
