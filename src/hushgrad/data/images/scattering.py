"""Fixed wavelet features: the scattering transform of Bruna and Mallat (2013), with two scales.

Tramèr and Boneh (2021) showed that under differential privacy a linear model of such features beats a network
that must learn its own.
The constants were chosen on the training pictures of MNIST, Fashion-MNIST and CIFAR-10.
"""

import math
from functools import cache

import numpy as np

from hushgrad.base.buffers import F32, Array

SIDE, ANGLES, CELLS = 32, 6, 5
# Brightness and two colour contrasts; each angle's edges at both scales; the fine edges' own coarse edges.
CHANNELS = 3 + 2 * ANGLES + ANGLES**2
WIDTH = CHANNELS * CELLS**2
# The fine wavelet's deviation in pixels, and its frequency. The coarse one is twice as large.
DEVIATION, FREQUENCY = 0.8, 0.75 * math.pi
# The deviation of the window over which a cell averages, in cells.
WINDOW = 0.4
# Tones, and what all angles have in common, vary most and tell least. They would use up the clipping norm.
TONE_WEIGHT, COMMON_REMOVED = 0.25, 0.9
_TONES = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 4, -1 / 4, 0], [1 / 8, 1 / 8, -1 / 4]], np.float32) / 255


def scattered(pictures: Array) -> F32:
    """Rows of `WIDTH` numbers, from bytes of shape (count, 3, SIDE, SIDE).

    Each product is of one picture's matrices, so a row has the same bits wherever its picture stands.
    """
    count = len(pictures)
    tones: Array = (_TONES @ pictures.reshape(count, 3, -1).astype(np.float32)).reshape(pictures.shape)
    fine = np.concatenate([tones[:, :1], _edges(tones[:, :1], 1)], axis=1)
    edges = np.sqrt(np.concatenate([_pooled(fine[:, 1:]), _pooled(_edges(fine, 2))], axis=1))
    edges = edges.reshape(count, -1, ANGLES, CELLS**2)
    edges -= COMMON_REMOVED * edges.mean(axis=2, keepdims=True)
    tones = _pooled(tones).reshape(count, -1)
    return np.hstack([TONE_WEIGHT * np.sign(tones) * np.sqrt(np.abs(tones)), edges.reshape(count, -1)])


def _edges(planes: F32, scale: int) -> F32:
    """The modulus of each plane's convolution with each angle's Morlet wavelet, at every `scale` pixels."""
    down, across, blur, offsets = _wavelets(scale)
    count, side = len(planes), SIDE // scale
    waves = (planes.reshape(count, -1, SIDE) @ across).view(np.complex64)
    waves = down @ waves.reshape(count, -1, SIDE, ANGLES, side).swapaxes(2, 3)
    waves.real -= offsets * (blur @ planes @ blur.T)[:, :, None]
    moduli: F32 = np.abs(waves).reshape(count, -1, side, side)
    return moduli


def _pooled(planes: F32) -> F32:
    windows = _windows(planes.shape[-1])
    return windows @ planes @ windows.T


@cache
def _wavelets(scale: int) -> tuple[Array, F32, F32, F32]:
    """A round wavelet is one filter down the columns and one across, less a blur that cancels its mean."""
    angles, frequency = np.arange(ANGLES) * math.pi / ANGLES, FREQUENCY / scale
    down, across = (
        np.stack([_filter(scale, each) for each in frequency * part(angles)]) for part in (np.sin, np.cos)
    )
    offsets = (down[:, 0].sum(axis=1) * across[:, 0].sum(axis=1)).real.astype(np.float32)
    side_by_side = np.ascontiguousarray(across.reshape(-1, SIDE).T).view(np.float32)
    return down, side_by_side, _filter(scale, 0).real.copy(), offsets[:, None, None]


def _filter(scale: int, frequency: float) -> Array:
    """A Gabor filter as a matrix. Beyond its border, a picture is mirrored."""
    deviation = DEVIATION * scale
    centres = (np.arange(SIDE // scale) + 0.5) * scale - 0.5
    distances = np.arange(-SIDE, 2 * SIDE) - centres[:, None]
    # Cutting off the tails keeps subnormal numbers, which are slow, out of the products.
    bell = np.exp(-((distances / deviation) ** 2) / 2) * (np.abs(distances) < 5 * deviation)
    taps = bell / bell.sum(axis=1, keepdims=True) * np.exp(1j * frequency * distances)
    before, within, after = np.split(taps, 3, axis=1)
    return np.asarray(before[:, ::-1] + within + after[:, ::-1], np.complex64)


@cache
def _windows(side: int) -> F32:
    distances = (np.arange(side) + 0.5) * CELLS / side - (np.arange(CELLS) + 0.5)[:, None]
    bell = np.exp(-((distances / WINDOW) ** 2) / 2) * (np.abs(distances) < 5 * WINDOW)
    return np.asarray(bell / bell.sum(axis=1, keepdims=True), np.float32)
