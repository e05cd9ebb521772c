"""Makes a data set of an IDX folder, or of scikit-learn's digits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.dataset_rows import UNKNOWN, Dataset, Rows, check_classes, describe_rows, describe_unknown
from hushgrad.data.io import idx
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.preprocessor import Pixels, Recipe
from hushgrad.data.schema.inference import MAX_CLASSES
from hushgrad.data.split import Split, at_random, by_class, with_public_slice
from hushgrad.errors import DataError


@dataclass(frozen=True)
class Pictures:
    """Where the files have a test set of their own, it starts at `first_test`."""

    name: str
    images: idx.Images
    labels: NDArray[np.int64]
    first_test: int | None = None

    def indices_in(self, classes: list[str], default: int) -> NDArray[np.int64]:
        return indices_in(pl.Series(self.labels).cast(pl.String), classes, default)

    def describe(self, classes: list[str]) -> str:
        return f"Images of {'x'.join(map(str, self.images.shape[1:]))}, in the classes {quoted(classes)}."


def read_pictures(folder: Path | None) -> Pictures:
    if folder is None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return Pictures("digits", digits.images[:, None], digits.target)
    name = folder.resolve().name
    train, test = idx.read_part(folder, idx.TRAIN), idx.read_part(folder, idx.TEST)
    if train is None:
        raise DataError(
            f"{folder} has no IDX files such as train-images-idx3-ubyte and train-labels-idx1-ubyte; "
            "for a table, name the file itself"
        )
    images, labels = train
    if test is None:
        return Pictures(name, images, labels)
    if test[0].shape[1:] != images.shape[1:]:
        raise DataError(f"training images have shape {images.shape[1:]}, test images {test[0].shape[1:]}")
    return Pictures(name, np.concatenate([images, test[0]]), np.concatenate([labels, test[1]]), len(labels))


def _split(pictures: Pictures, seed: int, private: bool) -> Split:
    rows, first_test = np.arange(len(pictures.labels)), pictures.first_test
    if first_test is not None:
        return Split(rows[:first_test], rows[first_test:], rows[:0])
    return at_random(len(rows), seed) if private else by_class(np.unique_inverse(pictures.labels)[1], seed)


def from_pictures(pictures: Pictures, declared: list[str] | None, seed: int, private: bool) -> Dataset:
    """With `private`, scaling and classes come from a public slice of the images, as in release 0.1."""
    name, images, labels = pictures.name, pictures.images, pictures.labels
    split = _split(pictures, seed, private)
    if private:
        split = with_public_slice(split, seed)
    classes = declared or [str(value) for value in np.unique(labels[split.public] if private else labels)]
    check_classes(classes, name, private)
    if len(classes) > MAX_CLASSES:
        raise DataError(f"{name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    pixels = Pixels.fit(images[split.public if private else split.train])
    codes = pictures.indices_in(classes, UNKNOWN)
    if not private and (codes == UNKNOWN).any():
        raise DataError(f"{name} has the class {labels[codes.argmin()]}, which is not in the schema")
    train, test, public = Rows(pixels.features(images[split.order]), codes[split.order]).divide(split)
    notes = (
        pictures.describe(classes),
        *describe_rows(split, "Pixel means and scale" if declared else "Scaling and classes"),
        *describe_unknown(test),
    )
    return Dataset(name, train, test, public, Recipe(classes=tuple(classes), pixels=pixels), notes)
