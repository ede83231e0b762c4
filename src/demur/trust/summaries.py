"""What a model keeps in place of rows. Each number in it stands for at least five."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from demur.microaggregation import MIN_ROWS
from demur.saved import Saved
from demur.trust.reference import Reference
from demur.trust.tallies import Tallies

NO_SPREAD = -128


def rough_means(means: Tensor, variances: Tensor) -> Tensor:
    """To three digits, but exact where all of a cluster's rows agree, so that its rows tie."""
    return torch.where(variances > 0, means.half().float(), means)


def rough_spreads(deviations: Tensor) -> Tensor:
    """Only as the nearest power of two. With the mean, an exact one would tell too much."""
    return deviations.log2().round().clamp(NO_SPREAD, 127).to(torch.int8)


@dataclass(frozen=True)
class Centres(Reference):
    """The `rough_means` of clusters of similar training rows."""

    keys = "points features thumbnails numbers log_spreads variances text_centres"
    rows_each = MIN_ROWS
    numbers: list[int]
    """The coordinates that are a table's numbers."""
    log_spreads: Tensor
    """Their `rough_spreads` within each cluster."""
    variances: Tensor
    text_centres: dict[str, Tensor]
    """A text beside other columns has clusters of its own, and zeros in `points`. These are their
    centres, by the text's first coordinate."""

    def texts(self, coordinates: Tensor) -> Tensor:
        if not self.text_centres:
            return self.points[:, coordinates]
        return self.text_centres[str(int(coordinates.nonzero()[0]))].float()

    def spreads(self, positions: Any, coordinate: int) -> Tensor:
        return self.all_spreads[positions, self.numbers.index(coordinate)]

    @cached_property
    def all_spreads(self) -> Tensor:
        return torch.where(self.log_spreads == NO_SPREAD, 0, self.log_spreads.float().exp2())

    @property
    def scatter(self) -> Tensor:
        return self.variances


@dataclass(frozen=True)
class Summaries(Saved):
    keys = "centres tallies"
    centres: Centres
    tallies: Tallies
