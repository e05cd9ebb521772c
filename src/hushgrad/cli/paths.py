"""`~` and wildcards in paths, which Windows' shells leave to the program, as any shell does within quotes."""

import glob
import inspect
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, get_args

from hushgrad.base.files import at_home

# A list of files that may have names, as in north=~/north.pub, is text to the parser.
_PATH_IN_TEXT = re.compile(r"(?:^|(?<==))~[/\\].*")


def expand_paths(
    run: Callable[..., Any], parameters: Iterable[Any], values: dict[str, Any]
) -> dict[str, Any]:
    """A command's values, with `~` expanded in each path, and wildcards wherever it takes several."""
    # The annotations say what is a path, since the parser's own types differ between its releases.
    declared = inspect.signature(run, eval_str=True).parameters
    return values | {
        each.name: _expanded(
            values[each.name], _holds_paths(declared[each.name].annotation), each.nargs == -1
        )
        for each in parameters
        if values.get(each.name)
    }


def _holds_paths(annotation: Any) -> bool:
    return annotation is Path or any(map(_holds_paths, get_args(annotation)))


def _expanded(value: Any, is_path: bool, takes_several: bool) -> Any:
    if not isinstance(value, tuple | list):
        return type(value)(at_home(str(value))) if is_path else value
    if not isinstance(value[0], str | Path):
        return value
    words = [
        at_home(word) if is_path else _PATH_IN_TEXT.sub(lambda found: at_home(found[0]), word)
        for word in map(str, value)
    ]
    if is_path or takes_several:
        words = [path for word in words for path in _matches(word)]
    return list(map(type(value[0]), words))


def _matches(pattern: str) -> list[str]:
    """In order of name. What exists, or matches nothing, stands for itself."""
    found = [] if os.path.lexists(pattern) else glob.glob(pattern.replace("[", "[[]"))  # noqa: PTH207
    return sorted(found) or [pattern]
