# A six-joint arm. Its joints and their limits come from the URDF.
template: chain
urdf: arm.urdf
options: {fit: [payload, friction]}
constants: {tip_x: 0.0, tip_y: 0.0, tip_z: 0.1}   # where the payload sits, on the last link
control:
  rate: 100
  delay: 0.02
  commands: effort_controller/commands
  # With no torque an arm falls. A real one needs brakes that close when its torque is zero.
  safe: {joint1_effort: 0, joint2_effort: 0, joint3_effort: 0, joint4_effort: 0, joint5_effort: 0, joint6_effort: 0}
