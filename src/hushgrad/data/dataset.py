"""The one call that turns a user's file into features."""

from pathlib import Path

from hushgrad.data.from_images import from_digits, from_folder
from hushgrad.data.from_table import from_table
from hushgrad.data.idx import is_idx
from hushgrad.data.options import Reading, Roles
from hushgrad.data.rows import UNKNOWN, Dataset, Rows
from hushgrad.data.schema import read_schema
from hushgrad.errors import DataError

__all__ = ["UNKNOWN", "Dataset", "Rows", "load_dataset"]


def load_dataset(
    path: Path | None,
    roles: Roles | None = None,
    reading: Reading | None = None,
    *,
    seed: int = 0,
    private: bool = False,
) -> Dataset:
    """Load a table, a folder of IDX images, or (for None) scikit-learn's digits.

    With `private`, no training row has any effect on the split, the recipe or another row's features.
    The recipe then comes from `roles.schema`, or from a slice of the rows that is set aside as public.
    """
    roles, reading = roles or Roles(), reading or Reading()
    if path is not None and not path.is_dir():
        if is_idx(path):
            raise DataError(f"{path.name} is one IDX file; name the folder that holds images and labels")
        return from_table(path, roles, reading, seed, private)
    classes = read_schema(roles.schema).classes if roles.schema else None
    dataset = from_folder(path, classes, seed, private) if path else from_digits(classes, seed, private)
    if roles != Roles(schema=roles.schema):
        raise ValueError(f"`label`, `site` and the like are for tables; {dataset.name} is images")
    return dataset
