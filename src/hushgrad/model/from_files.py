"""Weights, updates and people's contributions in files, matched to a round's model."""

import hashlib
from collections.abc import Iterator

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.errors import UpdateError
from hushgrad.model.arrays import FLOATS, OPAQUE, dtype_of
from hushgrad.model.checkpoint import Checkpoint
from hushgrad.model.layout import Layout
from hushgrad.model.people import PerPerson, match_batch
from hushgrad.model.pieces import PIECE_VALUES, Source
from hushgrad.model.pretrained import is_old_buffer, may_be_tied
from hushgrad.model.unsent import check_integer
from hushgrad.model.values import Values, check_constants
from hushgrad.model.weights import difference

# Saving as bfloat16 moves a constant by up to half of this share.
_ROUNDING = 2.0**-7
# So many values of each tensor tell one large update from another.
_LABEL_VALUES = 1 << 16
_ZERO = bytes(16)


class Matched(Source):
    """A checkpoint that has the layout's tensors. Any tied copy may stand for the others."""

    def __init__(self, checkpoint: Checkpoint, layout: Layout) -> None:
        self.checkpoint = checkpoint
        names = [
            name for name in checkpoint.tensors if name in layout.by_name or not self._is_spare(name, layout)
        ]
        self._stored_as = {layout.by_name[n].holder: n for n in reversed(names) if n in layout.by_name}
        outlines = {name: _outline(checkpoint, name) for name in names}
        try:
            Values.of(outlines, layout)
        except UpdateError as error:
            raise UpdateError(f"{checkpoint.path} does not fit the round: {error}") from None
        for name in names:
            stored = self._stored_as[layout.by_name[name].holder]
            if stored != name and not checkpoint.equal(stored, name):
                raise UpdateError(
                    f"{name!r} and {stored!r} are tied in the round, but differ in {checkpoint.path}"
                )

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        return self.checkpoint.flat(self._stored_as[name], start, stop, step)

    def _is_spare(self, name: str, layout: Layout) -> bool:
        """An old buffer, or a tied copy that the round's own file left out."""
        checkpoint = self.checkpoint
        held = (entry.name for entry in layout.coded if entry.name in checkpoint.tensors)
        return is_old_buffer(checkpoint.entry(name)) or (
            may_be_tied(name) and any(checkpoint.equal(name, other) for other in filter(may_be_tied, held))
        )


class Difference(Source):
    """Trained weights less their base."""

    def __init__(self, trained: Source, base: Source) -> None:
        self._sides = trained, base

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        return difference(*(side.flat(name, start, stop, step) for side in self._sides))


def check_unsent(update: Checkpoint, base: Checkpoint | None, layout: Layout) -> None:
    """Refuse a change to a constant or to integers, which would be lost."""
    for entry in layout.entries:
        name = entry.name
        if not (entry.constant or entry.role == "integer") or name not in update.tensors:
            continue
        if update.entry(name).dtype not in FLOATS or (base and name not in base.tensors):
            continue
        change = np.asarray(update.tensors[name])
        if base:
            old = np.asarray(base.tensors[name])
            if old.shape != change.shape:
                raise UpdateError(
                    f"the tensor {name!r} has one shape in {update.path} and another in the base"
                )
            change = difference(change, old)
            # The least float16 stands for what a narrow dtype rounds to zero.
            change = change * (np.abs(change) > entry.constant * (_ROUNDING * np.abs(old) + 2.0**-24))
        if entry.constant:
            check_constants({name: change}, layout)
        else:
            check_integer(name, entry.dtype, change)


def people_in(file: Checkpoint, layout: Layout) -> PerPerson:
    """The contributions in a file whose tensors have a leading axis of people."""
    count, _ = match_batch({name: _outline(file, name) for name in file.tensors}, layout)
    batch_people = max(PIECE_VALUES // 4 // layout.size, 1)
    names = [name for name in file.tensors if layout.by_name[name].role in ("coded", "tied")]

    def rows(name: str, people: I64) -> Array:
        entry, first = layout.by_name[name], int(people[0])
        stretch = file.flat(name, first * entry.size, (int(people[-1]) + 1) * entry.size)
        return stretch.reshape(int(people[-1]) + 1 - first, *entry.shape)[people - first]

    def draw(drawn: I64) -> Iterator[dict[str, Array]]:
        for people in np.split(drawn, np.flatnonzero(np.diff(drawn // batch_people)) + 1):
            yield {name: rows(name, people) for name in names}

    return PerPerson(count, draw)


def label_of(update: Checkpoint, sampled: bool) -> str:
    """A name for a file's values. A `sampled` one reads only the start of each tensor."""
    digest = hashlib.sha256()
    for name in sorted(update.tensors):
        start = [(0, update.flat(name, 0, min(update.entry(name).size, _LABEL_VALUES)))]
        for _, values in start if sampled else update.stretches(name):
            digest.update(values.tobytes())
    return digest.hexdigest()[:32]


def _outline(checkpoint: Checkpoint, name: str) -> Array:
    """Zeros of a tensor's shape and dtype that take no memory. Outlines of one dtype share it, as ties do."""
    tensor = checkpoint.tensors[name]
    if dtype_of(tensor) == OPAQUE:
        return np.asarray(tensor)
    return np.ndarray(tensor.shape, tensor.dtype, _ZERO, strides=(0,) * len(tensor.shape))
