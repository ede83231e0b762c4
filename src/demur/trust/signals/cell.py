"""How far a row's oddest number is from the nearest clusters, in units of their spread.

A distance adds up all columns, so in a wide table one wrong cell is lost among the rest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor

from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows
from demur.trust.summaries import Centres


@dataclass(eq=False)
class CellDeviation(NeighbourSignal):
    name = "cell"
    n_neighbours: int = 4
    relative_floor: float = 0.1

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        has_spreads = isinstance(rows.reference, Centres) and rows.reference.numbers
        return [cls(rows.reference)] if has_spreads and rows.reference else []

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The numbers' coordinates, and their means and variances [n, C] in each cluster."""
        centres = cast(Centres, self.reference)
        numbers = torch.tensor(centres.numbers)
        usual = centres.variances.double()
        floors = self.relative_floor * (usual[numbers] + 0.05 * usual.mean() + 1e-4)
        return numbers, centres.points[:, numbers].double(), centres.all_spreads.square() + floors

    def score(self, seen: Observation) -> Tensor:
        numbers, means, variances = self._moments
        closest = seen.nearest(self.reference, self.n_neighbours)[1]
        near = means[closest]
        centre = near.mean(1)
        between = (near - centre[:, None]).square().sum(1) / max(self.n_neighbours - 1, 1)
        squares = (seen.chunk.points[:, numbers].double() - centre).square()
        return (squares / (variances[closest].mean(1) + between)).amax(1).sqrt()
