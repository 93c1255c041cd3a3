"""Says whether the localiser's pose can be driven by, by comparing it with the odometry."""

from __future__ import annotations

import cmath
import math

from ferro_learn_ros.control.safety.geofence import Geofence
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.core.physics import wrap
from ferro_learn_ros.core.settings import Settings

_JUMP_DISTANCE, _JUMP_TURN, _JUMP_TIME = 1.0, math.radians(45), 0.15
"""A localiser has jumped if it moves these m or rad beyond the odometry, in twice these s."""
_LEG = 0.3
"""m. The pose runs against the odometry if it does so over two legs in a row: a jump takes one."""
_TURN_LEVER = 0.6
"""m that count for a radian. AMCL publishes every 0.25 m or 0.2 rad, and not at all at rest."""
_SILENT, _LOST, _LOST_NEAR_FENCE = (1.0, 0.7), (3.0, 2.0), (0.5, 0.7)
"""s and m without a pose, both of which must be passed."""
_FURTHER_OUT = 0.3
"""m by which a robot that is beyond a boundary may seem to go further. Localisers jump less."""

_Place = tuple[complex, float]


class LocalizationCheck:
    """Call `update` on every tick."""

    def __init__(self, settings: Settings) -> None:
        self._expected = bool(settings.topics.pose)
        self._geofence = Geofence(settings.safety) if settings.safety.bounded else None
        self.jumped = False
        """Whether the localiser has just jumped."""
        self._marks: list[tuple[float, _Place, _Place]] = []
        self._leg: tuple[_Place, _Place] | None = None
        self._odometry: _Place = (0j, 0.0)
        self._legs_against = 0
        self._pose_time, self._silence, self._unseen = -math.inf, math.inf, 0.0
        self._clearance = self._nearest_inside = math.inf

    def update(
        self, now: float, pose: Array, travel: Array, pose_time: float, *, driving: bool
    ) -> None:
        """Take the estimated pose, the odometry's, and the stamp of the localiser's last one."""
        place, odometry = _place(pose), _place(travel)
        step = abs(odometry[0] - self._odometry[0])
        step = max(step, _TURN_LEVER * abs(wrap(odometry[1] - self._odometry[1])))
        self._unseen = self._unseen + step if pose_time == self._pose_time else 0.0
        self._odometry, self._pose_time, self._silence = odometry, pose_time, now - pose_time
        if not driving:
            self._marks, self._leg, self._legs_against, self.jumped = [], None, 0, False
            self._clearance = self._nearest_inside = math.inf
            return
        if not self._marks or now > self._marks[-1][0] + _JUMP_TIME:
            self._marks = [*self._marks[-1:], (now, place, odometry)]
        _, then, odometry_then = self._marks[0]
        seen, made = _motion(then, place), _motion(odometry_then, odometry)
        self.jumped = (
            abs(seen[0] - made[0]) > _JUMP_DISTANCE or abs(wrap(seen[1] - made[1])) > _JUMP_TURN
        )
        self._leg = leg = self._leg or (place, odometry)
        if abs(odometry[0] - leg[1][0]) > _LEG:
            against = (_motion(leg[0], place)[0] / _motion(leg[1], odometry)[0]).real < -0.5
            self._leg, self._legs_against = None, (self._legs_against + 1) * against
        if self._geofence and not self._geofence.all_beyond(pose[:2], 0.0):
            clearance = float(self._geofence.clearances(pose[:2]).min())
            first = self._clearance == math.inf
            self._nearest_inside = clearance if first else max(self._nearest_inside, clearance)
            self._clearance = clearance
        else:
            self._clearance = self._nearest_inside = math.inf

    def fault(self, *, needed: bool) -> str | None:
        """Return why the robot must not drive. `needed` says that its reference needs the pose."""
        if self._geofence:
            if self._without_pose(_LOST_NEAR_FENCE):
                return "there is no current pose, which the fence and the keep-out circles need"
            if self._clearance < self._nearest_inside - _FURTHER_OUT:
                return "the robot is moving further beyond the fence or into a keep-out circle"
        elif not needed:
            return None
        if self.jumped:
            return "the localiser jumped"
        if self._expected and self._without_pose(_LOST):
            return "there is no current pose on topics.pose, which the reference needs"
        if self._legs_against > 1:
            return "the localiser's pose moves against the wheels, so its heading is wrong"
        return None

    def warning(self, *, needed: bool) -> str | None:
        """Return why the robot drives on with less to go by, if it does."""
        silent = needed and self._expected and self._without_pose(_SILENT)
        return "the localiser is silent, so the robot drives on its odometry" if silent else None

    def _without_pose(self, most: tuple[float, float]) -> bool:
        return self._silence == math.inf or (self._silence > most[0] and self._unseen > most[1])


def _place(pose: Array) -> _Place:
    x, y, yaw = pose.tolist()
    return complex(x, y), yaw


def _motion(start: _Place, end: _Place) -> _Place:
    """Return the motion between two poses, in the first one's frame."""
    return (end[0] - start[0]) * cmath.rect(1, -start[1]), end[1] - start[1]
