"""Weights, updates and people's contributions in files, matched to a round's model."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.errors import UpdateError
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.pretrained import is_old_buffer, may_be_tied
from hushgrad.model.gradients.per_person import PerPerson, match_batch
from hushgrad.model.weights.arithmetic import difference
from hushgrad.model.weights.arrays import FLOATS, OPAQUE, dtype_of
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.pieces import PIECE_VALUES, Source
from hushgrad.model.weights.unsent import check_integer
from hushgrad.model.weights.values import Values, check_constants

# Saving as bfloat16 moves a constant by up to half of this share.
_ROUNDING = 2.0**-7
# So many values of each tensor tell one large update from another.
_LABEL_VALUES = 1 << 16
_ZERO = bytes(16)


class Matched(Source):
    """A checkpoint that has the layout's tensors. Any tied copy may stand for the others.

    `names` lists, for each of the layout's tensors, the names under which the checkpoint holds it.
    """

    def __init__(self, checkpoint: Checkpoint, layout: Layout) -> None:
        self.checkpoint = checkpoint
        extra = [name for name in checkpoint.tensors if name not in layout.by_name]
        buffers = {name for name in extra if is_old_buffer(checkpoint.entry(name))}
        copies = {name: source for name in extra if (source := self._tied_to(name, layout))}
        kept = [name for name in checkpoint.tensors if name not in buffers and name not in copies]
        try:
            Values.of({name: _outline(checkpoint, name) for name in kept}, layout)
        except UpdateError as error:
            raise UpdateError(f"{checkpoint.path} does not fit the round: {error}") from None
        self.names = names_by_holder(layout, kept)
        for first, *others in self.names.values():
            if differing := [name for name in others if not checkpoint.equal(first, name)]:
                raise UpdateError(f"{first!r} and {differing[0]!r} are tied, but differ in {checkpoint.path}")
        for name, source in copies.items():
            self.names[source].append(name)

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        return self.checkpoint.flat(self.names[name][0], start, stop, step)

    def _tied_to(self, name: str, layout: Layout) -> str | None:
        """The tensor of which this is a copy that the round's own file left out."""
        held = (entry.name for entry in layout.sent if entry.name in self.checkpoint.tensors)
        candidates = filter(may_be_tied, held) if may_be_tied(name) else ()
        return next((other for other in candidates if self.checkpoint.equal(name, other)), None)


class Difference(Source):
    """Trained weights less their base."""

    def __init__(self, trained: Source, base: Source) -> None:
        self._sides = trained, base

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        return difference(*(side.flat(name, start, stop, step) for side in self._sides))


def names_by_holder(layout: Layout, names: Iterable[str]) -> dict[str, list[str]]:
    """These names of the layout's entries, with tied copies listed under the tensor that travels for them."""
    listed: dict[str, list[str]] = {}
    for name in names:
        listed.setdefault(layout.by_name[name].holder, []).append(name)
    return listed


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
