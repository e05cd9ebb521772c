"""The library names a setting as `name` or `name=value`. On the command line that reads as its option."""

import re

_SETTING = re.compile(r"(?<!['\"])`([a-z_]+)(?:=([^`]*))?`")
# Where the library's name for a setting is not the option's own.
_OPTIONS = {"methods": "method", "categories": "category", "numbers": "number"}


def option(setting: str) -> str:
    return "--" + _OPTIONS.get(setting, setting).replace("_", "-")


def in_options(text: str) -> str:
    """`text` with `header_row=3` written as --header-row 3."""
    return _SETTING.sub(lambda found: " ".join(filter(None, [option(found[1]), found[2]])), text)
