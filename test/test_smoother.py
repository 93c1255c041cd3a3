"""The backward sweep of an offline fit, against motion that is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from field_rig import RADIUS, ROBOT, START, readings, slalom, spoil

from ferro_learn_ros.calibrate.samples import Segmenter
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.learn.robot.smoothed_segments import SmoothedSegments
from ferro_learn_ros.runtime import Loop


def both_ways(messages):
    """Return the stretches of the filter, and those of the smoother."""
    loop = Loop(settings_from(ROBOT, "test"), adapt_inline=False)
    stretcher, smoothed, filtered = Segmenter(8), SmoothedSegments(8, RADIUS), []
    loop.smooth_with(smoothed.smoother)
    for message in messages:
        loop.observe(message)
        if isinstance(message, Imu):
            loop.tick(message.time)
            smoothed.add(rows := loop.drain_samples())
            filtered += filter(None, map(stretcher.add, rows))
    return filtered, smoothed.finish()


def speed_error(stretches):
    errors = [each.states[-1, 3] - slalom(each.time - START)[0] for each in stretches]
    return np.sqrt(np.mean(np.square(errors)))


def test_smoothing_cuts_the_error_of_noisy_sensors_over_several_sweeps():
    rng = np.random.default_rng(1)
    wheels = spoil(Joints, velocity=lambda speeds: speeds + rng.normal(0, 0.2, 2))
    imu = spoil(Imu, accel=lambda accel: accel + rng.normal([0.1, 0, 0], [0.2, 0.2, 0]))
    filtered, smoothed = both_ways(imu(wheels(readings(seconds=24))))
    assert [each.time for each in smoothed] == [each.time for each in filtered]
    assert speed_error(smoothed) < 0.8 * speed_error(filtered)


def test_nothing_is_carried_back_across_a_jump_in_time():
    first = readings(seconds=6)
    again = [replace(message, time=message.time - 100) for message in first]
    alone, looped = both_ways(first)[1], both_ways(first + again)[1]
    assert len(looped) > 1.8 * len(alone)
    for one, other in zip(alone, looped, strict=False):
        assert other.states == pytest.approx(one.states)
