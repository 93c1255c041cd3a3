"""pip and a ROS workspace must install the same things."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

tomllib = pytest.importorskip("tomllib", reason="needs Python 3.11")

TOP = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((TOP / "pyproject.toml").read_text())
DEBIAN_NAMES = {"beautifulsoup4": "bs4", "python-dateutil": "dateutil", "pyyaml": "yaml"}
WITH_ROSBAGS = {"backports.zstd", "lz4"}


def test_a_workspace_gets_every_dependency():
    keys = {each.text for each in ET.parse(TOP / "package.xml").iter("exec_depend")}
    from_pip = set((TOP / "requirements-ros.txt").read_text().splitlines()[1:])
    wanted = set(PROJECT["project"]["dependencies"])
    assert from_pip <= wanted
    names = {re.match(r"[\w.-]+", each)[0] for each in wanted - from_pip} - WITH_ROSBAGS
    assert {f"python3-{DEBIAN_NAMES.get(name, name)}" for name in names} <= keys


def test_a_wheel_gets_every_data_file():
    patterns = PROJECT["tool"]["setuptools"]["package-data"]["*"]
    package = TOP / "ferro_learn_ros"
    packages = [file.parent for file in package.rglob("__init__.py")]
    shipped = {
        file for folder in packages for each in ["*.py", *patterns] for file in folder.glob(each)
    }
    built = {"msg", "action", "__pycache__"}
    files = {
        file
        for file in package.rglob("[!.]*")
        if file.is_file() and file.suffix != ".so" and built.isdisjoint(file.relative_to(TOP).parts)
    }
    assert files - shipped == set()
