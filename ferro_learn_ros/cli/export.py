"""`ferro-learn export`."""

from __future__ import annotations

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferro_learn_ros.cli.common import Json, print_findings, print_json, require, results
from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.findings import Finding
from ferro_learn_ros.workflows.output import check_new_file, write_new

if TYPE_CHECKING:
    from ferro_learn_ros.export.step import Step

FORMATS = ("onnx", "torchscript", "casadi", "c", "acados", "drake", "ros2-control")
_SOURCES = {"c": ".c", "acados": ".py", "drake": ".py"}
"""Their files need this suffix, so a path without one names a folder."""


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder from `fit --out`.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help=f"One of: {', '.join(FORMATS)}.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The new file.")],
    dt: Annotated[float, typer.Option(metavar="SECONDS", help="The length of a step.")] = 0.01,
    draw: Annotated[
        int | None,
        typer.Option(min=0, metavar="SEED", help="Draw the parameters from their uncertainty."),
    ] = None,
    mpc: Annotated[
        int, typer.Option(min=0, max=1000, metavar="STEPS", help="C: add an MPC of this horizon.")
    ] = 0,
    float32: Annotated[bool, typer.Option("--float32", help="C: use float, not double.")] = False,
    controller: Annotated[
        str, typer.Option(metavar="NAME", help="ros2-control: the diff_drive_controller's name.")
    ] = "diff_drive_controller",
    as_json: Json = False,
) -> None:
    """Write a fitted model in a form that other software takes."""
    from ferro_learn_ros.export.ros2_control import diff_drive_parameters, overlay
    from ferro_learn_ros.export.step import Step, left_out
    from ferro_learn_ros.store import load_model
    from ferro_learn_ros.store.posterior_samples import drawn

    if to not in FORMATS:
        raise InputError(f"--to: there is no '{to}'. {suggest(to, FORMATS)}")
    if (mpc or float32) and to != "c":
        raise InputError("--mpc and --float32 go with --to c.")
    if to == "torchscript":
        require("export")
    if to in _SOURCES and not out.suffix:
        out /= f"model{_SOURCES[to]}"
    check_new_file(out)
    bundle = load_model(model)
    findings: list[Finding] = []
    if to == "ros2-control":
        if draw is not None:
            raise InputError("--draw: a controller should get the best values. Leave it out.")
        parameters = diff_drive_parameters(bundle, str(model))
        write_new(out, text := overlay(parameters, controller))
        summary: dict[str, object] = {"controller": controller, "values": parameters}
    else:
        bundle = bundle if draw is None else drawn(bundle, draw)
        step, findings = Step.of(bundle, dt), left_out(bundle)
        write_new(out, _render(step, to, mpc, float32))
        summary = {"dt": dt, **step.names()}
        text = "".join(f"{k}: {', '.join(each) or 'none'}\n" for k, each in step.names().items())
    if as_json:
        print_json({"path": out, **summary, "findings": list(map(asdict, findings))})
    else:
        results.print(f"{text}\nWrote {out}.", soft_wrap=True)
        print_findings(findings)


def _render(step: Step, to: str, mpc: int, float32: bool) -> bytes:
    from ferro_learn_ros.export import c, python

    if to == "c":
        return c.render(step, mpc, float32=float32)
    if to in ("acados", "drake"):
        return python.render(step, to)
    return bytes(import_module(f"ferro_learn_ros.export.{to}").render(step))
