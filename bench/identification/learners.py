"""The learners for system files, on real and simulated machines.

    python -m bench.identification.learners [PART...] [--learners NAME...] [--seed N]

The real logs are found through FERRO_LEARN_DATA. Every learner runs with its defaults.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import casadi as ca
import mujoco
import numpy as np
from scipy.integrate import solve_ivp

from bench.cache import DATA
from bench.trials import print_table
from ferro_learn_ros.control.ilqr import Problem, build_iteration
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.machine import MachineBundle, MachineManifest
from ferro_learn_ros.workflows.system.evaluate import evaluate_system
from ferro_learn_ros.workflows.system.fit import fit_system

LEARNERS = ["mlp", "neural_ode", "local_linear", "sindy", "lagrangian", "hamiltonian"]
MECHANICAL = ["lagrangian", "hamiltonian"]

# Kaheman et al.'s values, with absolute angles from upright.
PUBLISHED = {
    "constants": {
        "m1": 0.09384,
        "m2": 0.1376,
        "a1": 0.10857,
        "a2": 0.11678,
        "L1": 0.17272,
        "I1": 4.375e-4,
        "I2": 1.269e-3,
        "k1": 2.371e-4,
        "k2": 1e-5,
        "g": 9.8086,
    },
    "definitions": {
        "A": "m1*a1**2 + m2*L1**2 + I1",
        "B": "m2*L1*a2*cos(theta1 - theta2)",
        "C": "m2*a2**2 + I2",
        "S": "m2*L1*a2*sin(theta1 - theta2)",
        "rub": "k2*(theta2_dot - theta1_dot)",
        "f1": "(m1*a1 + m2*L1)*g*sin(theta1) - S*theta2_dot**2 - k1*theta1_dot + rub",
        "f2": "m2*a2*g*sin(theta2) + S*theta1_dot**2 - rub",
    },
    "equations": {
        "theta1": "theta1_dot",
        "theta2": "theta2_dot",
        "theta1_dot": "(C*f1 - B*f2) / (A*C - B**2)",
        "theta2_dot": "(A*f2 - B*f1) / (A*C - B**2)",
    },
}


def joints(names, inputs=(), **more):
    """Return the system file of a machine whose joints turn."""
    speeds = {name: f"{name}_dot" for name in names}
    states = [*names, *speeds.values()]
    return {"states": states, "inputs": inputs, "equations": speeds, "angles": names, **more}


class Bench:
    """Writes logs, and fits them as the command line does."""

    def __init__(self, folder, learners, seed):
        self.folder, self.learners, self.seed = folder, learners, seed
        self.rng = np.random.default_rng(seed)

    def among(self, names):
        return [name for name in names if name in self.learners]

    def write(self, file, dt, states, inputs=None, noise=0.0):
        """Return a new log. The noise is a share of each state's spread."""
        noisy = states + noise * states.std(axis=0) * self.rng.normal(size=states.shape)
        rows = np.column_stack(
            [
                dt * np.arange(len(states)),
                noisy,
                *np.atleast_2d(inputs).T[: len(file.get("inputs", ()))],
            ]
        )
        path = self.folder / f"{len(list(self.folder.iterdir()))}.csv"
        names = ",".join(["time", *file["states"], *file.get("inputs", ())])
        np.savetxt(path, rows, delimiter=",", header=names, comments="")
        return path

    def fit(self, learner, file, logs):
        """Return the model, or None if it was refused; the outcome; and a row's first cells."""
        began = time.process_time()
        result = fit_system(logs, system_file_from(file), "bench", Job(seed=self.seed), learner)
        codes = "".join(f", {each.code}" for each in result.outcome.findings)
        label = f"`{learner}`{codes}", f"{time.process_time() - began:.0f}"
        return result.bundle, result.outcome, label

    def compare(self, learners, file, train, test, horizon, more=lambda _model: ""):
        """Yield each learner's RMS error of the positions, over all steps up to the horizon."""
        for learner in self.among(learners):
            model, _, label = self.fit(learner, file, train)
            yield *label, position_error(model, test, horizon) + more(model) if model else "Refused"


