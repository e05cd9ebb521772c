"""The groups that a table or a set of curves compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

MAX_GROUPS, MAX_SUBGROUPS = 20, 40
EVERYONE = "all"


@dataclass(frozen=True)
class Groups:
    """The values of the column `by`. Without one, everyone is in one group."""

    by: str | None
    names: tuple[str, ...]

    @classmethod
    def of(cls, schema: Schema, by: str | None) -> "Groups":
        """Raises ValueError unless `by` is a category with a few declared values."""
        if by is None:
            return cls(None, (EVERYONE,))
        if len(names := schema.levels(by, "by")) > MAX_GROUPS:
            raise ValueError(f"by is {by!r}, whose {len(names)} values are past the limit of {MAX_GROUPS}")
        return cls(by, names)

    def __len__(self) -> int:
        return len(self.names)

    def indices(self, rows: Rows) -> I64:
        """Each row's group, or -1 where it has none."""
        return np.zeros(len(rows), np.int64) if self.by is None else rows.levels(self.by, self.names)


def subgroups_of(schema: Schema, columns: Sequence[str]) -> list[Groups]:
    """Raises ValueError unless they are categories, with not too many declared values in all."""
    listed = {name: schema.levels(name, "a subgroup's column") for name in columns}
    # A missing value may be listed too, as the empty text.
    found = [Groups(name, tuple(filter(None, values))) for name, values in listed.items()]
    if (count := sum(map(len, found))) > MAX_SUBGROUPS:
        raise ValueError(f"the subgroups' columns have {count:,} values, past the limit of {MAX_SUBGROUPS}")
    return found
