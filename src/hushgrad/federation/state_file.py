"""A state as one safetensors file with a checksum, replaced atomically."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from hushgrad.analyses.analysis import Weights
from hushgrad.base.buffers import Array, raw_bytes
from hushgrad.base.files import write_atomically
from hushgrad.errors import DataError, StateError
from hushgrad.model.checkpoints.tensor_files import read_tensors


def write_checkpoint(path: Path, state: Weights) -> None:
    state = {name: np.require(array, requirements="C") for name, array in state.items()}
    write_atomically(path, safetensors.numpy.save(state | {"sha256": stored(digest(state))}), private=True)


def read_checkpoint(path: Path, remedy: str) -> Weights:
    damaged = f"the checkpoint {path} is damaged; restore it, or {remedy}"
    try:
        state = read_tensors(path)
    except DataError as error:
        raise StateError(damaged) from error
    checksum = state.pop("sha256", None)
    if checksum is None or checksum.tobytes() != digest(state):
        raise StateError(damaged)
    return state


def digest(arrays: Mapping[str, Array]) -> bytes:
    hashed = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name!r} {array.dtype} {array.shape}".encode())
        hashed.update(raw_bytes(array))
    return hashed.digest()


def stored(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def under(prefix: str, state: Mapping[str, Array]) -> Weights:
    """The arrays with `prefix` before their names."""
    return {f"{prefix}/{name}": array for name, array in state.items()}


def part(prefix: str, state: Mapping[str, Array]) -> Weights:
    """The inverse of `under`."""
    start = len(prefix) + 1
    return {name[start:]: array for name, array in state.items() if name.startswith(f"{prefix}/")}
