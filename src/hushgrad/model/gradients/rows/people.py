"""Which rows each person has, and which people can share a pass."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hushgrad.base.buffers import I64
from hushgrad.model.gradients.rows.case import Case, leaves, mapped
from hushgrad.model.gradients.rows.sources import Columns, Items, check_length
from hushgrad.model.weights.arrays import to_numpy

# People who wait for others of their form hold about this many values (32 MB).
_WAITING_VALUES = 2**23


class Alike(NamedTuple):
    """People of one form. Each entry of `table` is one person's index into the `columns`."""

    columns: Case
    table: I64

    def take(self, people: Any) -> Case:
        """One person's rows, or with an array of people, theirs under one more leading axis."""
        index = torch.from_numpy(np.asarray(self.table[people]))

        def taken(column: Tensor) -> Tensor:
            rows = column.index_select(0, index.ravel().to(column.device))
            return rows.view(index.shape + column.shape[1:])

        return Case(*mapped(taken, self.columns))


class People:
    def __init__(self, source: Columns | Items, identifiers: Any) -> None:
        identifiers = np.arange(source.rows) if identifiers is None else to_numpy(identifiers)
        if identifiers.ndim != 1:
            raise ValueError(f"`people` must hold one identifier for each row, not shape {identifiers.shape}")
        check_length("people", [identifiers], source.rows)
        comparable = identifiers.astype(str) if identifiers.dtype == object else identifiers
        _, owners, self._counts = np.unique(comparable, return_inverse=True, return_counts=True)
        self.count, self._order = len(self._counts), owners.argsort(kind="stable")
        self._source, self._starts = source, self._counts.cumsum() - self._counts

    def read(self, drawn: I64) -> Iterator[Alike | Case]:
        """The drawn people's rows. A person whose rows are not all tensors comes alone, as a `Case`."""
        counts = self._counts[drawn]
        for count in np.unique(counts):
            table = self._order[self._starts[drawn[counts == count], None] + np.arange(count)]
            if isinstance(self._source, Columns) and self._source.regular:
                yield Alike(self._source.columns, table)
            else:
                yield from _sorted_by_form(map(self._source.read, table))


def _sorted_by_form(cases: Iterator[Case]) -> Iterator[Alike | Case]:
    waiting: dict[Hashable, list[Case]] = {}

    def released() -> Iterator[Alike]:
        while waiting:
            _, alike = waiting.popitem()
            yield Alike(mapped(lambda *each: torch.stack(each), *alike), np.arange(len(alike)))

    held = 0
    for case in cases:
        if (form := case.form) is None:
            yield case
            continue
        waiting.setdefault(form, []).append(case)
        if (held := held + sum(leaf.numel() for leaf in leaves(case))) >= _WAITING_VALUES:
            yield from released()
            held = 0
    yield from released()
