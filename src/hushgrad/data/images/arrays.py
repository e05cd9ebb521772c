"""Reads a folder of IDX images, or scikit-learn's digits, as a table of labels with an image for each row."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hushgrad.base.buffers import Array
from hushgrad.data.io import idx
from hushgrad.data.io.picture_folder import LABEL
from hushgrad.data.io.table import Table
from hushgrad.data.options import Reading
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

_SMALLEST = 14


class Images(NamedTuple):
    """`tested` marks the images of the files' own test set, if they have one."""

    table: Table
    images: Array
    tested: Array | None


def is_table(path: Path | None) -> bool:
    """A folder of picture files is read as one."""
    if path is None or path.is_dir():
        return not (path is None or any(idx.is_idx(each) and each.is_file() for each in path.iterdir()))
    if idx.is_idx(path):
        raise DataError(f"{path.name} is one IDX file; name the folder that holds images and labels")
    return True


def are_pictures(images: Array) -> bool:
    """Whether they are what a PNG file could hold, and large enough for wavelets. A file's header says so."""
    return images.dtype == np.uint8 and images.shape[1] in (1, 3) and min(images.shape[2:]) >= _SMALLEST


def read_images(folder: Path | None, private: bool) -> Images:
    """The images in `folder`, or for None the digits."""
    if folder is None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        parts = [(digits.images[:, None], digits.target)]
    elif train := idx.read_part(folder, idx.TRAIN):
        parts = [train, *filter(None, [idx.read_part(folder, idx.TEST)])]
    else:
        raise DataError(
            f"{folder} has no IDX files such as train-images-idx3-ubyte and train-labels-idx1-ubyte; "
            "for a table, name the file itself"
        )
    if (shape := parts[0][0].shape[1:]) != parts[-1][0].shape[1:]:
        raise DataError(f"training images have shape {shape}, test images {parts[-1][0].shape[1:]}")
    images, labels = map(np.concatenate, zip(*parts, strict=True))
    name, lines = folder.resolve().name if folder else "digits", np.arange(1, len(labels) + 1)
    table = Table(name, {LABEL: Coded(pl.Series(labels))}, lines, Reading(), private=private)
    return Images(table, images, lines > len(parts[0][1]) if len(parts) > 1 else None)
