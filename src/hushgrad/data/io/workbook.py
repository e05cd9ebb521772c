"""Reads a sheet of a workbook as a grid."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile
from zlib import error as ZlibError

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from hushgrad.data.io.grid import Grid, check_size
from hushgrad.data.parsing.cells import name_key, quoted, typed_text
from hushgrad.errors import DataError

# Rows move into polars this many at a time, since a Python string takes several times the memory.
_BATCH_ROWS = 5000
# The library lays out the whole rectangle around a sheet's cells, at 32 bytes each. That is refused
# when the rectangle is large (64 MB) and nearly empty.
_LARGE_AREA = 2_000_000
_MIN_FILLED_SHARE = 0.02
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*?\br=.([A-Z]{1,3})([0-9]{1,9})[^>]*(?<!/)>")


def read_sheets(path: Path, sheet: str | None) -> dict[str, Grid]:
    """The named sheet, or else all that are visible."""
    try:
        _refuse_stray_cells(path)
        with CalamineWorkbook.from_path(path) as book:
            names = _sheets_to_read(path, book, sheet)
            return {name: Grid.joined(path, _batches(path, book, name)) for name in names}
    except (CalamineError, BadZipFile, ZlibError) as error:
        raise DataError(f"{path.name} is not a workbook that can be read: {error}") from error


def choose_sheet(path: Path, grids: dict[str, Grid], wanted: Sequence[str]) -> Grid:
    """The only one with data, or else the only one that mentions `wanted`."""
    filled = [name for name, grid in grids.items() if len(grid)] or list(grids)[:1]
    chosen = [name for name in filled if _mentions(grids[name], wanted)] or filled
    if len(chosen) != 1:
        raise DataError(f"{path.name} has data in the sheets {quoted(filled)}; choose one with `sheet=NAME`")
    return grids[chosen[0]]


def _sheets_to_read(path: Path, book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        return [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    matches = [name for name in book.sheet_names if name_key(name) == name_key(sheet)]
    if not matches:
        raise DataError(f"{path.name} has no sheet {sheet!r}; its sheets are {quoted(book.sheet_names)}")
    return matches[:1]


def _batches(path: Path, book: CalamineWorkbook, name: str) -> Iterator[Grid]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    check_size(path, sheet.total_width, sheet.total_width * sheet.total_height)
    try:
        rows = enumerate(sheet.to_python(skip_empty_area=False), 1)
    except BaseException as error:
        # A panic in the library's Rust is no `Exception`, and its class cannot be imported.
        if type(error).__name__ not in ("OverflowError", "PanicException"):
            raise
        raise DataError(
            f"{path.name} has a cell in the sheet {name!r} that is formatted as a date or a duration, but "
            "whose number is too large for one; correct it, or format its column as numbers"
        ) from None
    while batch := [(line, [typed_text(cell) for cell in row]) for line, row in islice(rows, _BATCH_ROWS)]:
        yield Grid.of_lines(path, batch)


def _mentions(grid: Grid, wanted: Sequence[str]) -> bool:
    head = {name_key(cell) for row in grid.head() for cell in row}
    return all(name_key(name) in head for name in wanted)


def _refuse_stray_cells(path: Path) -> None:
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        for member in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                _check_area(path, _filled_cells(archive, member))


def _filled_cells(archive: ZipFile, member: str) -> Iterator[tuple[bytes, bytes]]:
    """The column and row of each cell of an .xlsx sheet that holds something."""
    with archive.open(member) as xml:
        unfinished_tag = b""
        while chunk := xml.read(2**20):
            text = unfinished_tag + chunk
            unfinished_tag = text[text.rfind(b">") + 1 :][-1000:]
            yield from _FILLED_CELL.findall(text)


def _check_area(path: Path, cells: Iterator[tuple[bytes, bytes]]) -> None:
    count, last_row, letters = 0, 0, {b"A"}
    for column, row in cells:
        count, last_row = count + 1, max(last_row, int(row))
        letters.add(column)
    last_column = max(letters, key=lambda column: (len(column), column))
    width = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last_column)))
    if width * last_row > max(_LARGE_AREA, count / _MIN_FILLED_SHARE):
        raise DataError(
            f"{path.name} has a sheet of only {count:,} cells that reaches to {last_column.decode()}"
            f"{last_row}; delete the stray cells far from the table, or save the table as CSV"
        )
