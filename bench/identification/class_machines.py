"""Held-out machines for the class models, moved by MuJoCo or Pinocchio and not by a template."""

from __future__ import annotations

from dataclasses import dataclass

import mujoco
import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.templates.machines import excavator
from ferro_learn_ros.templates.machines._arm import urdf_of
from ferro_learn_ros.templates.machines._examples import tones

G = 9.81
_PARTS = 12  # Runge–Kutta steps a sample; soil and friction are stiff near rest
ARM = (  # about the size of a collaborative arm, less its last two wrist joints
    ("0 0 1", "0 0 0.09", 3.7, "0 0.08 0.02", 150),
    ("0 1 0", "0 0.135 0", 8.4, "0.21 0 0", 150),
    ("0 1 0", "0.425 -0.12 0", 2.3, "0.2 0 0.02", 80),
    ("1 0 0", "0.39 0.09 0", 2.6, "0.03 0.02 -0.1", 28),
)


@dataclass(frozen=True)
class Case:
    """A system file, a log, and the true value of all that is scored."""

    keys: dict
    run: Run
    truth: dict[str, float]


def case(keys: dict, rows: list, period: float, noise, truth: dict, rng) -> Case:
    """Each row holds the inputs and then the states, which get the noise."""
    inputs, states = np.hsplit(np.array(rows), [len(rows[0]) - len(noise)])
    return Case(
        keys, Run("", period * np.arange(len(rows)), inputs, rng.normal(states, noise)), truth
    )


def tracked(keys: dict, path, load, period: float, seconds: float, rng) -> tuple[list, dict]:
    """Make an arm that is unlike its URDF follow a path, in Pinocchio."""
    model, truth = pin.buildModelFromXML(keys["urdf"]), {}
    links = [f.name for f in model.frames if f.type == pin.FrameType.BODY][1:]
    for i, link in enumerate(links):
        body, share = model.inertias[i + 1], rng.uniform(0.7, 1.4)
        model.inertias[i + 1] = pin.Inertia(share * body.mass, body.lever, share * body.inertia)
        truth[f"{link}_mass"] = model.inertias[i + 1].mass
        for kind in ("friction", "damping"):
            getattr(model, kind)[i] *= rng.uniform(1, 4)
            truth[f"{model.names[i + 1]}_{kind}"] = getattr(model, kind)[i]
    data, damping, friction = model.createData(), model.damping.copy(), model.friction.copy()

    def taken(q: Array, v: Array) -> Array:
        return damping * v + friction * np.tanh(v / 0.05) - load(model, data, q, v)

    def rates(state: Array, torque: Array) -> Array:
        q, v = state[: model.nq], state[model.nq :]
        return np.append(v, pin.aba(model, data, q, v, torque - taken(q, v)))

    state, h, rows, pace = np.append(path(0), path(0, 1)), period / _PARTS, [], 0.15 / period
    for now in np.arange(0, seconds, period):
        q, v = np.split(state, 2)
        request = path(now, 2) + pace**2 * (path(now) - q) + 2 * pace * (path(now, 1) - v)
        torque = pin.rnea(model, data, q, v, request).copy() + taken(q, v)
        rows.append(np.append(torque, state))
        for _ in range(_PARTS):
            k1 = rates(state, torque)
            k2 = rates(state + h / 2 * k1, torque)
            k3 = rates(state + h / 2 * k2, torque)
            state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(state + h * k3, torque))
    return rows, truth


def manipulator(rng, seconds: float) -> Case:
    keys = {"template": "chain", "urdf": urdf_of(ARM), "hold": True}
    keys["options"] = {"fit": ["mass", "friction"]}
    rows, truth = tracked(keys, tones(rng, [0.6] * 4, 0.7), lambda *_: 0, 0.01, seconds, rng)
    del truth["link1_mass"]  # It turns about the vertical, near its own centre.
    return case(keys, rows, 0.01, np.repeat([5e-4, 0.02], 4), truth, rng)


def digger(rng, seconds: float) -> Case:
    """Pinocchio moves the arm. The soil follows the template's law, for neither has its own."""
    keys = excavator.sized(scale := rng.uniform(0.5, 1.2)) | {"hold": True}
    soil = {"cutting_resistance": rng.uniform(2e4, 8e4), "depth_resistance": rng.uniform(5e4, 2e5)}
    edge, strokes = np.array([1.4 * scale, 0, 0]), tones(rng, [0.06, 0.2, 0.3], 0.4)

    def load(model: pin.Model, data: pin.Data, q: Array, v: Array) -> Array:
        pin.computeJointJacobians(model, data, q)
        lever, frame = pin.getJointJacobian(model, data, 3, pin.LOCAL), data.oMi[3]
        lever = frame.rotation @ (lever[:3] - pin.skew(edge) @ lever[3:])
        below, speed = -frame.act(edge)[2], lever @ v
        depth = (below + np.hypot(below, 0.01)) / 2
        force = 1.2 * scale * np.dot(list(soil.values()), [depth, depth**2])
        return -lever.T @ speed * force / np.sqrt(speed @ speed + 0.05**2)

    def path(time: float, order: int = 0) -> Array:
        return strokes(time, order) + (not order) * np.array([0.39, -1.7, -0.4])

    rows, truth = tracked(keys, path, load, 0.02, seconds, rng)
    return case(keys, rows, 0.02, np.repeat([1e-3, 5e-3], 3), truth | soil, rng)


