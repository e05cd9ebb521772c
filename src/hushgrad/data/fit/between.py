"""The check of `train`'s files against each other, in what no schema declares."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64
from hushgrad.data.fit.categories import recoding, unlisted_in
from hushgrad.data.fit.examining import Fit
from hushgrad.data.fit.misfit import Misfit
from hushgrad.data.fit.number_misfits import against_scale, other_units
from hushgrad.data.parsing.cells import category_key, quoted
from hushgrad.data.parsing.votes import NO_SAY, QUORUM
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.schema.schema import Schema

# A class is not absent by chance from files that should have had this many people of it.
_NOT_CHANCE = 10
# Codes are at most so many, among at least so many people. Longer lists differ honestly, as wards do.
_FEW_CODES, _ENOUGH_PEOPLE = 3, 20
# Two files have other codes if this share of the people in each have one that the other lacks.
_OTHER_CODES = 0.15


def against_earlier(
    fit: Fit, earlier: Sequence[Fit], schema: Schema, classes: str | None
) -> Iterator[Misfit]:
    """What plainly contradicts the `earlier` files. `classes` names the outcome, unless it is declared."""
    where = earlier[0].table.file if len(earlier) == 1 else "the files before it"
    for name, column in schema.columns.items():
        if column.range or (column.values and name != classes):
            continue
        if name in fit.numbers:
            own, others = fit.numbers[name], np.sort(np.concatenate([each.numbers[name] for each in earlier]))
            if _on_another_scale(own, others):
                yield other_units(name, own, NumberColumn.fit(name, others).centre, f"in {where}")
            else:
                yield from _other_codes(name, _as_codes(own), _as_codes(others), where)
            continue
        before = dict(sum((Counter(each.counts[name]) for each in earlier), Counter()).most_common())
        yield from (_new_classes if name == classes else _other_codes)(name, fit.counts[name], before, where)


def _on_another_scale(own: F64, others: F64) -> bool:
    """Each must look so from the other, lest a few people's mean be taken for a scale."""
    if min(len(own), len(others)) < QUORUM or own[0] == own[-1] or others[0] == others[-1]:
        return False
    middle, usual = np.median(own), np.median(others)
    if middle == usual or 0.6 * usual < middle < 1.7 * usual:
        return False
    mine, theirs = NumberColumn.fit("", own), NumberColumn.fit("", others)
    return against_scale(own, theirs.centre, theirs.scale) and against_scale(others, mine.centre, mine.scale)


def _as_codes(values: F64) -> dict[str, int]:
    codes, counts = np.unique_counts(values)
    few = len(codes) <= _FEW_CODES and (codes == codes.round()).all()
    return {f"{code:.0f}": int(count) for code, count in zip(codes, counts, strict=True)} if few else {}


def _common(counts: Mapping[str, int]) -> list[str]:
    """The values that five people have, each in one spelling."""
    values = pl.Series([value for value, count in counts.items() if count >= QUORUM], dtype=pl.String)
    return values.filter(category_key(values).is_first_distinct()).sort().to_list()


def _new(counts: Mapping[str, int], others: Mapping[str, int]) -> dict[str, int]:
    """The values that five people have here, and hardly anyone among `others`."""
    seen = category_key(
        pl.Series([each for each, count in others.items() if count > NO_SAY], dtype=pl.String)
    )
    unlisted = unlisted_in(counts, seen.unique().to_list())[0]
    return {value: count for value, count in unlisted.items() if count >= QUORUM}


def _new_classes(
    name: str, own: Mapping[str, int], before: Mapping[str, int], where: str
) -> Iterator[Misfit]:
    """A second class is never new, since a site may have only one."""
    if all(before.get(value, 0) > NO_SAY for value in own):
        return
    ratio, known = sum(before.values()) / max(sum(own.values()), 1), _common(before)
    new = {value: count for value, count in _new(own, before).items() if count * ratio >= _NOT_CHANCE}
    if new and len(known) > 1:
        found = (
            f"holds {quoted(known, 10)} in {where}, but here {sum(new.values()):,} people have "
            f"{quoted(new, 5)}, which can only be a class of its own if `schema` lists it"
        )
        yield recoding(name, found, own, known, by_size=True)


def _other_codes(
    name: str, own: Mapping[str, int], before: Mapping[str, int], where: str
) -> Iterator[Misfit]:
    if all(before.get(value, 0) > NO_SAY for value, count in own.items() if count >= QUORUM):
        return
    if not 2 <= len(known := _common(before)) == len(_common(own)) <= _FEW_CODES:
        return
    for counts, others in ((own, before), (before, own)):
        people = sum(counts.values())
        if people < _ENOUGH_PEOPLE or sum(_new(counts, others).values()) < _OTHER_CODES * people:
            return
    found = f"holds {quoted(known)} in {where}, but {quoted(_common(own))} here"
    yield recoding(name, found, own, known, by_size=True)
