import gzip
import struct

import numpy as np


def write_idx(path, array):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def write_images(folder, part, count, suffix="", seed=0):
    """4x5 images of three classes, whose first pixel is 100 times the label."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 256, (count, 4, 5))
    images[:, 0, 0] = 100 * labels
    write_idx(folder / f"{part}-images-idx3-ubyte{suffix}", images)
    write_idx(folder / f"{part}-labels-idx1-ubyte{suffix}", labels)
    return images, labels