def loaded(body: str, more: str, option: str) -> tuple[mujoco.MjModel, mujoco.MjData]:
    text = f"<mujoco><option {option}/><worldbody>{body}</worldbody>{more}</mujoco>"
    model = mujoco.MjModel.from_xml_string(text)
    return model, mujoco.MjData(model)


def twist(data: mujoco.MjData) -> Array:
    """Return a free body's velocities in its own frame."""
    turn = Rotation.from_quat(np.roll(data.qpos[3:7], -1))
    return np.append(turn.inv().apply(data.qvel[:3]), data.qvel[3:6])


def auv(rng, seconds: float) -> Case:
    """The drag is MuJoCo's, of a box. Its added mass can only be alike along all three axes."""
    half, dry = rng.uniform([0.2, 0.12, 0.1], [0.35, 0.2, 0.15]), rng.uniform(10, 30)
    wet, viscosity, lift, height = dry * rng.uniform(1.3, 2.2), 5.0, rng.uniform(1, 3), 0.03
    inertia = wet / 3 * (half @ half - half**2)
    own = inertia / rng.uniform(1.3, 2.2, 3)
    hull = f"""<body><freejoint/><site name="centre"/>
      <inertial pos="0 0 0" mass="{wet}" diaginertia="{" ".join(map(str, inertia))}"/>
      <body pos="0 0 {height}" gravcomp="{(dry * G + lift) / (1e-6 * G)}">
        <inertial pos="0 0 0" mass="1e-6" diaginertia="1e-14 1e-14 1e-14"/></body></body>"""
    hull = hull.replace("<body>", f'<body gravcomp="{1 - dry / wet}">')
    gears = "".join(f'<motor site="centre" gear="{str(g)[1:-1]}"/>' for g in np.eye(6))
    option = f'timestep="0.01" integrator="RK4" density="1000" viscosity="{viscosity}"'
    model, data = loaded(hull, f"<actuator>{gears}</actuator>", option)
    push, rows = tones(rng, dry * np.array([1.5, 1.5, 1.5, 0.1, 0.1, 0.15]), 0.6), []
    for now in np.arange(0, seconds, 0.04):
        data.ctrl[:] = push(now)
        angles = Rotation.from_quat(np.roll(data.qpos[3:], -1)).as_euler("xyz")
        rows.append(np.concatenate([data.ctrl, data.qpos[:3], angles, twist(data)]))
        mujoco.mj_step(model, data, 4)
    radius, area = half.mean(), half.prod() / half
    coefficients = {  # from the equations of MuJoCo's inertia-based fluid model
        "added_mass": [*[wet - dry] * 3, *(inertia - own)],
        "linear_drag": np.pi * viscosity * np.repeat([6 * radius, 8 * radius**3], 3),
        "quadratic_drag": [*2000 * area, *500 * half * ((half**4).sum() - half**4)],
    }
    truth = {"net_buoyancy": lift, "buoyancy_z": height}
    for kind, values in coefficients.items():
        truth |= {f"{kind}_{axis}": value for axis, value in zip("uvwpqr", values, strict=True)}
    constants = {"mass": dry, **dict(zip(("ixx", "iyy", "izz"), own, strict=True))}
    keys = {"template": "fossen", "constants": constants, "hold": True}
    return case(keys, rows, 0.04, [0.02] * 3 + [0.005] * 3 + [0.01] * 6, truth, rng)


