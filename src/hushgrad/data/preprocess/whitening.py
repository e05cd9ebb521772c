"""How pictures' embeddings become features: centred, and with their strongest directions damped.

Gradient descent then needs few rounds, and the clipping norm is not used up on what all pictures share.
The constants were chosen on the training pictures of MNIST, Fashion-MNIST and CIFAR-10.
"""

import math
from typing import Literal, Self

import numpy as np
from msgspec import Struct, structs

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.data.schema.pictures import Pictures

# Every row of features has this length, beside the 1 that a bias takes.
NORM = 10
# Each stage is measured on what the stages before it leave.
Stage = Literal["channels", "directions"]
# A channel is taken to have at least this share of the mean variance.
_CHANNEL_FLOOR = 0.1
# Directions are damped towards this share of the whole variance, or less under much noise.
_DIRECTION_FLOOR, _MOST_DIRECTIONS = 0.003, 80
_AT_ONCE = 1024


class Whitening(Struct, frozen=True, omit_defaults=True):
    """Arrays are little-endian float32. A stage that is empty changes nothing.

    Attributes:
        pictures: What the embeddings are.
        mean: Theirs, which is taken off.
        channels: The matrix that then mixes the channels, alike at every place.
        directions: Rows `d`, for each of which `x` then loses `(x . d) d`.
    """

    pictures: Pictures
    mean: bytes = b""
    channels: bytes = b""
    directions: bytes = b""

    def __post_init__(self) -> None:
        mean, channels, directions = map(_array, (self.mean, self.channels, self.directions))
        if not (
            mean.size in (0, self.width)
            and channels.size in (0, self.pictures.shape[0] ** 2)
            and directions.size in range(0, self.width * _MOST_DIRECTIONS + 1, self.width)
            and all(np.isfinite(each).all() for each in (mean, channels, directions))
        ):
            raise ValueError("the whitening does not fit the pictures' features")

    @property
    def width(self) -> int:
        return math.prod(self.pictures.shape)

    @property
    def stages(self) -> dict[Stage, int]:
        """Those that follow the mean, each with the size of the covariance matrix that it needs."""
        channels, places = self.pictures.shape
        # A backbone's features are learnt to be unlike each other, and gain nothing from either.
        return {} if self.pictures.digest else {"channels": channels, "directions": channels * places}

    @classmethod
    def fit(cls, pictures: Pictures, embeddings: F32) -> "Whitening":
        """Exactly, so no epsilon covers it."""
        fitted = cls(pictures).centred(embeddings.mean(axis=0, dtype=np.float64), 0.0)
        for stage, size in fitted.stages.items():
            fitted = fitted.refined(stage, fitted.products(embeddings, size) / len(embeddings), 0.0)
        return fitted

    def centred(self, mean: F64, deviation: float) -> Self:
        """Given the embeddings' mean, with noise of that `deviation` in each value."""
        # James and Stein's factor. A mean that is all noise would swamp what tells pictures apart.
        kept = max(1 - mean.size * deviation**2 / max(float(mean @ mean), 1e-300), 0)
        return structs.replace(self, mean=_stored(kept * mean))

    def refined(self, stage: Stage, covariance: F64, deviation: float) -> Self:
        """Given the mean of `products`, with noise of that `deviation` in each value."""
        variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
        # Noise alone gives eigenvalues up to this, and a true variance v shows as v + edge^2 / 4v.
        edge = deviation * math.sqrt(2 * len(covariance))
        if stage == "channels":
            gains = (variances.clip(0) + _CHANNEL_FLOOR / len(variances) + edge) ** -0.5
            return structs.replace(self, channels=_stored((axes * gains) @ axes.T))
        strongest = np.flatnonzero(variances > edge)[-_MOST_DIRECTIONS:]
        true = (variances[strongest] + np.sqrt(variances[strongest] ** 2 - edge**2)) / 2
        removed = 1 - (1 + true / max(_DIRECTION_FLOOR, edge)) ** -0.5
        return structs.replace(self, directions=_stored((axes[:, strongest] * np.sqrt(removed)).T))

    def products(self, embeddings: F32, size: int) -> F64:
        """The sum of `z z'`, where `z` is each of the `whitened` embeddings as a matrix of `size` rows."""
        total = np.zeros((size, size))
        for start in range(0, len(embeddings), _AT_ONCE):
            rows = self.whitened(embeddings[start : start + _AT_ONCE])
            side_by_side = rows.reshape(len(rows), size, -1).swapaxes(0, 1).reshape(size, -1)
            total += side_by_side @ side_by_side.T
        return total

    def whitened(self, embeddings: F32, norm: float = 1.0) -> F32:
        """Rows of length `norm`. Each product is of one row, so that its bits do not depend on its place."""
        count, mean, channels = self.pictures.shape[0], _array(self.mean), _array(self.channels)
        directions, result = _array(self.directions).reshape(-1, self.width), np.empty_like(embeddings)
        for start in range(0, len(embeddings), _AT_ONCE):
            rows = embeddings[start : start + _AT_ONCE] - (mean if mean.size else np.float32(0))
            if channels.size:
                rows = (channels.reshape(count, count) @ rows.reshape(len(rows), count, -1)).reshape(
                    rows.shape
                )
            if directions.size:
                rows -= (rows[:, None] @ directions.T @ directions)[:, 0]
            np.multiply(unit_rows(rows), norm, out=result[start : start + _AT_ONCE])
        return result


def unit_rows(rows: F32) -> F32:
    """A row of zeros stays so."""
    return np.asarray(rows / np.sqrt(np.square(rows).sum(axis=1, keepdims=True)).clip(1e-12), np.float32)


def _array(stored: bytes) -> F32:
    return np.frombuffer(stored, "<f4").astype(np.float32)


def _stored(array: Array) -> bytes:
    return array.astype("<f4").tobytes()
