"""The study file's lines: TOML that a person can review. It is data, never code."""

import hashlib
import json
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta, Struct

from hushgrad.analyses.analysis import Analysis, Settings
from hushgrad.analyses.kinds import ANALYSES
from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON

MAX_ANALYSES = 20
_HEADING = """\
# A hushgrad study. Every party keeps a copy, and compares its digest: hushgrad study check FILE
# Comments and spacing do not count. Any other change makes another study.
"""


class Privacy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Nothing here has a default, so a line that is lost or misspelt is an error."""

    epsilon: Annotated[float, Meta(ge=MIN_EPSILON, le=MAX_EPSILON)] | Literal["none"]
    delta: Annotated[float, Meta(gt=0)] | None = None
    unit: Literal["person", "row"]

    def __post_init__(self) -> None:
        if (self.epsilon == "none") != (self.delta is None):
            raise ValueError('an epsilon needs a delta beside it, and epsilon = "none" takes no delta')


class StudyFile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Keys are in hex. `data` is a `Schema`, and each of `analyses` the `Settings` of its kind."""

    hushgrad_study: Literal[2]
    title: Annotated[str, Meta(max_length=200)]
    bits: float | None = None
    quorum: int | None = None
    coordinator: str | None = None
    privacy: Privacy
    data: dict[str, Any]
    analyses: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MAX_ANALYSES)]
    sites: dict[str, str] = {}
    keepers: dict[str, str] = {}

    def to_toml(self) -> str:
        """Each column has one line, and each analysis a table of its own, so that more are easy to add."""
        lines = msgspec.to_builtins(self)
        data = {name: value for name, value in lines.pop("data").items() if name != "columns"}
        tables = [("[data]", data)] * bool(data) + [("[data.columns]", self.data["columns"])]
        tables += [("[[analyses]]", each) for each in lines.pop("analyses")]
        written = ["\n".join(["", heading, *map(_line, each.items()), ""]) for heading, each in tables]
        parties = {name: lines.pop(name) for name in ("sites", "keepers") if name in lines}
        return "".join(
            [_HEADING, tomli_w.dumps(lines), *written, "\n" * bool(parties), tomli_w.dumps(parties)]
        )


def _line(pair: tuple[str, Any]) -> str:
    return tomli_w.dumps({pair[0]: 0}).removesuffix("0\n") + _inline(pair[1])


def _inline(value: Any) -> str:
    """tomli_w gives every table a heading, and every item of a list a line."""
    if isinstance(value, dict):
        return f"{{ {', '.join(map(_line, value.items()))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return tomli_w.dumps({"_": int(value) if whole else value}).removeprefix("_ = ").removesuffix("\n")


def digest_of(document: dict[str, Any]) -> str:
    """The SHA-256 of what a valid file says. Of its tables, only the columns have an order that counts."""
    columns = [
        [name, {"kind": each} if isinstance(each, str) else each]
        for name, each in document["data"]["columns"].items()
    ]
    said = document | {"data": document["data"] | {"columns": columns}}
    # Whole numbers are read back as floats, so that 3 and 3.0 say the same.
    uniform = json.loads(json.dumps(said, default=str), parse_int=float)
    return hashlib.sha256(json.dumps(uniform, sort_keys=True).encode()).hexdigest()


def analysis_named(kind: object) -> type[Analysis[Any, Any]]:
    kinds = {each.settings_type.__struct_config__.tag: each for each in ANALYSES}
    if not isinstance(kind, str) or kind not in kinds:
        raise ValueError(f"an analysis's kind is one of {', '.join(map(str, kinds))}, not {kind!r:.60}")
    return kinds[kind]


def settings_in(lines: dict[str, Any]) -> Settings:
    return msgspec.convert(lines, analysis_named(lines.get("kind")).settings_type)
