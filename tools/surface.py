"""The public surface: what is named here stays in every later release, and all else is private.

Commands, settings and messages are read from the code. Python names and topics are listed, as
most of what can be imported or heard is not public.
"""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from ferro_learn_ros.cli.export import formats
from ferro_learn_ros.cli.main import app
from ferro_learn_ros.core.names import METHODS, Mode, Regime
from ferro_learn_ros.core.plugins import names_in
from ferro_learn_ros.core.presets import presets
from ferro_learn_ros.core.robot_file import FIELDS, settings_from
from ferro_learn_ros.core.system_file import SystemFile
from ferro_learn_ros.learn.learner import learner_names
from ferro_learn_ros.nodes.bringup.node_table import NAMES
from ferro_learn_ros.runtime import Loop
from ferro_learn_ros.skills.library import BUILT_IN

ROOT = Path(__file__).resolve().parents[1]

PYTHON = {
    "runtime": {
        "Loop": "() from_file observe tick arm stop rate compiled settings version",
        **dict.fromkeys(["Joints", "Imu", "Pose", "Command"], "()"),
        **dict.fromkeys(["Trajectory", "Twist", "Goal", "RunSkill", "SpeedLimit", "Costmap"], "()"),
    },
    "logs": {"open_log": "()"},
    "logs.bag_writer": {"BagWriter": "() write"},
    "store": {"load_model": "()"},
    "skills": {"Dmp": "fit rollout weights"},
    "engine": dict.fromkeys(["control", "evaluate", "fit", "follow", "plan"], "()"),
    "learn.least_squares": {"least_squares": "()"},
    "templates.machines": dict.fromkeys(["Example", "build_machine", "filled"], "()"),
    "sim": {
        **dict.fromkeys(["ROBOTS", "BASES", "COURSES", "AMCL"], ""),
        "Robot": "() settings",
        "Simulation": "() command advance truth time",
        **dict.fromkeys(["drive", "Course", "Scene", "Sensors"], "()"),
        **dict.fromkeys(["Payload", "Friction", "Push", "Lift", "Hold", "Patch", "Wall"], "()"),
        **dict.fromkeys(["Firmware", "Wear", "Caster", "random_robot"], "()"),
    },
}
"""By module: each name, and its public members. `()` says that it may be called."""

RESULTS = {
    "Loop.tick()": (
        "runtime.decision.Decision",
        """time command mode reason limited regime contact state odometry wheels parameters applied
        prediction_error plan target faults dropped terrain familiarity unfamiliar skill
        armed arrived safe_speed""",
    ),
    "decision.state": ("runtime.decision.State", "x y yaw vx vy yaw_rate std"),
    "decision.odometry": ("estimate.odometry.Odometry", "x y yaw covariance"),
    "decision.wheels": ("runtime.decision.Wheels", "speed torque slip slipping"),
    "decision.prediction_error": ("core.messages.PredictionError", "position heading"),
    "decision.skill": ("runtime.decision.SkillStatus", "state reason progress step way goal ended"),
    "parameters[name]": ("core.messages.Estimate", "value std unit identified at_least"),
    "open_log()": ("logs.log.Log", "__iter__ start duration findings"),
    "findings[i]": ("core.findings.Finding", "code severity message"),
    "load_model()": ("store.bundle.Bundle", "predict rollout system"),
    "model.system": ("model.system.System", "states inputs"),
    "system.states[i]": ("model.system.Variable", "name unit"),
    "model.machine": ("model.contact.machine.ContactMachine", "differentiable_step"),
    "model.mechanism": (
        "model.learned._mechanism.LearnedMechanism",
        "inverse_dynamics mass_matrix potential",
    ),
    "fit()": (
        "workflows.system.fit.SystemFit",
        "good parameters findings bundle save summary states residuals scores",
    ),
    "follow()": ("calibrate.machine.online_estimator.OnlineEstimator", "tick new_run"),
    "control()": ("runtime.machine_loop.MachineLoop", "follow tick"),
    "control().tick()": (
        "runtime.machine_loop.MachineDecision",
        "time command state parameters mode reason",
    ),
    "estimator.tick()": (
        "calibrate.machine.online_estimator.Tick",
        "state state_std values values_std",
    ),
    "plan()": ("workflows.system.planning.Plan", "chosen states dt miss"),
    "drive()": ("sim.runner.Run", "rms decisions truth"),
    "random_robot()": ("sim.randomized.RandomRobot", "robot sensors course true_parameters"),
    "Simulation.truth()": ("sim.world.Truth", "time x y yaw vx vy yaw_rate mass wheel_speed"),
}
"""What those return. The members are public, and where the class lives is not."""

