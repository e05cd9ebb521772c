"""Images that are private: no image has any effect on another's features, side or client."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.dataset_rows import Rows
from hushgrad.data.from_images import Pictures, read_pictures
from hushgrad.data.parsing.votes import carried
from hushgrad.data.people import copies_numbered, in_test
from hushgrad.data.preprocess.preprocessor import Pixels, Recipe
from hushgrad.data.preprocess.transforms import Transform
from hushgrad.data.schema.inference import MAX_CLASSES
from hushgrad.errors import DataError


@dataclass(frozen=True)
class PrivateImages:
    """Each image is a person, whom `train_people` and `test_people` name. The notes may be published."""

    name: str
    train: Rows
    test: Rows
    train_people: pl.Series
    test_people: pl.Series
    recipe: Recipe
    notes: tuple[str, ...]


def private_images(
    folder: Path | None, declared: list[str] | None, key: bytes, transform: Transform
) -> PrivateImages:
    """An IDX folder or, for None, scikit-learn's digits. `key` decides the split, where there is none."""
    pictures = read_pictures(folder)
    classes = declared or _common_classes(pictures)
    codes = pictures.indices_in(classes, -1)
    people, pixels = _identities(pictures), Pixels(list(pictures.images.shape[1:]), transform=transform)
    held_out = (
        in_test(people, key) if pictures.first_test is None else np.arange(len(codes)) >= pictures.first_test
    )
    train, test = (np.flatnonzero(side & (codes >= 0)) for side in (~held_out, held_out))
    notes = pictures.describe(classes), "Each image is scaled by itself, by a fixed rule."
    sides = [Rows(pixels.features(pictures.images[rows]), codes[rows]) for rows in (train, test)]
    recipe = Recipe(classes=tuple(classes), pixels=pixels)
    return PrivateImages(pictures.name, sides[0], sides[1], people[train], people[test], recipe, notes)


def _common_classes(pictures: Pictures) -> list[str]:
    advice = (
        f"too few images of {pictures.name} have one of its classes to publish it; declare them with `schema`"
    )
    labels, counts = np.unique(pictures.labels, return_counts=True)
    classes = [str(label) for label, count in zip(labels, counts, strict=True) if carried(count, advice)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(f"{pictures.name} needs 2 to {MAX_CLASSES:,} classes that several images have")
    return classes


def _identities(pictures: Pictures) -> pl.Series:
    """A hash of each image with its label. Copies are numbered, so that they are as many people."""
    images: NDArray[np.generic] = pictures.images
    pairs = zip(images, pictures.labels, strict=True)
    hashes = [hashlib.sha256(b"%d " % label + image.tobytes()).hexdigest() for image, label in pairs]
    return copies_numbered(pl.Series(hashes, dtype=pl.String), " ")
