"""What the launch files tell rviz about one robot."""

import pytest
from minimal_robot import ROBOT

from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.nodes.bringup.rviz_config import rviz_config, rviz_remappings


@pytest.mark.parametrize(("real", "goal"), [(True, "/r/goal"), (False, "r/goal")])
def test_it_follows_the_robot_and_a_simulations_goal_stays_in_its_namespace(real, goal):
    changes = {"topics.pose": "tf", "topics.goal": "/r/goal", "frames.base": "chassis"}
    config = rviz_config(settings_from(ROBOT | changes, "test"), real=real)
    manager = config["Visualization Manager"]
    assert manager["Global Options"]["Fixed Frame"] == "map"
    assert manager["Views"]["Current"]["Target Frame"] == "chassis"
    assert [tool["Topic"]["Value"] for tool in manager["Tools"] if "Topic" in tool] == [goal]


@pytest.mark.parametrize(
    ("changes", "tf"),
    [
        ({}, "tf"),
        ({"topics.joint_states": "/r1/platform/joint_states"}, "tf"),
        ({"topics.joint_states": "/joint_states"}, "/tf"),
        ({"frames.base": "r1/base_link"}, "/tf"),
    ],
)
def test_a_robot_in_a_namespace_has_its_own_tf_unless_it_prefixes_its_frames(changes, tf):
    remappings = rviz_remappings(settings_from(ROBOT | changes, "test"), "r1", real=True)
    assert dict(remappings).get("/tf", "/tf") == tf
