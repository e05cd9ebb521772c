"""Recognising running statistics and other second moments, which a codec's error could turn negative."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from hushgrad.model.weights.arrays import FLOATS, INTEGERS, dtype_of, is_meta, to_numpy

# An input layer up to this size (32 kB in float32) is sent exactly: 64 columns into 128 units.
MAX_INPUT_LAYER = 8192

_END = r"(?=(:0)?$)"
_MEAN = re.compile(rf"(running|moving)_mean{_END}")
# The second moments of PyTorch's, Keras's and optax's layers and optimisers.
_SECOND_MOMENT = re.compile(
    rf"((running|moving|ema)_(var|variance|std|stddev)|(?<![a-z])(?<!log_)variance|_accumulator){_END}"
    rf"|exp_avg_sq|exp_inf|square_avg|acc_delta|second_moment|sum_of_squares|^(adam|rmsprop).*_velocity{_END}"
)
# Words that mean a second moment only beside a tensor that is named alike, with the other word.
_PAIRS = [
    (re.compile(rf"(?<![a-z])(?<!log_)var(iance)?{_END}"), "mean"),
    (re.compile(r"(?<![^./])nu(?![^./])"), "mu"),
    (re.compile(r"(?<![^./])v(?![^./])"), "m"),
    (re.compile(rf"(?<![a-z])velocity{_END}"), "momentum"),
    (re.compile(r"(?<![^./])sum$"), "step"),
]


@dataclass(frozen=True)
class Moments:
    """`variances` holds all second moments, and `means` the running means that go with them.

    `fragile` tensors are not known to be either, but a lossy codec must leave them alone. They are told from
    names and shapes only, so that training never changes the set.
    """

    variances: frozenset[str]
    means: frozenset[str]
    fragile: frozenset[str]

    @classmethod
    def of(cls, tensors: Mapping[str, Any]) -> Self:
        shapes = {name: tuple(t.shape) for name, t in tensors.items() if dtype_of(t) in FLOATS}
        variances, means = _by_name(shapes)
        widths = {shapes[name][0] for name in means if len(shapes[name]) == 1}
        fragile: set[str] = set()
        axes = {length for shape in shapes.values() if len(shape) > 1 for length in shape}
        for run, counted in _runs(tensors, shapes):
            (width,) = shapes[run[0]]
            if counted or width in axes:
                fragile.update(run)
                for place in [len(run) - 1] if counted else _variance_places([tensors[name] for name in run]):
                    means.add(run[place - 1])
                    variances.add(run[place])
            # A bias and a LayerNorm make a run of three.
            if counted or len(run) > 3:
                widths.add(width)
        return cls(frozenset(variances), frozenset(means), frozenset(fragile | _input_layers(shapes, widths)))


def _by_name(shapes: Mapping[str, tuple[int, ...]]) -> tuple[set[str], set[str]]:
    variances = {name for name in shapes if _SECOND_MOMENT.search(name)}
    means = {name for name in shapes if _MEAN.search(name)}
    for second, first in _PAIRS:
        for name in filter(second.search, shapes):
            if (partner := second.sub(first, name, count=1)) in shapes:
                variances.add(name)
                means.update([partner] if first == "mean" else [])
    return variances, means


def _runs(
    tensors: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> Iterator[tuple[list[str], bool]]:
    """Among tensors that have only a number for a name, each run of equally long vectors.

    A normalisation layer makes such a run. The flag says that a batch counter follows, as in PyTorch's.
    """
    numbered = sorted((name for name in tensors if name[-1:].isdecimal()), key=_natural_order)
    groups = [(shape, list(names)) for shape, names in groupby(numbered, shapes.get)]
    followers = [tensors[names[0]] for _, names in groups[1:]]
    for (shape, run), follower in zip(groups, [*followers, None], strict=False):
        if shape and len(shape) == 1 and len(run) > 1:
            yield run, follower is not None and dtype_of(follower) in INTEGERS and not follower.shape


def _natural_order(name: str) -> list[Any]:
    """A key that puts arr_2 before arr_10, whatever order a file has left them in."""
    return [(len(part), part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))]


def _variance_places(run: list[Any]) -> Iterator[int]:
    """Where the values show Keras's order: scale, offset, mean, variance, of which the first two may lack.

    A LayerNorm's scale is positive too, but an offset follows it, or only other scales precede it.
    """
    if len(run) < 3 or any(map(is_meta, run)) or not math.prod(run[0].shape):
        return
    arrays = [to_numpy(tensor) for tensor in run]
    positive = [bool((array > 0).all()) for array in arrays]
    for place in range(2, len(run)):
        if not ((arrays[place] >= 0).all() and arrays[place].any()):
            continue
        after_scale = place > 2 and positive[place - 3] and not positive[place - 2]
        if after_scale or (place == len(run) - 1 and not positive[place - 1]):
            yield place


def _input_layers(shapes: Mapping[str, tuple[int, ...]], widths: set[int]) -> set[str]:
    """The small matrices that lead from a table's raw columns to a normalised width.

    Raw columns differ in scale by orders of magnitude, so a small error in such a matrix moves its outputs
    far from the statistics that were measured without the error. An input's width is that of no vector.
    """
    vectors = {shape[0] for shape in shapes.values() if len(shape) == 1}
    return {
        name
        for name, shape in shapes.items()
        if len(shape) == 2 and math.prod(shape) <= MAX_INPUT_LAYER
        if widths & set(shape) and set(shape) - vectors
    }