_PRIVATE_ARGUMENTS = ("self", "adapt_inline", "version", "before_tick", "simulator")
"""Hooks for the nodes and the benchmarks."""

TOPICS = {
    "ferro_learn/cmd_vel": ("in", "geometry_msgs/msg/TwistStamped"),
    "ferro_learn/trajectory": ("in", "nav_msgs/msg/Path"),
    "ferro_learn/goal_pose": ("in", "geometry_msgs/msg/PoseStamped"),
    "ferro_learn/emergency_stop": ("in", "std_msgs/msg/Bool"),
    "ferro_learn/arm": ("service", "std_srvs/srv/SetBool"),
    "ferro_learn/run_skill": ("action", "ferro_learn_ros/action/RunSkill"),
    "ferro_learn/skill_goal/feedback": ("in", "visualization_msgs/msg/InteractiveMarkerFeedback"),
    "ferro_learn/skill_goal/update": ("out", "visualization_msgs/msg/InteractiveMarkerUpdate"),
    "ferro_learn/skill_goal/get_interactive_markers": (
        "service",
        "visualization_msgs/srv/GetInteractiveMarkers",
    ),
    "ferro_learn/odom": ("out", "nav_msgs/msg/Odometry"),
    "ferro_learn/state": ("out", "nav_msgs/msg/Odometry"),
    "ferro_learn/regime": ("out", "ferro_learn_ros/msg/Regime"),
    "ferro_learn/status": ("out", "ferro_learn_ros/msg/Status"),
    "ferro_learn/parameters": ("out", "ferro_learn_ros/msg/Parameters"),
    "ferro_learn/plan": ("out", "nav_msgs/msg/Path"),
    "ferro_learn/markers": ("out", "visualization_msgs/msg/MarkerArray"),
    "/diagnostics": ("out", "diagnostic_msgs/msg/DiagnosticArray"),
}
"""A test compares these with the graph of the running nodes."""
NAV2_TOPICS = {
    "ferro_learn/follow_path": ("action", "nav2_msgs/action/FollowPath"),
    "speed_limit": ("in", "nav2_msgs/msg/SpeedLimit"),
    "ferro_learn/speed_limit": ("out", "nav2_msgs/msg/SpeedLimit"),
}
"""These exist where `nav2_msgs` is installed."""

MESSAGES = ["Status.msg", "Regime.msg", "Parameters.msg", "Parameter.msg", "RunSkill.action"]


def members() -> Iterator[tuple[str, str, Any]]:
    """Yield each public Python name: where it is, what it is called, and the thing itself."""
    for module, names in PYTHON.items():
        for name, wanted in names.items():
            thing = getattr(import_module(f"ferro_learn_ros.{module}"), name)
            yield module, name, thing if "()" in wanted or isinstance(thing, dict) else None
            for member in wanted.replace("()", "").split():
                yield module, f"{name}.{member}", _member(thing, member)


def result_members(source: str) -> dict[str, Any]:
    """Return the public members of one of `RESULTS`."""
    path, wanted = RESULTS[source]
    module, _, name = path.rpartition(".")
    kind = getattr(import_module(f"ferro_learn_ros.{module}"), name)
    return {member: _member(kind, member) for member in wanted.split()}


def _member(kind: type, name: str) -> Any:
    """Return a method, or None for data. Raise AttributeError if there is neither."""
    if dataclasses.is_dataclass(kind) and name in {each.name for each in dataclasses.fields(kind)}:
        return None
    if re.search(rf"self\.{name}\b[^\n(]* = ", inspect.getsource(kind)):
        return None
    return thing if callable(thing := getattr(kind, name)) else None