def position_error(model, logs, horizon):
    errors = evaluate_system(model, logs, horizon, lambda *_: None).summary["errors"]
    angles = model.manifest.system.angles
    own, unchanged = (
        np.sqrt(np.mean(np.square([errors[key][name][1:] for name in angles])))
        for key in ("model", "nothing changes")
    )
    return f"{own:.2g} (no change: {unchanged:.2g})"


def solve(rates, start, duration, dt):
    times = np.arange(0, duration, dt)
    return solve_ivp(rates, (0, duration), start, "DOP853", times, rtol=1e-10, atol=1e-12).y.T


def double_pendulum(bench):
    """Real double pendulum: rad over 0.5 s."""
    file = joints(["theta1", "theta2"])
    train, test = (sorted(DATA.glob(f"pendulum/double_{part}_*")) for part in ("train", "test"))
    manifest = MachineManifest(
        system=file | PUBLISHED, method="", parameters={}, origin=Origin.now([], 0, 0)
    )
    yield "The published model", "", position_error(MachineBundle(manifest), test, 0.5)
    yield from bench.compare(LEARNERS, file, train, test, 0.5)


def arm(bench):
    """Two-link arm, letters e, q and v held out: rad over 1 s; torque MSE, summed over joints."""
    header, *lines = (DATA / "arm_characters.csv").read_text().splitlines()
    train, test = bench.folder / "train.csv", bench.folder / "test.csv"
    held = [line for line in lines if line[0] in "eqv"]
    train.write_text("\n".join([header, *(line for line in lines if line[0] not in "eqv")]))
    test.write_text("\n".join([header, *held]))
    q, v, a, torque = np.hsplit(np.loadtxt(held, delimiter=",", usecols=range(2, 10)), 4)

    def torque_error(model):
        if model.manifest.method not in MECHANICAL:
            return ""
        errors = model.mechanism.inverse_dynamics(q, v, a) - torque
        return f"; torque {np.mean(np.sum(errors**2, axis=1)):.2g}"

    file = joints(["q1", "q2"], ["tau1", "tau2"], segment="character")
    yield from bench.compare(LEARNERS, file, [train], [test], 1.0, torque_error)


def chain(bench, links, learners):
    """Fit a hanging chain of driven links, simulated by MuJoCo, with 0.2% noise."""
    body = (
        '<body pos="0 0 -0.3"><joint axis="0 1 0" damping="0.1" armature="0.02"/>'
        '<geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02" mass="0.5" contype="0"/>'
    )
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><option timestep="0.002" integrator="RK4"/>'
        f"<worldbody>{body * links}{'</body>' * links}</worldbody></mujoco>"
    )
    file = joints([f"q{i}" for i in range(links)], [f"tau{i}" for i in range(links)], hold=True)

    def run():
        data, states, times = mujoco.MjData(model), [], 0.02 * np.arange(400)[:, None, None]
        speeds, phases = bench.rng.uniform(0.5, 7, (2, 4, links))
        torques = 0.15 * np.arange(links, 0, -1) * np.sin(speeds * times + phases).sum(axis=1)
        for data.qfrc_applied in torques:
            states.append(np.r_[data.qpos, data.qvel])
            mujoco.mj_step(model, data, 10)
        return bench.write(file, 0.02, np.array(states), torques, 0.002)

    logs = [run() for _ in range(13)]
    yield from bench.compare(learners, file, logs[:10], logs[10:], 1.0)


def three_links(bench):
    """Three driven links: rad over 1 s."""
    return chain(bench, 3, ["neural_ode", *MECHANICAL])


def seven_links(bench):
    """Seven driven links: rad over 1 s."""
    return chain(bench, 7, ["lagrangian"])


