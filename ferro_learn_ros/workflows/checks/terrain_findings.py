"""Says after a replay which terrains the robot was on, and when conditions were unfamiliar."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.runtime import Decision


class Surroundings:
    """Watches a loop's decisions."""

    def __init__(self) -> None:
        self._terrains: dict[str, float] = defaultdict(float)
        self._elapsed = self._unfamiliar = 0.0
        self._first: float | None = None

    def watch(self, elapsed: float, decision: Decision) -> None:
        """Take the next decision."""
        dt, self._elapsed = elapsed - self._elapsed, elapsed
        if decision.terrain:
            self._terrains[decision.terrain] += dt
        if decision.unfamiliar:
            self._unfamiliar += dt
            self._first = elapsed if self._first is None else self._first

    def findings(self) -> Iterator[Finding]:
        """Return what there is to say, which is nothing without a model that feels the ground."""
        if self._terrains:
            spells = ", ".join(f"{name} {time:.1f} s" for name, time in self._terrains.items())
            yield Finding("terrain", "info", f"The robot recognised: {spells}.")
        if self._first is not None:
            message = (
                f"Conditions were unlike the model's logs for {self._unfamiliar:.1f} s, first at "
                f"{self._first:.1f} s, and any residual was faded out. If the robot is to work "
                "there, add this log to the fit."
            )
            yield Finding("unfamiliar", "warning", message)
