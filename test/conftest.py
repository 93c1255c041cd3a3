"""Keeps every test off the network and out of the user's own ROS folder."""

import os
from pathlib import Path

import pytest

from ferro_learn_ros.nodes.bringup.loopback import loopback_environment

# Set on import, which is before any test module loads NumPy or starts ROS.
os.environ.update(loopback_environment(), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the tests that use onnxruntime as an oracle.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Short trainings are mostly compilation.


@pytest.fixture(autouse=True, scope="session")
def _private_ros_home(tmp_path_factory):
    """Nodes write their logs there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros_home")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real robots' logs, which are too large to keep in the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("FERRO_LEARN_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"no real logs in {folder}; name their folder in FERRO_LEARN_DATA")
    return folder
