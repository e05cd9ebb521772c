"""A tensor file that is read and written a stretch at a time, so that it may be larger than memory."""

import errno
import json
import math
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

import numpy as np

from hushgrad.base.buffers import Array, raw_bytes
from hushgrad.base.files import atomic_file
from hushgrad.errors import DataError
from hushgrad.model.checkpoints.tensor_files import FLOAT8, is_npz, read_metadata, read_tensors, write_tensors
from hushgrad.model.weights.arrays import INTEGERS, numpy_dtype
from hushgrad.model.weights.layout import Entry

PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_DTYPES = {
    **{name.upper().replace("UINT", "U").replace("INT", "I"): name for name in INTEGERS},
    **{"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64"},
    **FLOAT8,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# A safetensors file is the length of its header, that header as JSON, and the values.
_LENGTH_BYTES, _METADATA = 8, "__metadata__"
_CONVERT = (
    "import sys, torch, safetensors.torch as st; st.save_file({k: v.contiguous().clone() for f in "
    "sys.argv[2:] for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
    "sys.argv[1], {'format': 'pt'})"
)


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


def open_tensors(path: Path) -> tuple[Mapping[str, Tensor], dict[str, str]]:
    """A file's tensors and its metadata. Only an npz file is read at once."""
    try:
        metadata = read_metadata(path)  # safetensors checks the whole header against the file's size
    except DataError:
        if path.suffix.lower() in PICKLES:
            raise refuse_pickles([path], path.with_suffix(".safetensors")) from None
        raise
    if is_npz(path):
        return read_tensors(path), metadata
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        start = file.tell()
    tensors = {}
    for name in sorted(header.keys() - {_METADATA}):
        code, shape, offsets = (header[name][field] for field in ("dtype", "shape", "data_offsets"))
        if code not in _DTYPES:
            raise DataError(f"{path} holds the tensor {name!r} as {code}, which NumPy has no dtype for")
        tensors[name] = StoredTensor(path, start + offsets[0], tuple(shape), numpy_dtype(_DTYPES[code]))
    return tensors, metadata


def refuse_pickles(paths: Sequence[Path], converted: Path) -> DataError:
    names = shlex.join(map(str, [converted, *paths]))
    return DataError(
        f"{paths[0]} is no safetensors file, and a pickle is never opened; to convert a state dict that "
        f'you trust, run: python -c "{_CONVERT}" {names}'
    )


class Writer(Protocol):
    def __call__(self, name: str, start: int, values: Array) -> None:
        """Put `values` at `start` of the flattened tensor."""


@contextmanager
def writing_tensors(path: Path, entries: Sequence[Entry], metadata: Mapping[str, str]) -> Iterator[Writer]:
    """Write in any order. The file appears when the block ends, with zeros where nothing was written."""
    needed = sum(entry.nbytes for entry in entries)
    on_disk = path.parent.is_dir() and (path.is_file() or not path.exists())
    if on_disk and needed > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, f"There is no room for {needed:,} bytes", str(path))
    if is_npz(path):
        arrays = {entry.name: np.zeros(entry.shape, numpy_dtype(entry.dtype)) for entry in entries}

        def write(name: str, start: int, values: Array) -> None:
            arrays[name].reshape(-1)[start : start + values.size] = values.reshape(-1)

        yield write
        write_tensors(path, arrays, metadata)
    else:
        with atomic_file(path) as file:
            yield _start_safetensors(file, entries, metadata)


def _start_safetensors(file: BinaryIO, entries: Sequence[Entry], metadata: Mapping[str, str]) -> Writer:
    header: dict[str, Any] = {_METADATA: dict(metadata)}
    end = 0
    # With the widest dtypes first, every tensor is aligned.
    for entry in sorted(entries, key=lambda entry: -numpy_dtype(entry.dtype).itemsize):
        if entry.dtype not in _CODES:
            raise DataError(f"safetensors cannot hold the {entry.dtype} tensor {entry.name!r}; write .npz")
        offsets = [end, end := end + entry.nbytes]
        header[entry.name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    first = file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    if end:
        file.seek(first + end - 1)
        file.write(b"\0")

    def write(name: str, start: int, values: Array) -> None:
        dtype = numpy_dtype(_DTYPES[header[name]["dtype"]])
        file.seek(first + header[name]["data_offsets"][0] + start * dtype.itemsize)
        file.write(raw_bytes(values.astype(dtype, copy=False)))

    return write
