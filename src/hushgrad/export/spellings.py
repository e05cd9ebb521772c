"""Regular expressions, in RE2's syntax, for all the cells that `predict` reads as one category.

ONNX cannot change a text, so these undo what `data.parsing.cells` does to a cell. Only Unicode's
normalisation is beyond them.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

import polars as pl

from hushgrad.data.parsing.cells import MISSING_MARKS, PADDING, SPREADSHEET_ERRORS, category_key, folded
from hushgrad.data.preprocess.columns import CategoryColumn
from hushgrad.data.preprocess.hashed import HashedColumn

_WORDS = {"1": "|true|yes", "0": "|false|no"}
# Python takes the four separators of ASCII for spaces, but Unicode does not.
_SPACES = [each for each in PADDING if each.isspace() and each not in "\x1c\x1d\x1e\x1f"]
# Vowels and final consonants, which join the letter before them.
_HANGUL = range(0x1161, 0x11C3)


def patterns_of(column: CategoryColumn | HashedColumn, names: Sequence[str]) -> list[str]:
    """One for each of `names`, which are among the column's categories. No cell matches two."""
    texts = pl.Series(names, dtype=pl.String)
    if isinstance(column, HashedColumn):
        keys = category_key(texts, column.leading_zeros)
        found = map(_exactly, names) if column.cased else (_by_key(x, column.leading_zeros) for x in keys)
        return list(map(_padded, found))
    # A looser reading counts only where it leaves one category, as in `indices_in`.
    keys, folds = category_key(texts), folded(texts)
    return [
        _padded(_by_key(key, False) if by_key else _in_any_case(fold) if by_case else _exactly(name))
        for name, key, fold, by_key, by_case in zip(
            names, keys, folds, keys.is_unique(), folds.is_unique(), strict=True
        )
    ]


def missing_pattern(marks: Iterable[str]) -> str:
    known = (*MISSING_MARKS, *SPREADSHEET_ERRORS, *(mark.strip().lower() for mark in marks))
    return _padded(f"(?i:{'|'.join(map(_exactly, known))})")


@cache
def unnormalised_pattern() -> str:
    """For cells with a character that normalisation might change, such as a superscript or a loose accent."""
    changing = (
        each
        for each in map(chr, range(0x80, 0x30000))
        if not unicodedata.is_normalized("NFKC", each) or unicodedata.combining(each)
    )
    return f"(?s:.*{_one_of({*changing, *map(chr, _HANGUL)} - {*_SPACES})}.*)"


def _exactly(name: str) -> str:
    return _literal(name) + "([.,]00?)?" * bool(re.fullmatch("-?[0-9]+", name))


def _in_any_case(fold: str) -> str:
    return f"(?i:{_exactly(fold)}|{_literal(fold)}{_full_stop(fold)})"


def _by_key(key: str, leading_zeros: bool) -> str:
    if whole := re.fullmatch("(-?)([0-9]+)", key):
        digits = f"{whole[1]}{'' if leading_zeros else '0*'}{whole[2]}"
        return rf"(?i:{digits}(,0*|\.0+)?{_WORDS.get(key, '')})\.?"
    if fraction := re.fullmatch(r"(-?[0-9]+)\.([0-9]*[1-9])", key):
        return rf"{fraction[1]}[.,]{fraction[2]}0*\.?"
    return _in_any_case(key)


def _full_stop(text: str) -> str:
    return r"\.?" if text and not text.endswith(".") else ""


def _literal(text: str) -> str:
    """Any run of spaces reads as one."""
    plain = (each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)
    return "".join(plain).replace(r"\x{20}", f"{_one_of(_SPACES)}+")


def _padded(pattern: str) -> str:
    return f"{_one_of(PADDING)}*({pattern}){_one_of(PADDING)}*"


def _one_of(characters: Iterable[str]) -> str:
    runs = groupby(enumerate(sorted(map(ord, characters))), lambda pair: pair[1] - pair[0])
    ends = [(run[0][1], run[-1][1]) for run in (list(each) for _, each in runs)]
    return "[" + "".join(rf"\x{{{low:x}}}" + rf"-\x{{{high:x}}}" * (high > low) for low, high in ends) + "]"
