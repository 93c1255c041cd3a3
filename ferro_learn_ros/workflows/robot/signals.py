"""Writes all that a replay estimates as an MCAP bag, for PlotJuggler and Foxglove.

Each topic has a flat message of its own, whose definition is in the file.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ferro_learn_ros.core.names import Regime
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime import Decision

_NAMESPACE = "/replay"
"""Apart from the nodes' topics, so that playing the bag reaches no robot."""
_PARAMETER_PERIOD, _REPEAT_PERIOD = 0.1, 1.0
"""s between a parameter's values, and after which an unchanged value is written again."""
_STATE = ("x", "y", "yaw", "vx", "vy", "yaw_rate")
_FIELD_TYPES = {bool: "bool", int: "int32", str: "string"}

_Fields = Mapping[str, Any]


class SignalWriter:
    """A bag in a new folder, on the log's own clock. Use it in a `with` block."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._wheels, self._frame = settings.robot.wheel_names, settings.frames.world
        self._store = get_typestore(Stores.ROS2_HUMBLE)
        self._writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        self._connections: dict[str, Connection] = {}
        self._written: dict[str, tuple[float, _Fields]] = {}
        self._parameter_time = -math.inf

    def __enter__(self) -> SignalWriter:
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def write(self, decision: Decision) -> None:
        """Add a tick."""
        time, state, new = decision.time, decision.state, self._new
        nanoseconds = max(round(time * 1e9), 0)
        header = new(
            "std_msgs/Header",
            new("builtin_interfaces/Time", *divmod(nanoseconds, 10**9)),
            self._frame,
        )
        turn = new(
            "geometry_msgs/Quaternion", 0.0, 0.0, math.sin(state.yaw / 2), math.cos(state.yaw / 2)
        )
        pose = new("geometry_msgs/Pose", new("geometry_msgs/Point", state.x, state.y, 0.0), turn)
        self._add("pose", nanoseconds, new("geometry_msgs/PoseStamped", header, pose))
        signals = dict(self._signals(decision))
        if abs(time - self._parameter_time) >= _PARAMETER_PERIOD:
            self._parameter_time = time
            signals |= _parameters(decision)
        for topic, fields in signals.items():
            then, last = self._written.get(topic, (-math.inf, None))
            if fields != last or abs(time - then) >= _REPEAT_PERIOD:
                self._written[topic] = (time, fields)
                self._add(topic, nanoseconds, self._type(topic, fields)(header, *fields.values()))

    def _signals(self, decision: Decision) -> Iterator[tuple[str, _Fields]]:
        state, odometry, wheels = decision.state, decision.odometry, decision.wheels
        stds = {f"{name}_std": std for name, std in zip(_STATE, state.std.tolist(), strict=True)}
        yield "state", {name: getattr(state, name) for name in _STATE} | stds
        yield "odometry", {name: getattr(odometry, name) for name in _STATE[:3]}
        faults = ", ".join(f"{sensor}: {fault}" for sensor, fault in decision.faults.items())
        code = list(Regime).index(decision.regime)
        yield "regime", {"name": str(decision.regime), "code": code, "faults": faults}
        yield "contact", dict(zip("xy", map(float, decision.contact), strict=True))
        columns = (
            wheels.speed.tolist(),
            wheels.torque.tolist(),
            wheels.slip.tolist(),
            map(bool, wheels.slipping),
        )
        for name, *values in zip(self._wheels, *columns, strict=True):
            yield (
                f"wheels/{_word(name)}",
                dict(zip(("speed", "torque", "slip", "slipping"), values, strict=True)),
            )
        for name, value in decision.residuals.items():
            yield f"residuals/{_word(name)}", {"value": float(value)}
        if error := decision.prediction_error:
            yield "prediction_error", {"position": error.position, "heading": error.heading}
        if decision.terrain or decision.familiarity is not None:
            familiarity = math.nan if decision.familiarity is None else decision.familiarity
            yield "terrain", {"name": decision.terrain or "", "familiarity": familiarity}

    def _new(self, name: str, *fields: Any) -> Any:
        message_class: Any = self._store.types[name.replace("/", "/msg/")]
        return message_class(*fields)

    def _type(self, topic: str, fields: _Fields) -> Any:
        name = f"ferro_learn_signals/msg/{topic.partition('/')[0].title().replace('_', '')}"
        if name not in self._store.types:
            lines = (f"{_FIELD_TYPES.get(type(v), 'float64')} {key}" for key, v in fields.items())
            self._store.register(
                get_types_from_msg("\n".join(["std_msgs/Header header", *lines]), name)
            )
        return self._store.types[name]

    def _add(self, topic: str, nanoseconds: int, message: Any) -> None:
        kind = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                f"{_NAMESPACE}/{topic}", kind, typestore=self._store
            )
        data = bytes(self._store.serialize_cdr(message, kind))
        self._writer.write(self._connections[topic], nanoseconds, data)


def _parameters(decision: Decision) -> dict[str, _Fields]:
    return {
        f"parameters/{_word(name)}": {
            "value": float(each.value),
            "std": float(each.std),
            "identified": bool(each.identified),
            "at_least": math.nan if each.at_least is None else float(each.at_least),
            "applied": float(decision.applied.get(name, math.nan)),
        }
        for name, each in decision.parameters.items()
    }


def _word(name: str) -> str:
    """Return a name as a topic's name may hold it."""
    return re.sub(r"^(?=\d)|\W+", "_", name, flags=re.ASCII)
