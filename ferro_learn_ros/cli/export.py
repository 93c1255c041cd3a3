"""`ferro-learn export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ferro_learn_ros.cli.common import Json, print_findings, print_json, require, results
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.plugins import module_in, names_in
from ferro_learn_ros.workflows.output import check_new_file, write_new

_PACKAGE = "ferro_learn_ros.export.formats"


def formats() -> list[str]:
    """Return the names that `--to` takes."""
    return [name.replace("_", "-") for name in names_in(_PACKAGE)]


def export(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The model folder that `fit --out` wrote.")
    ],
    to: Annotated[str, typer.Option(metavar="FORMAT", help=f"One of: {', '.join(formats())}.")],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The file to write. It must not exist.")
    ],
    dt: Annotated[
        float, typer.Option(metavar="SECONDS", help="The length of one simulation step.")
    ] = 0.01,
    interpolate: Annotated[
        bool,
        typer.Option("--interpolate", help="Let the inputs change within a step, as the fit did."),
    ] = False,
    draw: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="SEED",
            help="Sample the parameters from their uncertainty, with this seed.",
        ),
    ] = None,
    mpc: Annotated[
        int,
        typer.Option(
            min=0, max=1000, metavar="STEPS", help="With --to c: add an MPC with this horizon."
        ),
    ] = 0,
    float32: Annotated[
        bool, typer.Option("--float32", help="With --to c: use float in place of double.")
    ] = False,
    controller: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="With --to ros2-control: your controller's name, if it is not the default.",
        ),
    ] = "diff_drive_controller",
    as_json: Json = False,
) -> None:
    """Export a model for ros2_control, Nav2, ONNX, C and others."""
    from ferro_learn_ros.export.request import STEP_OPTIONS, Request
    from ferro_learn_ros.store import load_model
    from ferro_learn_ros.store.posterior_samples import posterior_sample

    if to not in formats():
        raise InputError(f"--to: there is no '{to}'. {suggest(to, formats())}")
    form = module_in(_PACKAGE, to.replace("-", "_"), "--to")
    flags = {"draw": draw is not None, "interpolate": interpolate, "mpc": mpc, "float32": float32}
    for flag, given in flags.items():
        if given and flag not in getattr(form, "OPTIONS", STEP_OPTIONS):
            other = "a step's format, such as --to onnx" if flag in STEP_OPTIONS else "--to c"
            raise InputError(f"--{flag} goes with {other}. Leave it out.")
    if extra := getattr(form, "EXTRA", ""):
        require(extra)
    if hasattr(form, "SUFFIX") and not out.suffix:  # The path names a folder.
        out /= f"model{form.SUFFIX}"
    check_new_file(out)
    bundle = load_model(model)
    bundle = bundle if draw is None else posterior_sample(bundle, draw)
    result = form.export(Request(bundle, str(model), dt, interpolate, mpc, float32, controller))
    write_new(out, result.content)
    if as_json:
        print_json({"path": out, **result.summary, "findings": list(map(asdict, result.findings))})
    else:
        results.print(f"{result.text}\nWrote {out}.", soft_wrap=True)
        print_findings(result.findings)