def energy(bench):
    """A frictionless pendulum at 1% noise: its true energy's worst departure in 100 periods."""
    file = joints(["q"])
    swings = [
        solve(lambda _, x: [x[1], -9.81 * np.sin(x[0])], [q, 0], 8, 0.02) for q in (0.5, 1.2, 2)
    ]
    logs = [bench.write(file, 0.02, each, noise=0.01) for each in swings]
    for learner in bench.among(["neural_ode", *MECHANICAL]):
        model, _, label = bench.fit(learner, file, logs)
        q, v = model.rollout([1, 0], np.zeros((10700, 0)), 0.02).T  # A period is 2.14 s.
        energies = (v**2 / 2 + 9.81 * (1 - np.cos(q))) / (9.81 * (1 - np.cos(1)))
        drift = energies[-214:].mean() - energies[:214].mean()
        yield *label, f"Worst {np.abs(energies - 1).max():.2%}, drift {drift:.4%}"


def sindy(bench):
    """Duffing at 1% noise over 20 seeds, beside PySINDy; and gravity from the real pendulum."""
    import pysindy

    file, truth = {"states": ["x", "v"]}, np.zeros((2, 10))
    truth[0, 2], truth[1, [1, 2, 6]] = 1, (-1, -0.2, -0.5)  # In the order of `library`.
    clean = solve(lambda _, x: [x[1], -x[0] - 0.2 * x[1] - 0.5 * x[0] ** 3], [2, 0], 20, 0.02)
    library = pysindy.PolynomialLibrary(3).fit(clean)
    points = bench.rng.normal(size=(40, 2))
    ours, theirs = [], {}
    for _ in range(20):
        log = bench.write(file, 0.02, clean, noise=0.01)
        rates = bench.fit("sindy", file, [log])[0].system.dynamics(points.T, [], [], 0).full().T
        ours.append(np.linalg.lstsq(np.asarray(library.transform(points)), rates)[0].T)
        noisy = np.loadtxt(log, delimiter=",", skiprows=1)[:, 1:]
        for window in (11, 21, 41):
            for threshold in (0.02, 0.05, 0.1):
                smoother = pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": window})
                peer = pysindy.SINDy(pysindy.STLSQ(threshold), library, smoother).fit(noisy, 0.02)
                theirs.setdefault((window, threshold), []).append(peer.coefficients())
    best = min(theirs.values(), key=lambda found: np.abs(found - truth).max())
    for name, found in (("`sindy`", ours), ("PySINDy, best of 9 settings", best)):
        right = sum(((np.abs(each) > 1e-9) == (truth != 0)).all() for each in found)
        worst = np.abs(found - truth).max()
        yield name, "", f"The true terms {right} times of 20, within {worst:.4f}"

    model, outcome, label = bench.fit(
        "sindy", joints(["theta"]), sorted(DATA.glob("pendulum/single_train*"))
    )
    angles = np.pi + np.array([-1e-3, 1e-3])
    stiffness = (
        np.diff(model.system.dynamics(np.array([angles, [0, 0]]), [], [], 0).full()[1])[0] / -2e-3
    )
    mass, arm, inertia = 0.14758, 0.14775, 1.091e-4
    print(outcome.details, file=sys.stderr)
    yield *label, f"Gravity {stiffness * (mass * arm**2 + inertia) / (mass * arm):.3f} m/s²"


