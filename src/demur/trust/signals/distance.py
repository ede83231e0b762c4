"""The mean Euclidean distance to the nearest centres or rows."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from demur.trust.reference import Reference
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows


@dataclass(eq=False)
class Distance(NeighbourSignal):
    name = "distance"
    n_neighbours: int

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [] if rows.reference is None else [cls.on(rows.reference)]

    @classmethod
    def on(cls, reference: Reference) -> Self:
        return cls(reference, math.ceil(5 / reference.rows_each))

    def of_points(self, points: Tensor) -> Tensor:
        return self.reference.index.nearest(points, self.n_neighbours)[0].mean(1)

    def score(self, seen: Observation) -> Tensor:
        return seen.nearest(self.reference, self.n_neighbours)[0].mean(1)
