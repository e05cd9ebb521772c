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
        print(f"{label.replace('_', ' ')}:{_in_words(label, fact)}")


def _in_words(label: str, fact: object) -> str:
    if isinstance(fact, list):
        return "".join(f"\n  {line}" for line in fact)
    if isinstance(fact, bool):
        return " yes" if fact else " no"
    if fact is None:
        return " unlimited, as updates have left with no privacy" if label.endswith("_spent") else " none"
    return f" {fact}"
