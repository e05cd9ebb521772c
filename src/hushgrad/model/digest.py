"""Recognising a model's weights without holding them."""

import hashlib
from typing import Annotated, Self

import msgspec
import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.base.threads import run_all
from hushgrad.model.layout import Layout
from hushgrad.model.values import Values

# With this many values, the cosine between unrelated vectors has a deviation of 1/8.
SAMPLE_VALUES = 64


class ModelDigest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A hash of the tensors that travel, and a few of their values as bfloat16.

    Tensors are hashed one by one, as float32, so neither a wider dtype nor the split into files matters.
    """

    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    sample: Annotated[bytes, msgspec.Meta(min_length=2 * SAMPLE_VALUES, max_length=2 * SAMPLE_VALUES)]

    @classmethod
    def of(cls, values: Values) -> Self:
        def hash_tensor(index: int) -> bytes:
            digest = hashlib.sha256()
            for _, block in Values(Layout("list", (entries[index],)), [values.arrays[index]]).blocks():
                digest.update(block.data)
            return digest.digest()

        entries = values.layout.sent
        hashes = run_all(hash_tensor, range(len(entries)), values.layout.size)
        with np.errstate(over="ignore", under="ignore"):
            halves = _sample(values).astype("<f4").view("<u2")[1::2]
        return cls(hashlib.sha256(b"".join(hashes)).hexdigest(), halves.tobytes())

    @np.errstate(all="ignore")
    def resembles(self, values: Values) -> bool:
        """Whether `values` look like these weights after some training, and not like a change to them.

        That is, they lie nearer to the weights than to zero, and point in much the same direction.
        """
        weights = (np.frombuffer(self.sample, "<u2").astype("<u4") << 16).view("<f4").astype(np.float64)
        sample = _sample(values)
        overlap, length = sample @ weights, np.linalg.norm(weights)
        return bool(2 * overlap > length * max(length, np.linalg.norm(sample)))


def _sample(values: Values) -> F64:
    """Values from all over the model. Multiples of the golden ratio fall in step with no row length."""
    bounds, golden = values.layout.bounds, 0x9E3779B9
    positions = [(step * golden % 2**32) * values.layout.size >> 32 for step in range(SAMPLE_VALUES)]
    tensors = np.searchsorted(bounds, positions, "right") - 1
    offsets = positions - bounds[tensors]
    return np.array([float(values.arrays[t].flat[at]) for t, at in zip(tensors, offsets, strict=True)])
