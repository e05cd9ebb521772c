"""Recognising a model's weights without holding them."""

import hashlib
from typing import Annotated, Self

import msgspec
import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.base.threads import run_all
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.pieces import Source

# With this many values, the cosine between unrelated vectors has a deviation of 1/8.
SAMPLE_VALUES = 64
# A round of fine-tuning, and a codec at a few bits, move weights by less than this share of their norm.
_NEAR = 0.2
# As float32, this many stay in cache.
_HASHED_VALUES = 1 << 18


class ModelDigest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A hash of the tensors that travel, and a few of their values as bfloat16.

    Tensors are hashed one by one, as float32, so neither a wider dtype nor the split into files matters.
    """

    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    sample: Annotated[bytes, msgspec.Meta(min_length=2 * SAMPLE_VALUES, max_length=2 * SAMPLE_VALUES)]

    @classmethod
    def of(cls, weights: Source, layout: Layout) -> Self:
        def hash_tensor(entry: Entry) -> bytes:
            digest = hashlib.sha256()
            for start in range(0, entry.size, _HASHED_VALUES):
                stretch = weights.flat(entry.name, start, min(start + _HASHED_VALUES, entry.size))
                with np.errstate(all="ignore"):
                    digest.update(np.ascontiguousarray(stretch, np.float32).data)
            return digest.digest()

        hashes = run_all(hash_tensor, layout.sent, layout.size)
        with np.errstate(over="ignore", under="ignore"):
            halves = _sample(weights, layout).astype("<f4").view("<u2")[1::2]
        return cls(hashlib.sha256(b"".join(hashes)).hexdigest(), halves.tobytes())

    @np.errstate(all="ignore")
    def resembles(self, tensors: Source, layout: Layout) -> bool:
        """Whether `tensors` look like these weights after some training, and not like a change to them.

        That is, they lie nearer to the weights than to zero, and point in much the same direction.
        """
        weights, sample = self._weights, _sample(tensors, layout)
        overlap, length = sample @ weights, np.linalg.norm(weights)
        return bool(2 * overlap > length * max(length, np.linalg.norm(sample)))

    @np.errstate(all="ignore")
    def is_near(self, tensors: Source, layout: Layout, factor: float) -> bool:
        """Whether `factor` times `tensors` are these weights after a little training: a stricter test."""
        distance = np.linalg.norm(factor * _sample(tensors, layout) - self._weights)
        return bool(distance < _NEAR * np.linalg.norm(self._weights))

    @property
    def _weights(self) -> F64:
        return np.array((np.frombuffer(self.sample, "<u2").astype("<u4") << 16).view("<f4"), np.float64)


def _sample(tensors: Source, layout: Layout) -> F64:
    """Values from all over the model. Multiples of the golden ratio fall in step with no row length."""
    bounds, golden = layout.bounds, 0x9E3779B9
    positions = [(step * golden % 2**32) * layout.size >> 32 for step in range(SAMPLE_VALUES)]
    indices = np.searchsorted(bounds, positions, "right") - 1
    places = zip(indices.tolist(), (positions - bounds[indices]).tolist(), strict=True)
    return np.array([float(tensors.flat(layout.sent[index].name, at, at + 1)[0]) for index, at in places])
