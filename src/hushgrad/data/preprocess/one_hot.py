"""The features of a column of categories, however it knows them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, I64


class OneHot(Struct, frozen=True, dict=True, tag_field="kind"):
    """One feature a category, less its share of the rows. An unlisted category reads as the average row."""

    name: str
    shares: Sequence[float]

    @property
    def width(self) -> int:
        return len(self.shares)

    @property
    def listed_share(self) -> float:
        """The share of the training rows that have a feature. Noisy shares can add up to more than all."""
        return min(sum(self.shares), 1.0)

    def write(self, indices: I64, out: F32) -> None:
        # With a row's features as one item, NumPy copies them in one step.
        out.view(self._features.dtype)[:, 0] = self._features.take(indices)

    @cached_property
    def _features(self) -> NDArray[np.void]:
        features = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)]).astype(np.float32)
        return features.view(f"V{features[0].nbytes}")[:, 0]
