"""`hushgrad inspect`"""

import json
from pathlib import Path
from typing import Annotated

import typer


def inspect(
    file: Annotated[Path, typer.Argument(help="A round, message, key, tensor file or state folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say what a file is, without opening anything secret."""
    from hushgrad.tools.inspect import describe

    facts = describe(file)
    if as_json:
        print(json.dumps(facts))
        return
    for label, fact in facts.items():
        lines = [f"\n  {line}" for line in fact] if isinstance(fact, list) else [f" {fact}"]
        print(f"{label.replace('_', ' ')}:{''.join(lines)}")
