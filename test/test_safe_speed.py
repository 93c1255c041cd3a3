"""The speed that the advisor gives Nav2, against MuJoCo's ice."""

import math

import pytest
from loop_rig import Rig

from ferro_learn_ros.runtime import Command
from ferro_learn_ros.sim import BASES, Patch, Scene


@pytest.mark.parametrize("friction", [0.15, 0.8])
def test_it_is_low_around_where_the_wheels_slipped_and_nowhere_else(friction):
    scene = Scene(patches=(Patch(0.0, 0.0, 1.0, friction),))
    rig = Rig(BASES["twist_differential"], scene, overrides={"command.listen_only": True})
    limit = rig.robot.settings().safety.max_speed

    def share_after(seconds, speed):
        rig.simulation.command([speed, 0.0, 0.0])
        return rig.run(seconds, lambda now: Command(now, (speed, 0.0, 0.0))).safe_speed / limit

    on_the_patch = math.sqrt(min(friction / 0.6, 1.0))
    assert share_after(0.5, 0.0) == 1.0
    assert share_after(1.2, 1.2) == pytest.approx(on_the_patch, abs=0.1)
    assert share_after(6.0, 2.0) == pytest.approx(1.0, abs=0.1)
