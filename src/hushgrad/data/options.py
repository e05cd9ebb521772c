"""What a user can say about a table. Standard library only, so the command line imports it for free."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

# In the lines that a check suggests, what only the user can know.
FILL_IN = "FILL_IN"


@dataclass(frozen=True)
class ColumnMap:
    """A line of a site map: how one column is made from the file's.

    Attributes:
        source: The line's `from`: a column of the file, or an expression. By default, the column itself.
        values: For each of the site's codes, the study's. Other cells stay as they are.
        missing: The codes that mark a missing value in the cells that `source` reads.
        date_format: How those cells write a date.
        confirmed: The site's word that the column is right, however unlike the others' its values are.
    """

    source: str | None = None
    values: dict[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    date_format: str | None = None
    confirmed: bool = False

    def line(self, name: str) -> str:
        """As it would stand in a map, for the column `name`."""
        values = ", ".join(f"{_key(code)} = {_text(value)}" for code, value in self.values.items())
        parts = {
            "from": self.source and _text(self.source),
            "values": values and f"{{ {values} }}",
            "missing": self.missing and f"[{', '.join(map(_text, self.missing))}]",
            "date_format": self.date_format and _text(self.date_format),
            "confirmed": self.confirmed and "true",
        }
        return f"{_key(name)} = {{ {', '.join(f'{key} = {each}' for key, each in parts.items() if each)} }}"


def _text(text: str) -> str:
    return "".join(
        each if each.isprintable() else f"\\U{ord(each):08x}" for each in json.dumps(text, ensure_ascii=False)
    )


def _key(text: str) -> str:
    return text if re.fullmatch("[A-Za-z0-9_-]+", text) else _text(text)


@dataclass(frozen=True)
class SiteMap:
    """How one site's file becomes a study's columns. It stays at the site.

    Attributes:
        name: That of its file.
        columns: Its lines, by the study's names.
        date_format: That of every column whose line gives none.
        reading: What its [reading] says, for the record.
    """

    name: str
    columns: dict[str, ColumnMap]
    date_format: str | None = None
    reading: tuple[str, ...] = ()

    def described(self) -> list[str]:
        lines = [*self.reading, *(each.line(name) for name, each in self.columns.items())]
        return [f"Site map {self.name}: {line}" for line in lines]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a file was saved. `None` means: tell from the file, and refuse it where that is ambiguous.

    `map` is the file's site map. `files` has, by their stems, the files that are read in a way of their own.
    `backbone` is the folder of the pretrained network that reads its pictures. None of the three belongs in
    anything that leaves the site.
    """

    no_header: bool = False
    header_row: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    map: SiteMap | None = None
    files: tuple[tuple[str, "Reading"], ...] = ()
    backbone: Path | None = None

    def of_file(self, stem: str) -> "Reading":
        return dict(self.files).get(stem, self)

    def __post_init__(self) -> None:
        if self.header_row is not None and self.header_row < 1:
            raise ValueError(f"`header_row` counts from 1, not {self.header_row}")
        if self.header_row is not None and self.no_header:
            raise ValueError("`header_row` and `no_header` contradict each other")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` is '.' or ',', not {self.decimal!r}")
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"`separator` is one character or 'tab', not {self.separator!r}")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What a table's columns are for. A column is given by its name, its number (from 1) or `last`.

    `person` tells whose row it is, and `rows_are_people` states that no one has two. With `event`, the label
    is a time, and that column says whether it ended in the event, which is its `event_value`. `entry` is the
    time at which a row comes under observation. `pictures` names each row's picture file.
    """

    label: str | None = None
    site: str | None = None
    person: str | None = None
    rows_are_people: bool = False
    event: str | None = None
    event_value: str | None = None
    entry: str | None = None
    pictures: str | None = None
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    schema: Path | None = None

    @property
    def named(self) -> list[str]:
        """The columns with a single role, by which a header is recognised."""
        return list(filter(None, [self.label, self.site, self.person, self.event, self.entry, self.pictures]))
