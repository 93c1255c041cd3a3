"""The default `chain` on a real Stäubli TX40, beside least squares on Pinocchio's regressor.

FOLDER is examples/staubli_TX40 of thanhndv212/figaroh-examples, which also states the gear ratios.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import pinocchio as pin
from scipy.signal import butter, filtfilt

from ferro_learn_ros import engine
from ferro_learn_ros.templates.machines import chain

RATE, SCORED = 5000, slice(100, -100, 25)
GEARS = np.diag([32.0, 32, 45, -48, 45, 32])
GEARS[5, 4] = 32
WRIST = np.array([0, 0, 0, 0, 1, 1.0])


def least_squares(urdf: str, motion: list, torques: np.ndarray, *, coupled: bool) -> np.ndarray:
    model, (_, speeds, rates) = pin.buildModelFromXML(urdf), motion
    data = model.createData()
    columns = [
        np.array(
            [
                pin.computeJointTorqueRegressor(model, data, *e).copy()
                for e in zip(*motion, strict=True)
            ]
        )
    ]
    for motor in [*np.eye(6), *[WRIST] * coupled]:
        terms = np.column_stack([rates @ motor, speeds @ motor, np.tanh(speeds @ motor / 0.05)])
        columns.append(motor[:, None] * terms[:, None])
    regressor = np.concatenate(columns, axis=2).reshape(torques.size, -1)
    return regressor @ np.linalg.lstsq(regressor, torques.ravel(), rcond=1e-9)[0] - torques.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    motors, currents = (
        np.loadtxt(folder / "data" / f"{name}_data.csv", delimiter=",", skiprows=1)
        for name in ("pos_read", "curr")
    )
    angles, torques = (
        motors @ np.linalg.inv(GEARS).T + [0, -np.pi / 2, np.pi / 2, 0, 0, 0],
        currents @ GEARS,
    )
    urdf, log = (
        (folder / "urdf" / "tx40_mdh_modified.urdf").read_text(),
        {"time": np.arange(len(angles)) / RATE},
    )
    for i in range(6):
        log |= {f"joint_{i + 1}": angles[:, i], f"joint_{i + 1}_effort": torques[:, i]}
    began = time.process_time()
    fit = engine.fit({"template": "chain", "urdf": urdf}, log)
    print(f"Fitted in {time.process_time() - began:.1f} s. N·m: ours, plain LS, coupled LS")
    values, shortfall = (
        [each.value for each in fit.parameters.values()],
        chain.mechanism(fit.file).balance,
    )
    for cutoff in (20, 100):
        smooth, wanted = (
            filtfilt(*butter(4, 2 * cutoff / RATE), e, axis=0) for e in (angles, torques)
        )
        speeds = RATE * np.gradient(smooth, axis=0)
        motion, wanted = (
            [e[SCORED] for e in (smooth, speeds, RATE * np.gradient(speeds, axis=0))],
            wanted[SCORED],
        )
        errors = [shortfall(np.hstack(motion[:2]).T, wanted.T, values, motion[2].T)[1].full()]
        errors += [least_squares(urdf, motion, wanted, coupled=each) for each in (False, True)]
        print(f"  under {cutoff} Hz:", *(f"{np.sqrt(np.mean(each**2)):.2f}" for each in errors))


if __name__ == "__main__":
    main()
