"""Trains the class models in randomised simulation: `python -m ferro_learn_ros.learn.classes`.

That takes about three minutes, and replaces the ONNX files in the package. It takes
`--only CLASS...` and `--out DIR`. Each class is trained on 1,600 runs, with sensor noise but no
backlash, delay or current. These are the machines, their true values and their logs:

- `wheeled`: differential, skid steer and mecanum, 0.2 to 1.2 m wide, with stated masses of 2 to
  350 kg. Mass 0.25 to 4 times the stated one; friction 0.3 to 1.1; rolling resistance 0.002 to
  0.03. The first 0.4 to 3.2 s from setting off.
- `manipulator`: 2 to 7 revolute joints, with a first link of 0.14 to 0.7 m and 0.4 to 80 kg;
  centres and inertias only on 2 or 3 joints. Masses 0.6 to 1.6 times the URDF's; a payload of up
  to 30% of the arm; joint losses 0.2 to 6 times. 50 to 200 Hz.
- `quadruped`: 0.3 to 0.9 m from hind feet to front, swaying on all four. 3 to 100 kg, with the
  centre off by about 4% of that length. 50 to 200 Hz.
- `excavator`: boom, stick and bucket of one design, with a boom of 2 to 8 m. Masses 0.6 to 1.6
  times the URDF's; cutting resistance 10 to 150 kPa; depth resistance 30 to 300 kPa/m.
  20 to 100 Hz.
- `auv`: 5 to 500 kg, 1 to 5 times as long as wide. In units of the dry inertia and SI, added mass
  0.1 to 2.5, linear drag 0.02 to 5 and quadratic drag 0.2 to 15. 10 to 100 Hz.
- `soft_robot`: 0.1 to 1 m, with 1 to 4 sections, from hanging to level. Stiffness 0.025 to 3 times
  mass·g·length²; a load of up to 60% of its mass. 50 to 200 Hz.
"""
