"""Where in an image the defect is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from demur.encoding.encoder import Encoded
from demur.encoding.images.patches import Patches
from demur.encoding.images.pictures import within
from demur.errors import InputError
from demur.torch_settings import standard_torch
from demur.trust.assessor import Assessor
from demur.trust.signals.patches import PatchEnergy

Map = NDArray[np.float32]


@dataclass(frozen=True)
class AnomalyMaps:
    """One for each image, made when it is asked for.

    All maps of a model share one scale: the strangest patches of nine good images in ten stay
    below 1.
    """

    signal: PatchEnergy
    unit: float
    patches: Patches

    @classmethod
    def of(cls, model: Assessor, encoded: Encoded) -> Self | None:
        for place, signal in enumerate(model.detector.signals):
            if isinstance(signal, PatchEnergy):
                return cls(
                    signal, float(model.detector.fusion.usual_highest[place]), encoded.patches
                )
        return None

    def grid(self, row: int) -> Tensor:
        """A value for each patch. It is empty if the image cannot be read."""
        with standard_torch():
            return self.signal.maps(self.patches, [row])[0] / self.unit

    def size(self, row: int, max_side: int) -> tuple[int, int] | None:
        """The image's height and width, shrunk to `max_side`, or None if it cannot be read."""
        if not self.grid(row).numel():
            return None
        own = self.patches.sizes[row]
        return within(*own, min(max(own), max_side))

    def at(self, row: int, size: tuple[int, int] | None = None) -> Map:
        """Of the image's own height and width, unless `size` gives others."""
        if not (grid := self.grid(row)).numel():
            return np.empty((0, 0), np.float32)
        size = size or self.patches.sizes[row]
        return interpolate(grid[None, None], size, mode="bilinear")[0, 0].numpy()


def has_maps(model: Assessor) -> bool:
    return any(isinstance(signal, PatchEnergy) for signal in model.detector.signals)


def check_has_maps(model: Assessor, asked: str) -> None:
    if not has_maps(model):
        raise InputError(
            f"{asked} needs a model that looks for defects, and this one judges its "
            f"{model.encoder.noun} as wholes. Fit one on good photographs, with --task novelty (in "
            "Python: NoveltyDetector) and a pretrained encoder. If they are under 96×96 pixels, "
            "add --size 168."
        )
