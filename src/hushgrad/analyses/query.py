"""A question whose answer is a sum over people, each of whom adds a vector of bounded norm."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from hushgrad.analyses.analysis import Answers, Context, Question
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.rows import Rows
from hushgrad.model.gradients.per_person import Lookups, PerPerson
from hushgrad.model.weights.layout import Layout

MAX_SIZE = 2**21
# Values in a batch of people's vectors: 16 MB.
_BATCH_VALUES, _BATCH_PEOPLE = 2**21, 2**13
# A vector is sent as its entries if it is this many times as long as they are.
_SPARSE = 12
# For each table, the rows last taken from it, by their client and their number.
_taken: WeakKeyDictionary[Rows, dict[tuple[int, int], tuple[I64, Rows]]] = WeakKeyDictionary()


class Query(Question):
    """A person's vector may depend on their own rows, their site and public values, and on nothing else.

    No cell may make it raise, since a failure would tell on that person.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of a vector."""

    @abstractmethod
    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        """Everyone's vector in order, so many `people` at a time. Whoever has nothing to add has zeros."""

    def compact_batches(self, rows: Rows, site: int, people: int) -> Iterator[F64 | Lookups]:
        """The same vectors, but sparse where that is faster."""
        return self.batches(rows, site, people)

    def total(self, rows: Rows, site: int) -> F64:
        """A site's answer without an epsilon. Only there may it be more than the sum of people's vectors."""
        return sum((batch.sum(axis=0) for batch in self._batches(rows, site)), np.zeros(self.size))

    def of_excluded(self) -> F64 | None:
        """The vector of someone whom the study's `include` leaves out, if they count at all."""
        return None

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        if not 0 < self.size <= MAX_SIZE:
            raise ValueError(f"a sum of {self.size:,} values is past the limit of {MAX_SIZE:,}")
        return Layout.of({"sums": np.zeros(self.size)})

    def exact_answer(self, rows: Rows, site: int) -> F64:
        """`total`, with those who were excluded."""
        excluded = self.of_excluded()
        return self.total(rows, site) + (0 if excluded is None else rows.excluded * excluded)

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        if context.per_row and clients and all(map(len, clients.values())):
            ordered = sorted(clients, key=lambda client: clients[client][0])
            cohort = rows.take(np.concatenate([clients[client] for client in ordered]))
            vectors = (vector for batch in self._batches(cohort, 0) for vector in batch)
            yield from ((client, {"sums": each}, 1.0) for client, each in zip(ordered, vectors, strict=True))
            return
        for client, indices in clients.items():
            own = own_rows(rows, client, indices)
            if context.shares_noise:
                yield client, PerPerson({"sums": batch} for batch in self._everyone(own, client)), 1.0
            else:
                # Local privacy bounds a client's whole report, so it sends its people's mean.
                people = max(len(own.people), 1) if context.local else 1
                yield client, {"sums": self.exact_answer(own, client) / people}, 1.0

    def _batches(self, rows: Rows, site: int) -> Iterator[F64]:
        return self.batches(rows, site, self._people_at_once)

    @property
    def _people_at_once(self) -> int:
        return min(max(_BATCH_VALUES // self.size, 1), _BATCH_PEOPLE)

    def _everyone(self, rows: Rows, site: int) -> Iterator[F64 | Lookups]:
        yield from self.compact_batches(rows, site, self._people_at_once)
        if (excluded := self.of_excluded()) is not None:
            yield np.broadcast_to(excluded, (rows.excluded, self.size))


def own_rows(rows: Rows, client: int, indices: I64) -> Rows:
    """The same object from step to step, so that a query can keep what it has worked out from them."""
    if len(indices) == len(rows):
        return rows
    taken, key = _taken.setdefault(rows, {}), (client, len(indices))
    if key not in taken or not np.array_equal(taken[key][0], indices):
        taken[key] = indices, rows.take(indices)
    return taken[key][1]


@dataclass(frozen=True)
class Entry:
    """For each row, a value and its index in a block of the vector. With `rows`, all others have a 0."""

    indices: I64 | int
    values: F64 | float = 1.0
    rows: I64 | None = None

    def of_all(self, count: int) -> "Entry":
        """With the rows that are left out."""
        if self.rows is None:
            return self
        indices, values = np.zeros(count, np.int64), np.zeros(count)
        indices[self.rows], values[self.rows] = self.indices, self.values
        return Entry(indices, values)


class BlockQuery(Query):
    """A vector made of blocks, such as histograms, in each of which a row's entries have a norm of at most 1.

    A person's vector is the mean of their rows' vectors.
    """

    @property
    @abstractmethod
    def widths(self) -> Sequence[int]:
        """The length of each block."""

    @abstractmethod
    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        """Each block's entries, in order."""

    @property
    def size(self) -> int:
        return sum(self.widths)

    @property
    def norm(self) -> float:  # type: ignore[override]
        return math.sqrt(len(self.widths))

    def blocks(self, total: F64) -> list[F64]:
        """A sum, cut into its blocks."""
        return np.split(total, np.cumsum(self.widths)[:-1])

    def total(self, rows: Rows, site: int) -> F64:
        total = np.zeros(self.size)
        for sums, entries in zip(self.blocks(total), self.entries(rows, site), strict=True):
            for entry in entries:
                weights = rows.weights if entry.rows is None else rows.weights[entry.rows]
                if np.ndim(entry.indices):
                    sums += np.bincount(entry.indices, entry.values * weights, len(sums))
                else:
                    sums[entry.indices] += np.dot(entry.values, weights).sum()
        return total

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        return self._dense(list(self._weighted(rows, site)), rows, people)

    def compact_batches(self, rows: Rows, site: int, people: int) -> Iterator[F64 | Lookups]:
        # A subclass with `batches` of its own sends something other than its entries.
        if type(self).batches is not BlockQuery.batches or len(rows) > len(rows.people):
            return self.batches(rows, site, people)
        entries = list(self._weighted(rows, site))
        if not 0 < _SPARSE * len(entries) <= self.size:
            return self._dense(entries, rows, people)
        return (self._sparse(entries, span) for *_, span in spans_of(rows, people))

    def _sparse(self, entries: Sequence[tuple[int, I64, F64]], span: slice) -> Lookups:
        indices = np.array([each[span] for _, each, _ in entries])
        return Lookups(indices.T, np.array([each[span] for _, _, each in entries]).T, self.size)

    def _dense(self, entries: Sequence[tuple[int, I64, F64]], rows: Rows, people: int) -> Iterator[F64]:
        for first, last, span in spans_of(rows, people):
            batch = np.zeros((last - first, self.size))
            starts = (rows.persons[span] - first) * self.size
            for _, indices, values in entries:
                np.add.at(batch.ravel(), starts + indices[span], values[span])
            yield batch

    def _weighted(self, rows: Rows, site: int) -> Iterator[tuple[int, I64, F64]]:
        """Each entry's block, and for each row its index in the whole vector and its part of the mean."""
        starts = np.cumsum([0, *self.widths])
        for block, entries in enumerate(self.entries(rows, site)):
            for entry in (each.of_all(len(rows)) for each in entries):
                yield block, np.full(len(rows), starts[block]) + entry.indices, entry.values * rows.weights


def spans_of(rows: Rows, people: int) -> Iterator[tuple[int, int, slice]]:
    """For each batch of so many people: its first person, the one after its last, and its rows."""
    for first in range(0, len(rows.people), people):
        last = min(first + people, len(rows.people))
        yield first, last, slice(*np.searchsorted(rows.persons, [first, last]))


class Restricted(Question):
    """A question that is put only to the rows that are `usable`, such as those with a label."""

    def __init__(self, question: Question, usable: Callable[[Rows], Array]) -> None:
        self._question, self._usable = question, usable
        self.layout, self.norm = question.layout, question.norm

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        if not (usable := self._usable(rows)).all():
            clients = {client: own[usable[own]] for client, own in clients.items()}
        return self._question.answers(rows, clients, context)


class Concatenation(Query):
    """Several queries in one sum, each scaled so that it has the noise that its own `spend` pays for."""

    def __init__(self, queries: Sequence[Query], spends: Sequence[int], noisy: bool) -> None:
        self._queries = queries
        reaches = [math.sqrt(spend) / query.norm for query, spend in zip(queries, spends, strict=True)]
        self.scales = [reach / reaches[0] if noisy else 1.0 for reach in reaches]
        self.norm = queries[0].norm * math.sqrt(sum(spends) / spends[0])

    @property
    def size(self) -> int:
        return sum(query.size for query in self._queries)

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        return map(
            self._joined, zip(*(each.batches(rows, site, people) for each in self._queries), strict=True)
        )

    def compact_batches(self, rows: Rows, site: int, people: int) -> Iterator[F64 | Lookups]:
        starts = np.cumsum([0, *(query.size for query in self._queries[:-1])])
        for parts in zip(*(each.compact_batches(rows, site, people) for each in self._queries), strict=True):
            if len(dense := [each for each in parts if not isinstance(each, Lookups)]) == len(parts):
                yield self._joined(dense)
                continue
            sparse = [each if isinstance(each, Lookups) else _as_lookups(each) for each in parts]
            indices = np.hstack([start + each.rows for start, each in zip(starts, sparse, strict=True)])
            yield Lookups(indices, self._joined([each.values for each in sparse]), self.size)

    def total(self, rows: Rows, site: int) -> F64:
        return self._joined([query.total(rows, site) for query in self._queries])

    def of_excluded(self) -> F64 | None:
        vectors = [query.of_excluded() for query in self._queries]
        if all(vector is None for vector in vectors):
            return None
        pairs = zip(self._queries, vectors, strict=True)
        return self._joined([np.zeros(query.size) if each is None else each for query, each in pairs])

    def parts(self, total: F64) -> list[F64]:
        """Each query's own sum."""
        parts = np.split(total, np.cumsum([query.size for query in self._queries])[:-1])
        return [part / scale for part, scale in zip(parts, self.scales, strict=True)]

    def _joined(self, parts: Sequence[F64]) -> F64:
        return np.concatenate([scale * part for scale, part in zip(self.scales, parts, strict=True)], axis=-1)


def _as_lookups(batch: F64) -> Lookups:
    return Lookups(np.broadcast_to(np.arange(batch.shape[1]), batch.shape), batch, batch.shape[1])
