"""The disagreement of members with random priors, on a row and the predictor's features of it.

Members that predict classes agree wherever one class is likely, which holds far beyond the data.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from demur.ensemble.ensemble import Ensemble
from demur.ensemble.priors import PriorMLP
from demur.likelihood.spherical import Spherical
from demur.saved import Tree
from demur.settings import settings_from_json
from demur.trust.reference import StoredFeatures
from demur.trust.signals.base import Observation, OrdinaryRows, Signal, without_text


def prior_inputs(points: Tensor, projected: Tensor, feature_weight: float) -> Tensor:
    return torch.cat([points.to(projected), feature_weight * projected], 1)


@dataclass(eq=False)
class PriorEnergy(Signal):
    name = "priors"
    network: PriorMLP
    ensemble: Ensemble
    feature_weight: float
    features: StoredFeatures
    text_ids: Tensor | None

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.priors is None or rows.reference is None or rows.reference.features is None:
            return []
        return [cls(*rows.priors, rows.reference.features, rows.text_ids)]

    def __post_init__(self) -> None:
        # Float64 makes a row's result the same in any batch.
        self.ensemble.double().requires_grad_(False)

    def score(self, seen: Observation) -> Tensor:
        projected = seen.projected(self.features)
        points = without_text(seen.chunk.points, self.text_ids)
        outputs = self.ensemble.features(prior_inputs(points, projected, self.feature_weight))
        return Spherical(self.network.n_outputs).epds(outputs)

    def to_tree(self) -> Tree:
        weights = {name: weight.float() for name, weight in self.ensemble.state_dict().items()}
        return {
            "network": self.network.to_json(),
            "weights": weights,
            "feature_weight": self.feature_weight,
            "text_ids": self.text_ids,
        }

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        network = settings_from_json(tree["network"], {PriorMLP.name: PriorMLP})
        n_members, n_inputs, _ = tree["weights"]["bodies.layers.0.weight"].shape
        ensemble = Ensemble(network, (n_inputs,), network.n_outputs, n_members)
        ensemble.load_state_dict(tree["weights"])
        return cls(network, ensemble, tree["feature_weight"], reference.features, tree["text_ids"])
