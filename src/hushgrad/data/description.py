"""What is said openly about a table: its columns' names and kinds, and what is to be predicted."""

import math
import tomllib
from typing import Annotated, Any, Literal, Self

import msgspec
import tomli_w
from msgspec import Meta, Struct

from hushgrad.data.cells import name_key
from hushgrad.data.columns import MAX_CATEGORIES
from hushgrad.data.inference import MAX_CLASSES
from hushgrad.errors import DataError

Range = tuple[float, float]
Task = Literal["classes", "number", "time"]


class Feature(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A column to learn from. What is declared here need not be estimated from the privacy budget.

    Attributes:
        kind: Whether the cells are numbers or categories.
        range: The lowest and highest number to expect.
        mean: The numbers' mean, given together with `deviation`.
        deviation: Their standard deviation.
        unit: What follows the numbers, such as "%" or "kg".
        values: The categories. Without them, categories are hashed.
        cased: Whether letter case tells hashed categories apart, as in genotypes.
    """

    kind: Literal["number", "category"]
    range: Range | None = None
    mean: float | None = None
    deviation: float | None = None
    unit: str = ""
    values: Annotated[tuple[str, ...], Meta(max_length=MAX_CATEGORIES)] = ()
    cased: bool = False

    def __post_init__(self) -> None:
        _check_range(self.range)
        if (self.mean, self.deviation) != (None, None) and not (
            self.mean is not None and math.isfinite(self.mean) and 0 < (self.deviation or 0) < math.inf
        ):
            raise ValueError("a finite mean and a deviation above 0 go together")
        if len(set(self.values)) != len(self.values):
            raise ValueError("its values must differ")
        if (
            (self.values or self.cased)
            if self.kind == "number"
            else (self.range or self.deviation or self.unit)
        ):
            raise ValueError("values are for a category; a range, a mean and a unit are for a number")


class Description(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Every site reads its own file by this, so that all get the same features.

    Attributes:
        label: The column to predict.
        task: Whether the label holds classes, a number, or a time to an event.
        classes: The label's classes. For a time, the values of `event`: first censored, then the event.
        event: The column that says whether a time ended in the event.
        label_range: The lowest and highest number or time to expect.
        person: The column that tells whose row it is. Without one, each row is a person.
        rows_are_people: The user's word that each row is a person, although an identifier repeats.
        column_count: For files with no header, how many columns they have. They are named `column 1`...
        decimal: The decimal mark of a file whose numbers show none.
        missing: More marks for a missing value.
        columns: The columns to learn from, in the order of the features.

    Example:
        >>> text = 'label = "y"\\nclasses = ["no", "yes"]\\n[columns]\\nage = "number"\\n'
        >>> description = Description.from_toml(text)
        >>> description.columns["age"].kind
        'number'
        >>> Description.from_toml(description.to_toml()) == description
        True
    """

    label: str
    task: Task = "classes"
    classes: Annotated[tuple[str, ...], Meta(max_length=MAX_CLASSES)] = ()
    event: str | None = None
    label_range: Range | None = None
    person: str | None = None
    rows_are_people: bool = False
    column_count: Annotated[int, Meta(ge=2)] | None = None
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    columns: dict[str, Feature]

    def __post_init__(self) -> None:
        _check_range(self.label_range)
        count = len(self.classes)
        if "" in self.classes or len(set(self.classes)) != count:
            raise ValueError("each class needs a name of its own")
        if not {"classes": count >= 2, "number": count == 0, "time": count == 2}[self.task]:
            raise ValueError("classes are two or more names; a time has exactly two, and a number none")
        if (self.task == "time") != (self.event is not None):
            raise ValueError('an event column and task = "time" go together')
        if not self.columns:
            raise ValueError("there is no column to learn from")
        if len({name_key(name) for name in self.names}) != len(self.names):
            raise ValueError("a column is named twice")

    @property
    def names(self) -> list[str]:
        """Every column that a site's file must have."""
        return [*self.columns, *(name for name in (self.label, self.event, self.person) if name is not None)]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON. A column with nothing declared is just its kind."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        columns = plain["columns"].items()
        return plain | {"columns": {name: each if len(each) > 1 else each["kind"] for name, each in columns}}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        """The inverse of `to_dict`.

        Raises:
            DataError: A value is missing, unknown or out of place.
        """
        columns = _converted(plain.get("columns", {}), dict[str, Any], "the description")
        features = {
            name: _converted({"kind": each} if isinstance(each, str) else each, Feature, f"column {name!r}")
            for name, each in columns.items()
        }
        description: Self = _converted(plain | {"columns": features}, cls, "the description")
        return description

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())

    @classmethod
    def from_toml(cls, text: str) -> Self:
        try:
            return cls.from_dict(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise DataError(f"the description is not TOML: {error}") from error


def _check_range(declared: Range | None) -> None:
    if declared and not 0 < declared[1] - declared[0] < math.inf:
        raise ValueError("a range is [low, high], both finite, with low < high")


def _converted(value: object, kind: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        # Backticks would read as the names of settings.
        raise DataError(f"{what} cannot be used: {error}".replace("`", "'")) from error
