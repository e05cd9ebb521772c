"""The command line. Commands import what is heavy only when they run."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from hushgrad.base.compiling import on_first_compile
from hushgrad.cli.console import as_text, guarded_output, settle_encodings
from hushgrad.cli.paths import expand_paths
from hushgrad.cli.stopping import INTERRUPTED
from hushgrad.cli.wording import file_trouble, in_options
from hushgrad.errors import HushgradError, MisfitError

# Each is a module with a function of its own name.
COMMANDS = [
    *("train", "predict", "export", "plan", "audit", "flower"),
    *(f"files.{name}" for name in ("keygen", "group", "round", "pack", "merge", "answer", "inspect")),
]
COMPILING = "Compiling kernels for this machine. Later runs reuse them."
_STUDY_EXTRA = "PIL jinja2 matplotlib onnx polars python_calamine sklearn sqlglot tomli_w"
_EXTRAS = dict.fromkeys(_STUDY_EXTRA.split(), "study") | {"torch": "train"}
# Typer exports only this subclass of the error for a wrong command line.
_UsageError: Any = typer.BadParameter.__base__
_OBJECTS_OF_IMPORTS, _OBJECTS_BETWEEN_COLLECTIONS = 400_000, 50_000


class _Commands(TyperGroup):
    """Gives every command the same reading of paths, and the same guard on what it prints."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _wrap(self)


def _wrap(command: Any) -> None:
    run = command.callback

    def wrapped(**values: Any) -> Any:
        with guarded_output():
            return run(**expand_paths(run, command.params, values))

    if isinstance(command, TyperGroup):
        for each in command.commands.values():
            _wrap(each)
    else:
        command.callback = wrapped


def build_app(word: str = "") -> typer.Typer:
    """With only the command `word`, if there is one of that name: building the others takes time."""
    app = typer.Typer(cls=_Commands, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Small, confidential and private federated-learning updates.")(lambda: None)
    modules = {module.rpartition(".")[2]: module for module in COMMANDS}
    wanted = [word] if word in (*modules, "study") else [*modules, "study"]
    for name in wanted:
        if name == "study":
            app.add_typer(import_module("hushgrad.cli.study.commands").study, name=name)
        else:
            app.command(name)(getattr(import_module(f"hushgrad.cli.{modules[name]}"), name))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # Imports make many objects and no garbage. Searching them, then and at exit, slows a short run.
        gc.set_threshold(_OBJECTS_OF_IMPORTS)
        gc.callbacks.append(lambda *_: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
        atexit.register(gc.freeze)
        # Reading pictures can take minutes, before any command has a progress bar.
        progress = logging.getLogger("hushgrad.progress")
        progress.setLevel(logging.INFO)
        progress.addHandler(logging.StreamHandler())
    settle_encodings()
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words in ([], ["study"]):
        words.append("--help")
    try:
        with on_first_compile(lambda: print(COMPILING, file=sys.stderr, flush=True)):
            sys.exit(build_app(words[0])(words, prog_name="hushgrad", standalone_mode=False))
    except _UsageError as error:
        _fail(error.format_message(), error.exit_code)
    except typer.Abort:
        _fail("interrupted", INTERRUPTED)
    except MisfitError as error:
        _fail(str(error), in_lines=True)
    except (HushgradError, ValueError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(file_trouble(error))
    except MemoryError as error:
        _fail(f"there is not enough memory: {error}" if str(error) else "there is not enough memory")
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        _fail(f"this command needs {error.name}: install hushgrad with its {extra} extra, as in '.[{extra}]'")


def _fail(reason: str, code: int = 1, in_lines: bool = False) -> NoReturn:
    lines = in_options(reason).split("\n")
    print(
        "error:", as_text("\n".join(lines) if in_lines else " ".join(map(str.strip, lines))), file=sys.stderr
    )
    sys.exit(code)
