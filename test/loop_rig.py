"""A loop on a MuJoCo robot, stepped by hand, for tests that send their own messages."""

import numpy as np

from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.sim import ROBOTS, Scene, Sensors, Simulation


class Rig:
    def __init__(self, robot="differential", scene=None, sensors=None, overrides=None, seed=0):
        self.robot = ROBOTS[robot] if isinstance(robot, str) else robot
        self.loop = Loop(self.robot.settings(overrides))
        self.simulation = Simulation(
            self.robot, scene or Scene(), sensors or Sensors(), seed=seed, delay=1 / self.loop.rate
        )
        self.decisions, self.truth = [], []
        self.passes = lambda message: message  # Replace it to lose or damage readings.

    @property
    def now(self):
        return self.simulation.time

    def go(self, reference, seconds):
        self.loop.arm()
        self.loop.observe(reference)
        return self.run(seconds)

    def run(self, seconds, each_tick=None):
        """Tick for a while, observing what `each_tick(now)` returns. Return the last decision."""
        for _ in range(round(seconds * self.loop.rate)):
            for reading in self.simulation.advance(self.now + 1 / self.loop.rate):
                if (passed := self.passes(reading)) is not None:
                    self.loop.observe(passed)
            if each_tick and (message := each_tick(self.now)) is not None:
                self.loop.observe(message)
            decision = self.loop.tick(self.now)
            if decision.command is not None:
                self.simulation.command(decision.command)
            self.decisions.append(decision)
            self.truth.append(self.simulation.truth())
        return self.decisions[-1]

    def true(self, name):
        return np.array([getattr(truth, name) for truth in self.truth])

    @property
    def speeds(self):
        return np.hypot(self.true("vx"), self.true("vy"))

    @property
    def commands(self):
        return [each.command for each in self.decisions if each.command is not None]
