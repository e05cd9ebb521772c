"""The operators and functions. Each works on a row's own values, and gives null where it cannot."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64
from hushgrad.data.expressions.row_values import Form, Kind, Value, applied, finite
from hushgrad.data.parsing.dates import as_dates, read_dates

# Joined text is missing past this length, so that columns which double each other cannot fill the memory.
MAX_TEXT = 1000
Operation = Callable[..., pl.Series]


def _numeric(function: Callable[..., F64]) -> Operation:
    def on_columns(*columns: pl.Series) -> pl.Series:
        arrays = [column.to_numpy() for column in columns]
        with np.errstate(all="ignore"):
            return finite(np.where(np.isnan(arrays).any(axis=0), np.nan, function(*arrays)))

    return on_columns


def _of_numbers(function: Callable[..., F64], *counts: int) -> list[Form]:
    number: list[Kind] = ["number"]
    return [(number * count, "number", _numeric(function)) for count in counts]


def _rounded(numbers: F64, digits: F64 | float = 0) -> F64:
    """Halves go away from zero, as in SQL."""
    scale = 10.0 ** np.trunc(digits)
    return np.asarray(np.copysign(np.floor(abs(numbers) * scale + 0.5), numbers) / scale)


def _shifted(days: pl.Series, by: pl.Series) -> pl.Series:
    return as_dates(days + by).cast(pl.Int32).cast(pl.Float64)


def _date_part(part: Callable[[pl.Series], pl.Series]) -> list[Form]:
    return [(["date"], "number", lambda days: part(as_dates(days)).cast(pl.Float64))]


def _whole_years(start: pl.Series, end: pl.Series) -> pl.Series:
    first, last = (as_dates(days).dt.strftime("%Y%m%d").cast(pl.Float64) for days in (start, end))
    return finite(np.trunc((last - first).to_numpy() / 10_000))


def _whole(numbers: pl.Series) -> pl.Series:
    """Null unless it is a whole number that could count characters or years."""
    fits = numbers.is_between(0, 9999) & (numbers == numbers.floor())
    return numbers.set(~fits.fill_null(False), None).cast(pl.Int64)


def _made_date(*parts: pl.Series) -> pl.Series:
    year, month, day = (_whole(part).cast(pl.String) for part in parts)
    return read_dates(year + "-" + month + "-" + day, "%Y-%m-%d")


def _substring(text: pl.Series, start: pl.Series, length: pl.Series | None = None) -> pl.Series:
    offset = _whole(start - 1)
    count = text.str.len_chars() if length is None else _whole(length)
    part = pl.select(pl.lit(text).str.slice(pl.lit(offset.fill_null(0)), pl.lit(count.fill_null(0))))
    return part.to_series().set(offset.is_null() | count.is_null(), None).replace("", None)


def _joined(first: pl.Series, second: pl.Series) -> pl.Series:
    too_long = (first.str.len_chars() + second.str.len_chars() > MAX_TEXT).fill_null(False)
    return first.set(too_long, None) + second


def _extreme(function: np.ufunc) -> list[Form]:
    kinds: tuple[Kind, ...] = ("date", "number")
    pick = _numeric(lambda *arrays: reduce(function, arrays))
    return [([kind] * count, kind, pick) for kind in kinds for count in range(2, 21)]


_DAYS: Form = (["date", "date"], "number", operator.sub)
OPERATORS: dict[str, list[Form]] = {
    "+": [
        *_of_numbers(np.add, 2),
        (["date", "number"], "date", _shifted),
        (["number", "date"], "date", _shifted),
    ],
    "-": [
        _DAYS,
        *_of_numbers(np.subtract, 2),
        *_of_numbers(np.negative, 1),
        (["date", "number"], "date", lambda days, by: _shifted(days, -by)),
    ],
    "*": _of_numbers(np.multiply, 2),
    "/": _of_numbers(np.divide, 2),
    "%": _of_numbers(np.fmod, 2),
    "||": [(["text", "text"], "text", _joined)],
    "AND": [(["condition", "condition"], "condition", operator.and_)],
    "OR": [(["condition", "condition"], "condition", operator.or_)],
    "NOT": [(["condition"], "condition", operator.invert)],
}
FUNCTIONS: dict[str, list[Form]] = {
    "ABS": _of_numbers(np.abs, 1),
    "ROUND": _of_numbers(_rounded, 1, 2),
    "FLOOR": _of_numbers(np.floor, 1),
    "CEIL": _of_numbers(np.ceil, 1),
    "SQRT": _of_numbers(np.sqrt, 1),
    "EXP": _of_numbers(np.exp, 1),
    "LN": _of_numbers(np.log, 1),
    "LOG10": _of_numbers(np.log10, 1),
    "POWER": _of_numbers(np.power, 2),
    "LEAST": _extreme(np.minimum),
    "GREATEST": _extreme(np.maximum),
    "DAYS_BETWEEN": [(["date", "date"], "number", lambda start, end: end - start)],
    "YEARS_BETWEEN": [(["date", "date"], "number", _whole_years)],
    "YEAR": _date_part(lambda dates: dates.dt.year()),
    "MONTH": _date_part(lambda dates: dates.dt.month()),
    "DAY": _date_part(lambda dates: dates.dt.day()),
    "MAKE_DATE": [(["number", "number", "number"], "date", _made_date)],
    "LOWER": [(["text"], "text", lambda text: text.str.to_lowercase())],
    "UPPER": [(["text"], "text", lambda text: text.str.to_uppercase())],
    "LENGTH": [(["text"], "number", lambda text: text.str.len_chars().cast(pl.Float64))],
    "LEFT": [(["text", "number"], "text", lambda text, count: _substring(text, count * 0 + 1, count))],
    "SUBSTRING": [
        (["text", "number"], "text", _substring),
        (["text", "number", "number"], "text", _substring),
    ],
}
COMPARISONS: dict[str, Operation] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def comparable(text: pl.Series, cased: bool) -> pl.Series:
    return text if cased else text.str.to_lowercase()


def compared(sign: str, left: Value, right: Value) -> Value:
    """As dates, or else as numbers, or else as text. Two cells are never put in order by their text."""
    compare, cased = COMPARISONS[sign], left.cased or right.cased
    kinds: Sequence[Kind] = ("date", "number", "condition") if sign in ("=", "<>") else ("date", "number")
    forms: list[Form] = [([kind, kind], "condition", compare) for kind in kinds]
    if sign in ("=", "<>") or {"text"} in (left.views.keys(), right.views.keys()):
        fold = partial(comparable, cased=cased)
        forms.append((["text", "text"], "condition", lambda one, other: compare(fold(one), fold(other))))
    return applied(sign, forms, [left, right])
