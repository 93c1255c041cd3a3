"""The effort that keeps a stopped robot from rolling away. Units are as in `brake`."""

from __future__ import annotations

import math

import numpy as np

from ferro_learn_ros.control.safety.brake import REST_SPEED
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import clamp

_INTEGRAL_TIME = 2.5
"""In time constants of the brake, which gives a damping ratio of 0.8."""
_UNLOADING = 4.0
"""Times faster by which an effort is taken back while it drives the robot."""
_EASING = 0.15
"""m/s² by which it eases off in one time constant, to find out whether it is still needed."""
_CREPT, _CREPT_TIME = 0.004, 0.5
"""m that a wheel then rolls within about these s, if it is. A reading's bias adds up to less."""
_WAITS = (0.1, 0.3, 20.0, 600.0)
"""s at rest before each try. The first may only have met locked wheels on ice."""


class Hold:
    """Integrates the motion that the brake leaves, and lets go where no slope pulls."""

    def __init__(self, efforts: Array, strongest: float, *, needed: bool = False) -> None:
        """It starts from `efforts`. If they are known to be `needed`, it keeps them for longer."""
        self.efforts, self._strongest = clamp(efforts, strongest), strongest
        self._waits = iter(_WAITS[2 * needed :])
        self._wait = next(self._waits)
        self._kept: Array | None = None
        """The efforts from before it began to ease off."""
        self._crept = 0 * efforts

    @property
    def released(self) -> bool:
        """Whether it has eased off altogether."""
        return self._kept is not None and not self.efforts.any()

    def update(self, speeds: Array, at_rest_for: float, dt: float, time_constant: float) -> bool:
        """Take the speeds that the brake should have removed. Say whether it took hold again."""
        gain = 1 / (_INTEGRAL_TIME * time_constant**2)
        if self._kept is None:
            driving = (self.efforts * speeds > 0) & (np.abs(speeds) > 2 * REST_SPEED)
            change = gain * dt * speeds * np.where(driving, _UNLOADING, 1.0)
            self.efforts = clamp(self.efforts - change, self._strongest)
            if at_rest_for > self._wait:
                self._kept, self._crept = self.efforts, 0 * speeds
            return False
        self.efforts = self.efforts - clamp(self.efforts, _EASING * dt / time_constant)
        self._crept += dt * (speeds - self._crept / _CREPT_TIME)
        if np.abs(self._crept).max() < _CREPT:
            return False
        needed = np.where(self._kept * self._crept < 0, self._kept, self.efforts)
        self.efforts, self._kept = needed - gain * self._crept, None
        self._wait = next(self._waits, math.inf)
        return True
