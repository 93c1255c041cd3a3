"""The size of an hour's report, and how long a browser takes to draw it.

python -m bench.real_logs.report_size FOLDER

The frames are made up, at their worst: every signal is noisy, and the regime changes each second.
"""

import math
import sys
from pathlib import Path

import numpy as np

from ferro_learn_ros.core.messages import Estimate, PredictionError
from ferro_learn_ros.report.recording import Frame, Recording
from ferro_learn_ros.report.run_page import write_report

RATE, PARAMETERS = 10, 20


def hour():
    run, rng = Recording("an hour"), np.random.default_rng(0)
    for tick in range(3600 * RATE):
        time, noise = tick / RATE, rng.normal(0, 0.01, 3 + PARAMETERS).tolist()
        speeds = (0.5 + 0.4 * math.sin(time / 5), math.sin(time / 3))
        frame = Frame(
            time,
            (9 * math.sin(time / 20), 5 * math.sin(time / 31), time),
            "slip" if tick % (2 * RATE) < 2 else "grip",
            {f"p{i}": Estimate(1 + each, 0.02, "m", True) for i, each in enumerate(noise[3:])},
            prediction_error=PredictionError(time, abs(noise[2]), 0.01),
            velocity=(speeds[0] + noise[0], speeds[1] + noise[1]),
            causes=("late ticks",) * (tick % 600 < 20),
        )
        run.add(frame)
        run.commands.append((time, *speeds))
    return run


def main():
    path = Path(sys.argv[1], "hour.html").absolute()
    write_report(path, "An hour", [hour()])
    print(f"{path.stat().st_size / 1e6:.1f} MB")
    print(f"Open {path.as_uri()}. Then <body data-drawn> holds the ms that all plots took.")


if __name__ == "__main__":
    main()
