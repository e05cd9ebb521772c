"""How images are scaled, for a model that takes their pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hushgrad.migrations.coarse_images import coarsened

_IMAGES_AT_ONCE = 4096


@dataclass(frozen=True)
class Pixels:
    """Images less their mean image, divided by one number so that the average pixel has variance 1.

    Or, with a `transform`, which is fitted on nothing: each image by itself gets a mean of 0 and a variance
    of 1. Only models of release 0.2 are "coarse".
    """

    shape: Sequence[int]
    mean: Sequence[float] = ()
    scale: float = 1.0
    transform: Literal["standard", "coarse"] | None = None

    def __post_init__(self) -> None:
        means = 0 if self.transform else math.prod(self.shape)
        if len(self.shape) != 3 or means != len(self.mean) or not self.scale > 0:
            raise ValueError("images need a shape of three sizes, a mean for each pixel and a scale above 0")

    @classmethod
    def fit(cls, images: NDArray[np.generic]) -> "Pixels":
        flat = images.reshape(len(images), -1)
        mean = flat.mean(axis=0, dtype=np.float64)
        # A thousand images at a time, to spare a float64 copy of them all.
        parts = np.array_split(flat, len(flat) // 1000 + 1)
        variance = sum(float(np.square(part - mean).sum()) for part in parts) / flat.size
        return cls(list(images.shape[1:]), mean.tolist(), math.sqrt(variance) or 1.0)

    def features(self, images: NDArray[np.generic]) -> NDArray[np.float32]:
        if self.transform:
            return self._each_by_itself(images)
        features = images.reshape(len(images), len(self.mean)).astype(np.float32)
        features -= np.array(self.mean, np.float32)
        features /= np.float32(self.scale)
        return features

    def _each_by_itself(self, images: NDArray[np.generic]) -> NDArray[np.float32]:
        features = np.empty((len(images), math.prod(self.shape)), np.float32)
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            batch = images[start : start + _IMAGES_AT_ONCE].astype(np.float32)
            flat = (coarsened(batch) if self.transform == "coarse" else batch).reshape(len(batch), -1)
            flat -= flat.mean(axis=1, keepdims=True)
            features[start : start + len(batch)] = flat / flat.std(axis=1, keepdims=True).clip(1e-20)
        return features
