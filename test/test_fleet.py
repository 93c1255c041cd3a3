"""`ferro-learn fleet`: its flags, its jobs and its page."""

import html
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import spring_rig
from field_rig import run

from ferro_learn_ros.store.versions import Store
from ferro_learn_ros.workflows.fleet import jobs
from ferro_learn_ros.workflows.fleet.cluster import Cluster
from ferro_learn_ros.workflows.fleet.outliers import ParameterHistory, drifts, outliers

HOSTILE = '<img src=x onerror="alert(1)"> $\\frac{ _[bold]'


def robots_with(rows, std=1.0, name="wheel_radius"):
    times = np.arange(rows.shape[1], dtype=float)
    return {
        n: {name: ParameterHistory(times, row, std + 0 * row, "")} for n, row in enumerate(rows)
    }


def test_the_one_that_stands_apart_is_found_and_a_healthy_class_seldom_flags_any():
    rng, alarms = np.random.default_rng(0), 0
    for count in [5, 10, 100] * 25:
        rows = rng.normal(0, 2, (count, 1)) + rng.normal(0, 1, (count, 3))
        alarms += any(outliers(robots_with(rows)))
    assert alarms <= 6  # 5% of 75 are allowed, and chance adds to that.
    rows[7] += 20
    rows[8, -1] += 40  # One odd day.
    assert [name for name, _ in outliers(robots_with(rows))] == [7]


def test_a_class_corrects_stds_that_are_too_small_and_still_shows_a_drift_that_all_share():
    rows = np.random.default_rng(1).normal(0, 1, (150, 5))
    rows[3] += 4 * np.arange(5)
    assert [name for name, _ in drifts(robots_with(rows, std=0.1), wheeled=True)] == [3]
    shared = rows[4:24] + 5 * np.arange(5)
    assert len(list(drifts(robots_with(shared), wheeled=True))) >= 18
    assert not list(drifts(robots_with(shared, name="mass"), wheeled=True))
    longer = 5.0 * np.arange(9)[None]
    assert len(list(drifts(robots_with(longer, name="mass"), wheeled=True))) == 1


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    system = spring_rig.system_file(tmp_path)

    def call(out, *options):
        arguments = tmp_path / "logs", "--system", system, "--out", tmp_path / out, "--json"
        return run("fleet", *arguments, *options)[:2]

    return call


def test_a_bad_log_costs_one_job_and_a_rerun_does_only_what_is_new(tmp_path, fleet, monkeypatch):
    for day in (8, 9, 10, 11):
        spring_rig.log(tmp_path / "logs" / HOSTILE / f"day_{day}.csv", day, damping=0.1 * day)
    spring_rig.log(tmp_path / "logs" / "healthy" / "day_1.csv", 1)
    (tmp_path / "logs" / "healthy" / "day_2.bag").write_text("no bag")
    status, result = fleet("out")
    assert (status, result["jobs"]) == (1, {"run": 5, "skipped": 0, "failed": 1})
    assert ["day_2.bag" in each["message"] for each in result["findings"]] == [True]
    (flag,) = result["robots"][HOSTILE]["flags"]
    assert (result["flagged"], flag["kind"], flag["parameter"]) == ([HOSTILE], "drifts", "damping")
    assert (flag["usual"], flag["value"]) == pytest.approx((0.8, 1.1), abs=0.02)

    (tmp_path / "logs" / "healthy" / "day_2.bag").unlink()
    store = Store(tmp_path / "store")
    status, again = fleet("out", "--store", store.folder, "--promote")
    assert (status, again["jobs"]) == (0, {"run": 1, "skipped": 5, "failed": 0})
    assert again["robots"][HOSTILE]["fits"] == result["robots"][HOSTILE]["fits"]
    version = again["robots"][HOSTILE]["promoted"]
    assert store.load(version).manifest.origin.logs == ("day_10.csv",)

    # What was rolled back does not return, and a result that is damaged is made again.
    store.history(HOSTILE).roll_back(version, "")
    Path(result["robots"]["healthy"]["fits"][0]["model"]).with_name("result.json").write_text("{")
    monkeypatch.undo()
    status, again = fleet("out", "--store", store.folder, "--promote")
    assert (again["jobs"]["run"], again["robots"][HOSTILE]["promoted"]) == (1, None)
    page = Path(again["report"]).read_text()
    assert "<img src=x" not in page
    assert HOSTILE in html.unescape(page)


def test_a_result_of_the_first_release_still_counts_as_done(tmp_path):
    job = jobs.Work("rig", spring_rig.system_file_from(spring_rig.SYSTEM), "", tmp_path / "x")
    job.folder(tmp_path).mkdir(parents=True)
    stored = Path(__file__).with_name("stored") / "fleet_result_1.json"
    shutil.copy(stored, job.folder(tmp_path) / "result.json")
    ((_, _, result, ran),) = jobs.results([job], tmp_path, None)
    assert (ran, result.parameters["damping"].value) == (False, pytest.approx(0.5, abs=0.02))


def test_dask_gives_the_same_results_and_prefers_a_gpu_worker(tmp_path, fleet):
    distributed = pytest.importorskip("distributed")
    for seed in range(2):
        spring_rig.log(tmp_path / "logs" / f"rig_{seed}" / "log.csv", seed)
    (tmp_path / "logs" / "empty").mkdir()

    def worker(**resources):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        options |= {"local_directory": str(tmp_path), "nthreads": 2, "resources": resources}
        return {"cls": distributed.Worker, "options": options}

    options = {
        "host": "127.0.0.1",
        "port": 0,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    scheduler = {"cls": distributed.Scheduler, "options": options}
    with distributed.SpecCluster({"cpu": worker(), "gpu": worker(GPU=1)}, scheduler) as dask:
        _, remote = fleet("remote", "--scheduler", dask.scheduler_address)
        with Cluster(dask.scheduler_address, prefer_gpu=True) as cluster:
            places = set(cluster.map(lambda _: distributed.get_worker().name, range(6)))
            assert (places, cluster.workers) == ({"gpu"}, 1)
    _, local = fleet("local")
    for result in (remote, local):
        for robot in result["robots"].values():
            robot["fits"] = [each | {"model": None} for each in robot["fits"]]
    assert local["jobs"] == {"run": 2, "skipped": 0, "failed": 1}
    assert remote | {"report": None} == local | {"report": None}


def test_a_job_outlives_the_process_of_its_worker(tmp_path):
    distributed = pytest.importorskip("distributed")

    def job(mark):
        if not mark.exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": distributed.Scheduler, "options": local | {"port": 0, "dashboard": False}}
    with distributed.SpecCluster({}, scheduler) as dask:
        command = [sys.executable, "-m", "dask", "worker", dask.scheduler_address, "--no-nanny"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in local.items()]
        command += ["--no-dashboard", "--local-directory", tmp_path]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            with distributed.Client(dask, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            with Cluster(dask.scheduler_address) as cluster:
                survivor = cluster.submit(job, tmp_path / "mark").result(timeout=120)
        finally:
            for each in workers:
                each.kill()
                each.wait()
    assert {survivor, int((tmp_path / "mark").read_text())} == {each.pid for each in workers}
