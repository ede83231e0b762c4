"""The mean distance to the nearest centres or rows, in the predictor's own features."""

from dataclasses import dataclass
from typing import Self, cast

from torch import Tensor

from demur.trust.reference import StoredFeatures
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows

RESOLUTION = 1e-3


@dataclass(eq=False)
class FeatureDistance(NeighbourSignal):
    name = "features"
    n_neighbours: int
    resolution: float = 0.0
    """A distance up to this is rounding. Where rows repeat, it would be all that there is."""

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.reference is None or rows.reference.features is None:
            return []
        return [cls(rows.reference, rows.n_neighbours(3, 1), RESOLUTION)]

    def score(self, seen: Observation) -> Tensor:
        projected = seen.projected(cast(StoredFeatures, self.reference.features))
        distances = self.reference.feature_index.nearest(projected, self.n_neighbours)[0].mean(1)
        return (distances - self.resolution).clamp_min(0)
