"""What a part of an expression is worth in each row.

A cell has no type of its own: `7` can be a number or a text. So a value offers several kinds, and an
operation takes those that it can use. Which it offers follows from the expression alone, never from cells.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Literal

import numpy as np
import polars as pl

from hushgrad.data.parsing.cells import as_text, category_key, normalized, parse_numbers
from hushgrad.data.parsing.dates import as_dates, read_dates

Kind = Literal["date", "number", "condition", "text"]
TYPES: dict[Kind, type[pl.DataType]] = {
    "date": pl.Float64,
    "number": pl.Float64,
    "condition": pl.Boolean,
    "text": pl.String,
}
View = Callable[[], pl.Series]
# The kinds that an operation takes, the kind that it gives, and how.
Form = tuple[Sequence[Kind], Kind, Callable[..., pl.Series]]


@dataclass(frozen=True)
class Value:
    """A column of each kind that it can be read as, made on demand. Null stands for a missing value.

    Attributes:
        views: By kind.
        cased: Whether letter case counts when its text is compared.
        filled: Whether each row has anything, if that is more than what the views can read.
    """

    views: Mapping[Kind, View]
    cased: bool = False
    filled: View | None = None

    @classmethod
    def of(cls, views: Mapping[Kind, View], cased: bool = False, filled: View | None = None) -> "Value":
        """A condition is also the number 1 or 0."""
        made: dict[Kind, View] = {kind: cache(view) for kind, view in views.items()}
        if made.keys() == {"condition"}:
            made["number"] = lambda: made["condition"]().cast(pl.Float64)
        return cls(made, cased, filled and cache(filled))

    @classmethod
    def of_text(cls, text: View, cased: bool = False) -> "Value":
        """Text that may spell a number, a date, or yes or no, where it does so in only one way."""
        text = cache(text)
        views: dict[Kind, View] = {
            "text": text,
            "number": lambda: _clear_numbers(text()),
            "date": lambda: read_dates(text()),
            "condition": lambda: conditions(text()),
        }
        return cls.of(views, cased, lambda: text().is_not_null())

    def view(self, kind: Kind, use: str) -> View:
        if kind not in self.views:
            raise ValueError(f"{use} must be a {kind}, but is {self.described}")
        return self.views[kind]

    @property
    def described(self) -> str:
        if len(self.views) == len(TYPES):
            return "a cell"
        return "a " + next(kind for kind in ("text", "condition", "number", "date") if kind in self.views)

    def present(self) -> pl.Series:
        if self.filled:
            return self.filled()
        return reduce(pl.Series.__or__, (view().is_not_null() for view in self.views.values()))

    def text(self) -> pl.Series:
        """Whatever it is, as a cell would spell it."""
        if "text" in self.views:
            return self.views["text"]()
        spelled = []
        if numbers := self.views.get("number"):
            spelled.append(normalized(as_text(numbers())).replace("", None))
        if dates := self.views.get("date"):
            spelled.append(as_dates(dates()).cast(pl.String))
        return reduce(pl.Series.fill_null, spelled)


def conditions(text: pl.Series) -> pl.Series:
    return category_key(text).replace_strict({"1": True, "0": False}, default=None, return_dtype=pl.Boolean)


def finite(numbers: np.typing.ArrayLike) -> pl.Series:
    """With null for what is infinite or NaN, and one spelling of zero."""
    return pl.Series(np.where(np.isfinite(numbers), np.add(numbers, 0.0), np.nan), nan_to_null=True)


def _clear_numbers(text: pl.Series) -> pl.Series:
    numbers = parse_numbers(text.fill_null(""))
    return finite(np.where(numbers.ambiguous, np.nan, np.fmax(numbers.with_point, numbers.with_comma)))


def applied(name: str, forms: Sequence[Form], operands: Sequence[Value]) -> Value:
    """In each row, the first of an operation's `forms` that gives something."""
    ways: dict[Kind, list[View]] = {}
    for kinds, result, function in forms:
        if len(kinds) == len(operands) and all(map(lambda k, each: k in each.views, kinds, operands)):
            views = [each.views[kind] for kind, each in zip(kinds, operands, strict=True)]
            ways.setdefault(result, []).append(partial(_called, function, views))
    if not ways:
        raise ValueError(
            f"{name} cannot take {' and '.join(each.described for each in operands) or 'nothing'}"
        )
    first = {kind: partial(_first, views) for kind, views in ways.items()}
    cased = any(each.cased for each in operands)
    return Value.of_text(first["text"], cased) if "text" in first else Value.of(first)


def _called(function: Callable[..., pl.Series], views: Sequence[View]) -> pl.Series:
    return function(*[view() for view in views])


def _first(views: Sequence[View]) -> pl.Series:
    return reduce(pl.Series.fill_null, [view() for view in views])


def chosen(name: str, branches: Sequence[tuple[View, Value]], otherwise: Value) -> Value:
    """In each row, the first of `branches` whose condition holds."""
    values = [*(value for _, value in branches), otherwise]

    def pick(read: Callable[[Value], pl.Series]) -> pl.Series:
        result = read(otherwise)
        for holds, value in reversed(branches):
            result = read(value).zip_with(holds().fill_null(False), result)
        return result

    def view(kind: Kind) -> View:
        return lambda: pick(lambda value: value.views[kind]())

    if not (kinds := [kind for kind in TYPES if all(kind in value.views for value in values)]):
        raise ValueError(f"{name} mixes {' and '.join(sorted({value.described for value in values}))}")
    cased = any(value.cased for value in values)
    return Value.of({kind: view(kind) for kind in kinds}, cased, lambda: pick(Value.present))
