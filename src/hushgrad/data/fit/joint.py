"""What shows only against the joint statistics: that a site's column is unlike the other sites'."""

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64
from hushgrad.data.fit.evidence import one_each, people_by_value
from hushgrad.data.fit.number_misfits import against_scale, most_of
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.preprocess.columns import Column, NumberColumn
from hushgrad.data.preprocess.placeholders import is_code
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

# Chance does not keep so many people from the joint's common categories, or from every number but 0.
_NOT_CHANCE = 20
# The site lacks the categories of at least this share of the other sites' people, and of all people.
_OF_THE_OTHERS, _OF_ALL = 0.7, 0.15
_CHECK = "Check that it is recorded here as at the other sites. If it is not, the joint results are wrong."


def unlike_the_others(rows: Rows, statistics: Statistics, schema: Schema) -> dict[str, str]:
    """A warning for each undeclared column where a site's `rows` stand out. They are in the statistics."""
    warnings = {}
    part = min(len(rows.people) / statistics.people, 1) if statistics.people else 0.0
    for name, joint in statistics.columns.items():
        if name not in schema.columns or schema.columns[name].range or schema.columns[name].values:
            continue
        if isinstance(joint, NumberColumn):
            codes = is_code(rows.numbers[name])
            found = _numbers(one_each(rows.persons, np.where(codes, np.nan, rows.numbers[name])), joint, part)
        else:
            found = _categories(people_by_value(rows.persons, Coded.of(rows.categories[name])), joint, part)
        if found:
            warnings[name] = f"{quoted([name])} {found}. {_CHECK}"
    return warnings


def _numbers(values: F64, joint: NumberColumn, part: float) -> str:
    if len(values) < QUORUM or not joint.located:
        return ""
    centre, zeros, others = joint.centre, int((values == 0).sum()), values[values != 0]
    own, usual = NumberColumn.trimmed("", others), f"over all sites it is around {centre:.3g}"
    # Far below a site's other measurements, or below all of a narrow column, a 0 is no measurement.
    if len(others):
        apart = others[0] > own.centre / 4 > own.scale * 0.8 and len(np.unique(others)) > _NOT_CHANCE
    else:
        apart = centre > max(1.5 * joint.scale, 1)
    if apart and zeros >= max(_NOT_CHANCE, len(values) / 10):
        return f"is 0 for {zeros:,} of {len(values):,} people here, which may stand for missing, and {usual}"
    # A site with far larger numbers drags the joint mean along, and accounts for nearly all of it.
    dragged = 0 < 1.3 * centre < np.quantile(values, 0.25) and part * own.centre > 0.8 * centre
    if against_scale(values, centre, joint.scale) or (dragged and len(others) >= _NOT_CHANCE):
        return f"lies on another scale here: {most_of(values)}, and {usual}"
    return ""


def _categories(counts: dict[str, int], joint: Column, part: float) -> str:
    assert not isinstance(joint, NumberColumn)  # the caller has seen to that
    people, values = sum(counts.values()), pl.Series(["", *counts], dtype=pl.String)
    lacking = np.append(joint.shares, 0.0)
    lacking[joint.indices(values)] = 0
    # Nobody anywhere has the categories that noise made.
    share = float(lacking.sum()) - (sum(joint.shares) - joint.listed_share)
    if share < max(_OF_THE_OTHERS * (1 - part), _OF_ALL) or share * people < _NOT_CHANCE:
        return ""
    return (
        f"has other categories here ({quoted(counts, 5)}): nobody here has those of {min(share, 1):.0%} of "
        "the people at all sites"
    )
