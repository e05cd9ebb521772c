"""Reading and writing named arrays, and the text that goes with them, as safetensors or npz."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias
from zipfile import ZipFile

import msgspec
import numpy as np
import safetensors.numpy

from hushgrad.base.buffers import Array
from hushgrad.base.files import PathLike, atomic_file
from hushgrad.errors import DataError
from hushgrad.model.weights.arrays import INTEGERS, ML_DTYPES, name_of, numpy_dtype

# safetensors' names for dtypes.
DTYPES = {
    **{name.upper().replace("UINT", "U").replace("INT", "I"): name for name in INTEGERS},
    **{"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64"},
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# A safetensors file is the length of its header, that header as JSON, and the values.
LENGTH_BYTES, METADATA = 8, "__metadata__"
_MAX_ZIP_COMMENT = 2**16 - 1


@dataclass(frozen=True)
class StoredTensor:
    """A tensor's place in a safetensors file. It passes for an array, and is read when its values are."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def flat(self, start: int, stop: int, step: int = 1) -> Array:
        offset = self.offset + start * self.dtype.itemsize
        if step == 1 or start == stop:
            return np.fromfile(self.path, self.dtype, stop - start, offset=offset)
        # The copy lets the mapping go, whose pages would count as this process's memory.
        return np.array(np.memmap(self.path, self.dtype, "r", offset, stop - start)[::step])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.flat(0, math.prod(self.shape)).reshape(self.shape), dtype)


Tensor: TypeAlias = StoredTensor | Array


def is_npz(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz"


def open_tensors(path: PathLike) -> tuple[Mapping[str, Tensor], dict[str, str]]:
    """A file's tensors and its metadata: npz where the name ends in `.npz`, otherwise safetensors.

    Only an npz file is read at once, and a pickle never is.
    """
    with _reading(path) as file:
        return _open_npz(file) if is_npz(path) else _open_safetensors(Path(path), file)


def read_tensors(path: PathLike) -> dict[str, Array]:
    """All of a file's tensors, in memory."""
    return {name: np.asarray(tensor) for name, tensor in open_tensors(path)[0].items()}


def write_tensors(
    path: PathLike, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None = None
) -> None:
    """Write atomically, in the format that `read_tensors` expects of this name."""
    with atomic_file(path) as file:
        if is_npz(path):
            _write_npz(file, arrays, json.dumps(dict(metadata)).encode() if metadata else b"")
        else:
            contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            file.write(safetensors.numpy.save(contiguous, dict(metadata) if metadata else None))


@contextmanager
def _reading(path: PathLike) -> Iterator[BinaryIO]:
    with Path(path).open("rb") as file:
        try:
            yield file
        except MemoryError as error:
            raise DataError(f"{path} declares an array that is too large for memory: {error}") from error
        except Exception as error:  # A damaged archive, header or array has many kinds of error.
            kind = "an npz file" if is_npz(path) else "safetensors (an npz file's name must end in .npz)"
            raise DataError(f"{path} cannot be read as {kind}: {error}") from error


def _open_npz(file: BinaryIO) -> tuple[dict[str, Array], dict[str, str]]:
    archive, metadata = np.lib.npyio.NpzFile(file), {}
    with suppress(msgspec.DecodeError):  # another program's comment is no metadata
        metadata = msgspec.json.decode(archive.zip.comment if archive.zip else b"", type=dict[str, str])
    return dict(archive), metadata


def _open_safetensors(path: Path, file: BinaryIO) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    with safetensors.safe_open(path, "numpy"):  # checks the whole header against the file's size
        header = json.loads(file.read(int.from_bytes(file.read(LENGTH_BYTES), "little")))
    tensors, metadata, start = {}, header.pop(METADATA, None) or {}, file.tell()
    for name in sorted(header):
        code, shape, offsets = (header[name][field] for field in ("dtype", "shape", "data_offsets"))
        if code not in DTYPES:
            raise ValueError(f"it holds the tensor {name!r} as {code}, which NumPy has no dtype for")
        tensors[name] = StoredTensor(path, start + offsets[0], tuple(shape), numpy_dtype(DTYPES[code]))
    return tensors, metadata


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array], comment: bytes) -> None:
    if len(comment) > _MAX_ZIP_COMMENT:
        raise DataError("npz cannot hold more than 64 KiB of metadata; write .safetensors")
    # `numpy.savez` would take a tensor named "file" for its own argument.
    with ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            if (dtype := name_of(array.dtype)) in ML_DTYPES:
                raise DataError(f"npz cannot hold the {dtype} tensor {name!r}; write .safetensors")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
