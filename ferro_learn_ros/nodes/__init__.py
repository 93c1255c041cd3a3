"""Thin ROS 2 adapters around the runtime. Only this package imports rclpy."""

import os
import signal
import sys

if any(argument.startswith(f"{__name__}.") for argument in sys.orig_argv):
    # `python -m` is about to import a node. Until that takes the signals, it has nothing to stop.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")  # Threads only get in the way on matrices this small.
