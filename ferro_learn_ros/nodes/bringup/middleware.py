"""Turns off the parts of Fast DDS that can stall or crash a node. A user's own choices stand.

Both functions act through the environment, so they must come before `rclpy.init`.
"""

from __future__ import annotations

import os

from ferro_learn_ros.core.share import share_folder

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
"""Each names a profile. Fast DDS 3, which came with Kilted, reads the first."""


def avoid_shared_memory() -> None:
    """A node that froze holding one of its locks would stall the base and the watchdog for 1 s."""
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")


def avoid_type_lookup() -> None:
    """In Fast DDS 3 its thread races with discovery, so a process may crash as it meets another."""
    if not any(map(os.environ.get, PROFILE_VARIABLES)):
        os.environ[PROFILE_VARIABLES[0]] = str(share_folder() / "config" / "fastdds.xml")
