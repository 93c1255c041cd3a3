# One link of 2 kg and 0.5 m, with an unknown load at its end. Only the angle is measured.
states: [angle, rate]
inputs: [torque]
parameters:
  load: {bounds: [0, 5], unit: kg, guess: 0.5}
  damping: {bounds: [0, 2], unit: N*m*s}
equations:
  angle: rate
  rate: (torque - damping * rate - 9.81 * (0.5 + 0.5 * load) * sin(angle)) / (0.1667 + 0.25 * load)
control:
  rate: 100
  delay: 0.02
  track: [angle]
  limits: {torque: [-40, 40]}
  safe: {torque: 0}
