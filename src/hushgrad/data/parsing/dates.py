"""Reads cells as dates, each by itself. A date is a number of days since 1970, and its time is ignored."""

import re
from datetime import date

import polars as pl

_EPOCH = date(1970, 1, 1)
FIRST_DAY, LAST_DAY = (date(1000, 1, 1) - _EPOCH).days, (date.max - _EPOCH).days
_TIME = r"(?i)[ T,:]+[0-9]{1,2}:[0-9]{2}[0-9:.,]* ?([ap]m)? ?(z|utc|[+-][0-9:]+)?$"
_DIRECTIVE = "%[YymdbB]"
# For each way to write a date that all read alike: its shape, and its formats once its marks are hyphens.
_CLEAR = {
    r"^[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}$": ["%Y-%m-%d"],
    r"^(18|19|20|21)[0-9]{6}$": ["%Y%m%d"],
    r"(?i)^([0-9]{1,2}-?[a-z]+-?|[a-z]+-[0-9]{1,2}-)[0-9]{4}$": ["%d%B%Y", "%d-%B-%Y", "%B-%d-%Y"],
}
_YEAR_LAST = r"^[0-9]{1,2}-[0-9]{1,2}-[0-9]{4}$"
_SHORT_YEAR = r"(?i)^[0-9]{1,2}(-[0-9]{1,2}-|-?[a-z]{3}-?)[0-9]{2}$"


def check_format(date_format: str) -> None:
    """Raises ValueError unless `read_dates` can use it."""
    parts = "".join(sorted(re.findall(_DIRECTIVE, date_format))).replace("%", "").lower()
    if (
        "%" in re.sub(_DIRECTIVE, "", date_format)
        or not (len(date_format) <= 40 and date_format.isprintable())
        or "".join(sorted(parts.replace("b", "m"))) not in ("y", "my", "dmy")
    ):
        raise ValueError(
            'a date format is such as "%d/%m/%Y": %d for the day, %m or %b for the month, and %Y or %y for '
            "the year. Leave out any time of day"
        )


def read_dates(text: pl.Series, date_format: str | None = None) -> pl.Series:
    """Null where a cell is no date, or could be two. The dates of a typed file need no `date_format`."""
    text = text.str.replace(_TIME, "")
    if date_format:
        typed = _parsed(text, "%Y-%m-%d", r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")
        return _parsed(text, date_format.replace("%b", "%B")).fill_null(typed)
    text = _hyphenated(text)
    day_first, month_first = _both_ways(text)
    days = day_first.fill_null(month_first).set((day_first != month_first).fill_null(False), None)
    for shape, formats in _CLEAR.items():
        for each in formats:
            days = days.fill_null(_parsed(text, each, shape))
    return days


def is_ambiguous(text: pl.Series) -> pl.Series:
    """Whether each cell is a date like 01/02/2024, or has a year of two digits."""
    text = _hyphenated(text.str.replace(_TIME, ""))
    day_first, month_first = _both_ways(text)
    return ((day_first != month_first).fill_null(False) | text.str.contains(_SHORT_YEAR)).fill_null(False)


def as_dates(days: pl.Series) -> pl.Series:
    """Days as polars' dates, with null for what is outside the calendar."""
    known = days.is_between(FIRST_DAY, LAST_DAY).fill_null(False)
    return days.set(~known, None).floor().cast(pl.Int32).cast(pl.Date)


def _hyphenated(text: pl.Series) -> pl.Series:
    return text.str.replace_all("[-/., 年月]+", "-").str.strip_suffix("日")


def _both_ways(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    return _parsed(text, "%d-%m-%Y", _YEAR_LAST), _parsed(text, "%m-%d-%Y", _YEAR_LAST)


def _parsed(text: pl.Series, date_format: str, shape: str = "") -> pl.Series:
    shaped = text.set(~text.str.contains(shape).fill_null(False), None)
    days = shaped.str.to_date(date_format, strict=False).cast(pl.Int32).cast(pl.Float64)
    return as_dates(days).cast(pl.Int32).cast(pl.Float64)
