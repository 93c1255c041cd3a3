"""A forced spring, whose logs come from SciPy and whose models can be written down."""

import json

import numpy as np
from scipy.signal import lsim

from ferro_learn_ros.core.messages import Estimate
from ferro_learn_ros.core.system_file import system_file_from
from ferro_learn_ros.store.bundle import Origin
from ferro_learn_ros.store.folder import save_model
from ferro_learn_ros.store.machine import MachineBundle, MachineManifest

STIFFNESS, DAMPING = 4.0, 0.5
SYSTEM = {
    "states": ["x", "v"],
    "inputs": ["force"],
    "parameters": {"stiffness": {"bounds": [-50, 10], "guess": 3}, "damping": {"bounds": [0, 3]}},
    "equations": {"x": "v", "v": "force - stiffness * x - damping * v"},
}


def system_file(folder):
    (folder / "spring.yaml").write_text(json.dumps(SYSTEM))
    return folder / "spring.yaml"


def log(path, seed, damping=DAMPING, samples=150):
    rng, time = np.random.default_rng(seed), 0.05 * np.arange(samples)
    force = 3 * np.sin(rng.uniform(1, 3) * time + rng.uniform(0, 6))
    plant = [[0, 1], [-STIFFNESS, -damping]], [[0], [1]], np.eye(2), np.zeros((2, 1))
    states = lsim(plant, force, time)[1] + rng.normal(0, 0.01, (samples, 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack([time, force, states])
    np.savetxt(path, rows, "%.6f", ",", header="time,force,x,v", comments="")
    return path


def model(path, system=SYSTEM, **values):
    values = {"stiffness": STIFFNESS, "damping": DAMPING} | values
    manifest = MachineManifest(
        system=system_file_from(system),
        method="shooting",
        parameters={name: Estimate(value, 0.01, "", True) for name, value in values.items()},
        origin=Origin(logs=("log",), duration=1.0, created="2026-01-01T00:00:00+00:00", seed=0),
    )
    save_model(MachineBundle(manifest), path)
    return path
