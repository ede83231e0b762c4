"""The mean distance to the nearest stored rows, in the predictor's own features."""

from dataclasses import dataclass
from typing import Self, cast

from torch import Tensor

from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows
from demur.trust.stored import StoredFeatures


@dataclass(eq=False)
class FeatureDistance(NeighbourSignal):
    name = "features"
    n_neighbours: int = 3

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.stored is None or rows.stored.features is None:
            return []
        return [cls(rows.stored)]

    def score(self, seen: Observation) -> Tensor:
        stored = cast(StoredFeatures, self.stored.features)
        features = cast(Tensor, seen.prediction.features)
        return stored.nearest(features, self.n_neighbours)[0].mean(1)
