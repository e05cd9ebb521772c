"""Shared bases: a byte for each entry, from which every party works out the same orthonormal rows."""

import numpy as np

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.base.streams import public_bytes

# Rounding to bytes moves the Gram matrix's eigenvalues a little from 1. Any further is not rounding.
_LEAST_EIGENVALUE = 0.25
# Fills the directions that a sum lacks, and is too faint to turn those that it has.
_FILLING = 1e-7


def seeded(seed: bytes, index: int, shape: tuple[int, ...]) -> Array:
    """A round's random basis number `index`. Odd entries are symmetric about zero, and never zero."""
    return (public_bytes(seed, b"secure basis %d" % index, shape[0] * shape[1]).view(np.int8) | 1).reshape(
        shape
    )


def orthonormal(entries: Array, *, checked: bool) -> F32:
    """The orthonormal rows nearest to those of `entries`, once each of these has length 1.

    Raises:
        ValueError: If `checked`, and the rows are further from orthogonal than rounding explains.
    """
    rows = entries.astype(np.float64)
    gram = rows @ rows.T
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1))
    eigenvalues, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    if checked and eigenvalues[0] < _LEAST_EIGENVALUE:
        raise ValueError("the round's bases are not orthonormal")
    mixing = (vectors / np.sqrt(np.maximum(eigenvalues, 1e-9))) @ (vectors.T / lengths)
    return np.asarray(mixing @ rows, np.float32)


def spanning(sketch: F64, rank: int, seed: bytes, index: int) -> Array:
    """The entries of a basis for the strongest `rank` directions of `sketch`, which members will accept."""
    sketch = sketch / (np.abs(sketch).max() or 1.0)
    if rank < len(sketch):
        sketch = np.linalg.eigh(sketch @ sketch.T)[1][:, -rank:].T @ sketch
    sketch = np.pad(sketch, [(0, rank - len(sketch)), (0, 0)])
    noise = seeded(seed, index, sketch.shape)
    rows = np.linalg.qr((sketch + _FILLING * noise).T)[0].T
    # A random turn evens out the rows' strengths, so that one step suits them all.
    rows = np.linalg.qr(noise[:, :rank].astype(np.float64))[0] @ rows
    entries: Array = np.rint(rows * (127 / np.abs(rows).max(axis=1, keepdims=True))).astype(np.int8)
    try:
        orthonormal(entries, checked=True)
    except ValueError:
        return np.eye(*sketch.shape, dtype=np.int8)
    return entries
