"""`~` and wildcards in paths, which Windows' shells leave to the program, as any shell does within quotes."""

import glob
import os
import re
from collections.abc import Iterable
from typing import Any

# A list of files that may have names, as in north=~/north.pub, is text to the parser.
_PATH_IN_TEXT = re.compile(r"(?:^|(?<==))~[/\\].*")


def expand_paths(parameters: Iterable[Any], values: dict[str, Any]) -> dict[str, Any]:
    """A command's values, with `~` expanded in each path, and wildcards wherever it takes several."""
    return values | {
        each.name: _expanded(each, values[each.name]) for each in parameters if values.get(each.name)
    }


def _expanded(parameter: Any, value: Any) -> Any:
    is_path = parameter.type.name == "path"
    if not isinstance(value, tuple | list):
        return _at_home(value) if is_path else value
    if not (is_path or parameter.type.name == "text"):
        return value
    words = [
        _at_home(word) if is_path else _PATH_IN_TEXT.sub(lambda found: _at_home(found[0]), word)
        for word in value
    ]
    return [path for word in words for path in _matches(word)] if is_path or parameter.nargs == -1 else words


def _at_home(path: str) -> str:
    # `Path.expanduser` fails on a name such as Excel's ~$table.xlsx.
    return os.path.expanduser(path)  # noqa: PTH111


def _matches(pattern: str) -> list[str]:
    """In order of name. What exists, or matches nothing, stands for itself."""
    found = [] if os.path.lexists(pattern) else glob.glob(pattern.replace("[", "[[]"))  # noqa: PTH207
    return sorted(found) or [pattern]
