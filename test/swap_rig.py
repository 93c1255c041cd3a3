"""A MuJoCo robot that follows a model store, as a Python program would set it up."""

import math
import tempfile
from pathlib import Path

import numpy as np
from loop_rig import Rig

from ferro_learn_ros.deploy.hot_swap import HotSwapper
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.runtime import Loop, Twist
from ferro_learn_ros.runtime.model_version import starting_version
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, residual_part
from ferro_learn_ros.store.versions import Store


def bundle(settings, guesses, parts=None, **robot):
    manifest = RobotManifest(
        robot=settings.robot.model_copy(update=robot),
        interface=settings.command.interface,
        parameters={},
        guesses=guesses,
        origin=Origin(logs=(), duration=0.0, created="", seed=0),
    )
    return RobotBundle(manifest, parts or {})


def drag(torque, left=1.0):
    """A residual of `torque` N·m against forward driving on each side."""
    first = np.array([[20.0], [0], [0], [0]]), np.zeros((1, 1))
    last = np.array([[-torque * left, -torque]]), np.zeros((1, 2))
    return {"residual": residual_part(Network.of((first, last)))}


def promote(settings, model):
    store = Store(settings.store.folder)
    with tempfile.TemporaryDirectory() as folder:
        save_model(model, Path(folder, "model"))
        version = store.add(Path(folder, "model"))
    history = store.history(settings.store.name)
    history.promote(version, over=history.promoted(), reason="", scores={})
    return version


def weaving(now):
    return Twist(now, 0.7 + 0.35 * math.sin(1.7 * now), 0.6 * math.sin(1.1 * now))


class Following(Rig):
    def __init__(self, folder, robot="differential", overrides=None, **options):
        overrides = {"store.folder": str(folder), "control.rate": 50.0, **(overrides or {})}
        super().__init__(robot, overrides=overrides, **options)
        self.settings, self.request = self.loop.settings, weaving
        self.history = Store(folder).history(self.settings.store.name)
        self.said, self.versions = [], []

    def promote(self, guesses, parts=None, **robot):
        return promote(self.settings, bundle(self.settings, guesses, parts, **robot))

    def start(self, **options):
        version = starting_version(self.settings, self.said.append)
        self.loop = Loop(self.settings, adapt_inline=False, version=version)
        self.swapper = HotSwapper(
            self.settings, report=self.said.append, warn=self.said.append, **options
        )
        self.loop.arm()

    def drive(self, seconds, until=lambda: False):
        """Return whether `until` came true in that time."""
        for _ in range(round(10 * seconds)):
            self.run(0.1, self._each_tick)
            self.swapper.serve(self.loop)
            if until():
                return True
        return False

    def _each_tick(self, now):
        self.versions.append(self.loop.version)
        return self.request(now)

    def reported(self, words):
        return any(words in each for each in self.said)

    @property
    def story(self):
        return [(event.kind, event.version) for event in self.history.events()]
