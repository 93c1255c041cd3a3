"""`ferro-learn fit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import Json, MaybeRobot, MaybeSystem, Scheduler, Seed, cluster_at
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.names import METHODS
from ferro_learn_ros.workflows.output import check_outside


def fit(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG", help="Bags, CSV or HDF5 files, or folders of CSV files."),
    ],
    robot: MaybeRobot = None,
    system: MaybeSystem = None,
    method: Annotated[
        str, typer.Option(metavar="|".join(METHODS), help="How to fit a system's equations.")
    ] = "auto",
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Also learn what the equations miss, with a learner such as mlp or sindy.",
        ),
    ] = None,
    search: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="Search this long for a PINN's architecture."),
    ] = 0.0,
    initial_guess: Annotated[
        Path | None,
        typer.Option(
            metavar="ONNX", help="Start a PDE's fit from this pretrained neural operator."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Save the model and its report in this new folder."),
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Calibrate a robot, or fit a system's parameters, from logs."""
    from ferro_learn_ros.learn.result import Job
    from ferro_learn_ros.store.folder import check_destination

    if method not in METHODS:
        raise InputError(f"--method: there is no '{method}'. {suggest(method, METHODS)}")
    if scheduler and not search:
        raise InputError("--scheduler runs the trials of --search. Add that, or leave it out.")
    paths = [(path.parent if path.name == "metadata.yaml" else path).resolve() for path in logs]
    if len(set(paths)) < len(paths):
        raise InputError("A log is named twice, which would count its data twice. Name it once.")
    check_outside(out and check_destination(out), *paths)
    if system and not robot:
        from ferro_learn_ros.cli.fit_system import fit_system

        with cluster_at(scheduler, prefer_gpu=True) as cluster:
            workers = cluster.workers if cluster else 1
            job = Job(method, seed, search, initial_guess, executor=cluster, workers=workers)
            good = fit_system(logs, system, job, learner, out, as_json)
    elif robot and not system:
        from ferro_learn_ros.cli.fit_robot import fit_robot

        if method == "pinn" or search or initial_guess:
            raise InputError("--method pinn, --search and --initial-guess go with --system.")
        good = fit_robot(logs, robot, learner, out, seed, as_json)
    else:
        raise InputError("Give either --robot, for a wheeled robot, or --system, for equations.")
    if not good:
        raise typer.Exit(1)
