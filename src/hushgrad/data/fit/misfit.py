"""A way in which a column contradicts what is expected of it, and the site map's line that would mend it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hushgrad.data.io.table import Table
from hushgrad.data.options import FILL_IN, ColumnMap, Reading
from hushgrad.data.parsing.cells import name_key, quoted


@dataclass(frozen=True)
class Misfit:
    """It can quote cells and exact counts, so it is for the table's own staff.

    Attributes:
        column: Its name in the study.
        finding: What is wrong, as the rest of a sentence that starts with the column.
        advice: A sentence on what to do.
        source: The line's new `from`, in which `{}` stands for the old one.
        values: More `values` for the line.
        missing: More marks for the line.
        by_size: Whether it rests only on how large or common values are, which a site can confirm.
    """

    column: str
    finding: str
    advice: str
    source: str | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    by_size: bool = False

    def __str__(self) -> str:
        return f"{quoted([self.column])} {self.finding}. {self.advice}."

    def mended(self, line: ColumnMap) -> ColumnMap:
        source = line.source
        if self.source not in (None, "{}"):
            source = str(self.source).replace("{}", _operand(line.source or self.column, line.source is None))
        return replace(
            line, source=source, values={**line.values, **self.values}, missing=(*line.missing, *self.missing)
        )


def line_of(reading: Reading, name: str) -> ColumnMap:
    """A column's line in the site map, which is empty if it has none."""
    lines = reading.map.columns.items() if reading.map else ()
    return next((line for key, line in lines if name_key(key) == name_key(name)), ColumnMap())


def unconfirmed(misfits: Sequence[Misfit], reading: Reading) -> list[Misfit]:
    return [each for each in misfits if not (each.by_size and line_of(reading, each.column).confirmed)]


def remedy(stem: str, misfits: Sequence[Misfit], reading: Reading) -> list[str]:
    """The whole [columns] of a site map that would mend `misfits`, with a sentence on how to use it."""
    lines = {name_key(key): (key, each) for key, each in (reading.map.columns if reading.map else {}).items()}
    if not (mendable := [each for each in misfits if each.source or each.values or each.missing]):
        return []
    for misfit in mendable:
        line = lines.get(name_key(misfit.column), ("", ColumnMap()))[1]
        lines[name_key(misfit.column)] = misfit.column, misfit.mended(line)
    block = [line.line(name) for name, line in lines.values()]
    steps = (
        f"Review these lines, replace each {FILL_IN}," if FILL_IN in "".join(block) else "Review these lines,"
    )
    opening = [f"{steps} save them as a site map, and pass it with `map={{{stem!r}: FILE}}`."]
    if any(each.by_size for each in misfits):
        opening += ["Where a column is right as it stands, write { confirmed = true } for its line."]
    return [*opening, "", "[columns]", *block]


def refusal(
    table: Table, against: str, misfits: Sequence[Misfit], reading: Reading, faults: Sequence[str] = ()
) -> str:
    """All of a table's misfits and other `faults`, a line each, and then their remedy."""
    listed = [f"  {each}" for each in (*misfits, *faults)]
    return "\n".join(
        [f"{table.file} does not fit {against}:", *listed, *remedy(table.stem, misfits, reading)]
    )


def _operand(source: str, is_name: bool) -> str:
    """A line's `from` is an expression, or else a header as the file has it."""
    from hushgrad.data.expressions.expression import parse_expression  # loads sqlglot

    try:
        if list(parse_expression(source).names) == [source]:
            return source
    except ValueError:
        is_name = True
    return '"' + source.replace('"', '""') + '"' if is_name else f"({source})"
