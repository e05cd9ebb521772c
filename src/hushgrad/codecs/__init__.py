"""One module per method, with encoding beside decoding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushgrad.codecs.base import Codec

METHODS = {
    "plain": "Plain",
    "ternary": "Ternary",
    "multilevel": "Multilevel",
    "sqsgd": "SqSGD",
    "private": "Private",
}


def codec_class(name: str) -> "type[Codec]":
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    found: type[Codec] = getattr(import_module(f"hushgrad.codecs.{name}"), METHODS[name])
    return found


def codec_named(name: str, /, **settings: Any) -> "Codec":
    """Build a codec from its method's name and its settings."""
    from dataclasses import MISSING, fields

    codec = codec_class(name)
    defaults = {field.name: field.default for field in fields(codec)}
    if unknown := sorted(settings.keys() - defaults.keys()):
        raise ValueError(f"the method {name} has no setting {unknown[0]!r}")
    if missing := [setting for setting, value in (defaults | settings).items() if value is MISSING]:
        raise ValueError(f"the method {name} needs {' and '.join(missing)}")
    return codec(**settings)
