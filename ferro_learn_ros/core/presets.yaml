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
  safety: {max_speed: 0.26, max_yaw_rate: 1.82}

turtlebot4:  # on its iRobot Create 3 base
  sources:
    - iRobotEducation/create3_sim@7df657e
    - irobot_create_common/irobot_create_control/config/control.yaml
  robot:
    drive: differential
    left_wheel_names: [left_wheel_joint]
    right_wheel_names: [right_wheel_joint]
    wheel_radius: 0.03575
    wheel_separation: 0.233
  safety: {max_speed: 0.46, max_yaw_rate: 1.9}

husky:  # A200
  sources:
    - clearpathrobotics/clearpath_common@2f04d13
    - clearpath_control/config/a200/control.yaml
    - clearpath_control/launch/control.launch.py
    - clearpath_platform_description/urdf/a200/a200.urdf.xacro
  robot:
    drive: skid_steer
    left_wheel_names: [front_left_wheel_joint, rear_left_wheel_joint]
    right_wheel_names: [front_right_wheel_joint, rear_right_wheel_joint]
    wheel_radius: 0.1651
    wheel_separation: 0.555
    wheelbase: 0.512
  topics: {joint_states: platform/joint_states}
  safety: {max_speed: 1.0, max_yaw_rate: 1.0}

jackal:
  sources:
    - clearpathrobotics/clearpath_common@2f04d13
    - clearpath_control/config/j100/control.yaml
    - clearpath_control/launch/control.launch.py
    - clearpath_platform_description/urdf/j100/j100.urdf.xacro
  robot:
    drive: skid_steer
    left_wheel_names: [front_left_wheel_joint, rear_left_wheel_joint]
    right_wheel_names: [front_right_wheel_joint, rear_right_wheel_joint]
    wheel_radius: 0.098
    wheel_separation: 0.37559
    wheelbase: 0.262
  topics: {joint_states: platform/joint_states}
  safety: {max_speed: 2.0, max_yaw_rate: 4.0}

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
