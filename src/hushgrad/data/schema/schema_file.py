"""Reads a declared schema, so that nothing about its columns has to be learned from rows."""

from hushgrad.base.toml_files import read_toml
from hushgrad.data.options import Roles
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError
from hushgrad.migrations.schema_files import upgraded


def read_schema(roles: Roles) -> Schema:
    """The file `roles.schema`, if any: a study file's `[data]`, with or without that heading."""
    if roles.schema is None:
        return Schema(columns={})
    try:
        document = upgraded(read_toml(roles.schema), roles.event or roles.label)
        schema = Schema.from_dict(dict(document.get("data", document)))
        if not schema.columns:
            raise ValueError("it lists no column under [columns]")
    except (ValueError, TypeError, OverflowError, DataError) as error:
        raise DataError(f"the schema {roles.schema.name} cannot be used: {error}") from error
    return schema
