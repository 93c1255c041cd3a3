"""The models, none of them ours, and the world file that puts one on a floor.

The Jackal and the Dingo-D are Clearpath's (clearpathrobotics/clearpath_common, BSD-3-Clause), and
the Burger is ROBOTIS's (ROBOTIS-GIT/turtlebot3_simulations, Apache-2.0), as SDF in the data
folder. The mecanum vehicle and the car are the ones that Gazebo ships (gazebosim/gz-sim,
Apache-2.0).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

from bench.cache import DATA
from bench.proving.gazebo.install import PREFIX
from ferro_learn_ros.sim import Payload, Robot, Scene
from ferro_learn_ros.sim.mjcf import GRAVITY, TIMESTEP

_EXAMPLES = PREFIX / "share" / "gz" / "gz-sim" / "worlds"
_CORNERS = tuple(f"{a}_{s}_wheel_joint" for s in ("left", "right") for a in ("front", "rear"))


@dataclass(frozen=True)
class GazeboRobot(Robot):
    """What the harness must know of a model. Its physics are all in the file."""

    file: Path = Path()
    link: str = "base_link"
    joints: tuple[str, ...] = _CORNERS
    steering: tuple[str, ...] = ()
    axle: tuple[float, float] = (0.0, 0.0)
    """The x and z of the middle of the driven wheels, in the link's frame."""
    base_x: float = 0.0
    """m from there to the frame that the localiser tracks."""
    imu_xyz: tuple[float, float, float] = (0.0, 0.0, 0.0)
    eight: tuple[float, float] = (2.4, 0.8)
    """Half the length of its figure of eight, m, and the peak acceleration there, m/s²."""
    ice: float = 0.2
    """The friction of the slippery floor."""
    init: tuple[str, ...] = ()
    """The options with which its owner runs `init`."""
    edits: dict[str, Any] = field(default_factory=dict)
    """What those cannot tell `init`."""

    @property
    def wheels(self) -> dict[str, tuple[float, float]]:
        return dict(zip(self.joints, super().wheels.values(), strict=True))


def _robot(drive: str, mass: float, *sizes: float, **fields: Any) -> GazeboRobot:
    """`sizes` are the radius, the separation, the wheelbase, the torque and a wheel's inertia."""
    return GazeboRobot(drive, mass, mass, *sizes[:3], 0.0, *sizes[3:], 0.0, 0.0, **fields)


MODELS = {
    "burger": _robot(
        "differential",
        1.145,
        *(0.033, 0.16, 0.16, 0.15, 1.089e-4),
        file=DATA / "robots" / "burger.sdf",
        joints=("wheel_left_joint", "wheel_right_joint"),
        axle=(0.0, 0.023),
        imu_xyz=(-0.032, 0.0, 0.045),
        eight=(0.35, 0.09),  # within its top speed of 0.22 m/s
        init=("--preset", "turtlebot3_burger"),
    ),
    "dingo": _robot(
        "differential",
        10.323,
        *(0.049, 0.4523, 0.68, 2.0, 3.234e-4),
        file=DATA / "robots" / "dingo.sdf",
        joints=_CORNERS[::2],
        axle=(0.09898, 0.0345),
        base_x=-0.09898,
        imu_xyz=(-0.09898, 0.0, -0.0345),
        eight=(1.3, 0.5),
        ice=0.3,  # on less, its wheels cannot drag its skid round the bends
        init=("--urdf", str(DATA / "robots" / "dingo.urdf")),
    ),
    "jackal": _robot(
        "skid_steer",
        18.432,
        *(0.098, 0.37559, 0.262, 6.0, 2.4e-3),
        file=DATA / "robots" / "jackal.sdf",
        axle=(0.0, 0.0345),
        imu_xyz=(0.0, 0.0, -0.0345),
        eight=(1.7, 0.8),
        init=("--urdf", str(DATA / "robots" / "jackal.urdf")),
    ),
    "mecanum": _robot(
        "mecanum",
        9.144,
        *(0.3, 1.25, 1.511, 8.0, 0.125),
        file=_EXAMPLES / "mecanum_drive.sdf",
        link="chassis",
        axle=(-0.05, -0.2),
        init=("--wheel-radius", "0.3"),
        edits={"robot.drive": "mecanum", "robot.wheel_separation": 1.25, "robot.wheelbase": 1.511},
    ),
    "car": _robot(
        "ackermann",
        10.144,
        *(0.3, 1.25, 1.511, 8.0, 0.125),
        max_steering_angle=0.5,
        file=_EXAMPLES / "ackermann_steering.sdf",
        link="chassis",
        steering=("front_left_wheel_steering_joint", "front_right_wheel_steering_joint"),
        axle=(-0.8057, -0.2),
        init=("--wheel-radius", "0.3"),
        edits={
            "robot.wheel_separation": 1.25,
            "robot.wheelbase": 1.511,
            "robot.max_steering_angle": 0.5,
        },
    ),
}


