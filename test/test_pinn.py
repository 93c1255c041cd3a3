"""The inverse PINN of ordinary equations against closed forms, and the search for its network."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.signal import lsim

from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.learn.pinn import fit_pinn, search
from ferro_learn_ros.learn.pinn.architecture import Architecture
from ferro_learn_ros.learn.pinn.trajectory import TrajectoryTask
from ferro_learn_ros.learn.result import Job
from ferro_learn_ros.learn.system.identify import identify
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.machine import build_machine

FILE = system_file_from(
    {
        "states": ["x", "v"],
        "parameters": {"c": {"bounds": [0, 1.5]}, "k": {"bounds": [0, 30]}},
        "equations": {"x": "v", "v": "-c*v - k*x"},
    }
)


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def swing(seed):
    """Return a run of c = 0.5, k = 10 with uneven steps, dropout and outliers; and its velocity."""
    rng, pole = np.random.default_rng(seed), np.roots([1, 0.5, 10])[0]
    time = np.append(0, np.sort(rng.uniform(0, 4, 300)))
    motion = np.exp(pole * time + 1j * seed)
    x = rng.normal(motion.real, 0.01) + (rng.random(len(time)) < 0.03)
    x[rng.random(len(time)) < 0.3] = np.nan
    return Run("swing", time, np.zeros((len(time), 0)), np.c_[x, x * np.nan]), (pole * motion).real


def test_it_finds_parameters_and_a_hidden_state_from_two_dirty_runs():
    runs, velocities = zip(swing(1), swing(2), strict=True)
    solution = fit_pinn(build_machine(FILE), runs, Job("pinn"))
    assert solution.converged
    assert solution.values == pytest.approx([0.5, 10], abs=0.015)
    for states, velocity in zip(solution.states, velocities, strict=True):
        assert states[:, 1] == pytest.approx(velocity, abs=0.03)


def test_a_rotor_under_held_steps_is_fitted_from_its_wrapped_angle():
    time = np.linspace(0, 6, 400)
    torque = 4 + 5 * np.sign(np.sin(2 * time + 0.1))
    angle = lsim(([2.0], [1, 0.8, 0]), torque, time, interp=False)[1]
    seen = np.angle(np.exp(1j * np.random.default_rng(0).normal(angle, 0.01)))
    file = {
        "states": ["q", "w"],
        "inputs": ["torque"],
        "parameters": {"gain": {"bounds": [0, 10]}, "drag": {"bounds": [0, 5]}},
        "equations": {"q": "w", "w": "gain*torque - drag*w"},
        "angles": ["q"],
        "hold": True,
    }
    run = Run("rotor", time, torque[:, None], np.c_[seen, seen * np.nan])
    outcome = identify(build_machine(system_file_from(file)), [run], Job("pinn"))
    assert outcome.converged
    for name, truth in {"gain": 2.0, "drag": 0.8}.items():
        estimate = outcome.parameters[name]
        assert abs(estimate.value - truth) < 3.5 * estimate.std < 0.01 * truth


def test_a_trial_survives_pickling_and_scores_the_noise_on_held_out_data():
    task = pickle.loads(pickle.dumps(TrajectoryTask(build_machine(FILE), [swing(1)[0]], 0)))
    assert np.exp(search.score(task, task.default, np.inf)) == pytest.approx(0.01, rel=0.3)
    assert search.score(task, task.default, deadline=0.0) is None


@dataclass
class Toy:
    """Wider is better, each trial takes a second, and the power fails after `life` of them."""

    life: float = np.inf
    now: float = 0.0
    tried: list = field(default_factory=list)
    default = Architecture(depth=1, width=8, activation="tanh")
    depths, widths, readings = (1, 2), (8, 16), np.ones(3)

    def trial(self, architecture, deadline):
        if len(self.tried) >= self.life:
            raise KeyboardInterrupt
        self.tried.append(architecture)
        self.now += 1
        return np.full((4, 1), 1 / architecture.width)


def run_search(monkeypatch, toy, job):
    clock = type("Clock", (), {"time": lambda: toy.now, "process_time": lambda: 0.0})
    monkeypatch.setattr(search, "time", clock)
    return search.choose(toy, FILE, job)


def test_a_killed_search_resumes_and_its_winner_is_reused_for_the_class(monkeypatch):
    killed, resumed, shares = Toy(life=3), Toy(), []
    with pytest.raises(KeyboardInterrupt):
        run_search(monkeypatch, killed, Job(search=8))
    job = Job(search=8, progress=lambda _, share: shares.append(share))
    winner, _ = run_search(monkeypatch, resumed, job)
    tried = killed.tried + resumed.tried
    assert len(set(tried)) == len(tried) == 8
    assert shares[0] == 3 / 8
    assert winner.width == max(each.width for each in tried) > 8
    other_bounds = FILE.model_copy(update={"parameters": {}})
    assert search.choose(Toy(), other_bounds, Job())[0].width == winner.width
    other_class = FILE.model_copy(update={"equations": {"x": "v", "v": "-k*x"}})
    assert search.choose(Toy(), other_class, Job()) == (Toy.default, [])


def test_another_problem_inherits_neither_the_scores_nor_a_loss_for_clean_logs(
    monkeypatch, tmp_path
):
    run_search(monkeypatch, Toy(), Job(search=2))
    (path,) = tmp_path.rglob("*.json")
    lucky = Toy.default.model_copy(update={"width": 14, "loss": "squared"})
    memory = search.SearchState.model_validate_json(path.read_text())
    memory.trials.append(search.ArchitectureTrial(architecture=lucky, score=-99))
    path.write_text(memory.model_dump_json())
    assert search.choose(Toy(), FILE, Job())[0] == lucky
    fixed, toy = FILE.model_copy(update={"hold": True}), Toy()
    assert search.choose(toy, fixed, Job())[0] == lucky.model_copy(update={"loss": "log"})
    run_search(monkeypatch, toy, Job(search=1, seed=1))
    assert [each.score > -99 for each in memory.model_validate_json(path.read_text()).trials] == [1]


def test_trials_go_to_an_executor_and_a_damaged_memory_is_reported(monkeypatch, tmp_path):
    class Counting(ThreadPoolExecutor):
        count = 0

        def submit(self, *arguments):
            self.count += 1
            return super().submit(*arguments)

    toy = Toy()
    with Counting(1) as executor:
        run_search(monkeypatch, toy, Job(search=4, executor=executor, workers=2))
    assert executor.count == len(toy.tried) >= 4
    (memory,) = tmp_path.rglob("*.json")
    memory.write_text(memory.read_text()[:40])
    architecture, (finding,) = search.choose(toy, FILE, Job())
    assert (architecture, finding.code) == (Toy.default, "search_unreadable")
