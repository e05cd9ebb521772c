"""Cutting a model into pieces that fit in memory, and reading it one stretch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from hushgrad.base.buffers import Array
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.values import Values, flat_slice

# Merging a piece of this size takes about 1 GiB.
PIECE_VALUES = 1 << 25
MAX_PIECE_VALUES = 1 << 27
MAX_PIECES = 1 << 14


class Source(ABC):
    """Tensors by name, which need not be in memory."""

    @abstractmethod
    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        """`tensor.ravel()[start:stop:step]`. Callers do not write to it."""

    def whole(self, layout: Layout) -> dict[str, Array]:
        """The tensors that travel, all in memory."""
        return {
            entry.name: self.flat(entry.name, 0, entry.size).reshape(entry.shape) for entry in layout.sent
        }


class InMemory(Source):
    def __init__(self, values: Values) -> None:
        self._arrays = {entry.name: a for entry, a in zip(values.layout.sent, values.arrays, strict=True)}

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        return flat_slice(self._arrays[name], start, stop)[::step]


class Watched(Source):
    """Reports how many values are read, for a progress bar. Samples do not count."""

    def __init__(self, source: Source, advance: Callable[[int], object]) -> None:
        self._source, self._advance = source, advance

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        self._advance(stop - start if step == 1 else 0)
        return self._source.flat(name, start, stop, step)


def source_of(tensors: object, layout: Layout) -> Source:
    """Users' weights or update, matched to the layout."""
    return tensors if isinstance(tensors, Source) else InMemory(Values.of(tensors, layout))


class Slice(NamedTuple):
    """A tensor, or a band of its rows. `entry` has the tensor's name and the band's shape."""

    entry: Entry
    start: int

    def read(self, source: Source, step: int = 1) -> Array:
        return source.flat(self.entry.name, self.start, self.start + self.entry.size, step)


@dataclass(frozen=True)
class Piece:
    """Neighbours in wire order, which are coded together as if they were a model of their own."""

    slices: tuple[Slice, ...]

    @cached_property
    def layout(self) -> Layout:
        return Layout("list", tuple(each.entry for each in self.slices))

    def read(self, source: Source) -> Values:
        return Values(self.layout, [each.read(source).reshape(each.entry.shape) for each in self.slices])


def cut_into_pieces(layout: Layout, most: int) -> tuple[Piece, ...]:
    """Pieces of at most `most` values, which cover the tensors that travel. None mixes coded and exact."""
    pieces: list[list[Slice]] = [[]]
    size, role = 0, ""
    for each in (each for entry in layout.sent for each in _slices(entry, most)):
        if size and (size + each.entry.size > most or each.entry.role != role):
            pieces.append([])
            size = 0
        if len(pieces) > MAX_PIECES:
            raise ValueError(f"the model would have more than {MAX_PIECES:,} pieces; raise `piece_values`")
        pieces[-1].append(each)
        size, role = size + each.entry.size, each.entry.role
    return tuple(Piece(tuple(slices)) for slices in pieces)


def _slices(entry: Entry, most: int) -> Iterator[Slice]:
    """Whole rows stay together where they fit, since the codecs gain from seeing a matrix."""
    if entry.size <= most:
        yield from [Slice(entry, 0)] if entry.size else []
        return
    width = entry.size // next(length for length in entry.shape if length > 1)
    width = width if width <= most else 1
    stride = most - most % width
    for start in range(0, entry.size, stride):
        rows = min(stride, entry.size - start) // width
        yield Slice(replace(entry, shape=(rows, width) if width > 1 else (rows,)), start)
