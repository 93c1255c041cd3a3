"""Puts a world behind its sensors and motors, and closes the loop around a controller."""

from __future__ import annotations

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from ferro_learn_ros.core.messages import Array, Message, Numbers, Reading
from ferro_learn_ros.sim.courses import Course
from ferro_learn_ros.sim.firmware import WheelLoops
from ferro_learn_ros.sim.mjcf import TIMESTEP
from ferro_learn_ros.sim.robots import Robot
from ferro_learn_ros.sim.scene import FLAT, Scene
from ferro_learn_ros.sim.sensors import TYPICAL, Instruments, Sensors
from ferro_learn_ros.sim.world import Truth, World

_LONGEST_STRIDE = 5  # physics steps between updates of the events and the floor


class Simulation:
    """A robot as software meets it: commands go in, and messages come out.

    Its clock reads `start` at first. Events and `Truth.time` count from there.
    """

    def __init__(
        self,
        robot: Robot,
        scene: Scene = FLAT,
        sensors: Sensors = TYPICAL,
        *,
        seed: int = 0,
        delay: float = 0.01,
        start: float = 0.0,
    ) -> None:
        rng = np.random.default_rng(seed)
        self._world = self._build_world(robot, scene, rng)
        self._instruments = Instruments(self._world, sensors, rng)
        self.gyro_bias = float(self._instruments.gyro_bias[2])
        """The true one about z, for scoring."""
        self._loops = WheelLoops(robot, robot.firmware) if robot.firmware else None
        self._width = len(robot.settings().command_order)
        self._delay = _steps(delay + robot.delay)
        self._start = start
        self._commands: deque[tuple[int, Array]] = deque()
        self._in_transit: list[tuple[int, int, Reading]] = []
        self._order = itertools.count()

    @property
    def time(self) -> float:
        """What its clock reads."""
        return self._start + self._world.time

    def command(self, command: Numbers) -> None:
        """Send a velocity, or torques in the order of `robot.wheels`. It acts until the next."""
        values = np.array(command, dtype=float)
        if values.shape != (self._width,) or not np.isfinite(values).all():
            kind = "values" if self._loops else "torques"
            raise ValueError(f"a command is {self._width} finite {kind}, not {command}")
        self._commands.append((self._world.steps + self._delay, values))

    def advance(self, until: float) -> list[Reading]:
        """Run until the clock reads `until`, and return the messages that arrived meanwhile."""
        world, commands, in_transit = self._world, self._commands, self._in_transit
        end = _steps(until - self._start)
        while world.steps < end:
            while commands and commands[0][0] <= world.steps:
                self._apply_command(commands.popleft()[1])
            stops = [end, world.steps + _LONGEST_STRIDE, *self._instruments.due_steps()]
            if commands:
                stops.append(commands[0][0])
            count = min(stops) - world.steps
            if self._loops:
                self._run_wheel_loops(self._loops, count * TIMESTEP)
            world.step(count)
            for latency, reading in self._instruments.read(self.time):
                arrival = world.steps + _steps(latency)
                heapq.heappush(in_transit, (arrival, next(self._order), reading))
        arrived = []
        while in_transit and in_transit[0][0] <= world.steps:
            arrived.append(heapq.heappop(in_transit)[2])
        return arrived

    def truth(self) -> Truth:
        """Return the true state, for scoring."""
        return self._world.truth()

    def _build_world(self, robot: Robot, scene: Scene, rng: np.random.Generator) -> World:
        """Return the physics. A subclass may put another simulator behind the same sensors."""
        return World(robot, scene, rng)

    def _run_wheel_loops(self, loops: WheelLoops, dt: float) -> None:
        self._world.torques = loops.torques(self._world.wheel_speeds, dt)

    def _apply_command(self, command: Array) -> None:
        world = self._world
        if self._loops:
            self._loops.command(command)
            world.steer(self._loops.steering)
        else:
            world.torques = command.clip(-world.robot.max_torque, world.robot.max_torque)


def _steps(seconds: float) -> int:
    return round(seconds / TIMESTEP)


class _Commanding(Protocol):
    @property
    def command(self) -> Array | None: ...


_D = TypeVar("_D", bound=_Commanding)
_D_co = TypeVar("_D_co", bound=_Commanding, covariant=True)


class Controller(Protocol[_D_co]):
    """A `Loop`, or anything like one."""

    def observe(self, message: Message) -> None:
        """Take a message."""

    def tick(self, now: float) -> _D_co:
        """Return something whose `command` is one to send, or None to send nothing."""


@dataclass
class Run(Generic[_D]):
    """What happened on a course. All lists but `messages` have one entry a tick."""

    course: Course
    gyro_bias: float
    decisions: list[_D] = field(default_factory=list)
    truth: list[Truth] = field(default_factory=list)
    tick_seconds: list[float] = field(default_factory=list)
    """The CPU time that the controller took to observe and to decide."""
    messages: list[tuple[float, Message]] = field(default_factory=list)
    """All that the controller was sent, each after its time of arrival."""

    def true(self, name: str) -> Array:
        """Return one field of `Truth`, over all ticks."""
        return np.array([getattr(truth, name) for truth in self.truth])

    @property
    def errors(self) -> Array:
        """Metres from where the robot was to where it should have been at that time."""
        x, y = self.course.position(self.true("time")).T
        errors: Array = np.hypot(self.true("x") - x, self.true("y") - y)
        return errors

    @property
    def rms(self) -> float:
        """The RMS of `errors`."""
        return float(np.sqrt(np.mean(self.errors**2)))


def drive(
    controller: Controller[_D],
    robot: Robot,
    course: Course,
    sensors: Sensors = TYPICAL,
    *,
    seed: int = 0,
    rate: float = 100.0,
    duration: float | None = None,
    before_tick: Callable[[Truth], None] | None = None,
    simulator: Callable[..., Simulation] = Simulation,
) -> Run[_D]:
    """Send the course's reference, then tick at `rate` Hz with one tick of command delay.

    Arm the controller first. `before_tick` is not timed: use it to send other references, to run
    adaptation apart, or to tell a baseline the truth.
    """
    simulation = simulator(robot, course.scene, sensors, seed=seed, delay=1 / rate)
    run: Run[_D] = Run(course, simulation.gyro_bias, messages=[(0.0, course.reference)])
    controller.observe(course.reference)
    for tick in range(1, round((course.duration if duration is None else duration) * rate) + 1):
        messages = simulation.advance(tick / rate)
        now, truth = simulation.time, simulation.truth()
        if before_tick is not None:
            before_tick(truth)
        started = time.thread_time()
        for message in messages:
            controller.observe(message)
        decision = controller.tick(now)
        run.tick_seconds.append(time.thread_time() - started)
        if decision.command is not None:
            simulation.command(decision.command)
        run.decisions.append(decision)
        run.truth.append(truth)
        run.messages += [(now, message) for message in messages]
    return run
