"""Draws made-up photographs of washers, good and faulty, in the layout of MVTec AD.

python examples/make_parts.py washers
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter

SIDE = 280
COUNTS = {"train/good": 40, "test/good": 10, "test/scratch": 4, "test/stain": 4, "test/chip": 4}
BELT = np.array([38, 52, 60])
BRASS = np.array([205, 175, 110])


def on_the_ring(centre, radius, angle):
    return centre + radius * np.array([np.cos(angle), np.sin(angle)])


def draw_defect(kind, centre, rng):
    mask = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(mask)
    angle = rng.uniform(0, 2 * np.pi)
    if kind == "scratch":
        ends = on_the_ring(centre, 62, angle), on_the_ring(centre, 98, angle + 0.25)
        pen.line([tuple(end) for end in ends], 255, width=2)
    elif kind != "good":
        spot = on_the_ring(centre, 112 if kind == "chip" else 80, angle)
        pen.ellipse([*(spot - 8), *(spot + 8)], 255)
    return mask


def washer(kind, rng):
    """A picture, and the mask of its defect."""
    centre = SIDE / 2 + rng.normal(0, 4, 2)
    y, x = np.mgrid[:SIDE, :SIDE]
    radius = np.hypot(x - centre[0], y - centre[1])
    angle = np.arctan2(y - centre[1], x - centre[0])
    grooves = np.interp(radius, np.arange(SIDE), rng.normal(0, 0.025, SIDE))
    sheen = 0.85 + 0.12 * np.cos(2 * angle + rng.normal(0, 0.3)) + grooves
    metal = np.clip(np.minimum(radius - 45, 112 - radius), 0, 1)[..., None]
    belt = BELT * (1 + 0.5 * gaussian_filter(rng.normal(size=(SIDE, SIDE)), 1.5))[..., None]
    pixels = belt + metal * (BRASS * sheen[..., None] - belt)

    mask = draw_defect(kind, centre, rng)
    blur = ImageFilter.GaussianBlur(2.5 if kind == "stain" else 0.5)
    strength = np.asarray(mask.filter(blur))[..., None] / 255
    flaw = belt if kind == "chip" else 0.6 * pixels
    pixels = rng.uniform(0.9, 1.1) * (pixels + strength * (flaw - pixels))
    pixels += rng.normal(0, 2, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def main(folder, counts=COUNTS):
    rng = np.random.default_rng(0)
    for place, count in counts.items():
        kind = Path(place).name
        for number in range(count):
            picture, mask = washer(kind, rng)
            files = {f"{place}/{number:03}.png": picture}
            if kind != "good":
                files[f"ground_truth/{kind}/{number:03}_mask.png"] = mask
            for name, image in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                image.save(Path(folder, name))


if __name__ == "__main__":
    main(sys.argv[1])
