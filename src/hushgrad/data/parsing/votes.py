"""Decisions about a private table that no one person can turn.

Each is a count of people, which adding or removing a person changes by at most one. Between the counts that
mean no and those that mean yes lie counts that are refused. So of two tables that differ in one person,
either both get the same answer, or one is refused on its own machine before anything has left it.
"""

from collections.abc import Mapping

import numpy as np

from hushgrad.data.parsing.numbers import NumberReader
from hushgrad.errors import DataError

# So few people never have a say, and so many always do.
NO_SAY = 2
QUORUM = 5


def carried(support: float, too_close: str) -> bool:
    """Whether `support` is a clear yes. Raises `too_close` as a DataError unless it is a clear no."""
    if NO_SAY < support < QUORUM:
        raise DataError(too_close)
    return support >= QUORUM


def decimal_marks(reader: NumberReader, units: Mapping[str, str], usual: str | None) -> dict[str, str]:
    """The mark of each column in `units`, by the vote of the evidence rows, one for each person.

    A column has the table's mark unless it clearly shows the other. So has a table the `usual` one.
    """
    table = reader.table
    shown, ambiguous, unexplained = {}, {}, np.zeros(len(table), bool)
    for name, unit in units.items():
        cells, numbers = reader.readings(name, unit)
        shown[name] = reader.seen(cells.spread(numbers.comma_lead))
        differs = numbers.ambiguous
        if differs.any():
            ambiguous[name] = int(cells.where(differs).argmax())
            # Between commas, or in a typed file, 1.234 has a decimal point unless the table shows otherwise.
            has_comma = abs(numbers.with_point) > abs(numbers.with_comma)
            unexplained |= cells.where(differs & ((table.separator not in (",", None)) | has_comma))
    if table.reading.decimal or not ambiguous:
        return dict.fromkeys(units, table.reading.decimal or ".")
    name, row = next(iter(ambiguous.items()))
    unclear = (
        f"{table.locate(row)}: {table.quote(name, row)} can be read in two ways, and too few "
        "numbers show which is meant; pass `decimal=.` or `decimal=,`"
    )
    comma_lead = int(np.sign(np.sum(list(shown.values()), axis=0)).sum())
    mark = _vote(comma_lead, usual or ".", unclear)
    if usual is None and 0 <= comma_lead <= NO_SAY < unexplained[reader.evidence].sum():
        raise DataError(unclear)
    return {
        name: _vote(int(shown[name].sum()), mark, unclear) if name in ambiguous else mark for name in units
    }


def _vote(comma_lead: int, default: str, unclear: str) -> str:
    if default == ".":
        return "," if carried(comma_lead, unclear) else "."
    return "." if carried(-comma_lead, unclear) else ","
