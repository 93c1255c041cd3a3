"""Controls a machine through a payload or a current: `python control.py joint|arm|auv`."""

import sys

import numpy as np
from plants import PERIOD, PLANTS

from ferro_learn_ros.engine import control

plant = PLANTS[sys.argv[1] if sys.argv[1:] else "arm"]()
loop = control(plant.system)
times = np.arange(0, 10, PERIOD)
loop.follow(times, reference := plant.reference(times))
for tick, desired in enumerate(np.transpose(list(reference.values()))[:800]):
    decision = loop.tick(plant.time, plant.sense())
    if tick % 50 == 0:
        found = (f"{name} {decision.parameters[name].value:5.2f}" for name, _ in plant.truth)
        print(f"{plant.time:4.1f} s  error {np.abs(plant.position - desired).max():.4f}", *found)
    plant.step(decision.command)
