"""How soon slip and contact are seen, and how often they are seen when there is none."""

from __future__ import annotations

import argparse
import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.ndimage import binary_dilation, find_objects, label

from bench.trials import (
    SLIP_DEFINITION,
    Trial,
    median_and_worst,
    options,
    print_table,
    run_trials,
    tally,
    truly_slipping,
)
from ferro_learn_ros.core.messages import Trajectory
from ferro_learn_ros.sim import Course, Friction, Hold, Lift, Patch, Push, Robot, Scene, Wall
from ferro_learn_ros.sim.courses import EASY, ICE, ROUGH, eight, stop_and_go
from ferro_learn_ros.sim.mjcf import GRAVITY

DEADLINE = 0.05  # s, the target
PATIENCE = 1.0  # s after the onset, beyond which an event counts as missed
NEAR = 0.25  # s; an alarm this close to true slip is not a false one
HARD = 1.5 * ICE * GRAVITY  # m/s²; dry ground gives it, and ice does not
MIDWAY = 2.5  # s; an easy dash is then speeding up, at about half its top speed
ALARMS = ("slip", "contact", "stuck", "airborne")


def dash(robot: Robot, peak: float, **scene: object) -> Course:
    return Course(stop_and_go(robot, peak, dashes=1), Scene(**scene))


def push(robot: Robot, forward: float, left: float) -> Course:
    """Push for 0.2 s, with a force given in units of the robot's weight."""
    weight = robot.mass * GRAVITY
    return dash(robot, EASY, events=(Push(MIDWAY, 0.2, (forward * weight, left * weight)),))


def ice_under_left_wheels(robot: Robot) -> Course:
    radius = 100.0  # m; its edge is then a line along the robot's middle
    return dash(robot, HARD, patches=(Patch(0.0, radius, radius),))


# Each case's regime, and its course.
EVENTS: dict[str, tuple[str, Callable[[Robot], Course]]] = {
    "spin_on_ice": ("slip", lambda r: dash(r, HARD, friction=ICE)),
    "ice_mid_dash": ("slip", lambda r: dash(r, HARD, events=(Friction(1.4, ICE),))),
    "ice_on_one_side": ("slip", ice_under_left_wheels),
    "ice_in_a_turn": (
        "slip",
        lambda r: Course(eight(r, 1.15 * ICE * GRAVITY, 0.5), Scene(events=(Friction(3.0, ICE),))),
    ),
    "push_back": ("contact", lambda r: push(r, -0.4, 0.0)),
    "push_sideways": ("contact", lambda r: push(r, 0.0, 1.2)),  # tyres absorb less than 0.8
    "wall": ("contact", lambda r: dash(r, EASY, walls=(Wall(1.2 * r.scale),))),
    "kerb": (
        "contact",
        lambda r: dash(r, EASY, walls=(Wall(1.2 * r.scale, height=r.wheel_radius / 4),)),
    ),
    "held": ("stuck", lambda r: dash(r, EASY, events=(Hold(MIDWAY - 1, 3.0),))),
    "lifted": ("airborne", lambda r: dash(r, EASY, events=(Lift(MIDWAY - 1, 3.0),))),
}

GRIPPING: dict[str, Callable[[Robot], tuple[Trajectory, float]]] = {
    "eights": lambda r: (eight(r, laps=3), 0.0),
    "brisk_eights": lambda r: (eight(r, 2 * EASY, laps=4), 0.0),
    "dashes": lambda r: (stop_and_go(r, 2.5 * EASY, dashes=10), 0.0),
    "rough_eights": lambda r: (eight(r, laps=3), ROUGH),
    "rough_dashes": lambda r: (stop_and_go(r, dashes=6), ROUGH),
}


def latency(trial: Trial) -> float | None:
    """Return the seconds from the true onset to the alarm: None without an onset, inf if missed."""
    regime, make_course = EVENTS[trial.case]
    run = trial.run(make_course(trial.robot))
    time = run.true("time")
    if regime == "slip":
        happening = truly_slipping(trial.robot, run)
    elif regime == "airborne":
        happening = ~run.true("load").any(axis=1)
    else:
        happening = run.true("contact")
    if not happening.any():
        return None
    since = time - time[happening.argmax()]
    raised = np.array([decision.regime == regime for decision in run.decisions])
    return since[raised & (since >= -NEAR) & (since <= PATIENCE)].min(initial=math.inf)


def alarms(trial: Trial) -> Counter[str]:
    """Count the seconds driven, the episodes of true slip, and the false alarms by regime."""
    path, roughness = GRIPPING[trial.case](trial.robot)
    run = trial.run(Course(path, Scene(roughness=roughness)))
    time, slipping = run.true("time"), truly_slipping(trial.robot, run)
    excused = binary_dilation(slipping, iterations=round(NEAR / (time[1] - time[0])))
    counts = Counter(seconds=time[-1], true_slips=label(excused)[1])
    for regime in ALARMS:
        episodes, _ = label([decision.regime == regime for decision in run.decisions])
        for episode in find_objects(episodes):
            counts["at_true_slip" if regime == "slip" and excused[episode].any() else regime] += 1
    return counts


def report_latency(args: argparse.Namespace, **fields: bool) -> None:
    rows = []
    for (robot, case), results in run_trials(latency, args, EVENTS, **fields).items():
        delays = [delay for delay in results if delay is not None]
        seen = [delay for delay in delays if math.isfinite(delay)]
        in_time = tally(round(delay, 6) <= DEADLINE for delay in delays)
        happened = tally(delay is not None for delay in results)
        cells = happened, tally(map(math.isfinite, delays)), in_time
        rows.append([robot, case, EVENTS[case][0], *cells, median_and_worst(seen, 1000, 0)])
    print_table(
        f"Detection, from the first tick at which the simulator shows the event. {SLIP_DEFINITION} "
        "A negative latency means that slip was seen before it grew that large.",
        ["Robot", "Case", "Regime", "Happened", "Seen", "Within 50 ms", "ms, median / worst"],
        rows,
    )


def report_alarms(args: argparse.Namespace, **fields: bool) -> None:
    totals: dict[tuple[str, str], Counter[str]] = {}
    for (robot, case), results in run_trials(alarms, args, GRIPPING, **fields).items():
        totals[robot, case] = sum(results, Counter())
    for robot in dict.fromkeys(robot for robot, _ in totals):
        totals[robot, "**all**"] = sum((n for k, n in totals.items() if k[0] == robot), Counter())
    columns = (*ALARMS, "true_slips", "at_true_slip")
    print_table(
        f"False alarms on a floor that grips. A slip alarm within {NEAR} s of true slip, as when a "
        "bump unloads a wheel, is counted apart.",
        ["Robot", "Case", "Minutes", *ALARMS, "True slips", "Alarms at them"],
        [[*k, f"{n['seconds'] / 60:.1f}", *(n[c] for c in columns)] for k, n in totals.items()],
    )


def main() -> None:
    parser = options(__doc__, [*EVENTS, *GRIPPING], seeds=4)  # over 10 minutes of grip a robot
    parser.add_argument("--no-pose", action="store_true")
    parser.add_argument("--shadow", action="store_true", help="let the classic controller drive")
    args = parser.parse_args()
    for report in (report_latency, report_alarms):
        report(args, pose=not args.no_pose, shadow=args.shadow)


if __name__ == "__main__":
    main()
