"""The groups that a table or a set of curves compares."""

from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

MAX_GROUPS = 20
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
