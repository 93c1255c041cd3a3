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
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder from `fit --out`.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help=f"One of: {', '.join(formats())}.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The new file.")],
    dt: Annotated[float, typer.Option(metavar="SECONDS", help="The length of a step.")] = 0.01,
    interpolate: Annotated[
        bool,
        typer.Option("--interpolate", help="Let the inputs change within a step, as the fit did."),
    ] = False,
    draw: Annotated[
        int | None,
        typer.Option(min=0, metavar="SEED", help="Draw the parameters from their uncertainty."),
    ] = None,
    mpc: Annotated[
        int, typer.Option(min=0, max=1000, metavar="STEPS", help="C: add an MPC of this horizon.")
    ] = 0,
    float32: Annotated[bool, typer.Option("--float32", help="C: use float, not double.")] = False,
    controller: Annotated[
        str,
        typer.Option(metavar="NAME", help="ros2-control: the controller's name, if not the usual."),
    ] = "diff_drive_controller",
    as_json: Json = False,
) -> None:
    """Write a fitted model in a form that other software takes."""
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
