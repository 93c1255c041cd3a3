"""The metrics and the alert rules, as a real Prometheus server reads them."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import ros_rig
import yaml

# isort: split
from minimal_robot import ROBOT
from prometheus_client import generate_latest

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.msg import Parameters, Regime, Status
from ferro_learn_ros.nodes.common import conversions
from ferro_learn_ros.nodes.monitoring import metrics
from ferro_learn_ros.store.versions import Store

ALERTS = Path(__file__).parents[1] / "config" / "alerts.yaml"
NAME = 'a"} 1\nferro_learn_compiled{x="\\ {{ .Value }} é'
VERSION = "0123456789ab"


def program(name):
    places = os.pathsep.join([str(Path(sys.prefix, "bin")), os.environ.get("PATH", "")])
    return shutil.which(name, path=places) or pytest.skip(f"needs {name}; .ci/run fetches it")


@pytest.fixture
def figures(tmp_path):
    """Of a robot that has stopped for a fault, and whose every name is awkward."""
    history = Store(tmp_path / "store").history(NAME)
    history.promote(VERSION, over=None, reason="", scores={})
    history.roll_back(VERSION, "")
    values = {"store.folder": str(tmp_path / "store"), "store.name": NAME}
    port = ros_rig.free_port()
    figures = metrics.StatusCollector(
        settings_from(ROBOT | values | {"metrics.port": port}, "test")
    )
    figures.port = port
    stops = [("stopped", "disarmed"), ("active", ""), ("stopped", NAME), ("stopped", NAME)]
    for mode, reason in stops:
        status = Status(mode=mode, reason=reason, model=VERSION, compiled=True, ticks=400)
        status.late_ticks, status.position_error, status.tick_times = 3, 0.02, [0.0004, 0.003]
        figures.add_status(status)
    for regime in ("grip", "grip", "slip", NAME):
        figures.add_regime(Regime(regime=regime))
    estimates = {"mass": Estimate(31.5, 0.5, "kg", True), **conversions.surroundings(NAME, 0.75)}
    figures.add_parameters(Parameters(parameters=conversions.parameters(estimates, {})))
    return figures


def test_prometheus_scrapes_every_name_as_text_and_fires_the_alert(figures, tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "STALE", math.inf)
    figures.serve()
    targets = [{"targets": [f"127.0.0.1:{figures.port}"]}]
    job = {"job_name": "ferro_learn", "static_configs": targets}
    config = {"scrape_configs": [job], "rule_files": [str(ALERTS)]}
    config["global"] = {"scrape_interval": "300ms", "evaluation_interval": "300ms"}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address, opener = f"127.0.0.1:{ros_rig.free_port()}", build_opener(ProxyHandler({}))
    command = [program("prometheus"), "--config.file=prometheus.yaml", "--log.level=warn"]
    command += [f"--web.listen-address={address}", "--storage.tsdb.path=data"]

    def ask(path):
        deadline = time.monotonic() + ros_rig.PATIENCE
        while server.poll() is None and time.monotonic() < deadline:
            try:
                with opener.open(f"http://{address}/api/v1/{path}", timeout=10) as answer:
                    data = json.load(answer)["data"]
                if found := data.get("result") or data.get("alerts"):
                    return found
            except OSError:
                pass
            time.sleep(0.2)
        pytest.fail(f"Prometheus gave no answer to {path}")

    def query(expression):
        (series,) = ask(f"query?{urlencode({'query': 'ferro_learn_' + expression})}")
        return series["metric"], float(series["value"][1])

    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            info, _ = query("info")
            assert (info["robot"], info["model"]) == (NAME, VERSION)
            assert query("terrain")[0]["terrain"] == NAME
            expected = {
                "compiled": 1,
                "late_ticks_total": 3,
                "faults_total": 1,
                "rollbacks_total": 1,
                'mode{mode="stopped"}': 1,
                'mode{mode="active"}': 0,
                'regime_ticks_total{regime="grip"}': 2,
                'parameter_value{unit="kg"}': 31.5,
                'tick_cpu_seconds_bucket{le="0.001"}': 4,
                "prediction_error_meters": 0.02,
                "familiarity": 0.75,
            }
            assert {name: query(name)[1] for name in expected} == expected
            alerts = {each["labels"]["alertname"]: each for each in ask("alerts")}
            assert alerts["StoppedByFault"]["annotations"]["summary"].endswith(f": {NAME}.")
        finally:
            server.kill()


def test_promtool_accepts_the_metrics_and_each_alert_fires_when_it_should(figures):
    promtool, text = program("promtool"), generate_latest(figures.registry)
    subprocess.run([promtool, "check", "metrics"], input=text, check=True)
    cases = Path(__file__).with_name("alerts_test.yaml")
    subprocess.run([promtool, "test", "rules", cases], check=True)
    served = {line.split("{")[0].split()[0] for line in text.decode().splitlines()}
    for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]:
        assert f"alertname: {rule['alert']}\n" in cases.read_text()
        assert set(re.findall(r"ferro_learn_\w+", rule["expr"])) <= served


def test_a_silent_control_does_not_look_active(figures, monkeypatch):
    monkeypatch.setattr(metrics, "STALE", 0.0)
    read = figures.registry.get_sample_value
    assert read("ferro_learn_mode", {"mode": "stopped"}) is None
    assert read("ferro_learn_status_age_seconds") > 0
    assert read("ferro_learn_ticks_total") == 400


def test_they_are_off_and_on_loopback_unless_asked_and_a_taken_port_is_explained(figures):
    defaults = settings_from(ROBOT, "test").metrics
    assert (defaults.port, defaults.address) == (0, "127.0.0.1")
    with pytest.raises(InputError, match="must be an IP address"):
        settings_from(ROBOT | {"metrics.address": ""}, "test")
    with socket.create_server(("127.0.0.1", figures.port)), pytest.raises(InputError, match="port"):
        figures.serve()
