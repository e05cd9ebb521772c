"""One sum over several columns, each of which has a block of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import Column
from hushgrad.data.rows import Rows


class Block(ABC):
    """What a row's cell in one column adds to a sum. Its norm is at most 1."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def entries(self, rows: Rows, name: str) -> Sequence[Entry]: ...

    def column(self, name: str, sums: F64, people: float, deviation: float) -> Column | None:
        """What this block of the last sum gives, with noise of that `deviation` in each value."""
        return None


@dataclass
class ColumnSums(BlockQuery):
    """The blocks by their columns' names. With `counts`, the number of people comes first."""

    columns: Mapping[str, Block]
    counts: bool = False

    @property
    def widths(self) -> Sequence[int]:
        return [*[1] * self.counts, *(block.width for block in self.columns.values())]

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        yield from [[Entry(0)]] * self.counts
        for name, block in self.columns.items():
            yield block.entries(rows, name)

    def by_name(self, total: F64) -> dict[str, F64]:
        return dict(zip(self.columns, self.blocks(total)[self.counts :], strict=False))
