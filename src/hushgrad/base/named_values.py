"""Fills a dataclass of settings from named values, such as a command's arguments."""

import re
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def settings_from(kind: type[T], arguments: dict[str, Any]) -> T:
    """Take the arguments that `kind` has fields for, and check their ranges. `None` leaves the default."""
    try:
        return msgspec.convert({name: value for name, value in arguments.items() if value is not None}, kind)
    except msgspec.ValidationError as error:
        reason = re.sub(r"^Expected `\w+` (.*) - at `\$\.(\w+)`$", r"`\2` must be \1", str(error))
        raise ValueError(reason.replace("be >=", "be at least").replace("be <=", "be at most")) from None
