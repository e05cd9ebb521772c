import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from hushgrad.cli import COMPILING, main


@dataclass
class Result:
    code: int
    out: str
    err: str


def run(*arguments):
    """Run the command line in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
    # Whether a command compiles depends on what ran before it.
    return Result(code, out.getvalue(), err.getvalue().replace(f"{COMPILING}\n", ""))
