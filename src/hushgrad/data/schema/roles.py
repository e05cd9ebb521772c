"""Finds the columns that a user's settings name."""

from collections.abc import Iterable, Mapping

from hushgrad.data.io.table import Table
from hushgrad.data.options import Roles
from hushgrad.data.preprocess.columns import Column
from hushgrad.errors import DataError

_SINGLE = ("label", "site", "person", "event")


def resolve_roles(table: Table, roles: Roles) -> tuple[dict[str, str], str | None]:
    """Each named column's role, and "numbers" or "categories" if the label is named as one of those too."""
    if roles.label is None:
        raise DataError(f"say which column to predict with `label`. {table.describe_columns()}")
    single = {role: getattr(roles, role) for role in _SINGLE}
    several = {"drop": roles.drop, "categories": roles.categories, "numbers": roles.numbers}
    asked = [(role, column) for role, column in single.items() if column is not None]
    asked += [(role, column) for role, columns in several.items() for column in columns]
    role_of: dict[str, str] = {}
    label_kind = None
    for role, column in asked:
        name = table.find(column, role)
        if role_of.get(name) == "label" and role in ("categories", "numbers") and label_kind in (None, role):
            label_kind = role
        elif role_of.setdefault(name, role) != role:
            raise ValueError(f"column {name!r} is given to both `{role_of[name]}` and `{role}`")
    return role_of, label_kind


def resolve_declared(
    table: Table, role_of: Mapping[str, str], declared: Iterable[Column]
) -> dict[str, Column | str]:
    """By its name in the table: each column of a schema, and for the others the reason to leave them out."""
    columns: dict[str, Column | str] = {}
    for column in declared:
        name = table.find(column.name, "schema")
        role = "schema" if name in columns else role_of.get(name)
        if role not in (None, "drop"):
            raise ValueError(f"column {name!r} is given to both `{role}` and `schema`")
        columns[name] = "`drop`" if role else column
    others = [name for name in table.columns if name not in columns and role_of.get(name) not in _SINGLE]
    return columns | dict.fromkeys(others, "not in the schema")
