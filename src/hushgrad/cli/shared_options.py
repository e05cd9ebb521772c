"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushgrad.codecs.registry import METHODS

if TYPE_CHECKING:
    Method = StrEnum
else:
    Method = StrEnum("Method", list(METHODS))

Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.", show_default=False)]
State = Annotated[
    Path | None, typer.Option(help="The folder for this party's ledger and residual. Default: per user.")
]
IsUpdate = Annotated[
    bool, typer.Option("--is-update", help="It is a change, though it looks like the model.")
]
Channel = Annotated[
    str | None, typer.Option("--rule-channel", help="A folder or fsspec URL that carries the rules.")
]


def in_panel(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    """An option that the help lists under the heading `panel`."""
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def method_name(method: Method, private: bool) -> str:
    """With an epsilon, a secure sum is the private one."""
    return "secure-dp" if method.value == "secure" and private else method.value
