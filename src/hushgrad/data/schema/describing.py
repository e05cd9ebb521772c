"""Copies a sample's common categories and rough ranges into a schema. No epsilon covers them."""

import math
from collections.abc import Collection

import numpy as np
from msgspec import structs

from hushgrad.base.buffers import F64
from hushgrad.data.fit.number_misfits import is_placeholder
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.votes import NO_SAY
from hushgrad.data.reading import parse_number_columns
from hushgrad.data.schema.column_kinds import Sample
from hushgrad.data.schema.schema import Range, Schema

SHARED_BY = 10
# With fewer people, another site's numbers are too often outside their range.
_FOR_A_RANGE = 20
# Unlisted categories are missing. So a list that leaves out more of the sample is worse than none.
_COVERED = 0.75
# A range is widened by this share of its width, and by more for a sample of under 100 people.
_MARGIN = 0.1
# A code such as 999 is no value if it lies so many times the others' width beyond them.
_APART = 3


def described(schema: Schema, sample: Sample, times: Collection[str | None]) -> tuple[Schema, list[str]]:
    """`schema` with the values and ranges that it lacks, and notes on that. The `times` start at 0."""
    columns, bare = dict(schema.columns), []
    numbers = parse_number_columns(sample.table, schema.units, schema.decimal)
    for name, column in schema.columns.items():
        if column.values or column.range or column.deviation:
            continue
        if name in numbers and (found := rounded_range(numbers[name])):
            low = min(found[0], 0) if name in times else found[0]
            columns[name] = structs.replace(column, range=(low, found[1]))
        elif name not in numbers and len(values := sample.common(name, SHARED_BY, _COVERED)) > 1:
            columns[name] = structs.replace(column, values=tuple(values), cased=False)
        else:
            bare.append(name)
    notes = [
        f"Copied from the sample: the categories that at least {SHARED_BY} people share, and rounded "
        "ranges. No epsilon covers them. Check that they suit every site."
    ]
    notes += [f"The sample is too small or too uniform to describe {quoted(bare)}."] * bool(bare)
    return structs.replace(schema, columns=columns), notes


def rounded_range(values: F64) -> Range | None:
    """Round numbers around `values`, less any one or two that lie far from the rest."""
    values = np.sort(values[~np.isnan(values)])
    codes = is_placeholder(values) & (values != 0)
    if len(rest := values[~codes][NO_SAY:-NO_SAY]) and (width := _APART * np.ptp(rest)):
        values = values[~codes | ((values > rest[0] - width) & (values < rest[-1] + width))]
    if len(values) < _FOR_A_RANGE:
        return None
    low, middle, high = map(float, values[[NO_SAY, len(values) // 2, -1 - NO_SAY]])
    if not 1e-100 < (width := high - low) < 1e100:
        return None
    margin = width * max(_MARGIN, SHARED_BY / len(values))
    step, reach = 10.0 ** math.floor(math.log10(width / 2)), width
    if (values == values.round()).all() and width < SHARED_BY:
        # Codes and small counts.
        margin, step, reach = math.floor(margin), 1, SHARED_BY
    elif high - middle > _APART * (middle - low):
        # A long tail goes on well beyond any sample.
        high += width / 2
    near = values[(values >= low - reach) & (values <= high + reach)]
    start = math.floor(min(low - margin, near[0]) / step) * step
    ends = (max(start, 0) if near[0] >= 0 else start, math.ceil(max(high + margin, near[-1]) / step) * step)
    first, last = (float(f"{end:.15g}") for end in ends)
    return (first, last) if first < last else None
