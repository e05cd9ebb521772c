"""For each column, what a schema expects beside what a table has."""

import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.data.fit.categories import unlisted_in
from hushgrad.data.fit.examining import Fit
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.numbers import NumberCells, far_outside
from hushgrad.data.schema.schema import ColumnSchema, Schema

_SHOWN = 6


def side_by_side(fit: Fit, schema: Schema) -> list[tuple[str, str, str]]:
    """Each column's name, what is expected and what was found. Counts are of people, gaps aside."""
    lines = []
    for name, column in schema.columns.items():
        if name in fit.numbers:
            found = _numbers(fit.numbers[name], column)
            unread, empty = _gaps(NumberCells.of(fit.table, name, column.unit))
        else:
            found, cells = _categories(fit.counts[name], column), fit.table.categories(name)
            unread, empty = 0, cells.count(cells.values == "")
        found += f"; {unread:,} unreadable, and so missing" * bool(unread)
        found += f"; {empty:,} empty" * (0 < empty < len(fit.table))
        if name in fit.absent:
            found = "no such column" + (f"; {quoted([own])} has {found}" if (own := fit.absent[name]) else "")
        lines.append((name, _expected(column), found))
    return lines


def _expected(column: ColumnSchema) -> str:
    if column.kind == "category":
        return quoted(column.values, _SHOWN) or "categories"
    what = "numbers" if column.range is None else f"{column.range[0]:g} to {column.range[1]:g}"
    return f"{what} {column.unit}".strip()


def _numbers(values: F64, column: ColumnSchema) -> str:
    if not len(values):
        return "no numbers"
    if values[0] == values[-1]:
        return f"only {values[0]:g}"
    found = f"{values[0]:g} to {values[-1]:g}, median {np.median(values):g}"
    if column.range and (outside := int(((values < column.range[0]) | (values > column.range[1])).sum())):
        far = int(far_outside(values, column.range).sum())
        found += f"; {outside:,} outside" + f", {far:,} of them so far as to be missing" * bool(far)
    return found


def _gaps(cells: NumberCells) -> tuple[int, int]:
    """How many cannot be read, and how many are empty or marked as missing."""
    values, unfit = cells.values("."), cells.misfits()
    return int((unfit | np.isinf(values)).sum()), int((np.isnan(values) & ~unfit).sum())


def _categories(counts: dict[str, int], column: ColumnSchema) -> str:
    found = ", ".join(f"{count:,} {quoted([value])}" for value, count in list(counts.items())[:_SHOWN])
    found += f" and {len(counts) - _SHOWN:,} more" * (len(counts) > _SHOWN)
    if column.values and (unlisted := unlisted_in(counts, column.values)[0]):
        found += f"; {sum(unlisted.values()):,} not listed ({quoted(unlisted, 3)})"
    return found or "no values"
