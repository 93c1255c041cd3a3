"""A base that takes velocity, behind the real nodes."""

import signal
import sys

import numpy as np
import pytest
from ros_rig import TIMEOUTS, Rig

# isort: split
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.logs import ros_messages
from ferro_learn_ros.nodes.bringup.loopback import private_namespace
from ferro_learn_ros.nodes.common.command_topic import command_type
from ferro_learn_ros.nodes.common.interfaces import Heartbeat
from ferro_learn_ros.nodes.common.subscriptions import SENSOR
from ferro_learn_ros.nodes.common.temporary_node import temporary_node
from ferro_learn_ros.nodes.safety.heartbeat import heartbeat_topic

pytestmark = pytest.mark.dds
sim = pytest.importorskip("ferro_learn_ros.sim", reason="needs MuJoCo: pip install '.[sim]'")


@pytest.mark.parametrize(
    ("interface", "how"), [("twist", signal.SIGKILL), ("twist_stamped", signal.SIGINT)]
)
def test_however_control_ends_the_next_command_is_zero(interface, how, tmp_path):
    settings = sim.BASES["twist_differential"].settings(TIMEOUTS | {"command.interface": interface})
    with temporary_node("test", private_namespace()) as node:
        rig = Rig(node, settings, tmp_path)
        try:
            rig.start("sim", "course:=none")
            rig.start("watchdog")
            rig.start("control")
            # Until the watchdog has met this node, its commands would go unseen.
            rig.more(rig.listen(Heartbeat, heartbeat_topic("watchdog"), SENSOR))
            rig.drive()
            rig.more(rig.commands, 10)
            rig.end("control", how)

            def speeds():
                return np.array([ros_messages.command(m, 0.0).values[0] for m in rig.commands])

            rig.until(lambda: rig.speed() < 0.02 and speeds()[-1] == 0, "the robot to rest")
        finally:
            rig.close()
    assert (speeds()[np.flatnonzero(speeds() < 0.5)[0] :] == 0).all()


def test_says_how_to_get_the_ackermann_messages(monkeypatch):
    monkeypatch.setitem(sys.modules, "ackermann_msgs.msg", None)
    with pytest.raises(InputError, match="ackermann-msgs"):
        command_type(sim.BASES["ackermann"].settings())
