"""A mecanum drive."""

from __future__ import annotations

import casadi as ca
import numpy as np

from ferro_learn_ros.templates.drives.differential import Differential, Symbols


class Mecanum(Differential):
    """Four wheels with free rollers at 45°, in the usual pattern: an X when seen from above."""

    separation_accuracy = 0.02
    sideways = True
    _HANDS = np.array([-1.0, 1.0, 1.0, -1.0])
    """Each tread's speed when the robot moves to its left at 1 m/s."""

    def treads(self, twist: ca.SX, p: Symbols) -> ca.SX:
        """Return each wheel's tread speed, m/s, when the robot moves at `twist` with grip."""
        arm = (p["wheel_separation"] + p["wheelbase"]) / 2
        return twist[0] + self._HANDS * twist[1] - self.sides * twist[2] * arm

    def slips(self, twist: ca.SX, treads: ca.SX, p: Symbols) -> list[ca.SX]:
        """Return the slip along each roller's axis. Across it, the roller simply turns."""
        slip = self.treads(twist, p) - treads
        return [slip[i] / 2 * ca.vertcat(1, hand) for i, hand in enumerate(self._HANDS)]


DRIVE = Mecanum
