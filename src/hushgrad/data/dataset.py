"""The one call that turns a user's file into features."""

from pathlib import Path

from hushgrad.data.dataset_rows import UNKNOWN, Dataset, Rows
from hushgrad.data.from_images import from_pictures, read_pictures
from hushgrad.data.from_table import from_table
from hushgrad.data.io.idx import is_idx
from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading, Roles
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.errors import DataError

__all__ = ["UNKNOWN", "Dataset", "Rows", "image_classes", "is_table", "load_dataset"]


def load_dataset(
    path: Path | None,
    roles: Roles | None = None,
    reading: Reading | None = None,
    *,
    seed: int = 0,
    public_slice: bool = False,
) -> Dataset:
    """Load a table of classes, a folder of IDX images, or (for None) scikit-learn's digits, with no privacy.

    `public_slice` divides the rows as release 0.1 did for a private run, so that one can be resumed. The
    recipe then comes from `roles.schema`, or from a slice of the rows that is set aside as public.
    """
    roles = roles or Roles()
    if path and is_table(path):
        table = read_table(path, reading or Reading(), roles.named, private=public_slice)
        return from_table(table, roles, seed, public_slice)
    return from_pictures(read_pictures(path), image_classes(roles), seed, public_slice)


def is_table(path: Path | None) -> bool:
    if path is None or path.is_dir():
        return False
    if is_idx(path):
        raise DataError(f"{path.name} is one IDX file; name the folder that holds images and labels")
    return True


def image_classes(roles: Roles) -> list[str] | None:
    """The classes that a schema declares, which is all that `roles` can say of images."""
    if roles != Roles(schema=roles.schema):
        raise ValueError("`label`, `site` and the like are for tables; this data is images")
    if roles.schema is None:
        return None
    if not (classes := read_schema(roles.schema).classes):
        raise DataError(f"the schema {roles.schema.name} has no classes, which is all that images can use")
    return classes
