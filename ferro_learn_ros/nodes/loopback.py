"""Keeps ROS traffic on this computer, where a demo or a test cannot reach a real robot."""

from __future__ import annotations

import os
import secrets

# Domains above 101 use the ports that Linux hands out at random; people pick low ones.
PRIVATE_DOMAINS = range(60, 102)
# Each of these can name other hosts, whatever the discovery range says.
_PEER_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "CYCLONEDDS_URI",
    "ZENOH_SESSION_CONFIG_URI",
    "ZENOH_CONFIG_OVERRIDE",
)


def loopback_environment() -> dict[str, str]:
    """Return the variables that confine ROS to 127.0.0.1, in a domain of its own.

    Put them in `os.environ` before `rclpy.init`, and before starting any node.
    """
    taken = os.environ.get("ROS_DOMAIN_ID")
    domain = secrets.choice([str(number) for number in PRIVATE_DOMAINS if str(number) != taken])
    return {
        **{name: "" for name in _PEER_VARIABLES if name in os.environ},
        "ROS_DOMAIN_ID": domain,
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        # Humble knows only this older switch; later releases warn about it.
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else "0",
        "SKIP_DEFAULT_XML_FILE": "1",  # Fast DDS would read a profile from the working folder
    }


def private_namespace() -> str:
    """Return a namespace that no other run uses, even one that drew the same domain."""
    return f"/ferro_{secrets.token_hex(4)}"
