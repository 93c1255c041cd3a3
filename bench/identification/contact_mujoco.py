"""The chain, the top and the rope in MuJoCo, which shares no equation with the templates.

Its contact is a stiff spring and damper. Its own friction cone pushes sliding bodies apart, which
is no Coulomb law, so friction is applied here: μ times its normal force, against the sliding.
"""

from __future__ import annotations

import math

import mujoco
import numpy as np
from scipy.optimize import brentq

TIMESTEP = 5e-5
CREEP = 2e-3  # m/s, below which friction fades


def soft(restitution: float) -> str:
    """Return the solref of a damper that never pulls, and that rebounds by this share."""
    if restitution == 0:
        return "0.0005 8"  # Overdamped: 0.004.
    ratio = brentq(
        lambda z: math.exp(-2 * z * math.acos(z) / math.sqrt(1 - z * z)) - restitution, 0, 0.99
    )
    return f"{1e-3 / ratio} {ratio}"


def links(count: int, mass: float, length: float, joint: str, geom: str) -> str:
    body = f"""<body pos="0 0 {{}}"><joint axis="0 -1 0" {{}}/>
      <inertial pos="0 0 {-length}" mass="{mass}" diaginertia="1e-9 1e-9 1e-9"/>
      <geom pos="0 0 {-length}" size="0.001" {geom}/>"""
    return body.format(0, "") + body.format(-length, joint) * (count - 1) + "</body>" * count


BODIES = {
    "chain_pendulum": '<geom type="plane" size="0 0 1" pos="0 0 -1.201"/>'
    + links(3, 1.0, 0.5, "", 'conaffinity="0"'),
    "rope": links(5, 0.1, 0.3, 'range="-0.3 0.3"', 'conaffinity="0" contype="0"'),
    "spinning_top": """<geom type="plane" size="0 0 1" pos="0.25 0 0" zaxis="-1 0 0"/>
      <body><joint axis="1 0 0"/><joint axis="0 1 0"/><joint axis="0 0 1"/>
        <geom size="0.2" pos="0 0 0.3" mass="1"/></body>""",
}


def simulate(
    name: str, truth: dict[str, float], starts: np.ndarray, steps: int, dt: float
) -> np.ndarray:
    """Return (runs, steps + 1, states), in the template's coordinates."""
    solref, solimp = soft(truth["restitution"]), "0.9999 0.9999 0.001"
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><compiler angle="radian"/>
      <option timestep="{TIMESTEP}"/>
      <default><geom condim="1" solref="{solref}" solimp="{solimp}"/>
        <joint solreflimit="{solref}" solimplimit="{solimp}"/></default>
      <worldbody>{BODIES[name]}</worldbody></mujoco>""")
    # A chain's angles are absolute in the template, and relative here.
    absolute = np.eye(model.nv) if name == "spinning_top" else np.tri(model.nv)
    runs = []
    for start in starts:
        data, run = mujoco.MjData(model), [start]
        data.qpos[:], data.qvel[:] = np.linalg.solve(absolute, start.reshape(2, -1).T).T
        for _ in range(steps):
            for _ in range(round(dt / TIMESTEP)):
                mujoco.mj_step(model, data)
                data.qfrc_applied = rubbing(model, data, truth["friction"]) if data.ncon else 0
            run.append(np.concatenate([absolute @ data.qpos, absolute @ data.qvel]))
        runs.append(run)
    return np.array(runs)


def rubbing(model: mujoco.MjModel, data: mujoco.MjData, friction: float) -> np.ndarray:
    total, jacobian = np.zeros(model.nv), np.zeros((3, model.nv))
    for contact in data.contact:
        mujoco.mj_jac(model, data, jacobian, None, contact.pos, model.geom_bodyid[contact.geom[1]])
        along = contact.frame.reshape(3, 3)[1:] @ jacobian
        slide, load = along @ data.qvel, data.efc_force[contact.efc_address]
        total -= friction * load / math.hypot(*slide, CREEP) * slide @ along
    return total
