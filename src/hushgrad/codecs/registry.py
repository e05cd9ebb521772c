"""The one list of methods. Reading it imports no codec, so that the command line starts quickly."""

from dataclasses import MISSING, dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushgrad.codecs.base import Codec


@dataclass(frozen=True)
class Method:
    """A codec's class by its address. A `private` method spends an epsilon; a `grouped` one needs a group.

    A budget cut into reports below `least_useful_epsilon` buys much more noise than it buys rounds.
    `sampled_values` is how many values a message carries by default, for a method that sends only a sample.
    """

    address: str
    private: bool = False
    least_useful_epsilon: float = 0.0
    sampled_values: int | None = None
    grouped: bool = False

    @property
    def codec_class(self) -> "type[Codec]":
        found: type[Codec] = resolve_name(f"hushgrad.codecs.{self.address}")
        return found


METHODS = {
    "plain": Method("plain:Plain"),
    "ternary": Method("ternary:Ternary"),
    "multilevel": Method("multilevel:Multilevel"),
    "secure": Method("secure.secure:Secure", grouped=True),
    "secure-dp": Method("secure.dp:SecureDP", private=True, grouped=True),
    "sqsgd": Method("local.sqsgd:SqSGD", private=True, least_useful_epsilon=100.0, sampled_values=256),
    "private": Method("local.private:Private", private=True, least_useful_epsilon=8.0),
}


def settings_of(method: str) -> dict[str, Any]:
    """Each setting of a method with its default, which is `MISSING` where there is none."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    return {field.name: field.default for field in fields(METHODS[method].codec_class)}


def codec_named(method: str, /, **settings: Any) -> "Codec":
    """Build a codec from its method's name and its settings."""
    defaults = settings_of(method)
    if unknown := sorted(settings.keys() - defaults.keys()):
        raise ValueError(f"the method {method} has no setting {unknown[0]!r}")
    if missing := [setting for setting, value in (defaults | settings).items() if value is MISSING]:
        raise ValueError(f"the method {method} needs {' and '.join(f'`{name}`' for name in missing)}")
    return METHODS[method].codec_class(**settings)


def codec_from(method: str, /, **offered: Any) -> "Codec":
    """Build a codec from those of the `offered` settings that it has, for callers that try every method."""
    return codec_named(method, **{name: offered[name] for name in settings_of(method).keys() & offered})
