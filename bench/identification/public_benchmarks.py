"""Free-run error on public benchmarks of nonlinear system identification, on default settings.

The data are from nonlinearbenchmark.org, with its splits. Put SNLS80mV.csv (Silverbox),
dataBenchmark.csv (cascaded tanks), DATA_EMPS.mat and DATA_EMPS_PULSES.mat in one folder,
and as tclab.txt the log of the energy balance in github.com/APMonitor/arduino.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from ferro_learn_ros import engine

WARMUP = 50


def log_of(u, y, dt):
    return {"time": dt * np.arange(len(u)), "u": u, "y": y}


def silverbox(folder):
    """In mV."""
    u, y = np.genfromtxt(folder / "SNLS80mV.csv", delimiter=",", skip_header=1)[:, :2].T
    cut = 40650 + (127400 - 40650) * 3 // 4
    train, *tests = (
        log_of(u[a:b], y[a:b], 1 / 610.35) for a, b in ((40650, cut), (cut, 127400), (100, 40575))
    )
    return train, tests, 1e3


def tanks(folder):
    """In V."""
    rows = np.genfromtxt(folder / "dataBenchmark.csv", delimiter=",", skip_header=1)
    return log_of(rows[:, 0], rows[:, 2], 4.0), [log_of(rows[:, 1], rows[:, 3], 4.0)], 1.0


def emps(folder):
    """In mm."""
    files = (loadmat(folder / name) for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat"))
    train, test = (log_of(each["vir"].ravel(), each["qm"].ravel(), 1e-3) for each in files)
    return train, [test], 1e3


def tclab(folder):
    """In K. It has no test log."""
    time, u, _, y = np.loadtxt(folder / "tclab.txt", delimiter=",", skiprows=1)[:, :4].T
    return {"time": time, "u": u, "y": y}, [], 1.0


def bounds(**each):
    return {name: {"bounds": pair} for name, pair in each.items()}


SECOND_ORDER = {"states": ["y", "v"], "inputs": ["u"], "equations": {"y": "v"}}
DUFFING = SECOND_ORDER | {
    "parameters": bounds(g=[0, 4e5], k=[0, 4e5], c=[0, 100], k3=[0, 2e6], d=[-3e3, 3e3]),
    "equations": {"y": "v", "v": "g*u - k*y - c*v - k3*y**3 + d"},
}
TANKS = {
    "states": ["y", "upper"],
    "inputs": ["u"],
    "parameters": bounds(a=[0, 0.2], b=[0, 0.2], c=[0, 0.2]),
    "equations": {"upper": "c*u - a*sqrt(abs(upper))", "y": "a*sqrt(abs(upper)) - b*sqrt(abs(y))"},
}
LAG = {
    "states": ["y"],
    "inputs": ["u"],
    "parameters": bounds(gain=[0, 3], lag=[10, 1000], ambient=[0, 40]),
    "equations": {"y": "(gain*u + ambient - y) / lag"},
}
FRICTION = SECOND_ORDER | {
    "parameters": bounds(g=[0.1, 1], c=[0, 5], dry=[0, 1], d=[-0.2, 0.2]),
    "equations": {"y": "v", "v": "g*u - c*v - dry*tanh(v/1e-3) - d"},
}


def hidden(count):
    return {"states": ["y", *(f"h{i + 1}" for i in range(count))], "inputs": ["u"]}


CASES = {
    "silverbox_duffing": (silverbox, DUFFING, None),
    "silverbox_velocity": (silverbox, SECOND_ORDER, "neural_ode"),
    "silverbox_hidden_1": (silverbox, hidden(1), "neural_ode"),
    "silverbox_hidden_3": (silverbox, hidden(3), "neural_ode"),
    "silverbox_sindy": (silverbox, SECOND_ORDER, "sindy"),
    "tanks_equations": (tanks, TANKS, None),
    "tanks_residual": (tanks, TANKS, "neural_ode"),
    "tanks_velocity": (tanks, SECOND_ORDER, "neural_ode"),
    "tanks_hidden_1": (tanks, hidden(1), "neural_ode"),
    "tanks_hidden_2": (tanks, hidden(2), "neural_ode"),
    "tclab_equations": (tclab, LAG, None),
    "emps_equations": (emps, FRICTION, None),
    "emps_velocity": (emps, SECOND_ORDER, "neural_ode"),
    "emps_hidden_1": (emps, hidden(1), "neural_ode"),
}


def measure(name, folder, seed):
    read, system, learner = CASES[name]
    train, tests, unit = read(folder)
    started = time.process_time()
    result = engine.fit(system, train, learner=learner, seed=seed)
    seconds, errors = time.process_time() - started, []
    for log in (train, *tests) if result.bundle else ():
        missed = result.bundle.predict(log, warmup=WARMUP)["y"] - log["y"]
        errors.append(f"{unit * np.sqrt(np.mean(missed[WARMUP:] ** 2)):.3g}")
    codes = " ".join(each.code for each in result.findings if each.severity != "info")
    print(f"{name}: training and test errors {', '.join(errors)}; {seconds:.1f} s; {codes}")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=100)
    args = parser.parse_args()
    for name in args.cases:
        measure(name, args.folder, args.seed)


if __name__ == "__main__":
    main()
