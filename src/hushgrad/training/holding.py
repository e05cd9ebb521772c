"""The rows that a site holds, and whose they are."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.data.recipe import Recipe
from hushgrad.training.partition import Partition


class Records(Protocol):
    """Rows with each person's next to each other, such as a table's `SiteRows`."""

    @property
    def persons(self) -> I64: ...

    def __len__(self) -> int: ...

    def take(self, rows: I64) -> Self: ...

    def features(self, recipe: Recipe) -> F32: ...

    def labels(self, recipe: Recipe) -> Array: ...

    def arrays(self) -> dict[str, Array]:
        """All that training can see of the rows, for a fingerprint."""

    def outcomes(self, recipe: Recipe) -> Array:
        """The labels to score against: neither cut off nor put into intervals."""


@dataclass(frozen=True)
class Encoded:
    """Rows whose features were made beforehand, such as images. Each is a person."""

    encoded: F32
    classes: I64

    @property
    def persons(self) -> I64:
        return np.arange(len(self))

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: I64) -> "Encoded":
        return Encoded(self.encoded[rows], self.classes[rows])

    def features(self, recipe: Recipe) -> F32:
        return self.encoded

    def labels(self, recipe: Recipe) -> Array:
        return self.classes

    outcomes = labels

    def arrays(self) -> dict[str, Array]:
        return {"features": self.encoded, "classes": self.classes}


@dataclass(frozen=True)
class Predicted:
    """A model's outputs beside the labels."""

    outputs: F64
    labels: Any
    persons: I64

    def __len__(self) -> int:
        return len(self.persons)


@dataclass(frozen=True)
class Holding:
    """A real site is one client. A simulation's holds all of them, and has `names` if they are sites."""

    train: Records
    test: Records
    clients: Partition
    test_clients: Partition
    names: tuple[str, ...] = ()
