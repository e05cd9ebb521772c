import numpy as np
from scipy.signal import correlate2d

from hushgrad.data.images.scattering import scattered

PICTURES = np.random.default_rng(0).integers(0, 256, (19, 3, 32, 32), np.uint8)


def edges(plane, scale, angle):
    """By a direct convolution with the two-dimensional Morlet wavelet, in float64."""
    steps = np.arange(-8, 8 + scale) - (scale - 1) / 2
    y, x = np.meshgrid(steps, steps, indexing="ij")
    bell = np.exp(-(x**2 + y**2) / (2 * (0.8 * scale) ** 2))
    wave = np.exp(0.75j * np.pi / scale * (x * np.cos(angle) + y * np.sin(angle)))
    wavelet = bell / bell.sum() * (wave - (bell * wave).sum() / bell.sum())
    return np.abs(correlate2d(np.pad(plane, 8, "symmetric"), wavelet, "valid"))[::scale, ::scale]


def cells(plane):
    y, x = (np.indices(plane.shape) + 0.5) * 5 / len(plane) - 0.5
    windows = [np.exp(-((y - row) ** 2 + (x - column) ** 2) / 0.32) for row, column in np.ndindex(5, 5)]
    return np.array([np.average(plane, weights=each) for each in windows])


def test_the_features_are_those_of_direct_convolutions():
    red, green, blue = PICTURES[0] / 255
    grey, angles = (red + green + blue) / 3, np.arange(6) * np.pi / 6
    tones = np.array([cells(each) for each in (grey, (red - green) / 4, (red + green - 2 * blue) / 8)])
    fine = [edges(grey, 1, angle) for angle in angles]
    groups = [fine, *([edges(plane, 2, angle) for angle in angles] for plane in (grey, *fine))]
    roots = np.sqrt([[cells(plane) for plane in group] for group in groups])
    expected = np.append(
        np.sign(tones) * np.abs(tones) ** 0.5 / 4, roots - 0.9 * roots.mean(1, keepdims=True)
    )
    np.testing.assert_allclose(scattered(PICTURES[:1])[0], expected, atol=1e-4)


def test_a_row_has_the_same_bits_in_any_company():
    alone = np.vstack([scattered(each[None]) for each in PICTURES])
    np.testing.assert_array_equal(scattered(PICTURES), alone)
    np.testing.assert_array_equal(scattered(PICTURES[:4:-1]), alone[:4:-1])
