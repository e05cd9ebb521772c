"""A site's rows, as analyses see them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.data.preprocess.columns import indices_in


@dataclass(frozen=True, eq=False)
class Rows:
    """The included rows of a table or a set of images, with each person's rows next to each other.

    Attributes:
        numbers: Each column of numbers, with NaN where a cell is missing or does not fit. None is infinite.
        categories: Each column of categories as text, with "" where a cell is missing.
        persons: Each row's index in `people`. It never falls.
        people: Each person's identity, for splitting and dealing. It is private text.
        images: Each row's image, of shape (channels, height, width).
        embeddings: Or each row's picture as numbers of norm 1. A category then holds a hash of the picture.
        excluded: How many more people the file had, none of whose rows met the study's `include`.
        notes: How the file fitted. They hold exact counts, so they must not leave the site.
    """

    numbers: Mapping[str, F64]
    categories: Mapping[str, pl.Series]
    persons: I64
    people: pl.Series
    images: Array | None = None
    embeddings: F32 | None = None
    excluded: int = 0
    notes: tuple[str, ...] = ()
    # Matching text is slow beside the arithmetic on a small site's rows, and every round asks for the label.
    _levels: dict[tuple[str, ...], I64] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.persons)

    def levels(self, name: str, values: Sequence[str]) -> I64:
        """Each row's index in a category's declared `values`, or -1 where it has none of them."""
        if (key := (name, *values)) not in self._levels:
            self._levels[key] = indices_in(self.categories[name], values, -1)
        return self._levels[key].copy()

    @staticmethod
    def joined(parts: "Sequence[Rows]") -> "Rows":
        """Tables one below another. A person who is in several of them is listed again, until `grouped`."""
        starts = np.cumsum([0, *(len(each.people) for each in parts)])
        return Rows(
            {name: np.concatenate([each.numbers[name] for each in parts]) for name in parts[0].numbers},
            {name: pl.concat([each.categories[name] for each in parts]) for name in parts[0].categories},
            np.concatenate([each.persons + start for each, start in zip(parts, starts, strict=False)]),
            pl.concat([each.people for each in parts]),
            _stacked([each.images for each in parts]),
            _stacked([each.embeddings for each in parts]),
            excluded=sum(each.excluded for each in parts),
        )

    @property
    def firsts(self) -> I64:
        """Each person's first row."""
        return np.flatnonzero(np.diff(self.persons, prepend=-1))

    @cached_property
    def weights(self) -> F64:
        """Each row's share of its person, who counts once however many rows they have."""
        weights: F64 = 1 / np.bincount(self.persons)[self.persons]
        weights.flags.writeable = False
        return weights

    def grouped(self, who: pl.Series) -> "Rows":
        """With `who` as each row's identity. People are in the order of their first rows."""
        people = who.unique(maintain_order=True)
        if len(people) == len(who):
            return replace(self, persons=np.arange(len(who)), people=who)
        persons = who.replace_strict(people, np.arange(len(people))).to_numpy().astype(np.int64)
        return replace(self, persons=persons, people=people).take(np.argsort(persons, kind="stable"))

    def take(self, rows: I64) -> "Rows":
        """These rows, in an order that keeps each person's together. People are numbered anew."""
        kept, persons = np.unique(self.persons[rows], return_inverse=True)
        taken = replace(
            self,
            numbers={name: values[rows] for name, values in self.numbers.items()},
            categories={name: values.gather(rows) for name, values in self.categories.items()},
            persons=persons,
            people=self.people.gather(kept),
            images=None if self.images is None else self.images[rows],
            embeddings=None if self.embeddings is None else self.embeddings[rows],
        )
        taken._levels.update({key: levels[rows] for key, levels in self._levels.items()})
        return taken

    def in_batches(self, width: int, values: int) -> "Iterable[Rows]":
        """In order, and in runs of which each holds about so many `values`, at `width` to a row."""
        count = len(self) * width // values + 1
        return [self] if count == 1 else map(self.take, np.array_split(np.arange(len(self)), count))


def _stacked(parts: Sequence[Array | None]) -> Array | None:
    return None if parts[0] is None else np.concatenate([each for each in parts if each is not None])
