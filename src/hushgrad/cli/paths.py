"""`~` and wildcards in paths, which Windows' shells leave to the program, as any shell does within quotes."""

import glob
import os
from collections.abc import Iterable
from typing import Any


def expand_paths(parameters: Iterable[Any], values: dict[str, Any]) -> dict[str, Any]:
    """A command's values, with `~` expanded in each path, and wildcards wherever it takes several."""
    expanded = dict(values)
    for name in (each.name for each in parameters if each.type.name == "path" and values.get(each.name)):
        if isinstance(values[name], tuple | list):
            expanded[name] = [path for pattern in values[name] for path in _matches(_at_home(pattern))]
        else:
            expanded[name] = _at_home(values[name])
    return expanded


def _at_home(path: str) -> str:
    # `Path.expanduser` fails on a name such as Excel's ~$table.xlsx.
    return os.path.expanduser(path)  # noqa: PTH111


def _matches(pattern: str) -> list[str]:
    """In order of name. What exists, or matches nothing, stands for itself."""
    found = [] if os.path.lexists(pattern) else glob.glob(pattern.replace("[", "[[]"))  # noqa: PTH207
    return sorted(found) or [pattern]
