"""Fills a dataclass of settings from named values, such as a function's keywords."""

import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from hushgrad.base.files import PathLike, at_home

T = TypeVar("T")

# A setting that takes several values is named in the singular, as its option is.
_SINGULAR = {"methods": "method", "categories": "category", "numbers": "number", "subgroups": "subgroup"}
_TYPES = {"int": "a whole number", "float": "a number", "str": "text", "bool": "True or False"}


def keyword(field: str) -> str:
    """What users call a field of settings."""
    return _SINGULAR.get(field, field)


def keywords_of(*kinds: Any) -> list[str]:
    return [keyword(each.name) for kind in kinds for each in fields(kind)]


def as_path(path: PathLike) -> Path:
    return Path(at_home(path))


def settings_from(kind: type[T], arguments: dict[str, Any]) -> T:
    """Take the arguments that `kind` has fields for, and check their ranges. `None` leaves the default."""
    given = {
        each.name: _fitted(value, each.type)
        for each in fields(kind)  # type: ignore[arg-type]
        if (value := arguments.get(keyword(each.name))) is not None
    }
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise ValueError(_in_plain_words(str(error), given)) from None


def _fitted(value: Any, annotation: Any) -> Any:
    """NumPy's values become Python's, text a path, and one value a list of one, as the field needs."""
    value = value.tolist() if hasattr(value, "tolist") else value
    allowed = (annotation, *get_args(annotation))
    if Path in allowed and isinstance(value, str | os.PathLike):
        return as_path(value)
    origins: list[Any] = [get_origin(each) for each in allowed]
    if tuple in origins:
        return [_fitted(each, None) for each in (value if isinstance(value, list | tuple | set) else [value])]
    return value


def _in_plain_words(reason: str, given: dict[str, Any]) -> str:
    if not (found := re.fullmatch(r"(.*) - at `\$\.(\w+)\S*`", reason)):
        return reason
    fault, name = found.groups()
    if limit := re.fullmatch(r"Expected `\w+` (.*)", fault):
        return f"`{keyword(name)}` must be {limit[1].replace('>=', 'at least').replace('<=', 'at most')}"
    expected = re.match(r"Expected `(\w+)", fault)
    takes = f"takes {_TYPES[expected[1]]}, not" if expected and expected[1] in _TYPES else "cannot be"
    return f"`{keyword(name)}` {takes} {given[name]!r:.60}"
