# A small underwater vehicle whose hull is known, in a current that is not.
template: fossen
constants:
  {mass: 12, ixx: 0.25, iyy: 0.3, izz: 0.35, net_buoyancy: 2, buoyancy_z: 0.04, tx: 0, ty: 0,
   added_mass_u: 6, added_mass_v: 10, added_mass_w: 15, added_mass_p: 0.15, added_mass_q: 0.18, added_mass_r: 0.2,
   linear_drag_u: 8, linear_drag_v: 10, linear_drag_w: 12, linear_drag_p: 0.5, linear_drag_q: 0.6, linear_drag_r: 0.7,
   quadratic_drag_u: 25, quadratic_drag_v: 35, quadratic_drag_w: 45, quadratic_drag_p: 0.8, quadratic_drag_q: 1, quadratic_drag_r: 1.2}
parameters:
  current_x: {bounds: [-1, 1], unit: m/s}
  current_y: {bounds: [-1, 1], unit: m/s}
control:
  rate: 100
  delay: 0.02
  track: [x, y, z, yaw]
  limits: {fx: [-60, 60], fy: [-60, 60], fz: [-60, 60], tz: [-8, 8]}
  safe: {fx: 0, fy: 0, fz: 0, tz: 0}
