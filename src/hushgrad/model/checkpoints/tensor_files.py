"""Reading and writing named arrays, and the text that goes with them, as safetensors or npz."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

import msgspec
import numpy as np
import safetensors.numpy

from hushgrad.base.buffers import Array
from hushgrad.base.files import PathLike, atomic_file
from hushgrad.errors import DataError
from hushgrad.model.weights.arrays import ML_DTYPES, name_of, numpy_dtype

# safetensors' names for the dtypes that it cannot give to NumPy.
FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_MAX_ZIP_COMMENT = 2**16 - 1


def is_npz(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz"


def read_tensors(path: PathLike) -> dict[str, Array]:
    """Read npz where the name ends in `.npz`, otherwise safetensors. Never a pickle."""
    with _reading(path) as file:
        return dict(np.lib.npyio.NpzFile(file)) if is_npz(path) else _read_safetensors(path)


def read_metadata(path: PathLike) -> dict[str, str]:
    """The text beside a file's tensors: safetensors' own metadata, or JSON in an npz file's comment."""
    with _reading(path) as file:
        if not is_npz(path):
            with safetensors.safe_open(path, "numpy") as tensors:
                return tensors.metadata() or {}
        # Another program's comment is no metadata.
        with ZipFile(file) as archive, suppress(msgspec.DecodeError):
            return msgspec.json.decode(archive.comment, type=dict[str, str])
    return {}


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


def _read_safetensors(path: PathLike) -> dict[str, Array]:
    with safetensors.safe_open(path, "numpy") as file:
        dtypes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
        if "BF16" in dtypes.values():
            numpy_dtype("bfloat16")  # safetensors asks NumPy for it by name, which works once it is loaded
        float8 = _read_float8(path) if FLOAT8.keys() & dtypes.values() else {}
        return {name: float8[name] if name in float8 else file.get_tensor(name) for name in dtypes}


def _read_float8(path: PathLike) -> dict[str, Array]:
    return {
        name: np.frombuffer(tensor["data"], numpy_dtype(FLOAT8[tensor["dtype"]])).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(Path(path).read_bytes())  # type: ignore[no-untyped-call]
        if tensor["dtype"] in FLOAT8
    }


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
