"""What is said openly about a table: its columns' names and kinds, and who is included."""

import math
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from hushgrad.base.checks import plain_reason
from hushgrad.data.parsing.cells import name_key
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.pictures import Pictures
from hushgrad.errors import DataError

Range = tuple[float, float]
MAX_VALUES = 1000


class ColumnSchema(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One column. What is declared here need not be estimated from the privacy budget.

    Attributes:
        kind: Whether the cells are numbers or categories.
        range: The lowest and highest number to expect.
        mean: The numbers' mean, given together with `deviation`.
        deviation: Their standard deviation.
        unit: The numbers' unit, such as "%" or "kg", which may follow them in a cell.
        values: The categories, of which the first is the reference. Without them, categories are hashed.
        cased: Whether letter case tells hashed categories apart, as in genotypes.
        source: The line's `from`: the expression of one row by which the column is derived.
    """

    kind: Literal["number", "category"]
    range: Range | None = None
    mean: float | None = None
    deviation: float | None = None
    unit: str = ""
    values: Annotated[tuple[str, ...], Meta(max_length=MAX_VALUES)] = ()
    cased: bool = False
    source: str | None = msgspec.field(default=None, name="from")

    def __post_init__(self) -> None:
        if self.range and not 0 < self.range[1] - self.range[0] < math.inf:
            raise ValueError("a range is [low, high], both finite, with low < high")
        if (self.mean, self.deviation) != (None, None) and not (
            self.mean is not None and math.isfinite(self.mean) and 0 < (self.deviation or 0) < math.inf
        ):
            raise ValueError("a finite mean and a deviation above 0 go together")
        if len(set(self.values)) != len(self.values):
            raise ValueError("its values must differ")
        of_numbers, of_categories = self.range or self.deviation or self.unit, self.values or self.cased
        if of_categories if self.kind == "number" else of_numbers:
            raise ValueError("values are for a category; a range, a mean and a unit are for a number")


class Schema(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `[data]` of a study file. Every site reads its own table by it, so that all get the same columns.

    Attributes:
        person: The column that tells whose row it is. Without one, each row is a person.
        rows_are_people: The user's word that each row is a person, although an identifier repeats.
        column_count: For files with no header, how many columns they have. They are named `column 1`...
        decimal: The decimal mark of a file whose numbers show none.
        missing: More marks for a missing value.
        include: The condition that a row must meet to be part of the study.
        pictures: Which column names each row's picture, and what that becomes.
        columns: The columns that analyses may use, outcomes included.
    """

    person: str | None = None
    rows_are_people: bool = False
    column_count: Annotated[int, Meta(ge=2)] | None = None
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    include: str | None = None
    pictures: Pictures | None = None
    columns: dict[str, ColumnSchema]

    def __post_init__(self) -> None:
        if len({name_key(name) for name in self.names}) != len(self.names):
            raise ValueError("a column is named twice")
        Derivations(self.columns, self.include)

    @property
    def names(self) -> list[str]:
        """Those of all the columns that a table needs."""
        return [
            *self.columns,
            *filter(None, [self.person]),
            *([self.pictures.column] if self.pictures else ()),
        ]

    @property
    def units(self) -> dict[str, str]:
        """The columns of numbers, each with its unit."""
        return {name: each.unit for name, each in self.columns.items() if each.kind == "number"}

    def column(self, name: str, use: str, kind: str | None = None) -> ColumnSchema:
        """The column that an analysis names for some `use`. Raises ValueError unless it is of that `kind`."""
        if name not in self.columns:
            raise ValueError(f"{use} is {name!r}, which is not under [data.columns]")
        if kind not in (None, self.columns[name].kind):
            raise ValueError(f"{use} is {name!r}, which must be a {kind}")
        return self.columns[name]

    def levels(self, name: str, use: str) -> tuple[str, ...]:
        """The values of a category that an analysis must name. Raises ValueError unless they are declared."""
        if len(values := self.column(name, use, "category").values) < 2:
            raise ValueError(
                f"{use} is {name!r}, whose categories must have names: list two or more as its values "
                "under [data.columns], or draft the study with `describe`"
            )
        return values

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON. A column with nothing declared is just its kind."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        columns = plain["columns"].items()
        return plain | {"columns": {name: each if len(each) > 1 else each["kind"] for name, each in columns}}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. Raises DataError if a value is missing, unknown or out of place."""
        columns = {
            name: _converted({"kind": each} if isinstance(each, str) else each, ColumnSchema, repr(name))
            for name, each in _converted(plain.get("columns", {}), dict[str, Any], "[data.columns]").items()
        }
        schema: Self = _converted(plain | {"columns": columns}, cls, "[data]")
        return schema


def _converted(value: object, kind: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise DataError(f"{what} cannot be used: {plain_reason(error)}") from error
