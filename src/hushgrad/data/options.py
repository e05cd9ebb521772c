"""What a user can say about a table. Standard library only, so the command line imports it for free."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a file was saved. `None` means: tell from the file, and refuse it where that is ambiguous."""

    no_header: bool = False
    header_row: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    missing: tuple[str, ...] = ()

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
    is a time, and that column says whether it ended in the event.
    """

    label: str | None = None
    site: str | None = None
    person: str | None = None
    rows_are_people: bool = False
    event: str | None = None
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    schema: Path | None = None

    @property
    def named(self) -> list[str]:
        """The columns with a single role, by which a header is recognised."""
        return [name for name in (self.label, self.site, self.person, self.event) if name]