def arguments(function: Any) -> list[inspect.Parameter]:
    """Return a callable's arguments, less the private ones and the annotations."""
    found = inspect.signature(function).parameters.values()
    return [
        each.replace(annotation=each.empty, default=_shown(each.default))
        for each in found
        if each.name not in _PRIVATE_ARGUMENTS
    ]


def _shown(default: Any) -> Any:
    """Leave out a dataclass's fields, which are promised in their own place."""
    return ... if dataclasses.is_dataclass(default) else default


def commands(command: Any = None, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each command of `ferro-learn`, by its words."""
    command = command or typer.main.get_command(app)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}".strip())
    if not hasattr(command, "commands"):
        yield name, command


def placeholder(argument: Any) -> str:
    """Return how a command's usage shows an argument: in brackets, if it may be left out."""
    name = argument.metavar if argument.required else f"[{argument.metavar}]"
    return f"{name}{'...' * (argument.nargs == -1)}"


def message_fields(name: str) -> list[str]:
    """Return the lines of an interface, less comments."""
    text = (ROOT / name.rpartition(".")[2] / name).read_text(encoding="utf-8")
    lines = (" ".join(line.partition("#")[0].split()) for line in text.splitlines())
    return [line for line in lines if line]


def choices() -> dict[str, list[str]]:
    """Return the names that users choose from or compare with."""
    return {
        "Modes": [*map(str, Mode)],
        "Regimes": [*map(str, Regime)],
        "Parameters of a robot": _robot_parameters(),
        "Nodes": sorted(NAMES),
        "Launch files": sorted(path.name for path in (ROOT / "launch").glob("*.launch.py")),
        "Presets": list(presets()),
        "Keys of a system file": list(SystemFile.model_fields),
        "Templates": names_in("ferro_learn_ros.templates.machines"),
        "Methods": list(METHODS),
        "Learners of a system": learner_names("system"),
        "Learners of a robot": learner_names("robot"),
        "Built-in skills": [name for name in BUILT_IN if not name.startswith("wheel_")],
        "Exports": formats(),
    }


def _robot_parameters() -> list[str]:
    """Return those of a skid steer that takes velocity, which has them all."""
    loop = Loop(settings_from({"preset": "husky"}, "husky"))
    return list(loop.tick(0.0).parameters)


def promises() -> list[str]:
    """Return the surface as short facts, of which an addition changes none."""
    facts = []
    for module, name, thing in members():
        facts += _python_facts(f"{module}.{name}", thing)
    for source in RESULTS:
        for name, thing in result_members(source).items():
            facts += _python_facts(f"{source}.{name}", thing)
    for name, command in commands():
        facts += _command_facts(name, command.params)
    for key, field in FIELDS.items():
        facts.append(f"setting {key} = {'required' if field.is_required() else field.default!r}")
        if get_origin(field.annotation) is Literal:
            facts += [f"setting {key} may be {value}" for value in get_args(field.annotation)]
    facts += [f"topic {name} {way} {kind}" for name, (way, kind) in (TOPICS | NAV2_TOPICS).items()]
    facts += [f"message {name}: {'; '.join(message_fields(name))}" for name in MESSAGES]
    return facts + [f"{kind}: {name}" for kind, names in choices().items() for name in names]


def _command_facts(name: str, parameters: list[Any]) -> list[str]:
    facts, needed = [], []
    for each in parameters:
        word = each.opts[0] if each.param_type_name == "option" else placeholder(each)
        plain = isinstance(each.default, bool | int | float | str | Path)
        facts.append(f"command {name} takes {word}" + f" = {each.default}" * plain)
        needed += [word] * each.required
    return [*facts, f"command {name} needs {needed}"]


def _python_facts(name: str, thing: Any) -> list[str]:
    if isinstance(thing, dict):
        return [f"python {name} has {key}" for key in thing]
    if thing is None:
        return [f"python {name}"]
    taken = arguments(thing)
    needed = [each.name for each in taken if each.default is each.empty]
    places = ["by name" if each.kind is each.KEYWORD_ONLY else i for i, each in enumerate(taken)]
    return [
        f"python {name} needs {needed}",
        *(f"python {name} takes {each}, {at}" for each, at in zip(taken, places, strict=True)),
    ]