def world_sdf(robot: GazeboRobot, scene: Scene) -> str:
    """Return the world. A payload is there from the start, and a slope tilts gravity."""
    root = ET.parse(robot.file).getroot()
    model = next(each for each in root.iter("model") if each.find("joint") is not None)
    model.set("name", "robot")
    _strip(model, keep_wheel_slip=scene.friction > 0.5)
    link = model.find(f"link[@name='{robot.link}']")
    x, _, z, *_ = map(float, link.findtext("pose", "0 0 0").split())
    height = robot.wheel_radius - z - robot.axle[1]
    model.append(ET.fromstring(f"<pose>{-x - robot.axle[0]} 0 {height} 0 0 0</pose>"))
    for event in scene.events:
        if not isinstance(event, Payload) or event.time:
            raise ValueError(f"Gazebo cannot play {event}")
        model.extend(_payload(robot, event))
    ET.register_namespace("gz", "http://gazebosim.org/schema")
    friction = f"<mu>{scene.friction}</mu><mu2>{scene.friction}</mu2>"
    return f"""<sdf version="1.12"><world name="proving">
      <physics name="lockstep" type="dart">
        <max_step_size>{TIMESTEP}</max_step_size><real_time_factor>0</real_time_factor>
      </physics>
      <gravity>{-GRAVITY * math.sin(scene.slope)} 0 {-GRAVITY * math.cos(scene.slope)}</gravity>
      <plugin filename="gz-sim-physics-system" name="gz::sim::systems::Physics"/>
      <model name="floor"><static>true</static><link name="floor"><collision name="floor">
        <geometry><plane><normal>0 0 1</normal><size>200 200</size></plane></geometry>
        <surface><friction><ode>{friction}</ode></friction></surface>
      </collision></link></model>
      {ET.tostring(model, encoding="unicode")}
    </world></sdf>"""


def _strip(model: ET.Element, keep_wheel_slip: bool) -> None:
    """Leave the physics: no meshes, sensors or drive plug-ins, and so nothing to download.

    Clearpath's WheelSlip plug-in gives a friction of 1 on any floor, so ice needs rigid tyres.
    """
    for plugin in model.findall("plugin"):
        if keep_wheel_slip and plugin.get("name").endswith("WheelSlip"):
            plugin.attrib = {
                "name": "gz::sim::systems::WheelSlip",
                "filename": "gz-sim-wheel-slip-system",
            }
        else:
            model.remove(plugin)
    for pose in model.findall("pose"):
        model.remove(pose)
    for link in model.findall("link"):
        for part in list(link):
            if part.tag in ("visual", "sensor") or part.find("geometry/mesh") is not None:
                link.remove(part)
        if link.find("inertial") is None:  # A mere frame would weigh SDF's default of 1 kg.
            link.append(ET.fromstring(_inertial(1e-5, 1e-9)))
    for axis in model.iter("axis"):
        for outdated in axis.findall("use_parent_model_frame"):
            axis.remove(outdated)


def _payload(robot: GazeboRobot, payload: Payload) -> ET.Element:
    x, y = robot.axle[0] + robot.centre + payload.xy[0], payload.xy[1]
    return ET.fromstring(f"""<parts>
      <link name="payload">
        <pose relative_to="{robot.link}">{x} {y} {robot.axle[1] + robot.wheel_radius} 0 0 0</pose>
        {_inertial(payload.mass, payload.mass * robot.wheel_separation**2 / 12)}
      </link>
      <joint name="payload_joint" type="fixed">
        <parent>{robot.link}</parent><child>payload</child>
      </joint>
    </parts>""")


def _inertial(mass: float, inertia: float) -> str:
    moments = "".join(f"<{name}>{inertia}</{name}>" for name in ("ixx", "iyy", "izz"))
    return f"<inertial><mass>{mass}</mass><inertia>{moments}</inertia></inertial>"
