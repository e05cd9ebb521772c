"""Release 0.2's description of a table, with its one label. Digests hash it, so it never changes."""

from typing import Literal, Self

from msgspec import Struct, structs

from hushgrad.data.schema.schema import ColumnSchema, Range, Schema

_SHARED = ("person", "rows_are_people", "column_count", "decimal", "missing")


class Description(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `[data]` of a study file of version 1. For a time, `classes` are the values of `event`."""

    label: str
    task: Literal["classes", "number", "time"] = "classes"
    classes: tuple[str, ...] = ()
    event: str | None = None
    label_range: Range | None = None
    person: str | None = None
    rows_are_people: bool = False
    column_count: int | None = None
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    columns: dict[str, ColumnSchema]

    def __post_init__(self) -> None:
        count = len(self.classes)
        if (
            "" in self.classes
            or not {"classes": count >= 2, "number": count == 0, "time": count == 2}[self.task]
        ):
            raise ValueError("classes are two or more names; a time has exactly two, and a number none")
        if (self.task == "time") != (self.event is not None):
            raise ValueError('an event column and task = "time" go together')
        if self.columns.keys() & {self.label, self.event}:
            raise ValueError("a column is named twice")
        if any(column.source is not None for column in self.columns.values()):
            raise ValueError("a column's 'from' needs hushgrad_study = 2")

    @classmethod
    def of(cls, schema: Schema, label: str, event: str | None) -> Self:
        columns = dict(schema.columns)
        target = columns.pop(label)
        return cls(
            label=label,
            task="time" if event else "number" if target.kind == "number" else "classes",
            classes=(columns.pop(event) if event else target).values,
            event=event,
            label_range=target.range,
            columns=columns,
            **{name: getattr(schema, name) for name in _SHARED},
        )

    def schema(self) -> Schema:
        outcomes = {self.event or self.label: ColumnSchema("category", values=self.classes)}
        if self.task != "classes":
            outcomes[self.label] = ColumnSchema("number", range=self.label_range)
        shared = {name: value for name, value in structs.asdict(self).items() if name in _SHARED}
        return Schema(columns=self.columns | outcomes, **shared)
