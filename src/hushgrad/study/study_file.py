"""The study file: what the parties agree on, as TOML that a person can review. It is data, never code."""

import io
import json
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import tomli_w
from msgspec import Struct

from hushgrad.base.files import read_at_most
from hushgrad.data.options import Reading
from hushgrad.data.reading import SiteRows, read_site
from hushgrad.data.schema.schema import Description
from hushgrad.errors import DataError, StateError
from hushgrad.federation.agreement import Agreement
from hushgrad.protocol.terms import DEFAULT_DELTA
from hushgrad.transport.group import MAX_FILE_BYTES, Group
from hushgrad.transport.keys import HALF_BYTES, PublicKey

_LONGEST_TITLE = 200
_HEADING = """\
# A hushgrad study. Every party keeps a copy, and compares its digest: hushgrad study check FILE
# Comments and spacing do not count. Any other change makes another study.
"""


class Privacy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Nothing here has a default, so a line that is lost or misspelt is an error."""

    epsilon: float | Literal["none"]
    delta: float | None = None
    unit: Literal["person", "row"]

    def __post_init__(self) -> None:
        if (self.epsilon == "none") != (self.delta is None):
            raise ValueError('an epsilon needs a delta beside it, and epsilon = "none" takes no delta')


class StudyFile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The lines of a study file. Keys are in hex, and `data` is a `Description`."""

    hushgrad_study: Literal[1]
    title: str
    model: str
    rounds: int | None = None
    bits: float | None = None
    quorum: int | None = None
    coordinator: str
    privacy: Privacy
    data: dict[str, Any]
    sites: dict[str, str]
    keepers: dict[str, str] = {}

    def to_toml(self) -> str:
        return _HEADING + tomli_w.dumps(msgspec.to_builtins(self))


class Study:
    """A study file that has been checked.

    Raises:
        ValueError: Its lines contradict each other, or a setting is out of range.
        DataError: Its description of the data cannot be used.
    """

    def __init__(self, lines: StudyFile) -> None:
        self.lines, self.description = lines, Description.from_dict(lines.data)
        self.coordinator = _key("the coordinator", lines.coordinator)
        self.sites, self.keepers = _keys(lines.sites), _keys(lines.keepers)
        self.parties = self.sites | self.keepers
        self._check()
        self.group = Group(self.sites, self.keepers, lines.quorum)
        privacy = lines.privacy
        self.epsilon = None if privacy.epsilon == "none" else privacy.epsilon
        self.agreement = Agreement.of_study(
            self.description,
            self.coordinator,
            self.group,
            epsilon=self.epsilon,
            delta=DEFAULT_DELTA if privacy.delta is None else privacy.delta,
            model=lines.model,
            rounds=lines.rounds,
            bits=lines.bits,
            label=json.dumps([lines.title, *self.sites, *self.keepers]),
        )
        self.digest: str = self.agreement.digest

    @classmethod
    def parse(cls, text: str) -> Self:
        """Line endings and the spelling of accents can change on the way, so neither makes another study."""
        uniform = unicodedata.normalize("NFC", io.StringIO(text, newline=None).read())
        return cls(msgspec.convert(tomllib.loads(uniform), StudyFile))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `DataError`, naming the file and the line at fault."""
        try:
            return cls.parse(read_at_most(path, MAX_FILE_BYTES).decode("utf-8-sig"))
        except UnicodeDecodeError:
            reason = "it is not UTF-8 text"
        except tomllib.TOMLDecodeError as error:
            reason = f"it is not TOML: {error}"
        except (ValueError, DataError, RecursionError) as error:
            # Backticks would read as the names of options.
            reason = str(error).replace("`", "'").replace("$.", "").replace("Object ", "")
        raise DataError(f"the study file {path} cannot be used: {reason}")

    def read(self, table: Path, reading: Reading) -> SiteRows:
        """A site's rows. Raises `DataError` if its table does not fit."""
        if not len(rows := read_site(table, self.description, reading)):
            raise DataError(f"{table.name} has no row with a label that fits the study")
        return rows

    def name_of(self, key: PublicKey) -> str:
        for name, listed in self.parties.items():
            if listed == key:
                return name
        role = "the coordinator's key" if key == self.coordinator else f"the key {key.fingerprint}"
        raise StateError(f"{role} is not one of the study's sites or keepers")

    def roles(self) -> list[tuple[str, str]]:
        """Each party in words, with its key's fingerprint."""
        named = [("Coordinator", self.coordinator)]
        named += [(f"Site {name!r}", key) for name, key in self.sites.items()]
        named += [(f"Keeper {name!r}", key) for name, key in self.keepers.items()]
        return [(role, key.fingerprint) for role, key in named]

    def _check(self) -> None:
        lines = self.lines
        if len(lines.title) > _LONGEST_TITLE:
            raise ValueError(f"`title` has over {_LONGEST_TITLE} characters")
        if (lines.privacy.unit == "person") != (self.description.person is not None):
            raise ValueError('unit = "person" goes with a person column under [data], and "row" with none')
        if bool(self.keepers) != (lines.quorum is not None):
            raise ValueError("keepers and a quorum go together")
        if lines.bits is not None and lines.privacy.epsilon != "none":
            raise ValueError("`bits` applies only to a study without an epsilon")
        if len(set(self.parties.values())) < len(self.parties) or self.sites.items() - self.parties.items():
            raise ValueError("each party needs one name and one key of its own, also if it has two roles")
        if list(self.keepers.values()) == [self.coordinator]:
            raise ValueError("the coordinator cannot be the only keeper: it could then read each site's part")


def _keys(listed: dict[str, str]) -> dict[str, PublicKey]:
    """In the order of their names, so that the order of the lines does not matter."""
    for name in listed:
        if not (name.isprintable() and 0 < len(name) <= 100 and name == name.strip()):
            raise ValueError(f"a party's name is up to 100 printable characters, not {name[:120]!r}")
    return {name: _key(repr(name), listed[name]) for name in sorted(listed)}


def _key(whose: str, text: str) -> PublicKey:
    try:
        return PublicKey(bytes.fromhex(text))
    except ValueError:
        raise ValueError(f"the key of {whose} is not {4 * HALF_BYTES} hexadecimal digits") from None
