"""Simulated machines for the examples. They share no equations with the controller.

Each has `sense()`, `step(command)` for one period, `reference(times)`, and its `truth`.
"""

from collections import deque
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

PERIOD, DELAY, CHANGE = 0.01, 0.02, 4.0
"""s. The payload or the current comes at `CHANGE`."""


class Plant:
    """Commands act after the delay."""

    def __init__(self, seed=0):
        self.time, self.rng = 0.0, np.random.default_rng(seed)
        self.phases = self.rng.uniform(0, 2 * np.pi, len(self.tracked))
        self._queue = deque([np.zeros(len(self.inputs))] * round(DELAY / PERIOD))

    def step(self, command):
        self._queue.append(np.array([command[name] for name in self.inputs]))
        self.move(self._queue.popleft())
        self.time += PERIOD

    def reference(self, times):
        """Waves of another speed for each state, which swell from the start."""
        times = np.asarray(times, dtype=float)[:, None]
        speeds = self.speed * np.linspace(1, 1.5, len(self.tracked))
        waves = self.size * np.sin(speeds * times + self.phases) * np.tanh(times / 1.5) ** 2
        return dict(zip(self.tracked, waves.T, strict=True))


class Arm(Plant):
    """Six joints in MuJoCo, with more friction than the URDF states, that pick up 2 kg."""

    system = Path(__file__).with_name("arm.yaml")
    tracked = tuple(f"joint{i}" for i in range(1, 7))
    inputs = tuple(f"{name}_effort" for name in tracked)
    size, speed, truth = 0.7, 1.5, (("payload", 2.0),)

    def __init__(self, seed=0):
        super().__init__(seed)
        self.empty, self.loaded = (self._model(mass) for mass in (1e-6, self.truth[0][1]))
        self.data = mujoco.MjData(self.empty)

    def _model(self, payload):
        spec = mujoco.MjSpec.from_file(str(self.system.with_suffix(".urdf")))
        spec.body("link6").add_body(
            pos=[0, 0, 0.1], ipos=[0, 0, 0], mass=payload, inertia=[1e-9] * 3, explicitinertial=True
        )
        model = spec.compile()
        model.dof_damping *= 1.5
        model.opt.timestep, model.opt.integrator = 0.001, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        return model

    @property
    def position(self):
        return self.data.qpos

    def sense(self):
        angles, speeds = (
            self.rng.normal(self.data.qpos, 1e-4),
            self.rng.normal(self.data.qvel, 0.01),
        )
        names = (*self.tracked, *(f"{name}_velocity" for name in self.tracked))
        return dict(zip(names, (*angles, *speeds), strict=True))

    def move(self, torques):
        self.data.qfrc_applied[:] = torques
        mujoco.mj_step(self.loaded if self.time >= CHANGE else self.empty, self.data, 10)


class Joint(Arm):
    """One hanging link in MuJoCo, whose load goes from 1 kg to 3."""

    system = Path(__file__).with_name("joint.yaml")
    tracked, inputs = ("angle",), ("torque",)
    size, speed, truth = 1.0, 2.0, (("load", 3.0),)

    def _model(self, payload):
        return mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="0.001"/><worldbody><body>
          <joint axis="0 1 0" damping="0.3"/>
          <inertial pos="0 0 -0.25" mass="2" diaginertia="0.0417 0.0417 0.001"/>
          <body pos="0 0 -0.5"><geom size="0.001" mass="{max(payload, 1)}"/></body>
        </body></worldbody></mujoco>""")

    def sense(self):
        return {"angle": self.rng.normal(self.data.qpos[0], 1e-3)}


class Auv(Plant):
    """Fossen's equations in matrix form, in water that begins to flow."""

    system = Path(__file__).with_name("auv.yaml")
    tracked, inputs = ("x", "y", "z", "yaw"), ("fx", "fy", "fz", "tz")
    size, speed, truth = 0.8, 0.4, (("current_x", 0.4), ("current_y", -0.3))
    MASS = np.array([18, 22, 27, 0.4, 0.48, 0.55])
    LINEAR, QUADRATIC = np.array([[8, 10, 12, 0.5, 0.6, 0.7], [25, 35, 45, 0.8, 1, 1.2]])

    def __init__(self, seed=0):
        super().__init__(seed)
        self.place, self.attitude, self.twist = np.zeros(3), np.eye(3), np.zeros(6)

    @property
    def position(self):
        return np.append(self.place, np.arctan2(self.attitude[1, 0], self.attitude[0, 0]))

    def sense(self):
        angles = Rotation.from_matrix(self.attitude).as_euler("xyz")
        noise = np.repeat([0.01, 0.005, 0.01], [3, 3, 6])
        values = self.rng.normal([*self.place, *angles, *self.twist], noise)
        return dict(zip(("x", "y", "z", "roll", "pitch", "yaw", *"uvwpqr"), values, strict=True))

    def move(self, thrust):
        flow = np.array([0.4, -0.3, 0]) * (self.time >= CHANGE) @ self.attitude
        relative, spin, up = (
            self.twist - np.append(flow, [0, 0, 0]),
            self.twist[3:],
            self.attitude[2],
        )
        momentum = self.MASS * relative
        turning, flowing = (np.cross(np.eye(3), each) for each in (spin, relative[:3]))
        coriolis = np.block([[turning, 0 * turning], [flowing, turning]]) @ momentum
        buoyancy = np.append(2 * up, (12 * 9.81 + 2) * 0.04 * np.array([-up[1], up[0], 0]))
        drag = (self.LINEAR + self.QUADRATIC * np.abs(relative)) * relative
        rates = (np.insert(thrust, 3, [0, 0]) + buoyancy - coriolis - drag) / self.MASS
        middle = self.twist + PERIOD / 2 * (rates - np.append(turning @ flow, [0, 0, 0]))
        self.twist = 2 * middle - self.twist
        self.place = self.place + PERIOD * self.attitude @ middle[:3]
        self.attitude = self.attitude @ Rotation.from_rotvec(PERIOD * middle[3:]).as_matrix()


PLANTS = {"joint": Joint, "arm": Arm, "auv": Auv}
