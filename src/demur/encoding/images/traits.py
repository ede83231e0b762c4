"""Plain qualities of an image, in which a reason can speak."""

import numpy as np
from numpy.typing import NDArray

from demur.encoding.images.pictures import WHITE, colourfulness

TRAITS = ("brightness", "contrast", "fine detail", "colour")
SLACK = 0.005
"""A trait may leave its range by this much, as compression alone can make it do."""

N_TOLD = 2


def traits_of(planes: NDArray[np.uint16]) -> tuple[float, ...]:
    """Of [C, H, W], each as a share of white."""
    grey = planes.mean(0, np.float32) / WHITE
    steps = np.abs(grey[1:] - grey[:-1]).sum() + np.abs(grey[:, 1:] - grey[:, :-1]).sum()
    return float(grey.mean()), float(grey.std()), steps / (2 * grey.size), colourfulness(planes)


def trait_surprise(traits: NDArray[np.float32], ranges: list[list[float]]) -> NDArray[np.float64]:
    """The evidence in each of `traits` [..., 4]: none within the training images' `ranges`.

    It is what tells a model that sees only grey of a colour image.
    """
    low, high = np.array(ranges).T
    beyond = (np.maximum(low - traits, traits - high) - SLACK).clip(0)
    return np.log1p(2 * beyond / (high - low + 2 * SLACK))


def unusual_traits(traits: NDArray[np.float32], ranges: list[list[float]]) -> list[str]:
    """One image's most surprising `traits`, in words."""
    surprise = trait_surprise(traits, ranges)
    return [
        f"{TRAITS[i]} = {traits[i]:.1%} (training images: {ranges[i][0]:.1%} to {ranges[i][1]:.1%})"
        for i in np.argsort(-surprise)[:N_TOLD]
        if surprise[i]
    ]
