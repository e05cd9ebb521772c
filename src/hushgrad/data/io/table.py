"""A table as named columns, from CSV, Excel, Parquet, SPSS, Stata or SAS."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.io.delimited import read_delimited
from hushgrad.data.io.grid import Grid, any_filled
from hushgrad.data.io.grid_columns import distinct_names, named_columns, repeat_name, unnamed
from hushgrad.data.io.parquet import read_parquet
from hushgrad.data.io.picture_folder import SUFFIXES, read_folder
from hushgrad.data.io.statistical import FORMATS, Labels, read_statistical
from hushgrad.data.io.workbook import choose_sheet, read_sheets
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import as_text, is_missing, name_key, normalized, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq", ".parq")
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class Table:
    """Columns hold text, or typed numbers. `lines` holds each row's line in the file.

    `separator` is None unless the file is text. In a `private` table, no one person may turn a decision.
    `stem` is that of its source. A `typed` source names its columns, so that no header had to be found.
    A file has the `folder` from which the paths in its cells start. A `listing` is of that folder's pictures,
    which may be `divided` between folders for training and for testing.
    The `settled` columns were made by a site map or an expression, after missing codes were taken out.
    Of those, the `computed` come from expressions, and so tell nothing that other columns do not.
    `included` says which rows meet a study's criteria, if it has any.
    The columns in `labels` hold the value labels of a statistical program, in the place of its codes.
    """

    file: str
    columns: dict[str, Coded]
    lines: NDArray[np.int64]
    reading: Reading
    separator: str | None = None
    notes: tuple[str, ...] = ()
    private: bool = False
    stem: str = ""
    typed: bool = False
    folder: Path | None = None
    listing: bool = False
    divided: bool = False
    settled: frozenset[str] = frozenset()
    computed: frozenset[str] = frozenset()
    included: NDArray[np.bool_] | None = None
    labels: Mapping[str, Labels] = field(default_factory=dict)
    _categories: dict[str, Coded] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    def filter(self, kept: NDArray[np.bool_]) -> "Table":
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        included = None if self.included is None else self.included[rows]
        return replace(self, columns=columns, lines=self.lines[rows], included=included)

    def marks(self, name: str) -> tuple[str, ...]:
        """The user's marks for a missing value in a column."""
        return () if name in self.settled else self.reading.missing

    def with_codes(self, names: Collection[str]) -> "Table":
        """With these columns' own codes again, in the place of any value labels."""
        if not (chosen := self.labels.keys() & set(map(self.named, names))):
            return self
        codes = {
            name: self.columns[name].map(partial(pl.Series.replace, old=self.labels[name])) for name in chosen
        }
        labels = {name: each for name, each in self.labels.items() if name not in chosen}
        return replace(self, columns=self.columns | codes, labels=labels)

    def numbered(self, count: int, optional: str | None = None) -> "Table":
        """With the names of a table of `count` columns and no header, less `optional` if one is missing."""
        names = [unnamed(index) for index in range(count)]
        if len(self.columns) == count - 1:
            names = [name for name in names if name != optional]
        cells = list(self.columns.values())
        # Separators at the ends of lines make further columns with nothing in them.
        if len(cells) < len(names) or any_filled(cells[count:], len(self)).any():
            raise DataError(
                f"{self.file} has {len(cells)} columns, but stands for a table with no header, and needs "
                f"its {count} columns" + (f", or {count - 1} without the label" if optional else "")
            )
        return replace(self, columns=dict(zip(names, cells, strict=False)))

    def locate(self, row: int) -> str:
        return self.place_of(self.lines[row])

    def place_of(self, line: int) -> str:
        return f"{self.file}, {'line' if self.separator else 'row'} {line}"

    def quote(self, name: str, row: int) -> str:
        """A cell, for a message."""
        return quoted(as_text(self.columns[name].cells(slice(row, row + 1))))

    def categories(self, name: str) -> Coded:
        """A column's values in a uniform spelling, with every missing mark as the empty string."""
        if name not in self._categories:
            self._categories[name] = self.columns[name].text().map(partial(uniform, marks=self.marks(name)))
        return self._categories[name]

    def named(self, name: str) -> str | None:
        """The column of this name, whatever its letter case and spacing."""
        return name if name in self.columns else self._by_key.get(name_key(name))

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {name_key(column): column for column in reversed(self.columns)}

    def find(self, column: str, setting: str) -> str:
        """The column that a user means by a name, a number from 1, or `last`."""
        names = list(self.columns)
        if (name := self.named(column)) is not None:
            if repeat_name(name, 2) in self.columns:
                raise DataError(f"{self.file} has several columns {name!r}; give `{setting}` a column number")
            return name
        if name_key(column) == "last":
            return names[-1]
        if column.isdecimal() and 1 <= int(column) <= len(names):
            return names[int(column) - 1]
        raise DataError(f"{self.file} has no column {column!r} for `{setting}`. {self.describe_columns()}")

    def with_names(self, names: Sequence[str], whose: str) -> "Table":
        """With these columns spelled as in `names`. Refuses one that is absent, or that is there twice."""
        if absent := quoted(name for name in names if self.named(name) is None):
            raise DataError(f"{self.file} lacks {whose} columns {absent}. {self.describe_columns()}")
        new = {self.find(name, "columns"): name for name in names}
        columns = {new.get(name, name): cells for name, cells in self.columns.items()}
        labels = {new.get(name, name): each for name, each in self.labels.items()}
        settled, computed = (frozenset(new.get(x, x) for x in each) for each in (self.settled, self.computed))
        return replace(self, columns=columns, settled=settled, computed=computed, labels=labels)

    def describe_columns(self) -> str:
        if len(self.columns) == 1 and self.separator:
            return f"It reads as one column, {quoted(self.columns)}; name its separator with `separator`"
        if self.reading.no_header:
            return f"Its columns are numbered 1 to {len(self.columns)}"
        if self.typed:
            return f"Its columns are {quoted(self.columns)}"
        return f"Its columns are {quoted(self.columns)}; if those are not the names, pass `header_row=N`"


