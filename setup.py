"""Builds the ROS messages for pip, by running the CMake project that colcon runs.

Without the ROS wheels or a compiler, only the Python code is installed. Metadata is in
pyproject.toml, and the version in package.xml.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import xml.etree.ElementTree as ET
from importlib import metadata
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "ferro_learn_ros"
SOURCE = Path(__file__).resolve().parent


def ros_prefix() -> Path | None:
    """Where the ROS wheels are. Under pip's build isolation this is not `sys.prefix`."""
    try:
        site_packages = metadata.distribution("ros-ament-cmake").locate_file("")
    except metadata.PackageNotFoundError:
        return None
    return Path(str(site_packages)).resolve().parents[2]


def missing_tool() -> str | None:
    """Name something that the messages need and this machine lacks."""
    if ros_prefix() is None:
        return "the ROS wheels"
    for variable, default in (("CC", "cc"), ("CXX", "c++")):
        if not shutil.which((os.environ.get(variable) or default).split()[0]):
            return "a C and C++ compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's headers"
    return None


def data_files(folder: Path, destination: str) -> list[tuple[str, list[str]]]:
    """List the files under `folder` for installation under the prefix's `destination`."""
    return [
        (str(destination / file.parent.relative_to(folder)), [os.path.relpath(file)])
        for file in sorted(folder.rglob("*"))
        if file.is_file() and file.suffix != ".pyc"
    ]


class BuildMessages(build_ext):
    """Stages the CMake project, then hands setuptools the parts that were generated."""

    def run(self) -> None:
        # CMake's cache would name the isolated environment of an earlier build.
        work = Path(self.build_temp).resolve()
        shutil.rmtree(work, ignore_errors=True)
        stage = work / "stage"
        self._cmake(work / "build", stage)

        # An editable install imports the source folder, so the messages must lie there.
        package = (SOURCE if self.editable_mode or self.inplace else Path(self.build_lib)) / PACKAGE
        generated = stage / "python" / PACKAGE
        for name in ("action", "msg"):
            shutil.rmtree(package / name, ignore_errors=True)
            shutil.copytree(generated / name, package / name)
        for module in generated.glob("*.so"):
            # A new file, as writing over a loaded library crashes the nodes that use it.
            (package / module.name).unlink(missing_ok=True)
            shutil.copy(module, package)
        # In place, because the command that installs data may already hold this list.
        self.distribution.data_files.clear()
        for name in ("include", "lib", "share"):
            self.distribution.data_files.extend(data_files(stage / name, name))

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}

    def _cmake(self, build: Path, stage: Path) -> None:
        prefix = str(ros_prefix())
        environment = os.environ | {"AMENT_PREFIX_PATH": prefix, "CMAKE_PREFIX_PATH": prefix}
        options = {
            "BUILD_TESTING": "OFF",
            "CMAKE_INSTALL_PREFIX": stage,
            "PYTHON_INSTALL_DIR": "python",
            "Python3_EXECUTABLE": sys.executable,
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        for arguments in (
            ["-G", "Ninja", "-S", SOURCE, "-B", build, *definitions],
            ["--build", build, "--target", "install"],
        ):
            subprocess.run(["cmake", *arguments], env=environment, check=True)


class DistributionWithData(Distribution):
    """Editable installs ask `has_data`, which setuptools lacks, and so would skip our libraries."""

    has_data = Distribution.has_data_files


missing = missing_tool()
if missing:
    sys.stderr.write(f"{PACKAGE}: installing without ROS messages, which need {missing}.\n")

setup(
    distclass=DistributionWithData,
    version=ET.parse(SOURCE / "package.xml").findtext("version"),
    # The extension only marks the wheel as binary, and makes setuptools call BuildMessages.
    ext_modules=[] if missing else [Extension(f"{PACKAGE}.msg", sources=[])],
    cmdclass={} if missing else {"build_ext": BuildMessages},
    data_files=[
        entry
        for name in ("config", "launch")
        for entry in data_files(SOURCE / name, f"share/{PACKAGE}/{name}")
    ],
)
