"""A data set as the training loop takes it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.split import Split
from hushgrad.errors import DataError

# The label of a private row whose class is not listed. PyTorch's losses ignore this value.
UNKNOWN = -100


@dataclass(frozen=True)
class Rows:
    """Flat features, each row's index in the classes, and each row's index in the site names."""

    features: NDArray[np.float32]
    labels: NDArray[np.int64]
    sites: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Rows":
        return Rows(self.features[rows], self.labels[rows], None if self.sites is None else self.sites[rows])

    def divide(self, split: Split) -> tuple["Rows", "Rows", "Rows"]:
        """Views of the training, test and public rows, given that these lie in `split.order`."""
        first, second = len(split.train), len(split.train) + len(split.test)
        return self[:first], self[first:second], self[second:]


@dataclass(frozen=True)
class Dataset:
    """`public` holds the rows set aside to fit the recipe, when the others are private."""

    name: str
    train: Rows
    test: Rows
    public: Rows
    recipe: Recipe
    notes: tuple[str, ...]
    site_names: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.recipe.classes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.recipe.shape


def describe_unknown(test: Rows) -> list[str]:
    """Test rows are read in the clear, so they can show that the list of classes is short."""
    count = (test.labels == UNKNOWN).sum()
    advice = "They count as wrong, and such classes are not learned; declare them with `schema`."
    return [f"Test rows of a class that is not listed: {count:,}. {advice}"] if count else []


def check_classes(classes: list[str], label: str, private: bool) -> None:
    if len(classes) < 2:
        found = f"only the class {quoted(classes)}" if classes else "no values"
        if private:
            raise DataError(f"{label} has {found} in the public slice; declare the classes with `schema`")
        raise DataError(f"{label} has {found}; training needs at least two classes")


def describe_rows(split: Split, learned: str) -> list[str]:
    """Say how the rows were divided, and from which of them `learned` came."""
    sizes = f"Rows: {len(split.train):,} for training, {len(split.test):,} for testing."
    if not len(split.public):
        return [sizes, f"{learned} come from the training rows."]
    return [
        sizes,
        f"{learned} come from {len(split.public):,} more rows, set aside as public and not trained on. "
        "Epsilon covers neither those nor the test rows.",
    ]
