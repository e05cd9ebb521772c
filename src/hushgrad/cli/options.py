"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Method(StrEnum):
    plain = "plain"
    ternary = "ternary"
    multilevel = "multilevel"
    sqsgd = "sqsgd"
    private = "private"


Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.", show_default=False)]
Channel = Annotated[
    str | None, typer.Option("--rule-channel", help="A folder or fsspec URL that carries the rules.")
]
