"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushgrad.codecs.registry import METHODS

if TYPE_CHECKING:
    Method = StrEnum
else:
    Method = StrEnum("Method", list(METHODS))

Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.", show_default=False)]
Channel = Annotated[
    str | None, typer.Option("--rule-channel", help="A folder or fsspec URL that carries the rules.")
]
