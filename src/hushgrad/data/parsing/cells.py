"""What the text of a cell means: a missing value, a number, a date or a category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import F64

MISSING_MARKS = ("", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#na")
SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# These can be real categories or classes, but never numbers.
BLANK_SIGNS = (".", "-", "--", "\u2013", "\u2014")
MISSING_NUMBER_MARKS = ("none", "nil", "missing", "unknown", *BLANK_SIGNS)

# Every kind of space, and what else is invisible around a cell: NULs, byte-order marks, zero-width spaces.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"

# An integer with thousands points, or a fraction with three decimals: the text cannot tell.
THREE_DECIMALS = r"^([+-]?[1-9][0-9]{0,2}\.[0-9]{3})$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T,]+\d\d?:\d\d.*)?$"
)
# A laboratory writes <0.12 for a value that is too small to measure.
LIMIT = "^([<>]=?|[\u2264\u2265]) ?"
# Every number has one of these, however much of "inf" a currency sign has pushed apart.
_DIGITS = "[0-9]|(?i:n.*f)"


class Numbers(NamedTuple):
    """Cells read with a decimal point and with a decimal comma; NaN where that gives no number.

    `plain` marks the numbers that are written as a program writes them.
    """

    with_point: F64
    with_comma: F64
    plain: NDArray[np.bool_]

    @property
    def readable(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.with_point) & np.isnan(self.with_comma))

    @property
    def ambiguous(self) -> NDArray[np.bool_]:
        return (self.with_point < self.with_comma) | (self.with_point > self.with_comma)

    @property
    def comma_lead(self) -> NDArray[np.int8]:
        """1 for a cell that only a decimal comma explains, and -1 for one that only a point does."""
        return np.isnan(self.with_point).astype(np.int8) - np.isnan(self.with_comma)

    def among(self, marks: Sequence[str]) -> NDArray[np.bool_]:
        """Whether each is one of `marks` as a number, so that 999 also stands for 999.0."""
        listed = parse_numbers(pl.Series(marks))
        return np.isin(self.with_point, listed.with_point) | np.isin(self.with_comma, listed.with_comma)


def stripped(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(PADDING)


def name_key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def quoted(names: Iterable[str], limit: int = 30) -> str:
    """A list of users' names for a message: short, and with control characters spelled out."""
    listed = list(names)
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in listed[:limit])
    return shown + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def typed_text(value: object) -> str:
    """A workbook's typed value as text that can be read in only one way."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else re.sub(THREE_DECIMALS, r"\g<1>0", repr(value))
    return str(value)


def as_text(cells: pl.Series) -> pl.Series:
    """A column of typed numbers as text that can be read in only one way. Text stays as it is."""
    if cells.dtype == pl.String:
        return cells
    text = cells.cast(pl.String).fill_null("")
    return text if cells.dtype.is_integer() else text.str.replace(THREE_DECIMALS, "${1}0")


def is_missing(cells: pl.Series, marks: Sequence[str]) -> pl.Series:
    known = [*MISSING_MARKS, *SPREADSHEET_ERRORS, *(mark.strip().lower() for mark in marks)]
    return cells.str.to_lowercase().is_in(known)


def normalized(cells: pl.Series) -> pl.Series:
    """A category with its accents, spaces and `1.0` for `1` made uniform."""
    uniform = cells.str.normalize("NFKC").str.replace_all(r"\s+", " ")
    return uniform.str.replace(r"^(-?[0-9]+)[.,]00?$", "${1}")


def folded(values: pl.Series) -> pl.Series:
    """What decides whether two categories are the same: not letter case, nor a full stop at the end."""
    return values.str.to_lowercase().str.replace(r"([^.])\.$", "${1}")


def category_key(values: pl.Series, leading_zeros: bool = False) -> pl.Series:
    """`folded`, and with one spelling for what programs export in several: `True`, `yes`, `01` and `1`.

    With `leading_zeros`, `01` stays apart. Model files hold hashes of these keys, so they must not change.
    """
    keys = folded(values).str.replace(rf"^(-?){'' if leading_zeros else '0*'}([0-9]+)([.,]0*)?$", "${1}${2}")
    keys = keys.str.replace(r"^(-?[0-9]+)[.,]([0-9]*[1-9])0*$", "${1}.${2}")
    return keys.replace({"true": "1", "yes": "1", "false": "0", "no": "0"})


def uses_case(distinct: pl.Series) -> bool:
    """Whether letter case carries meaning among these categories, and is no mere habit of typing.

    It does in genotypes, where `Aa` stands beside `AA` or `aa`, and where `A` and `a` are all that there is.
    """
    distinct = distinct.filter(distinct != "")
    twins = distinct.filter(folded(distinct).is_duplicated()).to_list()
    if len(distinct) == len(twins) == 2 and len(twins[0]) == 1:
        return True
    return any(is_genotype(value) for value in twins)


def is_genotype(value: str) -> bool:
    """Whether `value` is pairs of one letter, as `AaBB` and `A/a` are, and some pair has both cases."""
    pairs = re.fullmatch(r"(?i)(([a-z])[/|]?\2 ?)+", value)
    return bool(pairs) and not re.fullmatch(r"(([a-zA-Z])[/|]?\2 ?)+", value)


def looks_numeric(cells: pl.Series | Sequence[str]) -> NDArray[np.bool_]:
    return parse_numbers(pl.Series(cells, dtype=pl.String)).readable


def parse_numbers(cells: pl.Series) -> Numbers:
    """What a cell reads as depends on that cell alone."""
    with_point = cells.cast(pl.Float64, strict=False).to_numpy()
    plain = ~np.isnan(with_point)
    if cells.dtype.is_numeric():
        return Numbers(with_point, with_point, plain)
    with_comma = with_point
    if (pointed := cells.str.contains(".", literal=True)).any():
        with_comma = np.where(pointed.to_numpy(), np.nan, with_point)
        grouped = cells.str.contains(THREE_DECIMALS).arg_true().to_numpy()
        with_comma[grouped] = (with_point[grouped] * 1000).round()
    others = np.flatnonzero(~plain)
    if len(others) and (text := cells.gather(others).str.normalize("NFKC")).str.contains(_DIGITS).any():
        signed = _without_ornaments(text)
        percent = np.where(cells.gather(others).str.ends_with("%").to_numpy(), 100, 1)
        with_point, with_comma = with_point.copy(), with_comma.copy()
        with_point[others] = _read(signed, ".", ",") / percent
        with_comma[others] = _read(signed, ",", ".") / percent
    return Numbers(with_point, with_comma, plain)


def _without_ornaments(cells: pl.Series) -> pl.Series:
    """Drop currency, percent and limit signs, and write the minus of `(12)` and `12-` in front."""
    text = cells.str.replace(LIMIT, "").str.replace("[\u2212\u2013]", "-")
    text = text.str.replace(r" ?\p{Sc} ?| ?%$", "")
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")


def _read(text: pl.Series, decimal: str, thousands: str) -> F64:
    gap = f"[{thousands} '\u2019]"
    grouped, fraction = rf"[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+", f"([{decimal}][0-9]*)?"
    number = f"{grouped}{fraction}|[0-9]*{fraction}(e[+-]?[0-9]+)?|inf(inity)?"
    valid = text.str.contains(f"(?i)^[+-]?({number})$")
    digits = text.str.replace_all(gap, "").str.replace(",", ".", literal=True)
    return np.where(valid.to_numpy(), digits.cast(pl.Float64, strict=False).to_numpy(), np.nan)
