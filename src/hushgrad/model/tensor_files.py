"""Reading and writing named arrays as safetensors or npz."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import safetensors.numpy

from hushgrad.base.buffers import Array
from hushgrad.base.files import PathLike, atomic_file
from hushgrad.errors import DataError
from hushgrad.model.arrays import name_of, numpy_dtype

_UNREADABLE = (
    safetensors.SafetensorError,
    BadZipFile,
    ZlibError,
    EOFError,
    ValueError,
    TypeError,
    AttributeError,
)


def is_npz(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz"


def read_tensors(path: PathLike) -> dict[str, Array]:
    """Read npz where the name ends in `.npz`, otherwise safetensors. Never a pickle."""
    with Path(path).open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file)) if is_npz(path) else _read_safetensors(path)
        except _UNREADABLE as error:
            kind = "an npz file" if is_npz(path) else "safetensors (an npz file's name must end in .npz)"
            raise DataError(f"{path} cannot be read as {kind}: {error}") from error


def _read_safetensors(path: PathLike) -> dict[str, Array]:
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
            numpy_dtype("bfloat16")  # safetensors asks NumPy for it by name, which works once it is loaded
        return {name: file.get_tensor(name) for name in names}


def write_tensors(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write atomically, in the format that `read_tensors` expects of this name."""
    with atomic_file(path) as file:
        if not is_npz(path):
            file.write(safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()}))
            return
        # `numpy.savez` would take a tensor named "file" for its own argument.
        with ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                if name_of(array.dtype) == "bfloat16":
                    raise DataError(f"npz cannot hold the bfloat16 tensor {name!r}; write .safetensors")
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
