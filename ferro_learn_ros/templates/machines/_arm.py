"""A made-up arm of up to seven joints, and a log of it under a joint controller."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import casadi as ca
import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.system_file import SystemFile, system_file_from
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.templates.machines import Example
from ferro_learn_ros.templates.machines._examples import logged, tones

Link = tuple[str, str, float, str, float]
"""Axis, offset from the parent, mass, centre of mass, effort limit."""
_LINKS = (
    ("0 0 1", "0 0 0.15", 4.0, "0.01 0.03 0.12", 80),
    ("0 1 0", "0 0.05 0.2", 3.5, "0.02 -0.02 0.17", 80),
    ("1 0 0", "0.06 0 0.33", 3.0, "-0.03 0.02 0.1", 50),
    ("0 -1 0", "-0.05 0.03 0.18", 2.5, "0.02 0.03 0.11", 50),
    ("0 0 1", "0.04 0 0.22", 1.8, "-0.02 0.02 0.06", 20),
    ("0 1 0", "0 0.04 0.14", 1.4, "0.03 -0.02 0.04", 20),
    ("0 0 1", "0.07 0 0.09", 1.0, "0.02 0.03 0.06", 20),
)
_PIECE = """
  <link name="{link}">
    <inertial>
      <origin xyz="{centre}" rpy="0.2 -0.3 0.4"/>
      <mass value="{mass}"/>
      <inertia ixx="{0:.4g}" iyy="{1:.4g}" izz="{2:.4g}" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="{joint}" type="revolute">
    <parent link="{above}"/>
    <child link="{link}"/>
    <origin xyz="{offset}"/>
    <axis xyz="{axis}"/>
    <limit lower="-3" upper="3" effort="{effort}" velocity="5"/>
    <dynamics damping="{loss:g}" friction="{loss:g}"/>
  </joint>"""
_BANDWIDTH = 15.0
"""rad/s, of the controller."""


def urdf_of(links: Sequence[Link], size: float = 1.0, names: Sequence[str] = ()) -> str:
    """Return a serial arm. Its links are about `size` times 0.3 m long."""
    numbers = range(1, len(links) + 1)
    bodies = ["link0", *(names or (f"link{i}" for i in numbers))]
    pieces = [
        _PIECE.format(
            *mass * size**2 * np.array([0.012, 0.01, 0.005]),
            link=bodies[i],
            above=bodies[i - 1],
            joint=f"{bodies[i]}_joint" if names else f"joint{i}",
            axis=axis,
            offset=offset,
            mass=mass,
            centre=centre,
            effort=effort,
            loss=effort / 80,
        )
        for i, (axis, offset, mass, centre, effort) in zip(numbers, links, strict=True)
    ]
    return f'<robot name="arm">\n  <link name="link0"/>{"".join(pieces)}\n</robot>\n'


def arm_example(
    build: Callable[[SystemFile], Machine], seed: int, joints: int, fit: Sequence[str]
) -> Example:
    """Return 10 s at 100 Hz of an arm that differs from its URDF by up to 30% in all of `fit`."""
    rng = np.random.default_rng(seed)
    urdf = urdf_of(_LINKS[:joints])
    file = {"template": "chain", "urdf": urdf, "options": {"fit": list(fit)}, "hold": True}
    machine = build(system_file_from(file))
    truth = {
        each.name: (0.15 if "armature" in each.name else each.value) * rng.uniform(0.7, 1.3)
        for each in machine.system.parameters
    }

    x, u, _ = machine.symbols()
    rates = machine.system.dynamics(x, u, machine.system.values(truth), 0)[joints:]
    response = Kernel(ca.Function("response", [x, u], [rates, ca.densify(ca.jacobian(rates, u))]))
    path = tones(rng, np.full(joints, 0.7), highest=0.7)

    def control(time: float, state: Array) -> Array:
        lag, slowness = path(time) - state[:joints], path(time, 1) - state[joints:]
        request = path(time, 2) + _BANDWIDTH**2 * lag + 2 * _BANDWIDTH * slowness
        drift, gain = response(state, 0.0)
        return np.linalg.solve(gain.reshape(joints, joints), request - drift).astype(float)

    start, noise = np.append(path(0), path(0, 1)), np.repeat([0.0002, 0.005], joints)
    log = logged(machine, truth, start, control, np.arange(1000) / 100, noise, rng)
    return Example(file, log, truth)
