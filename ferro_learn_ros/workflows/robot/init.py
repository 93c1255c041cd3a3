"""Drafts a robot file from a log, a URDF and a preset, and says where each value came from."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.presets import preset
from ferro_learn_ros.logs.contents import Contents, look_into
from ferro_learn_ros.logs.folders import largest_run
from ferro_learn_ros.workflows.robot.drafting.draft import (
    GUESS,
    PRESET,
    RADIUS,
    Draft,
    guess_dimensions,
)
from ferro_learn_ros.workflows.robot.drafting.from_driving import take_driving
from ferro_learn_ros.workflows.robot.drafting.from_names import imu_topic, take_names
from ferro_learn_ros.workflows.robot.drafting.urdf_geometry import (
    read_urdf,
    urdf_settings,
)


def draft_robot(
    log: Path | None, preset_name: str | None, urdf: Path | None, radius: float | None
) -> Draft:
    """Combine the sources. The log settles names and quirks, and the others the dimensions."""
    log = largest_run(log) if log else None
    draft, contents = Draft(), look_into(log) if log else Contents()
    frame = contents.frames.get(imu_topic(contents), "")
    if contents.description:
        with suppress(InputError):  # it was not asked for, so it need not be of use
            draft.take(urdf_settings(contents.description, "", frame), "From the log's URDF.")
    if preset_name is not None:
        known = preset(preset_name, "--preset")
        draft.take(known.values, PRESET)
        draft.header = f"The preset's source: {', '.join(known.sources)}. {draft.header}"
    if urdf:
        values = urdf_settings(read_urdf(urdf), str(urdf), frame)
        if draft.values.get("robot.drive") in ("mecanum", "ackermann"):
            del values["robot.drive"]  # a URDF may not tell these from a skid steer
        draft.take({"robot.reversed_wheels": []} | values, "From the URDF.")
    if radius is not None:
        draft.take({RADIUS: radius}, "As given.")
    if log:
        take_names(draft, log, contents)
    guess_dimensions(draft)
    if log:
        take_driving(draft, log, contents)
    if draft.origins[RADIUS] == GUESS:
        draft.take({f"{RADIUS}_guessed": True}, "")
    guessed = [key for key, origin in draft.origins.items() if origin == GUESS]
    if guessed and not draft.from_odometry:
        message = (
            f"Nothing gave {' or '.join(guessed)}, so the file holds a guess, and every length "
            "that is estimated will be as far off as the radius. Measure it, or run init again "
            "with --wheel-radius, --urdf or --preset."
        )
        draft.findings.append(Finding("dimensions_guessed", "warning", message))
    return draft
