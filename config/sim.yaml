# The robot file of the demo's simulated robot. To describe your own, copy it and change the values.
# Units are SI. Everything but `robot` has a default.
/**:
  ros__parameters:
    robot:
      drive: skid_steer                         # or differential
      left_wheel_names: [lf_joint, lr_joint]    # as in joint_states, front to rear
      right_wheel_names: [rf_joint, rr_joint]
      wheel_radius: 0.13
      wheel_separation: 0.52    # nominal; a skid steer turns as if wider, which is estimated
      wheelbase: 0.40           # first axle to last; leave it out for a differential drive
      mass: 27.0                # a first guess: this robot really weighs 30 kg
      max_torque: 14.0          # per wheel
      wheel_inertia: 0.03       # per wheel, rotor included; optional, but it looks like mass

    command:
      interface: effort         # on a real robot, begin with none, which only observes
      topic: effort_controller/commands
      joints: [lf_joint, lr_joint, rf_joint, rr_joint]    # the order of the effort array

    topics:
      joint_states: joint_states
      imu: imu
      pose: localizer/odom      # from a localiser, never the base's own odometry; "" for none

    control:
      rate: 100.0

    safety:
      max_speed: 2.5            # brisk, for the demo; begin far lower on a real robot
      max_yaw_rate: 2.5
      min_friction: 0.15        # the least grip that braking assumes
