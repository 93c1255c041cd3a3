"""Keeps ROS traffic on this computer, where a demo or a test cannot reach a real robot."""

from __future__ import annotations

import os
import secrets
from importlib.metadata import distributions

from ferro_learn_ros.core.share import share_folder
from ferro_learn_ros.nodes.bringup.middleware import PROFILE_VARIABLES

# Domains above 101 use the ports that Linux hands out at random; people pick low ones.
PRIVATE_DOMAINS = range(60, 102)
# Each of these can name other hosts, whatever the discovery range says.
_PEER_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
    *PROFILE_VARIABLES,
    "CYCLONEDDS_URI",
    "ZENOH_SESSION_CONFIG_URI",
    "ZENOH_CONFIG_OVERRIDE",
)


def loopback_environment() -> dict[str, str]:
    """Return the variables that confine ROS to 127.0.0.1, in a domain of its own.

    Put them in `os.environ` before the first `rclpy.init`, and before starting any node.
    """
    taken = os.environ.get("ROS_DOMAIN_ID")
    domain = secrets.choice([str(number) for number in PRIVATE_DOMAINS if str(number) != taken])
    middleware = os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"
    variables = {
        "ROS_DOMAIN_ID": domain,
        "RMW_IMPLEMENTATION": middleware,
        "SKIP_DEFAULT_XML_FILE": "1",  # Fast DDS would read a profile from the working folder
        **localhost_discovery(),
    }
    if middleware.startswith("rmw_fastrtps"):
        # Its localhost discovery turns shared memory on, whose locks let a frozen node stall all.
        profile = (share_folder() / "config" / "localhost.xml").resolve(strict=True)
        variables |= dict.fromkeys(_profile_variables(), str(profile))
        variables |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT", "ROS_LOCALHOST_ONLY": ""}
    return variables


def _profile_variables() -> tuple[str, ...]:
    """Kilted, which has rclpy 9, warns of the older name. If unsure, both are set."""
    majors = [each.version.partition(".")[0] for each in distributions(name="rclpy")]
    new = majors and all(major.isdigit() and int(major) >= 9 for major in majors)
    return PROFILE_VARIABLES[:1] if new else PROFILE_VARIABLES


def localhost_discovery() -> dict[str, str]:
    """Return the variables by which ROS itself keeps any middleware on this computer."""
    return {
        **{name: "" for name in _PEER_VARIABLES if name in os.environ},
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        # Humble knows only this older switch; later releases warn about it.
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else "",
    }


def private_namespace() -> str:
    """Return a namespace that no other run uses, even one that drew the same domain."""
    return f"/ferro_{secrets.token_hex(4)}"
