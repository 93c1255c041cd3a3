"""What a robot meets: the floor, things on it, and events in time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Payload:
    """From `time` on, the robot carries `mass` kg on its deck."""

    time: float
    mass: float
    xy: tuple[float, float] = (0.0, 0.0)
    """m from the robot's middle."""


@dataclass(frozen=True)
class Friction:
    """From `time` on, the whole floor has this friction."""

    time: float
    value: float


@dataclass(frozen=True)
class Push:
    """A force in newtons, forward and to the robot's left."""

    time: float
    duration: float
    force: tuple[float, float]


@dataclass(frozen=True)
class Hold:
    """The body is held where it is, with its wheels on the floor."""

    time: float
    duration: float


@dataclass(frozen=True)
class Lift:
    """The robot is picked up, held in the air and put down again."""

    time: float
    duration: float
    height: float = 0.1


Event: TypeAlias = Payload | Friction | Push | Hold | Lift


@dataclass(frozen=True)
class Patch:
    """A disc of floor with its own friction. Each wheel meets it by itself."""

    x: float
    y: float
    radius: float
    friction: float = 0.2
    roughness: float | None = None
    """m, the RMS height of its bumps; by default that of the floor around it."""


@dataclass(frozen=True)
class Wall:
    """A wall that a robot meets at (x, y) when it heads along `yaw`. A low one is a kerb."""

    x: float
    y: float = 0.0
    yaw: float = 0.0
    height: float = 0.5
    depth: float = 1.0
    friction: float = 0.8


@dataclass(frozen=True)
class Scene:
    """The robot starts at rest at the origin, facing along x."""

    friction: float = 0.8
    roughness: float = 0.0
    """m, the RMS height of the floor's bumps."""
    slope: float = 0.0
    """rad by which the floor rises along x. Poses are in the floor's plane."""
    events: tuple[Event, ...] = ()
    patches: tuple[Patch, ...] = ()
    walls: tuple[Wall, ...] = ()


FLAT = Scene()
