"""The contact layer: fits of known systems, learned networks, and speed beside MuJoCo."""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable

import casadi as ca
import numpy as np
from mujoco import MjData, rollout

from bench.identification import contact_mujoco
from bench.identification.cube_tosses import DT, HALF_WIDTH, INERTIA, MASS, SUBSTEPS, mujoco_cube
from bench.trials import print_table
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.contact.fit import fit_contact
from ferro_learn_ros.learn.learner import find_learner
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.codegen import compile_function
from ferro_learn_ros.model.contact.machine import ContactWarning
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.model.learned import attach
from ferro_learn_ros.templates.machines import machine_of, template

PERIOD, STEPS = 0.01, 70
FINE = 0.001  # s, the step that makes the data; the fit takes ten times that


def runs_of(states: np.ndarray, noise: float, seed: int) -> list[Run]:
    noisy = states + np.random.default_rng(seed).normal(0, noise, states.shape)
    return [Run("", PERIOD * np.arange(len(each)), each[:, :0], each) for each in noisy]


def finely(machine, starts: np.ndarray, truth: dict[str, float]) -> np.ndarray:
    values, nothing = machine.system.values(truth), np.zeros((STEPS, 0))
    return np.array([machine.rollout(x, nothing, PERIOD, values, FINE) for x in starts])


def systems() -> None:
    """Fit the three reference systems, from the starts of their examples."""
    rows = []
    for name in contact_mujoco.BODIES:
        example = template(name).example(100)
        machine, truth = machine_of(system_file_from(example.file)), dict(example.truth)
        starts = np.array([example.log[each][:: STEPS + 1] for each in machine.file.states]).T
        own = finely(machine, starts, truth)
        other = contact_mujoco.simulate(name, truth, own[:, 1], STEPS, PERIOD)
        cases = [("Ours", own, 0.0, 1), ("Ours", own, 0.05, 3)]
        cases += [("MuJoCo", other, 0.0, 1), ("MuJoCo", other, 0.05, 1)]
        for source, states, noise, draws in cases:
            started, logs = time.process_time(), (runs_of(states, noise, s) for s in range(draws))
            fits = [fit_contact(machine, runs, Job()).parameters for runs in logs]
            worst = [
                max((f[k] for f in fits), key=lambda e, k=k: abs(e.value - truth[k])) for k in truth
            ]
            shown = ", ".join(f"{each.value:.4f} ± {each.std:.4f}" for each in worst)
            seconds = f"{(time.process_time() - started) / draws:.0f}"
            rows.append((name, ", ".join(map(str, truth.values())), source, noise, shown, seconds))
    header = ("System", "Truth", "Data", "Noise", "Fitted, the worst draw", "CPU s")
    print_table("Friction and restitution, or for the rope only restitution:", header, rows)


def networks() -> None:
    """Train on 40 falls of a double pendulum, and roll out 30 others from their first state."""
    states, truth = ["q1", "q2", "vq1", "vq2"], {"friction": 0.5, "restitution": 0.0}
    touching = machine_of(system_file_from({"template": "chain_pendulum", "options": {"links": 2}}))
    plain = {"states": states, "equations": {"q1": "vq1", "q2": "vq2"}, "angles": states[:2]}
    smooth, rng = machine_of(system_file_from(plain)), np.random.default_rng(100)
    angles = rng.choice([-1, 1], (70, 1)) * rng.uniform(0.7, 1.6, (70, 2))
    paths = finely(touching, np.hstack([angles, rng.normal(0, 1, (70, 2))]), truth)
    runs, held, rows = runs_of(paths[:40], 0.001, 100), paths[40:], []
    for machine, learner in ((touching, "lagrangian"), (smooth, "lagrangian"), (smooth, "mlp")):
        started = time.process_time()
        if machine is touching:
            outcome = fit_contact(machine, runs, Job(), learner)
        else:
            train = find_learner(learner, "system").fit_system
            outcome = train(machine, runs, Job())
        seconds = round(time.process_time() - started)
        model = attach(machine, outcome.parts["dynamics"])
        values = np.array([each.value for each in outcome.parameters.values()])
        nothing, longest = np.zeros((STEPS, 0)), outcome.longest_step
        rolled = np.array([model.rollout(x, nothing, PERIOD, values, longest) for x in held[:, 0]])
        each = np.sqrt(np.mean((rolled - held)[..., :2] ** 2, axis=(1, 2)))
        errors = (f"{size(each):.4f}" for size in (np.mean, np.median))
        found = ", ".join(f"{each:.3f}" for each in values)
        rows.append(
            (learner, "With" if machine is touching else "Without", *errors, found, seconds)
        )
    header = (
        "Learner",
        "Contact layer",
        "Mean, rad",
        "Median, rad",
        "Friction, restitution",
        "CPU s",
    )
    print_table("The RMS angle error of a rollout:", header, rows)


def speed() -> None:
    """Time 50 tosses of 100 steps, and the gradient of a cost on where each ends."""
    constants = {"half_width": HALF_WIDTH, "mass": MASS, "inertia": INERTIA}
    machine = machine_of(system_file_from({"template": "box_on_plane", "constants": constants}))
    rng, count, steps = np.random.default_rng(100), 50, 100
    turns = rng.normal(size=(count, 4))
    speeds = rng.normal([1, 1, 0, 0, 0, 0], [0.2, 0.2, 0.2, 3, 3, 3], (count, 6))
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    starts = np.hstack([np.tile([0, 0, 0.13], (count, 1)), turns, speeds])
    unknowns = ca.MX.sym("unknowns", 16)

    def cost(step: ca.Function) -> ca.MX:
        path, _ = step.mapaccum(steps, {"base": -1})(unknowns[:13], ca.MX(0, 1), unknowns[13:], DT)
        return ca.sumsqr(path[:3, -1])

    def timed(call: Callable[[], object]) -> float:
        def once() -> float:
            started = time.process_time()
            call()
            return time.process_time() - started

        return count / min(once() for _ in range(5))

    def ours(result: ca.MX) -> float:
        compiled = compile_function(ca.Function("bench", [unknowns], [ca.densify(result)]))
        kernel, rows = Kernel(compiled.map(count)), np.hstack([starts, [[0.18, 0.28, 0]] * count])
        return timed(lambda: kernel(rows))

    rollouts = ours(cost(machine.step))
    gradients = ours(ca.gradient(cost(machine.differentiable_step), unknowns))
    rows = [("Ours", f"{1e3 * DT:.2f}", round(rollouts * steps), round(gradients), "")]
    for parts in (1, SUBSTEPS):
        model = mujoco_cube(DT / parts)
        model.geom_friction[:, 0] = 0.18
        data, first = MjData(model), np.hstack([np.zeros((count, 1)), starts])
        rate = timed(
            lambda m=model, d=data, x=first, n=parts * steps: rollout.rollout(m, d, x, nstep=n)
        )
        # Differences in 12 directions of the state and 3 parameters: one-sided, and central.
        both = f"{rate / 16:.0f}", f"{rate / 30:.0f}"
        rows.append(("MuJoCo", f"{1e3 * DT / parts:.2f}", round(rate * steps * parts), *both))
    header = ("Engine", "Step, ms", "Steps a second", "Gradients a second", "Central differences")
    print_table("On one core:", header, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ContactWarning)  # The examples' starts are noisy.
    parts = {each.__name__: each for each in (systems, networks, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
