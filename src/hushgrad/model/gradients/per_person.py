"""An update that keeps each person's contribution apart, so that the sender can clip it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from hushgrad.base.buffers import I64, Array
from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import is_array, readable
from hushgrad.model.weights.containers import flatten
from hushgrad.model.weights.layout import Entry, Layout


class SetupError(ValueError):
    """A model or a loss cannot give per-sample gradients. No one's rows had a part in finding that out."""


class PerPerson:
    """An update for `SecureDP`: one contribution for each person, which the sender clips and adds up.

    A batch is shaped like the model with one more, leading, axis that has an entry for each person. A person
    must appear once, and their entry must depend on no other person's data.

    Args:
        batches: The batches; or, with `draw`, the number of people.
        draw: A function from an array of people's indices to their batches. `sampling` under 1 needs it,
            since the sender draws the sample. The indices are secret: do not log or report them.

    Raises:
        TypeError: The arguments are of neither form.

    Example:
        >>> import numpy as np
        >>> rows = np.ones((500, 3))
        >>> everyone = PerPerson([{"sum": rows[:200]}, {"sum": rows[200:]}])
        >>> sampled = PerPerson(len(rows), lambda drawn: [{"sum": rows[drawn]}])
    """

    def __init__(
        self, batches: Iterable[Any] | int, draw: Callable[[I64], Iterable[Any]] | None = None
    ) -> None:
        counted = isinstance(batches, Integral) and int(batches) >= 0
        if not (isinstance(batches, Iterable) if draw is None else counted and callable(draw)):
            raise TypeError(
                "PerPerson takes batches, or the number of people and a function from indices to batches"
            )
        self._source: Any = batches
        self._draw = draw
        self._used_up = False

    @property
    def people(self) -> int | None:
        """The number of people to draw from, or None where only batches were given."""
        return None if self._draw is None else int(self._source)

    def batches(self, drawn: I64 | None) -> Iterable[Any]:
        """The batches of a sample. The sender calls this.

        Args:
            drawn: The people's indices. It is None exactly when `people` is.
        """
        if self._draw is not None and drawn is not None:
            return _listed(self._draw(drawn)) if drawn.size else ()
        if self._used_up:
            raise UpdateError("an earlier send used up this PerPerson's iterator; make a new one")
        self._used_up = isinstance(self._source, Iterator)
        return _listed(self._source)


def _listed(batches: Iterable[Any]) -> Iterable[Any]:
    """An array or a mapping can only be a single batch."""
    return [batches] if is_array(batches) or isinstance(batches, Mapping) else batches


@dataclass(slots=True)
class Outer:
    """A batch's matrices in factors: person `i` has the outer product of `left[i]` and `right[i]`."""

    left: Array
    right: Array

    def __post_init__(self) -> None:
        if len(self.left) != len(self.right):
            raise ValueError("the two factors differ in their number of people")

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, people: slice | Array) -> "Outer":
        return Outer(self.left[people], self.right[people])

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.left.shape, *self.right.shape[1:])


@dataclass(slots=True)
class Lookups:
    """A batch's sparse tables of `height` rows: person `i` has `values[i, j]` added to row `rows[i, j]`."""

    rows: Array
    values: Array
    height: int

    def __post_init__(self) -> None:
        outside = self.rows.size and not 0 <= self.rows.min() <= self.rows.max() < self.height
        if outside or self.rows.shape != self.values.shape[:2]:
            raise ValueError("each of the values needs a row of the table")

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, people: slice | Array) -> "Lookups":
        return Lookups(self.rows[people], self.values[people], self.height)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), self.height, *self.values.shape[2:])


Part: TypeAlias = Array | Outer | Lookups


def match_batch(batch: Any, layout: Layout) -> tuple[int, list[Part]]:
    """A batch's number of people, and its tensors in wire order, with one flat row for each person."""
    tensors = _by_sent_name(batch, layout)
    parts = [_part(entry, tensors) for entry in layout.sent]
    sizes = set(map(len, parts))
    if len(sizes) > 1:
        raise UpdateError("the tensors of a batch differ in their first axis, which counts its people")
    return sizes.pop(), parts


def _by_sent_name(batch: Any, layout: Layout) -> Mapping[str, Any]:
    container, tensors, _ = flatten(batch)
    if container == "array" and len(layout.sent) > 1:
        raise UpdateError("a batch is one array, but the model has several; put a single batch in a list")
    if extra := sorted(tensors.keys() - layout.by_name.keys()):
        raise UpdateError(f"a batch has a tensor {extra[0]!r} that the round's model lacks")
    return {layout.by_name[name].holder: tensor for name, tensor in tensors.items()}


def _part(entry: Entry, tensors: Mapping[str, Any]) -> Part:
    if entry.name not in tensors:
        raise UpdateError(
            f"a batch lacks the tensor {entry.name!r}; if it is not trained, declare it `frozen`"
        )
    given = tensors[entry.name]
    part = given if isinstance(given, Outer | Lookups) else readable(entry.name, given)
    shape = part.shape
    if not shape or shape[1:] != entry.shape:
        raise UpdateError(
            f"the tensor {entry.name!r} has shape {shape} in a batch, which should be an axis of people "
            f"and then {entry.shape}"
        )
    return part if isinstance(part, Outer | Lookups) else part.reshape(shape[0], entry.size)
