"""Takes an impact out of the accelerometer's readings, as a jump in the velocity.

To a Kalman filter, a hundred m/s² for two readings looks like noise, a bias and a gain all at once,
and it takes seconds to recover. So it sees the level from before, and gets the jump by itself.
"""

from __future__ import annotations

import math

_ONSET = 10.0
"""m/s² from one reading to the next. No tyre changes its force by the robot's whole weight."""
_OVER = 3.0
"""m/s² from the level before, within which the filter can follow by itself again."""
_NOISE_PEAK = 8.0
"""Standard deviations, on top of either. A rough floor's shaking has long tails."""
_LONGEST = 0.15
"""s. What lasts longer is a new level, as when the robot has tipped."""
DOUBT = 0.1
"""The share of a jump that sampling and the sensor's gain may get wrong."""


class Jolts:
    """Splits the level acceleration into a steady part and a jolt."""

    def __init__(self) -> None:
        self._steady: tuple[float, float] | None = None
        self._lasted = 0.0
        self._peak = (0.0, 0.0)
        self.possible = True
        """False while the robot is stuck: it then jerks as its wheels catch, and goes nowhere."""
        self.size = 0.0
        """m/s² of the jolt that is under way, if any. The next reading may fall by as much."""

    def split(self, dt: float, ax: float, ay: float, noise: float) -> tuple[float, float]:
        """Take a reading, and return its steady part. The rest is the jolt."""
        steady = self._steady or (ax, ay)
        jolt = ax - steady[0], ay - steady[1]
        limit = (_OVER if self._lasted else _ONSET) + _NOISE_PEAK * noise
        sudden = math.hypot(*jolt) > limit and (self.possible or self._lasted > 0)
        if sudden and dt > 0 and self._lasted + dt < _LONGEST:
            self._lasted, self.size = self._lasted + dt, math.hypot(*jolt)
            self._peak = max(self._peak, jolt, key=lambda each: math.hypot(*each))
            return steady
        self._steady, self._lasted, self.size = (ax, ay), 0.0, 0.0
        return ax, ay

    def take(self) -> tuple[float, float]:
        """Return the strongest jolt since the last call, m/s² in the robot's frame."""
        peak, self._peak = self._peak, (0.0, 0.0)
        return peak
