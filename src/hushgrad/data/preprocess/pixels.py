"""How images become features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrad.data.preprocess.transforms import Transform, transformed


@dataclass(frozen=True)
class Pixels:
    """Images less their mean image, divided by one number so that the average pixel has variance 1.

    Or, with a `transform`, which is fitted on nothing: each image by itself gets a mean of 0 and a variance
    of 1. "coarse" first keeps only its low spatial frequencies.
    """

    shape: Sequence[int]
    mean: Sequence[float] = ()
    scale: float = 1.0
    transform: Transform | None = None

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
            return transformed(images, self.transform)
        features = images.reshape(len(images), len(self.mean)).astype(np.float32)
        features -= np.array(self.mean, np.float32)
        features /= np.float32(self.scale)
        return features
