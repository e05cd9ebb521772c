"""Fixed transforms of images. Each image is changed by itself, so they cost no privacy."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Transform = Literal["standard", "coarse"]

# In half waves across an image. The slowest waves are much alike in all images and the fastest say little,
# so a coarse image has the band around this frequency. Found by trial.
_PEAK, _STEEPNESS = 5.5, 1.5
_IMAGES_AT_ONCE = 4096


def transformed(images: NDArray[np.generic], transform: Transform) -> NDArray[np.float32]:
    """Flat features, from images of shape (count, channels, height, width)."""
    features = np.empty((len(images), math.prod(images.shape[1:])), np.float32)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        batch = images[start : start + _IMAGES_AT_ONCE].astype(np.float32)
        flat = (_coarse(batch) if transform == "coarse" else batch).reshape(len(batch), -1)
        flat -= flat.mean(axis=1, keepdims=True)
        features[start : start + len(batch)] = flat / flat.std(axis=1, keepdims=True).clip(1e-20)
    return features


def _coarse(images: NDArray[np.float32]) -> NDArray[np.float32]:
    # Tables need no transform, and would wait a fifth of a second for this import.
    from scipy import fft

    frequency = np.hypot(*np.indices(images.shape[2:])) / _PEAK
    gain = (frequency * np.exp(-(frequency**2) / 2)) ** _STEEPNESS
    waves = fft.dctn(images, axes=(2, 3), norm="ortho") * gain.astype(np.float32)
    coarse: NDArray[np.float32] = fft.idctn(waves, axes=(2, 3), norm="ortho")
    return coarse
