"""The TOML files that users write: study files, site maps and schemas."""

import io
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from hushgrad.base.files import read_at_most


def parse_toml(text: str) -> dict[str, Any]:
    """Line endings and the spelling of accents can change on the way, so neither makes another document."""
    try:
        return tomllib.loads(unicodedata.normalize("NFC", io.StringIO(text, newline=None).read()))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not TOML: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_toml(path: Path, most_bytes: int = 2**23) -> dict[str, Any]:
    """Raises ValueError with a reason that can follow "cannot be used:"."""
    if len(content := read_at_most(path, most_bytes + 1)) > most_bytes:
        raise ValueError(f"it is larger than {most_bytes >> 20} MiB")
    try:
        return parse_toml(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
