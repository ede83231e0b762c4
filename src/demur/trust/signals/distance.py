"""The mean Euclidean distance to the nearest stored rows."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows


@dataclass(eq=False)
class Distance(NeighbourSignal):
    name = "distance"
    n_neighbours: int = 5

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [] if rows.stored is None else [cls(rows.stored)]

    def of_points(self, points: Tensor) -> Tensor:
        return self.stored.index.nearest(points, self.n_neighbours)[0].mean(1)

    def score(self, seen: Observation) -> Tensor:
        return self.of_points(seen.chunk.points)
