"""Made-up images for the tests."""

import numpy as np
from PIL import Image


def shapes(count, side=16, seed=0):
    """Dark, noisy images with a "bar" or a "square": uint8 [N, side, side], and the labels."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(40, size=(count, side, side)), rng.choice(["bar", "square"], count)
    for image, label in zip(x, y, strict=True):
        top, left = rng.integers(side // 8, side // 2, 2)
        tall, wide = (side // 8, side // 2) if label == "bar" else (side // 3, side // 3)
        image[top : top + tall, left : left + wide] = rng.integers(180, 256)
    return x.astype(np.uint8), y


def noise(count, side=16):
    return np.random.default_rng(1).integers(256, size=(count, side, side), dtype=np.uint8)


def write_folder(folder, x, y):
    paths = [folder / str(label) / f"{number:03}.png" for number, label in enumerate(y)]
    for path, pixels in zip(paths, x, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths
