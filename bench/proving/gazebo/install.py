"""Installs Gazebo from conda-forge, and starts programs beside it where no packet can leave."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

from bench.cache import CACHE

PREFIX = CACHE.parent / "gazebo"
PACKAGES = ("python=3.11", "gz-sim-python=10", "gz-math-python", "sdformat-python")


def install() -> None:
    """Make sure that it is there. The first time takes a few minutes, and 3.2 GB."""
    if (PREFIX / "bin" / "python").exists():
        return
    if missing := [each for each in ("micromamba", "unshare", "ip") if not shutil.which(each)]:
        sys.exit(f"Gazebo needs {' and '.join(missing)} on the PATH. Or pass --parts without it.")
    print(f"Installing Gazebo in {PREFIX}.", file=sys.stderr)
    channel = ["--override-channels", "-c", "conda-forge"]
    subprocess.run(["micromamba", "create", "-qy", "-p", PREFIX, *channel, *PACKAGES], check=True)


def start(*arguments: object) -> subprocess.Popen[bytes]:
    """Run Gazebo's Python in a new network namespace that has only `lo`, with pipes to it."""
    isolated = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid())]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.Popen(
        [*isolated, *with_loopback, PREFIX / "bin" / "python", "-P", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"PATH": os.environ["PATH"], "HOME": str(PREFIX), "GZ_IP": "127.0.0.1"},
    )
