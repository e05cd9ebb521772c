"""Errors in the words of the command line."""

import os
import re
from pathlib import Path

_SETTING = re.compile(r"(?<!['\"])`([a-z_]+)(?:=([^`]*))?`")
# Where the library's name for a setting is not the option's own.
_OPTIONS = {"methods": "method", "categories": "category", "numbers": "number"}


def option(setting: str) -> str:
    return "--" + _OPTIONS.get(setting, setting).replace("_", "-")


def in_options(text: str) -> str:
    """The library names a setting as `name` or `name=value`. This writes `header_row=3` as --header-row 3."""
    return _SETTING.sub(lambda found: " ".join(filter(None, [option(found[1]), found[2]])), text)


def file_trouble(error: OSError) -> str:
    """The path and what is wrong with it, with no error number."""
    if not (isinstance(error.filename, str | os.PathLike) and error.strerror):
        return str(error)
    path = Path(error.filename)
    if isinstance(error, FileNotFoundError):
        return f"there is no file {path}" if path.parent.is_dir() else f"{path}: its folder does not exist"
    return f"{path}: {error.strerror.lower()}"
