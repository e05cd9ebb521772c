"""What the text of a cell means: a missing value, a number, a date or a category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import polars as pl

MISSING_MARKS = ("", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#na")
SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# These can be real categories or classes, but never numbers.
MISSING_NUMBER_MARKS = ("none", "nil", "missing", "unknown", ".", "-", "--", "\u2013", "\u2014")

# An integer with thousands points, or a fraction with three decimals: the text cannot tell.
THREE_DECIMALS = r"^([+-]?[1-9][0-9]{0,2}\.[0-9]{3})$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T,]+\d\d?:\d\d.*)?$"
)


def stripped(cells: pl.Series) -> pl.Series:
    """Without the spaces, NULs, byte-order marks and zero-width spaces around them."""
    return cells.str.strip_chars().str.strip_chars("\0\ufeff\u200b")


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
    return cells.cast(pl.String).fill_null("").str.replace(THREE_DECIMALS, "${1}0")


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


def looks_numeric(cells: pl.Series) -> pl.Series:
    with_point, with_comma = parse_numbers(cells)
    return with_point.is_not_null() | with_comma.is_not_null()


def parse_numbers(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell as a number with a decimal point, and with a decimal comma; null where it is not one."""
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if plain.null_count() == 0:
        grouped = cells.str.contains(THREE_DECIMALS)
        pointed = cells.str.contains(".", literal=True)
        return plain, plain.set(pointed & ~grouped, None).zip_with(~grouped, (plain * 1000).round())
    distinct = cells.unique()
    if 2 * len(distinct) < len(cells):
        with_point, with_comma = parse_numbers(distinct)
        return cells.replace_strict(distinct, with_point), cells.replace_strict(distinct, with_comma)
    signed = _without_ornaments(cells)
    percent = 100 ** cells.str.ends_with("%").cast(pl.Float64)
    return _read(signed, ".", ",") / percent, _read(signed, ",", ".") / percent


def _without_ornaments(cells: pl.Series) -> pl.Series:
    """Drop currency and percent signs, and write the minus of `(12)` and `12-` in front."""
    text = cells.str.normalize("NFKC").str.replace("[\u2212\u2013]", "-")
    text = text.str.replace(r" ?\p{Sc} ?| ?%$", "")
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")


def _read(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    gap = f"[{thousands} '\u2019]"
    integer = rf"[0-9]*|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+"
    valid = text.str.contains(rf"(?i)^[+-]?(({integer})([{decimal}][0-9]*)?(e[+-]?[0-9]+)?|inf(inity)?)$")
    digits = text.str.replace_all(gap, "").str.replace(",", ".", literal=True)
    return digits.cast(pl.Float64, strict=False).set(~valid, None)
