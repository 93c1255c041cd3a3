# A ball, the ground, and a wall that is 2 m high at x = 5 m. docs/templates.md throws over it.
states: [x, y, vx, vy]
constants: {g: 9.81, radius: 0.1}
equations: {x: vx, y: vy, vx: 0, vy: -g}
contact:
  kinetic_energy: (vx**2 + vy**2) / 2
  places:
    ground: {gap: y, slide: [vx], friction: 10}  # Mud: the ball stays where it lands.
    wall: {gap: "sqrt((x - 5)**2 + max(y - 2, 0)**2) - radius"}
