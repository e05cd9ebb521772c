"""The command line. Commands import what is heavy only when they run."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

import typer

from hushgrad.errors import HushgradError

COMMANDS = ["train", "predict", "plan", "audit", "keygen", "round", "pack", "merge", "inspect"]
_TRAIN_EXTRA = {"torch", "sklearn", "matplotlib", "polars", "pandas", "jinja2"}


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Small, confidential and private federated-learning updates.")(lambda: None)
    for name in COMMANDS:
        if find_spec(f"hushgrad.cli.{name}"):
            app.command(name)(getattr(import_module(f"hushgrad.cli.{name}"), name))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        build_app()(arguments, prog_name="hushgrad")
    except (HushgradError, ValueError, OSError) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAIN_EXTRA:
            raise
        _fail(f"this command needs {error.name}: install hushgrad with its train extra, as in '.[train]'")


def _fail(reason: str) -> NoReturn:
    print("error:", " ".join(reason.splitlines()), file=sys.stderr)
    sys.exit(1)
