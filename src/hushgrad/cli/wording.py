"""Errors in the words of the command line."""

import os
import re
from pathlib import Path

# In "Expected `int`, got `str`", msgspec names types.
_SETTING = re.compile(r"(?<!['\"])(?<!Expected )(?<!, got )(?<!field )`([a-z_]+)(?:=([^`]*))?`")
# A value for one site alone, as in {'north': FILE}.
_FOR_ONE = re.compile(r"""\{['"](.*)['"]: (\w+)\}""")


def in_options(text: str) -> str:
    """The library names a setting as `name` or `name=value`. This writes `header_row=3` as --header-row 3."""
    return _SETTING.sub(_as_option, text)


def _as_option(found: re.Match[str]) -> str:
    option = "--" + found[1].replace("_", "-")
    return " ".join(filter(None, [option, _FOR_ONE.sub(r"\1=\2", found[2] or "")]))


def file_trouble(error: OSError) -> str:
    """The path and what is wrong with it, with no error number."""
    if not (isinstance(error.filename, str | os.PathLike) and error.strerror):
        return str(error)
    path = Path(error.filename)
    if isinstance(error, FileNotFoundError):
        return f"there is no file {path}" if path.parent.is_dir() else f"{path}: its folder does not exist"
    return f"{path}: {error.strerror.lower()}"