def quadruped(rng, seconds: float) -> Case:
    """A trunk on twelve servos and light legs. The feet's forces are MuJoCo's contact forces."""
    mass, centre = rng.uniform(10, 25), rng.uniform(0.01, 0.03, 3) * rng.choice([-1, 1], 3)
    spreads = np.array([0.15, 0.08, 0.055]) * rng.uniform(0.8, 1.25, 3)
    inertia, light = mass * (spreads @ spreads - spreads**2), 'size="0.02" mass="0.001"'
    legs = "".join(
        f"""<body pos="{0.22 * x} {0.13 * y} 0"><geom {light} contype="0" conaffinity="0"/>
        <joint name="a{i}" axis="1 0 0"/><joint name="b{i}" axis="0 1 0"/>
        <body pos="-0.14 0 -0.15"><joint name="c{i}" axis="0 1 0"/>
        <geom name="foot{i}" pos="0.14 0 -0.15" {light}/></body></body>"""
        for i, (x, y) in enumerate([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    )
    trunk = f"""<geom type="plane" size="2 2 1"/><body pos="0 0 0.32"><freejoint/>
      <inertial pos="{str(centre)[1:-1]}" mass="{mass}" diaginertia="{str(inertia)[1:-1]}"/>
      {legs}</body>"""
    servos = "".join(
        f'<position joint="{j}{i}" kp="{10 * mass}" kv="{0.2 * mass}"/>'
        for i in range(4)
        for j in "abc"
    )
    more = f'<default><joint armature="0.02"/></default><actuator>{servos}</actuator>'
    model, data = loaded(trunk, more, 'timestep="0.0005" integrator="implicitfast" cone="elliptic"')
    wiggle, rows, force = tones(rng, [0.05] * 12, 2.5), [], np.zeros(6)
    for now in np.arange(-0.5, seconds, 0.005):
        # Each row holds the mean force until the next, as a force sensor's filter would give it.
        feet, state = np.zeros((4, 6)), np.append(data.qpos[:7], twist(data))
        data.ctrl[:] = wiggle(now) * min(2 * now + 1, 1)
        for _ in range(10):
            mujoco.mj_step(model, data)
            turn, origin = data.xmat[1].reshape(3, 3), data.xpos[1]
            places = data.geom_xpos[2::2].copy()
            for i, (_, geom) in enumerate(data.contact.geom):
                mujoco.mj_contactForce(model, data, i, force)
                feet[geom // 2 - 1, 3:] += (
                    force[:3] @ data.contact.frame[i].reshape(3, 3) @ turn / 10
                )
                places[geom // 2 - 1] = data.contact.pos[i]
            feet[:, :3] += (places - origin) @ turn / 10
        feet[:, 3:] += rng.normal(0, 0.5, (4, 3))
        rows.append(np.append(feet, state))
    truth = {"mass": mass}
    for kind, values in (("com", centre), ("spread", spreads)):
        truth |= {f"{kind}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
    noise = [0.002] * 3 + [0.001] * 4 + [0.01] * 6
    return case({"template": "quadruped", "hold": True}, rows[100:], 0.005, noise, truth, rng)


def soft_robot(rng, seconds: float) -> Case:
    """A chain of 24 sprung hinges, which bends unevenly within each of its three sections."""
    length, mass, hinges = rng.uniform(0.3, 0.5), rng.uniform(0.2, 0.5), 24
    stiffness = mass * G * length**2 * rng.uniform(0.3, 1) * np.array([1.3, 1, 0.7])
    damping, tip, step = (
        stiffness * rng.uniform(0.03, 0.06),
        mass * rng.uniform(0.1, 0.3),
        length / hinges,
    )
    body = f'<geom pos="{step / 2} 0 0" size="1e-4" mass="{tip}"/>'
    for i in reversed(range(hinges)):
        own = step / 2 if i == hinges - 1 else step
        body = f"""<body pos="{step if i else step / 2} 0 0"><joint name="j{i}" axis="0 0 1"
          stiffness="{stiffness[i // 8] / step}" damping="{damping[i // 8] / step}"/>
          <geom type="box" pos="{own / 2} 0 0" size="{own / 2} 1e-3 1e-3"
          mass="{mass * own / length}"/>{body}</body>"""
    more = '<default><geom contype="0" conaffinity="0"/></default>'
    model, data = loaded(body, more, f'timestep="0.0002" gravity="{G} 0 0"')
    push, rows = tones(rng, stiffness / length, 2.0), []
    for now in np.arange(0, seconds, 0.01):
        data.qfrc_applied[:] = np.repeat(moments := push(now), 8)
        rows.append(np.append(moments, np.reshape([data.qpos, data.qvel], (6, 8)).sum(axis=1)))
        mujoco.mj_step(model, data, 50)
    truth = {"tip_mass": tip}
    for kind, values in (("stiffness", stiffness), ("damping", damping)):
        truth |= {f"{kind}_{i}": value for i, value in enumerate(values, start=1)}
    keys = {"template": "soft_arm", "options": {"sections": 3}, "hold": True}
    keys["constants"] = {"length": length, "mass": mass}
    return case(keys, rows, 0.01, np.repeat([0.003, 0.05], 3), truth, rng)


MACHINES = {
    # How each is made, and the seconds of log that are fitted.
    "manipulator": (manipulator, 5.0),
    "quadruped": (quadruped, 3.0),
    "excavator": (digger, 10.0),
    "auv": (auv, 20.0),
    "soft_robot": (soft_robot, 4.0),
}
