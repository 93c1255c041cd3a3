"""A recording's scores against closed forms, and the report made from it."""

import html
import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
from bs4 import BeautifulSoup

from ferro_learn_ros.core.charts import Chart, Series
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate, PredictionError
from ferro_learn_ros.report.figures import MOST_POINTS, figure
from ferro_learn_ros.report.recording import MAX_FRAMES, Frame, Recording
from ferro_learn_ros.report.run_page import write_report


def record(name="run", ticks=1000):
    """Truly 3 cm, then 4 cm, beside the reference; the mass is known in the second half."""
    run = Recording(name)
    for i in range(ticks):
        late = i >= ticks / 2
        frame = Frame(
            time=50 + i / 100,
            pose=(i / 100, 0, 0),
            regime="slip" if i == 7 else "grip",
            parameters={
                "mass": Estimate(41.0, 0.5, "kg", late),
                "friction": Estimate(math.nan, math.inf, "", False, at_least=0.3),
            },
            target=(i / 100, 0, 0),
            tick_seconds=(1 + i % 100) * 1e-5,
            prediction_error=PredictionError(0, 0.3, 0) if i < 9 else PredictionError(1, 0.4, 0),
            true_pose=(i / 100, 0.04 if late else 0.03, 0),
            true_parameters={"mass": 42.0},
        )
        run.add(frame)
    return run


def test_a_long_run_is_thinned_for_plots_but_scored_whole():
    run = record(ticks=3 * MAX_FRAMES)
    summary = run.summary()
    assert MAX_FRAMES / 2 <= len(run.frames) <= MAX_FRAMES
    assert np.ptp(np.diff([frame.time for frame in run.frames[:-1]])) < 1e-9
    assert (
        run.frames[-1].time - 50 == summary["duration"] == pytest.approx(0.03 * MAX_FRAMES - 0.01)
    )
    assert summary["tracking_rms"] == pytest.approx(0.05 / math.sqrt(2))
    assert summary["prediction_error"]["position"] == pytest.approx(0.5 / math.sqrt(2))
    assert summary["tick_ms"] == {"median": 0.5, "p99": 0.99, "max": 1.0}
    assert summary["regimes"][1] == pytest.approx({"start": 0.07, "end": 0.08, "regime": "slip"})
    assert json.loads(json.dumps(summary, allow_nan=False))["parameters"]["friction"]["std"] is None


def parts(path):
    """Return a page without its scripts, and its figures by their titles."""
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    titles = [caption.text for caption in page("figcaption")]
    figures = dict(zip(titles, json.loads(page.find(id="figures").string), strict=True))
    assert [script.extract().get("src") for script in page("script")] == [None] * 3
    return page, figures


def test_an_unidentified_value_is_never_plotted_and_speed_is_beside_its_command(tmp_path):
    write_report(tmp_path / "report.html", "", [record()])
    page, figures = parts(tmp_path / "report.html")
    assert page.h2.text == "What to do next"
    mass = next(trace for trace in figures["mass, kg"]["data"] if trace.get("name") == "estimate")
    assert min(x for x, y in zip(mass["x"], mass["y"], strict=True) if y) == pytest.approx(5.0)
    assert [trace["y"][200] for trace in figures["Speed, m/s"]["data"]] == pytest.approx([1, 1])
    assert figures["Regime"]["link"] == figures["mass, kg"]["link"] == "Time, s"


def test_fitted_values_fill_the_table_and_stay_out_of_the_online_plots(tmp_path):
    run = record()
    run.fitted = {
        "mass": Estimate(50.0, 0.5, "kg", True),
        "bias": Estimate(-1e-9, 0.1, "", True),
    }
    write_report(tmp_path / "report.html", "", [run])
    page, figures = parts(tmp_path / "report.html")
    assert "50.00 ± 0.98 kg" in page.text
    assert "0.00 ± 0.20" in page.text
    assert "-0.00" not in page.text
    assert "bias" not in figures
    mass = next(trace for trace in figures["mass, kg"]["data"] if trace.get("name") == "estimate")
    assert set(mass["y"]) == {41.0, None}


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    odd = '</script><a href="x">%{y} {{ 7 * 7 }} 車'
    run = record(odd)
    run.mark(52, odd)
    path = tmp_path / "report.html"
    write_report(path, odd, [run, record("other")], [Finding("code", "info", odd)], odd)
    page, figures = parts(path)
    assert page.h1.text == odd
    assert not page(href=True) + page(src=True)
    chart = figures["Tracking error, cm"]
    for label in (chart["data"][0]["name"], chart["layout"]["shapes"][0]["label"]["text"]):
        assert (html.unescape(label), re.findall("<|%{", label)) == (odd, [])
    for fact in ("3.54 cm", "41.00 ± 0.98 kg", "at least 0.3", "other"):
        assert fact in page.text


def test_stops_and_late_ticks_are_reported_with_their_times():
    def status(second):
        mode = "stopped" if second >= 7 else "active"
        late = 50 * min(max(second - 2, 0), 3)
        reason = f"the pose is {second}.5 s old"
        return SimpleNamespace(mode=mode, reason=reason, ticks=100 * second, late_ticks=late)

    run = record()
    run.add_statuses([(50 + second, status(second)) for second in range(10)])
    assert run.causes == {"late ticks": [[2, 5]], "stopped: the pose is 7.5 s old": [[7, 9]]}


def test_a_long_series_is_thinned_without_losing_a_peak_or_a_gap():
    y = np.zeros(360_000)
    y[123_457], y[200_001], y[300_000:301_000] = 7, -3, math.nan
    (trace,) = figure(Chart("", "", [Series("", np.arange(len(y)), y)]))["data"]
    assert len(trace["y"]) <= MOST_POINTS
    assert set(trace["y"]) == {0, 7, -3, None}


def test_a_run_that_never_started_still_gets_a_report(tmp_path):
    write_report(tmp_path / "report.html", "Nothing", [Recording("empty")])
    assert "0.0 s" in (tmp_path / "report.html").read_text(encoding="utf-8")
