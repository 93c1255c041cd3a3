"""A recording's scores against closed forms, and the report made from it."""

import json
import math
import re

import numpy as np
import pytest

from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.core.messages import Estimate, PredictionError
from ferro_learn_ros.report.recording import MAX_FRAMES, Frame, Recording
from ferro_learn_ros.report.run_page import write_report
from ferro_learn_ros.report.run_plots import overview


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
    run = record(ticks=10 * MAX_FRAMES)
    summary = run.summary()
    assert MAX_FRAMES / 2 <= len(run.frames) <= MAX_FRAMES
    assert np.ptp(np.diff([frame.time for frame in run.frames[:-1]])) < 1e-9
    assert run.frames[-1].time - 50 == summary["duration"] == pytest.approx(MAX_FRAMES / 10 - 0.01)
    assert summary["tracking_rms"] == pytest.approx(0.05 / math.sqrt(2))
    assert summary["prediction_error"]["position"] == pytest.approx(0.5 / math.sqrt(2))
    assert summary["tick_ms"] == {"median": 0.5, "p99": 0.99, "max": 1.0}
    assert summary["regimes"][1] == pytest.approx({"start": 0.07, "end": 0.08, "regime": "slip"})
    assert json.loads(json.dumps(summary, allow_nan=False))["parameters"]["friction"]["std"] is None


def test_an_unidentified_value_is_never_drawn():
    axes = next(a for a in overview([record()]).axes if a.get_title("left") == "Mass, kg")
    times, values = axes.lines[0].get_data()
    assert times[np.isfinite(values)].min() == pytest.approx(5.0)


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    odd = "<script>$\\frac{$ {{ 7 * 7 }} 車"
    run = record(odd)
    run.mark(52, odd)
    path = tmp_path / "report.html"
    write_report(path, odd, [run, record("other")], [Finding("code", "info", odd)], odd)
    page = path.read_text(encoding="utf-8")
    assert "<script" not in page
    assert "{{ 7 * 7 }} 車" in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    for fact in ("3.54 cm", "41.00 ± 0.98 kg", "at least 0.3", "other"):
        assert fact in page


def test_a_run_that_never_started_still_gets_a_report(tmp_path):
    write_report(tmp_path / "report.html", "Nothing", [Recording("empty")])
    assert "0.0 s" in (tmp_path / "report.html").read_text(encoding="utf-8")
