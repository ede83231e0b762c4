"""Plain qualities of an image, in which a reason can speak."""

import numpy as np
from numpy.typing import NDArray

from demur.inputs.images.pictures import WHITE, colourfulness

TRAITS = ("brightness", "contrast", "fine detail", "colour")
COLOUR_TRAIT = TRAITS.index("colour")
N_TOLD = 2


def traits_of(planes: NDArray[np.uint16]) -> tuple[float, ...]:
    """Of [C, H, W], each as a share of white."""
    grey = planes.mean(0, np.float32) / WHITE
    steps = np.abs(grey[1:] - grey[:-1]).sum() + np.abs(grey[:, 1:] - grey[:, :-1]).sum()
    return float(grey.mean()), float(grey.std()), steps / (2 * grey.size), colourfulness(planes)


def unusual_traits(traits: NDArray[np.float32], ranges: list[list[float]]) -> list[str]:
    """The `traits` that lie beyond the training images' `ranges`, furthest first."""
    found = []
    for name, value, (low, high) in zip(TRAITS, traits.tolist(), ranges, strict=True):
        beyond = max(low - value, value - high)
        # Any less would not show in the figures.
        if beyond > 0.001:
            text = f"{name} = {value:.1%} (training images: {low:.1%} to {high:.1%})"
            found.append((beyond / (high - low + 0.01), text))
    return [text for _, text in sorted(found, reverse=True)[:N_TOLD]]
