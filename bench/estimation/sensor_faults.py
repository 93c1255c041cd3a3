"""A sensor fails while the robot drives an eight: how soon it is seen, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bench.trials import Trial, median_and_worst, options, print_table, run_trials, tally
from ferro_learn_ros.core.messages import Message
from ferro_learn_ros.runtime import Decision, Imu, Joints, Loop
from ferro_learn_ros.sim import COURSES

START, END, DURATION = 4.0, 9.0, 12.0  # s
SPIKE_PERIOD = 0.2  # s
GYRO_DRIFT, ENCODER_DRIFT = 0.1, 0.15  # rad/s, and share of the speed, each second


def _spiking(time: float) -> bool:
    return round(100 * time) % round(100 * SPIKE_PERIOD) == 0


def _first_wheel(message: Joints, **values: float) -> Joints:
    return replace(message, **{k: [v, *getattr(message, k)[1:]] for k, v in values.items()})


def _without_first_wheel(m: Joints, _: Joints) -> Joints:
    return Joints(m.time, m.names[1:], m.position[1:], m.velocity[1:], m.effort[1:])


# The kind of message, the fault that should be named, and (message, last sound one) -> message.
CASES: dict[str, tuple[type, str | None, Callable]] = {
    "healthy": (Imu, None, lambda m, _: m),
    "imu_silent": (Imu, "silent", lambda *_: None),
    "imu_frozen": (Imu, "frozen", lambda m, last: replace(last, time=m.time)),
    "imu_spiking": (
        Imu,
        "spiking",
        lambda m, _: replace(m, gyro=m.gyro + 5 * _spiking(m.time)),
    ),
    "imu_drifting": (
        Imu,
        "drifting",
        lambda m, _: replace(m, gyro=m.gyro + np.array([0, 0, GYRO_DRIFT * (m.time - START)])),
    ),
    "encoder_silent": (Joints, "silent", _without_first_wheel),
    "encoder_frozen": (
        Joints,
        "frozen",
        lambda m, last: _first_wheel(m, position=last.position[0], velocity=last.velocity[0]),
    ),
    "encoder_unplugged": (
        Joints,
        "frozen",
        lambda m, last: _first_wheel(m, position=last.position[0], velocity=0.0),
    ),
    "encoder_spiking": (
        Joints,
        "spiking",
        lambda m, _: _first_wheel(m, velocity=m.velocity[0] + 30 * _spiking(m.time)),
    ),
    "encoder_drifting": (
        Joints,
        "drifting",
        lambda m, _: _first_wheel(
            m, velocity=m.velocity[0] * (1 - ENCODER_DRIFT * (m.time - START))
        ),
    ),
}


@dataclass
class Damaged:
    """A loop behind a sensor that fails from START to END."""

    loop: Loop
    case: str
    last: Message | None = field(default=None, init=False)

    def observe(self, message: Message) -> None:
        kind, _, damage = CASES[self.case]
        if isinstance(message, kind) and message.time < START:
            self.last = message
        elif isinstance(message, kind) and message.time < END:
            message = damage(message, self.last)
        if message is not None:
            self.loop.observe(message)

    def tick(self, now: float) -> Decision:
        return self.loop.tick(now)


def measure(trial: Trial) -> tuple[float, bool, bool, float]:
    """Return the delay, whether others were blamed, whether it recovered, and the worst error."""
    kind, fault, _ = CASES[trial.case]
    loop = Loop(trial.settings())
    loop.arm()
    course = COURSES["eight"](trial.robot)
    run = trial.drive(Damaged(loop, trial.case), course, duration=DURATION)
    culprit = ("imu" if kind is Imu else loop.settings.robot.wheel_names[0], fault)
    seen = [each.time - START for each in run.decisions if culprit in each.faults.items()]
    blamed = any(item != culprit for each in run.decisions for item in each.faults.items())
    recovered = run.decisions[-1].mode == "active"
    return min(seen, default=math.inf), blamed, recovered, float(run.errors.max())


def main() -> None:
    parser = options(__doc__, CASES, seeds=2)
    parser.add_argument("--no-pose", action="store_true")
    args = parser.parse_args()
    rows = []
    for key, results in run_trials(measure, args, CASES, pose=not args.no_pose).items():
        delays, blamed, recovered, errors = zip(*results, strict=True)
        seen = [delay for delay in delays if math.isfinite(delay)]
        timing = tally(map(math.isfinite, delays)), median_and_worst(seen, 1000, 0)
        rows.append([*key, *timing, tally(blamed), tally(recovered), median_and_worst(errors, 100)])
    print_table(
        f"One sensor fails from {START:g} s to {END:g} s. Pairs are median / worst.",
        ["Robot", "Case", "Seen", "ms", "Wrong blame", "Active again", "Largest error, cm"],
        rows,
    )


if __name__ == "__main__":
    main()
