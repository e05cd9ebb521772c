"""Makes a data set of an IDX folder, or of scikit-learn's digits."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data import idx
from hushgrad.data.cells import quoted
from hushgrad.data.columns import indices_in
from hushgrad.data.inference import MAX_CLASSES
from hushgrad.data.recipe import Pixels, Recipe
from hushgrad.data.rows import UNKNOWN, Dataset, Rows, check_classes, describe_rows, describe_unknown
from hushgrad.data.split import Split, at_random, by_class, with_public_slice
from hushgrad.errors import DataError


def from_digits(declared: list[str] | None, seed: int, private: bool) -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    split = _own_split(digits.target, seed, private)
    return _dataset("digits", digits.images[:, None], digits.target, split, declared, seed, private)


def from_folder(folder: Path, declared: list[str] | None, seed: int, private: bool) -> Dataset:
    train, test = idx.read_part(folder, idx.TRAIN), idx.read_part(folder, idx.TEST)
    if train is None:
        raise DataError(
            f"{folder} has no IDX files such as train-images-idx3-ubyte and train-labels-idx1-ubyte; "
            "for a table, name the file itself"
        )
    images, labels = train
    if test is None:
        split = _own_split(labels, seed, private)
    elif test[0].shape[1:] != images.shape[1:]:
        raise DataError(f"training images have shape {images.shape[1:]}, test images {test[0].shape[1:]}")
    else:
        rows = np.arange(len(labels) + len(test[1]))
        split = Split(rows[: len(labels)], rows[len(labels) :], rows[:0])
        images, labels = np.concatenate([images, test[0]]), np.concatenate([labels, test[1]])
    return _dataset(folder.resolve().name, images, labels, split, declared, seed, private)


def _own_split(labels: NDArray[np.int64], seed: int, private: bool) -> Split:
    return at_random(len(labels), seed) if private else by_class(np.unique_inverse(labels)[1], seed)


def _dataset(
    name: str,
    images: idx.Images,
    labels: NDArray[np.int64],
    split: Split,
    declared: list[str] | None,
    seed: int,
    private: bool,
) -> Dataset:
    if private:
        split = with_public_slice(split, seed)
    classes = declared or [str(value) for value in np.unique(labels[split.public] if private else labels)]
    check_classes(classes, name, private)
    if len(classes) > MAX_CLASSES:
        raise DataError(f"{name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    pixels = Pixels.fit(images[split.public if private else split.train])
    codes = indices_in(pl.Series(labels).cast(pl.String), classes, UNKNOWN)
    if not private and (codes == UNKNOWN).any():
        raise DataError(f"{name} has the class {labels[codes.argmin()]}, which is not in the schema")
    train, test, public = Rows(pixels.features(images[split.order]), codes[split.order]).divide(split)
    notes = (
        f"Images of {'x'.join(map(str, pixels.shape))}, in the classes {quoted(classes)}.",
        *describe_rows(split, "Pixel means and scale" if declared else "Scaling and classes"),
        *describe_unknown(test),
    )
    return Dataset(name, train, test, public, Recipe(classes=tuple(classes), pixels=pixels), notes)
