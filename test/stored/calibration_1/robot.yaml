robot:
  drive: differential
  left_wheel_names: [left]
  right_wheel_names: [right]
  wheel_radius: 0.1
  wheel_separation: 0.4
  mass: 10.0
  max_torque: 3.0
command: {interface: effort, topic: /efforts, joints: [left, right]}
