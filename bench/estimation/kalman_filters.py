"""The online estimator against a tuned EKF, ESKF and UKF, with the same model and parameters.

`--tune` searches each filter's process noise (one value for each state and parameter), its trust in
the sensors and its prior, for the least state error against the truth, on logs of its own.
The estimator is not tuned, and is not told the noise.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

import numpy as np

from bench.baselines.kalman import FILTERS
from bench.baselines.kalman.cases import CASES, Case, Trial
from ferro_learn_ros.calibrate.machine.online_estimator import OnlineEstimator
from ferro_learn_ros.calibrate.machine.sensor_noise import Signals
from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.workflows.system.replay import follow

TUNINGS = Path(__file__).with_name("kalman_filters_tunings.json")
BANDS = {"state": "states", "values": "values"}
CANDIDATES, ROUNDS, TUNING_LOGS = 24, 5, 3


def filtered(baseline, case: Case, trial: Trial, tunings: Array) -> Array:
    """Run a filter. A tuning is logarithms: the process noises, then two factors."""
    machine, factors = case.machine, 10.0**tunings
    sizes = np.append(trial.states.std(axis=0), [each.std for each in machine.system.parameters])
    mean = np.append(np.zeros(trial.states.shape[1]), machine.system.values())
    mean[: len(case.noise)] = trial.run.measured[0]
    process, noise = (factors[:, :-2] * sizes) ** 2, factors[:, -2:-1] * case.noise
    std = np.tile(sizes, (len(tunings), 1))
    std[:, trial.states.shape[1] :] *= factors[:, -1:]
    with np.errstate(all="ignore"):
        return baseline.run(trial.run, mean, std, process, noise)


def state_error(
    trial: Trial, states: Array, rows: Array, start: float, end: float = np.inf
) -> Array:
    """Return the RMS error over a span, as a share of each state's standard deviation."""
    errors = (np.moveaxis(states, 0, -2) - trial.states[rows]) / trial.states.std(axis=0)
    within = (start <= trial.run.time[rows]) & (trial.run.time[rows] < end)
    return np.sqrt(np.mean(errors[..., within, :] ** 2, axis=(-2, -1)))


def tune(kind, case: Case) -> list[float]:
    """Search by the cross-entropy method."""
    trials = [case.trial(case, number, True) for number in range(TUNING_LOGS)]
    baseline, rng = kind(case.machine, CANDIDATES), np.random.default_rng(0)
    n, k = baseline.n, baseline.size - baseline.n
    best = centre = np.array([-2.0] * n + [-1.3] * k + [0, 0])
    spread = np.array([1.2] * (n + k) + [0.1, 0.3])
    for _ in range(ROUNDS):
        tunings = centre + spread * rng.normal(size=(CANDIDATES, len(centre)))
        tunings[:2], costs = (best, centre), 0
        for trial in trials:
            states, rows = filtered(baseline, case, trial, tunings)[..., :n], slice(None)
            with np.errstate(all="ignore"):
                costs += state_error(trial, states, rows, case.start) ** 2
        elite = tunings[np.argsort(costs)[: CANDIDATES // 5]]
        best, centre, spread = (
            elite[0],
            elite.mean(axis=0),
            0.35 * spread + 0.75 * elite.std(axis=0),
        )
    return best.round(2).tolist()


def scores(case: Case, trial: Trial, states: Array, values: Array, rows: Array) -> list[float]:
    """Return the state error after the start, in its first second and before; and the values'."""
    spans = ((case.start, np.inf), (case.start, case.start + 1), (case.start / 2, case.start))
    late = trial.run.time[rows] > trial.run.time[-1] - 1
    wrong = np.sqrt(np.mean((values / trial.values[rows] - 1)[late] ** 2))
    return [*(state_error(trial, states, rows, *each) for each in spans), wrong]


def coverage(track, key: str, truth: Array) -> float:
    """Return the share of the time, after the first second, for which the 95% bands hold."""
    errors = np.abs(track.columns[key] - truth[track.samples])
    return np.mean((errors < 1.96 * track.columns[f"{key}_std"])[track.time > 1])


def compare(case: Case, tunings: dict, numbers: range, tuning: bool = False) -> None:
    machine, found, seconds, held = case.machine, {}, {}, []
    for trial in (case.trial(case, number, tuning) for number in numbers):
        signals = Signals.of(machine, [trial.run])
        track = follow(OnlineEstimator(machine, signals), [trial.run], signals.period)
        held.append([coverage(track, key, getattr(trial, of)) for key, of in BANDS.items()])
        rows, n = track.samples, trial.states.shape[1]
        results = {"ours": (track.columns["state"], track.columns["values"], track.seconds)}
        for name, kind in FILTERS.items():
            baseline, began = kind(machine, 1), time.thread_time()
            means = filtered(baseline, case, trial, np.array([tunings[name]]))[rows, 0]
            results[name] = means[:, :n], means[:, n:], [(time.thread_time() - began) / len(rows)]
        for name, (states, values, spent) in results.items():
            found.setdefault(name, []).append(scores(case, trial, states, values, rows))
            seconds.setdefault(name, []).extend(spent)
    best = min(
        FILTERS, key=lambda name: np.nan_to_num(np.square(found[name])[:, 0].sum(), nan=np.inf)
    )
    wins = sum(ours[0] < theirs[0] for ours, theirs in zip(found["ours"], found[best], strict=True))
    for name, each in found.items():
        errors, spent = (
            100 * np.sqrt(np.mean(np.square(each), axis=0)),
            1000 * np.array(seconds[name]),
        )
        print(f"  {name:5}", *(f"{value:9.3f}" for value in (*errors, spent.mean())), end="")
        tail = f"  p99 {np.quantile(spent, 0.99):.1f}, worst {spent.max():.1f}"
        print(f"{tail}; beats {best} on {wins} of {len(each)}" if name == "ours" else "")
    print("  Our bands hold {:.0%} of states and {:.0%} of values".format(*np.mean(held, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("only", nargs="?", default="", help="a part of a case's name")
    options = parser.parse_args()
    tunings = json.loads(TUNINGS.read_text()) if TUNINGS.exists() else {}
    print("State error, %: after, first second, before. Parameter error, %. Mean ms a tick.")
    for name, case in CASES.items():
        if options.only in name:
            print(name, flush=True)
            if options.tune:
                tunings[name] = {key: tune(kind, case) for key, kind in FILTERS.items()}
                lines = (f" {json.dumps(key)}: {json.dumps(each)}" for key, each in tunings.items())
                TUNINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            else:
                compare(case, tunings[name], range(min(options.logs, case.most)))


if __name__ == "__main__":
    main()
