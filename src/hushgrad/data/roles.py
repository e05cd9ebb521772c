"""Finds the columns that a user's settings name."""

from hushgrad.data.options import Roles
from hushgrad.data.table import Table
from hushgrad.errors import DataError


def resolve_roles(table: Table, roles: Roles) -> tuple[dict[str, str], str | None]:
    """Each named column's role, and "numbers" or "categories" if the label is named as one of those too."""
    if roles.label is None:
        raise DataError(f"say which column to predict with `label`. {table.describe_columns()}")
    single = {"label": roles.label, "site": roles.site, "person": roles.person, "event": roles.event}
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
