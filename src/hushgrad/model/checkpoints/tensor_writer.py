"""Writing a tensor file a stretch at a time, so that it may be larger than memory."""

import errno
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np

from hushgrad.base.buffers import Array, raw_bytes
from hushgrad.base.files import atomic_file
from hushgrad.errors import DataError
from hushgrad.model.checkpoints.tensor_files import DTYPES, LENGTH_BYTES, METADATA, is_npz, write_tensors
from hushgrad.model.weights.arrays import numpy_dtype
from hushgrad.model.weights.layout import Entry

_CODES = {dtype: code for code, dtype in DTYPES.items()}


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
    header: dict[str, Any] = {METADATA: dict(metadata)}
    end = 0
    # With the widest dtypes first, every tensor is aligned.
    for entry in sorted(entries, key=lambda entry: -numpy_dtype(entry.dtype).itemsize):
        if entry.dtype not in _CODES:
            raise DataError(f"safetensors cannot hold the {entry.dtype} tensor {entry.name!r}; write .npz")
        offsets = [end, end := end + entry.nbytes]
        header[entry.name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    first = file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
    if end:
        file.seek(first + end - 1)
        file.write(b"\0")

    def write(name: str, start: int, values: Array) -> None:
        dtype = numpy_dtype(DTYPES[header[name]["dtype"]])
        file.seek(first + header[name]["data_offsets"][0] + start * dtype.itemsize)
        file.write(raw_bytes(values.astype(dtype, copy=False)))

    return write
