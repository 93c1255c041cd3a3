"""Any numeric field of any topic in a bag, as a system file's column."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.engine import fit
from ferro_learn_ros.logs.runs import read_runs
from ferro_learn_ros.templates.machines import machine_of

SLED = {
    "states": ["v"],
    "inputs": ["force"],
    "parameters": {"mass": {"bounds": [1, 20]}},
    "equations": {"v": "force / mass"},
    "columns": {"force": "/ft/wrench.force.x", "v": "/sled/speeds[1]"},
}
EPOCH = 1_700_000_000 * 10**9


def record(folder, kind, stamps_from=EPOCH):
    """A stamped standard type at 100 Hz, and a user's own without stamps at 40 Hz."""
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("string label\nfloat64[] speeds", "lab/msg/Sled"))
    types, rng = store.types, np.random.default_rng(0)
    serialize = store.serialize_ros1 if kind == "ros1" else store.serialize_cdr
    path = folder / ("log.bag" if kind == "ros1" else "log")
    if kind == "ros1":
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[kind])
    with writer:
        sensor = writer.add_connection("/ft", "geometry_msgs/msg/WrenchStamped", typestore=store)
        sled = writer.add_connection("/sled", "lab/msg/Sled", typestore=store)
        for ms in range(0, 3000, 5):
            time, vector = ms / 1000, types["geometry_msgs/msg/Vector3"]
            if ms % 10 == 0:
                stamp = types["builtin_interfaces/msg/Time"](
                    *divmod(stamps_from + ms * 10**6, 10**9)
                )
                header = types["std_msgs/msg/Header"](*[0] * (kind == "ros1"), stamp, "")
                force = vector(10 * np.cos(2 * time), 0.0, 0.0)
                wrench = types["geometry_msgs/msg/Wrench"](force, vector(0.0, 0.0, 0.0))
                message = types[sensor.msgtype](header, wrench)
                writer.write(sensor, EPOCH + ms * 10**6, serialize(message, sensor.msgtype))
            if ms % 25 == 0:
                speed = 10 / 4 * np.sin(2 * time) / 2 + rng.normal(0, 0.005)
                message = types[sled.msgtype]("a", np.array([7.0, speed]))
                writer.write(sled, EPOCH + ms * 10**6, serialize(message, sled.msgtype))
    return path


@pytest.mark.parametrize(
    ("kind", "stamps_from"), [("MCAP", EPOCH), ("SQLITE3", 5 * 10**9), ("ros1", EPOCH)]
)
def test_a_force_sensor_and_a_custom_message_give_the_mass(tmp_path, kind, stamps_from):
    result = fit(SLED, record(tmp_path, kind, stamps_from))
    assert result.good
    assert result.parameters["mass"].value == pytest.approx(4, rel=0.003)


def test_a_wrong_field_is_refused_with_the_nearest_name(tmp_path):
    wrong = {**SLED, "columns": {**SLED["columns"], "force": "/ft/force.x"}}
    with pytest.raises(InputError, match=r"no column /ft/force\.x.*/ft/wrench\.force\.x"):
        fit(wrong, record(tmp_path, "MCAP"))


def test_joints_are_found_by_name_in_a_real_bag(data):
    columns = {"a": "/joint_states/position.wheel_left_joint", "b": "joint_states/position[0]"}
    machine = machine_of(system_file_from({"states": ["a", "b"], "columns": columns}))
    (run,), _ = read_runs(data / "bags" / "turtlebot3_real", machine)
    assert run.duration == pytest.approx(62.8, abs=0.5)
    assert np.ptp(run.measured[:, 0]) > 1
    np.testing.assert_array_equal(*run.measured.T)