def uniform(text: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Categories in one spelling, with every mark for a missing value as the empty string."""
    spelled = normalized(text)
    return spelled.set(is_missing(text, marks) | is_missing(spelled, marks), "")


class TableSource(ABC):
    """A file or a frame, which may be read as a table in several ways.

    Attributes:
        name: What messages call it.
        stem: The name of its site, by which a setting can be for it alone.
        identity: What two sources share if they are one file or one frame.
    """

    def __init__(self, name: str, stem: str, identity: Hashable) -> None:
        self.name, self.stem, self.identity = name, stem, identity

    @abstractmethod
    def read(self, reading: Reading, wanted: Sequence[str] = (), *, private: bool = False) -> Table:
        """`wanted` holds names that the header should have, which help to find that row.

        With `private`, no row of data can become the header, add a column, or have another row skipped. A
        row of totals then stays in the table.
        """


class TableFile(TableSource):
    """It is parsed once, so it can be a pipe. A folder is read as the list of its pictures."""

    def __init__(self, path: Path, stem: str | None = None) -> None:
        name = path.name or path.resolve().name
        super().__init__(name, stem or (name if path.is_dir() else path.stem), path.resolve())
        self.path = path
        self._delimited = cache(partial(read_delimited, path))
        self._sheets = cache(partial(read_sheets, path))
        self._parquet = cache(partial(read_parquet, path))
        self._statistical = cache(partial(read_statistical, path))
        self._listing = cache(partial(read_folder, path))

    def read(self, reading: Reading, wanted: Sequence[str] = (), *, private: bool = False) -> Table:
        path, suffix, reading = self.path, self.path.suffix.lower(), reading.of_file(self.stem)
        wanted = [name for name in wanted if not name.isdecimal() and name_key(name) != "last"]
        if path.is_dir():
            columns, notes, divided = self._listing()
            table = replace(table_of_columns(self.name, columns.items(), [], reading), notes=tuple(notes))
            return replace(table, stem=self.stem, private=private, folder=path, listing=True, divided=divided)
        if not path.is_file() and not path.is_fifo():
            raise DataError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        if path.name.lower().endswith(_ARCHIVES):
            raise DataError(f"{path.name} is an archive; unpack it, and name the table inside")
        if suffix in SUFFIXES:
            raise DataError(f"{path.name} is one picture; name the folder that holds the classes' subfolders")
        if suffix in _PARQUET:
            columns, left_out = self._parquet()
            table = table_of_columns(path.name, columns.items(), left_out, reading)
        elif suffix in FORMATS:
            columns, labels = self._statistical(reading.encoding)
            table = replace(table_of_columns(path.name, columns.items(), [], reading), labels=labels)
        elif suffix in _WORKBOOKS:
            sheet = choose_sheet(path, self._sheets(reading.sheet), wanted)
            table = _from_grid(path, sheet, None, reading, wanted, private)
        else:
            grid, separator = self._delimited(reading.encoding, reading.separator)
            if separator == " " and len(wanted) == 1 and len(grid) and [" ".join(grid.row(0))] == wanted:
                # It is the one column that is wanted, and its spaces stand between words.
                grid, separator = self._delimited(reading.encoding, ",")
            table = _from_grid(path, grid, separator, reading, wanted, private)
        if not len(table):
            raise DataError(f"{path.name} has column names but no rows")
        return replace(table, stem=self.stem, private=private, folder=path.parent)


def as_source(file: Path | TableSource) -> TableSource:
    return TableFile(file) if isinstance(file, Path) else file


def path_of(file: Path | TableSource) -> Path | None:
    """None for a frame."""
    return file if isinstance(file, Path) else file.path if isinstance(file, TableFile) else None


def refuse_repeats(sources: Sequence[TableSource]) -> None:
    for at, source in enumerate(sources):
        if any(source.identity == other.identity for other in sources[:at]):
            what = "file" if path_of(source) else "frame"
            raise DataError(f"a {what} is named twice, so its people would count twice")


def read_table(
    file: Path | TableSource, reading: Reading, wanted: Sequence[str] = (), *, private: bool = False
) -> Table:
    """`TableSource.read`, for a path too."""
    return as_source(file).read(reading, wanted, private=private)


def _from_grid(
    path: Path, grid: Grid, separator: str | None, reading: Reading, wanted: Sequence[str], private: bool
) -> Table:
    columns, lines, notes = named_columns(path, grid, separator, reading, wanted, private)
    return Table(path.name, columns, lines, reading, separator, notes)


def table_of_columns(
    file: str,
    flat: Collection[tuple[str, Coded]],
    left_out: list[str],
    reading: Reading,
    every_row: bool = False,
) -> Table:
    """From a source that names and types its columns. Rows with nothing in them go, unless `every_row`."""
    notes = (f"Dropped, as lists or bytes: {quoted(left_out)}.",) if left_out else ()
    names, cells = [name.strip() or unnamed(at) for at, (name, _) in enumerate(flat)], [x for _, x in flat]
    columns, height = dict(zip(distinct_names(names), cells, strict=True)), max(map(len, cells), default=0)
    reading = replace(reading, no_header=False)
    table = Table(file, columns, np.arange(1, height + 1), reading, notes=notes, typed=True)
    return table if every_row else table.filter(any_filled(cells, height))
