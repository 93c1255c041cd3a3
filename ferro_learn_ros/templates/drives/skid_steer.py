"""A skid steer."""

from __future__ import annotations

from ferro_learn_ros.templates.drives.differential import Differential


class SkidSteer(Differential):
    """Fixed wheels on several axles, which must scrub sideways to turn.

    The tyres act at their nominal places, and scrub follows from their friction. The effective
    separation only sums that up for odometry: with Coulomb friction on two axles, the moments of
    a slow turn balance when it is track + wheelbase² / track.
    """

    separation_accuracy = 0.03
    scrubs = True

    def expected_separation(self) -> float:
        """Return the effective separation under Coulomb friction."""
        track, wheelbase = self.robot.wheel_separation, self.robot.wheelbase or 0.0
        return track + wheelbase**2 / track / max(self.per_side - 1, 1)


DRIVE = SkidSteer
