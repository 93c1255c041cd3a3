"""The entry point. Exit status: 0 done; 1 ran, but the result is not good; 2 input refused."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import asdict

import typer

from ferro_learn_ros.cli.check import check
from ferro_learn_ros.cli.common import console, print_json
from ferro_learn_ros.cli.demo import demo
from ferro_learn_ros.cli.evaluate import evaluate
from ferro_learn_ros.cli.export import export
from ferro_learn_ros.cli.fit import fit
from ferro_learn_ros.cli.fleet import fleet
from ferro_learn_ros.cli.init import init
from ferro_learn_ros.cli.models import models
from ferro_learn_ros.cli.replay import replay
from ferro_learn_ros.cli.run import run
from ferro_learn_ros.cli.teach import teach
from ferro_learn_ros.cli.tune import tune
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.findings import Finding

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, init, check, replay, fit, tune, evaluate, export, teach, run, fleet):
    app.command()(command)
app.add_typer(models, name="models")


@app.callback()
def _about() -> None:
    """Calibrate, tune and drive a wheeled robot, or identify and control any other machine.

    With a bag of your robot, start with init, then check, then fit. Only run and check --drive
    can move a real robot.
    """


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="ferro-learn")
    except InputError as error:
        console.print(f"ferro-learn: {error}", soft_wrap=True)
        _print_error_json(error.code, str(error))
        sys.exit(2)
    except OSError as error:  # a full disk, say: no fault of the input's, and no bug of ours
        console.print(f"ferro-learn: {error}", soft_wrap=True)
        with suppress(OSError):  # Standard output may be on that disk.
            _print_error_json("system_error", str(error))
        sys.exit(1)
    except SystemExit as end:
        # Typer has said what is wrong with the arguments. Its error's class differs by release.
        if end.code == 2 and (message := getattr(end.__context__, "format_message", None)):
            _print_error_json(InputError.code, message())
        raise


def _print_error_json(code: str, message: str) -> None:
    if "--json" in sys.argv:
        print_json({"findings": [asdict(Finding(code, "error", message))]})