def reference(bench):
    """Without noise: a rollout's RMS error, and the mean squared error of the rates."""

    def spiral(_, x):
        return np.array([[-0.1, 2], [-2, -0.1]]) @ x**3

    file = {"states": ["x", "y"]}
    model, _, label = bench.fit(
        "neural_ode", file, [bench.write(file, 0.01, solve(spiral, [2, 0], 10, 0.01))]
    )
    errors = model.rollout([0, 1.5], np.zeros((499, 0)), 0.01) - solve(spiral, [0, 1.5], 5, 0.01)
    yield *label, f"A cubic spiral, 5 s from a new start: {np.sqrt(np.mean(errors**2)):.2g}"

    def push(t):
        return 1.5 * np.sin(0.7 * t) + np.sin(2.3 * t)

    def plant(x, u):
        return -x - np.sin(2 * x) + (1 + 0.3 * np.cos(x)) * u

    file = {"states": ["x"], "inputs": ["u"]}
    states = solve(lambda t, x: plant(x, push(t)), [0], 40, 0.02)
    log = bench.write(file, 0.02, states, push(0.02 * np.arange(2000))[:, None])
    model, _, label = bench.fit("local_linear", file, [log])
    x = solve(lambda t, x: plant(x, push(1.3 * t + 50)), [0], 20, 0.02).T
    u = push(1.3 * 0.02 * np.arange(1000) + 50)[None]
    errors = model.system.dynamics(x, u, [], 0).full() - plant(x, u)
    yield *label, f"A driven plant, on a run with a faster input: {np.mean(errors**2):.2g}"


def swing_up(bench):
    """MPC on a Lagrangian network swings the true pendulum up, with 41% of the lifting torque."""
    dt, horizon, limit = 0.05, 50, 4.0

    def plant(state, torque):
        def rates(_, x):
            return [x[1], torque - 9.81 * np.sin(x[0]) - 0.1 * x[1]]

        return solve_ivp(rates, (0, dt), state, rtol=1e-8, atol=1e-10).y[:, -1]

    file, logs = joints(["q"], ["torque"], hold=True), []
    for start in np.linspace(-3, 3, 6):
        torques, states = bench.rng.uniform(-limit, limit, 25).repeat(4), [np.array([start, start])]
        for torque in torques[:-1]:
            states.append(plant(states[-1], torque))
        logs.append(bench.write(file, dt, np.array(states), torques[:, None], 0.005))
    model, _, label = bench.fit("lagrangian", file, logs)

    x, after, u = ca.SX.sym("x", 2), ca.SX.sym("after", 2), ca.SX.sym("u")
    none = [ca.SX.sym("unused") for _ in range(2)]
    errors = ca.vertcat(3 * ca.sin(after[0]), 3 * (1 + ca.cos(after[0])), 0.2 * after[1], 0.1 * u)
    step = ca.Function("step", [x, u, *none], [model.stepper(dt)(x, u)])
    problem = Problem(step, ca.Function("errors", [x, u, after, *none], [errors]), horizon)
    iterate = Kernel(build_iteration(problem))
    state, plan, angles, ticks = np.zeros(2), np.zeros((horizon, 5)), [], []
    plan[:, 2] = 0.1  # Hanging straight down, no direction is better than the other.
    for _ in range(200):
        began = time.process_time()
        plan, _ = iterate(state + bench.rng.normal(0, 0.005, 2), plan, 0, 0, -limit, limit)
        ticks.append(time.process_time() - began)
        state, plan = plant(state, plan[0, 2]), np.vstack([plan[1:], plan[-1:]])
        angles.append(abs(state[0] % (2 * np.pi) - np.pi))
    up = dt * (1 + np.flatnonzero(np.array(angles) > 0.05)[-1])
    yield *label, f"Within 0.05 rad from {up:.1f} s on; {1e3 * np.median(ticks):.1f} ms a tick"


PARTS = [double_pendulum, arm, three_links, seven_links, energy, sindy, reference, swing_up]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in PARTS))
    parser.add_argument("--learners", nargs="+", default=LEARNERS, choices=LEARNERS)
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    rows = []
    for part in PARTS:
        if part.__name__ in asked.parts or not asked.parts:
            with tempfile.TemporaryDirectory() as scratch:
                own = part(Bench(Path(scratch), asked.learners, asked.seed))
                rows += [["" if i else part.__doc__[:-1], *row] for i, row in enumerate(own)]
    header = ["Test", "Learner", "CPU s", "Result"]
    print_table(f"Each learner with its defaults, on seed {asked.seed}:", header, rows)
