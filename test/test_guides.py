"""The manual's guides, run as they stand."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import field_rig
import pytest
import yaml

from ferro_learn_ros.core.messages import Imu, Joints, Pose
from ferro_learn_ros.core.robot_file import load_settings
from ferro_learn_ros.logs import open_log

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 300  # s


def follow(page, folder, *replacements, section=None, after=""):
    """Run the `sh` blocks of a page or of one section in one shell, and return what they print."""
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    if section:
        text = text.split(f"\n## {section}")[1].split("\n## ")[0]
    script = "".join(re.findall(r"^```sh\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    for old, new in replacements:
        script = script.replace(old, new)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = folder / "guide.log"
    # With job control, as in a terminal: without it, a job in the background ignores Ctrl-C.
    tidy = f"for job in $(jobs -p); do kill -- -$job || :; done; {after}"
    command = ["bash", "-euc", f"set -m; trap '{tidy}' EXIT\n{script}"]
    with output.open("w") as log:
        shell = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        with suppress(subprocess.TimeoutExpired):
            shell.wait(TIMEOUT)
        shell.send_signal(signal.SIGTERM)
    assert shell.wait() == 0, output.read_text()[-5000:]
    return output.read_text()


def separation(folder):
    overlay = yaml.safe_load((folder / "overlay.yaml").read_text())
    values = overlay["diff_drive_controller"]["ros__parameters"]
    return values["wheel_separation"] * values["wheel_separation_multiplier"]


def test_every_guide_is_run_here():
    names = {path.stem for path in (ROOT / "docs" / "guides").glob("*.md")}
    assert names == set(re.findall(r'follow\(\s*"guides/(\w+)"', Path(__file__).read_text()))


def test_a_bag_becomes_a_report_and_an_overlay(tmp_path, monkeypatch):
    names = ["wheel_left_joint", "wheel_right_joint"]
    for key, value in (("RADIUS", 0.033), ("SEPARATION", 0.178), ("NAMES", names)):
        monkeypatch.setattr(field_rig, key, value)
    messages = field_rig.readings(lambda t: field_rig.slalom(t) * [0.15, 0.7], 12, 20, 20)
    as_sent = field_rig.spoil(Joints, velocity=lambda speeds: 0.033 * speeds, effort=lambda _: None)
    wheels = {"robot.left_wheel_names": names[:1], "robot.right_wheel_names": names[1:]}
    field_rig.record(tmp_path / "my_bag", as_sent(messages), wheels)

    follow("guides/bag", tmp_path)
    assert separation(tmp_path) == pytest.approx(0.178, rel=0.01)
    assert "wheel_separation" in (tmp_path / "run" / "report.html").read_text()


def test_so_does_a_real_turtlebot_s(tmp_path, data):
    (tmp_path / "my_bag").symlink_to(data / "bags" / "turtlebot3_real")
    follow("guides/bag", tmp_path)
    assert separation(tmp_path) == pytest.approx(0.179, rel=0.02)


@pytest.mark.skipif(not find_spec("mujoco"), reason="needs MuJoCo: pip install '.[sim]'")
def test_drift_is_found_and_a_retrained_model_promoted(tmp_path):
    printed = follow("deployment", tmp_path, section="Try it")
    assert re.search(r"rover +resistance +drifts", printed)
    assert "is now the version for rover" in printed


def test_equations_become_an_onnx_model(tmp_path):
    printed = follow("guides/equations", tmp_path).splitlines()[-1]
    position, velocity = map(float, printed.strip("[] ").split())
    acceleration = (10 - 30) / 50
    assert velocity == pytest.approx(1 + 0.02 * acceleration, abs=2e-4)
    assert position == pytest.approx(0.02 + 0.02**2 / 2 * acceleration, abs=1e-5)


@pytest.mark.dds
@pytest.mark.skipif(
    Path(sys.prefix) != ROOT / ".venv" or not find_spec("rclpy"), reason="needs `make setup`"
)
def test_the_demo_adapts_and_leaves_a_bag_that_replays(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    here = ("make demo", f"make -C '{ROOT}' demo")
    printed = follow("guides/simulation", tmp_path, here, section="Run the demo")
    errors = re.search(r"Tracking error: (\S+) cm with adaptation, (\S+) without", printed)
    assert float(errors[1]) < float(errors[2]) / 2
    assert "without adaptation" in (tmp_path / "demo" / "report.html").read_text()
    assert (tmp_path / "demo" / "replay" / "report.html").exists()
    log = open_log(tmp_path / "demo" / "bag", load_settings(tmp_path / "demo" / "robot.yaml"))
    assert {Joints, Imu, Pose} < {type(message) for _, message in log}


@pytest.mark.dds
@pytest.mark.skipif(not find_spec("ros2topic"), reason="`ros2` comes with a ROS distribution")
def test_a_launched_robot_goes_through_shadow_arming_a_fault_and_a_restart(tmp_path):
    printed = follow("guides/simulation", tmp_path, section="Launch", after="ros2 daemon stop")
    modes = re.findall(r"^(\w+)\n---", printed, re.MULTILINE)
    assert modes == ["shadow", "active", "stopped", "shadow"]
    first = (tmp_path / "first.log").read_text()
    assert re.search(r"\[watchdog-\d+\].*the watchdog braked", first)
    assert re.search(r"\[watchdog-\d+\]: process has finished cleanly", first)
