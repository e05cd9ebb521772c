"""Reads images and labels in IDX, the format of MNIST."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushgrad.data.io.grid import open_data
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.preprocessor import MAX_FEATURE_VALUES
from hushgrad.errors import DataError

TRAIN, TEST = "train", "t10k|test"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)

Images = NDArray[np.generic]


def is_idx(path: Path) -> bool:
    return bool(_NAME.search(path.name))


def read_part(folder: Path, part: str) -> tuple[Images, NDArray[np.int64]] | None:
    """The images and labels of `TRAIN` or `TEST`, or None if the folder has neither file."""
    images_path, labels_path = _find(folder, part, "images"), _find(folder, part, "labels")
    if images_path is None or labels_path is None:
        if lone := images_path or labels_path:
            raise DataError(f"{lone} has no file of {'labels' if images_path else 'images'} beside it")
        return None
    images, labels = read_images(images_path), _read(labels_path)
    if labels.shape != (len(images),) or labels.dtype.kind == "f":
        raise DataError(
            f"{labels_path.name} should hold one integer for each of {len(images):,} images, "
            f"but has shape {labels.shape} and type {labels.dtype.name}"
        )
    return images, labels.astype(np.int64)


def read_images(path: Path) -> Images:
    """Images as (count, channels, height, width)."""
    images = _read(path)
    if images.ndim not in (3, 4) or not images.size:
        raise DataError(f"{path.name} holds an array of shape {images.shape}, not images")
    # Centring must not overflow a float32, which ends at 3e38.
    if images.dtype.kind == "f" and not (np.abs(images) < 1e30).all():
        raise DataError(f"{path.name} holds pixels that are NaN, infinite or above 1e30")
    if images.ndim == 3:
        return images[:, None]
    return images.transpose(0, 3, 1, 2) if images.shape[3] < images.shape[1] else images


def _find(folder: Path, part: str, kind: str) -> Path | None:
    pattern = re.compile(f"({part}).*{kind}", re.IGNORECASE)
    files = [path.name for path in folder.iterdir() if is_idx(path) and path.is_file()]
    found = sorted(name for name in files if pattern.search(name) and not name.startswith("."))
    # A download often leaves a file beside its gzipped self.
    if len({name.removesuffix(".gz").replace(".", "-") for name in found}) > 1:
        raise DataError(f"{folder} has several sets of {kind}: {quoted(found)}; keep one")
    return folder / found[0] if found else None


def _read(path: Path) -> NDArray[np.generic]:
    with open_data(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 4:
            raise DataError(f"{path.name} is not an IDX file (a gzipped one must end in .gz)")
        shape = tuple(int.from_bytes(file.read(4), "big") for _ in range(magic[3]))
        if math.prod(max(size, 1) for size in shape) > MAX_FEATURE_VALUES:
            raise DataError(f"{path.name} has shape {shape}; the limit is {MAX_FEATURE_VALUES:,} values")
        dtype = np.dtype(_TYPES[magic[2]])
        expected = math.prod(shape) * dtype.itemsize
        data = file.read(expected + 1)
    if len(data) != expected:
        length = "shorter" if len(data) < expected else "longer"
        raise DataError(f"{path.name} is {length} than its shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape)
