"""The filter through which release 0.2's linear models took images, where each row was a client."""

import numpy as np
from numpy.typing import NDArray

# In half waves across an image. It keeps the band around this frequency.
_PEAK, _STEEPNESS = 5.5, 1.5


def coarsened(images: NDArray[np.float32]) -> NDArray[np.float32]:
    # Tables need no transform, and would wait a fifth of a second for this import.
    from scipy import fft

    frequency = np.hypot(*np.indices(images.shape[2:])) / _PEAK
    gain = (frequency * np.exp(-(frequency**2) / 2)) ** _STEEPNESS
    waves = fft.dctn(images, axes=(2, 3), norm="ortho") * gain.astype(np.float32)
    coarse: NDArray[np.float32] = fft.idctn(waves, axes=(2, 3), norm="ortho")
    return coarse
