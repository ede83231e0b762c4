"""Plain qualities of an image, in which a reason can speak."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from demur.encoding.images.pictures import WHITE, colourfulness
from demur.saved import Saved

TRAITS = ("brightness", "contrast", "fine detail", "colour")
N_TOLD = 2


def traits_of(planes: NDArray[np.uint16]) -> tuple[float, ...]:
    """Of [C, H, W], each as a share of white."""
    grey = planes.mean(0, np.float32) / WHITE
    steps = np.abs(grey[1:] - grey[:-1]).sum() + np.abs(grey[:, 1:] - grey[:, :-1]).sum()
    return float(grey.mean()), float(grey.std()), steps / (2 * grey.size), colourfulness(planes)


@dataclass(frozen=True)
class TraitRanges(Saved):
    """The lowest and highest value of each trait among the training images."""

    keys = "ranges slack"
    ranges: list[list[float]]
    slack: float = 0.005
    """A trait may leave its range by this much, as compression alone can make it do."""

    @classmethod
    def fit(cls, traits: NDArray[np.float32]) -> Self:
        return cls(np.stack([traits.min(0), traits.max(0)], 1).tolist())

    def surprise(self, traits: NDArray[np.float32]) -> NDArray[np.float64]:
        """The evidence in each of `traits` [..., 4]. It tells a model of grey of a colour image."""
        low, high = np.array(self.ranges).T
        beyond = (np.maximum(low - traits, traits - high) - self.slack).clip(0)
        return np.log1p(2 * beyond / (high - low + 2 * self.slack))

    def unusual(self, traits: NDArray[np.float32]) -> list[str]:
        """One image's most surprising `traits`, in words."""
        surprise = self.surprise(traits)
        phrase = "{} = {:.1%} (training images: {:.1%} to {:.1%})"
        told = [i for i in np.argsort(-surprise)[:N_TOLD] if surprise[i]]
        return [phrase.format(TRAITS[i], traits[i], *self.ranges[i]) for i in told]
