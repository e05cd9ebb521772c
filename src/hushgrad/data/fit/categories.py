"""Categories in other codes or spellings. `counts` are of people, by value, with the commonest first."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

import polars as pl

from hushgrad.data.fit.misfit import Misfit
from hushgrad.data.options import FILL_IN
from hushgrad.data.parsing.cells import looks_numeric, quoted
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, MAX_WIDTH, indices_in

# An unlisted value stands in for a listed one that nobody has, if this share of the people have it.
_STANDS_IN = 0.2
# Two words are one, misspelt, if they are this alike. "femal" and "female" are, "Ireland" and "Iceland" not.
_ALIKE = 0.9
# A line of a map lists at most so many values.
_MOST_SHOWN = 20


def unlisted_in(counts: Mapping[str, int], values: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """The counts of what `values` do not list, and the `values` that nobody has."""
    levels = indices_in(pl.Series(list(counts), dtype=pl.String), values, -1)
    unlisted = {value: count for (value, count), at in zip(counts.items(), levels, strict=True) if at < 0}
    held = set(levels.tolist())
    return unlisted, [value for at, value in enumerate(values) if value and at not in held]


def against_values(
    name: str, counts: Mapping[str, int], values: Sequence[str], outcomes: Mapping[str, int] | None = None
) -> Iterator[Misfit]:
    """What plainly contradicts declared `values`. An outcome has its included people's counts in `outcomes`.

    A row whose outcome is not listed is left out, so there one class is too many. Elsewhere a cell is only
    missing, and a list need not have every rare category.
    """
    (unlisted, absent), people = unlisted_in(counts, values), sum(counts.values())
    common, others = [value for value, count in unlisted.items() if count >= QUORUM], sum(unlisted.values())
    # A list that was cut off at the commonest categories may well leave out most rows.
    mostly = others >= 2 * (people - others) + QUORUM and len(values) not in (MAX_CATEGORIES, MAX_WIDTH)
    standing_in = absent and len(values) <= QUORUM and any(unlisted[x] >= _STANDS_IN * people for x in common)
    lost = outcomes and any(outcomes.get(value, 0) >= QUORUM for value in common)
    if mostly or standing_in or lost or any(_misspelt(value, values) for value in common[:_MOST_SHOWN]):
        found = f"should hold {quoted(values, 10)}, but {others:,} people have {quoted(unlisted, 5)}"
        yield recoding(name, found + f", and nobody has {quoted(absent, 5)}" * bool(absent), counts, values)


def recoding(
    name: str, finding: str, counts: Mapping[str, int], values: Sequence[str], *, by_size: bool = False
) -> Misfit:
    """With the values that a map should translate into `values`."""
    unlisted, absent = unlisted_in(counts, values)
    # Where 1 and 2 stand for 0 and 1, or for no and yes, the 1 must change too.
    shifted = absent and looks_numeric(list(counts)).all()
    keys = sorted(list(counts if shifted else unlisted)[:_MOST_SHOWN])
    guesses = [_abbreviated(key, values) for key in keys]
    # M alone could be male or mujer.
    if None in guesses or not len(set(guesses)) == len(keys) == len([each for each in values if each]):
        guesses = [None] * len(keys)
    advice = 'Say what each stands for, or "" for a missing value'
    lines = {key: guess or FILL_IN for key, guess in zip(keys, guesses, strict=True)}
    return Misfit(name, finding, advice, values=lines, by_size=by_size)


def _abbreviated(key: str, values: Sequence[str]) -> str | None:
    starts = [value for value in values if key.isalpha() and value.casefold().startswith(key.casefold())]
    return starts[0] if len(starts) == 1 else None


def _misspelt(key: str, values: Sequence[str]) -> bool:
    """Only single words count, since "stage II" is nearly "stage III"."""
    words = [value.casefold() for value in values if value.isalpha() and len(value) >= 4]
    initial = len(key) == 1 and len(words) == len(values) and _abbreviated(key, values)
    return bool(key.isalpha() and (initial or get_close_matches(key.casefold(), words, 1, _ALIKE)))
