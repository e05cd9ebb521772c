import numpy as np
from PIL import Image

CLASSES = ("across", "down")


def striped(kind, random, side=20):
    """Noisy stripes of any phase, so that no single pixel tells their direction."""
    wave = 128 + 70 * np.sin(np.arange(side) * random.uniform(0.8, 1.6) + random.uniform(0, 7))
    plane = wave[:, None] if kind == "across" else wave[None, :]
    return (plane + random.normal(0, 12, (side, side))).clip(0, 255).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_folder(folder, count, seed=0, name="{kind}/{number}.png"):
    random = np.random.default_rng(seed)
    for number in range(count):
        kind = CLASSES[number % 2]
        path = folder / name.format(kind=kind, number=number, person=number // 4)
        save(path, striped(kind, random, 16 + number % 3 * 8))
    return folder
